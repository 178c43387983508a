//! Every operation that a person can ask for, written once.
//!
//! An operation on a live run goes through its socket. With no live owner, it takes the run's lock
//! and acts in this process.

mod autostart;
mod clean;
mod consult;
mod daemon;
mod desk;
mod detach;
mod diff;
pub mod doctor;
mod door;
mod draft;
mod feed;
mod follow;
mod host;
mod janitor;
mod launch;
mod logs;
mod notices;
mod operation;
pub mod ops;
mod orders;
mod preflight;
mod refusal;
mod room;
mod signals;
mod socket;
mod start;
pub mod tokens;
mod tracking;
mod workers;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use jiff::Timestamp;

pub use autostart::Manager;
pub use daemon::Address;
pub use desk::{Access, Caller, Desk, Role};
pub use door::Door;
pub use draft::{Request, write_new};
pub use host::{Host, Hosting};
pub use janitor::{TIDY, tidy};
pub use launch::{Ended, Limits};
pub use operation::Operation;
pub use refusal::Refusal;
pub use room::Scope;
pub use start::{ResumeOptions, RunOptions};
pub use tracking::{Fate, Stage};
pub use workers::{WorkerOptions, check_worker_name};

use crate::config::{self, Config};
use crate::event::{Record, RunEvent, RunId, RunStatus, text};
use crate::git::Repo;
use crate::remote::Nats;
use crate::report::{RunListing, Status};
use crate::store::{Owner, RunDir, Store};

/// A git checkout or a plain folder, and its runs.
#[derive(Clone)]
pub struct Project {
    root: PathBuf,
    /// Where runs are stored: in the git directory, if there is one.
    data_dir: PathBuf,
    /// Or why there is none.
    repo: Result<Repo, String>,
}

impl Project {
    pub async fn open(here: &Path) -> Result<Self> {
        let repo = Repo::discover(here).await.map_err(|error| format!("{error:#}"));
        let root =
            repo.as_ref().map_or_else(|_| here.canonicalize(), |repo| Ok(repo.root().into()))?;
        let data_dir =
            repo.as_ref().map_or_else(|_| root.join(".orchestrate/store"), Repo::data_dir);
        Ok(Self { root, data_dir, repo })
    }

    /// Reads a plan and its agents, and gives what a run would warn of. It needs no repository.
    pub async fn check(
        &self,
        plan_file: &Path,
        agents_file: Option<&Path>,
        vars: &[(String, String)],
        nats: Option<Nats>,
    ) -> Result<(Config, Vec<String>)> {
        let offered = workers::Muster::call(nats).await?.map(|muster| muster.roll.agents());
        let config = config::load(plan_file, agents_file, vars, &self.root, offered.clone())?;
        let head = match self.repo.as_ref().ok().filter(|_| !config.plan.workspace.shared) {
            Some(repo) => repo.resolve("HEAD").await?.map(|head| (repo, [head])),
            None => None,
        };
        preflight::check_pointers(
            &config.plan,
            &self.root,
            head.as_ref().map(|(repo, head)| (*repo, &head[..])),
        )
        .await?;
        let mut warnings = Vec::from_iter(crate::report::unchecked_warning(&config.plan));
        warnings.extend(preflight::agent_problems(&config.plan, &config.agents).into_values());
        if let Some(offered) = offered {
            let is_here = |name| {
                config.agents.get(name).is_some_and(|agent| preflight::problem_of(agent).is_none())
            };
            let missing = preflight::agents_of(&config.plan)
                .into_iter()
                .filter(|name| !is_here(name) && !offered.iter().any(|(it, _)| it == *name));
            warnings.extend(
                missing.map(|name| {
                    format!("neither this machine nor any worker has the agent `{name}`")
                }),
            );
            warnings.extend(
                workers::reason_to_stay(&config.plan)
                    .map(|reason| format!("this plan cannot use workers: {reason}")),
            );
        }
        Ok((config, warnings))
    }

    pub fn load(
        &self,
        plan_file: &Path,
        agents_file: Option<&Path>,
        vars: &[(String, String)],
    ) -> Result<Config> {
        config::load(plan_file, agents_file, vars, &self.root, None)
    }

    fn require_repo(&self) -> Result<&Repo> {
        self.repo.as_ref().map_err(|why| anyhow!("{why}"))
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
        if let Some(dir) = run.map(|id| RunDir::new(&self.data_dir, id))
            && started_at(&dir)?.is_some()
        {
            return Ok(dir);
        }
        let mut runs = self.started_runs();
        match (run, runs.is_empty()) {
            (_, true) if self.repo.is_err() => self
                .require_repo()
                .and(Err(anyhow!("there are no runs")))
                .context("there are no runs here"),
            (_, true) => Err(Refusal::NotFound.because(
                "this repository has no runs\nhint: start one with `orchestrate run plan.toml`",
            )),
            (Some(id), false) => Err(Refusal::NotFound.because(format!(
                "there is no run `{id}`\nhint: the runs are {}",
                text::list(runs.iter().rev().map(|(_, dir)| &dir.id), 10)
            ))),
            (None, false) => Ok(runs.swap_remove(runs.len() - 1).1),
        }
    }

    /// Those that are going, or that could go on. Oldest first.
    fn unfinished_runs(&self) -> Vec<RunDir> {
        let is_finished = |dir: &RunDir| {
            let store = follow::store_of(dir)?;
            let ending = store.latest("run_finished")?;
            let has_ended = matches!(
                ending,
                Some(RunEvent::RunFinished { status: RunStatus::Done | RunStatus::Cancelled, .. })
            );
            anyhow::Ok(has_ended && Owner::of(dir).is_none())
        };
        let runs = self.started_runs().into_iter().map(|(_, dir)| dir);
        runs.filter(|dir| is_finished(dir).is_ok_and(|is_finished| !is_finished)).collect()
    }

    /// Oldest first. A run that cannot be read is kept, so that whoever opens it is told why.
    fn started_runs(&self) -> Vec<(Timestamp, RunDir)> {
        let modified = |dir: &RunDir| dir.path.metadata().ok()?.modified().ok()?.try_into().ok();
        let dated = |dir: RunDir| Some((started_at(&dir).unwrap_or_else(|_| modified(&dir))?, dir));
        let mut runs: Vec<_> = RunDir::all(&self.data_dir).into_iter().filter_map(dated).collect();
        runs.sort_by_key(|(started_at, _)| *started_at);
        runs
    }
}

/// `None` if the run has not started.
fn first_record(dir: &RunDir) -> Result<Option<Record>> {
    Store::read(dir)?.map_or(Ok(None), |store| store.first())
}

fn started_at(dir: &RunDir) -> Result<Option<Timestamp>> {
    Ok(first_record(dir)?.map(|record| record.at))
}

/// Read from the store, so that it is answered even while the owner is busy or stopped.
fn status_of(dir: &RunDir) -> Result<Status> {
    // Asked first: an owner that ends in between has by then recorded how.
    let is_owned = Owner::of(dir).is_some();
    Ok(Status::of(&follow::schedule_of(dir)?, dir, is_owned))
}
