//! Durable state, kept in the git directory: each run's events, lock and logs, and the project's ledger.
//! The `dispatcher` writes a run's events, `runner` takes its lock, and `ops` and `report` read them.

mod event_store;
mod folder_watch;
mod git_remote;
mod ledger;
mod private_files;
mod run_dir;
mod run_lock;
mod search_index;
mod state_ref;
mod task_durations;
#[cfg(test)]
mod tests;

pub use crate::folders::create_private_dir;
pub use event_store::EventStore;
pub use folder_watch::FolderWatcher;
pub use git_remote::GitRemote;
pub use ledger::{EarlyWebhook, IncomingWebhook, Ledger, TokenRow, daemon_dir};
pub use private_files::{replace_file, replace_file_with};
pub use run_dir::RunDir;
pub use run_lock::{AlreadyRunning, RunLock, RunOwner, await_unlock, short_temp_dir};
pub use search_index::SearchIndex;
