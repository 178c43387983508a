//! Makes the commits that go on a branch, which are signed if `commit.gpgsign` says so. `merge_queue` calls it, and
//! `runner` has it try a signature before any agent is paid.

use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};

use super::commit_identity::{CommitIdentity, CommitSignature};
use super::{GitCommand, GitFailure, Repo, lossy};
use crate::ids::Oid;
use crate::process::awake_clock::timeout;

/// Long enough to touch a security key or to answer a dialog. A prompt that nobody can see ends here.
const SIGNING_TIMEOUT: Duration = Duration::from_secs(20);

const SIGNING_HINT: &str = "hint: unlock the key in its agent first, since nobody can type a passphrase \
     here; or turn signing off with `git config commit.gpgsign false`";

impl Repo {
    /// Like [`Self::commit`], for a commit that is to be on a branch.
    pub async fn commit_for_branch(
        &self,
        tree: &Oid,
        parents: &[&Oid],
        message: &str,
    ) -> Result<Oid> {
        match self.signs_commits().await? {
            true => self.commit_tree(tree, parents, message, None).await,
            false => self.commit(tree, parents, message).await,
        }
    }

    /// Makes a commit of `tree` on `parent`, with the author and the message of `original`.
    pub async fn copy_commit(&self, original: &Oid, tree: &Oid, parent: &Oid) -> Result<Oid> {
        let format = ["--format=format:%an <%ae> %ad%n%B", "--date=raw", "--encoding=UTF-8"];
        let git = self.git(["log", "-1", "--no-show-signature", "--no-notes"]).args(format);
        let text = lossy(&git.args([original.as_str(), "--"]).bytes().await?);
        let (author, message) = text.split_once('\n').unwrap_or((&text, ""));
        let author = CommitSignature::parse(author.as_bytes(), true)?;
        self.commit_tree(tree, &[parent], message, Some(&author)).await
    }

    /// Fails if commits are to be signed, and cannot be.
    pub async fn check_signing(&self) -> Result<()> {
        if self.signs_commits().await?
            && let Some(head) = self.resolve("HEAD").await?
        {
            self.commit_tree(&self.tree_of(&head).await?, &[], "Try the key\n", None).await?;
        }
        Ok(())
    }

    async fn signs_commits(&self) -> Result<bool> {
        let read = async || {
            let setting =
                self.git(["config", "--type=bool", "commit.gpgsign"]).text_or_none().await?;
            anyhow::Ok(setting.is_some_and(|value| value == "true"))
        };
        self.database().signs_commits.get_or_try_init(read).await.copied()
    }

    /// Has git itself write a commit, as only git knows how the user signs.
    async fn commit_tree(
        &self,
        tree: &Oid,
        parents: &[&Oid],
        message: &str,
        author: Option<&CommitSignature>,
    ) -> Result<Oid> {
        let database = self.database();
        let identity =
            database.identity.get_or_try_init(|| CommitIdentity::of(self.root())).await?;
        let mut file = tempfile::NamedTempFile::new_in(self.scratch_dir()?)?;
        file.write_all(message.as_bytes())
            .with_context(|| format!("cannot write {}", file.path().display()))?;
        let git = identity.apply(self.git(["commit-tree", "-F"]).args([file.path()]), author);
        let git = git.args(parents.iter().flat_map(|parent| ["-p", parent.as_str()]));
        if !self.signs_commits().await? {
            return git.args(["--no-gpg-sign", tree.as_str()]).oid().await;
        }
        let signing = without_terminal_prompts(git).args(["-S", tree.as_str()]).supervised().oid();
        let signed = timeout(SIGNING_TIMEOUT, signing).await;
        let signed =
            signed.unwrap_or_else(|_| Err(anyhow!("the key did not answer in 20 seconds")));
        signed.map_err(|error| {
            let message = format!(
                "cannot sign a commit, as `commit.gpgsign` asks: {error:#}\n{SIGNING_HINT}"
            );
            GitFailure(message).into()
        })
    }
}

/// Makes gpg and ssh-keygen fail at once where they would ask for a passphrase on a terminal.
fn without_terminal_prompts(git: GitCommand) -> GitCommand {
    git.env("GPG_TTY", "/dev/null").env("SSH_ASKPASS", "false").env("SSH_ASKPASS_REQUIRE", "force")
}
