//! Owns one run in this process: chooses or resumes it, checks that it can start, drives it to its end and cleans up.
//! `cli` calls it for a run in the foreground, `host` for the daemon's runs, and `setup` for its trial runs.

mod join_workers;
mod lifecycle;
mod notices;
mod options;
pub mod preflight;
pub mod signals;
mod start;
mod start_request;

pub use join_workers::{Muster, host_name, lasting_name, reason_to_stay};
pub use lifecycle::Ended;
pub use options::{Limits, Lodging, ResumeOptions, RunOptions};
