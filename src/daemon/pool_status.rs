//! The state of the daemon's agents. `host` works it out, and the agent operations return it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::event::Usage;
use crate::ids::AgentName;

#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct PoolStatus {
    pub jobs: usize,
    pub busy: usize,
    pub agents: Vec<AgentState>,
    /// Why the agents file cannot be used.
    pub problem: Option<String>,
    /// What has been spent by the agents that only workers have.
    pub elsewhere: BTreeMap<AgentName, Usage>,
    /// What the project's stored runs say of each agent, also those that the daemon does not own.
    #[serde(default)]
    pub in_runs: BTreeMap<AgentName, AgentInRuns>,
}

#[derive(Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct AgentInRuns {
    /// The seats that it holds in runs that another process owns, such as a terminal.
    pub busy_outside: usize,
    #[serde(flatten)]
    pub usage: Usage,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct AgentState {
    pub name: AgentName,
    pub seats: Option<usize>,
    pub busy: usize,
    /// Processes that wait for their run's next task.
    pub idle: usize,
    pub health: String,
    pub trouble: Option<String>,
    #[cfg_attr(test, ts(as = "Option<String>"))]
    pub rests_until: Option<Timestamp>,
    /// Since the daemon started.
    #[serde(flatten)]
    pub usage: Usage,
}
