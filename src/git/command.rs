//! Builds and runs one git command, with our fixed settings, a timeout, and an error that quotes git's stderr.
//! Every other file of `git` starts git through it.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::{ExitStatus, Output, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};

use super::disable_hooks;
use crate::event::KilledBySignal;
use crate::ids::Oid;
use crate::process::{self, LaunchSpec};

/// Long enough for a first checkout that downloads large files.
const GIT_TIMEOUT: Duration = Duration::from_secs(30 * 60);
pub(super) const MAX_OUTPUT_BYTES: u64 = 256 << 20;

const FIXED_SETTINGS: [&str; 17] = [
    "core.hooksPath=/dev/null",
    // Hooks that the configuration defines, for each event that our commands cause. See `disable_hooks`.
    "hook.reference-transaction.enabled=false",
    "hook.post-index-change.enabled=false",
    "hook.post-checkout.enabled=false",
    "hook.pre-push.enabled=false",
    "hook.pre-auto-gc.enabled=false",
    // Relative paths would add an extension to the repository, which older tools then refuse to open.
    "worktree.useRelativePaths=false",
    "core.fsmonitor=false",
    "core.sparseCheckout=false",
    "core.splitIndex=false",
    "core.ignoreStat=false",
    "core.safecrlf=false",
    "submodule.recurse=false",
    "merge.conflictStyle=merge",
    "i18n.commitEncoding=UTF-8",
    "gc.auto=0",
    "maintenance.auto=false",
];

/// The error for a git command that exited with a code that we did not expect or did not exit at all, and for an
/// object that is missing or damaged.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct GitFailure(pub(super) String);

/// A builder for one git command.
pub(super) struct GitCommand {
    launch: LaunchSpec,
    /// The subcommand, for errors.
    name: String,
    input: Option<Vec<u8>>,
    supervised: bool,
}

impl GitCommand {
    pub fn new(cwd: &Path) -> Self {
        let settings = FIXED_SETTINGS.into_iter().flat_map(|setting| ["-c", setting]);
        let argv = ["git"].into_iter().chain(settings).map(OsString::from);
        let argv = argv.chain(disable_hooks::options()).collect();
        let launch = LaunchSpec { argv, cwd: cwd.into(), ..LaunchSpec::default() };
        Self { launch, name: String::new(), input: None, supervised: false }
            .env(disable_hooks::FALSE_VARIABLE, "false")
            .env("LC_ALL", "C")
            .env("GIT_TERMINAL_PROMPT", "0")
            // Otherwise our `git status` could take the index lock while the user's own git needs it.
            .env("GIT_OPTIONAL_LOCKS", "0")
    }

    /// Overrides a config setting. Call it before [`GitCommand::args`].
    pub fn setting(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        let mut setting = OsString::from(format!("{name}="));
        setting.push(value);
        self.launch.argv.extend(["-c".into(), setting]);
        self
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        for arg in args {
            if self.name.is_empty() {
                self.name = arg.as_ref().to_string_lossy().into_owned();
            }
            self.launch.argv.push(arg.as_ref().into());
        }
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.launch.env.push((name.into(), value.as_ref().into()));
        self
    }

    pub fn input(mut self, input: impl Into<Vec<u8>>) -> Self {
        self.input = Some(input.into());
        self
    }

    /// Runs git under a supervisor, for a command that can start the user's filters, which must not outlive us.
    /// A supervised command takes no input.
    pub fn supervised(mut self) -> Self {
        self.supervised = true;
        self
    }

    pub async fn oid(self) -> Result<Oid> {
        Ok(Oid::new(&self.text().await?))
    }

    pub async fn text(self) -> Result<String> {
        Ok(super::lossy(&self.bytes().await?).trim_end().to_owned())
    }

    pub async fn bytes(self) -> Result<Vec<u8>> {
        Ok(self.output_allowing(&[]).await?.stdout)
    }

    /// Returns the output, or `None` if git exits with 1, which is how it answers "no" or "not found".
    pub async fn text_or_none(self) -> Result<Option<String>> {
        let output = self.output_allowing(&[1]).await?;
        Ok(output.status.success().then(|| super::lossy(&output.stdout).trim_end().to_owned()))
    }

    /// The output, if git succeeds or exits with one of `codes`.
    pub async fn output_allowing(self, codes: &[i32]) -> Result<Output> {
        let name = self.name.clone();
        // Unboxed, the state of a running command would be part of every future that may run git.
        let output = Box::pin(with_git_timeout(&name, self.output())).await?;
        if output.status.code().is_some_and(|code| code == 0 || codes.contains(&code)) {
            return Ok(output);
        }
        Err(failure(&name, output.status, &super::lossy(&output.stderr)))
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Builds the command for the caller to spawn, with no supervisor.
    pub fn command(&self) -> tokio::process::Command {
        self.trace();
        let mut command = process::unsupervised_command(Path::new("git"));
        command
            .args(&self.launch.argv[1..])
            .envs(self.launch.env.iter().map(|(name, value)| (name, value)))
            .current_dir(&self.launch.cwd)
            // Its own process group keeps Ctrl-C from interrupting it while it saves work.
            .process_group(0);
        command
    }

    pub fn start_error(&self, error: &std::io::Error) -> std::io::Error {
        self.launch.start_error(error)
    }

    fn trace(&self) {
        tracing::debug!(argv = ?&self.launch.argv[1 + 2 * FIXED_SETTINGS.len()..], "git");
    }

    async fn output(self) -> Result<Output> {
        if self.supervised {
            assert!(self.input.is_none(), "a supervised command takes no input");
            self.trace();
            let (mut child, stdout, stderr) = self.launch.spawn_without_input()?;
            let (stdout, stderr) = tokio::try_join!(read_all(stdout), read_all(stderr))?;
            return Ok(Output { status: child.wait().await?, stdout, stderr });
        }
        let mut child = self
            .command()
            .stdin(if self.input.is_some() { Stdio::piped() } else { Stdio::null() })
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .map_err(|error| self.start_error(&error))?;
        let stdin_and_input = child.stdin.take().zip(self.input);
        let write_input = async {
            if let Some((mut stdin, input)) = stdin_and_input {
                // If git stops reading, its exit status says why.
                let _ = stdin.write_all(&input).await;
            }
            Ok(())
        };
        let (stdout, stderr) =
            child.stdout.take().zip(child.stderr.take()).expect("both are piped");
        let ((), stdout, stderr) =
            tokio::try_join!(write_input, read_all(stdout), read_all(stderr))?;
        Ok(Output { status: child.wait().await?, stdout, stderr })
    }
}

/// Runs `work` under git's time limit. `name` is the subcommand to name in an error.
pub(super) async fn with_git_timeout<T>(
    name: &str,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let done = crate::process::awake_clock::timeout(GIT_TIMEOUT, work).await;
    done.unwrap_or_else(|_| Err(GitFailure("it took more than 30 minutes".into()).into()))
        .with_context(|| format!("`git {name}` failed"))
}

pub(super) fn failure(name: &str, status: ExitStatus, stderr: &str) -> anyhow::Error {
    let exit = process::describe_exit_status(status);
    match status.code() {
        Some(_) => GitFailure(format!("`git {name}` failed with {exit}: {}", stderr.trim())).into(),
        None => KilledBySignal(format!("`git {name}` was ended by {exit}")).into(),
    }
}

async fn read_all(pipe: impl AsyncRead + Unpin) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if pipe.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes).await? as u64 == MAX_OUTPUT_BYTES {
        bail!("it printed more than 256 MiB");
    }
    Ok(bytes)
}
