//! `sandbox`: shows the sandbox policy of an agent or of the plan's checks, or runs one command under it.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::throwaway::{self, Throwaway};
use crate::agents::{Agent, AgentRegistry};
use crate::ids::AgentName;
use crate::ipc::InputContext;
use crate::job_channel::StopSignal;
use crate::plan::Plan;
use crate::process::{LaunchSpec, OutputTail, StepError};
use crate::project::Project;
use crate::sandbox::agent::AgentRequirements;
use crate::sandbox::{Enforcement, ProcessRole, SandboxProfile};
use crate::workspace::{
    AgentConfinement, AgentSandbox, Reuse, Workspace, WorkspaceFactory, agent_policy,
};
use crate::{report, text};

/// How much of the end of each output is searched for denials.
const EVIDENCE_BYTES: usize = 16 << 10;

/// Selects the policy: that of `agent` if one is named, and otherwise that of the plan's checks.
pub struct SandboxOptions {
    pub agents: AgentRegistry,
    pub agent: Option<String>,
    pub plan: Plan,
}

pub struct SandboxTrial {
    pub exit_code: u8,
    /// What the sandbox denied the command, if it failed.
    pub denials: Vec<String>,
}

pub async fn describe_sandbox(project: &Project, options: &SandboxOptions) -> Result<String> {
    let factory = throwaway::factory(project, &options.plan, &options.agents, PathBuf::new())?;
    factory.find_private_files().await?;
    let (project, settings) = (&factory.sandbox, &options.plan.workspace.access);
    let Some(agent) = options.agent()? else {
        let policy = project.policy(ProcessRole::Command, &options.profile(&factory), settings);
        let heading = format!("Checks and `run` tasks: policy {}", policy.hash());
        return Ok(report::describe_policy(&heading, &policy, project));
    };
    let sandbox = AgentSandbox::of(agent);
    let hash = project.policy(ProcessRole::Agent, &sandbox.terminal_profile, settings).hash();
    let heading =
        format!("Agent {}: policy {hash}; {}", agent.name, sandbox.describe(&project.root));
    let (needs, confinement) =
        (AgentRequirements::of(agent, &[]), sandbox.confinement_in(&project.root));
    let mut policy = agent_policy(agent, &needs, confinement, project, settings);
    if confinement == AgentConfinement::AgentSandboxWithPolicy {
        // The agent's own sandbox enforces the policy.
        policy.enforcement = Enforcement::Full;
    }
    Ok(report::describe_policy(&heading, &policy, project))
}

/// Runs `command` in a worktree of `HEAD`, which is set up as the plan says and then removed.
pub async fn try_in_sandbox(
    project: &Project,
    options: &SandboxOptions,
    command: Vec<OsString>,
) -> Result<SandboxTrial> {
    let throwaway = Throwaway::new(project, &options.plan, &options.agents).await?;
    let mut workspace = throwaway.factory.new_workspace(Reuse::Nothing);
    let trial = async {
        let launch = prepare(&throwaway, &mut workspace, options, &command).await?;
        run(LaunchSpec { argv: command, ..launch }).await
    };
    let trial = trial.await;
    throwaway.remove().await?;
    trial
}

impl SandboxOptions {
    fn agent(&self) -> Result<Option<&Arc<Agent>>> {
        let Some(name) = &self.agent else { return Ok(None) };
        let known = || text::format_list(self.agents.iter().map(|agent| &agent.name), 20);
        let agent = self.agents.get(&AgentName::new(name));
        agent
            .map(Some)
            .with_context(|| format!("there is no agent `{name}`\nhint: try {}", known()))
    }

    fn profile(&self, factory: &WorkspaceFactory) -> SandboxProfile {
        throwaway::check_profile(factory, &self.plan, &self.agents).unwrap_or_default()
    }
}

async fn prepare(
    throwaway: &Throwaway,
    workspace: &mut Workspace,
    options: &SandboxOptions,
    command: &[OsString],
) -> Result<LaunchSpec> {
    let (profile, settings) = (options.profile(&throwaway.factory), &options.plan.workspace);
    let (_stopper, stop) = StopSignal::channel();
    let checker = throwaway.checker(&options.plan, Some(&profile), &stop);
    workspace.make_temp()?;
    if let Some(head) = &throwaway.head
        && let Err(StepError::Failed(failure)) = checker.prepare(workspace, head, None).await
    {
        bail!("{}\n{}", failure.message, failure.detail);
    }
    if let Some(agent) = options.agent()? {
        // An agent's own sandbox would not apply to this command, so ours stands in for it.
        let is_confined = AgentSandbox::of(agent).command_profile.confines();
        let confinement =
            if is_confined { AgentConfinement::OurSandbox } else { AgentConfinement::Unconfined };
        return workspace.prepare_agent_launch(agent, confinement, &settings.access);
    }
    let mut launch = checker.launch(workspace, None, ProcessRole::Command, Some(&profile))?;
    workspace.isolate_if_tests(&mut launch, &command.join(" ".as_ref()).to_string_lossy()).await?;
    Ok(launch)
}

async fn run(launch: LaunchSpec) -> Result<SandboxTrial> {
    let (mut child, stdout, stderr) =
        launch.spawn_without_input().context("cannot start the command").invalid_input()?;
    let (status, output, errors) = tokio::join!(
        child.wait(),
        forward_output(stdout, tokio::io::stdout()),
        forward_output(stderr, tokio::io::stderr())
    );
    let (status, output, errors) = (status?, output?, errors?);
    let evidence = format!("{}\n{output}\n{errors}", launch.argv.join(" ".as_ref()).display());
    let failed = launch.sandbox.iter().filter(|_| !status.success());
    let denials = failed.flat_map(|sandbox| sandbox.denials(&evidence)).collect();
    Ok(SandboxTrial { exit_code: exit_code(status), denials })
}

/// Copies `from` to `to`, and returns the end of what it copied.
async fn forward_output(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
) -> Result<String> {
    let (mut tail, mut buffer) = (OutputTail::new(EVIDENCE_BYTES), vec![0; EVIDENCE_BYTES]);
    while let Ok(length @ 1..) = from.read(&mut buffer).await {
        tail.push(&buffer[..length]);
        match to.write_all(&buffer[..length]).await.and(to.flush().await) {
            Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => break,
            written => written.context("cannot write the command's output")?,
        }
    }
    Ok(tail.text())
}

/// The exit code as a shell reports it, which is 128 plus the number for a signal.
fn exit_code(status: ExitStatus) -> u8 {
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    code.and_then(|code| code.try_into().ok()).unwrap_or(1)
}
