//! What must hold before a run starts, beyond a valid plan.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};

use crate::config::{Agents, SandboxMode};
use crate::event::{AgentName, Plan, RunId};
use crate::git::Repo;
use crate::pool::Site;
use crate::process::can_confine;

pub async fn check(repo: &Repo, plan: &Plan, agents: &Agents) -> Result<()> {
    // One agent of a list may be missing, as long as each task has some agent left.
    let problems = agent_problems(plan, agents);
    let stranded = plan
        .tasks
        .iter()
        .filter(|task| task.agents.iter().all(|agent| problems.contains_key(agent)));
    let fatal: BTreeSet<_> =
        stranded.flat_map(|task| &task.agents).map(|agent| problems[agent].as_str()).collect();
    if !fatal.is_empty() {
        bail!("{}", Vec::from_iter(fatal).join("\n"));
    }
    ensure!(
        repo.branch_tip("orchestrate").await?.is_none(),
        "a branch named `orchestrate` keeps git from creating orchestrate/RUN\nhint: rename it: git branch -m orchestrate NEW-NAME"
    );
    let worktrees = Site::worktrees_of(repo, &RunId::numbered("", 1))?;
    let existing =
        worktrees.ancestors().find_map(|folder| folder.canonicalize().ok()).unwrap_or_default();
    ensure!(
        !existing.starts_with(repo.root()),
        "worktrees would be made inside the checkout, in {}\nhint: set XDG_STATE_HOME to a folder outside it",
        existing.display()
    );
    Ok(())
}

/// Why each of the plan's agents that cannot start here cannot.
pub fn agent_problems(plan: &Plan, agents: &Agents) -> BTreeMap<AgentName, String> {
    let problem = |name: &AgentName| {
        let Some(agent) = agents.get(name) else {
            return Some(format!(
                "agent `{name}` is no longer defined\nhint: add it to agents.toml, or name that file with --agents"
            ));
        };
        if agent.sandbox == SandboxMode::Required && !agent.has_own_sandbox() && !can_confine() {
            return Some(format!(
                "agent `{name}` has sandbox = \"required\", and nothing can confine it here\nhint: that takes Linux 5.19 or later, with Landlock"
            ));
        }
        agent.executable().err()
    };
    agents_of(plan).into_iter().filter_map(|name| Some((name.clone(), problem(name)?))).collect()
}

pub fn agents_of(plan: &Plan) -> BTreeSet<&AgentName> {
    plan.tasks.iter().flat_map(|task| &task.agents).collect()
}
