//! The files that `copy` and `setup` made. They survive every reset and enter no snapshot.
//!
//! They are listed by name, because any ignore rule of ours can be overruled by a `.gitignore`.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::Worktree;
use crate::event::Oid;
use crate::git::generated::is_dependency_folder;
use crate::git::paths::{PathSet, top_down};

impl Worktree {
    /// Every file that is not tracked, ignored or not.
    pub async fn untracked_files(&self) -> Result<PathSet> {
        Ok(PathSet::parse(&self.git(["ls-files", "--others", "-z"]).bytes().await?))
    }

    /// Lists `files` as provisioned. A dependency folder that `commit` lacks is listed as a whole,
    /// so that a package which an agent installs there stays out too.
    pub async fn mark_provisioned(&self, files: &PathSet, commit: &Oid) -> Result<()> {
        let (mut marked, mut plain_folders) = (PathSet::default(), PathSet::default());
        let mut patterns = Vec::new();
        for file in files.iter() {
            if marked.covers(file) {
                continue;
            }
            let mut entry = file.as_path();
            for folder in top_down(file.parent().unwrap_or(Path::new(""))) {
                if plain_folders.contains(folder) {
                    continue;
                }
                if is_dependency_folder(&self.path.join(folder))
                    && !self.tracks(commit, folder).await?
                {
                    // This only spares git the walk through it.
                    patterns.extend(ignore_pattern(folder));
                    entry = folder;
                    break;
                }
                plain_folders.extend([PathBuf::from(folder)]);
            }
            marked.extend([PathBuf::from(entry)]);
        }
        let append = |extension, bytes: &[u8]| {
            OpenOptions::new()
                .create(true)
                .append(true)
                .open(self.beside(extension))?
                .write_all(bytes)
        };
        append("provisioned", &marked.to_bytes())
            .and_then(|()| append("ignore", &patterns))
            .context("cannot record the files that `copy` and `setup` made")?;
        self.provisioned.borrow_mut().extend(marked.iter().cloned());
        Ok(())
    }

    /// Whether `copy` or `setup` made `path`, or something in it.
    pub fn has_provisioned(&self, path: &Path) -> bool {
        let provisioned = self.provisioned.borrow();
        provisioned.covers(path) || provisioned.has_any_in(path)
    }

    /// Removes the untracked files that are not ignored, provisioned or left out of the task's
    /// snapshot. `entries` are all that is untracked, with a folder in place of its files.
    pub(super) async fn remove_strays(&self, entries: &PathSet) -> Result<()> {
        let is_spared = |path: &Path| {
            self.provisioned.borrow().covers(path) || self.left_out.borrow().covers(path)
        };
        if entries.iter().all(|entry| is_spared(entry)) {
            return Ok(());
        }
        if self.provisioned.borrow().is_empty() && self.left_out.borrow().is_empty() {
            return self.git(["clean", "-ffdq"]).bytes().await.map(drop);
        }
        let listing =
            self.git(["ls-files", "--others", "--exclude-standard", "-z"]).bytes().await?;
        for stray in PathSet::parse(&listing).iter().filter(|path| !is_spared(path)) {
            self.remove_path(stray)?;
        }
        for entry in entries.iter().filter(|entry| !is_spared(entry)) {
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
