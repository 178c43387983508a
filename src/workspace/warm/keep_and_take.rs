//! Puts a workspace into the store when its run is done with it, and takes one out in place of a new worktree.
//! `worktree` calls it.
//!
//! Both remove every untracked file but those of `setup` and Cargo's output: the first so that no file of a task or of
//! `copy` stays on the disk, and the second in case something has touched the store.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use tokio::task::spawn_blocking;

use super::cargo_output::{OwnPackages, trim_target};
use super::setup_files::{BuildOutput, Remains, SetupFiles};
use super::{Reuse, SetupRecord, WarmStore};
use crate::git::Worktree;
use crate::ids::Oid;
use crate::workspace::{Workspace, WorkspaceLocation};

impl Workspace {
    /// Takes a warm workspace, with the tracked files of `commit`. Returns `None` if none fits or works.
    pub(in crate::workspace) async fn take_warm(
        &mut self,
        commit: &Oid,
    ) -> Result<Option<Worktree>> {
        self.setup_record = None;
        let Some(worktree) = self.claim_warm() else { return Ok(None) };
        let restore = async {
            let stored = worktree.stored_dir();
            let record = spawn_blocking(move || WarmStore::setup_record(&stored)).await?;
            let changes = worktree.move_files_in(commit).await?;
            // Git does not write a file again when only the rules for its line endings or filters have changed.
            let has_new_rules = changes.iter().any(|(path, _)| path.ends_with(".gitattributes"));
            ensure!(!has_new_rules, "its files were checked out under other attributes");
            let (record, targets) = remove_all_but(&worktree, record.map(Arc::new)).await?;
            if !targets.is_empty() {
                let own =
                    OwnPackages::of(worktree.path(), &worktree.tracked_files().await?, &changes);
                trim_targets(targets, own).await?;
            }
            if let Some(record) = &record {
                // Or the reset that follows would remove those that git does not ignore.
                worktree.mark_provisioned(&record.file_paths(), commit).await?;
            }
            anyhow::Ok(record)
        };
        match restore.await {
            Ok(record) => {
                self.setup_record = record;
                Ok(Some(worktree))
            }
            Err(error) => {
                tracing::info!("removing a warm workspace that cannot be used: {error:#}");
                worktree.remove().await.map(|()| None)
            }
        }
    }

    fn claim_warm(&self) -> Option<Worktree> {
        let WorkspaceLocation::Git { repo, worktrees, owner } = &self.factory.location else {
            return None;
        };
        let (group, parent) = (self.factory.warm.as_ref()?.group(), worktrees.canonicalize().ok()?);
        WarmStore::of(&parent).find(&group, self.reuse).iter().find_map(|stored| {
            Worktree::claim_stored(repo, &parent.join(stored.file_name()?), stored, owner)
        })
    }

    /// Moves the worktree's files into the store, if they would save a later run some work.
    pub(in crate::workspace) async fn keep_warm(&self) -> Result<()> {
        let is_kept = matches!(self.reuse, Reuse::TasksWork | Reuse::LandedWork);
        let warm = self.factory.warm.as_ref().filter(|_| is_kept);
        let Some((warm, worktree)) = warm.zip(self.worktree.as_ref()) else { return Ok(()) };
        let (record, targets) = remove_all_but(worktree, self.setup_record.clone()).await?;
        let is_useful = record.is_some() || !targets.is_empty();
        trim_targets(targets, OwnPackages::default()).await?;
        // No reset removes what a task has written into the folder of a submodule.
        if !is_useful || !worktree.changed_submodules().await?.is_empty() {
            return Ok(());
        }
        let (path, label) = (worktree.path().to_owned(), (warm.group(), self.reuse));
        let stored = worktree.move_files_out()?;
        spawn_blocking(move || {
            let parent = path.parent().unwrap_or(&path);
            let name = path.strip_prefix(parent)?;
            WarmStore::of(parent).add(&stored, name, label, record.as_deref())
        })
        .await?
    }

    /// Removes every untracked file, after the files of `setup` have turned out to be of no use.
    pub(super) async fn remove_setup_files(&mut self, commit: &Oid) -> Result<()> {
        self.forget_setup_record();
        let worktree = self.worktree();
        remove_untracked(worktree, None, BuildOutput::Remove).await?;
        worktree.forget_provisioned()?;
        self.copy_version_files(commit).await
    }
}

/// Removes all that is untracked but Cargo's output and the files of `record`. If one of those is missing or changed,
/// they all go. Returns the record if they stay, and the folders that Cargo has built in.
async fn remove_all_but(
    worktree: &Worktree,
    record: Option<Arc<SetupRecord>>,
) -> Result<(Option<Arc<SetupRecord>>, Vec<PathBuf>)> {
    let remains = remove_untracked(worktree, record.clone(), BuildOutput::Keep).await?;
    if remains.is_complete {
        return Ok((record, remains.targets));
    }
    remove_untracked(worktree, None, BuildOutput::Remove).await.map(|_| (None, Vec::new()))
}

async fn trim_targets(targets: Vec<PathBuf>, own: OwnPackages) -> Result<()> {
    Ok(spawn_blocking(move || targets.iter().try_for_each(|it| trim_target(it, &own))).await??)
}

async fn remove_untracked(
    worktree: &Worktree,
    except: Option<Arc<SetupRecord>>,
    build_output: BuildOutput,
) -> Result<Remains> {
    let (root, untracked) = (worktree.path().to_owned(), worktree.untracked_entries().await?);
    let removing = spawn_blocking(move || match except {
        Some(record) => record.files.remove_all_else(&root, &untracked, build_output),
        None => SetupFiles::default().remove_all_else(&root, &untracked, build_output),
    });
    Ok(removing.await??)
}
