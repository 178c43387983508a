//! The long-lived processes that do work for many runs: the daemon's main loop, which `server` starts, and a worker,
//! which `cli` starts.

mod agent_pool;
mod hosted_runs;
mod worker;

pub use hosted_runs::RunHost;
pub use worker::{WorkerOptions, check_worker_name, serve_as_worker};
