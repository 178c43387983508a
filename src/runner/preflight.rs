//! Checks what must hold before a run starts, beyond a valid plan: usable agents, sensible options, and `read_first`
//! files that exist. `start` calls it, and `setup` and `host` use parts of it.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::Path;

use anyhow::{Result, bail, ensure};

use crate::agents::{Agent, AgentRegistry, SandboxMode};
use crate::attempt::CostSource;
use crate::daemon::StartRun;
use crate::git::Repo;
use crate::ids::{AgentName, Oid, TaskId};
use crate::ipc::InputContext;
use crate::plan::{Plan, Task, TaskParent};
use crate::sandbox::KernelSupport;
use crate::schedule::Schedule;
use crate::workspace::WorkspaceFactory;
use crate::{config, plan, text};

pub const NO_COMMIT: &str = "the repository has no commit to start from\n\
                             hint: git add -A && git commit -m 'First commit'";

/// Fails if the plan cannot run here: a task has no usable agent, a budget could not count what an agent spends, or
/// git could not create its branch or worktrees.
pub async fn check(
    root: &Path,
    repo: Option<&Repo>,
    plan: &Plan,
    agents: &AgentRegistry,
) -> Result<()> {
    check_unreadable(root, repo, plan, agents).await?;
    // One agent of a list may be missing, as long as the list has some agent left.
    let problems = agent_problems(plan, agents);
    let unusable_lists =
        agent_lists(plan).filter(|list| list.iter().all(|agent| problems.contains_key(agent)));
    let fatal: BTreeSet<_> =
        unusable_lists.flatten().map(|agent| problems[agent].as_str()).collect();
    if !fatal.is_empty() {
        bail!("{}", Vec::from_iter(fatal).join("\n"));
    }
    let cost_problems = cost_problems(plan, agents);
    ensure!(cost_problems.is_empty(), "{}", cost_problems.join("\n"));
    let Some(repo) = repo else { return Ok(()) };
    for name in
        ["orchestrate"].into_iter().chain(plan.deliver.per_task.then_some("orchestrate-task"))
    {
        ensure!(
            repo.branch_tip(name).await?.is_none(),
            "a branch named `{name}` keeps git from creating {name}/RUN\n\
             hint: rename it: git branch -m {name} NEW-NAME"
        );
    }
    repo.check_signing().await.invalid_input()?;
    let worktrees = WorkspaceFactory::worktrees_folder(repo)?;
    let existing =
        worktrees.ancestors().find_map(|folder| folder.canonicalize().ok()).unwrap_or_default();
    ensure!(
        !existing.starts_with(repo.root()),
        "worktrees would be made inside the checkout, in {}\n\
         hint: set XDG_STATE_HOME to a folder outside it",
        existing.display()
    );
    Ok(())
}

/// Fails if `unreadable` names a path that tasks work with, since the sandbox could not hide it from them.
async fn check_unreadable(
    root: &Path,
    repo: Option<&Repo>,
    plan: &Plan,
    agents: &AgentRegistry,
) -> Result<()> {
    let of_agents = agents_used_by(plan).into_iter().filter_map(|name| agents.get(name));
    let paths =
        of_agents.flat_map(|it| &it.access.unreadable).chain(&plan.workspace.access.unreadable);
    for path in paths.map(|path| root.join(config::expand_home(&path.to_string_lossy()))) {
        let path = path.canonicalize().unwrap_or(path);
        let Some(inside) = path.strip_prefix(root).ok().and_then(Path::to_str) else { continue };
        let Some(repo) = repo else {
            bail!(
                "`unreadable` cannot close {inside}, which lies in the shared folder\n\
                 hint: move it out of the folder"
            );
        };
        let Some(head) = repo.resolve("HEAD").await? else { continue };
        ensure!(
            inside.is_empty()
                || !repo.paths_missing_from(&head, &[inside.into()]).await?.is_empty(),
            "`unreadable` cannot close {inside}: git tracks it, so every worktree has it\n\
             hint: name only untracked files, or use `protect` to keep tasks from changing it"
        );
    }
    Ok(())
}

/// Fails for options that exclude each other. Clap checks the same for flags, but not for the API's parameters.
pub fn check_option_conflicts(options: &StartRun) -> Result<()> {
    let given = [options.plan.is_some(), options.prompt.is_some(), options.goal.is_some()];
    ensure!(
        given.iter().filter(|it| **it).count() == 1,
        "a run needs exactly one of `plan`, `prompt` and `goal`"
    );
    let is_plain = options.agent.is_empty()
        && options.verify.is_empty()
        && options.setup.is_empty()
        && options.dir.is_none()
        && !options.race;
    ensure!(
        options.plan.is_none() || is_plain,
        "`agent`, `verify`, `setup`, `dir` and `race` are for a prompt or a goal; a plan has its own"
    );
    ensure!(
        options.base.is_none() || !options.include_dirty,
        "give only one of `base` and `include_dirty`"
    );
    Ok(())
}

/// Fails for a flag that could have no effect on this plan.
pub fn check_options(options: &StartRun, plan: &Plan) -> Result<()> {
    let needs_git = options.base.is_some() || options.include_dirty || options.remote.is_some();
    ensure!(
        !(needs_git && plan.workspace.shared),
        "--base, --include-dirty and --remote need git, which a shared folder does without"
    );
    let has_group = plan.tasks.iter().any(|task| task.for_each.is_some());
    ensure!(
        has_group || (options.limit.is_none() && !options.refresh),
        "--limit and --refresh act on `for_each`, which no task of this plan has"
    );
    let may_have = |task: &Task, id: &TaskId| {
        task.id == *id
            || task.is_goal()
            || (task.for_each.is_some() && id.as_str().starts_with(&format!("{}[", task.id)))
    };
    match options
        .redo
        .iter()
        .map(|id| TaskId::new(id))
        .find(|id| !plan.tasks.iter().any(|task| may_have(task, id)))
    {
        Some(id) => bail!(
            "--redo: the plan has no task `{id}`\nhint: its tasks are {}",
            text::format_list(plan.tasks.iter().map(|task| &task.id), 20)
        ),
        None => Ok(()),
    }
}

/// Fails if an edited plan changes something that is fixed once its run has started, or if `redo` names an unknown
/// task.
pub fn check_continuation(schedule: &Schedule, plan: &Plan, redo: &[TaskId]) -> Result<()> {
    let shape = |plan: &Plan| (plan.workspace.shared, plan.deliver.per_task);
    ensure!(
        shape(schedule.plan()) == shape(plan),
        "[workspace] `mode` and [deliver] `branches` cannot change in a run that has started\n\
         hint: start another, with --new or a new --id"
    );
    if let Some(task) =
        schedule.rebase().and_then(|_| redo.first().or(first_redefined(schedule.plan(), plan)))
    {
        let run =
            schedule.origin().map(|it| text::shell_quote(it.run.as_str())).unwrap_or_default();
        bail!(
            "`{task}` cannot be changed, removed or done again while a rebase is unfinished\n\
             hint: first finish it with `orchestrate rebase {run}`, or give it up with `orchestrate rebase {run} --abort`"
        );
    }
    let splits = |id: &TaskId| plan.tasks.iter().any(|task| task.id == *id && task.has_parts());
    let is_taken = |id| {
        let parent = schedule.entry(id).and_then(|entry| entry.task.parent.as_ref());
        matches!(parent, Some(TaskParent::Goal(parent) | TaskParent::Group(parent)) if splits(parent))
    };
    if let Some(duplicate) = plan.tasks.iter().find(|task| is_taken(&task.id)) {
        bail!(
            "the run has a task `{}` already, from a goal or a group\n\
             hint: give the new task another id",
            duplicate.id
        );
    }
    let is_known = |id: &&TaskId| {
        schedule.entries_including_removed().any(|entry| entry.task.id == **id)
            || plan.tasks.iter().any(|task| task.id == **id)
            // A recurring run has yet to list its items.
            || plan.recurring
    };
    match redo.iter().find(|id| !is_known(id)) {
        Some(id) => {
            bail!("--redo: the run has no task `{id}`\nhint: `orchestrate status` lists its tasks")
        }
        None => Ok(()),
    }
}

/// The first task of `old` that `new` lacks, or gives other work. A rebase needs each task for the commit that it is
/// repairing, and puts it back as done when it is given up. Checks may change, as the new base may need others.
fn first_redefined<'a>(old: &'a Plan, new: &Plan) -> Option<&'a TaskId> {
    let new: BTreeMap<_, _> = new.tasks.iter().map(|task| (&task.id, task)).collect();
    let is_kept = |old: &Task| {
        new.get(&old.id).is_some_and(|new| {
            (old.spec.hash() == new.spec.hash() || old.differs_only_in_checks(new))
                && old.parts_hash() == new.parts_hash()
        })
    };
    old.tasks.iter().find(|task| !is_kept(task)).map(|task| &task.id)
}

/// Fails if a `read_first` file is in none of the given commits or, without git, is not in the folder `root`.
pub async fn check_read_first(
    plan: &Plan,
    root: &Path,
    git: Option<(&Repo, &[Oid])>,
) -> Result<()> {
    let pointers: BTreeSet<_> =
        plan.tasks.iter().flat_map(|task| &task.spec.read_first).cloned().collect();
    let mut missing = BTreeSet::new();
    let mut uncommitted = Vec::new();
    let is_provisioned = !plan.workspace.copy.is_empty()
        || !plan.workspace.setup.is_empty()
        || plan.workspace.submodules;
    for chunk in Vec::from_iter(pointers).chunks(500) {
        let (mut absent, outside): (Vec<_>, Vec<_>) =
            chunk.iter().cloned().partition(|path| config::stays_in_project(path));
        for (repo, commit) in
            git.iter().flat_map(|(repo, commits)| commits.iter().map(move |commit| (repo, commit)))
        {
            absent = repo.paths_missing_from(commit, &absent).await?;
        }
        let (on_disk, nowhere): (Vec<_>, Vec<_>) =
            absent.into_iter().partition(|path| root.join(path).exists());
        missing.extend(nowhere.into_iter().chain(outside));
        if git.is_some() && !is_provisioned {
            uncommitted.extend(on_disk.iter().cloned());
            missing.extend(on_disk);
        }
    }
    let dangling = plan::missing_read_first_paths(&plan.tasks, |path| !missing.contains(path));
    let problem = |(task, path): &(&TaskId, &str)| {
        let state = if uncommitted.iter().any(|it| it == path) {
            "is not committed"
        } else {
            "does not exist"
        };
        format!("task `{task}`: `read_first` names {path}, which {state}\n")
    };
    let problems: String = dangling.iter().map(problem).collect();
    ensure!(
        problems.is_empty(),
        "{problems}hint: fix the path or commit the file; if an earlier task writes it, \
         name it in that task's `outputs`"
    );
    Ok(())
}

/// For each of the plan's agents that cannot start here, the reason. It is empty for a run with workers, which needs no
/// local agent.
pub fn agent_problems(plan: &Plan, agents: &AgentRegistry) -> BTreeMap<AgentName, String> {
    if agents.allows_worker_agents() {
        return BTreeMap::new();
    }
    let undefined = |name| {
        format!(
            "agent `{name}` is no longer defined\n\
             hint: add it to agents.toml, or name that file with --agents"
        )
    };
    let problem = |name: &AgentName| {
        agents.get(name).map_or_else(|| Some(undefined(name.clone())), |agent| agent_problem(agent))
    };
    agents_used_by(plan)
        .into_iter()
        .filter_map(|name| Some((name.clone(), problem(name)?)))
        .collect()
}

/// Says which agents are known to report no cost, though a budget of the plan has only `usd`. With workers, each
/// machine has its own prices, so that is found out before an agent's first turn instead.
pub fn cost_problems(plan: &Plan, agents: &AgentRegistry) -> Vec<String> {
    let needs_cost =
        |task: &Task| plan.budget.spend.needs_cost() || task.limits.budget.needs_cost();
    let mut uses = BTreeSet::new();
    for task in plan.tasks.iter().filter(|task| needs_cost(task) && !agents.allows_worker_agents())
    {
        uses.extend(task.agents.iter().map(|name| (name, task.model.get(name))));
        let planners = plan.planner.iter().filter(|_| task.is_goal());
        let others = task.escalate.iter().flatten().chain(task.reviewers()).chain(planners);
        uses.extend(others.map(|name| (name, None)));
    }
    let problem = |(name, task_model)| {
        let agent = agents.get(name).filter(|agent| agent_problem(agent).is_none())?;
        let source = CostSource { agent, task_model };
        source.expected_gap(None).map(|gap| source.explain(gap))
    };
    uses.into_iter().filter_map(problem).collect()
}

/// The reason why an agent cannot start on this machine, if there is one.
pub fn agent_problem(agent: &Agent) -> Option<String> {
    let gaps = KernelSupport::detect().unenforced_parts();
    if agent.sandbox == SandboxMode::Required && !gaps.is_empty() {
        return Some(format!(
            "agent `{}` has sandbox = \"required\", and this machine cannot confine {}",
            agent.name,
            gaps.join(", or ")
        ));
    }
    agent.executable().map_or_else(Some, |program| missing_node(agent, &program))
}

/// Says so if the agent's `program` is a script for a Node.js that is not there.
fn missing_node(agent: &Agent, program: &Path) -> Option<String> {
    const FIRST_LINE: &[u8; 19] = b"#!/usr/bin/env node";
    let (major, minor) = agent.preset.oldest_node?;
    let mut start = [0; FIRST_LINE.len()];
    std::fs::File::open(program).ok()?.read_exact(&mut start).ok()?;
    (start == *FIRST_LINE && which::which_in("node", agent.env_var("PATH"), "/").is_err()).then(
        || {
            format!(
                "agent `{}` needs Node.js, and there is no `node` on its PATH\n\
             hint: install Node.js {major}.{minor} or later",
                agent.name
            )
        },
    )
}

pub fn agents_used_by(plan: &Plan) -> BTreeSet<&AgentName> {
    agent_lists(plan).flatten().collect()
}

/// Each list from which the run will need an agent.
fn agent_lists(plan: &Plan) -> impl Iterator<Item = &[AgentName]> {
    plan.tasks.iter().flat_map(|task| {
        let planners = if task.is_goal() { plan.planners_of(task) } else { &[] };
        let steps = task.escalate.iter().map(Vec::as_slice);
        [&task.agents[..], task.reviewers(), planners].into_iter().chain(steps)
    })
}
