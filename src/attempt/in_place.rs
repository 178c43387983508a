//! Without git, the files' own times are the only evidence that a task did something.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;

use crate::config::WriteScope;

/// The clock that stamps files lags by up to one tick of the kernel.
const FILE_CLOCK_LAG: Duration = Duration::from_millis(20);

/// A moment after every earlier write, and before every later one.
pub async fn start_watch() -> Timestamp {
    let moment = Timestamp::now();
    tokio::time::sleep(FILE_CLOCK_LAG).await;
    moment
}

/// The files in `scope` that anyone has changed since then. If there is none, the folders that lost one.
pub async fn changed_since(
    root: &Path,
    since: Timestamp,
    scope: WriteScope,
) -> Result<Vec<String>> {
    let paths = walk(root).await?.into_iter();
    let stamp = |metadata: &std::fs::Metadata| {
        i128::from(metadata.ctime()) * 1_000_000_000 + i128::from(metadata.ctime_nsec())
    };
    let changed = paths.filter(|(path, metadata)| {
        stamp(metadata) > since.as_nanosecond() && scope.objection(path).is_none()
    });
    let (folders, files): (Vec<_>, Vec<_>) = changed.partition(|(_, metadata)| metadata.is_dir());
    let changed = if files.is_empty() { folders } else { files };
    Ok(changed.into_iter().map(|(path, _)| path.to_string_lossy().into_owned()).collect())
}

/// All that lies under `root`, in order and by its path from there. Links are not followed.
pub async fn walk(root: &Path) -> Result<Vec<(PathBuf, std::fs::Metadata)>> {
    let root = root.to_owned();
    let walking = tokio::task::spawn_blocking(move || {
        let (mut found, mut folders) = (Vec::new(), vec![PathBuf::new()]);
        while let Some(folder) = folders.pop() {
            for entry in std::fs::read_dir(root.join(&folder)).into_iter().flatten().flatten() {
                let is_ours =
                    [".orchestrate", ".git"].iter().any(|name| entry.file_name() == *name);
                if let Some(metadata) = entry.metadata().ok().filter(|_| !is_ours) {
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
