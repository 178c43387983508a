//! The process behind `orchestrate worker`, which lends this machine's agents to runs on other machines.
//! It makes only outbound connections.

mod incoming_link;
mod leased_attempt;
mod repo_cache;
mod run_resources;
mod serve;
mod settings;
mod state;
mod unstored_events;

pub use settings::{SeatCall, WorkerSettings};
pub use state::Worker;
