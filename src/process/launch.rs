//! Describes a program to run, and starts it under a supervisor and in its sandbox. `workspace` builds the descriptions
//! for a task, and `acp`, `broker`, `git` and `shell` start them.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::process::{ChildStderr, ChildStdout};

use super::checkout_isolation::Isolation;
use super::child::SupervisedChild;
use super::environment::{MARKER_VARIABLE, owner_token, unsupervised_command};
use super::origin::{ORIGINS, ProcessOrigin};
use super::own_executable::own_program;
use super::supervisor;
use crate::sandbox::{Confinement, Gateway, Sandbox};

/// A program to run under a supervisor.
#[derive(Clone, Debug, Default)]
pub struct LaunchSpec {
    pub argv: Vec<OsString>,
    pub cwd: PathBuf,
    pub env: Vec<(String, OsString)>,
    /// With a sandbox, the program inherits no variable but those in `env`.
    pub sandbox: Option<Sandbox>,
    pub isolation: Option<Isolation>,
    /// What [`origin_of`] returns for every process in the program's tree.
    pub origin: ProcessOrigin,
}

impl LaunchSpec {
    /// Whether the kernel holds the program to a policy.
    pub fn is_confined(&self) -> bool {
        self.sandbox.as_ref().is_some_and(Sandbox::confines)
    }

    pub fn shell(&self, command: &str) -> Self {
        Self { argv: ["sh", "-c", command].map(OsString::from).into(), ..self.clone() }
    }

    /// Starts a program that we talk to over its stdin and stdout.
    pub fn spawn_interactive(&self) -> io::Result<(SupervisedChild, ChildStdout, ChildStderr)> {
        self.spawn_piped(true)
    }

    /// Starts a program with no input, keeping its two outputs apart.
    pub fn spawn_without_input(&self) -> io::Result<(SupervisedChild, ChildStdout, ChildStderr)> {
        self.spawn_piped(false)
    }

    /// Starts a program with no input, and both its outputs on one pipe.
    pub fn spawn_with_merged_output(
        &self,
    ) -> io::Result<(SupervisedChild, tokio::net::unix::pipe::Receiver)> {
        let (reader, writer) = io::pipe()?;
        let child = self.spawn(false, writer.try_clone()?.into(), writer.into())?;
        Ok((child, tokio::net::unix::pipe::Receiver::from_owned_fd(reader.into())?))
    }

    /// Names the program and its folder, since a missing folder and a missing program give the same error.
    pub fn start_error(&self, error: &io::Error) -> io::Error {
        let program =
            self.argv.first().map(|program| program.to_string_lossy()).unwrap_or_default();
        io::Error::new(
            error.kind(),
            format!("cannot start {program} in {}: {error}", self.cwd.display()),
        )
    }

    fn spawn_piped(
        &self,
        share_stdin: bool,
    ) -> io::Result<(SupervisedChild, ChildStdout, ChildStderr)> {
        let mut child = self.spawn(share_stdin, Stdio::piped(), Stdio::piped())?;
        let stdout = child.supervisor.stdout.take().expect("stdout is piped");
        let stderr = child.supervisor.stderr.take().expect("stderr is piped");
        Ok((child, stdout, stderr))
    }

    fn spawn(
        &self,
        share_stdin: bool,
        stdout: Stdio,
        stderr: Stdio,
    ) -> io::Result<SupervisedChild> {
        static NEXT_TREE_ID: AtomicU64 = AtomicU64::new(0);
        let marker = format!("{}.{}.", owner_token(), NEXT_TREE_ID.fetch_add(1, Ordering::Relaxed));
        let confined = self.sandbox.as_ref().filter(|sandbox| sandbox.confines());
        let gateway =
            confined.and_then(|it| it.host_filter.as_ref()).map(Gateway::start).transpose()?;
        let confinement = confined.map(|it| Confinement::new(&it.policy, gateway.as_ref()));
        let mut supervisor = unsupervised_command(&own_program()?);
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
            .spawn()
            .map_err(|error| self.start_error(&error))?;
        let id = supervisor.id().unwrap_or_default().cast_signed();
        ORIGINS.lock().expect("no panic while noting").insert(id, self.origin.clone());
        Ok(SupervisedChild {
            stdin: supervisor.stdin.take(),
            supervisor,
            marker,
            id,
            _gateway: gateway,
        })
    }
}
