//! Copies the files of a `setup` from one worktree to another, and finds out whether they can be moved at all.
//!
//! A virtualenv or pnpm's scripts hold the path of their worktree. The names of worktrees have one length and share a
//! folder, so a copy gets its own name in place of the other, and no offset in a file moves.

use std::ffi::{OsStr, OsString};
use std::fs::{File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use aho_corasick::AhoCorasick;
use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use super::setup_files::{Entry, FileStamp, SetupFiles};

/// A larger file that names its worktree is not rewritten, as that takes all of it in memory.
const MAX_REWRITTEN_BYTES: u64 = 16 << 20;

/// What the files of a `setup` say about the place where they were made.
#[derive(Clone, Serialize, Deserialize)]
pub enum Portability {
    /// They can be copied, if these files are rewritten.
    Portable { naming_worktree: Vec<PathBuf> },
    /// A compiled file holds the worktree's path, so they are good only there.
    FixedPath,
}

impl SetupFiles {
    /// Searches the files in the worktree `root` for its name. Returns `None` if one of them names the workspace's
    /// `temp` folder or its `tools`, whose contents do not outlast the run.
    pub fn portability(
        &self,
        root: &Path,
        temp: &Path,
        tools: &Path,
    ) -> io::Result<Option<Portability>> {
        let patterns = [name_of(root), temp.as_os_str().as_bytes(), name_of(tools)];
        let searcher = AhoCorasick::new(patterns).map_err(io::Error::other)?;
        let lasting = AhoCorasick::new(&patterns[1..]).map_err(io::Error::other)?;
        let (mut naming_worktree, mut is_fixed) = (Vec::new(), false);
        for (relative, entry) in &self.0 {
            let path = root.join(relative);
            let names = |searcher: &AhoCorasick| match entry {
                Entry::Folder { .. } => Ok(false),
                Entry::Link { target } => Ok(searcher.is_match(target.as_os_str().as_bytes())),
                Entry::File(_) => {
                    let mut matches = searcher.stream_find_iter(fs_err::File::open(&path)?);
                    matches.next().transpose().map(|found| found.is_some())
                }
            };
            if !names(&searcher)? {
                continue;
            }
            if names(&lasting)? {
                return Ok(None);
            }
            if matches!(entry, Entry::File(_)) {
                is_fixed |= !can_rewrite(&path)?;
                naming_worktree.push(relative.clone());
            }
        }
        Ok(Some(match is_fixed {
            true => Portability::FixedPath,
            false => Portability::Portable { naming_worktree },
        }))
    }

    /// Copies the files from the worktree `from` to `to`, and returns the list of the copies. It fails if one has
    /// changed since the `setup`, so a task may be at work in `from` meanwhile. `naming_worktree` is sorted.
    pub fn copy(&self, from: &Path, to: &Path, naming_worktree: &[PathBuf]) -> io::Result<Self> {
        let renamed = |bytes: &[u8]| replace(bytes, name_of(from), name_of(to));
        let (mut copies, now) = (self.clone(), SystemTime::now());
        for (relative, entry) in &mut copies.0 {
            let copy = to.join(relative);
            // A commit may have put a link where the other worktree has a folder.
            let is_outermost = !self.0.contains_key(relative.parent().unwrap_or(Path::new("")));
            if is_outermost && relative.ancestors().any(|part| to.join(part).is_symlink()) {
                return Err(io::Error::other(format!("{} lies behind a link", copy.display())));
            }
            match entry {
                Entry::Folder { .. } if copy.symlink_metadata().is_ok_and(|it| it.is_dir()) => {}
                Entry::Folder { .. } => fs_err::create_dir(&copy)?,
                Entry::Link { target } => {
                    *target = OsString::from_vec(renamed(target.as_os_str().as_bytes())).into();
                    fs_err::os::unix::fs::symlink(target, &copy)?;
                }
                Entry::File(stamp) => {
                    let rewrite = naming_worktree.binary_search(relative).ok().map(|_| renamed);
                    *stamp = copy_file(&from.join(relative), stamp, &copy, now, rewrite)?;
                }
            }
        }
        // A folder gets its mode last, since that may forbid writing in it.
        for (relative, entry) in copies.0.iter().rev() {
            if let Entry::Folder { mode } = entry {
                fs_err::set_permissions(to.join(relative), Permissions::from_mode(*mode))?;
            }
        }
        Ok(copies)
    }
}

/// Copies a file with its mode, and returns the stamp of the copy.
fn copy_file(
    from: &Path,
    stamp: &FileStamp,
    to: &Path,
    now: SystemTime,
    rewrite: Option<impl Fn(&[u8]) -> Vec<u8>>,
) -> io::Result<FileStamp> {
    // A task may have put anything at this path, such as a pipe or a link to a secret.
    let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits().cast_signed();
    let mut source = File::options().read(true).custom_flags(flags).open(from)?;
    let unchanged = |source: &File| match source.metadata()? {
        metadata if stamp.matches(&metadata) => Ok(metadata),
        _ => Err(io::Error::other(format!("{} has changed", from.display()))),
    };
    unchanged(&source)?;
    let mut copy = File::create_new(to)?;
    match rewrite {
        Some(rewrite) => {
            let mut bytes = Vec::new();
            (&source).take(MAX_REWRITTEN_BYTES).read_to_end(&mut bytes)?;
            copy.write_all(&rewrite(&bytes))?;
        }
        // The kernel shares the blocks of the two files, where the file system can.
        None => _ = io::copy(&mut source, &mut copy)?,
    }
    let metadata = unchanged(&source)?;
    copy.set_permissions(metadata.permissions())?;
    // The copies must be newer than the checkout, or make would make them again. Python's bytecode holds its source's time.
    let is_python = to.extension() == Some(OsStr::new("py"));
    copy.set_modified(if is_python { metadata.modified()? } else { now })?;
    Ok(FileStamp::of(&copy.metadata()?))
}

/// Whether the file is text or Python's bytecode. Other formats may hold a checksum or a signature.
fn can_rewrite(file: &Path) -> io::Result<bool> {
    Ok(fs_err::metadata(file)?.len() <= MAX_REWRITTEN_BYTES
        && (file.extension() == Some(OsStr::new("pyc")) || !fs_err::read(file)?.contains(&0)))
}

fn name_of(path: &Path) -> &[u8] {
    path.file_name().unwrap_or_default().as_bytes()
}

/// `old` and `new` have the same length.
fn replace(bytes: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let mut replaced = bytes.to_vec();
    for start in memchr::memmem::find_iter(bytes, old) {
        replaced[start..start + old.len()].copy_from_slice(new);
    }
    replaced
}
