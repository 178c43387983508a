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
pub use policy::Policy;
use policy::RuleVerdict;
use resolve_path::{ResolvedPath, TaskFolders};
pub use shell_parser::Script;
use terminals::Terminals;

use crate::acp::{Decision, Refusal, Reply, Request, ToolUse};
use crate::ids::TaskId;
use crate::job_channel::Reporter;
use crate::process::awake_clock::Instant;
use crate::process::{Launch, Log};
use crate::sandbox::HostAnswers;

/// Serves one turn of one task.
pub struct Broker<'a> {
    task: &'a TaskId,
    policy: Policy<'a>,
    folders: TaskFolders,
    /// How the agent's terminals start.
    launch: Launch,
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
    open_questions: Cell<usize>,
    asking_since: Cell<Option<Instant>>,
    time_asking: Cell<Duration>,
}

/// The folders and sandbox of the turn that a broker serves.
pub struct Setting {
    /// Starts a command in the worktree.
    pub launch: Launch,
    pub temp: PathBuf,
    pub writable: Vec<PathBuf>,
    /// The task's `read_first`.
    pub pointers: Vec<String>,
    pub agent_is_confined: bool,
    pub host_answers: Arc<HostAnswers>,
}

impl<'a> Broker<'a> {
    pub fn new(
        task: &'a TaskId,
        policy: Policy<'a>,
        environment: Setting,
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
                .pointers
                .into_iter()
                .map(|path| (path, Cell::new(false)))
                .collect(),
            last_denial: RefCell::default(),
            open_questions: Cell::new(0),
            asking_since: Cell::new(None),
            time_asking: Cell::default(),
        }
    }

    /// `can_allow` is false for a permission request that offers no way to allow it just once.
    pub async fn answer(&self, request: Request, can_allow: bool) -> Result<Reply, Refusal> {
        match request {
            Request::Permission(tool_use) => {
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
                Ok(Reply::Permission(decision.map_or(Decision::Deny, |()| Decision::Allow)))
            }
            Request::ReadFile { path, line, limit } => {
                let resolved = self.permit_file("read", path).await?;
                let content = file_access::read(&resolved, line, limit)?;
                self.mark_read(&resolved.requested);
                Ok(Reply::FileContent(content))
            }
            Request::WriteFile { path, content } => {
                let resolved = self.permit_file("edit", path).await?;
                file_access::write(&resolved, &content).map(|()| Reply::Done)
            }
            Request::CreateTerminal { command, args, env, cwd, output_limit } => {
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
                self.terminals.create(&launch, output_limit).map(Reply::Terminal)
            }
            Request::TerminalOutput(id) => self.terminals.output(&id),
            Request::AwaitTerminal(id) => self.terminals.wait(&id).await.map(Reply::Exit),
            Request::KillTerminal(id) => self.terminals.kill(&id).await.map(|()| Reply::Done),
            Request::ReleaseTerminal(id) => self.terminals.release(&id).await.map(|()| Reply::Done),
        }
    }

    /// Judges a command that is to run later. Returns the reason if it is denied.
    pub async fn refusal_of(&self, command: &str) -> Option<String> {
        let _ = self.answer(Request::Permission(ToolUse::command(command)), true).await;
        self.take_last_denial()
    }

    /// Records which `read_first` paths a finished tool call has read.
    pub fn observe(&self, tool_use: &ToolUse) {
        let script =
            tool_use.command.as_deref().filter(|_| !self.read_first.is_empty()).map(Script::parse);
        let printed =
            script.iter().flat_map(Script::files_printed).map(|word| Path::new(&word.text));
        let read = tool_use.paths.iter().filter(|_| tool_use.kind == "read").map(PathBuf::as_path);
        read.chain(printed).for_each(|path| self.mark_read(&self.folders.resolve(path).requested));
    }

    pub fn pointers_read(&self) -> Vec<String> {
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
    pub fn time_asking(&self) -> Duration {
        self.time_asking.get()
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

    async fn permit_file(&self, kind: &str, path: PathBuf) -> Result<ResolvedPath, Refusal> {
        if !path.is_absolute() {
            return Err(Refusal::Invalid(format!("{} is not an absolute path", path.display())));
        }
        // Resolve the path only once, so that the file that is opened is the one that was judged.
        let resolved = self.folders.resolve(&path);
        let tool_use = ToolUse { kind: kind.into(), paths: vec![path], ..ToolUse::default() };
        let verdict = (self.sandbox_denial(&resolved).filter(|_| kind == "read"))
            .unwrap_or_else(|| self.policy.judge(&tool_use, false, |_| resolved.clone()));
        self.apply_verdict(&tool_use, verdict, RequestPhase::Action).await.map(|()| resolved)
    }
}
