//! Waits for other processes to write files in a folder. The `dispatcher` watches a run's inboxes with it, and the
//! readers that follow runs and mail use it too.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use notify::{EventKind, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;

const MAX_PATHS: usize = 4096;
/// How often to poll when the folder does not exist yet, or the system has no watches left.
const FALLBACK_INTERVAL: Duration = Duration::from_millis(500);

pub struct FolderWatcher {
    folder: PathBuf,
    watcher: Option<RecommendedWatcher>,
    changes: Arc<(Mutex<PendingChanges>, Notify)>,
}

#[derive(Default)]
struct PendingChanges {
    files: HashSet<PathBuf>,
    is_incomplete: bool,
}

impl FolderWatcher {
    /// Starts to watch the files that lie directly in `folder`.
    pub fn new(folder: &Path) -> Self {
        let mut watch = Self { folder: folder.into(), watcher: None, changes: Arc::default() };
        watch.start();
        watch
    }

    /// Waits for a change. Returns the names of the changed files, or `None` if any may have changed. Cancel-safe.
    pub async fn changed(&mut self) -> Option<HashSet<PathBuf>> {
        match self.watcher {
            Some(_) => self.changes.1.notified().await,
            None => tokio::time::sleep(FALLBACK_INTERVAL).await,
        }
        let changes = std::mem::take(&mut *self.changes.0.lock().expect("no panic while noting"));
        if changes.is_incomplete || self.watcher.is_none() {
            self.start();
            return None;
        }
        Some(changes.files)
    }

    fn start(&mut self) {
        let shared = self.changes.clone();
        let name = self.folder.file_name().map(ToOwned::to_owned);
        let on_event = move |event: notify::Result<notify::Event>| {
            let mut changes = shared.0.lock().expect("no panic while noting");
            match event {
                Ok(event) if matches!(event.kind, EventKind::Access(_)) => return,
                Ok(event) if !event.need_rescan() && changes.files.len() < MAX_PATHS => {
                    for file in event.paths.iter().filter_map(|path| path.file_name()) {
                        // The folder itself has been removed or replaced.
                        changes.is_incomplete |= Some(file) == name.as_deref();
                        changes.files.insert(file.into());
                    }
                }
                _ => changes.is_incomplete = true,
            }
            shared.1.notify_one();
        };
        let watch = || {
            let mut watcher = notify::recommended_watcher(on_event).ok()?;
            watcher.watch(&self.folder, RecursiveMode::NonRecursive).ok().map(|()| watcher)
        };
        self.watcher = self.folder.is_dir().then(watch).flatten();
    }
}
