//! Runs the commands that an agent starts with ACP's `terminal/*` requests, and keeps their output.
//! The broker calls it once a command is allowed.

use std::cell::RefCell;
use std::collections::HashMap;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::rc::Rc;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::sync::watch;
use tokio::task::spawn_local;

use crate::acp::{ClientResponse, RequestError};
use crate::process::awake_clock::timeout;
use crate::process::{LaunchSpec, OutputTail};
use crate::text;

const MAX_TERMINALS: usize = 32;
const MAX_OUTPUT_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub struct Terminals(RefCell<HashMap<String, RunningTerminal>>);

struct RunningTerminal {
    output: Rc<RefCell<OutputTail>>,
    exit: watch::Receiver<Option<ExitStatus>>,
    /// The command ends when this is set, or dropped.
    kill: watch::Sender<bool>,
}

/// Builds the launch for a `terminal/create` request.
pub fn launch(
    worktree: &LaunchSpec,
    command: String,
    args: Vec<String>,
    env: &[(String, String)],
    cwd: Option<PathBuf>,
) -> Result<LaunchSpec, RequestError> {
    // Some agents put a whole shell line in `command`.
    let mut launch = match args.is_empty() {
        true => worktree.shell(&command),
        false => LaunchSpec {
            argv: [command].into_iter().chain(args).map(Into::into).collect(),
            ..worktree.clone()
        },
    };
    if !env.is_empty() {
        // Set the variables through `env`, so that they reach the command but not its supervisor, which is unconfined.
        if let Some((name, _)) = env.iter().find(|(name, _)| name.is_empty() || name.contains('='))
        {
            return Err(RequestError::InvalidParams(format!(
                "`{name}` is not a name for a variable"
            )));
        }
        let assignments = env.iter().map(|(name, value)| format!("{name}={value}"));
        let prefix = ["env".to_owned(), "--".to_owned()].into_iter().chain(assignments);
        launch.argv.splice(..0, prefix.map(Into::into));
    }
    match cwd {
        Some(cwd) if cwd.is_absolute() => Ok(LaunchSpec { cwd, ..launch }),
        Some(cwd) => {
            Err(RequestError::InvalidParams(format!("{} is not an absolute path", cwd.display())))
        }
        None => Ok(launch),
    }
}

/// The line that the rules judge, and that a person is shown.
pub fn as_shell_line(launch: &LaunchSpec) -> String {
    let words: Vec<_> = launch.argv.iter().map(|word| word.to_string_lossy()).collect();
    match &words[..] {
        [shell, flag, line] if shell == "sh" && flag == "-c" => line.to_string(),
        _ => words.iter().map(|word| text::shell_quote(word)).collect::<Vec<_>>().join(" "),
    }
}

impl Terminals {
    pub fn create(
        &self,
        launch: &LaunchSpec,
        output_limit: Option<u64>,
    ) -> Result<String, RequestError> {
        let mut terminals = self.0.borrow_mut();
        if terminals.len() == MAX_TERMINALS {
            return Err(RequestError::Failed(format!(
                "{MAX_TERMINALS} terminals are open; release some"
            )));
        }
        let (mut child, mut pipe) = launch
            .spawn_with_merged_output()
            .map_err(|error| RequestError::Failed(format!("cannot start the command: {error}")))?;
        let limit = output_limit.unwrap_or(MAX_OUTPUT_BYTES).min(MAX_OUTPUT_BYTES);
        let output = Rc::new(RefCell::new(OutputTail::new(limit as usize)));
        let (kill, mut killed) = watch::channel(false);
        let (exited, exit) = watch::channel(None);

        let tail = output.clone();
        let reader = spawn_local(async move {
            let mut buffer = vec![0; 16 << 10];
            while let Ok(length @ 1..) = pipe.read(&mut buffer).await {
                tail.borrow_mut().push(&buffer[..length]);
            }
        });
        spawn_local(async move {
            let status = tokio::select! {
                status = child.wait() => status,
                _ = killed.changed() => child.stop().await,
            };
            let _ = timeout(Duration::from_secs(1), reader).await;
            exited.send_replace(Some(status.unwrap_or(ExitStatus::from_raw(9))));
        });
        let id = format!("terminal-{:08x}", fastrand::u32(..));
        terminals.insert(id.clone(), RunningTerminal { output, exit, kill });
        Ok(id)
    }

    pub fn output(&self, id: &str) -> Result<ClientResponse, RequestError> {
        self.with(id, |terminal| {
            let tail = terminal.output.borrow();
            ClientResponse::Output {
                output: tail.text(),
                truncated: tail.is_truncated(),
                exit: *terminal.exit.borrow(),
            }
        })
    }

    pub async fn wait(&self, id: &str) -> Result<ExitStatus, RequestError> {
        let mut exit = self.with(id, |terminal| terminal.exit.clone())?;
        let status = exit.wait_for(Option::is_some).await.ok().and_then(|status| *status);
        status.ok_or(RequestError::Cancelled)
    }

    pub async fn kill(&self, id: &str) -> Result<(), RequestError> {
        self.with(id, |terminal| terminal.kill.send_replace(true))?;
        self.wait(id).await.map(drop)
    }

    pub async fn release(&self, id: &str) -> Result<(), RequestError> {
        self.kill(id).await?;
        self.0.borrow_mut().remove(id);
        Ok(())
    }

    pub async fn release_all(&self) {
        let ids: Vec<_> = self.0.borrow().keys().cloned().collect();
        futures_util::future::join_all(ids.iter().map(|id| self.release(id))).await;
    }

    fn with<T>(
        &self,
        id: &str,
        action: impl FnOnce(&RunningTerminal) -> T,
    ) -> Result<T, RequestError> {
        self.0
            .borrow()
            .get(id)
            .map(action)
            .ok_or_else(|| RequestError::NotFound(format!("terminal {id}")))
    }
}
