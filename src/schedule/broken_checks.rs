//! Tracks checks that fail through no fault of a task: which tasks wait because of one, and when the run pauses.
//! `apply` reports the faults, `next_command` holds tasks back, and the `dispatcher` tells attempts about them.
//!
//! A task whose shared check fails just as on the base gives up its seat instead of retrying. It
//! gets its retries after all if no other task can try the check. If a second task sees the same,
//! the check is broken, and no task that has it starts until the run is continued.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use petgraph::graph::NodeIndex;
use serde::{Deserialize, Serialize};

use super::{FinalCheck, Schedule, TaskEntry, TaskPhase};
use crate::event::{CheckFault, CheckFaultCause, Failure, SeatPurpose};
use crate::ids::TaskId;
use crate::plan::{Check, CheckKey, Task};
use crate::progress::SharedCheckState;
use crate::text;

/// Bounds how many checks of other tasks are protected against a task's changes to tests.
const MAX_GUARDED_CHECKS: usize = 16;

/// What the scheduler knows about the checks of all tasks.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct CheckIndex {
    /// The checks that more than one task has.
    shared: BTreeSet<CheckKey>,
    /// The most widely shared checks.
    guarded: Vec<Check>,
    faults: BTreeMap<CheckKey, FaultReports>,
    /// The checks that had a fault, and that `resume --retry` leaves to the tasks to fix.
    to_retry: BTreeSet<CheckKey>,
}

/// The latest fault of a check, and all the tasks that have reported one.
#[derive(Serialize, Deserialize)]
struct FaultReports {
    latest: CheckFault,
    tasks: BTreeSet<TaskId>,
}

impl FaultReports {
    fn is_broken(&self) -> bool {
        self.latest.cause == CheckFaultCause::CannotRun || self.tasks.len() > 1
    }
}

impl CheckIndex {
    pub fn report(&mut self, task: &Task, fault: &CheckFault) {
        if fault.cause == CheckFaultCause::RedOnOldBase {
            return;
        }
        let mut tasks = self.faults.remove(&fault.check).map(|it| it.tasks).unwrap_or_default();
        tasks.insert(task.public_id().clone());
        self.faults.insert(fault.check.clone(), FaultReports { latest: fault.clone(), tasks });
    }

    /// Forgets the faults of a task's checks. The task has landed, so they can pass.
    pub fn clear_for(&mut self, task: &Task) {
        self.faults.retain(|key, _| !task.check_keys().any(|own| own == *key));
    }

    /// Forgets all faults. Their causes may have been fixed while the run was stopped, so each check is tried again.
    pub fn resume(&mut self, retry: bool) {
        let faulted = std::mem::take(&mut self.faults).into_keys();
        self.to_retry = faulted.filter(|_| retry).collect();
    }

    /// Undoes the effect of `retry` when `run` loads the plan. `run` retries failed tasks too, but it is how a
    /// corrected plan is tried, so it does not ask the tasks to fix a faulty check.
    pub fn reload(&mut self) {
        self.to_retry.clear();
    }
}

impl Schedule {
    pub(super) fn index_checks(&mut self) {
        let mut uses: HashMap<CheckKey, (usize, NodeIndex)> = HashMap::new();
        for node in self.graph.node_indices() {
            let task = &self.graph[node].task;
            if task.parent_race().is_none() && task.for_each.is_none() {
                task.check_keys().for_each(|key| uses.entry(key).or_insert((0, node)).0 += 1);
            }
        }
        let is_shared = |(_, (count, _)): &(&CheckKey, &(usize, _))| *count > 1;
        self.check_index.shared =
            uses.iter().filter(is_shared).map(|(key, _)| key.clone()).collect();

        let mut ranked = Vec::from_iter(uses);
        ranked.sort_by_key(|(key, (count, node))| (usize::MAX - count, *node, key.clone()));
        let check = |(key, (_, node)): (CheckKey, (usize, NodeIndex))| {
            self.graph[node].task.checks().find(|check| check.key() == key)
        };
        self.check_index.guarded =
            ranked.into_iter().take(MAX_GUARDED_CHECKS).filter_map(check).collect();
    }

    /// The checks of the plan's tasks that another task's work must not weaken.
    pub fn guarded_checks(&self) -> impl Iterator<Item = &Check> {
        // The check of a task that waits for a person, a signal or a lock may have effects that must not come early.
        let may_run_now = |entry: &TaskEntry| {
            let task = &entry.task;
            entry.phase() == TaskPhase::Done
                || !(task.gates.approve
                    || !task.gates.wait_for.is_empty()
                    || !task.gates.locks.is_empty())
        };
        let owner = |check: &Check| self.entry(check.owner.as_ref()?);
        self.check_index.guarded.iter().filter(move |check| owner(check).is_some_and(may_run_now))
    }

    /// For each of a task's checks, whether it is shared or has had a fault. That decides how a failure is handled.
    pub fn check_states(&self, task: &Task) -> Vec<(CheckKey, SharedCheckState)> {
        let state = |key: &CheckKey| match self.check_index.faults.get(key) {
            _ if self.check_index.to_retry.contains(key) => SharedCheckState::MustFix,
            Some(reports) if reports.tasks.contains(task.public_id()) => SharedCheckState::Reported,
            _ if self.check_index.shared.contains(key) => SharedCheckState::Shared,
            _ => SharedCheckState::Alone,
        };
        task.check_keys().map(|key| (key.clone(), state(&key))).collect()
    }

    /// Whether one of a ready task's checks is broken, or is yet to be tried by a second task.
    pub(super) fn is_held_by_a_check(&self, entry: &TaskEntry) -> bool {
        self.faults_of(entry).any(|reports| {
            reports.is_broken()
                || (reports.tasks.contains(entry.task.public_id())
                    && self.can_another_task_try(reports))
        })
    }

    fn faults_of<'a>(&'a self, entry: &'a TaskEntry) -> impl Iterator<Item = &'a FaultReports> {
        let runs_checks = matches!(entry.duty, SeatPurpose::Work | SeatPurpose::Recheck);
        let keys =
            (runs_checks && !self.check_index.faults.is_empty()).then(|| entry.task.check_keys());
        keys.into_iter().flatten().filter_map(|key| self.check_index.faults.get(&key))
    }

    /// Whether a task that has reported no fault is on its way to landing with this check, or can start.
    fn can_another_task_try(&self, reports: &FaultReports) -> bool {
        let ready = self.queues.ready.values().flatten().map(|(_, node)| node);
        self.queues
            .working
            .iter()
            .chain(&self.queues.checked)
            .chain(&self.queues.landing)
            .chain(ready)
            .any(|&node| {
                let other = &self.graph[node];
                let is_held =
                    |it: &FaultReports| it.is_broken() || it.tasks.contains(other.task.public_id());
                self.faults_of(other).any(|it| it.latest.check == reports.latest.check)
                    && !self.faults_of(other).any(is_held)
                    && (other.phase().is_active() || self.is_free_to_start(node))
            })
    }

    /// Describes each broken check that keeps the run from finishing.
    pub fn broken_checks(&self) -> Vec<String> {
        let is_waited_for = |reports: &&FaultReports| {
            let mut faults = self.ready().flat_map(|entry| self.faults_of(entry));
            reports.is_broken() && faults.any(|it| it.latest.check == reports.latest.check)
        };
        let of_tasks = self.check_index.faults.values().filter(is_waited_for).map(|reports| {
            let summary = match reports.latest.cause {
                CheckFaultCause::CannotRun => "a check cannot run".into(),
                CheckFaultCause::RedOnBase | CheckFaultCause::RedOnOldBase => format!(
                    "a check fails for {} just as it does without their work",
                    text::format_list(&reports.tasks, 5)
                ),
            };
            (summary, &reports.latest.failure)
        });
        let of_merge = match &self.final_check {
            FinalCheck::Broken { failure } => Some(("the final check cannot run".into(), failure)),
            _ => None,
        };
        let describe = |(summary, failure): (String, &Failure)| {
            let evidence = text::prefix_lines("| ", &text::truncate_middle(&failure.detail, 1000));
            format!("{summary}: {}\n{evidence}", failure.message).trim_end().to_owned()
        };
        of_tasks.chain(of_merge).map(describe).collect()
    }
}
