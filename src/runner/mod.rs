//! Owns one run in this process: chooses or resumes it, checks that it can start, drives it to its end and cleans up.
//! `cli` calls it for a run in the foreground, `host` for the daemon's runs, and `setup` for its trial runs.

mod invocation;
mod join_workers;
mod lifecycle;
mod notices;
pub mod preflight;
mod rebase_request;
mod recover;
pub mod signals;
mod start;

pub use invocation::{HostHooks, Invocation};
pub use join_workers::{
    DiscoveredWorkers, host_name, persistent_node_name, reason_to_avoid_workers,
};
pub use lifecycle::RunOutcome;
pub use start::{execute, rebase, resume, run};
