//! The place where a task's commands run: a git worktree, a private temp folder and a port.
//!
//! This module creates and resets worktrees, runs their setup, isolates checks from the user's checkout, and prepares
//! the launch of each command. Every seat of `pool` has a workspace, and `checks` and `merge_queue` make their own.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::sync::OnceCell;

use super::isolation::{CheckoutCache, LastCheck};
use super::launch::Home;
use super::port::Port;
use crate::config::xdg_dir;
use crate::event::{Failure, FailureKind, Oid, RunId, digest};
use crate::git::{self, PrivateSettings, Repo, Worktree};
use crate::sandbox::{HostAnswers, HostLog, ProjectSandbox};

/// The environment variable that tells a process in a workspace the path of its run's socket.
pub const SOCKET_VARIABLE: &str = "ORCHESTRATE_SOCKET";

/// Makes the workspaces of one run, and holds what they share.
#[derive(Clone)]
pub struct Site {
    pub ground: Ground,
    /// The parent of the workspaces' temp folders. Its path is short, because programs put sockets in those.
    pub temp: PathBuf,
    pub sandbox: Arc<ProjectSandbox>,
    pub host_answers: Arc<HostAnswers>,
    private_settings: Arc<OnceCell<Option<PrivateSettings>>>,
    pub(super) checkout_cache: Arc<CheckoutCache>,
}

/// Where the files of a run's workspaces are.
#[derive(Clone)]
pub enum Ground {
    /// Each workspace is a git worktree, in the folder `worktrees`.
    Git { repo: Repo, worktrees: PathBuf },
    /// Every workspace uses this one folder.
    Shared(PathBuf),
}

/// A worktree with its temp folder and port. Nothing exists on disk until the first [`Workspace::check_out`].
pub struct Workplace {
    site: Site,
    pub(super) worktree: Option<Worktree>,
    temp: PathBuf,
    pub(super) port: Port,
    pub(super) contents: Contents,
    /// The private home folders made so far, by the hash of the sandbox policy that each is for.
    pub(super) homes: RefCell<HashMap<String, Home>>,
    /// The hosts that its processes were allowed or refused.
    pub host_log: Arc<HostLog>,
    /// The fingerprint of `setup_when` at the last setup that succeeded.
    pub(super) set_up_for: Option<String>,
    /// The commands of the last setup. The paths that they name in the checkout stay visible to checks.
    pub(super) setup_commands: Vec<String>,
    pub(super) last_check: RefCell<Option<LastCheck>>,
}

/// Whose code a workspace may hold. This decides which hosts and caches its commands get.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Contents {
    AgentsWork,
    /// Nothing that an agent wrote has ever been here.
    UntouchedBase,
}

impl Site {
    pub fn new(ground: Ground, temp: PathBuf) -> Result<Self> {
        let sandbox = match &ground {
            Ground::Git { repo, .. } => {
                ProjectSandbox::new(repo.root(), repo.common_dir(), vec![repo.data_dir()])?
            }
            // Landlock cannot close a part of a folder in which new files must be readable.
            Ground::Shared(folder) => ProjectSandbox::new(folder, folder, Vec::new())?,
        };
        let (host_answers, private_settings, checkout_cache) = Default::default();
        Ok(Self {
            ground,
            temp,
            sandbox: sandbox.into(),
            host_answers,
            private_settings,
            checkout_cache,
        })
    }

    /// Finds the files that the sandbox must close: the checkout's untracked `.env` files, and git's settings if they
    /// hold a credential. It searches only once.
    pub async fn find_private_files(&self) -> Result<Option<&PrivateSettings>> {
        let Some(repo) = self.repo() else { return Ok(None) };
        let find = async || {
            let (mut files, settings) =
                tokio::try_join!(repo.untracked_env_files(), repo.private_settings())?;
            // A linked worktree's `.env` often comes from the main checkout.
            for main in repo.other_checkouts().iter().filter(|it| it.is_main_checkout()) {
                files.extend(main.untracked_env_files().await.unwrap_or_default());
            }
            files.extend(settings.iter().flat_map(|settings| settings.files.clone()));
            let _ = self.sandbox.private_files.set(files);
            anyhow::Ok(settings)
        };
        Ok(self.private_settings.get_or_try_init(find).await?.as_ref())
    }

    /// The folder for a run's worktrees. It is outside the checkout, in a place that the system never clears.
    pub fn worktrees_of(repo: &Repo, run: &RunId) -> Result<PathBuf> {
        let state = xdg_dir("XDG_STATE_HOME", ".local/state");
        let state =
            state.context("there is no home folder for worktrees\nhint: set XDG_STATE_HOME")?;
        let repository = digest(repo.common_dir().as_os_str().as_encoded_bytes());
        Ok(state.join("orchestrate").join(format!("{repository}-{run}")))
    }

    pub fn socket(&self) -> PathBuf {
        self.temp.join("control")
    }

    /// The path of a link to this program, which tasks find on their `PATH`.
    pub fn program(&self) -> PathBuf {
        self.temp.join("bin/orchestrate")
    }

    pub fn link_program(&self) -> std::io::Result<()> {
        fs::create_dir_all(self.temp.join("bin"))?;
        std::os::unix::fs::symlink(crate::process::installed_program()?, self.program())
    }

    pub(super) fn search_path(&self) -> std::ffi::OsString {
        let usual = std::env::var_os("PATH").unwrap_or("/usr/local/bin:/usr/bin:/bin".into());
        let folders = [self.temp.join("bin")].into_iter().chain(std::env::split_paths(&usual));
        std::env::join_paths(folders).unwrap_or(usual)
    }

    pub fn repo(&self) -> Option<&Repo> {
        match &self.ground {
            Ground::Git { repo, .. } => Some(repo),
            Ground::Shared(_) => None,
        }
    }

    pub fn workplace(&self) -> Workplace {
        let temp = self.temp.join(format!("{:06x}", fastrand::u32(..1 << 24)));
        Workplace {
            site: self.clone(),
            worktree: None,
            temp,
            port: Port::reserve(),
            contents: Contents::AgentsWork,
            homes: RefCell::default(),
            host_log: Arc::default(),
            set_up_for: None,
            setup_commands: Vec::new(),
            last_check: RefCell::default(),
        }
    }

    /// Makes a workspace for the user's own code alone. It may reach any host, and the hosts it reaches are learned.
    pub fn untouched_workplace(&self) -> Workplace {
        Workplace { contents: Contents::UntouchedBase, ..self.workplace() }
    }
}

impl Workplace {
    pub fn worktree(&self) -> &Worktree {
        self.worktree.as_ref().expect("a workplace is checked out before it is used")
    }

    pub fn path(&self) -> &Path {
        match &self.site.ground {
            Ground::Git { .. } => self.worktree().path(),
            Ground::Shared(folder) => folder,
        }
    }

    pub fn make_temp(&self) -> Result<()> {
        fs::create_dir_all(&self.temp)
            .with_context(|| format!("cannot create {}", self.temp.display()))
    }

    pub fn is_at(&self, path: &Path) -> bool {
        self.worktree.as_ref().is_some_and(|worktree| worktree.path() == path)
    }

    pub fn temp(&self) -> &Path {
        &self.temp
    }

    pub fn site(&self) -> &Site {
        &self.site
    }

    /// Makes the worktree hold `commit`, and apart from that only ignored files.
    /// Returns true if the worktree is new, so that a process started in the old one must be restarted.
    pub async fn check_out(&mut self, commit: &Oid) -> Result<bool> {
        if let Some(worktree) = &self.worktree {
            match reset(worktree, commit).await {
                Ok(()) => return self.copy_version_files(commit).await.map(|()| false),
                Err(error) => {
                    tracing::warn!("replacing a worktree that cannot be reset: {error:#}")
                }
            }
            self.remove().await?;
        }
        self.make_temp()?;
        let Ground::Git { repo, worktrees } = &self.site.ground else {
            unreachable!("a shared folder has no commits")
        };
        let adding = Worktree::add(repo, worktrees, commit);
        let (worktree, settings) = tokio::join!(adding, self.site.find_private_files());
        let worktree = worktree?;
        settings?.map(|settings| worktree.use_public_settings(settings)).transpose()?;
        worktree.review_settings().await?;
        reset(&worktree, commit).await?;
        worktree.ensure_faithful(commit).await?;
        self.worktree = Some(worktree);
        self.copy_version_files(commit).await?;
        Ok(true)
    }

    /// The failure to report in place of `failure`, if the machine is to blame, as with a full disk.
    pub fn machines_fault(&self, failure: &Failure) -> Option<Failure> {
        // A failed write frees what it had written, so a full disk may still show a little space.
        const MIN_FREE_BYTES: u64 = 1 << 20;
        let is_full = |path: &&Path| {
            let disk = path.ancestors().find_map(|folder| rustix::fs::statvfs(folder).ok());
            disk.is_some_and(|disk| {
                disk.f_blocks > 0 && disk.f_bavail.saturating_mul(disk.f_frsize) < MIN_FREE_BYTES
            })
        };
        let folders: [&Path; 2] = match &self.site.ground {
            Ground::Git { repo, worktrees } => [worktrees, repo.common_dir()],
            Ground::Shared(folder) => [folder, &self.temp],
        };
        let message = |path: &Path| format!("No space left on device at {}", path.display());
        let measured = folders
            .into_iter()
            .find(is_full)
            .map(|path| Failure::new(FailureKind::FullDisk, message(path)));
        measured.or(failure.is_machines_fault().then(|| failure.clone()))
    }

    pub async fn remove(&mut self) -> Result<()> {
        self.set_up_for = None;
        self.homes.take();
        git::remove(&self.temp)?;
        match self.worktree.take() {
            Some(worktree) => worktree.remove().await,
            None => Ok(()),
        }
    }
}

async fn reset(worktree: &Worktree, commit: &Oid) -> Result<()> {
    worktree.check_out(commit).await?;
    worktree.set_head(commit, commit).await
}
