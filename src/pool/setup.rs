//! Prepares a worktree as `[workspace]` says: its submodules, `copy` and `setup`.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::Context;

use super::Workplace;
use crate::event::{Failure, Oid, Workspace};
use crate::process::{Setback, Shell};

const SETUP_TIMEOUT: Duration = Duration::from_secs(3600);

impl Workplace {
    /// Copies files in and runs the setup, unless that is done for what is checked out: `commit`.
    pub async fn provision(
        &mut self,
        recipe: &Workspace,
        commit: &Oid,
        shell: &Shell<'_>,
    ) -> Result<(), Setback> {
        let worktree = self.worktree();
        if recipe.submodules {
            worktree.update_submodules().await?;
        }
        if recipe.copy.is_empty() && recipe.setup.is_empty() {
            return Ok(());
        }
        let fingerprint = worktree.fingerprint(&recipe.setup_when).await?;
        if self.set_up_for.as_ref() == Some(&fingerprint) {
            return Ok(());
        }
        self.set_up_for = None;
        self.setup_commands.clone_from(&recipe.setup);
        let worktree = self.worktree();
        if let Some(repo) = self.site().repo().filter(|_| !recipe.copy.is_empty()) {
            for path in repo.untracked_matching(&recipe.copy).await? {
                copy_in(repo.root(), worktree.path(), &path)
                    .with_context(|| format!("cannot copy {} into the worktree", path.display()))?;
            }
        }
        let mut shell = Shell { launch: shell.launch.clone(), ..*shell };
        if let Some(confinement) = &mut shell.launch.confinement {
            fs::create_dir_all(worktree.modules_dir()).context("cannot prepare for submodules")?;
            confinement.writable.push(worktree.modules_dir());
        }
        for command in &recipe.setup {
            shell.run(command, SETUP_TIMEOUT).await.map_err(|setback| match setback {
                Setback::Failed(failure) => {
                    Failure { message: format!("the setup {}", failure.message), ..failure }.into()
                }
                stopped => stopped,
            })?;
        }
        // It may have installed a filter.
        worktree.review_settings().await?;
        worktree.ignore_untracked().await?;
        // What the setup did to tracked files is no part of any task.
        worktree.check_out(commit).await?;
        self.set_up_for = Some(fingerprint);
        Ok(())
    }
}

/// Leaves alone what is there already, and never writes through a link that a commit put in the way.
fn copy_in(checkout: &Path, worktree: &Path, path: &Path) -> std::io::Result<()> {
    let (from, to) = (checkout.join(path), worktree.join(path));
    let is_behind_link = path.ancestors().any(|part| worktree.join(part).is_symlink());
    if is_behind_link || to.exists() || path.starts_with(".orchestrate") {
        return Ok(());
    }
    to.parent().map(fs::create_dir_all).transpose()?;
    match fs::read_link(&from) {
        Ok(target) if target.is_relative() || !from.is_file() => {
            std::os::unix::fs::symlink(target, to)
        }
        _ if from.is_file() => fs::copy(from, to).map(drop),
        _ => Ok(()),
    }
}
