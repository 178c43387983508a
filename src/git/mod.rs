//! Runs git. No other module starts it: they call the methods of [`Repo`] and [`Worktree`], which are spread over the
//! files of this module by topic.
//!
//! Nothing here runs a hook, signs, prompts or stashes, or writes to the user's files, index,
//! `HEAD` or config.

mod bundle;
mod checkout_files;
mod checkout_state;
mod command;
mod commit_identity;
mod commits;
mod config_credentials;
mod database;
mod diff;
mod disable_hooks;
mod generated_files;
mod left_out_files;
mod other_checkouts;
mod paths;
mod push_and_fetch;
mod read_files;
mod refs;
mod refs_for_workers;
mod remove;
mod secrets;
#[cfg(test)]
mod tests;
mod worktree;

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use anyhow::{Result, anyhow, bail, ensure};

pub use checkout_state::CheckoutState;
use command::GitCommand;
pub use config_credentials::PrivateSettings;
use database::ObjectDatabase;
pub use generated_files::holds_built_programs;
pub use left_out_files::Refused;
pub use paths::PathSet;
pub use refs::{BranchCommit, Landing};
pub use refs_for_workers::Furnishings;
pub use remove::remove;
pub use secrets::{Leak, Masker};
pub use worktree::{Snapshot, Worktree};

/// The first version with `merge-tree --write-tree`, which merges without a worktree.
const MIN_GIT_VERSION: (u32, u32) = (2, 38);

/// A handle to one checkout of a git repository. It is cheap to clone, and threads and runtimes can share it.
#[derive(Clone, Debug)]
pub struct Repo(Arc<RepoInner>);

#[derive(Debug)]
struct RepoInner {
    root: PathBuf,
    git_dir: PathBuf,
    common_dir: PathBuf,
    git_version: (u32, u32),
    database: Mutex<Weak<ObjectDatabase>>,
}

impl Repo {
    /// Finds the repository whose checkout contains the folder `start`.
    pub async fn discover(start: &Path) -> Result<Self> {
        let locate = async |option| {
            let git = GitCommand::new(start).args(["rev-parse", "--path-format=absolute", option]);
            let mut path = git.bytes().await?;
            path.pop_if(|last| *last == b'\n');
            anyhow::Ok(PathBuf::from(OsString::from_vec(path)).canonicalize()?)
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
            public if public == git_dir.join(worktree::PUBLIC_COMMON_DIR) => {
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

    /// Whether refs are stored as plain files, so that `HEAD` can be read directly. With reftables they are not.
    fn has_plain_refs(&self) -> bool {
        !self.common_dir().join("reftable").exists()
    }

    fn git<const N: usize>(&self, args: [&str; N]) -> GitCommand {
        GitCommand::new(self.root()).args(args)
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
    let hint = match crate::event::text::list(checkouts, 5) {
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

/// The items of git's `-z` output.
fn nul_separated(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|&byte| byte == 0).filter(|item| !item.is_empty())
}

fn lossy(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
