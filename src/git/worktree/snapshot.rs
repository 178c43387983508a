//! Takes a snapshot: stores a worktree's files as a git tree, with no change that the agent did not make.
//! `attempt` calls it after each turn, and `dispatcher` when it recovers from a crash.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::Worktree;
use super::file_marks::FileMarks;
use super::select_files::{FileSelection, path_string};
use crate::git::copy_index::copy_index;
use crate::git::diff::raw_changes;
use crate::git::paths::{PathSet, argument_batches};
use crate::git::{RefusedPath, force_remove, lossy, nul_separated};
use crate::ids::Oid;
use crate::text;

/// Bounds on the left-out files that are kept: the ignored ones, and those too large to land.
const MAX_IGNORED_FILES: usize = 2000;
const MAX_IGNORED_BYTES: u64 = 32 << 20;
const MAX_LARGE_BYTES: u64 = 1 << 30;

/// The saved state of a worktree's files.
pub struct Snapshot {
    pub tree: Oid,
    /// The paths that must not land. Most of them are not in the tree.
    pub refused: Vec<RefusedPath>,
    /// `tree` with the turn's files that do not land but may be work, if there are any.
    pub with_left_out: Option<Oid>,
}

impl Worktree {
    /// Stores the files, which started as those of `base`, as a tree. This ends the turn.
    /// `outputs` are stored even if they are ignored or large.
    pub async fn snapshot(&self, base: &Oid, outputs: &[String]) -> Result<Snapshot> {
        let outputs = outputs.iter().map(PathBuf::from).collect();
        let FileSelection {
            add,
            delete,
            mut refused,
            ignored,
            built,
            in_clones,
            provisioned,
            may_have_stale_times,
        } = self.select_files(base, &outputs).await?;
        let index = self.state_file("index");
        let earlier = self.indexed_tree.take();
        self.update_index(&index, &["--force-remove"], &delete).await?;
        self.add_to_index(&add, may_have_stale_times).await?;
        let unstaged = self.unstage_untouched(base).await?;
        let tree = self.write_tree(earlier, &[add, delete, unstaged].concat()).await?;
        self.indexed_tree.replace(Some(tree.clone()));

        let with_left_out = self.store_left_out([&ignored, &in_clones, &built], &refused).await?;
        if self.turn_started.take().is_some() {
            // `built` stays for the next task, since a build folder with gaps would mislead its tool.
            let refused = refused.iter().map(|refused| PathBuf::from(refused.path()));
            let written = refused.chain(ignored).chain(provisioned.iter().cloned());
            self.left_out.replace(
                written.filter(|it| !self.editable_setup_files.borrow().contains(it)).collect(),
            );
        }
        for broken in self.broken_paths(base, &tree).await? {
            if !refused.contains(&broken) {
                refused.push(broken);
            }
        }
        Ok(Snapshot { tree, refused, with_left_out })
    }

    /// Finds the links and submodules in `tree` that would be broken in any other checkout. Our index holds `tree`.
    async fn broken_paths(&self, base: &Oid, tree: &Oid) -> Result<Vec<RefusedPath>> {
        let changes = self.database.changes(base, tree).await?;
        let worktrees = self.path.parent().unwrap_or(&self.path);
        let links = changes.iter().filter(|change| {
            change.new_mode == "120000"
                && self
                    .path
                    .join(&change.path)
                    .read_link()
                    .is_ok_and(|to| to.starts_with(worktrees))
        });
        let links = links.map(|link| RefusedPath::WorktreeLink(path_string(&link.path)));
        let submodules = self.lost_submodules(base, &changes).await?;
        Ok(links
            .chain(submodules.iter().map(|path| RefusedPath::Submodule(path_string(path))))
            .collect())
    }

    /// Like [`Self::snapshot`], for a worktree whose owner died: only its files are trusted.
    pub async fn recover_snapshot(
        &mut self,
        started_from: &Oid,
        outputs: &[String],
    ) -> Result<Snapshot> {
        self.git_dir = self.repo.common_dir().into();
        self.provisioned.replace(PathSet::read(&self.state_file("provisioned"))?);
        self.editable_setup_files.replace(PathSet::read(&self.state_file("editable"))?);
        self.marks.replace(FileMarks::read(&self.state_file("marks"))?);
        self.forget_snapshot(started_from).await?;
        self.snapshot(started_from, outputs).await
    }

    /// Goes back to the end of the last turn, so that the next snapshot stores every changed file again.
    pub async fn forget_snapshot(&self, started_from: &Oid) -> Result<()> {
        self.reload_turn()?;
        self.indexed_tree.take();
        force_remove(&self.state_file("index"))?;
        force_remove(&self.state_file("index.lock"))?;
        self.git(["read-tree", started_from.as_str()]).bytes().await.map(drop)
    }

    /// Stores `paths` in our index. Unless stale times are refreshed too, a file that was only touched looks changed to a
    /// check's `git diff-index`.
    async fn add_to_index(&self, paths: &[PathBuf], may_have_stale_times: bool) -> Result<()> {
        let index = self.state_file("index");
        if !may_have_stale_times {
            return self.update_index(&index, &["--add"], paths).await;
        }
        // A refresh looks at every file, so only the last git process does it.
        let Some(&last) = argument_batches(paths).last() else { return self.refresh_index().await };
        self.update_index(&index, &["--add"], &paths[..paths.len() - last.len()]).await?;
        self.update_index(&index, &["--add", "-q", "--refresh"], last).await
    }

    async fn update_index(&self, index: &Path, options: &[&str], paths: &[PathBuf]) -> Result<()> {
        for batch in argument_batches(paths) {
            let git = self.case_sensitive_git(["update-index", "--replace", "--remove"]);
            let git = git.args(options).args(["--"]).args(batch).env("GIT_INDEX_FILE", index);
            // Git skips a name that it forbids, such as `.GIT`, and still succeeds.
            let stderr = lossy(&git.output_allowing(&[]).await?.stderr);
            ensure!(!stderr.contains("Ignoring path"), "cannot save every file: {stderr}");
        }
        Ok(())
    }

    /// The tree of our index. If it held the tree `earlier`, only the paths `changed` differ.
    async fn write_tree(&self, earlier: Option<Oid>, changed: &[PathBuf]) -> Result<Oid> {
        // After any error, fall back to `write-tree`: it writes some trees that `hash-object` rejects.
        if let Some(earlier) = earlier
            && let Ok(Some(tree)) =
                self.database.tree_of_index(&self.state_file("index"), &earlier, changed).await
        {
            return Ok(tree);
        }
        self.git(["write-tree"]).oid().await
    }

    /// A copy of our index, for a command that must not change the real one.
    fn scratch_index(&self) -> Result<PathBuf> {
        force_remove(&self.state_file("scratch.lock"))?;
        copy_index(&self.state_file("index"), &self.state_file("scratch"))?;
        Ok(self.state_file("scratch"))
    }

    /// Writes a tree that also has the left-out files. Of the lists of `small` files, the earlier ones have priority.
    async fn store_left_out(
        &self,
        small: [&[PathBuf]; 3],
        refused: &[RefusedPath],
    ) -> Result<Option<Oid>> {
        let large = refused.iter().filter(|refused| matches!(refused, RefusedPath::TooLarge(_)));
        let large: Vec<_> = large.map(|refused| PathBuf::from(refused.path())).collect();
        let (mut budget, mut large_budget) = (MAX_IGNORED_BYTES, MAX_LARGE_BYTES);
        let mut kept = small.map(|files| self.smallest_within(files, &mut budget)).concat();
        kept.truncate(MAX_IGNORED_FILES);
        kept.extend(self.smallest_within(&large, &mut large_budget));
        if kept.is_empty() {
            return Ok(None);
        }
        let index = self.scratch_index()?;
        self.update_index(&index, &["--add"], &kept).await?;
        Ok(Some(self.git(["write-tree"]).env("GIT_INDEX_FILE", index).oid().await?))
    }

    /// As many of `files` as can be read and fit in `budget` bytes, the smallest first. It deducts them from `budget`.
    fn smallest_within(&self, files: &[PathBuf], budget: &mut u64) -> Vec<PathBuf> {
        let sized = files.iter().filter_map(|path| {
            let on_disk = self.path.join(path);
            let metadata = on_disk.symlink_metadata().ok()?;
            let is_readable = metadata.is_symlink() || std::fs::File::open(on_disk).is_ok();
            is_readable.then_some((metadata.len(), path))
        });
        let mut sized: Vec<_> = sized.collect();
        sized.sort();
        let fitting = sized.into_iter().map_while(|(size, path)| {
            *budget = budget.checked_sub(size)?;
            Some(path.clone())
        });
        fitting.collect()
    }

    /// Fails if a checkout of `commit` does not read back the same, as when a filter is broken.
    pub async fn ensure_round_trips(&self, commit: &Oid) -> Result<()> {
        let differences =
            async || self.repo.changed_files(commit, &self.snapshot(commit, &[]).await?.tree).await;
        // Git trusts a file that it has just written, so some of those with a filter are read back.
        let filtered =
            self.git(["ls-files", "-z", "--", ".", ":(exclude,attr:!filter)"]).bytes().await?;
        let sample: Vec<_> = nul_separated(&filtered).take(8).map(OsStr::from_bytes).collect();
        if !sample.is_empty() {
            self.indexed_tree.take();
            self.git(["add", "--renormalize", "--"])
                .args(sample)
                .env("GIT_LITERAL_PATHSPECS", "1")
                .bytes()
                .await?;
        }
        self.may_renormalize.set(false);
        self.may_renormalize.set(!differences().await?.is_empty());
        let changed = if self.may_renormalize.get() { differences().await? } else { Vec::new() };
        ensure!(
            changed.is_empty(),
            "a new worktree differs from its commit in {}\n\
             hint: check the repository's filters and line endings; \
             committing `git add --renormalize .` often fixes this",
            text::format_list(&changed, 5)
        );
        Ok(())
    }

    /// Undoes false changes in the index: a file that was committed before its line-ending rule reads as changed though
    /// nobody touched it. Returns the paths whose entries it has restored.
    pub(super) async fn unstage_untouched(&self, base: &Oid) -> Result<Vec<PathBuf>> {
        let mut unstaged = Vec::new();
        if !self.may_renormalize.get() && !self.path.join(".gitattributes").exists() {
            return Ok(unstaged);
        }
        let staged = self.git([
            "diff-index",
            "--cached",
            "-z",
            "--raw",
            "--no-renames",
            "--diff-filter=M",
            base.as_str(),
        ]);
        let mut changes = raw_changes(staged).await?;
        changes.retain(|change| {
            change.old_mode == change.new_mode && change.old_mode.starts_with("100")
        });
        for batch in changes.chunks(200) {
            let hashes = self
                .git(["hash-object", "--no-filters", "--"])
                .args(batch.iter().map(|change| &change.path))
                .text()
                .await?;
            for (change, _) in batch
                .iter()
                .zip(hashes.lines())
                .filter(|(change, on_disk)| change.old_blob == *on_disk)
            {
                // Any other difference is the sign of a broken filter.
                let diff = self.git([
                    "diff",
                    "--quiet",
                    "--ignore-cr-at-eol",
                    "--no-ext-diff",
                    "--no-textconv",
                ]);
                if diff.args([&change.old_blob, &change.new_blob]).text_or_none().await?.is_none() {
                    continue;
                }
                self.git(["update-index", "--cacheinfo", &change.old_mode, &change.old_blob])
                    .args([&change.path])
                    .bytes()
                    .await?;
                unstaged.push(change.path.clone());
            }
        }
        Ok(unstaged)
    }
}
