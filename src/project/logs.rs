//! `logs`: prints one of a run's log files, such as what a task was told, did and replied. `cli` calls it.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::Project;
use super::follow::Follower;
use crate::ids::{RunId, TaskId};
use crate::process::Log;
use crate::schedule::{Schedule, TaskEntry, TaskPhase};
use crate::store::{FolderWatcher, RunDir};
use crate::text;

pub enum RunLog {
    Task(TaskId),
    /// A task's ACP frames.
    Transcript(TaskId),
    /// The merge checks and the final check, with their `setup`.
    Merge,
    Delivery,
}

impl RunLog {
    /// The log that the arguments of `logs` mean.
    pub fn choose(task: Option<TaskId>, transcript: bool, deliver: bool) -> Result<Self> {
        Ok(match task {
            Some(_) if deliver => bail!("--deliver is about a whole run, so it takes no task"),
            Some(task) if transcript => Self::Transcript(task),
            Some(task) => Self::Task(task),
            None if transcript => bail!("--transcript needs a task"),
            None if deliver => Self::Delivery,
            None => Self::Merge,
        })
    }

    pub fn why_empty(&self) -> &'static str {
        match self {
            Self::Task(_) => "The task has not started.",
            Self::Transcript(_) => "No agent has worked on the task.",
            Self::Merge => "No merge check or final check has run. Name a task to see its log.",
            Self::Delivery => "No [deliver] command has run.",
        }
    }

    fn path(&self, dir: &RunDir) -> PathBuf {
        match self {
            Self::Task(task) => dir.task_log(task),
            Self::Transcript(task) => dir.transcript(task),
            Self::Merge => dir.merge_log(),
            Self::Delivery => dir.delivery_log(),
        }
    }

    fn task(&self) -> Option<&TaskId> {
        if let Self::Task(task) | Self::Transcript(task) = self { Some(task) } else { None }
    }
}

impl Project {
    /// Passes a log to `emit` line by line. With `follow`, it goes on until the log's task ends, or else the run.
    pub async fn logs(
        &self,
        run: Option<&RunId>,
        log: &RunLog,
        follow: bool,
        mut emit: impl FnMut(&str),
    ) -> Result<()> {
        let dir = self.find_run(run)?;
        let path = log.path(&dir);
        let mut watch = follow.then(|| FolderWatcher::new(path.parent().unwrap_or(&path)));
        let mut follower = Follower::new(dir, 0)?;
        let mut schedule = Schedule::default();
        let mut is_owned = follower.catch_up(|record| schedule.apply(&record))?;
        if let Some(task) = log.task()
            && !schedule.entry(task).is_some_and(TaskEntry::is_visible)
        {
            let visible = schedule.entries().filter(|entry| entry.is_visible());
            bail!(
                "run {} has no task `{task}`\nhint: its tasks are {}",
                follower.dir.id,
                text::format_list(visible.map(|entry| &entry.task.id), 20)
            );
        }
        emit_lines(&mut open(&Log::older_part(&path)), &mut emit)?;
        let mut reader = None;
        loop {
            emit_lines(&mut reader, &mut emit)?;
            if reader.as_ref().is_none_or(|reader| was_rotated(reader.get_ref(), &path)) {
                emit_lines(&mut reader, &mut emit)?;
                reader = open(&path);
                emit_lines(&mut reader, &mut emit)?;
            }
            let is_unfinished = |entry: &TaskEntry| {
                !entry.phase().has_ended() && entry.phase() != TaskPhase::Blocked
            };
            let is_unfinished = is_owned
                && log.task().is_none_or(|task| schedule.entry(task).is_some_and(is_unfinished));
            let Some(watch) = watch.as_mut().filter(|_| is_unfinished) else { return Ok(()) };
            tokio::select! {
                _ = watch.changed() => {}
                () = follower.wait() => {}
            }
            is_owned = follower.catch_up(|record| schedule.apply(&record))?;
        }
    }
}

fn open(path: &Path) -> Option<BufReader<File>> {
    File::open(path).ok().map(BufReader::new)
}

fn emit_lines(reader: &mut Option<BufReader<File>>, emit: &mut impl FnMut(&str)) -> Result<()> {
    for line in reader.iter_mut().flat_map(|reader| reader.split(b'\n')) {
        emit(&text::printable(&String::from_utf8_lossy(&line?)));
    }
    Ok(())
}

fn was_rotated(file: &File, path: &Path) -> bool {
    file.metadata().map(|it| it.ino()).ok() != path.metadata().map(|it| it.ino()).ok()
}
