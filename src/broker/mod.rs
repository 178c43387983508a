//! Answers an agent's file, terminal and permission requests, and records each decision.
//! `attempt` makes one [`Broker`] for each turn, and passes it the requests that arrive over ACP.

mod approval;
mod file_access;
mod host_requests;
mod policy;
mod resolve_path;
mod shell_parser;
mod shell_word;
mod terminals;
mod wrapper_commands;

use std::cell::{Cell, RefCell};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use approval::RequestPhase;
pub use policy::PermissionPolicy;
use policy::RuleVerdict;
use resolve_path::{ResolvedPath, TaskFolders};
pub use shell_parser::ParsedShellLine;
use terminals::Terminals;

use crate::acp::{AgentRequest, ClientResponse, PermissionDecision, RequestError, ToolUse};
use crate::ids::TaskId;
use crate::job_channel::Reporter;
use crate::process::awake_clock::Instant;
use crate::process::{LaunchSpec, Log};
use crate::sandbox::HostAnswers;

/// Serves one turn of one task.
pub struct Broker<'a> {
    task: &'a TaskId,
    policy: PermissionPolicy<'a>,
    folders: TaskFolders,
    /// How the agent's terminals start.
    launch: LaunchSpec,
    /// Whether we confine the agent's own process.
    agent_is_confined: bool,
    reporter: &'a Reporter,
    log: &'a Log,
    terminals: Terminals,
    host_answers: Arc<HostAnswers>,
    /// The kind and subject of each request that a person has allowed, kept until the agent performs the action.
    approved: RefCell<Vec<(String, String)>>,
    /// Each path in the task's `read_first`, and whether we have seen the agent read it.
    read_first: Vec<(String, Cell<bool>)>,
    last_denial: RefCell<Option<String>>,
    /// The log line of the latest decision, if that answered a permission request.
    last_permission_line: RefCell<Option<String>>,
    open_questions: Cell<usize>,
    asking_since: Cell<Option<Instant>>,
    time_waiting_for_person: Cell<Duration>,
}

/// The folders and sandbox of the turn that a broker serves.
pub struct TurnEnvironment {
    /// Starts a command in the worktree.
    pub launch: LaunchSpec,
    pub temp: PathBuf,
    pub writable: Vec<PathBuf>,
    /// The task's `read_first`.
    pub read_first: Vec<String>,
    pub agent_is_confined: bool,
    pub host_answers: Arc<HostAnswers>,
}

impl<'a> Broker<'a> {
    pub fn new(
        task: &'a TaskId,
        policy: PermissionPolicy<'a>,
        environment: TurnEnvironment,
        reporter: &'a Reporter,
        log: &'a Log,
    ) -> Self {
        Self {
            task,
            policy,
            folders: TaskFolders::new(
                &environment.launch.cwd,
                &environment.temp,
                &environment.writable,
            ),
            launch: environment.launch,
            agent_is_confined: environment.agent_is_confined,
            reporter,
            log,
            terminals: Terminals::default(),
            host_answers: environment.host_answers,
            approved: RefCell::default(),
            read_first: environment
                .read_first
                .into_iter()
                .map(|path| (path, Cell::new(false)))
                .collect(),
            last_denial: RefCell::default(),
            last_permission_line: RefCell::default(),
            open_questions: Cell::new(0),
            asking_since: Cell::new(None),
            time_waiting_for_person: Cell::default(),
        }
    }

    /// `can_allow` is false for a permission request that offers no way to allow it just once.
    pub async fn answer(
        &self,
        request: AgentRequest,
        can_allow: bool,
    ) -> Result<ClientResponse, RequestError> {
        match request {
            AgentRequest::Permission(tool_use) => {
                let verdict = match can_allow {
                    true => self.judge(&tool_use, self.agent_is_confined),
                    false => {
                        RuleVerdict::Deny("the agent offers no way to allow it only once".into())
                    }
                };
                let decision =
                    self.apply_verdict(&tool_use, verdict, RequestPhase::Permission).await;
                if decision.is_ok() && tool_use.kind == "edit" && !self.agent_is_confined {
                    tool_use
                        .paths
                        .iter()
                        .for_each(|path| file_access::create_folders(&self.folders.resolve(path)));
                }
                if decision.is_ok() && tool_use.kind == "fetch" {
                    self.allow_host_of(&tool_use);
                }
                Ok(ClientResponse::Permission(
                    decision.map_or(PermissionDecision::Deny, |()| PermissionDecision::Allow),
                ))
            }
            AgentRequest::ReadFile { path, line, limit } => {
                let resolved = self.permit_file("read", path).await?;
                let content = file_access::read(&resolved, line, limit)?;
                self.mark_read(&resolved.requested);
                Ok(ClientResponse::FileContent(content))
            }
            AgentRequest::WriteFile { path, content } => {
                let resolved = self.permit_file("edit", path).await?;
                file_access::write(&resolved, &content).map(|()| ClientResponse::Done)
            }
            AgentRequest::CreateTerminal { command, args, env, cwd, output_limit } => {
                let launch = terminals::launch(&self.launch, command, args, &env, cwd)?;
                let tool_use = ToolUse {
                    cwd: Some(launch.cwd.clone()),
                    ..ToolUse::command(&terminals::as_shell_line(&launch))
                };
                self.apply_verdict(
                    &tool_use,
                    self.judge(&tool_use, launch.is_confined()),
                    RequestPhase::Action,
                )
                .await?;
                self.observe(&tool_use);
                self.terminals.create(&launch, output_limit).map(ClientResponse::Terminal)
            }
            AgentRequest::TerminalOutput(id) => self.terminals.output(&id),
            AgentRequest::WaitForTerminal(id) => {
                self.terminals.wait(&id).await.map(ClientResponse::Exit)
            }
            AgentRequest::KillTerminal(id) => {
                self.terminals.kill(&id).await.map(|()| ClientResponse::Done)
            }
            AgentRequest::ReleaseTerminal(id) => {
                self.terminals.release(&id).await.map(|()| ClientResponse::Done)
            }
        }
    }

    /// Judges a command that is to run later. Returns the reason if it is denied.
    pub async fn denial_for_command(&self, command: &str) -> Option<String> {
        let _ = self.answer(AgentRequest::Permission(ToolUse::command(command)), true).await;
        self.take_last_denial()
    }

    /// Records which `read_first` paths a finished tool call has read.
    pub fn observe(&self, tool_use: &ToolUse) {
        let script = tool_use
            .command
            .as_deref()
            .filter(|_| !self.read_first.is_empty())
            .map(ParsedShellLine::parse);
        let printed = script
            .iter()
            .flat_map(ParsedShellLine::files_printed)
            .map(|word| Path::new(&word.text));
        let read = tool_use.paths.iter().filter(|_| tool_use.kind == "read").map(PathBuf::as_path);
        read.chain(printed).for_each(|path| self.mark_read(&self.folders.resolve(path).requested));
    }

    pub fn read_first_seen(&self) -> Vec<String> {
        self.read_first
            .iter()
            .filter(|(_, seen)| seen.get())
            .map(|(path, _)| path.clone())
            .collect()
    }

    fn mark_read(&self, path: &Path) {
        self.read_first
            .iter()
            .filter(|(wanted, _)| path.starts_with(wanted))
            .for_each(|(_, seen)| seen.set(true));
    }

    /// The time spent waiting for a person, which counts against no limit.
    pub fn time_waiting_for_person(&self) -> Duration {
        self.time_waiting_for_person.get()
            + self.asking_since.get().map_or(Duration::ZERO, |since| since.elapsed())
    }

    pub fn take_last_denial(&self) -> Option<String> {
        self.last_denial.take()
    }

    /// Ends every terminal that is still running.
    pub async fn close(&self) {
        self.terminals.release_all().await;
    }

    fn judge(&self, tool_use: &ToolUse, confined: bool) -> RuleVerdict {
        let reads = matches!(&*tool_use.kind, "read" | "search");
        let mut paths = tool_use.paths.iter().filter(|_| reads).map(|it| self.folders.resolve(it));
        paths.find_map(|resolved| self.sandbox_denial(&resolved)).unwrap_or_else(|| {
            self.policy.judge(tool_use, confined, |path| self.folders.resolve(path))
        })
    }

    /// Denies a read of a path that the sandbox closes. We read from outside the sandbox, so no rule may allow it.
    fn sandbox_denial(&self, resolved: &ResolvedPath) -> Option<RuleVerdict> {
        let sandbox = self.launch.sandbox.as_ref()?;
        // Under /proc, we would read our own environment for the agent.
        let is_process = resolved.real.starts_with("/proc");
        let reason = sandbox.read_denial(&resolved.real);
        reason.or(is_process.then(|| "the sandbox closes /proc".into())).map(RuleVerdict::Deny)
    }

    async fn permit_file(&self, kind: &str, path: PathBuf) -> Result<ResolvedPath, RequestError> {
        if !path.is_absolute() {
            return Err(RequestError::InvalidParams(format!(
                "{} is not an absolute path",
                path.display()
            )));
        }
        // Resolve the path only once, so that the file that is opened is the one that was judged.
        let resolved = self.folders.resolve(&path);
        let tool_use = ToolUse { kind: kind.into(), paths: vec![path], ..ToolUse::default() };
        let verdict = (self.sandbox_denial(&resolved).filter(|_| kind == "read"))
            .unwrap_or_else(|| self.policy.judge(&tool_use, false, |_| resolved.clone()));
        self.apply_verdict(&tool_use, verdict, RequestPhase::Action).await.map(|()| resolved)
    }
}
