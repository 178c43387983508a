//! Decides which of a worktree's files go into a snapshot.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::Worktree;
use crate::event::Oid;
use crate::git::generated::{
    MAX_FILE_SIZE, is_byproduct, is_cache_folder, is_compiled, is_dependency_folder,
};
use crate::git::left_out::Refused;
use crate::git::paths::{PathSet, path_from, top_down};
use crate::git::{lossy, nul_separated};

/// An ignored folder in which a turn wrote more files than this is taken to be build output.
const MAX_IGNORED_SOURCES: usize = 1000;

/// How the files differ from our index.
#[derive(Default)]
pub(super) struct Status {
    pub modified: Vec<PathBuf>,
    pub deleted: Vec<PathBuf>,
    /// Files, and the folders of nested repositories.
    pub untracked: Vec<PathBuf>,
    /// Files, and the folders that a rule ignores as a whole.
    pub ignored: Vec<PathBuf>,
}

#[derive(Default)]
pub(super) struct Selection {
    pub add: Vec<PathBuf>,
    pub delete: Vec<PathBuf>,
    pub refused: Vec<Refused>,
    /// What the turn wrote and git ignores, apart from evident build output.
    pub ignored: Vec<PathBuf>,
}

/// What an ignored file is to the task, going by the folders that it lies in.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Source,
    Output,
    Byproduct,
}

/// What a folder with new files in it is.
#[derive(Clone, Copy, PartialEq)]
enum Folder {
    Plain,
    Dependencies,
    Cache,
}

impl Worktree {
    pub(super) async fn status(&self) -> Result<Status> {
        let git = self.case_sensitive_git([
            "status",
            "--porcelain",
            "-z",
            "--no-renames",
            "--untracked-files=all",
            "--ignored=matching",
            "--ignore-submodules=dirty",
        ]);
        let output = git.allowing(&[]).await?;
        let complaint = lossy(&output.stderr);
        ensure!(
            !complaint.contains("could not open directory")
                && !complaint.contains("Permission denied"),
            "cannot save every file: {complaint}"
        );
        let mut status = Status::default();
        for line in nul_separated(&output.stdout) {
            // The first letter compares the index with `HEAD`, which means nothing to us.
            let [_, letter, _, path @ ..] = line else { continue };
            let list = match letter {
                b' ' => continue,
                b'D' => &mut status.deleted,
                b'?' => &mut status.untracked,
                b'!' => &mut status.ignored,
                _ => &mut status.modified,
            };
            list.push(path_from(path));
        }
        let is_unprovisioned = |path: &PathBuf| !self.provisioned.borrow().covers(path);
        status.untracked.retain(is_unprovisioned);
        status.ignored.retain(is_unprovisioned);
        Ok(status)
    }

    pub(super) async fn select(&self, base: &Oid, outputs: &PathSet) -> Result<Selection> {
        let (mut status, refused) = self.status_without_repositories(base).await?;
        let mut selection = Selection { refused, ..Selection::default() };
        self.remove_unignored_leftovers(&mut status)?;
        if self.file_system().ignores_case {
            self.find_case_renames(&mut status).await?;
        }

        let mut folders = HashMap::new();
        let mut changed = status.modified;
        for path in status.untracked {
            match self.generated_folder(&path, base, outputs, &mut folders).await? {
                None => changed.push(path),
                Some((folder, Folder::Dependencies)) => {
                    let refused = Refused::Dependencies(folder.to_string_lossy().into_owned());
                    if !selection.refused.contains(&refused) {
                        selection.refused.push(refused);
                    }
                }
                Some(_) => {}
            }
        }
        for path in changed {
            if !outputs.covers(&path) && self.is_too_large(&path, base).await? {
                selection.refused.push(Refused::TooLarge(path.to_string_lossy().into_owned()));
            } else {
                selection.add.push(path);
            }
        }
        for entry in &status.ignored {
            self.select_ignored(entry, outputs, &mut selection);
        }
        Ok(Selection { delete: status.deleted, ..selection })
    }

    /// Build output from before the turn does not become its work when an ignore rule goes.
    fn remove_unignored_leftovers(&self, status: &mut Status) -> Result<()> {
        let mut changed = status.modified.iter().chain(&status.deleted).chain(&status.untracked);
        if !changed.any(|path| path.ends_with(".gitignore")) {
            return Ok(());
        }
        let (leftovers, new): (Vec<_>, _) =
            status.untracked.drain(..).partition(|path| self.is_leftover(path));
        status.untracked = new;
        // The tag is what shows the turn's own files in that folder to be a cache.
        let mut removable = leftovers.iter().filter(|path| !path.ends_with("CACHEDIR.TAG"));
        removable.try_for_each(|path| self.remove_path(path))
    }

    /// Where case is ignored, a file that was renamed from `a` to `A` still seems to be at `a` too.
    async fn find_case_renames(&self, status: &mut Status) -> Result<()> {
        if status.untracked.is_empty() {
            return Ok(());
        }
        let folded = |path: &Path| path.to_string_lossy().to_lowercase();
        let tracked = PathSet::parse(&self.git(["ls-files", "-z"]).bytes().await?);
        let tracked: HashMap<_, _> = tracked.iter().map(|path| (folded(path), path)).collect();
        status.untracked.retain(|path| match tracked.get(&folded(path)) {
            // The checkout spelled it so, as the project has two folders that differ only in case.
            Some(_) if self.leftovers.borrow().covers(path) => false,
            Some(&old) => {
                status.modified.retain(|modified| modified != old);
                status.deleted.push(old.clone());
                true
            }
            None => true,
        });
        Ok(())
    }

    /// The dependency or cache folder that the new file `path` lies in, unless `base` tracks that
    /// folder or `outputs` asks for it.
    async fn generated_folder<'a>(
        &self,
        path: &'a Path,
        base: &Oid,
        outputs: &PathSet,
        known: &mut HashMap<PathBuf, Folder>,
    ) -> Result<Option<(&'a Path, Folder)>> {
        for part in top_down(path) {
            if !known.contains_key(part) {
                let on_disk = self.path.join(part);
                let mut kind = match () {
                    () if is_dependency_folder(&on_disk) => Folder::Dependencies,
                    () if is_cache_folder(&on_disk) => Folder::Cache,
                    () => Folder::Plain,
                };
                if kind != Folder::Plain && self.tracks(base, part).await? {
                    kind = Folder::Plain;
                }
                known.insert(part.into(), kind);
            }
            let is_output =
                || path.ancestors().any(|it| it.starts_with(part) && outputs.contains(it));
            if known[part] != Folder::Plain && !is_output() {
                return Ok(Some((part, known[part])));
            }
        }
        Ok(None)
    }

    /// Whether `path` would be stored as a blob that cannot be pushed, where `base` has none such.
    async fn is_too_large(&self, path: &Path, base: &Oid) -> Result<bool> {
        if !self.path.join(path).symlink_metadata().is_ok_and(|it| it.len() > MAX_FILE_SIZE) {
            return Ok(false);
        }
        if let Some(earlier) = self.database.entry_at(base, &path.to_string_lossy()).await?
            && self.database.is_too_large(earlier.as_str()).await?
        {
            return Ok(false);
        }
        let filter = self.git(["check-attr", "filter", "--"]).args([path]).text().await?;
        if filter.ends_with(": unspecified") {
            return Ok(true);
        }
        // An attribute alone proves nothing: LFS may not be installed.
        let blob = self.git(["hash-object", "-w", "--"]).args([path]).text().await?;
        self.database.is_too_large(&blob).await
    }

    /// Goes through an ignored file or folder for outputs, and for what may be source code.
    fn select_ignored(&self, entry: &Path, outputs: &PathSet, selection: &mut Selection) {
        let role_of = |path: &Path, inherited| match () {
            () if outputs.contains(path) => Role::Output,
            () if is_byproduct(&self.path.join(path)) => Role::Byproduct,
            () => inherited,
        };
        let role = top_down(entry).fold(Role::Source, |inherited, part| role_of(part, inherited));
        let mut unvisited = vec![(entry.to_owned(), role)];
        let mut sources = Vec::new();
        while let Some((path, role)) = unvisited.pop() {
            let is_wanted = match role {
                Role::Output => true,
                Role::Source => {
                    self.turn_started.get().is_some() && sources.len() <= MAX_IGNORED_SOURCES
                }
                Role::Byproduct => false,
            };
            if !(is_wanted || outputs.has_any_in(&path)) || self.provisioned.borrow().covers(&path)
            {
                continue;
            }
            let on_disk = self.path.join(&path);
            let Ok(kind) = on_disk.symlink_metadata().map(|it| it.file_type()) else { continue };
            if kind.is_dir() {
                let names =
                    fs::read_dir(on_disk).into_iter().flatten().flatten().map(|it| it.file_name());
                let children = names.filter(|name| name != ".git").map(|name| path.join(name));
                unvisited.extend(children.map(|child| {
                    let role = role_of(&child, role);
                    (child, role)
                }));
            } else if is_wanted && (kind.is_file() || kind.is_symlink()) {
                if role == Role::Output {
                    selection.add.push(path);
                } else if !self.is_leftover(&path) && (kind.is_symlink() || !is_compiled(&on_disk))
                {
                    sources.push(path);
                }
            }
        }
        if sources.len() <= MAX_IGNORED_SOURCES {
            selection.ignored.extend(sources);
        }
    }
}
