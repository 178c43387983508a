//! Starts and ends programs, each in its sandbox and under a supervisor, so that none outlives us. `acp`, `git`,
//! `checks`, `broker` and `workspace` start their programs through it.

pub mod awake_clock;
mod checkout_isolation;
mod log;
#[cfg(target_os = "linux")]
mod mount_namespace;
mod optional_deadline;
mod shell;
pub mod shell_syntax;
mod strict_shell;
mod supervisor;
mod tree;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt::Write;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;
use std::{env, io};

use rustix::process::{Pid, Signal};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout, Command};

use crate::sandbox::{Confinement, Gateway, Sandbox};
use awake_clock::timeout;
pub use checkout_isolation::{CANNOT_ISOLATE, Isolation, View};
pub use log::{Log, Tail};
pub use optional_deadline::sleep_until_some;
pub use shell::{Ran, Setback, Shell, copy_lines};
pub use signal_hook::low_level::signal_name;
pub use strict_shell::Purpose;
pub use supervisor::{SUPERVISE, supervise};
pub use tree::{descends_from, is_alive, kill_our_descendants, sweep, variable_of_ancestor};

// TEMPORARY
pub use awake_clock as awake;
pub use shell_syntax as syntax;

/// Every process that we start carries this variable, so that it can be found if its supervisor dies.
const MARKER_VARIABLE: &str = "ORCHESTRATE_TREE";

/// No child inherits these variables. They would point it at the user's repository, another run or NATS, or at a build
/// folder that worktrees must not share, or make an agent believe that it is nested in itself.
const WITHHELD_VARIABLES: [&str; 16] = [
    "NATS_PASSWORD",
    "NATS_TOKEN",
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_NAMESPACE",
    "GIT_PREFIX",
    "GIT_CONFIG",
    "CARGO_TARGET_DIR",
    "CARGO_BUILD_TARGET_DIR",
    "ORCHESTRATE_SOCKET",
    "CLAUDECODE",
    "CLAUDE_CODE_ENTRYPOINT",
];

/// The supervisor's own grace period, and some slack.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

/// A random token for this process. The markers of all its children start with it.
pub fn owner_token() -> &'static str {
    static TOKEN: LazyLock<String> = LazyLock::new(|| format!("{:016x}", fastrand::u64(..)));
    &TOKEN
}

/// A program to run under a supervisor.
#[derive(Clone, Debug, Default)]
pub struct Launch {
    pub argv: Vec<OsString>,
    pub cwd: PathBuf,
    pub env: Vec<(String, OsString)>,
    /// With a sandbox, the program inherits no variable but those in `env`.
    pub sandbox: Option<Sandbox>,
    pub isolation: Option<Isolation>,
    /// What [`origin_of`] returns for every process in the program's tree.
    pub descent: Descent,
}

/// Who started a process. The run's socket uses it to identify a caller.
#[derive(Clone, Debug, Default)]
pub enum Descent {
    /// We did not start it, or it is one of the user's own commands.
    Outside,
    Workplace {
        name: PathBuf,
        folder: PathBuf,
    },
    /// We started it outside any workspace, or it has already exited.
    #[default]
    Stray,
}

/// The origin of each running process tree, by the process id of its supervisor.
static ORIGINS: Mutex<BTreeMap<i32, Descent>> = Mutex::new(BTreeMap::new());

pub fn descent_of(pid: i32) -> Descent {
    let ancestors = tree::ancestry(pid);
    let own = rustix::process::getpid().as_raw_pid();
    let supervisor = match ancestors.iter().position(|&ancestor| ancestor == own) {
        _ if ancestors.is_empty() => return Descent::Stray,
        None | Some(0) => return Descent::Outside,
        Some(position) => ancestors[position - 1],
    };
    ORIGINS.lock().expect("no panic while noting").get(&supervisor).cloned().unwrap_or_default()
}

/// A supervised process tree. Dropping it ends the tree; [`Child::stop`] also waits for that.
pub struct Child {
    supervisor: tokio::process::Child,
    /// The supervisor ends the tree when this pipe closes. For an interactive program it is also the program's stdin.
    stdin: Option<ChildStdin>,
    marker: String,
    id: i32,
    _gateway: Option<Gateway>,
}

/// The processes of a tree at one moment.
pub struct Census(Vec<tree::ProcessId>);

impl Launch {
    /// Whether the kernel holds the program to a policy.
    pub fn is_confined(&self) -> bool {
        self.sandbox.as_ref().is_some_and(Sandbox::confines)
    }

    pub fn shell(&self, command: &str) -> Self {
        Self { argv: ["sh", "-c", command].map(OsString::from).into(), ..self.clone() }
    }

    /// Starts a program that we talk to over its stdin and stdout.
    pub fn spawn_peer(&self) -> io::Result<(Child, ChildStdout, ChildStderr)> {
        self.spawn_piped(true)
    }

    /// Starts a program with no input, keeping its two outputs apart.
    pub fn spawn_tool(&self) -> io::Result<(Child, ChildStdout, ChildStderr)> {
        self.spawn_piped(false)
    }

    /// Starts a program with no input, and both its outputs on one pipe.
    pub fn spawn_merged(&self) -> io::Result<(Child, tokio::net::unix::pipe::Receiver)> {
        let (reader, writer) = io::pipe()?;
        let child = self.spawn(false, writer.try_clone()?.into(), writer.into())?;
        Ok((child, tokio::net::unix::pipe::Receiver::from_owned_fd(reader.into())?))
    }

    fn spawn_piped(&self, share_stdin: bool) -> io::Result<(Child, ChildStdout, ChildStderr)> {
        let mut child = self.spawn(share_stdin, Stdio::piped(), Stdio::piped())?;
        let stdout = child.supervisor.stdout.take().expect("stdout is piped");
        let stderr = child.supervisor.stderr.take().expect("stderr is piped");
        Ok((child, stdout, stderr))
    }

    fn spawn(&self, share_stdin: bool, stdout: Stdio, stderr: Stdio) -> io::Result<Child> {
        static NEXT_TREE_ID: AtomicU64 = AtomicU64::new(0);
        let marker = format!("{}.{}.", owner_token(), NEXT_TREE_ID.fetch_add(1, Ordering::Relaxed));
        let confined = self.sandbox.as_ref().filter(|sandbox| sandbox.confines());
        let gateway = confined.and_then(|it| it.hosts.as_ref()).map(Gateway::start).transpose()?;
        let confinement = confined.map(|it| Confinement::new(&it.policy, gateway.as_ref()));
        let mut supervisor = command(&own_program()?);
        if self.sandbox.is_some() {
            supervisor.env_clear();
        }
        let mut supervisor = supervisor
            .arg0("orchestrate")
            .args(supervisor::arguments(share_stdin, confinement, self.isolation.as_ref()))
            .args(&self.argv)
            .current_dir(&self.cwd)
            .env("PWD", &self.cwd)
            .envs(self.env.iter().map(|(name, value)| (name, value)))
            .env(MARKER_VARIABLE, &marker)
            .stdin(Stdio::piped())
            .stdout(stdout)
            .stderr(stderr)
            .spawn()?;
        let id = supervisor.id().unwrap_or_default().cast_signed();
        ORIGINS.lock().expect("no panic while noting").insert(id, self.descent.clone());
        Ok(Child { stdin: supervisor.stdin.take(), supervisor, marker, id, _gateway: gateway })
    }
}

/// Builds a command with a cleaned environment and no supervisor, for short steps that start nothing else.
pub fn command(program: &Path) -> Command {
    let mut command = Command::new(program);
    static WITHHELD: LazyLock<Vec<OsString>> = LazyLock::new(|| {
        let withheld = env::vars_os().filter(|(name, value)| is_never_inherited(name, value));
        withheld.map(|(name, _)| name).collect()
    });
    for variable in WITHHELD.iter() {
        command.env_remove(variable);
    }
    command.env(MARKER_VARIABLE, owner_token());
    command
}

/// Whether this variable is withheld from every child, even if `pass_env` names it.
pub fn is_never_inherited(name: impl AsRef<OsStr>, value: &OsStr) -> bool {
    let value = value.to_string_lossy();
    WITHHELD_VARIABLES.iter().any(|withheld| name.as_ref() == *withheld)
        || value.split(|it: char| !it.is_alphanumeric() && it != '_').any(is_daemon_token)
}

/// The prefix of the daemon's tokens. It makes one recognisable, so that no child inherits it under any name.
pub const TOKEN_PREFIX: &str = "orch_";

pub fn is_daemon_token(word: &str) -> bool {
    word.strip_prefix(TOKEN_PREFIX).is_some_and(|digits| digits.len() == 64)
}

/// The file that this program was started from, which another process can start too.
pub fn installed_program() -> io::Result<PathBuf> {
    let path = env::current_exe()?;
    // Linux appends this suffix when an upgrade has replaced the file.
    Ok(path
        .to_str()
        .and_then(|path| path.strip_suffix(" (deleted)"))
        .map_or(path.clone(), Into::into))
}

/// The path by which this process starts a copy of itself.
pub fn own_program() -> io::Result<PathBuf> {
    if cfg!(test) {
        // The test binary would read the arguments as filters, and rerun the test that started it, without end.
        return Err(io::Error::other("a unit test's binary cannot be a supervisor"));
    }
    // This name outlasts an upgrade that replaces the file during a run.
    let link = Path::new("/proc/self/exe");
    if cfg!(target_os = "linux") && link.exists() { Ok(link.into()) } else { env::current_exe() }
}

impl Census {
    /// Adds the processes of `child`'s tree that run one of the programs `names`, or our MCP server.
    pub fn add_helpers(&mut self, child: &Child, names: &[&str]) {
        let is_helper = |it: &tree::ProcessId| it.runs_one_of(names) || it.is_mcp_server();
        self.0.extend(child.census().0.into_iter().filter(is_helper));
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        ORIGINS.lock().expect("no panic while noting").remove(&self.id);
    }
}

impl Child {
    /// The program's stdin, unless it has been stopped, and a future for its exit.
    pub fn stdin_and_exit(&mut self) -> (Option<&mut ChildStdin>, impl Future<Output = ()>) {
        let supervisor = &mut self.supervisor;
        (self.stdin.as_mut(), async { drop(supervisor.wait().await) })
    }

    /// Waits until the program has exited, and all that it started has been ended.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        let status = self.supervisor.wait().await?;
        if status.signal().is_some() {
            // The supervisor itself may be what was killed.
            tree::kill_marked(&self.marker);
        }
        Ok(status)
    }

    pub fn has_exited(&mut self) -> bool {
        !matches!(self.supervisor.try_wait(), Ok(None))
    }

    /// Ends the whole tree: with SIGTERM through the supervisor first, and with SIGKILL if that takes too long.
    pub async fn stop(&mut self) -> io::Result<ExitStatus> {
        self.stdin = None;
        if let Ok(status) = timeout(STOP_TIMEOUT, self.wait()).await {
            return status;
        }
        self.kill_all_but(&Census(Vec::new()));
        if let Some(supervisor) = self.pid() {
            let _ = rustix::process::kill_process(supervisor, Signal::KILL);
        }
        timeout(STOP_TIMEOUT, self.wait()).await?
    }

    pub fn census(&self) -> Census {
        Census(self.pid().map(tree::descendants).unwrap_or_default())
    }

    /// Whether the tree has processes that are not in `earlier`.
    pub fn has_grown_since(&self, earlier: &Census) -> bool {
        self.census().0.iter().any(|process| !earlier.0.contains(process))
    }

    /// Kills every process of the tree that is not in `earlier`.
    pub fn kill_all_but(&self, earlier: &Census) {
        tree::kill_until_gone(|| {
            let Census(mut processes) = self.census();
            processes.retain(|process| !earlier.0.contains(process));
            processes
        });
    }

    fn pid(&self) -> Option<Pid> {
        Pid::from_raw(self.supervisor.id()?.try_into().ok()?)
    }
}

/// Describes how a process ended, as in "exit status 3" or "signal 9 (SIGKILL)".
pub fn describe(status: ExitStatus) -> String {
    let Some(signal) = status.signal() else {
        return format!("exit status {}", status.code().unwrap_or_default());
    };
    let mut text = format!("signal {signal}");
    if let Some(name) = signal_name(signal) {
        let _ = write!(text, " ({name})");
    }
    text
}
