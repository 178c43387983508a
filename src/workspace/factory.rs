//! What all the workspaces of a run share: the repository, the temp folder, the socket and the project's sandbox.
//! `runner` makes one for each run, and a worker makes one for each run that it serves.

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use anyhow::Result;
use tokio::sync::OnceCell;

use super::check_limit::CheckLimit;
use super::isolation::CheckoutCache;
use super::warm::WarmWorkspaces;
use crate::git::{ConfigWithCredentials, Repo};
use crate::ids::{RunId, short_hash};
use crate::sandbox::{HostAnswers, ProjectSandbox, worktrees_root};

/// The environment variable that tells a process in a workspace the path of its run's socket.
pub const SOCKET_VARIABLE: &str = "ORCHESTRATE_SOCKET";

/// Makes the workspaces of one run, and holds what they share.
#[derive(Clone)]
pub struct WorkspaceFactory {
    pub location: WorkspaceLocation,
    /// The parent of the workspaces' temp folders. Its path is short, because programs put sockets in those.
    pub temp: PathBuf,
    pub sandbox: Arc<ProjectSandbox>,
    pub host_answers: Arc<HostAnswers>,
    /// `None` if each workspace starts empty, and none is kept.
    pub warm: Option<Rc<WarmWorkspaces>>,
    pub check_limit: CheckLimit,
    git_config_with_credentials: Arc<OnceCell<Option<ConfigWithCredentials>>>,
    pub(super) checkout_cache: Arc<CheckoutCache>,
}

/// Where the files of a run's workspaces are.
#[derive(Clone)]
pub enum WorkspaceLocation {
    /// Each workspace is a git worktree of the run `owner`, in the folder `worktrees`.
    Git { repo: Repo, worktrees: PathBuf, owner: RunId },
    /// Every workspace uses this one folder.
    SharedFolder(PathBuf),
}

impl WorkspaceFactory {
    pub fn new(location: WorkspaceLocation, temp: PathBuf) -> Result<Self> {
        let sandbox = match &location {
            WorkspaceLocation::Git { repo, .. } => {
                ProjectSandbox::new(repo.root(), repo.common_dir(), vec![repo.data_dir()])?
            }
            // Landlock cannot close a part of a folder in which new files must be readable.
            WorkspaceLocation::SharedFolder(folder) => {
                ProjectSandbox::new(folder, folder, Vec::new())?
            }
        };
        let (host_answers, git_config_with_credentials, checkout_cache) = Default::default();
        Ok(Self {
            location,
            temp,
            sandbox: sandbox.into(),
            host_answers,
            warm: None,
            check_limit: CheckLimit::new(None),
            git_config_with_credentials,
            checkout_cache,
        })
    }

    /// Finds the files that the sandbox must close: the checkout's untracked `.env` files, and git's settings if they
    /// hold a credential. It searches only once.
    pub async fn find_private_files(&self) -> Result<Option<&ConfigWithCredentials>> {
        let Some(repo) = self.repo() else { return Ok(None) };
        let find = async || {
            let (mut files, settings) =
                tokio::try_join!(repo.untracked_env_files(), repo.config_with_credentials())?;
            // A linked worktree's `.env` often comes from the main checkout.
            for main in repo.other_checkouts().iter().filter(|it| it.is_main_checkout()) {
                files.extend(main.untracked_env_files().await.unwrap_or_default());
            }
            files.extend(settings.iter().flat_map(|settings| settings.files.clone()));
            let _ = self.sandbox.private_files.set(files);
            anyhow::Ok(settings)
        };
        Ok(self.git_config_with_credentials.get_or_try_init(find).await?.as_ref())
    }

    /// The folder for the worktrees of a repository's runs. It has the name of the project's sandbox folder.
    pub fn worktrees_folder(repo: &Repo) -> Result<PathBuf> {
        Ok(worktrees_root()?.join(short_hash(repo.common_dir().as_os_str().as_encoded_bytes())))
    }

    /// A new folder for worktrees that no run's clean-up must touch.
    pub fn temporary_worktrees_folder(repo: &Repo) -> Result<PathBuf> {
        Ok(Self::worktrees_folder(repo)?.join(format!("temp-{:08x}", fastrand::u32(..))))
    }

    /// Whether `folder` is the [`Self::worktrees_folder`] of a repository at any path, or the folder in which version
    /// 0.1.0 kept the worktrees of `run`.
    pub fn may_hold_worktrees_of(folder: &Path, run: &RunId) -> bool {
        let name_of = |path: &Path| Some(path.file_name()?.to_str()?.to_owned());
        let Some((parent, name)) = folder.parent().and_then(name_of).zip(name_of(folder)) else {
            return false;
        };
        let (repository, id) = name.split_once('-').unwrap_or((&name, ""));
        repository.len() == 16
            && ((parent.ends_with("worktrees") && id.is_empty())
                || (parent == "orchestrate" && id == run.as_str()))
    }

    pub fn socket(&self) -> PathBuf {
        self.temp.join("control")
    }

    /// The path of a link to this program, which tasks find on their `PATH`.
    pub fn program(&self) -> PathBuf {
        self.temp.join("bin/orchestrate")
    }

    pub fn link_program(&self) -> std::io::Result<()> {
        fs_err::create_dir_all(self.temp.join("bin"))?;
        fs_err::os::unix::fs::symlink(crate::process::installed_program()?, self.program())
    }

    pub(super) fn search_path(&self) -> std::ffi::OsString {
        let users_path = std::env::var_os("PATH").unwrap_or("/usr/local/bin:/usr/bin:/bin".into());
        let folders = [self.temp.join("bin")].into_iter().chain(std::env::split_paths(&users_path));
        std::env::join_paths(folders).unwrap_or(users_path)
    }

    pub fn repo(&self) -> Option<&Repo> {
        match &self.location {
            WorkspaceLocation::Git { repo, .. } => Some(repo),
            WorkspaceLocation::SharedFolder(_) => None,
        }
    }
}
