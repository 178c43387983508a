//! `agents` and `agents install`: lists the defined agents, and installs a built-in one with npm.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde::Serialize;

use super::doctor::unfit_node;
use crate::agents::{Agent, AgentRegistry};
use crate::ids::AgentName;
use crate::job_channel::StopSignal;
use crate::process::{LaunchSpec, Log, Shell, StepError};
use crate::runner::preflight;
use crate::secrets::Secrets;
use crate::{agents, text};

const INSTALL_TIMEOUT: Duration = Duration::from_secs(30 * 60);

#[derive(Serialize)]
pub struct AgentListing {
    pub name: AgentName,
    pub command: PathBuf,
    pub installed: bool,
    pub problem: Option<String>,
    pub default: bool,
    pub model: Option<String>,
    pub pods: Vec<String>,
}

pub fn find_agent<'a>(agents: &'a AgentRegistry, name: &str) -> Result<&'a Agent> {
    let unknown = || {
        format!(
            "unknown agent `{name}`\nhint: the agents are {}",
            text::format_list(agents.iter().map(|agent| &agent.name), 20)
        )
    };
    Ok(agents.get(&AgentName::new(name)).with_context(unknown)?)
}

/// Finds an agent by name, and fails if it cannot start on this machine.
pub fn usable_agent<'a>(agents: &'a AgentRegistry, name: &str) -> Result<&'a Agent> {
    let agent = find_agent(agents, name)?;
    preflight::agent_problem(agent).map_or(Ok(agent), |problem| Err(anyhow!(problem)))
}

pub fn list_agents(agents: &AgentRegistry) -> Vec<AgentListing> {
    let listing = |agent: &Agent| AgentListing {
        name: agent.name.clone(),
        command: agent.find_program().unwrap_or(agent.command.clone()),
        installed: agent.find_program().is_some(),
        problem: preflight::agent_problem(agent),
        default: agents.in_use().next().is_some_and(|first| first.name == agent.name),
        model: agent.model.clone(),
        pods: agent.pods.clone(),
    };
    agents.iter().map(|agent| listing(agent)).collect()
}

/// Installs a built-in agent at its pinned version, in our own data folder. Returns a line that says what went where.
pub async fn install_agent(agents: &AgentRegistry, name: &str) -> Result<String> {
    let agent = find_agent(agents, name)?;
    let preset = agent.preset;
    let package = preset
        .npm_package
        .with_context(|| format!("agent `{name}` is not one that can be installed"))?;
    let folder =
        agents::install_dir(preset).context("there is no home folder\nhint: set XDG_DATA_HOME")?;
    ensure!(which::which("npm").is_ok(), "`npm` was not found\nhint: install Node.js 22 or later");
    fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let node_hint = unfit_node(agent).await;
    let log = Log::new(folder.join("install.log"), Secrets::default());
    let (_stopper, stop) = StopSignal::channel();
    let shell = Shell {
        launch: LaunchSpec { cwd: folder.clone(), ..LaunchSpec::default() },
        log: &log,
        stop: &stop,
    };
    let install = format!(
        "npm install --prefix {} --save-exact --no-audit --no-fund {package}",
        text::shell_quote(&folder.to_string_lossy())
    );
    if let Err(StepError::Failed(failure)) = shell.run(&install, INSTALL_TIMEOUT).await {
        let retry = "hint: check that npm can reach its registry, then run this command again";
        return Err(anyhow!("{failure}\n{}", node_hint.as_deref().unwrap_or(retry)));
    }
    if let Some(command) = package.after_install
        && let Err(StepError::Failed(failure)) = shell.run(command, INSTALL_TIMEOUT).await
    {
        // Otherwise it would count as installed.
        let _ = fs::remove_dir_all(folder.join("node_modules"));
        return Err(anyhow!("{failure}\n{}", node_hint.unwrap_or_default()));
    }
    ensure!(
        folder.join("node_modules/.bin").join(preset.command).exists(),
        "{package} did not provide `{}`",
        preset.command
    );
    let installed = format!("Installed {package} in {}", folder.display());
    Ok(Vec::from_iter([installed].into_iter().chain(node_hint)).join("\n"))
}
