//! Learns the network hosts that a project needs, by running its `setup` and checks on the untouched base.
//! `dispatcher` calls it at a project's first run, and `checks` after a failure in which a host was refused.
//!
//! The untouched base is the user's own code, so it may reach any host. What an agent wrote never runs here.

use std::collections::HashSet;
use std::rc::Rc;

use anyhow::Result;

use super::outline::Outline;
use super::{Checker, files_of};
use crate::event::{Check, CheckKey, Stop};
use crate::pool::Workplace;
use crate::process::Setback;

#[derive(Default)]
pub(super) struct Learner {
    /// The worktree of the untouched base. It is made when first needed.
    pub workplace: Option<Workplace>,
    /// The checks that have run, so that none runs twice. `None` stands for `setup`.
    tried: HashSet<Option<CheckKey>>,
    setup_has_failed: bool,
}

impl Checker<'_> {
    /// Learns the hosts in advance, at a project's first run. Skips commands that only read files, such as `grep`.
    pub async fn learn_early(&self, setup: &[Check], checks: &[Check]) -> Result<(), Setback> {
        let probe = self.baselines.site.workplace();
        let files = files_of(&probe, self.untouched_base);
        let runs_programs =
            async |check| Outline::of(check, files).await.map(|it| it.runs_programs());
        for command in setup {
            if runs_programs(command).await? {
                self.learn(None).await?;
            }
        }
        for check in checks {
            if runs_programs(check).await? {
                self.learn(Some(check)).await?;
            }
        }
        Ok(())
    }

    /// Called after `check` has failed, or the `setup` if that is `None`. Runs it on the untouched base, which opens
    /// the hosts that it needs there. Returns whether one of the `refused` hosts is now open.
    pub(super) async fn base_needs(
        &self,
        refused: &[String],
        check: Option<&Check>,
    ) -> Result<bool, Setback> {
        if refused.is_empty() {
            return Ok(false);
        }
        let hosts = &self.baselines.site.sandbox.hosts;
        let is_open = || refused.iter().any(|host| hosts.contains(host));
        if !is_open() && self.untouched_base.is_some() {
            self.learn(check.filter(|check| check.is_from_user)).await?;
        }
        if is_open() {
            self.log.write("Once more, now that the hosts which the base needs are open:");
        }
        Ok(is_open())
    }

    /// If the learner is running `check` right now, waits for it, since its result may save another run on the base.
    pub(super) async fn await_early_result(&self, check: &Check) -> Result<(), Setback> {
        if self.baselines.learning_now.borrow().as_ref() == Some(&check.key()) {
            self.learn(Some(check)).await?;
        }
        Ok(())
    }

    async fn learn(&self, check: Option<&Check>) -> Result<(), Setback> {
        let turn = self.stop.unless(Stop::Everything, self.baselines.learner.lock());
        let mut learner = turn.await.ok_or(Setback::Stopped)?;
        if learner.setup_has_failed || !learner.tried.insert(check.map(Check::key)) {
            return Ok(());
        }
        let site = &self.baselines.site;
        self.log.write("On the untouched base, to learn which hosts it needs:");
        let workplace = learner.workplace.get_or_insert_with(|| site.untouched_workplace());
        self.baselines.learning_now.replace(check.map(Check::key));
        let outcome = self.run_on_untouched_base(workplace, check).await;
        self.baselines.learning_now.take();
        match outcome {
            Ok(()) => site.sandbox.hosts.save(),
            // The log has the cause, and the same `setup` is about to fail for a task.
            Err(Setback::Failed(_)) => learner.setup_has_failed = true,
            Err(Setback::Stopped) => return Err(Setback::Stopped),
        }
        Ok(())
    }

    async fn run_on_untouched_base(
        &self,
        workplace: &mut Workplace,
        check: Option<&Check>,
    ) -> Result<(), Setback> {
        workplace.make_temp()?;
        if let Some(base) = self.untouched_base {
            self.check_out(workplace, base).await?;
            let shell = self.setup_shell(workplace, None)?;
            workplace.provision(self.workspace, base, &shell).await?;
        }
        let Some(check) = check else { return Ok(()) };
        let outline = Outline::of(check, files_of(workplace, self.untouched_base)).await?;
        let execution = self.execute_once(workplace, check, &outline).await?;
        // A failure may come from the empty caches or from the tasks beside it, so only a pass is kept.
        if let Some(base) = self.untouched_base.filter(|_| execution.failure.is_none()) {
            self.remember(base, check, Rc::new(execution)).await?;
        }
        Ok(())
    }
}
