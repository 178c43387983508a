//! How each event changes the state.

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;

use petgraph::graph::NodeIndex;

use super::{Entry, FinalCheck, Phase, Queues, Schedule};
use crate::event::{
    CheckResult, Event, FailureKind, Plan, Record, RunEvent, RunStatus, TaskEvent, text,
};

const MOST_WARNINGS: usize = 50;

impl Schedule {
    pub fn apply(&mut self, record: &Record) {
        let previous = self.latest_event_at.replace(record.at);
        let had_no_owner = matches!(record.event, Event::Run(RunEvent::RunResumed { .. }));
        if let Some(previous) = previous.filter(|_| !had_no_owner && self.ending.is_none()) {
            self.elapsed += record.at.duration_since(previous).try_into().unwrap_or_default();
        }
        match &record.event {
            Event::Run(event) => self.apply_to_run(event),
            Event::Task { task, event } => {
                if let Some(&node) = self.nodes.get(task) {
                    self.apply_to_task(node, event, record.seq);
                }
            }
        }
    }

    fn apply_to_run(&mut self, event: &RunEvent) {
        match event {
            RunEvent::RunStarted(origin) => self.origin = Some(origin.clone()),
            RunEvent::RunResumed { retry } => self.resume(*retry),
            RunEvent::PlanLoaded { plan, .. } => self.load(plan),
            RunEvent::Warning { text } => self.warn(text.clone()),
            RunEvent::BranchChecked { result, .. } => self.note_flaky(result),
            RunEvent::LandingStarted { tasks } => {
                for task in tasks {
                    self.move_to(self.nodes[task], Phase::Landing);
                }
            }
            RunEvent::FinalCheckStarted => self.final_check = FinalCheck::Running,
            RunEvent::FinalCheckFinished { commit, checks, failure } => {
                let (commit, failure) = (commit.clone(), failure.clone());
                self.final_check = FinalCheck::Finished { commit, checks: *checks, failure };
            }
            RunEvent::FinalCheckAbandoned => self.final_check = FinalCheck::Due,
            RunEvent::RunStopping { halt } => {
                if self.halt.as_ref().is_none_or(|current| halt.overrules(current)) {
                    self.halt = Some(halt.clone());
                }
            }
            RunEvent::RunFinished { status, reason } => {
                self.ending = Some((*status, reason.clone()))
            }
            RunEvent::Note { .. } => {}
        }
    }

    fn apply_to_task(&mut self, node: NodeIndex, event: &TaskEvent, seq: u64) {
        let entry = &mut self.graph[node];
        let was_mending = !entry.progress.owed.is_empty();
        entry.progress.apply(event);
        let (phase, error) = match event {
            TaskEvent::TaskStarted { .. } => (Phase::Working, None),
            TaskEvent::TaskChecked { .. } => (Phase::Checked, None),
            TaskEvent::TaskInterrupted { .. } if entry.phase == Phase::Landing => {
                (Phase::Checked, None)
            }
            TaskEvent::TaskInterrupted { .. } | TaskEvent::TaskReturned { .. } => {
                (Phase::Pending, None)
            }
            TaskEvent::TaskBlamed { .. } | TaskEvent::TaskUnlanded { .. } => {
                entry.landed_at = None;
                (Phase::Pending, None)
            }
            TaskEvent::TaskLanded { commit, spec } => {
                self.final_check = FinalCheck::Due;
                entry.landed_at = Some(seq);
                // Mending a red final check is no reason to redo the tasks that came after.
                if commit.is_some() && !was_mending {
                    entry.changed_at = seq;
                }
                if *spec == entry.task.spec() {
                    (Phase::Done, None)
                } else {
                    entry.reopen();
                    (Phase::Pending, None)
                }
            }
            TaskEvent::WorkLost { .. } if entry.phase.is_active() => (Phase::Pending, None),
            TaskEvent::TaskKept => (Phase::Done, None),
            TaskEvent::TaskFailed { failure } => (Phase::Failed, Some(failure.to_string())),
            TaskEvent::TaskBlocked { question } => (Phase::Blocked, Some(question.clone())),
            TaskEvent::TaskSkipped { need } => {
                (Phase::Skipped, Some(format!("it needs `{need}`, which did not land")))
            }
            TaskEvent::TaskCancelled => (Phase::Cancelled, None),
            TaskEvent::UsageReported { usage, .. } => return self.usage += *usage,
            TaskEvent::CheckFinished(result) => return self.note_flaky(result),
            _ => return,
        };
        entry.error = error;
        if let Some(seated_at) = entry.seated_at.take() {
            entry.busy += self.elapsed - seated_at;
        }
        entry.seated_at = (phase == Phase::Working).then_some(self.elapsed);
        self.move_to(node, phase);
        if phase == Phase::Pending {
            self.wake(node);
        }
    }

    fn warn(&mut self, warning: String) {
        if self.warnings.len() < MOST_WARNINGS && !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    fn note_flaky(&mut self, result: &CheckResult) {
        if result.flaky {
            self.warn(format!(
                "`{}` is flaky: it failed, and then passed on a rerun",
                text::line(&result.command, 200)
            ));
        }
    }

    fn resume(&mut self, retry: bool) {
        let was_cancelled = matches!(self.ending.take(), Some((RunStatus::Cancelled, _)));
        self.halt = None;
        self.final_check = FinalCheck::Due;
        self.warnings.clear();
        for entry in self.graph.node_weights_mut() {
            if let Some(seated_at) = entry.seated_at.take() {
                entry.busy += self.elapsed - seated_at;
            }
            entry.phase = match entry.phase {
                Phase::Landing => Phase::Checked,
                Phase::Working | Phase::Skipped => Phase::Pending,
                Phase::Cancelled if retry || was_cancelled => Phase::Pending,
                Phase::Blocked if retry => {
                    entry.progress.refresh();
                    Phase::Pending
                }
                Phase::Failed if retry => {
                    let surroundings = [FailureKind::System, FailureKind::Config];
                    if entry.failure().is_some_and(|failure| surroundings.contains(&failure.kind)) {
                        // The work was not at fault, so it goes on from where it stood.
                        entry.progress.finding = None;
                    } else {
                        entry.progress.start_over();
                        entry.reopen();
                    }
                    Phase::Pending
                }
                unchanged => unchanged,
            };
        }
        self.load(&self.plan.clone());
    }

    /// Builds the graph for `plan`. Tasks that were there before keep what they have done.
    fn load(&mut self, plan: &Arc<Plan>) {
        let (earlier, _) = mem::take(&mut self.graph).into_nodes_edges();
        let mut earlier: HashMap<_, _> =
            earlier.into_iter().map(|node| (node.weight.task.id.clone(), node.weight)).collect();
        self.plan = plan.clone();
        self.nodes.clear();
        self.queues = Queues::default();

        for task in &plan.tasks {
            let mut entry = earlier.remove(&task.id).unwrap_or_else(|| Entry::new(task.clone()));
            let needs: Vec<_> = task.needs.iter().map(|need| self.nodes[need]).collect();
            entry.unmet_needs =
                needs.iter().filter(|&&need| self.graph[need].phase != Phase::Done).count();
            if entry.task != *task && entry.task.spec() != task.spec() {
                entry.reopen();
                entry.phase = Phase::Pending;
            }
            let stale =
                entry.unmet_needs > 0 && matches!(entry.phase, Phase::Done | Phase::Checked);
            if stale || matches!(entry.phase, Phase::Ready | Phase::Pending) {
                entry.phase = Phase::Pending;
                entry.error = None;
            }
            entry.task = task.clone();
            let node = self.graph.add_node(entry);
            self.nodes.insert(task.id.clone(), node);
            for need in needs {
                self.graph.add_edge(need, node, ());
            }
        }
        for node in self.graph.node_indices().rev() {
            let onward =
                self.graph.neighbors(node).map(|next| self.graph[next].remaining_path).max();
            self.graph[node].remaining_path = 1 + onward.unwrap_or(0);
        }
        for node in self.graph.node_indices() {
            if self.graph[node].phase != Phase::Pending {
                self.index(node, true);
            } else if self.needs_of(node).any(|need| need.phase.is_dead_end()) {
                self.queues.settled.insert(node);
            } else {
                self.wake(node);
            }
        }
    }
}
