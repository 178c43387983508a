//! Removes the temporary worktree and folder of `ask --wake` or `sandbox`, however that command ends.
//!
//! A run's leftovers are removed by its next owner. These commands have none, so a small helper process waits for its
//! stdin to close, and only the command holds the other end.

use std::ffi::OsString;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::io::AsyncWriteExt;

use crate::git::{self, Repo, Worktree};
use crate::process;

/// The first argument that makes this program run as the cleanup process.
pub const CLEANUP_COMMAND: &str = "__tidy";

/// How long to wait before the last sweep. By then the supervisors have ended an agent that lost its client.
const LAST_WRITES_DELAY: Duration = Duration::from_secs(2);
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(150);

/// The handle of a cleanup process.
pub struct WorktreeCleaner(tokio::process::Child);

impl WorktreeCleaner {
    pub fn spawn(repo: &Repo, worktrees: &Path, temp: &Path) -> Result<Self> {
        let mut command = process::unsupervised_command(&process::own_program()?);
        command.arg0("orchestrate").arg(CLEANUP_COMMAND).args([repo.root(), worktrees, temp]);
        // A process group of its own keeps Ctrl-C at the terminal from reaching it.
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        Ok(Self(command.spawn().context("cannot start a process")?))
    }

    /// Removes the folders now, and returns when they are gone. Call it once nothing writes in them any more.
    pub async fn clean_up(mut self) -> Result<()> {
        if let Some(mut pipe) = self.0.stdin.take() {
            pipe.write_all(b"\n").await?;
        }
        let exit = tokio::time::timeout(CLEANUP_TIMEOUT, self.0.wait()).await;
        ensure!(exit.is_ok_and(|exit| exit.is_ok_and(|it| it.success())), "it was not removed");
        Ok(())
    }
}

/// The main function of the cleanup process. A byte on stdin means that the command is done. A closed stdin with no
/// byte means that the command died, and that its agent may still be writing.
pub async fn cleanup_main(arguments: impl Iterator<Item = OsString>) -> Result<ExitCode> {
    let paths = <[_; 3]>::try_from(arguments.map(PathBuf::from).collect::<Vec<_>>());
    let [root, worktrees, temp] = paths.ok().context("three folders are needed")?;
    let ended_normally = std::io::stdin().read(&mut [0]).is_ok_and(|length| length == 1);
    let repo = Repo::discover(&root).await;
    let sweep = async || {
        for worktree in repo.iter().flat_map(|repo| Worktree::list_in(repo, &worktrees)) {
            worktree.remove().await?;
        }
        git::force_remove(&worktrees).and(git::force_remove(&temp))?;
        // The project's folder goes too, if it holds nothing else.
        let _ = worktrees.parent().map(std::fs::remove_dir);
        anyhow::Ok(())
    };
    if !ended_normally {
        let _ = sweep().await;
        tokio::time::sleep(LAST_WRITES_DELAY).await;
    }
    sweep().await.map(|()| ExitCode::SUCCESS)
}
