//! What is recorded when a task goes to the next agent of its `escalate`. `schedule` decides that, and the prompt of
//! the next agent and the reports show it.

use serde::{Deserialize, Serialize};

use super::failure::Failure;
use crate::ids::AgentName;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Escalation {
    /// The agent that failed, or those of a race.
    pub from: Vec<AgentName>,
    /// The agent that takes over, or those of a pod.
    pub to: Vec<AgentName>,
    pub failure: Failure,
    /// The ref that keeps the failed work, if there is any.
    pub r#ref: Option<String>,
}
