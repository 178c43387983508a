//! `run`, `resume` and `rebase`: decides which run is meant, which commit it starts from and which plan it has, and takes its
//! lock. It then hands the run to `lifecycle`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::OptionFuture;
use tokio::task::spawn_blocking;

use super::invocation::Invocation;
use super::join_workers::{DiscoveredWorkers, reason_to_avoid_workers};
use super::lifecycle::{LockedRun, RunOutcome, StartContext};
use super::{preflight, rebase_request};
use crate::agents::WorkerAgents;
use crate::config::ensure_utf8_path;
use crate::daemon::{RebaseRun, ResumeRun, StartRequest, StartRun, parse_run_id};
use crate::dispatcher::{self, Journal};
use crate::event::{GitOrigin, RunEvent, RunOrigin, RunStatus};
use crate::git::Repo;
use crate::ids::{Oid, RunId, TaskId};
use crate::ipc::InputContext;
use crate::plan::{LoadedPlan, Plan};
use crate::project::{
    Project, PromptRequest, first_record, load_schedule, load_status, stored_workers,
};
use crate::schedule::Schedule;

use crate::plan;
use crate::store::{EventStore, GitRemote, RunDir, RunLock, replace_file};

/// Starts or resumes a run in this process, and returns when it ends.
pub async fn execute(
    project: &Project,
    request: &StartRequest,
    invocation: Invocation,
) -> Result<RunOutcome> {
    match request {
        StartRequest::Run(options) => run(project, options, invocation).await,
        StartRequest::Resume(options) => resume(project, options, invocation).await,
        StartRequest::Rebase(options) => rebase(project, options, invocation).await,
    }
}

/// Starts a run, or continues one with the plan as it now reads.
pub async fn run(
    project: &Project,
    options: &StartRun,
    invocation: Invocation,
) -> Result<RunOutcome> {
    ensure_utf8_path(&project.root)?;
    preflight::check_option_conflicts(options)?;
    let plan_file = plan_file(project, options)?;
    let id = options.id.as_deref().map(parse_run_id).transpose()?;
    let redo: Vec<_> = options.redo.iter().map(|task| TaskId::new(task)).collect();
    let nats = invocation.nats_server();
    let mut discovered = DiscoveredWorkers::discover(nats).await?;
    let mut config = load_config(project, &plan_file, options, discovered.as_ref()).await?;
    let no_workers_reason = discovered.as_ref().and(reason_to_avoid_workers(&config.plan));
    if let Some(reason) = no_workers_reason {
        ensure!(
            invocation.nats.is_none(),
            "this plan cannot use workers: {reason}\nhint: run it without --nats"
        );
        (config, discovered) = (load_config(project, &plan_file, options, None).await?, None);
    }
    config.plan.item_limit = options.limit.map(Into::into);
    if options.only_plans {
        // Nothing will land, and the pause after planning is no news for the project's hooks.
        config.plan.deliver = Default::default();
    }
    let repo = project.repo_for(&config.plan)?;
    let revision = options.base.as_deref().unwrap_or("HEAD");
    let unknown = || match options.base {
        Some(_) => format!("--base {revision} names no commit"),
        None => preflight::NO_COMMIT.into(),
    };
    let source = match repo {
        Some(repo) => {
            // Git fails, and does not just find nothing, for some revisions such as a reflog entry past the end.
            let commit = repo.resolve(revision).await.with_context(unknown).invalid_input()?;
            Some(commit.with_context(unknown)?)
        }
        None => None,
    };
    preflight::check_options(options, &config.plan)?;
    preflight::check(&project.root, repo, &config.plan, &config.agents).await?;

    let (dir, note) = choose_run(project, &config, source.as_ref(), id, options).await?;
    let (run_lock, remote) = take_ownership(project, &dir, options.remote.as_deref()).await?;
    let stored = stored_schedule(&dir)?;
    let origin = todays_origin(project, &dir, &config.plan, stored.as_ref(), source, options).await;
    let origin = origin.inspect_err(|_| dir.discard_if_unstarted())?;

    let mut notes = Vec::from_iter(note);
    notes.extend(no_workers_reason.map(|reason| format!("this run uses no workers: {reason}")));
    if let Some((repo, git)) = repo.zip(origin.git.as_ref()).filter(|_| !config.plan.recurring) {
        // Git may have pruned the run's base, which the run itself reports.
        notes.extend(merged_branch_note(repo, git, revision).await.unwrap_or_default());
    }
    let mut start = StartContext {
        omits_uncommitted: !options.include_dirty && options.base.is_none(),
        retry: true,
        run_options: Some(flags_to_repeat(options)),
        refresh: options.refresh,
        redo,
        only_plans: options.only_plans,
        hooks: invocation.hooks,
        notes,
        ..StartContext::default()
    };
    if let Some(schedule) = &stored {
        preflight::check_continuation(schedule, &config.plan, &start.redo)?;
    }
    match (stored, repo.filter(|_| config.plan.recurring)) {
        (None, recurring) => {
            // Its branch may be left from a record that was cleaned.
            start.todays_base = recurring.and(origin.git.clone());
            start.origin = Some(origin);
        }
        (Some(_), Some(repo)) => {
            start.obsolete_refs = dispatcher::start_next_round(repo, &project.root, &dir).await?;
            (start.todays_base, start.retry, start.refresh) = (origin.git, false, true);
        }
        (Some(_), None) => {
            let ignores_flag = !std::mem::take(&mut start.omits_uncommitted);
            start.notes.extend(ignores_flag.then(|| {
                "this run keeps the base that it started from; --base and --include-dirty apply \
                 to a new run, and `orchestrate rebase` moves this one"
                    .into()
            }));
        }
    }
    let journal = Journal::open(&project.root, dir, invocation.view)?;
    let limits = options.limits;
    LockedRun { project, repo, run_lock, journal, config, limits, remote, discovered }
        .drive(start)
        .await
}

/// Continues a run with the plan that it has stored.
pub async fn resume(
    project: &Project,
    options: &ResumeRun,
    invocation: Invocation,
) -> Result<RunOutcome> {
    continue_stored(project, options, None, invocation).await
}

/// Moves a run onto a newer base. It starts no task but for repairs.
pub async fn rebase(
    project: &Project,
    options: &RebaseRun,
    invocation: Invocation,
) -> Result<RunOutcome> {
    continue_stored(project, &options.as_resume(), Some(options), invocation).await
}

async fn continue_stored(
    project: &Project,
    options: &ResumeRun,
    rebase: Option<&RebaseRun>,
    invocation: Invocation,
) -> Result<RunOutcome> {
    let run = options.run.as_deref().map(parse_run_id).transpose()?;
    let server = invocation.nats_server();
    let dir = match run.as_ref().filter(|_| options.remote.is_some()) {
        Some(id) => RunDir::new(&project.data_dir, id),
        None => project.find_run(run.as_ref())?,
    };
    let remote =
        options.remote.clone().or_else(|| std::fs::read_to_string(dir.remote_name_file()).ok());
    let (run_lock, remote) = take_ownership(project, &dir, remote.as_deref()).await?;
    if first_record(&dir)?.is_none() {
        dir.discard_if_unstarted();
        bail!(
            "there is no run `{}`, here or on {}",
            dir.id,
            options.remote.as_deref().unwrap_or_default()
        );
    }
    let journal = Journal::open(&project.root, dir, invocation.view)?;
    let no_workers_reason = reason_to_avoid_workers(journal.schedule().plan());
    if let Some(reason) = no_workers_reason.filter(|_| invocation.nats.is_some()) {
        bail!("this run cannot use workers: {reason}\nhint: resume it without --nats");
    }

    let stored = stored_workers(journal.dir());
    let nats = server.or(stored.as_ref().map(|stored| stored.nats.clone()));
    let offered_to_plan = stored.and_then(|stored| stored.offered_to_plan);
    let mut discovered =
        DiscoveredWorkers::discover(nats.filter(|_| no_workers_reason.is_none())).await?;
    let mut config = load_stored_config(
        project,
        &journal,
        options.agents_file.as_deref(),
        offered_to_plan.clone(),
    )?;
    if let Some(discovered) = &mut discovered {
        config.agents.allow_worker_agents(discovered.discovery.agents());
        discovered.offered_to_plan = offered_to_plan;
    }
    let repo = project.repo_for(&config.plan)?;
    preflight::check(&project.root, repo, &config.plan, &config.agents).await?;
    let mut check = project.resume_check(journal.dir(), journal.schedule(), false).await?;
    // A rebase is about to take the new base.
    check.moved_base.take_if(|_| rebase.is_some());
    let notes = check.changes();
    let rebase =
        rebase.map(|options| rebase_request::read_request(repo, journal.schedule(), options));
    let start = StartContext {
        rebase: OptionFuture::from(rebase).await.transpose()?,
        retry: options.retry,
        notes,
        hooks: invocation.hooks,
        ..StartContext::default()
    };
    let limits = options.limits;
    LockedRun { project, repo, run_lock, journal, config, limits, remote, discovered }
        .drive(start)
        .await
}

/// The plan file that was named, or else one that is written for the prompt or the goal.
fn plan_file(project: &Project, options: &StartRun) -> Result<PathBuf> {
    let Some(text) = options.prompt.as_ref().or(options.goal.as_ref()) else {
        return options.plan.clone().context("a run needs a plan");
    };
    project.write_prompt_plan(&PromptRequest {
        text,
        is_goal: options.goal.is_some(),
        agents: &options.agent,
        verify: &options.verify,
        setup: &options.setup,
        race: options.race,
        dir: options.dir.as_deref(),
    })
}

/// The options that decide how the plan is read and where the run is kept, as they are typed.
fn flags_to_repeat(options: &StartRun) -> Vec<String> {
    let vars = final_vars(options).into_iter().map(|(name, value)| format!("--var={name}={value}"));
    let agents = options.agents_file.iter().flat_map(std::path::absolute);
    vars.chain(agents.map(|file| format!("--agents={}", file.display())))
        .chain(options.limit.map(|limit| format!("--limit={limit}")))
        .chain(options.remote.iter().map(|remote| format!("--remote={remote}")))
        .collect()
}

/// The last value that was given for each variable, in the order of the names.
fn final_vars(options: &StartRun) -> Vec<(String, String)> {
    Vec::from_iter(BTreeMap::from_iter(options.vars.clone()))
}

/// Loads the plan on another thread, because this one may host other runs that a large plan must not hold up.
async fn load_config(
    project: &Project,
    plan_file: &Path,
    options: &StartRun,
    discovered: Option<&DiscoveredWorkers>,
) -> Result<LoadedPlan> {
    let root = project.root.clone();
    let offered = discovered.map(|discovered| discovered.discovery.agents());
    let plan = plan_file.to_owned();
    let agents = options.agents_file.clone();
    let vars = final_vars(options);
    let loading =
        spawn_blocking(move || plan::load_plan(&plan, agents.as_deref(), &vars, &root, offered));
    Ok(loading.await?.invalid_input()?)
}

/// Creates and locks the run's folder, and fetches the run from `remote` if one is named.
async fn take_ownership(
    project: &Project,
    dir: &RunDir,
    remote: Option<&str>,
) -> Result<(RunLock, Option<Rc<GitRemote>>)> {
    dir.create_new().with_context(|| format!("cannot create {}", dir.path.display()))?;
    let run_lock = RunLock::acquire(dir).await?;
    let Some(name) = remote else {
        crate::git::force_remove(&dir.remote_name_file())?;
        return Ok((run_lock, None));
    };
    let remote = GitRemote::fetch(project.require_repo()?, name, dir)
        .await
        .invalid_input()
        .inspect_err(|_| dir.discard_if_unstarted())?;
    replace_file(&dir.remote_name_file(), name.as_bytes())?;
    Ok((run_lock, Some(Rc::new(remote))))
}

/// The plan and agents that `resume` uses.
fn load_stored_config(
    project: &Project,
    journal: &Journal,
    given_agents: Option<&Path>,
    offered_to_plan: Option<WorkerAgents>,
) -> Result<LoadedPlan> {
    let Some(RunEvent::PlanLoaded { plan, plan_file, agents_file, .. }) =
        journal.store().latest("plan_loaded")?
    else {
        bail!("run {0} has no plan stored\nhint: orchestrate run PLAN --id {0}", journal.dir().id);
    };
    let agents = project.stored_agents(journal.dir(), &plan_file, agents_file, given_agents)?;
    let agents_file = agents.file.as_ref().map(|(path, _)| path.clone());

    let mut plan = (*plan).clone();
    let vars = Vec::from_iter(plan.vars.clone());
    if let Ok(current) = plan::load_plan(
        &plan_file,
        agents_file.as_deref().filter(|file| file.exists()),
        &vars,
        &project.root,
        offered_to_plan,
    ) {
        // Budgets are read from the file, because raising one is how a run or a task that has reached it goes on.
        plan.take_budgets_from(&current.plan);
    }
    Ok(LoadedPlan { plan, plan_file, agents })
}

/// Chooses the run that `run` means. Without `--id`, that is the plan's latest run if it has work left and started
/// from the same commit, and otherwise a new one. Also returns a note if an old run is continued, or left unfinished.
async fn choose_run(
    project: &Project,
    config: &LoadedPlan,
    source: Option<&Oid>,
    id: Option<RunId>,
    options: &StartRun,
) -> Result<(RunDir, Option<String>)> {
    // With a remote, the name comes from the commit, so that another machine arrives at the same name.
    let shared_name = source
        .filter(|_| options.remote.is_some())
        .map(|source| RunId::numbered(&config.plan.name, source.short()));
    let standing_name = config.plan.recurring.then(|| RunId::named(&config.plan.name));
    if let Some(id) = id.or(standing_name).or(shared_name) {
        return Ok((RunDir::new(&project.data_dir, &id), None));
    }
    let runs = project.started_runs();
    let latest =
        runs.iter().rev().find(|(_, dir)| ran_plan(dir, &config.plan_file).unwrap_or(false));
    if let Some((_, dir)) = latest.filter(|_| !options.new)
        && stored_schedule(dir)?
            .is_some_and(|schedule| schedule.git_origin().map(|git| &git.source_commit) == source)
    {
        let status = load_status(dir)?;
        let is_finished =
            matches!(status.status, RunStatus::Done | RunStatus::Cancelled) && status.left_out == 0;
        if !is_finished || options.refresh || !options.redo.is_empty() {
            let note = format!(
                "continuing {}, the {} run of this plan; --new would start over",
                dir.id,
                if is_finished { "latest" } else { "unfinished" }
            );
            return Ok((dir.clone(), Some(note)));
        }
    }
    let left = latest.filter(|_| !options.new).and_then(|(_, dir)| load_status(dir).ok());
    let left = left.filter(|it| it.status != RunStatus::Done);
    let note = left.map(|status| {
        let why = match status.status {
            RunStatus::Cancelled => "the last run was cancelled",
            _ => "the base has moved",
        };
        format!(
            "starting over, since {why}; to continue the unfinished run {} instead: {}",
            status.id,
            status.rerun_command.unwrap_or_default()
        )
    });
    let branches = match &project.repo {
        Ok(repo) => [
            repo.list_refs("refs/heads/orchestrate").await?,
            repo.list_refs("refs/heads/orchestrate-task").await?,
        ]
        .concat(),
        Err(_) => Vec::new(),
    };
    for number in 1_usize.. {
        let dir = RunDir::new(&project.data_dir, &RunId::numbered(&config.plan.name, number));
        if !branches.iter().any(|branch| branch.split('/').nth(3) == Some(dir.id.as_str()))
            && dir.create_new()?
        {
            return Ok((dir, note));
        }
    }
    unreachable!("some number is free")
}

/// Works out the branch and base that a new run or round has, and checks the plan's `read_first` files. `stored` is the
/// run, if it has started already.
async fn todays_origin(
    project: &Project,
    dir: &RunDir,
    plan: &Plan,
    stored: Option<&Schedule>,
    source: Option<Oid>,
    options: &StartRun,
) -> Result<RunOrigin> {
    let run = &dir.id;
    let Some((repo, source_commit)) = project.repo_for(plan)?.zip(source) else {
        ensure!(
            !options.new || stored.is_none(),
            "run {run} exists already, so --new cannot start it"
        );
        preflight::check_read_first(plan, &project.root, None).await?;
        return Ok(RunOrigin { run: run.clone(), git: None });
    };
    let branch = run.branch();
    let revision = options.base.as_deref().unwrap_or("HEAD");
    let tip = repo.branch_tip(&branch).await?;
    ensure!(
        !options.new || (stored.is_none() && tip.is_none()),
        "run {run} exists already, so --new cannot start it\n\
         hint: choose another --id{}",
        if plan.recurring { "" } else { ", or leave --id out" }
    );
    // Each round of a recurring run starts from today's commit.
    let (kept, tip) =
        if plan.recurring { (None, None) } else { (stored.and_then(Schedule::git_origin), tip) };
    let base = match (kept, &tip) {
        (Some(git), _) => git.base.clone(),
        (None, Some(tip)) => base_of_branch(repo, run, tip, &source_commit).await?,
        (None, None) if options.include_dirty => {
            repo.commit_uncommitted(&source_commit, &plan.workspace.copy).await.invalid_input()?
        }
        (None, None) => source_commit.clone(),
    };
    let commits: Vec<_> = [base.clone()].into_iter().chain(tip).collect();
    preflight::check_read_first(plan, &project.root, Some((repo, &commits))).await?;
    let source_branch = repo.branch_named(revision).await?.filter(|source| *source != branch);
    if let Some((source, schedule)) = source_branch.as_ref().zip(stored.filter(|_| plan.recurring))
    {
        ensure!(
            !schedule.has_work_on(source),
            "this round would start from {source}, which is the branch of one of the run's tasks\n\
             hint: switch to the branch that it is to be merged into, or name that with --base"
        );
    }
    Ok(RunOrigin {
        run: run.clone(),
        git: Some(GitOrigin { branch, base, source_branch, source_commit }),
    })
}

/// A note if the run's branch is there already, and `revision` has merged it and moved on.
async fn merged_branch_note(
    repo: &Repo,
    git: &GitOrigin,
    revision: &str,
) -> Result<Option<String>> {
    let tip = repo.branch_tip(&git.branch).await?;
    let Some(tip) = tip.filter(|tip| *tip != git.base && *tip != git.source_commit) else {
        return Ok(None);
    };
    Ok(repo.is_merged(&git.base, &tip, &git.source_commit).await?.then(|| {
        format!(
            "continuing the existing branch {}, which is already merged and is behind {revision}; \
             tasks will not see the newer commits, so give new work another --id",
            git.branch
        )
    }))
}

/// Finds the base of a run whose store is gone, as in a new clone, from the trailers of the commits on its branch.
async fn base_of_branch(repo: &Repo, run: &RunId, tip: &Oid, source: &Oid) -> Result<Oid> {
    let history = repo.run_history(run, &[], None).await?;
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

/// `None` if the run has not started.
fn stored_schedule(dir: &RunDir) -> Result<Option<Schedule>> {
    first_record(dir)?.map(|_| load_schedule(dir)).transpose()
}

fn ran_plan(dir: &RunDir, file: &Path) -> Result<bool> {
    let loaded = EventStore::open_existing(dir)?
        .map(|store| store.latest("plan_loaded"))
        .transpose()?
        .flatten();
    Ok(matches!(loaded, Some(RunEvent::PlanLoaded { plan_file, .. }) if plan_file == file))
}
