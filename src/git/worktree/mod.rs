//! Creates and removes the linked worktrees in which tasks run, and runs git in them. `workspace` owns them, and
//! `attempt` takes their snapshots.
//!
//! We keep an index of our own beside it and name its git directory outright, so a snapshot holds
//! the files as they are, whatever an agent did to `HEAD`, the index or `.git`.

mod file_marks;
mod file_system;
mod modified_by_check;
mod moved_files;
mod nested_repositories;
mod provisioned_files;
mod reset;
mod sandbox_config;
mod scan;
mod select_files;
mod setup_repository;
mod snapshot;
mod status;
mod stored_files;
#[cfg(test)]
mod tests;
mod turn_files;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeSet;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use anyhow::{Context, Result};

use super::paths::{PathSet, pathspecs};
use super::{GitCommand, MAX_TRIES_BESIDE_GC, ObjectDatabase, Repo, force_remove};
use crate::folders::{create_private_dir, list_folder};
use crate::ids::{Oid, RunId, short_hash};
use file_marks::FileMarks;
use file_system::FileSystemFeatures;
pub use snapshot::Snapshot;
use turn_files::FileTime;

const NAME_PREFIX: &str = "seat-";

/// A linked worktree that we created, and what we know about its untracked files.
pub struct Worktree {
    repo: Repo,
    path: PathBuf,
    git_dir: PathBuf,
    /// Whether line-ending rules or filters may make an untouched file read as changed.
    may_renormalize: Cell<bool>,
    /// Whether git runs under a supervisor. It is false only while git is known to start nothing and to end soon.
    needs_supervisor: Cell<bool>,
    /// The tree that our index holds, if that is known.
    indexed_tree: RefCell<Option<Oid>>,
    file_system: OnceCell<FileSystemFeatures>,
    /// The files and folders that `copy` and `setup` made.
    provisioned: RefCell<PathSet>,
    /// The marks that identify those files after they are renamed or copied.
    marks: RefCell<FileMarks>,
    /// The files of `setup` that may be source code, such as a lock file that nothing ignores.
    editable_setup_files: RefCell<PathSet>,
    /// Whether a turn has moved or edited a provisioned file, so that it must be made again for another task.
    has_altered_provisioned: Cell<bool>,
    /// What was untracked after the last checkout, such as earlier build output.
    untracked_at_checkout: RefCell<PathSet>,
    /// When the current turn began. It is set from the start of a turn until its snapshot.
    turn_started: Cell<Option<FileTime>>,
    /// What the current task wrote and its last snapshot does not hold.
    left_out: RefCell<PathSet>,
    /// Held so that the database's git processes keep running for as long as a worktree exists.
    database: Arc<ObjectDatabase>,
}

impl Worktree {
    /// Creates a new worktree for the run `owner` in `parent`, with no files yet.
    pub async fn add(repo: &Repo, parent: &Path, owner: &RunId, commit: &Oid) -> Result<Self> {
        let claim = || {
            create_private_dir(parent)?;
            let name = format!("{NAME_PREFIX}{:08x}", fastrand::u32(..));
            let worktree = Self::open(repo, &fs_err::canonicalize(parent)?.join(name));
            worktree.claim(owner).map(|()| worktree)
        };
        // Another run removes `parent` when it finds it empty.
        let worktree = claim().or_else(|_| claim()).or_else(|_| claim())?;
        worktree.register(commit).await?;
        Ok(worktree)
    }

    /// Records whose worktree this is, so that it is found after a crash. Fails if it has an owner already.
    fn claim(&self, owner: &RunId) -> io::Result<()> {
        fs_err::File::create_new(self.state_file("owner"))?.write_all(owner.as_str().as_bytes())
    }

    /// Returns whether the worktree is that of `run`. A remnant with no owner becomes the run's.
    pub fn claim_if_unowned(&self, run: &RunId) -> bool {
        match self.claim(run) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                fs::read(self.state_file("owner")).is_ok_and(|it| it == run.as_str().as_bytes())
            }
            _ => true,
        }
    }

    /// Adds the worktree to git's list, which creates its folder.
    async fn register(&self, commit: &Oid) -> Result<()> {
        let repo = &self.repo;
        fs_err::write(
            self.state_file("ignore"),
            [repo.global_ignore_patterns().await?, vec![b'\n']].concat(),
        )?;
        // Look for hooks again, because the configuration may have changed since a daemon started.
        repo.disable_configured_hooks().await?;
        let _registry = repo.lock_worktrees().await?;
        let add = async || {
            let git = repo.git(["worktree", "add", "--quiet", "--detach", "--no-checkout"]);
            git.args([self.path.as_os_str(), commit.as_str().as_ref()]).bytes().await.map(drop)
        };
        // A gc removes the new git directory if it finds that before git has locked it.
        for _ in 1..MAX_TRIES_BESIDE_GC {
            let gc = repo.watch_gc();
            let added = add().await;
            if added.is_ok() || !gc.has_seen_gc() {
                return added;
            }
        }
        add().await
    }

    /// Opens a worktree that was made earlier. Its folder's name is unique, so its git directory has that name too.
    pub fn open(repo: &Repo, path: &Path) -> Self {
        let git_dir =
            repo.common_dir().join("worktrees").join(path.file_name().unwrap_or_default());
        Self {
            repo: repo.clone(),
            path: path.into(),
            git_dir,
            may_renormalize: Cell::new(true),
            needs_supervisor: Cell::new(true),
            indexed_tree: RefCell::default(),
            file_system: OnceCell::new(),
            provisioned: RefCell::default(),
            marks: RefCell::default(),
            editable_setup_files: RefCell::default(),
            has_altered_provisioned: Cell::new(false),
            untracked_at_checkout: RefCell::default(),
            turn_started: Cell::new(None),
            left_out: RefCell::default(),
            database: repo.database(),
        }
    }

    /// Lists the worktrees that were made in `parent`, including those that are partly created or partly removed.
    pub fn list_in(repo: &Repo, parent: &Path) -> Vec<Self> {
        // One whose folder was deleted is known only by its registration.
        let registered = registered_paths(repo).filter_map(|path| {
            (path.parent()?.file_name() == parent.file_name())
                .then(|| Some(parent.join(path.file_name()?)))?
        });
        let mut paths: Vec<_> =
            list_folder(parent).map(|path| path.with_extension("")).chain(registered).collect();
        paths.retain(|path| {
            path.file_name().is_some_and(|name| name.as_bytes().starts_with(NAME_PREFIX.as_bytes()))
        });
        paths.sort();
        paths.dedup();
        paths.iter().map(|path| Self::open(repo, path)).collect()
    }

    /// The folders that hold the repository's linked worktrees, the user's too.
    pub fn registered_parents(repo: &Repo) -> BTreeSet<PathBuf> {
        registered_paths(repo).filter_map(|path| Some(path.parent()?.into())).collect()
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A folder for caches that is removed with the worktree.
    pub fn cache_dir(&self) -> PathBuf {
        self.state_file("caches")
    }

    /// A folder for the homes of Cargo and Go. Its path stays the same from run to run, as Cargo's builds require.
    pub fn tools_dir(&self) -> PathBuf {
        self.state_file("tools")
    }

    /// Whether it exists and belongs to this repository, not to another clone or copy on the same disk.
    pub fn belongs_to_repo(&self) -> bool {
        self.path.is_dir() && !self.belongs_to_another_repo()
    }

    pub fn belongs_to_another_repo(&self) -> bool {
        let link = fs::read_to_string(self.path.join(".git")).unwrap_or_default();
        let owner = Path::new(link.trim_end().trim_start_matches("gitdir: "));
        owner != self.git_dir && owner.file_name() == self.git_dir.file_name() && owner.exists()
    }

    pub fn is_registered(&self) -> bool {
        self.git_dir.is_dir()
    }

    /// From now on, supervises git only if its settings let it start another program: a filter, or
    /// the fetch of a partial clone.
    pub async fn update_needs_supervisor(&self) -> Result<()> {
        let keys = r"^(filter\.|extensions\.partialclone$|remote\..*\.promisor$)";
        let found = self.git(["config", "--get-regexp", keys]).text_or_none().await?;
        self.needs_supervisor.set(found.is_some());
        Ok(())
    }

    /// A hash of the tracked files that `globs` match. It changes whenever one of them does.
    pub async fn fingerprint(&self, globs: &[String]) -> Result<String> {
        if globs.is_empty() {
            return Ok(String::new());
        }
        Ok(short_hash(
            &self.git(["ls-files", "--stage", "-z", "--"]).args(pathspecs(globs)).bytes().await?,
        ))
    }

    /// Renames the worktree's folder so that no clean-up removes it, and returns the new path.
    pub fn move_aside(self) -> io::Result<PathBuf> {
        let kept = self.path.with_file_name(format!("kept-{:08x}", fastrand::u32(..)));
        fs_err::rename(&self.path, &kept).map(|()| kept)
    }

    pub async fn remove(self) -> Result<()> {
        {
            let _registry = self.repo.lock_worktrees().await?;
            force_remove(&self.git_dir)?;
            self.unregister_nested_worktrees()?;
            let _ = fs::remove_dir(self.repo.common_dir().join("worktrees"));
        }
        let paths = [
            self.path.clone(),
            self.cache_dir(),
            self.tools_dir(),
            self.stored_dir(),
            self.state_file("index"),
            self.state_file("index.lock"),
            self.state_file("ignore"),
            self.state_file("provisioned"),
            self.state_file("marks"),
            self.state_file("editable"),
            self.state_file("turn"),
            self.state_file("scratch"),
            self.state_file("scratch.lock"),
            // Until this goes, no other run can take the name.
            self.state_file("owner"),
        ];
        tokio::task::spawn_blocking(move || paths.iter().try_for_each(|path| force_remove(path)))
            .await??;
        Ok(())
    }

    /// Removes a file or folder, and the folders that this leaves empty. Follows no link.
    fn remove_path(&self, path: &Path) -> Result<()> {
        let folders = path.ancestors().skip(1).filter(|folder| !folder.as_os_str().is_empty());
        let folders: Vec<_> = folders.map(|folder| self.path.join(folder)).collect();
        if folders.iter().all(|folder| folder.is_dir() && !folder.is_symlink()) {
            force_remove(&self.path.join(path))
                .with_context(|| format!("cannot remove {}", path.display()))?;
            let _ = folders.iter().try_for_each(fs::remove_dir);
        }
        Ok(())
    }

    pub async fn tracked_files(&self) -> Result<PathSet> {
        Ok(PathSet::parse(&self.git(["ls-files", "-z"]).bytes().await?))
    }

    /// Brings the times in our index up to date, so that git does not take touched files for changed ones.
    pub async fn refresh_index(&self) -> Result<()> {
        self.git(["update-index", "-q", "--refresh"]).output_allowing(&[1]).await.map(drop)
    }

    /// Whether `commit` has a file or folder at `path`.
    pub async fn tracks(&self, commit: &Oid, path: &Path) -> Result<bool> {
        self.database.has_path(commit, &path.to_string_lossy()).await
    }

    fn file_system(&self) -> FileSystemFeatures {
        *self.file_system.get_or_init(|| FileSystemFeatures::probe(&self.state_file("ignore")))
    }

    fn git<const N: usize>(&self, args: [&str; N]) -> GitCommand {
        self.git_with(self.file_system().ignores_case, args)
    }

    /// Like [`Self::git`], for a command that must see a rename which only changes case, on any file system.
    fn case_sensitive_git<const N: usize>(&self, args: [&str; N]) -> GitCommand {
        self.git_with(false, args)
    }

    fn git_with<const N: usize>(&self, ignores_case: bool, args: [&str; N]) -> GitCommand {
        let git = GitCommand::new(&self.path)
            .setting("core.ignoreCase", ignores_case.to_string())
            .setting("core.fileMode", self.file_system().keeps_modes.to_string())
            .setting("core.excludesFile", self.state_file("ignore"))
            // Otherwise git misses an edit that keeps a file's size and time, as `cp -p` can make.
            .setting("core.trustctime", "true")
            .setting("core.checkStat", "default")
            // The only version that `index_file` reads.
            .setting("index.version", "2")
            .env("GIT_DIR", &self.git_dir)
            .env("GIT_COMMON_DIR", self.repo.common_dir())
            .env("GIT_WORK_TREE", &self.path)
            .env("GIT_INDEX_FILE", self.state_file("index"))
            .args(args);
        if self.needs_supervisor.get() { git.supervised() } else { git }
    }

    /// The path of one of the worktree's state files, which lie beside its folder and differ by extension.
    fn state_file(&self, extension: &str) -> PathBuf {
        self.path.with_extension(extension)
    }
}

/// Where git says that the repository's linked worktrees are.
fn registered_paths(repo: &Repo) -> impl Iterator<Item = PathBuf> {
    list_folder(&repo.common_dir().join("worktrees")).filter_map(|git_dir| {
        Some(
            Path::new(fs::read_to_string(git_dir.join("gitdir")).ok()?.trim_end()).parent()?.into(),
        )
    })
}
