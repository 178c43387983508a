//! Stores a worktree's files as they are, and nothing that its agent did not change.

use std::ffi::OsStr;
use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Result, ensure};

use super::Worktree;
use crate::event::{Oid, text};
use crate::git::diff::raw_changes;
use crate::git::{lossy, nul_separated, remove};

impl Worktree {
    /// Stores the files, which started as those of `base`, as a tree.
    pub async fn snapshot(&self, base: &Oid) -> Result<Oid> {
        self.indexed.take();
        loop {
            let added = self.git(["add", "--all"]).allowing(&[]).await;
            let complaint =
                added.as_ref().map_or_else(ToString::to_string, |output| lossy(&output.stderr));
            ensure!(
                !complaint.contains("could not open directory"),
                "cannot save every file: {complaint}"
            );
            let saw_repository = ["embedded git repository", "does not have a commit checked out"];
            if !saw_repository.iter().any(|sign| complaint.contains(sign))
                || !self.flatten_repositories().await?
            {
                added?;
                self.unstage_untouched(base).await?;
                let tree = self.git(["write-tree"]).oid().await?;
                self.indexed.replace(Some(tree.clone()));
                return Ok(tree);
            }
        }
    }

    /// Like [`Self::snapshot`], for a worktree whose owner died: only its files are trusted.
    pub async fn salvage(&mut self, started_from: &Oid) -> Result<Oid> {
        self.git_dir = self.repo.common_dir().into();
        remove(&self.beside("index"))?;
        remove(&self.beside("index.lock"))?;
        self.git(["read-tree", started_from.as_str()]).bytes().await?;
        self.snapshot(started_from).await
    }

    /// Fails if a checkout of `commit` does not read back the same, as when a filter is broken.
    pub async fn ensure_faithful(&self, commit: &Oid) -> Result<()> {
        let differences =
            async || self.repo.changed_files(commit, &self.snapshot(commit).await?).await;
        // Git trusts a file that it has just written, so some of those with a filter are read back.
        let filtered =
            self.git(["ls-files", "-z", "--", ".", ":(exclude,attr:!filter)"]).bytes().await?;
        let sample: Vec<_> = nul_separated(&filtered).take(8).map(OsStr::from_bytes).collect();
        if !sample.is_empty() {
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
             committing `git add --renormalize .` often mends this",
            text::list(&changed, 5)
        );
        Ok(())
    }

    /// Keeps the files that are now untracked out of every snapshot, and through every reset.
    pub async fn ignore_untracked(&self) -> Result<()> {
        let untracked = || self.git(["ls-files", "--others", "--exclude-standard", "-z"]);
        // By name while they are few, so that an agent's new file in the same folder still counts.
        let mut listing = untracked().bytes().await?;
        if nul_separated(&listing).count() > 200 {
            listing = untracked().args(["--directory"]).bytes().await?;
        }
        let patterns: Vec<u8> = nul_separated(&listing).flat_map(ignore_pattern).collect();
        Ok(OpenOptions::new().append(true).open(self.beside("ignore"))?.write_all(&patterns)?)
    }

    /// A file that was committed before its line-ending rule reads as changed though nobody touched it.
    async fn unstage_untouched(&self, base: &Oid) -> Result<()> {
        if !self.may_renormalize.get() && !self.path.join(".gitattributes").exists() {
            return Ok(());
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
        for some in changes.chunks(200) {
            let hashes = self
                .git(["hash-object", "--no-filters", "--"])
                .args(some.iter().map(|change| &change.path))
                .text()
                .await?;
            for (change, _) in some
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
                if diff.args([&change.old_blob, &change.new_blob]).text_if_any().await?.is_none() {
                    continue;
                }
                self.git(["update-index", "--cacheinfo", &change.old_mode, &change.old_blob])
                    .args([&change.path])
                    .bytes()
                    .await?;
            }
        }
        Ok(())
    }
}

fn ignore_pattern(path: &[u8]) -> Vec<u8> {
    let mut pattern = vec![b'/'];
    for &byte in path {
        match byte {
            b'\n' | b'\r' => pattern.push(b'?'),
            b'*' | b'?' | b'[' | b'\\' | b' ' => pattern.extend([b'\\', byte]),
            _ => pattern.push(byte),
        }
    }
    pattern.push(b'\n');
    pattern
}
