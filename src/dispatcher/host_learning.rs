//! On a project's first run, learns which network hosts its setup and checks reach, so that the sandbox can allow them.
//! The event loop starts this in the background, beside the first turns.

use std::collections::HashSet;

use anyhow::Result;

use super::Dispatcher;
use crate::checks::Checker;
use crate::event::Event;
use crate::plan::{Check, Reviewer, Task, TaskParent, TaskSpec, WriteScope};
use crate::process::{Log, StepError};
use crate::sandbox::ProcessRole;
use crate::schedule::Schedule;

/// How many checks are run early. The hosts of any further check are learned when it is first refused one.
const MAX_EARLY_CHECKS: usize = 8;

impl Dispatcher<'_> {
    pub(super) fn announce_hosts(&mut self) -> Result<()> {
        let note = |host| {
            Event::note(format!(
                "the project's own setup or checks reach {host}, so it is open from now on"
            ))
        };
        let notes: Vec<_> = self
            .pool
            .workspace_factory()
            .sandbox
            .learned_hosts
            .take_new()
            .into_iter()
            .map(note)
            .collect();
        if notes.is_empty() { Ok(()) } else { self.record(notes) }
    }

    /// Starts the learning, if this run needs it. Call it again when the graph has grown: no check is run twice.
    pub(super) fn start_learning(&mut self) {
        let (factory, schedule) = (self.pool.workspace_factory(), self.journal.schedule());
        let plan = schedule.plan().clone();
        let Some(profile) = self.profile_for_all() else { return };
        let policy = factory.sandbox.policy(ProcessRole::Command, &profile, &plan.workspace.access);
        // A shared folder is untouched only until its first turn.
        let is_touched =
            plan.workspace.shared && schedule.entries().any(|entry| entry.progress.attempts > 0);
        if !factory.sandbox.learned_hosts.is_first_run()
            || !policy.limits_hosts()
            || is_touched
            || self.settings.is_plan_only
        {
            return;
        }
        let checks = early_checks(schedule);
        let (origin, base) = (self.journal.origin().clone(), schedule.working_base().cloned());
        let log = Log::new(self.journal.dir().merge_log(), self.settings.secrets.clone());
        let (baselines, stop) = (self.baselines.clone(), self.stop.1.clone());
        let learning = factory.sandbox.learned_hosts.start_learning();
        self.host_learners.spawn_local(async move {
            let base = base.as_ref();
            let checker = Checker {
                run: &origin.run,
                branch: origin.git.as_ref().map(|git| git.branch.clone()).unwrap_or_default(),
                base: base.cloned(),
                untouched_base: base,
                workspace_settings: &plan.workspace,
                profile: Some(&profile),
                scope: WriteScope::read_only(),
                reruns: 0,
                confirms_in_place: false,
                compares_tests: false,
                baselines: &baselines,
                log: &log,
                stop: &stop,
            };
            let setup = plan.merge.checks(&plan.workspace.setup);
            if let Err(StepError::Failed(failure)) =
                checker.learn_hosts_early(&setup, &checks).await
            {
                log.write(&format!("Cannot learn the project's hosts: {failure}"));
            }
            drop(learning);
        });
    }
}

/// The user's checks that are safe to run early. That excludes the checks of a task that waits for a person, a signal
/// or a lock, or comes after one that does. Of a group, only one item's checks are taken.
fn early_checks(schedule: &Schedule) -> Vec<Check> {
    let (mut held, mut held_checks, mut groups) = (HashSet::new(), HashSet::new(), HashSet::new());
    let mut holds_others = HashSet::new();
    let mut checks = Vec::new();
    for task in schedule.entries().map(|entry| &*entry.task) {
        let parent = task.parent.as_ref().map(TaskParent::task);
        let waits = task.gates.approve
            || !task.gates.wait_for.is_empty()
            || !task.gates.locks.is_empty()
            || task.is_unconfined()
            || task.spec.needs.iter().any(|need| holds_others.contains(need))
            || parent.is_some_and(|parent| held.contains(parent));
        if waits || task.gates.review == Some(Reviewer::User) {
            holds_others.insert(&task.id);
        }
        if waits {
            held.insert(&task.id);
            held_checks.extend(task.check_keys());
        } else if task.for_each.is_none()
            && task.parent_group().is_none_or(|group| groups.insert(group))
        {
            let of_parts = Task {
                spec: TaskSpec { verify: task.verify_of_parts().into(), ..task.spec.clone() },
                ..task.clone()
            };
            checks.extend(of_parts.checks().chain(task.checks()));
        }
    }
    let merge = &schedule.plan().merge;
    let last = merge.r#final.iter().filter(|_| holds_others.is_empty());
    checks.extend(merge.checks(merge.verify.iter().chain(last).flatten()));
    checks.retain(|check| check.is_from_user && held_checks.insert(check.key()));
    checks.truncate(MAX_EARLY_CHECKS);
    checks
}
