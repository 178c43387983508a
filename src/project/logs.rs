//! `logs`: prints what a task was told, did and replied, from its log files. `cli` calls it.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, bail};

use super::Project;
use super::follow::Follower;
use crate::ids::{RunId, TaskId};
use crate::process::Log;
use crate::schedule::{Schedule, TaskEntry, TaskPhase};
use crate::store::FolderWatcher;
use crate::text;

impl Project {
    /// Passes the task's log, or its ACP transcript, to `emit` line by line. With `follow`, it goes on until the task
    /// ends.
    pub async fn logs(
        &self,
        run: &RunId,
        task: &TaskId,
        transcript: bool,
        follow: bool,
        mut emit: impl FnMut(&str),
    ) -> Result<()> {
        let dir = self.find_run(Some(run))?;
        let path = if transcript { dir.transcript(task) } else { dir.task_log(task) };
        let mut watch = follow.then(|| FolderWatcher::new(path.parent().unwrap_or(&path)));
        let mut follower = Follower::new(dir, 0)?;
        let mut schedule = Schedule::default();
        let mut is_owned = follower.catch_up(|record| schedule.apply(&record))?;
        if !schedule.entry(task).is_some_and(TaskEntry::is_visible) {
            let visible = schedule.entries().filter(|entry| entry.is_visible());
            bail!(
                "run {run} has no task `{task}`\nhint: its tasks are {}",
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
            let is_unfinished = is_owned && schedule.entry(task).is_some_and(is_unfinished);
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
