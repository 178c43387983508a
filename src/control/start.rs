//! `run` and `resume`: which run is meant, where it starts from, and with what plan.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::launch::{Ended, Launch, Limits};
use super::{Project, preflight};
use crate::config::{self, Config, Source};
use crate::event::{Event, Oid, Origin, RunEvent, RunId, RunStatus, text};
use crate::report::View;
use crate::run::Journal;
use crate::store::{Ownership, RunDir, Store};

#[derive(Default)]
pub struct RunOptions {
    pub plan_file: PathBuf,
    pub agents_file: Option<PathBuf>,
    pub id: Option<RunId>,
    /// Starts a new run even if one could be continued.
    pub new: bool,
    pub base: Option<String>,
    pub include_dirty: bool,
}

impl Project {
    /// Starts a run, or continues one with the plan as it now reads.
    pub async fn run(
        &self,
        options: &RunOptions,
        limits: Limits,
        view: Box<dyn View>,
    ) -> Result<Ended> {
        let config =
            config::load(&options.plan_file, options.agents_file.as_deref(), self.repo.root())?;
        let revision = options.base.as_deref().unwrap_or("HEAD");
        let source = self.repo.resolve(revision).await?.with_context(|| match options.base {
            Some(_) => format!("--base {revision} names no commit"),
            None => "the repository has no commit to start from\nhint: git add -A && git commit -m 'First commit'".into(),
        })?;
        preflight::check(&self.repo, &config.plan, &config.agents).await?;

        let (dir, note) = match &options.id {
            Some(id) => (RunDir::new(&self.repo, id), None),
            None => self.choose_run(&config, &source, options).await?,
        };
        let is_known = super::started_at(&dir)?.is_some();
        ensure!(
            !options.new || !(is_known || self.repo.branch_tip(&dir.id.branch()).await?.is_some()),
            "run {} exists already, so --new cannot start it\nhint: choose another --id, or leave --id out",
            dir.id
        );
        let origin = if is_known {
            None
        } else {
            Some(self.origin(&dir.id, source, revision, options).await?)
        };
        dir.claim().with_context(|| format!("cannot create {}", dir.path.display()))?;
        let ownership = Ownership::take(&dir)?;
        let journal = Journal::open(&self.repo, dir, view)?;

        let origin = origin.filter(|_| journal.schedule().origin().is_none());
        let mut notes = Vec::from_iter(note);
        if origin.is_none() && (options.base.is_some() || options.include_dirty) {
            notes.push("this run keeps the base that it started from; --base and --include-dirty apply to a new run".into());
        }
        let sees_checkout = options.include_dirty || options.base.is_some();
        let launch = Launch { repo: &self.repo, ownership, journal, config, limits, notes };
        launch.go(origin, true, !sees_checkout).await
    }

    /// Continues a run with the plan that it has stored.
    pub async fn resume(
        &self,
        run: Option<&RunId>,
        retry: bool,
        agents_file: Option<&Path>,
        limits: Limits,
        view: Box<dyn View>,
    ) -> Result<Ended> {
        let dir = self.find(run)?;
        let ownership = Ownership::take(&dir)?;
        let journal = Journal::open(&self.repo, dir, view)?;
        let (config, notes) = self.stored_config(&journal, agents_file)?;
        preflight::check(&self.repo, &config.plan, &config.agents).await?;
        Launch { repo: &self.repo, ownership, journal, config, limits, notes }
            .go(None, retry, false)
            .await
    }

    fn stored_config(
        &self,
        journal: &Journal,
        given_agents: Option<&Path>,
    ) -> Result<(Config, Vec<String>)> {
        let Some(RunEvent::PlanLoaded { plan, plan_file, agents_file }) =
            journal.store().latest("plan_loaded")?
        else {
            bail!(
                "run {0} has no plan stored\nhint: orchestrate run PLAN --id {0}",
                journal.dir().id
            );
        };
        let agents_file = given_agents.map(Path::to_owned).or(agents_file);
        let source = match &agents_file {
            Some(file) if given_agents.is_none() && !file.exists() => {
                Some(Source::new(file, Source::read(&journal.dir().agents_copy())?.text))
            }
            file => file.as_deref().map(Source::read).transpose()?,
        };
        let agents = config::load_agents(source.as_ref())?;

        let (mut plan, mut notes) = ((*plan).clone(), Vec::new());
        if let Ok(current) = config::load(
            &plan_file,
            agents_file.as_deref().filter(|file| file.exists()),
            self.repo.root(),
        ) {
            // Raising it is how a run that has reached its budget goes on.
            plan.budget = current.plan.budget.clone();
            if plan != current.plan {
                let (file, id) =
                    (text::shell_word(&plan_file.to_string_lossy()), &journal.dir().id);
                notes.push(format!("the plan file has changed, and `resume` keeps the old plan; to use the new: orchestrate run {file} --id {id}"));
            }
        }
        Ok((Config { plan, plan_file, agents }, notes))
    }

    /// The plan's latest run if it is unfinished and set out from the same commit, else a new one.
    async fn choose_run(
        &self,
        config: &Config,
        source: &Oid,
        options: &RunOptions,
    ) -> Result<(RunDir, Option<String>)> {
        let runs = self.started_runs();
        let latest =
            runs.iter().rev().find(|(_, dir)| ran_plan(dir, &config.plan_file).unwrap_or(false));
        if let Some((_, dir)) = latest.filter(|_| !options.new)
            && let Some(Event::Run(RunEvent::RunStarted(origin))) = Store::read(dir)?
                .map(|store| store.first())
                .transpose()?
                .flatten()
                .map(|it| it.event)
            && origin.source_commit == *source
            && !matches!(super::status_of(dir)?.status, RunStatus::Done | RunStatus::Cancelled)
        {
            let note = format!(
                "continuing the unfinished run {} of this plan; --new would start over",
                dir.id
            );
            return Ok((dir.clone(), Some(note)));
        }
        let branches = self.repo.refs("refs/heads/orchestrate").await?;
        for number in 1.. {
            let dir = RunDir::new(&self.repo, &RunId::numbered(&config.plan.name, number));
            if !branches.contains(&format!("refs/heads/{}", dir.id.branch())) && dir.claim()? {
                return Ok((dir, None));
            }
        }
        unreachable!("some number is free")
    }

    async fn origin(
        &self,
        run: &RunId,
        source_commit: Oid,
        revision: &str,
        options: &RunOptions,
    ) -> Result<Origin> {
        let branch = run.branch();
        let base = match self.repo.branch_tip(&branch).await? {
            Some(tip) => self.base_of_branch(run, &tip, &source_commit).await?,
            None if options.include_dirty => self.repo.commit_uncommitted(&source_commit).await?,
            None => source_commit.clone(),
        };
        let source_branch =
            self.repo.branch_named(revision).await?.filter(|source| *source != branch);
        Ok(Origin { run: run.clone(), branch, base, source_branch, source_commit })
    }

    /// For a branch whose store is gone, as in a new clone: its trailers show where the run began.
    async fn base_of_branch(&self, run: &RunId, tip: &Oid, source: &Oid) -> Result<Oid> {
        let history = self.repo.history(run, None, tip).await?;
        match history.iter().position(|commit| commit.landing.is_some()) {
            Some(first) if first > 0 => Ok(history[first - 1].commit.clone()),
            None if tip == source => Ok(tip.clone()),
            Some(_) => bail!(
                "this shallow clone lacks the start of {}\nhint: git fetch --unshallow",
                run.branch()
            ),
            None => bail!(
                "the branch {} exists, and is not the work of a run\nhint: choose another --id",
                run.branch()
            ),
        }
    }
}

fn ran_plan(dir: &RunDir, file: &Path) -> Result<bool> {
    let loaded = Store::read(dir)?.map(|store| store.latest("plan_loaded")).transpose()?.flatten();
    Ok(matches!(loaded, Some(RunEvent::PlanLoaded { plan_file, .. }) if plan_file == file))
}
