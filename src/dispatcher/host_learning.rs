//! On a project's first run, learns which network hosts its setup and checks reach, so that the sandbox can allow them.
//! The event loop starts this in the background, beside the first turns.

use anyhow::Result;

use super::Dispatcher;
use crate::checks::Checker;
use crate::event::Event;
use crate::plan::WriteScope;
use crate::process::{Log, StepError};
use crate::sandbox::ProcessRole;

/// How many checks are run to learn their hosts. The hosts of any further check are learned when it is first refused one.
const MAX_LEARNING_CHECKS: usize = 8;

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
        let mut checks = plan.checks_safe_on_base(schedule.entries().map(|entry| &*entry.task));
        checks.truncate(MAX_LEARNING_CHECKS);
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
