//! Waits for other processes to write files in a folder. The `dispatcher` watches a run's inboxes with it, and the
//! readers that follow runs and mail use it too.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use notify::{EventKind, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;

const MOST_PATHS: usize = 4096;
/// How often to poll when the folder does not exist yet, or the system has no watches left.
const FALLBACK_INTERVAL: Duration = Duration::from_millis(500);

pub struct Watch {
    folder: PathBuf,
    watcher: Option<RecommendedWatcher>,
    news: Arc<(Mutex<News>, Notify)>,
}

#[derive(Default)]
struct News {
    files: HashSet<PathBuf>,
    is_incomplete: bool,
}

impl Watch {
    /// Starts to watch the files that lie directly in `folder`.
    pub fn new(folder: &Path) -> Self {
        let mut watch = Self { folder: folder.into(), watcher: None, news: Arc::default() };
        watch.begin();
        watch
    }

    /// Waits for a change. Returns the names of the changed files, or `None` if any may have changed. Cancel-safe.
    pub async fn changed(&mut self) -> Option<HashSet<PathBuf>> {
        match self.watcher {
            Some(_) => self.news.1.notified().await,
            None => tokio::time::sleep(FALLBACK_INTERVAL).await,
        }
        let news = std::mem::take(&mut *self.news.0.lock().expect("no panic while noting"));
        if news.is_incomplete || self.watcher.is_none() {
            self.begin();
            return None;
        }
        Some(news.files)
    }

    fn begin(&mut self) {
        let shared = self.news.clone();
        let name = self.folder.file_name().map(ToOwned::to_owned);
        let note = move |event: notify::Result<notify::Event>| {
            let mut news = shared.0.lock().expect("no panic while noting");
            match event {
                Ok(event) if matches!(event.kind, EventKind::Access(_)) => return,
                Ok(event) if !event.need_rescan() && news.files.len() < MOST_PATHS => {
                    for file in event.paths.iter().filter_map(|path| path.file_name()) {
                        // The folder itself has been removed or replaced.
                        news.is_incomplete |= Some(file) == name.as_deref();
                        news.files.insert(file.into());
                    }
                }
                _ => news.is_incomplete = true,
            }
            shared.1.notify_one();
        };
        let watch = || {
            let mut watcher = notify::recommended_watcher(note).ok()?;
            watcher.watch(&self.folder, RecursiveMode::NonRecursive).ok().map(|()| watcher)
        };
        self.watcher = self.folder.is_dir().then(watch).flatten();
    }
}
