//! A seat: one agent process and the workspace that it runs in. `attempt` uses it to start the agent, or reuse a
//! warm process, and to open a session.

use std::os::unix::fs::MetadataExt;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::agent_pool::AgentPool;
use crate::acp::{AcpClient, SessionSetup, classify_start_failure};
use crate::agents::{Agent, MCP_SERVER_NAME, McpServer, McpTransport, ModelChoice, StartSettings};
use crate::config::Access;
use crate::event::{AgentEffect, Failure, FailureKind};
use crate::ids::{AgentName, RunId};
use crate::plan::Task;
use crate::process::{LaunchSpec, Log};
use crate::sandbox::Sandbox;
use crate::sandbox::agent::AgentResources;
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
    /// The number of its latest grant.
    pub(super) grant: u64,
    pub(super) granted_at: Instant,
}

/// The session that a task needs.
#[derive(Clone, Copy)]
struct SessionRequest<'a> {
    /// The agent, with the task's own `model` and `effort`.
    agent: &'a Agent,
    run: &'a RunId,
    task: &'a Task,
    restore: Option<&'a str>,
}

impl SessionRequest<'_> {
    fn call_timeout(&self) -> Duration {
        self.agent.start_timeout.min(self.task.limits.timeout)
    }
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
            grant: 0,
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
    /// Returns true if the session was restored, so that the agent remembers the task. `task_choice` overrules the
    /// agent's own `model` and `effort`.
    pub async fn connect(
        &mut self,
        run: &RunId,
        task: &Task,
        task_choice: ModelChoice<'_>,
        plan_access: &Access,
        restore: Option<&str>,
        transcript: &Log,
    ) -> Result<bool, Failure> {
        let agent_pool = self.agent_pool.clone().expect("a task with a prompt has an agent");
        let agent = &*agent_pool.agent.with_choice(task_choice);
        let confinement = agent_pool.sandbox.confinement_in(self.workspace.path());
        let git_file_inodes = self.git_file_inodes();
        let fits = |it: &AgentResources| self.workspace.fits_agent_process(agent, plan_access, it);
        if confinement != self.confinement
            || (confinement == AgentConfinement::OurSandbox
                && git_file_inodes != self.git_file_inodes)
            || !self.resources().is_none_or(fits)
        {
            self.stop_agent().await;
        }
        (self.confinement, self.git_file_inodes) = (confinement, git_file_inodes);

        let request = SessionRequest { agent, run, task, restore };
        let entered = match self.enter_in_warm_process(&request, transcript).await {
            Some(entered) => entered,
            None => self.enter_in_new_process(&request, &agent_pool, plan_access, transcript).await,
        };
        let entered = entered.map_err(|failure| {
            let evidence = format!("{}\n{}", failure.message, failure.detail);
            self.explain(classify_start_failure(failure), &evidence)
        });
        match &entered {
            Ok(_) => agent_pool.health().session_opened(),
            Err(failure) => {
                // An agent that refuses one task's own model may still serve the others.
                if failure.kind != FailureKind::Config || task_choice == ModelChoice::default() {
                    agent_pool.health().start_failed(failure, Instant::now(), fastrand::f64());
                }
                self.stop_agent().await;
            }
        }
        entered
    }

    /// Returns `None` if there is no process that fits, or it failed in a way that a new one may not. A process that died or
    /// went stale while it sat idle is no fault of this task.
    async fn enter_in_warm_process(
        &mut self,
        request: &SessionRequest<'_>,
        transcript: &Log,
    ) -> Option<Result<bool, Failure>> {
        let warm = self.client.as_mut()?;
        warm.set_transcript(transcript.clone());
        let must_move_session = request.agent.preset.restored_session_variable.is_some()
            && request.restore.is_some_and(|id| warm.session() != Some(id));
        if must_move_session || warm.process().has_exited() {
            return None;
        }
        let is_lasting = |failure: &Failure| {
            matches!(failure.kind.policy().agent, AgentEffect::Rest | AgentEffect::Disable)
        };
        Some(self.enter_session(request).await)
            .filter(|it| it.as_ref().err().is_none_or(is_lasting))
    }

    async fn enter_in_new_process(
        &mut self,
        request: &SessionRequest<'_>,
        agent_pool: &AgentPool,
        plan_access: &Access,
        transcript: &Log,
    ) -> Result<bool, Failure> {
        self.stop_agent().await;
        // Dropping the old sandbox frees its folders for the next process.
        self.sandbox = None;
        let agent = request.agent;
        let config_failure = |problem| Failure::new(FailureKind::Config, problem);
        let program = agent.executable().map_err(config_failure)?;
        let mut launch =
            self.workspace.prepare_agent_launch(agent, self.confinement, plan_access)?;
        self.sandbox = launch.sandbox.clone();
        let start = self.start_settings();
        if let Some(reason) = &start.refusal {
            return Err(config_failure(reason.clone()));
        }
        let args = agent.args.iter().chain(&start.args).map(Into::into);
        launch.argv =
            start.launcher.clone().unwrap_or([program.into()].into_iter().chain(args).collect());
        let restored = agent.preset.restored_session_variable.zip(request.restore);
        launch.env.extend(restored.map(|(name, id)| (name.into(), id.into())));
        self.client =
            Some(start_agent(agent_pool, &launch, transcript, request.call_timeout()).await?);
        self.enter_session(request).await
    }

    /// Restores the session that `request` names, or opens a new one. Returns whether it was restored.
    async fn enter_session(&mut self, request: &SessionRequest<'_>) -> Result<bool, Failure> {
        let SessionRequest { agent, run, task, restore } = *request;
        let factory = self.workspace.factory();
        let env = vec![
            (SOCKET_VARIABLE.into(), factory.socket().to_string_lossy().into()),
            ("ORCHESTRATE_TASK".into(), task.public_id().to_string()),
        ];
        let transport =
            McpTransport::Command { program: factory.program(), args: vec!["mcp".into()], env };
        let setup = SessionSetup {
            agent,
            start: start_settings(&self.sandbox),
            mode: self.confinement.mode(agent),
            // A program that replaces a built-in agent may have no modes. That is fine if the user chose none.
            is_mode_optional: agent.mode.as_deref() == agent.preset.mode
                && !self.confinement.uses_agent_sandbox(),
            cwd: self.workspace.path(),
            extra_writable_dirs: self.confinement.session_folders(agent),
            own_mcp_server: McpServer { name: MCP_SERVER_NAME.into(), transport },
            run,
            task: task.public_id(),
            call_timeout: request.call_timeout(),
        };
        let client = self.client.as_mut().expect("the agent was started");
        if let Some(id) = restore
            && (client.session() == Some(id) || client.restore_session(id, &setup).await?)
        {
            return Ok(true);
        }
        client.open_session(&setup).await.map(|()| false)
    }

    /// What the agent's process was last started with.
    pub fn start_settings(&self) -> &StartSettings {
        start_settings(&self.sandbox)
    }

    /// Whether the agent has our MCP tools in its session.
    pub fn has_mcp_tools(&self) -> bool {
        self.client.as_ref().is_some_and(AcpClient::has_mcp_tools)
    }

    /// A note for the user, the first time that the agent reports a version which we do not test.
    pub fn take_version_note(&self) -> Option<String> {
        let agent_pool = self.agent_pool.as_ref()?;
        let note = agent_pool.agent.untested_version_note(self.client.as_ref()?.version()?)?;
        (!agent_pool.shared.has_noted_version.replace(true)).then_some(note)
    }

    fn resources(&self) -> Option<&AgentResources> {
        self.sandbox.as_ref()?.resources.as_deref()
    }

    /// Leaves the session, so that the next task finds the process free.
    pub async fn disconnect(&mut self) {
        let serves_one_task =
            self.agent_pool.as_ref().is_some_and(|it| it.agent.preset.serves_one_task);
        if let Some(client) = &mut self.client
            && (client.is_in_turn() || client.close_session().await.is_err() || serves_one_task)
        {
            self.stop_agent().await;
        }
    }

    pub async fn stop_agent(&mut self) {
        if let Some(mut client) = self.client.take() {
            client.stop().await;
        }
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

fn start_settings(sandbox: &Option<Sandbox>) -> &StartSettings {
    let resources = sandbox.as_ref().and_then(|sandbox| sandbox.resources.as_ref());
    &resources.expect("an agent's launch has resources").start
}

async fn start_agent(
    agent_pool: &AgentPool,
    launch: &LaunchSpec,
    transcript: &Log,
    deadline: Duration,
) -> Result<AcpClient, Failure> {
    let quirks = &agent_pool.agent.preset.protocol;
    let mut starting = pin!(AcpClient::start(launch, quirks, transcript.clone(), deadline));
    let start_lock = agent_pool.shared.starting.lock().await;
    let started = timeout(START_STAGGER, &mut starting).await;
    drop(start_lock);
    match started {
        Ok(client) => client,
        Err(_) => starting.await,
    }
}
