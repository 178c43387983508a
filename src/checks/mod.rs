//! Runs checks and judges them, for `attempt` in a task's seat and for `merge_queue` on the branch.
//!
//! | File | Its question |
//! |---|---|
//! | `command_analysis` | What does this check run? |
//! | `execute` | What happens when it runs once? |
//! | `test_names` | Which tests ran? |
//! | `verdict` | Does that count as a pass? |
//! | `baseline` | What does it do without the work? |
//! | `stored_passes` | Which tests did it run on these files in an earlier run? |
//! | `host_learning` | Which hosts does it need? |
//! | `broken_check` | Is its failure the plan's fault? |
//! | `changed_checks` | Does the work pass only because it changed the check? |
//! | `dedup` | Must it run for each task, or once for all? |

mod baseline;
mod broken_check;
mod changed_checks;
mod command_analysis;
mod dedup;
mod execute;
mod host_learning;
mod stored_passes;
mod test_names;
mod verdict;

use std::ffi::OsString;
use std::time::Instant;

use anyhow::Result;

pub use baseline::Baselines;
pub use changed_checks::is_test_file;
pub use command_analysis::ProjectFiles;
pub use dedup::{CheckDeduplicator, SeenChecks};
pub use execute::enter_dir;
#[cfg(any(test, feature = "fuzz"))]
pub use test_names::read_as_every_report;
pub use test_names::shim::run_if_named as run_shim;
pub use verdict::{CheckOutcome, CheckVerdict};

use crate::event::RunEvent;
use crate::ids::{Oid, RunId, TaskId};
use crate::job_channel::{StopLevel, StopSignal};
use crate::plan::{Check, WorkspaceSettings, WriteScope};
use crate::process::{LaunchSpec, Log, Shell, StepError};
use crate::sandbox::{ProcessRole, SandboxProfile};
use crate::workspace::Workspace;

/// Runs and judges checks. It holds all that a check needs apart from a workspace to run in.
pub struct Checker<'a> {
    pub run: &'a RunId,
    /// The branch that the work is for. Empty in a shared folder.
    pub branch: String,
    /// The commit that the work started from. `None` in a shared folder.
    pub base: Option<Oid>,
    /// The commit that the run started from, which holds no agent's work.
    pub untouched_base: Option<&'a Oid>,
    pub workspace_settings: &'a WorkspaceSettings,
    /// The sandbox profile for `setup` and for confined checks. `None` in a plan with no agent.
    pub profile: Option<&'a SandboxProfile>,
    /// What the work's author may change, and so which missing scripts it could still write.
    pub scope: WriteScope,
    pub reruns: u32,
    /// Whether a check with a failed test is run once more in the same worktree. That proves
    /// nothing of a clean checkout, as the first run may have left what the second needs.
    pub confirms_in_place: bool,
    /// Whether the names of the tests are compared with those on the base.
    pub compares_tests: bool,
    pub baselines: &'a Baselines,
    pub log: &'a Log,
    pub stop: &'a StopSignal,
}

impl Checker<'_> {
    /// Checks out `commit` in `workspace`, and runs the plan's `setup` there.
    pub async fn prepare(
        &self,
        workspace: &mut Workspace,
        commit: &Oid,
        task: Option<&TaskId>,
    ) -> Result<(), StepError> {
        self.check_out(workspace, commit).await?;
        self.provision(workspace, commit, task).await
    }

    async fn check_out(&self, workspace: &mut Workspace, commit: &Oid) -> Result<(), StepError> {
        let checkout = self.stop.run_until(StopLevel::Everything, workspace.check_out(commit));
        checkout.await.ok_or(StepError::Stopped)??;
        Ok(())
    }

    /// Runs the plan's `setup` in `workspace`, which holds `commit`. Retries if a refused host has been opened since.
    pub async fn provision(
        &self,
        workspace: &mut Workspace,
        commit: &Oid,
        task: Option<&TaskId>,
    ) -> Result<(), StepError> {
        while let Some(fingerprint) = workspace.pending_setup(self.workspace_settings).await? {
            let shell = self.setup_shell(workspace, task)?;
            match self.provision_once(workspace, commit, &shell, fingerprint).await {
                Err(StepError::Failed(_))
                    if self.opens_refused_host(&shell.refused_hosts(), None).await? => {}
                outcome => return outcome,
            }
        }
        Ok(())
    }

    async fn provision_once(
        &self,
        workspace: &mut Workspace,
        commit: &Oid,
        shell: &Shell<'_>,
        fingerprint: String,
    ) -> Result<(), StepError> {
        let (settings, started) = (self.workspace_settings, Instant::now());
        let project = &workspace.factory().sandbox;
        let policy =
            self.profile.map(|it| project.policy(ProcessRole::Setup, it, &settings.access));
        let policy_hash = policy.map(|policy| policy.hash()).unwrap_or_default();
        let outcome = workspace.provision(settings, commit, shell, fingerprint, &policy_hash).await;
        if let Some(reporter) = &self.baselines.reporter {
            let millis = started.elapsed().as_millis().try_into().unwrap_or(u64::MAX);
            reporter.emit_unconfirmed(RunEvent::SetupFinished { millis });
        }
        outcome
    }

    fn setup_shell(&self, workspace: &Workspace, task: Option<&TaskId>) -> Result<Shell<'_>> {
        // With no `setup` there is nothing to confine, so no sandbox home folder needs to be made.
        let profile = self.profile.filter(|_| !self.workspace_settings.setup.is_empty());
        Ok(self.shell(self.launch(workspace, task, ProcessRole::Setup, profile)?))
    }

    fn launch_for(&self, workspace: &Workspace, check: &Check) -> Result<LaunchSpec> {
        let profile = self.profile.filter(|_| !check.is_unconfined);
        self.launch(workspace, check.owner.as_ref(), ProcessRole::Command, profile)
    }

    /// Describes how to start a command in `workspace`. With no `profile`, it runs unconfined, as the user.
    pub fn launch(
        &self,
        workspace: &Workspace,
        task: Option<&TaskId>,
        role: ProcessRole,
        profile: Option<&SandboxProfile>,
    ) -> Result<LaunchSpec> {
        let project = &workspace.factory().sandbox;
        let policy = profile.map(|it| project.policy(role, it, &self.workspace_settings.access));
        let mut launch = workspace.prepare_launch(policy)?;
        launch.env.extend(command_env(self.run, task, &self.branch, self.base.as_ref()));
        Ok(launch)
    }

    fn shell(&self, launch: LaunchSpec) -> Shell<'_> {
        Shell { launch, log: self.log, stop: self.stop }
    }
}

/// The `ORCHESTRATE_*` environment variables that every command of the plan gets.
pub fn command_env(
    run: &RunId,
    task: Option<&TaskId>,
    branch: &str,
    base: Option<&Oid>,
) -> [(String, OsString); 4] {
    let task = task.map_or("", TaskId::as_str);
    let base = base.map_or("", Oid::as_str);
    [("RUN", run.as_str()), ("TASK", task), ("BRANCH", branch), ("BASE", base)]
        .map(|(name, value)| (format!("ORCHESTRATE_{name}"), value.into()))
}

/// The files of `workspace`, read from `commit` if there is one, and otherwise from the disk.
fn project_files<'a>(workspace: &'a Workspace, commit: Option<&'a Oid>) -> ProjectFiles<'a> {
    match workspace.factory().repo().zip(commit) {
        Some((repo, commit)) => ProjectFiles::Commit(repo, commit),
        None => ProjectFiles::Folder(workspace.path()),
    }
}
