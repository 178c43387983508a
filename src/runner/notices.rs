//! The notes and warnings that a run records at its start and at its end, about things that a user might wrongly
//! assume. `lifecycle` calls it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::preflight;
use crate::agents::{Agent, DefaultPermission, SandboxMode};
use crate::event::{Event, RunOrigin};
use crate::git::{CheckoutState, Repo};
use crate::ids::RunId;
use crate::plan::{LoadedPlan, SETTINGS_FILE};
use crate::pool::Pool;
use crate::project::{Project, is_starter_plan};
use crate::sandbox::{KernelSupport, agent};
use crate::schedule::Schedule;
use crate::workspace::AgentConfinement;
use crate::{report, text};

pub fn at_start(
    LoadedPlan { plan, agents, .. }: &LoadedPlan,
    pool: &Pool,
    has_person: bool,
) -> Vec<Event> {
    let mut events = Vec::new();
    for agent_pool in
        preflight::agents_used_by(plan).into_iter().filter_map(|name| pool.agent_pool(name))
    {
        let (name, sandbox) = (&agent_pool.agent.name, &agent_pool.sandbox);
        let root = &pool.workspace_factory().sandbox.root;
        let mut note = format!("agent {name}: {}", sandbox.describe(root));
        if agents.permissions.otherwise != DefaultPermission::Allow
            && !has_person
            && !sandbox.confines_agent()
        {
            note += "; nobody is attached, so commands outside `allow` and `verify` will be denied";
        }
        events.push(Event::note(note));

        let confinement = sandbox.confinement_in(root);
        let settings = agent_pool
            .agent
            .preset
            .project_settings_dir
            .filter(|_| confinement.uses_agent_sandbox());
        if let Some(folder) = settings.filter(|_| sandbox.has_project_settings(root)) {
            events.push(Event::warning(format!(
                "agent {name} obeys the project's {folder}, \
                 and runs what that names unasked and unconfined"
            )));
        }
        if let Some(rules) = allow_rules(&agent_pool.agent)
            .filter(|_| confinement == AgentConfinement::AgentSandboxOnly)
        {
            events.push(Event::warning(format!(
                "commands that {} allows skip us and the sandbox of agent {name}",
                rules.display()
            )));
        }
    }
    if pool.agent_pools().any(|agent_pool| agent_pool.agent.sandbox != SandboxMode::Off) {
        let gaps = KernelSupport::detect().unenforced_parts().into_iter();
        events.extend(gaps.map(|gap| Event::warning(format!("this machine cannot confine {gap}"))));
    }
    if plan.workspace.shared && !preflight::agents_used_by(plan).is_empty() {
        events.push(Event::note(
            "a shared folder has no base to compare with, so work that weakens its checks is not \
             noticed; `protect` the tests",
        ));
    }
    events.extend(preflight::agent_problems(plan, agents).into_values().map(Event::warning));
    events.extend(report::unchecked_warning(plan).map(Event::warning));
    events
}

/// The agent's own rules file, if it has one that allows commands without asking us.
fn allow_rules(agent: &Agent) -> Option<PathBuf> {
    let folder = agent.preset.allow_rules_dir?;
    let mut files = fs::read_dir(agent::users_state_folders(agent).first()?.join(folder))
        .ok()?
        .flatten()
        .map(|entry| entry.path());
    files.find(|file| fs::read_to_string(file).is_ok_and(|rules| rules.contains("\"allow\"")))
}

pub fn uncommitted_note(
    config: &LoadedPlan,
    root: &Path,
    checkout: &CheckoutState,
) -> Option<Event> {
    let own_files = [Some(&config.plan_file), config.agents.file.as_ref().map(|(path, _)| path)];
    let files: Vec<_> = checkout
        .uncommitted()
        .filter(|path| !own_files.contains(&Some(&root.join(path))))
        .filter(|path| Path::new(path) != Path::new(SETTINGS_FILE))
        .filter(|path| {
            !(Path::new(path).ends_with("plan.toml") && is_starter_plan(&root.join(path)))
        })
        .collect();
    let note = || {
        format!(
            "tasks cannot see your uncommitted changes ({}); --include-dirty takes them along",
            text::format_list(&files, 5)
        )
    };
    (!files.is_empty()).then(|| Event::note(note()))
}

pub async fn at_end(
    project: &Project,
    repo: &Repo,
    schedule: &Schedule,
    checkout_before: Option<CheckoutState>,
) -> Result<Vec<Event>> {
    let Some(RunOrigin { run, git: Some(git) }) = schedule.origin() else { return Ok(Vec::new()) };
    let (left_out, checkout) = tokio::join!(left_out_warnings(repo, run), repo.checkout_state());
    let mut warnings = left_out?;
    if let Some((before, after)) = checkout_before.zip(checkout.ok()) {
        let changed = after.changes_since(&before);
        let warning = || {
            format!(
                "your checkout changed during the run, by you or by an agent: {}",
                text::format_list(&changed, 10)
            )
        };
        warnings.extend((!changed.is_empty()).then(warning));
    }
    if repo.branch_tip(&git.branch).await?.is_none() || schedule.rebase().is_some() {
        return Ok(warnings.into_iter().map(Event::warning).collect());
    }
    if let Some(source) = project.moved_base(schedule).await? {
        warnings.push(format!(
            "{source} has moved on since the run started; the checks did not see its new commits, \
             and `orchestrate rebase {}` moves the run there",
            text::shell_quote(run.as_str())
        ));
    }
    // Until every group and goal is split in full, we cannot tell which tasks the plan has.
    if schedule.left_out_count() == 0
        && !schedule.plan().recurring
        && schedule.entries().all(|entry| entry.parts.is_some() || !entry.task.has_parts())
    {
        let history = repo.run_history(run, &[], Some(&git.base)).await?;
        let landings =
            history.iter().filter_map(|it| Some((&it.landing.as_ref()?.task, &it.commit)));
        let orphans = landings.filter(|(task, _)| schedule.entry(task).is_none());
        let orphans: Vec<_> =
            orphans.map(|(task, commit)| format!("{task} ({})", commit.short())).collect();
        let warning = || {
            format!(
                "the branch keeps commits of tasks that are no longer in the plan: {}",
                text::format_list(&orphans, 20)
            )
        };
        warnings.extend((!orphans.is_empty()).then(warning));
    }
    Ok(warnings.into_iter().map(Event::warning).collect())
}

/// Warns of the files that tasks wrote and that no commit of their work holds.
async fn left_out_warnings(repo: &Repo, run: &RunId) -> Result<Vec<String>> {
    const MAX_TASKS_NAMED: usize = 5;
    let mut warnings = Vec::new();
    for name in repo.list_refs(&run.left_out_ref_prefix()).await? {
        let Some(commit) = repo.ref_target(&name).await? else { continue };
        let files = repo.left_out_sources(&commit).await?;
        if files.is_empty() {
            continue;
        }
        if warnings.len() == MAX_TASKS_NAMED {
            let refs = run.left_out_ref_prefix();
            warnings.push(format!(
                "more tasks left such files; `git for-each-ref {refs}` lists them all"
            ));
            break;
        }
        warnings.push(format!(
            "files that are ignored by git, made by `setup`, in a cache or nested clone, or too \
             large did not land: {}. They are kept at {name} until `clean`; to commit such a file, \
             name it in the task's `outputs`",
            text::format_list(files, 10)
        ));
    }
    Ok(warnings)
}
