//! A project's daemon as the rest of the program sees it: its lock and address, its tokens, starting and stopping it,
//! and the handle and live feeds that operations use inside it. `host` runs its runs, and `server` is its HTTP front
//! end.

mod autostart;
pub mod detach;
mod feeds;
mod handle;
mod lock;
mod own_thread;
mod pool_status;
mod start_request;
mod start_stop;
pub mod tokens;

pub use autostart::{ServiceManager, autostart_entry};
pub use feeds::Subscription;
#[cfg(test)]
pub use feeds::{ChangeNotice, StatusUpdate, TranscriptUpdate};
pub use handle::{DaemonHandle, HostCommand, stopping_error};
pub use lock::{DaemonAddress, DaemonLock, address, checkout_name, file_path, lock};
pub use own_thread::run_on_own_thread;
pub use pool_status::{AgentInRuns, AgentState, PoolStatus};
pub use start_request::{RebaseRun, ResumeRun, RunLimits, StartRequest, StartRun, parse_run_id};
pub use start_stop::{STOP_TIMEOUT, start, stop};
pub use tokens::owner_token;
