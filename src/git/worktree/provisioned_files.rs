//! Tracks the provisioned files of a worktree, which are those that `copy` and `setup` made. They survive every reset
//! and enter no snapshot. `workspace` records them.
//!
//! They are listed by name, because any ignore rule of ours can be overruled by a `.gitignore`.

use std::collections::HashSet;
use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::Worktree;
use super::file_marks::FileMark;
use crate::git::force_remove;
use crate::git::generated_files::{is_dependency_folder, is_generated};
use crate::git::paths::{PathSet, ancestors_top_down};
use crate::ids::Oid;

/// How many files get marks, by which they are recognised under another name. Those nearest the top come first.
const MAX_MARKED_COPIES: usize = 1000;
const MAX_MARKED_SETUP_FILES: usize = 10_000;

impl Worktree {
    /// Every file that is not tracked, ignored or not.
    pub async fn untracked_files(&self) -> Result<PathSet> {
        Ok(PathSet::parse(&self.git(["ls-files", "--others", "-z"]).bytes().await?))
    }

    /// All that is not tracked, ignored or not, with a folder in place of its files.
    pub async fn untracked_entries(&self) -> Result<PathSet> {
        let listing = self.case_sensitive_git(["ls-files", "--others", "--directory", "-z"]);
        Ok(PathSet::parse(&listing.bytes().await?))
    }

    /// Forgets which files were provisioned, once they have been removed.
    pub fn forget_provisioned(&self) -> Result<()> {
        self.provisioned.take();
        self.marks.take();
        self.editable_setup_files.take();
        for extension in ["provisioned", "marks", "editable"] {
            force_remove(&self.state_file(extension))?;
        }
        Ok(())
    }

    /// Records the `files` that `copy` brought into a checkout of `commit`.
    pub async fn mark_copied_files(&self, files: &PathSet, commit: &Oid) -> Result<()> {
        let files = self.mark_provisioned(files, commit).await?;
        let files = files.iter().take(MAX_MARKED_COPIES);
        self.add_marks(files.flat_map(|file| FileMark::of_copied_file(&self.path.join(file))))
    }

    /// Records the `files` that `setup` made in a checkout of `commit`.
    pub async fn mark_setup_files(&self, files: &PathSet, commit: &Oid) -> Result<()> {
        // The next reset removes what has replaced a tracked file or folder. What a task later puts there must land.
        let tracked = self.tracked_files().await?;
        let stays = |file: &&PathBuf| !tracked.has_any_in(file) && !tracked.covers(file);
        let files = files.iter().filter(stays).cloned().collect();
        let mut files = self.mark_provisioned(&files, commit).await?;
        files.truncate(MAX_MARKED_SETUP_FILES);
        self.add_marks(
            files.iter().filter_map(|file| FileMark::of_setup_file(&self.path.join(file))),
        )?;
        if files.is_empty() {
            return Ok(());
        }
        let unignored = self.git(["ls-files", "--others", "--exclude-standard", "-z"]);
        let unignored = PathSet::parse(&unignored.bytes().await?);
        files.retain(|file| {
            unignored.contains(file)
                && !ancestors_top_down(file).any(|part| is_generated(&self.path.join(part)))
                && !self.marks.borrow().has_contents_of(&self.path.join(file))
        });
        self.append_state("editable", &files.iter().cloned().collect::<PathSet>().to_bytes())?;
        self.editable_setup_files.borrow_mut().extend(files);
        Ok(())
    }

    /// Whether `path` is a file of `setup` that may be source code, and that this turn has changed.
    pub(super) fn is_edited_setup_file(&self, path: &Path) -> bool {
        self.editable_setup_files.borrow().contains(path)
            && self.is_written_in_turn(path)
            && !self.marks.borrow().has_inode_of(&self.path.join(path))
    }

    /// Those of `files` that are provisioned files under another name, or copies of a file of
    /// `copy`. What `base` holds too is no secret, and does not count.
    pub(super) async fn provisioned_among(
        &self,
        files: impl Iterator<Item = &PathBuf>,
        base: &Oid,
    ) -> Result<PathSet> {
        let (mut found, mut copies) = (PathSet::default(), Vec::new());
        if self.marks.borrow().is_empty() {
            return Ok(found);
        }
        for file in files {
            let (marks, on_disk) = (self.marks.borrow(), self.path.join(file));
            if marks.has_inode_of(&on_disk) {
                self.has_altered_provisioned.set(true);
                found.extend([file.clone()]);
            } else if marks.has_contents_of(&on_disk) {
                copies.push(file.clone());
            }
        }
        if !copies.is_empty() {
            let listing = self.git(["ls-tree", "-r", base.as_str()]).text().await?;
            let public: HashSet<_> =
                listing.lines().filter_map(|line| line.split_whitespace().nth(2)).collect();
            let blobs = self.blobs_of(&copies).await?;
            let secret = copies.into_iter().zip(blobs).filter(|it| !public.contains(it.1.as_str()));
            found.extend(secret.map(|(file, _)| file));
        }
        Ok(found)
    }

    fn add_marks(&self, marks: impl Iterator<Item = FileMark>) -> Result<()> {
        let lines = self.marks.borrow_mut().add(marks);
        self.append_state("marks", lines.as_bytes())
    }

    /// Appends to one of the worktree's state files, which recovery reads after a crash.
    fn append_state(&self, extension: &str, bytes: &[u8]) -> Result<()> {
        let file = OpenOptions::new().create(true).append(true).open(self.state_file(extension));
        file.and_then(|mut file| file.write_all(bytes))
            .context("cannot record the files that `copy` and `setup` made")
    }

    /// Lists `files` as provisioned. A dependency folder that `commit` lacks is listed as a whole,
    /// so that a package which an agent installs there stays out too.
    /// Returns the files outside such folders, those nearest the top first.
    pub async fn mark_provisioned(&self, files: &PathSet, commit: &Oid) -> Result<Vec<PathBuf>> {
        let (mut marked, mut plain_folders) = (PathSet::default(), PathSet::default());
        let mut patterns = Vec::new();
        for file in files.iter() {
            if marked.covers(file) {
                continue;
            }
            let mut entry = file.as_path();
            for folder in ancestors_top_down(file.parent().unwrap_or(Path::new(""))) {
                if plain_folders.contains(folder) {
                    continue;
                }
                if is_dependency_folder(&self.path.join(folder))
                    && !self.tracks(commit, folder).await?
                {
                    // The ignore pattern is only an optimisation: git then does not walk the folder.
                    patterns.extend(ignore_pattern(folder));
                    entry = folder;
                    break;
                }
                plain_folders.extend([PathBuf::from(folder)]);
            }
            marked.extend([PathBuf::from(entry)]);
        }
        self.append_state("provisioned", &marked.to_bytes())?;
        self.append_state("ignore", &patterns)?;
        self.provisioned.borrow_mut().extend(marked.iter().cloned());
        let mut single: Vec<_> = marked.iter().filter(|it| files.contains(it)).cloned().collect();
        single.sort_by_cached_key(|file| file.iter().count());
        Ok(single)
    }

    /// Whether `copy` or `setup` made `path`, or something in it.
    pub fn has_provisioned(&self, path: &Path) -> bool {
        let provisioned = self.provisioned.borrow();
        provisioned.covers(path) || provisioned.has_any_in(path)
    }

    /// Removes the untracked files that are not ignored, provisioned or left out of the task's
    /// snapshot. `entries` are all that is untracked, with a folder in place of its files.
    pub(super) async fn remove_untracked(&self, entries: &PathSet) -> Result<()> {
        let is_kept = |path: &Path| {
            self.provisioned.borrow().covers(path) || self.left_out.borrow().covers(path)
        };
        if entries.iter().all(|entry| is_kept(entry)) {
            return Ok(());
        }
        if self.provisioned.borrow().is_empty() && self.left_out.borrow().is_empty() {
            return self.git(["clean", "-ffdq"]).bytes().await.map(drop);
        }
        let listing =
            self.git(["ls-files", "--others", "--exclude-standard", "-z"]).bytes().await?;
        for path in PathSet::parse(&listing).iter().filter(|path| !is_kept(path)) {
            self.remove_path(path)?;
        }
        for entry in entries.iter().filter(|entry| !is_kept(entry)) {
            // Succeeds only for an empty folder.
            let _ = fs::remove_dir(self.path.join(entry));
        }
        Ok(())
    }
}

fn ignore_pattern(path: &Path) -> Vec<u8> {
    let mut pattern = vec![b'/'];
    for &byte in path.as_os_str().as_bytes() {
        match byte {
            b'\n' | b'\r' => pattern.push(b'?'),
            b'*' | b'?' | b'[' | b'\\' | b' ' => pattern.extend([b'\\', byte]),
            _ => pattern.push(byte),
        }
    }
    pattern.push(b'\n');
    pattern
}
