//! A seat: one agent process and the workspace that it runs in. `attempt` uses it to start the agent, or reuse a
//! warm process, and to open a session.

use std::os::unix::fs::MetadataExt;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::agent_pool::AgentPool;
use crate::acp::{AcpClient, McpServerCommand, SessionSetup, classify_start_failure};
use crate::agents::Agent;
use crate::config::Access;
use crate::event::{AgentEffect, Failure, FailureKind};
use crate::ids::{AgentName, RunId};
use crate::plan::Task;
use crate::process::{LaunchSpec, Log};
use crate::sandbox::Sandbox;
use crate::workspace::{AgentConfinement, SOCKET_VARIABLE, Workspace};

/// The longest time for which one process's start delays the next start of the same agent.
const START_STAGGER: Duration = Duration::from_millis(250);

pub struct Seat {
    /// `None` in a seat for `run` tasks, which has no agent.
    agent_pool: Option<Rc<AgentPool>>,
    pub workspace: Workspace,
    pub client: Option<AcpClient>,
    /// The sandbox in which the agent's process was last started.
    pub sandbox: Option<Sandbox>,
    pub confinement: AgentConfinement,
    /// The inodes of git's files when that process started. It can read only those versions of the files.
    git_file_inodes: Vec<Option<u64>>,
    /// Whether a turn has changed any file since the seat was granted.
    pub made_progress: bool,
    /// Whether the seat only checks work that its agent did on another machine.
    pub is_check_only: bool,
    pub(super) granted_at: Instant,
}

impl Seat {
    pub(super) fn new(agent_pool: Option<Rc<AgentPool>>, workspace: Workspace) -> Self {
        Self {
            agent_pool,
            workspace,
            client: None,
            sandbox: None,
            confinement: AgentConfinement::default(),
            git_file_inodes: Vec::new(),
            made_progress: false,
            is_check_only: false,
            granted_at: Instant::now(),
        }
    }

    pub fn agent_pool(&self) -> Option<&Rc<AgentPool>> {
        self.agent_pool.as_ref()
    }

    pub(super) fn agent_name(&self) -> Option<&AgentName> {
        Some(&self.agent_pool.as_ref()?.agent.name)
    }

    /// Puts the agent in a session: the one to `restore` if it can, or else a new one. It starts a process if needed.
    /// Returns true if the session was restored, so that the agent remembers the task.
    pub async fn connect(
        &mut self,
        run: &RunId,
        task: &Task,
        plan_access: &Access,
        restore: Option<&str>,
        transcript: &Log,
    ) -> Result<bool, Failure> {
        let agent_pool = self.agent_pool.clone().expect("a task with a prompt has an agent");
        let (agent, git_file_inodes) = (&agent_pool.agent, self.git_file_inodes());
        let confinement = agent_pool.sandbox.confinement_in(self.workspace.path());
        if confinement != self.confinement
            || (confinement == AgentConfinement::OurSandbox
                && git_file_inodes != self.git_file_inodes)
        {
            self.stop_agent().await;
        }
        (self.confinement, self.git_file_inodes) = (confinement, git_file_inodes);
        let setup = SessionSetup {
            agent,
            mode: confinement.mode(agent),
            // A program that replaces a built-in agent may have no modes. That is fine if the user chose none.
            is_mode_optional: agent.mode.as_deref() == agent.preset.mode
                && !confinement.uses_agent_sandbox(),
            cwd: self.workspace.path(),
            extra_writable_dirs: confinement.session_folders(agent),
            mcp_server: McpServerCommand {
                program: self.workspace.factory().program(),
                env: vec![
                    (SOCKET_VARIABLE, self.workspace.factory().socket().to_string_lossy().into()),
                    ("ORCHESTRATE_TASK", task.public_id().to_string()),
                ],
            },
            run,
            task: task.public_id(),
            call_timeout: agent_pool.agent.start_timeout.min(task.limits.timeout),
        };
        let enter = async |client: &mut AcpClient| {
            if let Some(id) = restore
                && (client.session() == Some(id) || client.restore_session(id, &setup).await?)
            {
                return Ok(true);
            }
            client.open_session(&setup).await.map(|()| false)
        };

        let mut entered = Err(None);
        if let Some(warm) = &mut self.client {
            warm.set_transcript(transcript.clone());
            // A process that died or went stale while it sat idle is no fault of this task.
            let is_lasting = |failure: &Failure| {
                matches!(failure.kind.policy().agent, AgentEffect::Rest | AgentEffect::Disable)
            };
            if !warm.process().has_exited() {
                entered = enter(warm).await.map_err(|failure| Some(failure).filter(is_lasting));
            }
        }
        let entered = match entered {
            Ok(is_restored) => Ok(is_restored),
            Err(Some(failure)) => Err(failure),
            Err(None) => {
                stop_client(&mut self.client).await;
                // Dropping the old sandbox frees its folders for the next process.
                self.sandbox = None;
                let launch = agent_launch(&self.workspace, agent, confinement, plan_access);
                self.sandbox = launch.as_ref().ok().and_then(|launch| launch.sandbox.clone());
                match start_agent(&agent_pool, launch, transcript, setup.call_timeout).await {
                    Ok(client) => enter(self.client.insert(client)).await,
                    Err(failure) => Err(failure),
                }
            }
        };
        let entered = entered.map_err(|failure| {
            let evidence = format!("{}\n{}", failure.message, failure.detail);
            self.explain(classify_start_failure(failure), &evidence)
        });
        match &entered {
            Ok(_) => agent_pool.health().session_opened(),
            Err(failure) => {
                agent_pool.health().start_failed(failure, Instant::now(), fastrand::f64());
                self.stop_agent().await;
            }
        }
        entered
    }

    /// Leaves the session, so that the next task finds the process free.
    pub async fn disconnect(&mut self) {
        if let Some(client) = &mut self.client
            && (client.is_in_turn() || client.close_session().await.is_err())
        {
            self.stop_agent().await;
        }
    }

    pub async fn stop_agent(&mut self) {
        stop_client(&mut self.client).await;
    }

    pub(super) fn idle_deadline(&self, idle_since: Instant) -> Option<Instant> {
        self.client
            .as_ref()
            .and(self.agent_pool.as_ref())
            .map(|agent_pool| idle_since + agent_pool.agent.idle_exit)
    }

    /// Adds to `failure` what the agent's sandbox denied it. `evidence` is what the agent said.
    pub fn explain(&self, failure: Failure, evidence: &str) -> Failure {
        match &self.sandbox {
            Some(sandbox) => sandbox.explain_failure(failure, evidence),
            None => failure,
        }
    }

    /// Our store, which the sandbox closes, is in the same folder as these files, so Landlock allows each by its
    /// inode. When git replaces one of them, only a new process can read it.
    fn git_file_inodes(&self) -> Vec<Option<u64>> {
        let Some(repo) = self.workspace.factory().repo() else { return Vec::new() };
        let inode = |name| Some(repo.common_dir().join(name).metadata().ok()?.ino());
        ["config", "packed-refs", "shallow"].map(inode).into()
    }
}

fn agent_launch(
    workspace: &Workspace,
    agent: &Agent,
    confinement: AgentConfinement,
    plan_access: &Access,
) -> Result<LaunchSpec, Failure> {
    let program =
        agent.executable().map_err(|problem| Failure::new(FailureKind::Config, problem))?;
    let mut launch = workspace.prepare_agent_launch(agent, confinement, plan_access)?;
    launch.argv = [program.into()].into_iter().chain(agent.args.iter().map(Into::into)).collect();
    Ok(launch)
}

async fn start_agent(
    agent_pool: &AgentPool,
    launch: Result<LaunchSpec, Failure>,
    transcript: &Log,
    deadline: Duration,
) -> Result<AcpClient, Failure> {
    let launch = launch?;
    let mut starting = pin!(AcpClient::start(&launch, transcript.clone(), deadline));
    let start_lock = agent_pool.shared.starting.lock().await;
    let started = timeout(START_STAGGER, &mut starting).await;
    drop(start_lock);
    match started {
        Ok(client) => client,
        Err(_) => starting.await,
    }
}

async fn stop_client(client: &mut Option<AcpClient>) {
    if let Some(mut client) = client.take() {
        client.stop().await;
    }
}
