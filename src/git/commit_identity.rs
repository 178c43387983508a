//! Determines the author and committer of our commits: the user's git identity if there is one, or else `orchestrate`.
//! `Repo::commit` and `branch_commits` use it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result};
use jiff::Timestamp;

use super::command::GitCommand;

pub(super) struct CommitIdentity {
    author: CommitSignature,
    committer: CommitSignature,
}

pub(super) struct CommitSignature {
    /// The name and email address.
    name_and_email: Vec<u8>,
    /// The timestamp, if the environment fixes the date. Otherwise each commit gets the current time.
    seconds: Option<String>,
    zone: String,
}

/// Whether git has a name and an email address for commits that are made in `folder`.
pub async fn has_identity(folder: &Path) -> bool {
    let read = |role| CommitSignature::of(folder, role, false);
    tokio::try_join!(read("AUTHOR"), read("COMMITTER")).is_ok()
}

impl CommitIdentity {
    pub async fn of(root: &Path) -> Result<Self> {
        let read_identity = async |use_fallback| {
            let (author, committer) = tokio::try_join!(
                CommitSignature::of(root, "AUTHOR", use_fallback),
                CommitSignature::of(root, "COMMITTER", use_fallback)
            )?;
            anyhow::Ok(Self { author, committer })
        };
        match read_identity(false).await {
            Err(error) if !error.is::<crate::event::KilledBySignal>() => read_identity(true).await,
            identity => identity,
        }
    }

    /// Gives `git` this identity, with `author` in place of its own if that is given.
    pub fn apply(&self, git: GitCommand, author: Option<&CommitSignature>) -> GitCommand {
        self.committer.apply(author.unwrap_or(&self.author).apply(git, "AUTHOR"), "COMMITTER")
    }

    /// The `author` and `committer` lines of a commit that is made now.
    pub fn headers(&self) -> Vec<u8> {
        [self.author.line("author "), self.committer.line("committer ")].concat()
    }
}

impl CommitSignature {
    async fn of(root: &Path, role: &str, use_fallback: bool) -> Result<Self> {
        let mut git = GitCommand::new(root).args(["var", &format!("GIT_{role}_IDENT")]);
        if use_fallback {
            git = git.env(&format!("GIT_{role}_NAME"), "orchestrate");
            git = git.env(&format!("GIT_{role}_EMAIL"), "orchestrate@localhost");
        }
        let is_fixed =
            std::env::var_os(format!("GIT_{role}_DATE")).is_some_and(|it| !it.is_empty());
        Self::parse(&git.bytes().await?, is_fixed)
    }

    /// Reads `NAME <EMAIL> SECONDS ZONE`. Unless the date `is_fixed`, only its zone is kept.
    pub fn parse(line: &[u8], is_fixed: bool) -> Result<Self> {
        let mut parts = line.trim_ascii_end().rsplitn(3, |&byte| byte == b' ');
        let mut next = || parts.next().context("git gave no name and date for a commit");
        let (zone, seconds, name_and_email) = (next()?, next()?, next()?);
        Ok(Self {
            name_and_email: name_and_email.into(),
            seconds: is_fixed.then(|| super::lossy(seconds)),
            zone: super::lossy(zone),
        })
    }

    fn apply(&self, git: GitCommand, role: &str) -> GitCommand {
        let mut parts = self.name_and_email.split(|byte| b"<>".contains(byte));
        let mut next = || OsStr::from_bytes(parts.next().unwrap_or_default().trim_ascii());
        let git =
            git.env(&format!("GIT_{role}_NAME"), next()).env(&format!("GIT_{role}_EMAIL"), next());
        match &self.seconds {
            Some(seconds) => {
                git.env(&format!("GIT_{role}_DATE"), format!("@{seconds} {}", self.zone))
            }
            None => git,
        }
    }

    fn line(&self, key: &str) -> Vec<u8> {
        let now = || Timestamp::now().as_second().to_string();
        let date = format!(" {} {}\n", self.seconds.clone().unwrap_or_else(now), self.zone);
        [key.as_bytes(), &self.name_and_email, date.as_bytes()].concat()
    }
}
