//! Seats: the agent processes that run tasks, the limits on how many run at once, and each agent's health.
//! `dispatcher` and workers take seats from a [`Pool`], and `attempt` works in them.

mod agent_pool;
mod fair_share;
mod health;
mod run_pool;
mod seat;
mod shared_pool;

pub use agent_pool::Station;
pub use health::Outlook;
pub use run_pool::{Pool, StandIn};
pub use seat::Seat;
pub use shared_pool::Commons;
