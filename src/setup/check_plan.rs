//! `check`: reads a plan as a run would and gives the same warnings, but starts nothing.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::cluster::Nats;
use crate::ipc::InputContext;
use crate::plan;
use crate::plan::{LoadedPlan, SETTINGS_FILE};
use crate::project::Project;
use crate::runner::{DiscoveredWorkers, preflight, reason_to_avoid_workers};

/// Reads a plan and its agents, and returns them with the warnings that a run would give. It needs no repository.
/// With no `plan_file`, it reads the plan that `run -p` would have.
pub async fn check_plan(
    project: &Project,
    plan_file: Option<&Path>,
    agents_file: Option<&Path>,
    vars: &[(String, String)],
    nats: Option<Nats>,
) -> Result<(LoadedPlan, Vec<String>)> {
    let offered =
        DiscoveredWorkers::discover(nats).await?.map(|discovered| discovered.discovery.agents());
    let root = &project.root;
    ensure!(
        plan_file.is_some() || root.join(SETTINGS_FILE).symlink_metadata().is_ok(),
        "this project has no {SETTINGS_FILE}\n\
         hint: name a plan, as in `orchestrate check plan.toml`, or write the file with `orchestrate init`"
    );
    let config = match plan_file {
        Some(file) => plan::load_plan(file, agents_file, vars, root, offered.clone()),
        None => plan::load_settings_alone(agents_file, vars, root, offered.clone()),
    };
    let config = config.invalid_input()?;
    let head = match project.repo.as_ref().ok().filter(|_| !config.plan.workspace.shared) {
        Some(repo) => repo.resolve("HEAD").await?.map(|head| (repo, [head])),
        None => None,
    };
    preflight::check_read_first(
        &config.plan,
        &project.root,
        head.as_ref().map(|(repo, head)| (*repo, &head[..])),
    )
    .await?;
    let mut warnings = Vec::from_iter(crate::report::unchecked_warning(&config.plan));
    warnings.extend(preflight::agent_problems(&config.plan, &config.agents).into_values());
    if let Some(offered) = offered {
        let is_here = |name| {
            config.agents.get(name).is_some_and(|agent| preflight::agent_problem(agent).is_none())
        };
        let missing = preflight::agents_used_by(&config.plan)
            .into_iter()
            .filter(|name| !is_here(name) && !offered.iter().any(|(it, _)| it == *name));
        warnings.extend(
            missing
                .map(|name| format!("neither this machine nor any worker has the agent `{name}`")),
        );
        warnings.extend(
            reason_to_avoid_workers(&config.plan)
                .map(|reason| format!("this plan cannot use workers: {reason}")),
        );
    }
    Ok((config, warnings))
}
