//! Finds what a task changed in a shared folder. With no git there, the files' change times are the only evidence.
//! The attempt uses it in place of a snapshot, and `jobs::list` uses it to list files.

use std::collections::HashSet;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;

use crate::config::Globs;
use crate::plan::{ChangesPolicy, Task, WriteScope};

/// The clock that stamps files lags by up to one tick of the kernel.
const FILE_CLOCK_LAG: Duration = Duration::from_millis(20);

/// Returns a time that is after every earlier write and before every later one.
pub async fn start_watch() -> Timestamp {
    let moment = Timestamp::now();
    tokio::time::sleep(FILE_CLOCK_LAG).await;
    moment
}

/// The files changed after `since` that can be attributed to `task` and not to one of its `sharers`: the task's own
/// files, and protected ones that no task may write. If there is no such file, the folders that lost a file.
pub async fn changed_since(
    root: &Path,
    since: Timestamp,
    task: &Task,
    sharers: &[Arc<Task>],
) -> Result<Vec<String>> {
    let is_newer = |metadata: &Metadata| {
        i128::from(metadata.ctime()) * 1_000_000_000 + i128::from(metadata.ctime_nsec())
            > since.as_nanosecond()
    };
    let mut changed = walk(root).await?;
    changed.push((PathBuf::new(), fs_err::metadata(root)?));
    changed.retain(|(_, metadata)| is_newer(metadata));

    let claimed_paths = |task: &Task| {
        Globs::new(
            &task.spec.outputs.iter().chain(task.spec.writes.iter().flatten()).collect::<Vec<_>>(),
        )
    };
    let own_scope = WriteScope::for_task(task, &[]);
    let own_paths = claimed_paths(task);
    let others: Vec<_> = sharers
        .iter()
        .map(|other| (WriteScope::for_task(other, &[]), claimed_paths(other)))
        .collect();
    let is_attributed = |path: &PathBuf| match own_scope.violation(path) {
        None => {
            task.spec.changes != ChangesPolicy::None
                && (own_paths.matches(path)
                    || !others.iter().any(|(_, claimed_paths)| claimed_paths.matches(path)))
        }
        Some(objection) => {
            objection == WriteScope::PROTECTED
                && others.iter().all(|(scope, _)| scope.violation(path).is_some())
        }
    };
    let files = changed.iter().filter(|(path, metadata)| !metadata.is_dir() && is_attributed(path));
    let mut found: Vec<_> = files.map(|(path, _)| path.to_string_lossy().into_owned()).collect();
    if found.is_empty() {
        let gained: HashSet<_> = changed.iter().filter_map(|(path, _)| path.parent()).collect();
        let emptied = changed.iter().filter(|(path, metadata)| {
            metadata.is_dir() && !gained.contains(path.as_path()) && is_attributed(path)
        });
        found.extend(emptied.map(|(path, _)| {
            if path.as_os_str().is_empty() {
                ".".into()
            } else {
                path.to_string_lossy().into_owned()
            }
        }));
    }
    Ok(found)
}

/// Lists all that is under `root`, sorted, with paths relative to it. Links are not followed.
pub async fn walk(root: &Path) -> Result<Vec<(PathBuf, Metadata)>> {
    let root = root.to_owned();
    let walking = tokio::task::spawn_blocking(move || {
        let mut found = Vec::new();
        let mut folders = vec![PathBuf::new()];
        while let Some(folder) = folders.pop() {
            for entry in std::fs::read_dir(root.join(&folder)).into_iter().flatten().flatten() {
                let is_internal =
                    [".orchestrate", ".git"].iter().any(|name| entry.file_name() == *name);
                if let Some(metadata) = entry.metadata().ok().filter(|_| !is_internal) {
                    let path = folder.join(entry.file_name());
                    folders.extend(metadata.is_dir().then(|| path.clone()));
                    found.push((path, metadata));
                }
            }
        }
        found.sort_by(|(left, _), (right, _)| left.cmp(right));
        found
    });
    Ok(walking.await?)
}
