//! Decides which of a worktree's files go into a snapshot, which are left out, and which are refused.
//! `snapshot` calls it.

use std::collections::{HashMap, VecDeque};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::Worktree;
use super::status::WorktreeStatus;
use crate::git::generated_files::{
    MAX_FILE_SIZE, is_build_folder, is_cache_folder, is_compiled, is_dependency_folder,
    is_generated, is_never_source, is_small_text, looks_like_cache_folder,
};
use crate::git::left_out_files::RefusedPath;
use crate::git::paths::{PathSet, ancestors_top_down};
use crate::ids::Oid;

/// An ignored folder in which a turn wrote more files than this is taken to be build output.
const MAX_IGNORED_SOURCES: usize = 1000;
/// How much of a build folder is searched for source code, from the top down.
const MAX_BUILD_ENTRIES: usize = 500;

/// What a snapshot does with each changed file.
#[derive(Default)]
pub(super) struct FileSelection {
    pub add: Vec<PathBuf>,
    pub delete: Vec<PathBuf>,
    pub refused: Vec<RefusedPath>,
    /// What the turn wrote and may be source code, though it does not land. Most of it is ignored.
    pub ignored: Vec<PathBuf>,
    /// The small text files that the turn wrote in ignored build folders.
    pub built: Vec<PathBuf>,
    /// The changed files of nested clones.
    pub in_clones: Vec<PathBuf>,
    /// Provisioned files under another name. No ref may hold them.
    pub provisioned: PathSet,
    /// See [`WorktreeStatus::may_have_stale_times`].
    pub may_have_stale_times: bool,
}

impl FileSelection {
    /// Removes `paths` from every list of files to store.
    fn exclude(&mut self, paths: &PathSet) {
        for list in [&mut self.add, &mut self.ignored, &mut self.built, &mut self.in_clones] {
            list.retain(|path| !paths.contains(path));
        }
    }
}

pub(super) fn path_string(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

/// The kind of an ignored file, judged by the folders that it lies in.
#[derive(Clone, Copy, PartialEq)]
enum IgnoredKind {
    Source,
    Output,
    Build,
    Generated,
}

/// The kind of a folder that has new files in it.
#[derive(Clone, Copy, PartialEq)]
enum FolderKind {
    Plain,
    Dependencies,
    Cache,
    LikelyCache,
}

impl Worktree {
    pub(super) async fn select_files(
        &self,
        base: &Oid,
        outputs: &PathSet,
    ) -> Result<FileSelection> {
        let mut selection = FileSelection::default();
        let mut status = self.status_without_repositories(base, &mut selection).await?;
        self.remove_exposed_build_output(&mut status)?;
        if self.file_system().ignores_case {
            self.find_case_renames(&mut status).await?;
        }

        let mut folders = HashMap::new();
        let (mut changed, mut excluded) = (status.modified.clone(), Vec::new());
        for path in &status.untracked {
            if self.provisioned.borrow().contains(path) {
                self.has_altered_provisioned.set(true);
                let list = if outputs.covers(path) { &mut changed } else { &mut selection.ignored };
                list.push(path.clone());
                continue;
            }
            match self.generated_folder(path, base, outputs, &mut folders).await? {
                None => changed.push(path.clone()),
                Some((folder, FolderKind::Dependencies)) => {
                    excluded
                        .push((path.clone(), Some(RefusedPath::Dependencies(path_string(folder)))));
                }
                Some((_, FolderKind::LikelyCache)) => selection.ignored.push(path.clone()),
                Some(_) => excluded.push((path.clone(), None)),
            }
        }
        let mut ignored_outputs = HashMap::new();
        for path in changed {
            if !outputs.contains(&path)
                && self.is_too_large(&path, base).await?
                && !self.is_in_ignored_output(&path, outputs, &mut ignored_outputs).await?
            {
                let refused = RefusedPath::TooLarge(path_string(&path));
                excluded.push((path, Some(refused)));
            } else {
                selection.add.push(path);
            }
        }
        for entry in &status.ignored {
            let is_output = outputs.covers(entry)
                && !is_generated(&self.path.join(entry))
                && self.is_in_ignored_output(entry, outputs, &mut ignored_outputs).await?;
            self.select_ignored(entry, is_output, outputs, &mut selection);
        }

        let candidates = excluded.iter().map(|(path, _)| path).chain(&selection.ignored);
        let moved = self.moved_files(base, &status, candidates.chain(&selection.built)).await?;
        selection.exclude(&moved);
        selection.add.extend(moved.iter().cloned());
        excluded.retain(|(path, _)| !moved.contains(path));
        for refused in excluded.into_iter().filter_map(|(_, refused)| refused) {
            if !selection.refused.contains(&refused) {
                selection.refused.push(refused);
            }
        }

        let FileSelection { add, ignored, built, in_clones, .. } = &selection;
        let all = add.iter().chain(ignored).chain(built).chain(in_clones);
        let provisioned = self.provisioned_among(all, base).await?;
        selection.exclude(&provisioned);
        // Refuse only those that were expected to land. Any other provisioned file is left out silently.
        let missed =
            provisioned.iter().filter(|it| outputs.contains(it) || status.modified.contains(it));
        selection.refused.extend(missed.map(|path| RefusedPath::Provisioned(path_string(path))));
        let WorktreeStatus { deleted: delete, may_have_stale_times, .. } = status;
        Ok(FileSelection { delete, provisioned, may_have_stale_times, ..selection })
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
            let found = git.args([Path::new(".").join(output)]).text_or_none().await?;
            known.insert(output.into(), found.is_some());
        }
        Ok(known[output])
    }

    /// Deletes earlier build output that a removed ignore rule has exposed, so that it does not become the turn's work.
    fn remove_exposed_build_output(&self, status: &mut WorktreeStatus) -> Result<()> {
        let mut changed = status.modified.iter().chain(&status.deleted).chain(&status.untracked);
        if !changed.any(|path| path.ends_with(".gitignore")) {
            return Ok(());
        }
        let (earlier_output, new): (Vec<_>, _) =
            status.untracked.drain(..).partition(|path| self.predates_turn(path));
        status.untracked = new;
        // Keep the tag, because it shows that the turn's own files in that folder are a cache.
        let mut removable = earlier_output.iter().filter(|path| !path.ends_with("CACHEDIR.TAG"));
        removable.try_for_each(|path| self.remove_path(path))
    }

    /// Records renames that only change case. Where case is ignored, a file that was renamed from `a` to `A` still
    /// seems to be at `a` too.
    async fn find_case_renames(&self, status: &mut WorktreeStatus) -> Result<()> {
        if status.untracked.is_empty() {
            return Ok(());
        }
        let folded = |path: &Path| path.to_string_lossy().to_lowercase();
        let tracked = PathSet::parse(&self.git(["ls-files", "-z"]).bytes().await?);
        let tracked: HashMap<_, _> = tracked.iter().map(|path| (folded(path), path)).collect();
        status.untracked.retain(|path| match tracked.get(&folded(path)) {
            // The checkout itself used this spelling, as the project has two folders that differ only in case.
            Some(_) if self.untracked_at_checkout.borrow().covers(path) => false,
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
        known: &mut HashMap<PathBuf, FolderKind>,
    ) -> Result<Option<(&'a Path, FolderKind)>> {
        for part in ancestors_top_down(path) {
            if !known.contains_key(part) {
                let on_disk = self.path.join(part);
                let mut kind = match () {
                    () if is_dependency_folder(&on_disk) => FolderKind::Dependencies,
                    () if is_cache_folder(&on_disk) => FolderKind::Cache,
                    () if looks_like_cache_folder(&on_disk) => FolderKind::LikelyCache,
                    () => FolderKind::Plain,
                };
                if kind != FolderKind::Plain && self.tracks(base, part).await? {
                    kind = FolderKind::Plain;
                }
                known.insert(part.into(), kind);
            }
            let is_output =
                || path.ancestors().any(|it| it.starts_with(part) && outputs.contains(it));
            if known[part] != FolderKind::Plain && !is_output() {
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
        selection: &mut FileSelection,
    ) {
        let kind_of = |path: &Path, inherited| match inherited {
            _ if outputs.contains(path) && (is_output || path.starts_with(entry)) => {
                IgnoredKind::Output
            }
            _ if is_never_source(&self.path.join(path)) => IgnoredKind::Generated,
            IgnoredKind::Source if is_build_folder(&self.path.join(path)) => IgnoredKind::Build,
            IgnoredKind::Output if is_build_folder(&self.path.join(path)) => IgnoredKind::Generated,
            inherited => inherited,
        };
        let ignored_kind = ancestors_top_down(entry)
            .fold(IgnoredKind::Source, |inherited, part| kind_of(part, inherited));
        let mut unvisited = VecDeque::from([(entry.to_owned(), ignored_kind)]);
        let (mut sources, mut build_entries) = (Vec::new(), 0);
        while let Some((path, ignored_kind)) = unvisited.pop_front() {
            let is_wanted = match ignored_kind {
                IgnoredKind::Output => true,
                IgnoredKind::Source => {
                    self.turn_started.get().is_some() && sources.len() <= MAX_IGNORED_SOURCES
                }
                IgnoredKind::Build => {
                    build_entries += 1;
                    self.turn_started.get().is_some() && build_entries <= MAX_BUILD_ENTRIES
                }
                IgnoredKind::Generated => false,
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
                    let ignored_kind = kind_of(&child, ignored_kind);
                    (child, ignored_kind)
                }));
            } else if is_wanted && (kind.is_file() || kind.is_symlink()) {
                if ignored_kind == IgnoredKind::Output {
                    selection.add.push(path);
                } else if ignored_kind == IgnoredKind::Build {
                    if !self.predates_turn(&path) && is_small_text(&on_disk) {
                        selection.built.push(path);
                    }
                } else if !self.predates_turn(&path)
                    && (kind.is_symlink() || !is_compiled(&on_disk))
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
