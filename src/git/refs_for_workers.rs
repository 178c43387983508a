//! Copies a repository's branches, tags and ignore patterns to a worker's cache, so that a task sees the same ones on
//! either machine. `cluster` reads them on the run's machine and installs them on the worker.

use std::collections::BTreeMap;
use std::fs;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Repo, lossy};
use crate::ids::Oid;

const NAMESPACES: [&str; 3] = ["refs/heads", "refs/remotes", "refs/tags"];
const MAX_REFS_OPTION: &str = "--count=10000";

#[derive(Serialize, Deserialize)]
pub struct RefsAndIgnores {
    pub refs: BTreeMap<String, Oid>,
    /// The ignore patterns that are in no `.gitignore`: the user's global ones, and those of `info/exclude`.
    ignores: String,
}

impl Repo {
    /// Collects the ignore patterns, and the branches and tags that `commit` reaches. Of too many, it keeps the newest.
    pub async fn refs_and_ignores(&self, commit: &Oid) -> Result<RefsAndIgnores> {
        let merged = format!("--merged={commit}");
        let format = "--format=%(refname) %(objectname)";
        let listing =
            self.git(["for-each-ref", "--sort=-creatordate", MAX_REFS_OPTION, &merged, format]);
        let listing = listing.args(NAMESPACES).text().await?;
        let refs = listing.lines().filter_map(|line| line.split_once(' '));
        let refs = refs.filter(|(name, _)| !is_run_branch(name));
        let excludes = fs::read(self.common_dir().join("info/exclude")).unwrap_or_default();
        Ok(RefsAndIgnores {
            refs: refs.map(|(name, oid)| (name.into(), Oid::new(oid))).collect(),
            ignores: format!(
                "{}\n{}",
                lossy(&self.global_ignore_patterns().await?),
                lossy(&excludes)
            ),
        })
    }

    /// Installs the refs and ignore patterns in place of any earlier ones. If those are `still_in_use`, it deletes only
    /// the earlier refs whose names conflict with new ones.
    pub async fn install_refs_and_ignores(
        &self,
        RefsAndIgnores { refs, ignores }: &RefsAndIgnores,
        still_in_use: bool,
    ) -> Result<()> {
        let info = self.common_dir().join("info");
        fs_err::create_dir_all(&info)?;
        fs_err::write(info.join("exclude.draft"), ignores)?;
        fs_err::rename(info.join("exclude.draft"), info.join("exclude"))?;
        let earlier =
            self.git(["for-each-ref", "--format=%(refname)"]).args(NAMESPACES).text().await?;
        let stale =
            earlier.lines().filter(|name| !refs.contains_key(*name) && !is_run_branch(name));
        let conflicts_with_new_ref =
            |old: &&str| refs.keys().any(|new| is_under(old, new) || is_under(new, old));
        let stale = stale.filter(|name| !still_in_use || conflicts_with_new_ref(name));
        let deletions: String = stale.map(|name| format!("delete {name}\0\0")).collect();
        let updates = refs.iter().map(|(name, oid)| format!("update {name}\0{oid}\0\0")).collect();
        // These are two transactions, because `a` must be deleted before `a/b` can be created.
        for commands in [deletions, updates].into_iter().filter(|commands| !commands.is_empty()) {
            self.git(["update-ref", "--no-deref", "--stdin", "-z"]).input(commands).bytes().await?;
        }
        Ok(())
    }
}

/// Whether `name` is a run's or a task's branch. Those are not copied, because each lease sets its own run's branch.
fn is_run_branch(name: &str) -> bool {
    name.starts_with("refs/heads/orchestrate/") || name.starts_with("refs/heads/orchestrate-task/")
}

fn is_under(name: &str, folder: &str) -> bool {
    name.strip_prefix(folder).is_some_and(|rest| rest.starts_with('/'))
}
