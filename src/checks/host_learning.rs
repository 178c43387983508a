//! Learns the network hosts that a project needs, by running its `setup` and checks on the untouched base.
//! `dispatcher` calls it at a project's first run, and `checks` after a failure in which a host was refused.
//!
//! The untouched base is the user's own code, so it may reach any host. What an agent wrote never runs here.

use std::collections::HashSet;
use std::rc::Rc;

use anyhow::Result;

use super::command_analysis::CommandAnalysis;
use super::{Checker, project_files};
use crate::job_channel::StopLevel;
use crate::plan::{Check, CheckKey};
use crate::process::StepError;
use crate::workspace::{Reuse, Workspace};

#[derive(Default)]
pub(super) struct HostLearner {
    /// The worktree of the untouched base. It is made when first needed.
    pub workspace: Option<Workspace>,
    /// The checks that have run, so that none runs twice. `None` stands for `setup`.
    tried: HashSet<Option<CheckKey>>,
    setup_has_failed: bool,
}

impl Checker<'_> {
    /// Learns the hosts in advance, at a project's first run. Skips commands that only read files, such as `grep`.
    pub async fn learn_hosts_early(
        &self,
        setup: &[Check],
        checks: &[Check],
    ) -> Result<(), StepError> {
        let probe = self.baselines.factory.new_workspace(Reuse::Nothing);
        let files = project_files(&probe, self.untouched_base);
        let runs_programs =
            async |check| CommandAnalysis::of(check, files).await.map(|it| it.runs_programs());
        for command in setup {
            if runs_programs(command).await? {
                self.learn_hosts(None).await?;
            }
        }
        for check in checks {
            if runs_programs(check).await? {
                self.learn_hosts(Some(check)).await?;
            }
        }
        Ok(())
    }

    /// Called after `check` has failed, or the `setup` if that is `None`. Runs it on the untouched base, which opens
    /// the hosts that it needs there. Returns whether one of the `refused` hosts is now open.
    pub(super) async fn opens_refused_host(
        &self,
        refused: &[String],
        check: Option<&Check>,
    ) -> Result<bool, StepError> {
        if refused.is_empty() {
            return Ok(false);
        }
        let hosts = &self.baselines.factory.sandbox.learned_hosts;
        let is_open = || refused.iter().any(|host| hosts.contains(host));
        if !is_open() && self.untouched_base.is_some() {
            self.learn_hosts(check.filter(|check| check.is_from_user)).await?;
        }
        if is_open() {
            self.log.write("Once more, now that the hosts which the base needs are open:");
        }
        Ok(is_open())
    }

    /// If the learner is running `check` right now, waits for it, since its result may save another run on the base.
    pub(super) async fn await_early_result(&self, check: &Check) -> Result<(), StepError> {
        if self.baselines.check_being_learned.borrow().as_ref() == Some(&check.key()) {
            self.learn_hosts(Some(check)).await?;
        }
        Ok(())
    }

    async fn learn_hosts(&self, check: Option<&Check>) -> Result<(), StepError> {
        let locking = self.stop.run_until(StopLevel::Everything, self.baselines.learner.lock());
        let mut learner = locking.await.ok_or(StepError::Stopped)?;
        if learner.setup_has_failed || !learner.tried.insert(check.map(Check::key)) {
            return Ok(());
        }
        let factory = &self.baselines.factory;
        self.log.write("On the untouched base, to learn which hosts it needs:");
        let workspace = learner.workspace.get_or_insert_with(|| factory.new_base_workspace());
        self.baselines.check_being_learned.replace(check.map(Check::key));
        let outcome = self.run_on_untouched_base(workspace, check).await;
        self.baselines.check_being_learned.take();
        match outcome {
            Ok(()) => factory.sandbox.learned_hosts.ensure_file_exists(),
            // The log has the cause, and the same `setup` is about to fail for a task.
            Err(StepError::Failed(_)) => learner.setup_has_failed = true,
            Err(StepError::Stopped) => return Err(StepError::Stopped),
        }
        Ok(())
    }

    async fn run_on_untouched_base(
        &self,
        workspace: &mut Workspace,
        check: Option<&Check>,
    ) -> Result<(), StepError> {
        workspace.make_temp()?;
        if let Some(base) = self.untouched_base {
            self.check_out(workspace, base).await?;
            if let Some(fingerprint) = workspace.pending_setup(self.workspace_settings).await? {
                let shell = self.setup_shell(workspace, None)?;
                self.provision_once(workspace, base, &shell, fingerprint).await?;
            }
        }
        let Some(check) = check else { return Ok(()) };
        let analysis =
            CommandAnalysis::of(check, project_files(workspace, self.untouched_base)).await?;
        let execution = self.execute_once(workspace, check, &analysis).await?;
        // A failure may come from the empty caches or from the tasks beside it, so only a pass is kept.
        if let Some(base) = self.untouched_base.filter(|_| execution.failure.is_none()) {
            self.cache_result(workspace, base, check, Rc::new(execution)).await?;
        }
        Ok(())
    }
}
