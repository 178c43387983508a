//! Reads `plan.toml` and `agents.toml` into checked types, reporting every problem at once.

mod access;
mod agents;
mod graph;
mod items;
mod overlap;
mod paths;
mod plan;
mod planned;
mod pointers;
mod presets;
mod quoting;
mod rules;
mod source;
mod table;
mod task;
mod template;

use std::path::{Path, PathBuf};

pub use agents::{Agent, Agents, Offered, SandboxMode, install_dir, secrets_of};
pub use items::{item_tasks, parse_items};
pub use overlap::may_overlap;
pub use paths::{
    Globs, WriteScope, absolute_path, expand_home, home_dir, stays_in_project, with_tilde, xdg_dir,
};
pub use plan::key_that_needs_git;
pub use planned::{adopt_planned, read_planned};
pub use pointers::dangling_pointers;
pub use presets::{
    Login, PRESETS, Preset, RefreshLock, Selector, Service, SettingsKeys, StateFolder,
};
pub use rules::{Otherwise, Permissions, Rule};
pub use source::{Diagnostics, Source};
pub use table::parse_duration;
pub use task::{check_id, group_dir, group_waits};
pub use template::escape;

use crate::event::Plan;

pub const MOST_TASKS: usize = 100_000;

/// JSON schemas of the two files, for editors.
pub const PLAN_SCHEMA: &str = include_str!("plan.schema.json");
pub const AGENTS_SCHEMA: &str = include_str!("agents.schema.json");

/// A plan that was read from its file, and the agents that it refers to.
pub struct Config {
    pub plan: Plan,
    pub plan_file: PathBuf,
    pub agents: Agents,
}

/// Reads a plan and its agents file, and reports the problems of both at once. Without `agents_file`, it uses
/// [`find_agents_file`]. `root` is the project root.
pub fn load(
    plan_file: &Path,
    agents_file: Option<&Path>,
    vars: &[(String, String)],
    root: &Path,
    offered: Option<Offered>,
) -> anyhow::Result<Config> {
    let plan_source = Source::read(plan_file)?;
    let agents_file = agents_file.map(Path::to_owned).or_else(|| find_agents_file(plan_file, root));
    let agents_source = agents_file.as_deref().map(Source::read).transpose()?;

    let mut agents = agents::read(agents_source.as_ref());
    agents.iter_mut().zip(offered).for_each(|(agents, offered)| agents.admit_others(offered));
    let plan = plan::read(&plan_source, agents.as_ref(), vars);
    Diagnostics::check(agents_source.iter().chain([&plan_source]))?;
    let (plan, agents) = plan.zip(agents).expect("a file that cannot be read has a diagnostic");
    Ok(Config { plan, plan_file: plan_file.canonicalize()?, agents })
}

/// Reads an agents file without a plan. With no file, only the built-in agents exist.
pub fn load_agents(source: Option<&Source>) -> anyhow::Result<Agents> {
    let agents = agents::read(source);
    Diagnostics::check(source)?;
    Ok(agents.expect("a file that cannot be read has a diagnostic"))
}

/// Looks for `agents.toml` beside the plan, then in the project root, then in the user's config folder.
pub fn find_agents_file(plan_file: &Path, root: &Path) -> Option<PathBuf> {
    let mut files = plan_file.parent().into_iter().chain([root]).map(|dir| dir.join("agents.toml"));
    files.find(|file| file.exists()).or_else(users_agents_file)
}

/// The `agents.toml` in the user's config folder, if there is one.
pub fn users_agents_file() -> Option<PathBuf> {
    Some(xdg_dir("XDG_CONFIG_HOME", ".config")?.join("orchestrate/agents.toml"))
        .filter(|file| file.exists())
}
