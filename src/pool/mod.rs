//! Seats: the agent processes that run tasks, the limits on how many run at once, and each agent's health.
//! `dispatcher` and workers take seats from a [`Pool`], and `attempt` works in them.

mod agent_pool;
mod fair_share;
mod health;
mod lending;
mod run_pool;
mod seat;
mod shared_pool;

pub use agent_pool::AgentPool;
pub use health::Unavailability;
pub use lending::Place;
pub use run_pool::{CheckSeatFactory, Pool};
pub use seat::Seat;
pub use shared_pool::SharedPool;
