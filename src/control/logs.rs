//! `logs`: what a task was told, did and replied.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};

use super::{Project, status_of};
use crate::event::{RunId, RunStatus, TaskId, text};
use crate::process::Log;
use crate::report::TaskState;

/// The log is another process's file, and no portable event says that it has grown.
const FOLLOW_INTERVAL: Duration = Duration::from_millis(200);

impl Project {
    /// Hands `emit` the task's log, or its ACP transcript, line by line. With `follow`, until the task ends.
    pub async fn logs(
        &self,
        run: &RunId,
        task: &TaskId,
        transcript: bool,
        follow: bool,
        mut emit: impl FnMut(&str),
    ) -> Result<()> {
        let dir = self.find(Some(run))?;
        let path = if transcript { dir.transcript(task) } else { dir.task_log(task) };
        let mut reader = None;
        loop {
            let status = status_of(&dir)?;
            let Some(state) = status.tasks.iter().find(|it| it.id == *task).map(|it| it.status)
            else {
                bail!(
                    "run {run} has no task `{task}`\nhint: its tasks are {}",
                    text::list(status.tasks.iter().map(|it| &it.id), 20)
                );
            };
            if reader.is_none() {
                copy(&mut open(&Log::older_part(&path)), &mut emit)?;
            }
            // The state is read less often than the log, since that takes a replay.
            let goes_on = follow
                && status.status == RunStatus::Running
                && matches!(state, TaskState::Pending | TaskState::Running | TaskState::Waiting);
            for _ in 0..5 {
                copy(&mut reader, &mut emit)?;
                if reader.as_ref().is_none_or(|reader| has_moved(reader.get_ref(), &path)) {
                    reader = open(&path);
                    copy(&mut reader, &mut emit)?;
                }
                if !goes_on {
                    return Ok(());
                }
                tokio::time::sleep(FOLLOW_INTERVAL).await;
            }
        }
    }
}

fn open(path: &Path) -> Option<BufReader<File>> {
    File::open(path).ok().map(BufReader::new)
}

fn copy(reader: &mut Option<BufReader<File>>, emit: &mut impl FnMut(&str)) -> Result<()> {
    for line in reader.iter_mut().flat_map(|reader| reader.split(b'\n')) {
        emit(&text::printable(&String::from_utf8_lossy(&line?)));
    }
    Ok(())
}

fn has_moved(file: &File, path: &Path) -> bool {
    file.metadata().map(|it| it.ino()).ok() != path.metadata().map(|it| it.ino()).ok()
}
