//! Decides which of a worktree's files go into a snapshot, which are left out, and which are refused.
//! `snapshot` calls it.

use std::collections::{HashMap, VecDeque};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::Worktree;
use crate::event::Oid;
use crate::git::generated::{
    MAX_FILE_SIZE, is_build_folder, is_byproduct, is_cache_folder, is_compiled,
    is_dependency_folder, is_like_cache_folder, is_never_source, is_small_text,
};
use crate::git::left_out::Refused;
use crate::git::paths::{PathSet, path_from, top_down};
use crate::git::{lossy, nul_separated};

/// An ignored folder in which a turn wrote more files than this is taken to be build output.
const MAX_IGNORED_SOURCES: usize = 1000;
/// How much of a build folder is searched for source code, from the top down.
const MAX_BUILD_ENTRIES: usize = 500;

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

/// What a snapshot does with each changed file.
#[derive(Default)]
pub(super) struct Selection {
    pub add: Vec<PathBuf>,
    pub delete: Vec<PathBuf>,
    pub refused: Vec<Refused>,
    /// What the turn wrote and may be source code, though it does not land. Most of it is ignored.
    pub ignored: Vec<PathBuf>,
    /// The small text files that the turn wrote in ignored build folders.
    pub built: Vec<PathBuf>,
    /// The changed files of nested clones.
    pub in_clones: Vec<PathBuf>,
    /// Provisioned files under another name. No ref may hold them.
    pub provisioned: PathSet,
}

impl Selection {
    /// Removes `paths` from every list of files to store.
    fn forget(&mut self, paths: &PathSet) {
        for list in [&mut self.add, &mut self.ignored, &mut self.built, &mut self.in_clones] {
            list.retain(|path| !paths.contains(path));
        }
    }
}

pub(super) fn name(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

/// The kind of an ignored file, judged by the folders that it lies in.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Source,
    Output,
    Build,
    Byproduct,
}

/// The kind of a folder that has new files in it.
#[derive(Clone, Copy, PartialEq)]
enum Folder {
    Plain,
    Dependencies,
    Cache,
    LikelyCache,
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
        status.untracked.retain(|path| is_unprovisioned(path) || self.is_edited_setup_file(path));
        status.ignored.retain(is_unprovisioned);
        Ok(status)
    }

    pub(super) async fn select(&self, base: &Oid, outputs: &PathSet) -> Result<Selection> {
        let mut selection = Selection::default();
        let mut status = self.status_without_repositories(base, &mut selection).await?;
        self.remove_unignored_leftovers(&mut status)?;
        if self.file_system().ignores_case {
            self.find_case_renames(&mut status).await?;
        }

        let mut folders = HashMap::new();
        let (mut changed, mut held_back) = (status.modified.clone(), Vec::new());
        for path in &status.untracked {
            if self.provisioned.borrow().contains(path) {
                self.has_altered_provisioned.set(true);
                let list = if outputs.covers(path) { &mut changed } else { &mut selection.ignored };
                list.push(path.clone());
                continue;
            }
            match self.generated_folder(path, base, outputs, &mut folders).await? {
                None => changed.push(path.clone()),
                Some((folder, Folder::Dependencies)) => {
                    held_back.push((path.clone(), Some(Refused::Dependencies(name(folder)))));
                }
                Some((_, Folder::LikelyCache)) => selection.ignored.push(path.clone()),
                Some(_) => held_back.push((path.clone(), None)),
            }
        }
        let mut ignored_outputs = HashMap::new();
        for path in changed {
            if !outputs.contains(&path)
                && self.is_too_large(&path, base).await?
                && !self.is_in_ignored_output(&path, outputs, &mut ignored_outputs).await?
            {
                let refused = Refused::TooLarge(name(&path));
                held_back.push((path, Some(refused)));
            } else {
                selection.add.push(path);
            }
        }
        for entry in &status.ignored {
            let is_output = outputs.covers(entry)
                && !is_byproduct(&self.path.join(entry))
                && self.is_in_ignored_output(entry, outputs, &mut ignored_outputs).await?;
            self.select_ignored(entry, is_output, outputs, &mut selection);
        }

        let candidates = held_back.iter().map(|(path, _)| path).chain(&selection.ignored);
        let moved = self.moved_files(base, &status, candidates.chain(&selection.built)).await?;
        selection.forget(&moved);
        selection.add.extend(moved.iter().cloned());
        held_back.retain(|(path, _)| !moved.contains(path));
        for refused in held_back.into_iter().filter_map(|(_, refused)| refused) {
            if !selection.refused.contains(&refused) {
                selection.refused.push(refused);
            }
        }

        let Selection { add, ignored, built, in_clones, .. } = &selection;
        let all = add.iter().chain(ignored).chain(built).chain(in_clones);
        let provisioned = self.provisioned_among(all, base).await?;
        selection.forget(&provisioned);
        // Refuse only those that were expected to land. Any other provisioned file is left out silently.
        let missed =
            provisioned.iter().filter(|it| outputs.contains(it) || status.modified.contains(it));
        selection.refused.extend(missed.map(|path| Refused::Provisioned(name(path))));
        Ok(Selection { delete: status.deleted, provisioned, ..selection })
    }

    /// Whether `path` lies in a folder of `outputs` that an ignore rule matches as a whole.
    async fn is_in_ignored_output(
        &self,
        path: &Path,
        outputs: &PathSet,
        known: &mut HashMap<PathBuf, bool>,
    ) -> Result<bool> {
        let Some(output) = path.ancestors().skip(1).find(|it| outputs.contains(it)) else {
            return Ok(false);
        };
        if !known.contains_key(output) {
            let git = self.git(["check-ignore", "--quiet", "--no-index", "--"]);
            // The `./` keeps git from reading a name that starts with a colon as pathspec magic.
            let found = git.args([Path::new(".").join(output)]).text_if_any().await?;
            known.insert(output.into(), found.is_some());
        }
        Ok(known[output])
    }

    /// Deletes earlier build output that a removed ignore rule has exposed, so that it does not become the turn's work.
    fn remove_unignored_leftovers(&self, status: &mut Status) -> Result<()> {
        let mut changed = status.modified.iter().chain(&status.deleted).chain(&status.untracked);
        if !changed.any(|path| path.ends_with(".gitignore")) {
            return Ok(());
        }
        let (leftovers, new): (Vec<_>, _) =
            status.untracked.drain(..).partition(|path| self.is_leftover(path));
        status.untracked = new;
        // Keep the tag, because it shows that the turn's own files in that folder are a cache.
        let mut removable = leftovers.iter().filter(|path| !path.ends_with("CACHEDIR.TAG"));
        removable.try_for_each(|path| self.remove_path(path))
    }

    /// Records renames that only change case. Where case is ignored, a file that was renamed from `a` to `A` still
    /// seems to be at `a` too.
    async fn find_case_renames(&self, status: &mut Status) -> Result<()> {
        if status.untracked.is_empty() {
            return Ok(());
        }
        let folded = |path: &Path| path.to_string_lossy().to_lowercase();
        let tracked = PathSet::parse(&self.git(["ls-files", "-z"]).bytes().await?);
        let tracked: HashMap<_, _> = tracked.iter().map(|path| (folded(path), path)).collect();
        status.untracked.retain(|path| match tracked.get(&folded(path)) {
            // The checkout itself used this spelling, as the project has two folders that differ only in case.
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
                    () if is_like_cache_folder(&on_disk) => Folder::LikelyCache,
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

    /// Whether `path` would be stored as a blob that is too large to push, unless it already is one in `base`.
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
        // A filter attribute does not prove that the blob is small, because LFS may not be installed.
        let blob = self.git(["hash-object", "-w", "--"]).args([path]).text().await?;
        self.database.is_too_large(&blob).await
    }

    /// Goes through an ignored file or folder for outputs, and for what may be source code.
    /// `is_output` says that it lies in an ignored folder of `outputs`.
    fn select_ignored(
        &self,
        entry: &Path,
        is_output: bool,
        outputs: &PathSet,
        selection: &mut Selection,
    ) {
        let role_of = |path: &Path, inherited| match inherited {
            _ if outputs.contains(path) && (is_output || path.starts_with(entry)) => Role::Output,
            _ if is_never_source(&self.path.join(path)) => Role::Byproduct,
            Role::Source if is_build_folder(&self.path.join(path)) => Role::Build,
            Role::Output if is_build_folder(&self.path.join(path)) => Role::Byproduct,
            inherited => inherited,
        };
        let role = top_down(entry).fold(Role::Source, |inherited, part| role_of(part, inherited));
        let mut unvisited = VecDeque::from([(entry.to_owned(), role)]);
        let (mut sources, mut build_entries) = (Vec::new(), 0);
        while let Some((path, role)) = unvisited.pop_front() {
            let is_wanted = match role {
                Role::Output => true,
                Role::Source => {
                    self.turn_started.get().is_some() && sources.len() <= MAX_IGNORED_SOURCES
                }
                Role::Build => {
                    build_entries += 1;
                    self.turn_started.get().is_some() && build_entries <= MAX_BUILD_ENTRIES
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
                } else if role == Role::Build {
                    if !self.is_leftover(&path) && is_small_text(&on_disk) {
                        selection.built.push(path);
                    }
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
