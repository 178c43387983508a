//! What all the sandboxes of one project have in common on this machine.

use std::os::unix::fs::{DirBuilderExt, FileTypeExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::{fs, io};

use anyhow::{Context, Result};

use super::{
    Enforcement, LearnedHosts, Policy, Profile, Role, agent, credentials, home, user_variables,
};
use crate::config::{expand_home, xdg_dir};
use crate::event::{Access, AgentName, digest};

/// In our state folder: a link to the private folder of each daemon that has run here.
const DAEMONS: &str = "daemons";

/// In a project's folder: a link that leads nowhere once the project has gone.
const IDENTITY: &str = "project";

/// What programs write to, without the disks that lie beside it.
#[rustfmt::skip]
const DEVICES: [&str; 16] = [
    "null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts", "shm", "kvm", "dri", "kfd", "dxg", "nvidiactl",
    "nvidia-uvm", "nvidia0",
];

pub struct ProjectSandbox {
    /// A plan's relative paths start here.
    pub root: PathBuf,
    /// Kept from run to run: the caches, the agents' state and the learned hosts.
    folder: PathBuf,
    closed: Vec<PathBuf>,
    /// A worker's copy of the repository, which lies in our closed state folder.
    copy: Option<PathBuf>,
    /// Closed to all but `setup`.
    settings_files: Vec<PathBuf>,
    /// The checkout's files that hold secrets, once git has listed them.
    pub private_files: OnceLock<Vec<PathBuf>>,
    pub hosts: Arc<LearnedHosts>,
}

impl ProjectSandbox {
    /// `identity` is a path that no other project has. `private` is what else to close.
    pub fn new(root: &Path, identity: &Path, private: Vec<PathBuf>) -> Result<Self> {
        let (state, user) = (state_folder()?, user_variables());
        let folder = Self::folder_of(identity)?;
        link(identity, &folder.join(IDENTITY))?;
        let daemons = fs::read_dir(state.join(DAEMONS)).into_iter().flatten().flatten();
        // With a daemon's token, a process could have any command run outside the sandbox.
        let daemons = daemons.filter_map(|link| link.path().canonicalize().ok());
        let stores = credentials::stores(user);
        let linked: Vec<_> = stores.iter().flat_map(|store| linked_files(store)).collect();
        let copy = Some(real_path(identity)).filter(|path| path.starts_with(real_path(&state)));
        let closed = (stores.into_iter().chain(linked))
            .chain(agent::private_paths(user))
            .chain(daemons.filter(|path| !path.starts_with(root)))
            .chain(private)
            .chain(disks())
            .chain([state]);
        Ok(Self {
            root: root.into(),
            hosts: Arc::new(LearnedHosts::load(folder.join("hosts"))),
            folder,
            copy,
            closed: with_real_paths(closed),
            settings_files: with_real_paths(home::settings_files(user).into_iter()),
            private_files: OnceLock::new(),
        })
    }

    pub fn folder_of(identity: &Path) -> Result<PathBuf> {
        let name = digest(identity.as_os_str().as_encoded_bytes());
        Ok(projects_folder()?.join(name))
    }

    /// The folders of projects that have been moved or deleted.
    pub fn abandoned_folders() -> Result<Vec<PathBuf>> {
        let folders = fs::read_dir(projects_folder()?).into_iter().flatten().flatten();
        let has_gone = |link: PathBuf| link.is_symlink() && link.try_exists().is_ok_and(|it| !it);
        Ok(folders.map(|it| it.path()).filter(|folder| has_gone(folder.join(IDENTITY))).collect())
    }

    /// Has the sandboxes of every project close `folder`, which holds a daemon's token.
    pub fn register_daemon(folder: &Path) -> Result<()> {
        let name = digest(folder.as_os_str().as_encoded_bytes());
        link(folder, &state_folder()?.join(DAEMONS).join(name))
    }

    pub fn caches(&self) -> PathBuf {
        self.folder.join("caches")
    }

    /// For the logins that the agents of all projects share.
    pub fn logins(&self) -> PathBuf {
        self.folder.ancestors().nth(2).unwrap_or(&self.folder).join("logins")
    }

    pub fn state_of(&self, agent: &AgentName) -> PathBuf {
        self.folder.join("agents").join(digest(agent.as_str().as_bytes()))
    }

    /// `workspace` holds the plan's keys.
    pub fn policy(&self, role: Role, profile: &Profile, workspace: &Access) -> Policy {
        let mut access = profile.access.clone();
        access.extend(workspace);
        let absolute = |path: PathBuf| self.root.join(expand_home(&path.to_string_lossy()));
        for paths in [&mut access.readable, &mut access.unreadable, &mut access.writable] {
            *paths = with_real_paths(paths.drain(..).map(absolute));
        }
        access.readable.extend(self.copy.clone());
        let mut closed = self.closed.clone();
        closed.extend(self.private_files.get().into_iter().flatten().cloned());
        closed.extend(self.settings_files.iter().filter(|_| role != Role::Setup).cloned());
        access.writable.extend(DEVICES.map(|device| Path::new("/dev").join(device)));
        let enforcement =
            if profile.confines() { Enforcement::Full } else { Enforcement::VariablesOnly };
        Policy::new(role, enforcement, access, &closed)
    }
}

fn link(target: &Path, link: &Path) -> Result<()> {
    let folder =
        link.parent().map(|it| fs::DirBuilder::new().recursive(true).mode(0o700).create(it));
    match folder.transpose().and_then(|_| symlink(target, link)) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        linked => linked.with_context(|| format!("cannot create {}", link.display())),
    }
}

fn projects_folder() -> Result<PathBuf> {
    Ok(real_path(&state_folder()?).join("projects"))
}

fn state_folder() -> Result<PathBuf> {
    let state = xdg_dir("XDG_STATE_HOME", ".local/state");
    Ok(state.context("there is no home folder\nhint: set XDG_STATE_HOME")?.join("orchestrate"))
}

/// Whoever can read a disk can read every file on it.
fn disks() -> impl Iterator<Item = PathBuf> {
    let devices = fs::read_dir("/dev").into_iter().flatten().flatten();
    devices
        .filter(|device| device.file_type().is_ok_and(|kind| kind.is_block_device()))
        .map(|device| device.path())
        .filter(|disk| rustix::fs::access(disk, rustix::fs::Access::READ_OK).is_ok())
}

/// The files that the entries of `store` lead to, as when they are kept in a repository of dotfiles.
fn linked_files(store: &Path) -> Vec<PathBuf> {
    const MAX_ENTRIES: usize = 200;
    let entries = fs::read_dir(store).into_iter().flatten().flatten().take(MAX_ENTRIES);
    let links = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
    links.map(|link| link.path()).filter(|link| link.is_file()).collect()
}

/// A path that is a link stands for itself and for its target, as with a repository of dotfiles.
fn with_real_paths(paths: impl Iterator<Item = PathBuf>) -> Vec<PathBuf> {
    let mut real = Vec::new();
    for path in paths {
        let link = path.parent().zip(path.file_name()).filter(|_| path.is_symlink());
        real.extend(link.map(|(folder, name)| real_path(folder).join(name)));
        let target = real_path(&path);
        // These hold no secret, and so many entries that Landlock would take long to open the rest.
        let is_installed =
            ["/nix/store", "/gnu/store", "/usr"].iter().any(|it| target.starts_with(it));
        real.extend((!is_installed || target == path).then_some(target));
    }
    real.sort();
    real.dedup();
    real
}

/// Resolves the links in as much of `path` as exists.
pub(super) fn real_path(path: &Path) -> PathBuf {
    let resolve = |above: &Path| {
        let rest = path.strip_prefix(above).ok()?.components();
        Some(above.canonicalize().ok()?.components().chain(rest).collect())
    };
    path.ancestors().find_map(resolve).unwrap_or_else(|| path.into())
}
