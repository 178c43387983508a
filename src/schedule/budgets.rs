//! Counts what is spent, and says when the budget of the run or of a task allows no more turns. `apply` feeds it, and
//! `next_command` and the `dispatcher` ask it.

use std::collections::BTreeMap;

use petgraph::graph::NodeIndex;
use serde::{Deserialize, Serialize};

use super::{Schedule, TaskEntry, map_as_pairs};
use crate::event::{CostGap, Failure, FailureKind, Usage};
use crate::ids::AgentName;
use crate::plan::{Plan, SpendLimit};

pub const TIME_IS_USED_UP: &str =
    "the time budget is used up; raise `time` under [budget] in the plan";

/// What a run has spent, and what it could not count.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Spending {
    pub total: Usage,
    /// Each agent that has taken a turn, as an author, a planner or a reviewer.
    pub by_agent: BTreeMap<AgentName, Usage>,
    /// The agents that have shown that they report no cost, each with the model that a task chose for it.
    #[serde(with = "map_as_pairs")]
    cost_gaps: BTreeMap<(AgentName, Option<String>), CostGap>,
    /// Set once a cost is unknown, until the run is resumed.
    unknown_cost: Option<String>,
}

impl Spending {
    /// Lets the agents be judged anew, since the user may have given them a price. A gap is remembered, so that no
    /// turn is spent on seeing it again, unless the agent's other turns had a cost.
    pub fn resume(&mut self) {
        self.unknown_cost = None;
        let has_cost =
            |agent| self.by_agent.get(agent).is_some_and(|it: &Usage| it.cost_usd > Some(0.0));
        let kept =
            self.cost_gaps.iter().filter(|((agent, model), _)| model.is_some() || !has_cost(agent));
        self.cost_gaps = kept.map(|(key, gap)| (key.clone(), *gap)).collect();
    }
}

impl Schedule {
    /// Says why the run's budget for money or tokens allows no more turns, if it does not.
    pub fn spent_budget(&self) -> Option<String> {
        let limit = &self.plan.budget.spend;
        self.used_up(limit)
            .or_else(|| self.spending.unknown_cost.clone().filter(|_| limit.needs_cost()))
    }

    /// Says why the run would pause at once under the `[budget]` of `plan`, if it would.
    pub fn used_up_budget_of(&self, plan: &Plan) -> Option<String> {
        let is_out_of_time = plan.budget.time.is_some_and(|limit| self.elapsed >= limit);
        self.used_up(&plan.budget.spend).or_else(|| is_out_of_time.then(|| TIME_IS_USED_UP.into()))
    }

    fn used_up(&self, limit: &SpendLimit) -> Option<String> {
        self.spending.total.reached(limit).map(|(spent, key)| {
            format!("the budget is used up: {spent}; raise `{key}` under [budget] in the plan")
        })
    }

    /// The failure of a task whose own budget allows no more turns. The entrants of a race share one budget.
    pub fn spent_task_budget(&self, entry: &TaskEntry) -> Option<Failure> {
        let race = entry.task.parent_race().and_then(|task| self.entry(task));
        let (spent, key) =
            race.unwrap_or(entry).progress.usage.reached(&entry.task.limits.budget)?;
        let message =
            format!("its budget is used up: {spent}; raise `{key}` in the task's `budget`");
        let finding = entry.progress.finding.as_ref().map(|it| it.failure().to_string());
        Some(Failure::new(FailureKind::Budget, message).with_detail(&finding.unwrap_or_default()))
    }

    /// What earlier turns of `agent` have reported instead of a cost. `model` is a task's own choice.
    pub fn cost_gap(&self, agent: &AgentName, model: Option<&str>) -> Option<CostGap> {
        self.spending.cost_gaps.get(&(agent.clone(), model.map(str::to_owned))).copied()
    }

    /// Counts what a task has spent. With no `agent`, it was that of the task's latest seat.
    pub(super) fn add_usage(&mut self, node: NodeIndex, agent: Option<&AgentName>, usage: Usage) {
        let entry = &self.graph[node];
        self.spending.total += usage;
        if let Some(agent) = agent.or(entry.seated_agent.as_ref()) {
            *self.spending.by_agent.entry(agent.clone()).or_default() += usage;
        }
        if let Some(&race) = entry.task.parent_race().and_then(|task| self.nodes.get(task)) {
            self.graph[race].progress.add_entrant_usage(usage);
        }
    }

    pub(super) fn add_cost_gap(
        &mut self,
        node: NodeIndex,
        model: Option<String>,
        gap: CostGap,
        message: &str,
    ) {
        if let Some(agent) = self.graph[node].seated_agent.clone() {
            self.spending.cost_gaps.insert((agent, model), gap);
        }
        self.spending.unknown_cost.get_or_insert_with(|| message.into());
        self.warn(message.into());
    }

    /// Warns of a task that lands though its last turn took it past its budget.
    pub(super) fn warn_if_over_budget(&mut self, node: NodeIndex) {
        let TaskEntry { task, progress, .. } = &self.graph[node];
        if let Some((spent, _)) = progress.usage.reached(&task.limits.budget) {
            self.warn(format!("task `{}` used up its budget in its last turn: {spent}", task.id));
        }
    }
}
