//! Workspaces that belong to no run, and are removed after one use. `sandbox` and `check --run` run commands in them.

use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::agents::AgentRegistry;
use crate::checks::{Baselines, Checker};
use crate::ids::{Oid, RunId};
use crate::job_channel::StopSignal;
use crate::plan::{Plan, WriteScope};
use crate::pool::Pool;
use crate::process::Log;
use crate::project::{Project, WorktreeCleaner};
use crate::runner::preflight;
use crate::sandbox::SandboxProfile;
use crate::store::short_temp_dir;
use crate::workspace::{WorkspaceFactory, WorkspaceLocation};

/// All that a [`Checker`] needs outside a run.
pub struct Throwaway {
    pub factory: WorkspaceFactory,
    /// `None` in a shared folder.
    pub head: Option<Oid>,
    id: RunId,
    baselines: Rc<Baselines>,
    log: Log,
    /// Removes the worktrees, also if we are killed.
    cleaner: Option<WorktreeCleaner>,
    _temp: TempDir,
}

impl Throwaway {
    pub async fn new(project: &Project, plan: &Plan, agents: &AgentRegistry) -> Result<Self> {
        let head = match project.repo.as_ref().ok().filter(|_| !plan.workspace.shared) {
            Some(repo) => Some(repo.resolve("HEAD").await?.context(preflight::NO_COMMIT)?),
            None => None,
        };
        let temp = short_temp_dir("orchestrate-sandbox-")?;
        let factory = factory(project, plan, agents, temp.path().canonicalize()?)?;
        factory.link_program()?;
        let cleaner = match &factory.location {
            WorkspaceLocation::Git { repo, worktrees, .. } => {
                Some(WorktreeCleaner::spawn(repo, worktrees, temp.path())?)
            }
            WorkspaceLocation::SharedFolder(_) => None,
        };
        let baselines = Baselines::new(&factory, None);
        let log = Log::new(factory.temp.join("log"), agents.secrets());
        Ok(Self { factory, head, id: owner_id(), baselines, log, cleaner, _temp: temp })
    }

    pub fn checker<'a>(
        &'a self,
        plan: &'a Plan,
        profile: Option<&'a SandboxProfile>,
        stop: &'a StopSignal,
    ) -> Checker<'a> {
        Checker {
            run: &self.id,
            branch: String::new(),
            base: self.head.clone(),
            untouched_base: self.head.as_ref(),
            workspace_settings: &plan.workspace,
            profile,
            scope: WriteScope::read_only(),
            reruns: 0,
            confirms_in_place: false,
            compares_tests: false,
            baselines: &self.baselines,
            log: &self.log,
            stop,
        }
    }

    pub async fn remove(self) -> Result<()> {
        match self.cleaner {
            Some(cleaner) => {
                cleaner.clean_up().await.context("cannot remove the command's worktree")
            }
            None => Ok(()),
        }
    }
}

pub fn factory(
    project: &Project,
    plan: &Plan,
    agents: &AgentRegistry,
    temp: PathBuf,
) -> Result<WorkspaceFactory> {
    let location = match project.repo.as_ref().ok().filter(|_| !plan.workspace.shared) {
        Some(repo) => {
            let worktrees = WorkspaceFactory::temporary_worktrees_folder(repo)?;
            WorkspaceLocation::Git { repo: repo.clone(), worktrees, owner: owner_id() }
        }
        None => WorkspaceLocation::SharedFolder(project.root.clone()),
    };
    let factory = WorkspaceFactory::new(location, temp)?;
    factory.sandbox.close_agents_state(agents.iter());
    Ok(factory)
}

/// The profile that a run of the plan would give its `setup` and checks. `None` for a plan with no agent.
pub fn check_profile(
    factory: &WorkspaceFactory,
    plan: &Plan,
    agents: &AgentRegistry,
) -> Option<SandboxProfile> {
    let pool = Pool::new(factory.clone(), std::iter::empty(), 1);
    pool.merged_check_profile(preflight::agents_used_by(plan).into_iter(), agents)
}

fn owner_id() -> RunId {
    RunId::numbered("sandbox", 1)
}
