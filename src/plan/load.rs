//! Loads a plan together with the project's settings and its agents file. Every command that starts, resumes or validates a plan calls it.

use std::path::{Path, PathBuf};

use super::definition::Plan;
use super::project_settings::read_settings_file;
use super::read_plan::read_plan;
use crate::agents::{AgentRegistry, WorkerAgents, find_agents_file, read_agents};
use crate::config::{ConfigFile, Diagnostics};

/// A plan that was read from its file, and the agents that it refers to.
pub struct LoadedPlan {
    pub plan: Plan,
    pub plan_file: PathBuf,
    pub agents: AgentRegistry,
}

/// Reads a plan, the project's settings and the agents file, and reports the problems of all at once. Without
/// `agents_file`, it uses [`find_agents_file`]. `root` is the project root.
pub fn load_plan(
    plan_file: &Path,
    agents_file: Option<&Path>,
    vars: &[(String, String)],
    root: &Path,
    offered: Option<WorkerAgents>,
) -> anyhow::Result<LoadedPlan> {
    anyhow::ensure!(
        !matches!(plan_file.try_exists(), Ok(false)),
        "cannot read {}: there is no such file\nhint: {}",
        plan_file.display(),
        missing_plan_hint(plan_file, root)
    );
    let loaded = load_source(ConfigFile::read(plan_file)?, agents_file, vars, root, offered)?;
    Ok(LoadedPlan { plan_file: fs_err::canonicalize(plan_file)?, ..loaded })
}

fn missing_plan_hint(plan_file: &Path, root: &Path) -> String {
    let names = [plan_file.as_os_str()].into_iter().chain(plan_file.file_name());
    match names.map(|name| root.join(name)).find(|file| file.is_file()) {
        Some(file) => format!("a path starts at the current folder; did you mean {}?", file.display()),
        None => "name a plan file, or write one with `orchestrate init`. To run one prompt: orchestrate run -p TEXT".into(),
    }
}

/// Like [`load_plan`], for a plan that has one prompt and takes all else from the project's settings.
pub fn load_settings_alone(
    agents_file: Option<&Path>,
    vars: &[(String, String)],
    root: &Path,
    offered: Option<WorkerAgents>,
) -> anyhow::Result<LoadedPlan> {
    let plan = ConfigFile::new(&root.join("run -p"), "tasks.task.prompt = 'TEXT'".into());
    load_source(plan, agents_file, vars, root, offered)
}

fn load_source(
    plan_source: ConfigFile,
    agents_file: Option<&Path>,
    vars: &[(String, String)],
    root: &Path,
    offered: Option<WorkerAgents>,
) -> anyhow::Result<LoadedPlan> {
    let agents_file =
        agents_file.map(Path::to_owned).or_else(|| find_agents_file(&plan_source.path, root));
    let agents_source = agents_file.as_deref().map(ConfigFile::read).transpose()?;

    let mut agents = read_agents(agents_source.as_ref());
    agents
        .iter_mut()
        .zip(offered)
        .for_each(|(agents, offered)| agents.allow_worker_agents(offered));
    let settings = read_settings_file(root, agents.as_ref())?;
    let plan = read_plan(&plan_source, settings.as_ref(), agents.as_ref(), vars);
    let settings_source = settings.as_ref().map(|it| &it.source);
    Diagnostics::check(agents_source.iter().chain(settings_source).chain([&plan_source]))?;
    let (plan, agents) = plan.zip(agents).expect("a file that cannot be read has a diagnostic");
    Ok(LoadedPlan { plan, plan_file: plan_source.path, agents })
}

/// Reads a plan that is in no file, and does not check the names of its agents.
#[cfg(any(test, feature = "fuzz"))]
pub fn plan_from_text(toml: &str) -> Result<Plan, Diagnostics> {
    let source = ConfigFile::new("plan.toml".as_ref(), toml.into());
    let plan = read_plan(&source, None, None, &[]);
    Diagnostics::check([&source])?;
    Ok(plan.expect("a file that cannot be read has a diagnostic"))
}
