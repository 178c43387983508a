//! One file for each kind of job that a task can take a seat for. `run_attempt` calls the `run` of one of them.

pub mod author;
pub mod command;
pub mod consult;
pub mod list;
pub mod plan;
pub mod recheck;
pub mod review;
pub mod skip_check;
