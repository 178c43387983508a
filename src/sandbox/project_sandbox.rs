//! Builds the policies of one project: finds the paths that are closed by default, and adds the user's rules.
//! It also locates the project's caches, agent state and learned hosts. Each `WorkspaceFactory` has one.

use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::Result;

use super::agent_state_paths::{self, AgentStatePaths};
use super::state_folder::{
    DAEMONS_FOLDER, LOGINS_FOLDER, PROJECT_LINK, create_link, projects_folder, state_folder,
    worktrees_root,
};
use super::symlinks::{linked_files, real_path, with_real_paths};
use super::{
    Enforcement, LearnedHosts, ProcessRole, SandboxPolicy, SandboxProfile, credentials, home,
    user_variables,
};
use crate::agents::Agent;
use crate::config::{Access, expand_home};
use crate::ids::{AgentName, short_hash};

/// The entries of `/dev` that programs may write to. Opening all of `/dev` would open the disks too.
#[rustfmt::skip]
const WRITABLE_DEVICES: [&str; 16] = [
    "null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts", "shm", "kvm", "dri", "kfd", "dxg", "nvidiactl",
    "nvidia-uvm", "nvidia0",
];

/// What all the sandboxes of one project have in common on this machine.
pub struct ProjectSandbox {
    /// A plan's relative paths start here.
    pub root: PathBuf,
    /// The project's folder in our state folder. It keeps the caches, the agents' state and the learned hosts.
    folder: PathBuf,
    /// Whether processes work in `root` itself. Landlock cannot close a part of such a folder.
    is_shared: bool,
    closed: Vec<PathBuf>,
    /// The state folders of the built-in agents, and those of the configured agents once they are known.
    built_in_agents: AgentStatePaths,
    configured_agents: OnceLock<AgentStatePaths>,
    /// A worker's copy of the repository, which lies in our closed state folder.
    worker_repository: Option<PathBuf>,
    /// Package managers' settings with credentials, which are closed to all but `setup`.
    package_manager_settings: Vec<PathBuf>,
    /// The checkout's files that hold secrets, once git has listed them.
    pub private_files: OnceLock<Vec<PathBuf>>,
    pub learned_hosts: Arc<LearnedHosts>,
}

impl ProjectSandbox {
    /// `identity` is a path that no other project has. `private` holds further paths to close.
    pub fn new(root: &Path, identity: &Path, private: Vec<PathBuf>) -> Result<Self> {
        let (state, user) = (state_folder()?, user_variables());
        let folder = Self::folder_of(identity)?;
        create_link(identity, &folder.join(PROJECT_LINK))?;
        let daemons = fs::read_dir(state.join(DAEMONS_FOLDER)).into_iter().flatten().flatten();
        // With a daemon's token, a process could have any command run outside the sandbox.
        let daemons = daemons.filter_map(|link| link.path().canonicalize().ok());
        let stores = credentials::stores(user);
        let linked: Vec<_> = stores.iter().flat_map(|store| linked_files(store)).collect();
        let worker_repository =
            Some(real_path(identity)).filter(|path| path.starts_with(real_path(&state)));
        let is_shared = identity == root;
        let mut settings = home::files_with_credentials(user);
        if !is_shared {
            // A linked worktree's settings often come from the main checkout.
            let main = identity.parent().filter(|main| identity.ends_with(".git") && *main != root);
            let checkouts = main.into_iter().chain([root]);
            settings
                .package_managers
                .extend(checkouts.flat_map(home::checkout_files_with_credentials));
        }
        let closed = (stores.into_iter().chain(linked))
            .chain(settings.git_settings)
            .chain(daemons.filter(|path| !path.starts_with(root)))
            .chain(private)
            .chain(readable_disks())
            .chain([state, worktrees_root()?]);
        Ok(Self {
            root: root.into(),
            learned_hosts: Arc::new(LearnedHosts::load(folder.join("hosts"))),
            folder,
            worker_repository,
            is_shared,
            closed: with_real_paths(closed),
            built_in_agents: AgentStatePaths::of(agent_state_paths::built_in_folders(user)),
            configured_agents: OnceLock::new(),
            package_manager_settings: with_real_paths(settings.package_managers.into_iter()),
            private_files: OnceLock::new(),
        })
    }

    /// Closes the login and state of each of `agents` to all other processes, wherever its `env` has
    /// moved them. Call it before the first policy, with the agents that take no part too.
    pub fn close_agents_state<'a>(&self, agents: impl IntoIterator<Item = &'a Arc<Agent>>) {
        let folders = agents.into_iter().flat_map(|agent| agent_state_paths::users_folders(agent));
        let mut files = AgentStatePaths::of(folders);
        files.paths.retain(|path| !self.built_in_agents.paths.contains(path));
        let _ = self.configured_agents.set(files);
    }

    pub fn folder_of(identity: &Path) -> Result<PathBuf> {
        let name = short_hash(identity.as_os_str().as_encoded_bytes());
        Ok(projects_folder()?.join(name))
    }

    /// The folders of projects that have been moved or deleted.
    pub fn abandoned_folders() -> Result<Vec<PathBuf>> {
        let folders = fs::read_dir(projects_folder()?).into_iter().flatten().flatten();
        let is_dangling =
            |link: PathBuf| link.is_symlink() && link.try_exists().is_ok_and(|it| !it);
        Ok(folders
            .map(|it| it.path())
            .filter(|folder| is_dangling(folder.join(PROJECT_LINK)))
            .collect())
    }

    /// Makes the sandboxes of every project close `folder`, which holds a daemon's token.
    pub fn register_daemon(folder: &Path) -> Result<()> {
        let name = short_hash(folder.as_os_str().as_encoded_bytes());
        create_link(folder, &state_folder()?.join(DAEMONS_FOLDER).join(name))
    }

    pub fn caches_folder(&self) -> PathBuf {
        self.folder.join("caches")
    }

    /// The folder for the names of the tests that have passed. No confined process can read or write it.
    pub fn passes_folder(&self) -> PathBuf {
        self.folder.join("passes")
    }

    /// The folder for the copies of logins, which the agents of all projects share.
    pub fn logins_folder(&self) -> PathBuf {
        self.folder.ancestors().nth(2).unwrap_or(&self.folder).join(LOGINS_FOLDER)
    }

    pub fn agent_state_folder(&self, agent: &AgentName) -> PathBuf {
        self.folder.join("agents").join(short_hash(agent.as_str().as_bytes()))
    }

    /// Builds the policy for a process in `role`. `plan_access` holds the keys of the plan's `[workspace]`.
    pub fn policy(
        &self,
        role: ProcessRole,
        profile: &SandboxProfile,
        plan_access: &Access,
    ) -> SandboxPolicy {
        let mut access = profile.access.clone();
        access.extend(plan_access);
        let absolute = |path: PathBuf| self.root.join(expand_home(&path.to_string_lossy()));
        for paths in [&mut access.readable, &mut access.unreadable, &mut access.writable] {
            *paths = with_real_paths(paths.drain(..).map(absolute));
        }
        access.readable.extend(self.worker_repository.clone());
        let mut closed = self.closed.clone();
        let agents = || self.configured_agents.get().into_iter().chain([&self.built_in_agents]);
        let can_close = |path: &&PathBuf| !(self.is_shared && path.starts_with(&self.root));
        closed.extend(agents().flat_map(|it| &it.paths).filter(can_close).cloned());
        closed.extend(self.private_files.get().into_iter().flatten().cloned());
        closed.extend(
            self.package_manager_settings.iter().filter(|_| role != ProcessRole::Setup).cloned(),
        );
        access.writable.extend(WRITABLE_DEVICES.map(|device| Path::new("/dev").join(device)));
        let enforcement =
            if profile.confines() { Enforcement::Full } else { Enforcement::VariablesOnly };
        let mut policy = SandboxPolicy::new(role, enforcement, access, &closed);
        let backups = agent_state_paths::find_backups(agents());
        policy.close_backups(backups.iter().filter(can_close).cloned().collect());
        policy
    }
}

/// The block devices that we can read. They are closed, because whoever can read a disk can read every file on it.
fn readable_disks() -> impl Iterator<Item = PathBuf> {
    let devices = fs::read_dir("/dev").into_iter().flatten().flatten();
    devices
        .filter(|device| device.file_type().is_ok_and(|kind| kind.is_block_device()))
        .map(|device| device.path())
        .filter(|disk| rustix::fs::access(disk, rustix::fs::Access::READ_OK).is_ok())
}
