//! Records and reads back what a snapshot left out. `attempt` uses it for the audit and for the next turn.
//!
//! What must not land is named in the message of the work's commit, so the audit sees it after a
//! resume and on another machine. The files themselves are in a child of that commit, at a ref
//! that is never pushed.

use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::database::TreeChange;
use super::generated_files::{MANIFESTS, has_build_folder_name};
use super::{Repo, lossy};
use crate::ids::Oid;

const REFUSED_TRAILER: &str = "Orchestrate-Refused: ";
const MAX_TRAILERS: usize = 100;

/// A path that the author must deal with before the work can land.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RefusedPath {
    TooLarge(String),
    Dependencies(String),
    /// A worktree or clone of the project, with changes that the task's own files lack.
    ProjectCopy(String),
    /// A tracked file or an output that holds what a file of `copy` or `setup` does.
    Provisioned(String),
    /// A path in `.gitmodules` at which the work has no submodule.
    Submodule(String),
    /// A link with an absolute target in one of our worktrees.
    WorktreeLink(String),
}

impl RefusedPath {
    pub fn path(&self) -> &str {
        let (Self::TooLarge(path)
        | Self::Dependencies(path)
        | Self::ProjectCopy(path)
        | Self::Provisioned(path)
        | Self::Submodule(path)
        | Self::WorktreeLink(path)) = self;
        path
    }

    /// The trailer lines that record `all` in a commit message.
    pub fn trailers(all: &[Self]) -> String {
        let line = |refused| format!("{REFUSED_TRAILER}{}\n", serde_json::json!(refused));
        let lines: String = all.iter().take(MAX_TRAILERS).map(line).collect();
        if lines.is_empty() { lines } else { format!("\n{lines}") }
    }
}

impl Repo {
    /// The paths that were refused when the snapshot in the commit `work` was made.
    pub async fn refused_paths_in(&self, work: &Oid) -> Result<Vec<RefusedPath>> {
        let commit = lossy(&self.database().read(work.as_str()).await?.contents);
        let values = commit.lines().filter_map(|line| line.strip_prefix(REFUSED_TRAILER));
        Ok(values.filter_map(|value| serde_json::from_str(value).ok()).collect())
    }

    /// The files that the commit `left_out` has beyond the work, with build output last.
    pub async fn left_out_files(&self, left_out: &Oid) -> Result<Vec<String>> {
        let (sources, built) = self.left_out_sources_and_built(left_out).await?;
        Ok([sources, built].concat())
    }

    /// The files that the commit `left_out` has beyond the work, without evident build output.
    pub async fn left_out_sources(&self, left_out: &Oid) -> Result<Vec<String>> {
        Ok(self.left_out_sources_and_built(left_out).await?.0)
    }

    async fn left_out_sources_and_built(
        &self,
        left_out: &Oid,
    ) -> Result<(Vec<String>, Vec<String>)> {
        let (mut sources, mut built) = (Vec::new(), Vec::new());
        for TreeChange { path, new_blob, .. } in self.left_out_changes(left_out).await? {
            let is_built = path.extension().is_none_or(|extension| extension != "sh")
                && self.is_in_build_folder(left_out, &path).await?
                && !self.database().is_too_large(&new_blob).await?;
            let list = if is_built { &mut built } else { &mut sources };
            list.push(path.to_string_lossy().into_owned());
        }
        Ok((sources, built))
    }

    async fn is_in_build_folder(&self, commit: &Oid, file: &Path) -> Result<bool> {
        for folder in file.ancestors().skip(1).filter(|folder| has_build_folder_name(folder)) {
            for manifest in MANIFESTS.map(|name| folder.with_file_name(name)) {
                if self.database().has_path(commit, &manifest.to_string_lossy()).await? {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    pub(super) async fn left_out_changes(&self, left_out: &Oid) -> Result<Vec<TreeChange>> {
        let work = self.first_parent(left_out).await?;
        let work = work.with_context(|| format!("{left_out} has no parent"))?;
        self.database().changes(&work, left_out).await
    }
}
