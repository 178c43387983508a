//! Finds or creates a git repository, checks git's version, and defines the [`Repo`] handle. `project` discovers the
//! repository, and `setup` reports the version.

use std::ffi::OsString;
use std::fs::File;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::command::GitCommand;
use super::database::ObjectDatabase;
use super::{disable_hooks, lossy};
use crate::folders::create_below;

/// The name of [`Repo::scratch_dir`] in the data folder.
pub const SCRATCH_DIR: &str = "scratch";

/// The first version with `merge-tree --write-tree`, which merges without a worktree.
const MIN_GIT_VERSION: (u32, u32) = (2, 38);

const FIRST_WITH_CONFIGURED_HOOKS: (u32, u32) = (2, 54);

/// The name of a stand-in for the common directory, inside a worktree's git directory. It holds links to the entries
/// of the real one, and a config file with no credential.
pub(super) const PUBLIC_COMMON_DIR: &str = "common";

/// A handle to one checkout of a git repository. It is cheap to clone, and threads and runtimes can share it.
#[derive(Clone, Debug)]
pub struct Repo(pub(super) Arc<RepoInner>);

#[derive(Debug)]
pub(super) struct RepoInner {
    pub(super) root: PathBuf,
    pub(super) git_dir: PathBuf,
    pub(super) common_dir: PathBuf,
    pub(super) git_version: (u32, u32),
    pub(super) database: Mutex<Weak<ObjectDatabase>>,
}

impl Repo {
    /// Finds the repository whose checkout contains the folder `start`.
    pub async fn discover(start: &Path) -> Result<Self> {
        let locate = async |option| {
            let git = GitCommand::new(start).args(["rev-parse", "--path-format=absolute", option]);
            let mut path = git.bytes().await?;
            path.pop_if(|last| *last == b'\n');
            anyhow::Ok(fs_err::canonicalize(OsString::from_vec(path))?)
        };
        let (version, root, git_dir, common_dir) = tokio::join!(
            checked_version(start),
            locate("--show-toplevel"),
            locate("--git-dir"),
            locate("--git-common-dir"),
        );
        let (_, git_version) = version?;
        let root = match root {
            Err(error) if error.to_string().contains("not a git repository") => bail!(
                "{} is not in a git repository\n\
                 hint: change to your project, start one with `git init`, \
                 or set [workspace] mode = \"shared\"",
                start.display()
            ),
            Err(error) if error.to_string().contains("must be run in a work tree") => {
                return Err(not_in_checkout_error(start).await);
            }
            root => root?,
        };
        let git_dir = git_dir?;
        let common_dir = match common_dir? {
            // In one of our worktrees this can be the stand-in without credentials. The real common directory is
            // the one that contains the git directories of all worktrees.
            public if public == git_dir.join(PUBLIC_COMMON_DIR) => {
                git_dir.ancestors().nth(2).map_or(public, Path::to_owned)
            }
            common_dir => common_dir,
        };
        let database = Default::default();
        let repo = Self(Arc::new(RepoInner { root, git_dir, common_dir, git_version, database }));
        repo.disable_configured_hooks().await?;
        Ok(repo)
    }

    /// Makes `folder` a repository, with all its files in one commit.
    pub async fn create(folder: &Path, message: &str) -> Result<Self> {
        GitCommand::new(folder).args(["init", "--quiet", "--initial-branch=main"]).bytes().await?;
        let repo = Self::discover(folder).await?;
        repo.git(["add", "--all", "--force"]).bytes().await?;
        let tree = repo.git(["write-tree"]).oid().await?;
        let commit = repo.commit(&tree, &[], message).await?;
        repo.set_ref("refs/heads/main", &commit).await?;
        Ok(repo)
    }

    /// The top of the user's checkout.
    pub fn root(&self) -> &Path {
        &self.0.root
    }

    /// The git directory that all the repository's worktrees share.
    pub fn common_dir(&self) -> &Path {
        &self.0.common_dir
    }

    /// Our own folder in the git directory, out of the reach of `git clean`.
    pub fn data_dir(&self) -> PathBuf {
        self.common_dir().join("orchestrate")
    }

    /// Makes a folder for the temporary files of git commands. What a kill leaves there goes with `clean`.
    pub(super) fn scratch_dir(&self) -> std::io::Result<PathBuf> {
        let folder = self.data_dir().join(SCRATCH_DIR);
        create_below(self.common_dir(), &folder).map(|()| folder)
    }

    /// Whether refs are stored as plain files, so that `HEAD` can be read directly. With reftables they are not.
    pub(super) fn has_plain_refs(&self) -> bool {
        !self.common_dir().join("reftable").exists()
    }

    pub(super) fn git<const N: usize>(&self, args: [&str; N]) -> GitCommand {
        GitCommand::new(self.root()).args(args)
    }

    pub(super) fn database(&self) -> Arc<ObjectDatabase> {
        let mut shared = self.0.database.lock().unwrap_or_else(PoisonError::into_inner);
        shared.upgrade().unwrap_or_else(|| {
            let database = Arc::new(ObjectDatabase::new(self.root(), self.common_dir()));
            *shared = Arc::downgrade(&database);
            database
        })
    }

    /// Turns off, for all later commands, each hook that is configured now.
    pub(super) async fn disable_configured_hooks(&self) -> Result<()> {
        if self.0.git_version < FIRST_WITH_CONFIGURED_HOOKS {
            return Ok(());
        }
        let listing =
            self.git(["config", "-z", "--name-only", "--get-regexp", r"^hook\..+\.event$"]);
        let keys = listing.output_allowing(&[1]).await?.stdout;
        disable_hooks::add_from_config_keys(&keys);
        Ok(())
    }

    /// Locks the repository's list of worktrees. Git fails when it lists worktrees while another git is adding one,
    /// even in another run.
    pub(super) async fn lock_worktrees(&self) -> Result<File> {
        crate::folders::create_below(self.common_dir(), &self.data_dir())?;
        let file = fs_err::File::create(self.data_dir().join("worktrees.lock"))?.into_file();
        let locking = tokio::task::spawn_blocking(move || file.lock().map(|()| file));
        let locked = crate::process::awake_clock::timeout(Duration::from_secs(120), locking).await;
        Ok(locked.context(
            "another run has held the lock on the repository's worktrees for two minutes",
        )???)
    }
}

/// The error for a start in a bare repository or a git directory, with the checkouts to choose from.
async fn not_in_checkout_error(start: &Path) -> anyhow::Error {
    let listing =
        GitCommand::new(start).args(["worktree", "list", "--porcelain", "-z"]).bytes().await;
    let listing = lossy(&listing.unwrap_or_default());
    let checkouts = listing.split("\0\0").filter_map(|record| {
        let mut fields = record.split('\0');
        let path = fields.next()?.strip_prefix("worktree ")?;
        (!fields.any(|field| field == "bare") && Path::new(path).is_dir()).then_some(path)
    });
    let hint = match crate::text::format_list(checkouts, 5) {
        list if list.is_empty() => {
            "make one with `git worktree add FOLDER`, and start there".into()
        }
        list => format!("start in one of its worktrees: {list}"),
    };
    anyhow!(
        "{} belongs to a git repository, but is not a checkout of it\nhint: {hint}",
        start.display()
    )
}

/// Returns git's version for display. Fails if git is missing or too old.
pub async fn version(cwd: &Path) -> Result<String> {
    Ok(format!("version {}", checked_version(cwd).await?.0))
}

/// Returns the version as git prints it, and its major and minor numbers. Fails if git is missing or too old.
async fn checked_version(cwd: &Path) -> Result<(String, (u32, u32))> {
    let version_line = GitCommand::new(cwd).args(["--version"]).text().await.map_err(|error| {
        anyhow!("cannot run git: {}\nhint: install git 2.38 or later", error.root_cause())
    })?;
    let version = version_line.strip_prefix("git version ").unwrap_or(&version_line);
    let mut numbers = version.split('.').map_while(|part| part.parse::<u32>().ok());
    let found = numbers.next().zip(numbers.next()).unwrap_or_default();
    ensure!(found >= MIN_GIT_VERSION, "git {version} is too old\nhint: install git 2.38 or later");
    Ok((version.into(), found))
}
