//! The row for each agent in a run's status, and its cells in the final report and in the Markdown summary.

use serde::Serialize;

use super::format::{format_cost, usage_cells};
use crate::event::Usage;
use crate::ids::AgentName;
use crate::schedule::Schedule;
use crate::text;

pub(super) const ESTIMATE_NOTE: &str =
    "A cost with ~ is an estimate, from an agent's price and its tokens.";

/// What one agent has done in a run. The usage of all agents adds up to that of the run.
#[derive(Clone, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct AgentRow {
    pub agent: AgentName,
    /// The tasks on which it took a turn as an author.
    pub tasks: usize,
    /// Those that landed with its work.
    pub landed: usize,
    /// Those that landed with its work, and on which it failed no attempt.
    pub passed_first_time: usize,
    /// Their share, from 0 to 1, of the tasks that it has landed or failed an attempt at.
    pub first_time_share: Option<f64>,
    /// All that it spent, with its planning, its reviews and its failed work.
    #[serde(flatten)]
    pub usage: Usage,
    pub cost_per_landed_usd: Option<f64>,
}

impl AgentRow {
    pub(super) fn all_of(schedule: &Schedule) -> Vec<Self> {
        let divided = |amount: f64, count: usize| {
            (count > 0).then(|| (amount / count as f64 * 1e9).round() / 1e9)
        };
        let rows = schedule.agent_totals().into_iter().map(|(agent, totals)| Self {
            agent: agent.clone(),
            tasks: totals.tasks,
            landed: totals.landed,
            passed_first_time: totals.passed_first_time,
            first_time_share: divided(totals.passed_first_time as f64, totals.judged),
            usage: totals.usage,
            cost_per_landed_usd: totals.usage.cost_usd.and_then(|usd| divided(usd, totals.landed)),
        });
        rows.collect()
    }

    /// The agent, its tasks, those that landed, the share that passed first time, tokens, cost, and cost for each
    /// landed task.
    pub(super) fn cells(&self) -> [String; 7] {
        let [tokens, cost] = usage_cells(self.usage);
        [
            text::one_line(self.agent.as_str(), 30),
            self.tasks.to_string(),
            self.landed.to_string(),
            self.first_time_share.map_or("-".into(), |share| format!("{:.0}%", share * 100.0)),
            tokens,
            cost,
            format_cost(self.cost_per_landed_usd, self.usage.cost_is_estimate),
        ]
    }
}
