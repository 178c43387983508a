//! Every operation that a person can ask for, written once.
//!
//! An operation on a live run goes through its socket. With no live owner, it takes the run's lock
//! and acts in this process.

mod cancel;
mod clean;
mod launch;
mod logs;
mod preflight;
mod socket;
mod start;

use std::path::Path;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;

pub use launch::{Ended, Limits};
pub use start::RunOptions;

use crate::config::{self, Config};
use crate::event::{RunId, text};
use crate::git::Repo;
use crate::report::{RunListing, Status};
use crate::run;
use crate::store::{Owner, RunDir, Store};

/// A git checkout, and the runs of its repository.
pub struct Project {
    repo: Repo,
}

/// Reads a plan and its agents, and gives what a run would warn of. It needs no repository.
pub async fn check(
    here: &Path,
    plan_file: &Path,
    agents_file: Option<&Path>,
) -> Result<(Config, Vec<String>)> {
    let repo = Repo::discover(here).await;
    let config = config::load(plan_file, agents_file, repo.as_ref().map_or(here, Repo::root))?;
    let mut warnings = Vec::from_iter(crate::report::unchecked_warning(&config.plan));
    warnings.extend(preflight::agent_problems(&config.plan, &config.agents).into_values());
    Ok((config, warnings))
}

/// Fails unless an agent of that name is built in or in the user's own file, and can start.
pub fn require_agent(name: &str) -> Result<()> {
    let source = config::users_agents_file().as_deref().map(config::Source::read).transpose()?;
    let agents = config::load_agents(source.as_ref())?;
    let agent = agents.get(&crate::event::AgentName::new(name));
    let agent = agent.with_context(|| {
        format!("unknown agent `{name}`\nhint: the agents are {}", text::list(agents.names(), 20))
    })?;
    agent.executable().map(drop).map_err(anyhow::Error::msg)
}

impl Project {
    pub async fn open(here: &Path) -> Result<Self> {
        Ok(Self { repo: Repo::discover(here).await? })
    }

    /// Of the latest run if none is named.
    pub fn status(&self, run: Option<&RunId>) -> Result<Status> {
        status_of(&self.find(run)?)
    }

    /// Oldest first, and what could not be read.
    pub fn runs(&self) -> (Vec<RunListing>, Vec<anyhow::Error>) {
        let (mut listings, mut errors) = (Vec::new(), Vec::new());
        for (started_at, dir) in self.started_runs() {
            match status_of(&dir) {
                Ok(status) => listings.push(status.listing(started_at)),
                Err(error) => errors.push(error),
            }
        }
        (listings, errors)
    }

    /// The run of that name, or else the latest.
    fn find(&self, run: Option<&RunId>) -> Result<RunDir> {
        if let Some(dir) = run.map(|id| RunDir::new(&self.repo, id))
            && started_at(&dir)?.is_some()
        {
            return Ok(dir);
        }
        let mut runs = self.started_runs();
        match (run, runs.is_empty()) {
            (_, true) => bail!(
                "this repository has no runs\nhint: start one with `orchestrate run plan.toml`"
            ),
            (Some(id), false) => {
                bail!(
                    "there is no run `{id}`\nhint: the runs are {}",
                    text::list(runs.iter().rev().map(|(_, dir)| &dir.id), 10)
                )
            }
            (None, false) => Ok(runs.swap_remove(runs.len() - 1).1),
        }
    }

    /// Oldest first. A run that cannot be read is kept, so that whoever opens it is told why.
    fn started_runs(&self) -> Vec<(Timestamp, RunDir)> {
        let modified = |dir: &RunDir| dir.path.metadata().ok()?.modified().ok()?.try_into().ok();
        let dated = |dir: RunDir| Some((started_at(&dir).unwrap_or_else(|_| modified(&dir))?, dir));
        let mut runs: Vec<_> = RunDir::all(&self.repo).into_iter().filter_map(dated).collect();
        runs.sort_by_key(|(started_at, _)| *started_at);
        runs
    }
}

fn started_at(dir: &RunDir) -> Result<Option<Timestamp>> {
    let first = Store::read(dir)?.map(|store| store.first()).transpose()?.flatten();
    Ok(first.map(|record| record.at))
}

/// Read from the store, so that it is answered even while the owner is busy or stopped.
fn status_of(dir: &RunDir) -> Result<Status> {
    // Asked first: an owner that ends in between has by then recorded how.
    let is_owned = Owner::of(dir).is_some();
    let store = Store::read(dir)?.with_context(|| format!("run {} has been removed", dir.id))?;
    Ok(Status::of(&run::replay(&store)?, dir, is_owned))
}
