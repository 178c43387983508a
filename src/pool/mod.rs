//! Seats: the agent processes that run tasks, the limits on how many run at once, and each agent's health.
//! `dispatcher` and workers take seats from a [`Pool`], and `attempt` works in them.

mod agent_pool;
mod factory;
mod fair_share;
mod full_disk;
mod health;
mod isolation;
mod launch;
mod launch_agent;
mod port;
mod run_pool;
mod sandbox;
mod seat;
mod setup;
mod shared_pool;
mod workplace;
mod worktree;

pub use agent_pool::Station;
pub use factory::{Ground, SOCKET_VARIABLE, Site};
pub use health::Outlook;
pub use launch_agent::agent_policy;
pub use run_pool::{Pool, StandIn};
pub use sandbox::{AgentSandbox, Confiner};
pub use seat::Seat;
pub use shared_pool::Commons;
pub use workplace::Workplace;
