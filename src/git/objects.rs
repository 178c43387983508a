//! Commits, trees, diffs and merges, with no worktree involved.

use anyhow::Result;

use super::{Repo, lossy, nul_separated};
use crate::event::{Oid, Work};

pub struct Merged {
    /// Holds conflict markers if there are `conflicts`.
    pub tree: Oid,
    pub conflicts: Vec<String>,
}

impl Repo {
    /// The commit that `revision` names, if it names one.
    pub async fn resolve(&self, revision: &str) -> Result<Option<Oid>> {
        let commit = format!("{revision}^{{commit}}");
        let git = self.git(["rev-parse", "--verify", "--quiet", "--end-of-options", &commit]);
        Ok(git.text_if_any().await?.map(|hash| Oid::new(&hash)))
    }

    pub async fn tree_of(&self, commit: &Oid) -> Result<Oid> {
        self.git(["rev-parse", "--verify", &format!("{commit}^{{tree}}")]).oid().await
    }

    pub async fn commit(&self, tree: &Oid, parents: &[&Oid], message: &str) -> Result<Oid> {
        let mut git = self.git(["commit-tree", "--no-gpg-sign", tree.as_str()]);
        let has_identity = self.0.has_identity.get_or_init(async || {
            let known = |role| self.git(["var", role]).bytes();
            tokio::try_join!(known("GIT_AUTHOR_IDENT"), known("GIT_COMMITTER_IDENT")).is_ok()
        });
        if !*has_identity.await {
            for role in ["AUTHOR", "COMMITTER"] {
                git = git.env(&format!("GIT_{role}_NAME"), "orchestrate");
                git = git.env(&format!("GIT_{role}_EMAIL"), "orchestrate@localhost");
            }
        }
        git.args(parents.iter().flat_map(|parent| ["-p", parent.as_str()]))
            .input(message)
            .oid()
            .await
    }

    pub async fn is_ancestor(&self, ancestor: &Oid, of: &Oid) -> Result<bool> {
        let git = self.git(["merge-base", "--is-ancestor", ancestor.as_str(), of.as_str()]);
        Ok(ancestor == of || git.text_if_any().await?.is_some())
    }

    /// The paths that differ. A rename counts as both of its paths.
    pub async fn changed_files(&self, from: &Oid, to: &Oid) -> Result<Vec<String>> {
        self.diff_names(from, to, &[]).await
    }

    /// The files that have more conflict markers in `to` than in `from`.
    pub async fn files_with_new_markers(&self, from: &Oid, to: &Oid) -> Result<Vec<String>> {
        let count = async |commit: &Oid, path: &str| {
            let blob = self
                .git(["cat-file", "blob", &format!("{commit}:{path}")])
                .allowing(&[128])
                .await?;
            let is_marker =
                |line: &&[u8]| line.starts_with(b"<<<<<<<") || line.starts_with(b">>>>>>>");
            anyhow::Ok(blob.stdout.split(|&byte| byte == b'\n').filter(is_marker).count())
        };
        let mut marked = Vec::new();
        for path in self.diff_names(from, to, &["-G^(<{7,}|>{7,}) [^<>]"]).await? {
            if count(to, &path).await? > count(from, &path).await? {
                marked.push(path);
            }
        }
        Ok(marked)
    }

    /// Those of `paths` that `commit` does not hold.
    pub async fn missing_from(&self, commit: &Oid, paths: &[String]) -> Result<Vec<String>> {
        if paths.is_empty() {
            return Ok(Vec::new());
        }
        let git =
            self.git(["ls-tree", "-z", "-t", "--name-only", commit.as_str(), "--"]).args(paths);
        let listing = git.env("GIT_LITERAL_PATHSPECS", "1").bytes().await?;
        let present: Vec<_> = nul_separated(&listing).map(lossy).collect();
        Ok(paths.iter().filter(|path| !present.contains(path)).cloned().collect())
    }

    /// Applies the change that `work` made to `onto`.
    pub async fn merge(&self, work: &Work, onto: &Oid) -> Result<Merged> {
        if work.base == *onto {
            return Ok(Merged { tree: self.tree_of(&work.commit).await?, conflicts: Vec::new() });
        }
        // Two children of the base, so that it is the merge base whatever the histories are.
        // `--merge-base` says this directly, but needs git 2.40.
        let child = async |commit: &Oid| {
            self.commit(&Oid::new(&format!("{commit}^{{tree}}")), &[&work.base], "merge side").await
        };
        let (ours, theirs) = tokio::try_join!(child(onto), child(&work.commit))?;
        let git = self.git(["merge-tree", "--write-tree", "--name-only", "--no-messages", "-z"]);
        let output = git.args([ours.as_str(), theirs.as_str()]).supervised().allowing(&[1]).await?;
        let mut items = nul_separated(&output.stdout).map(lossy);
        let tree = items
            .next()
            .ok_or_else(|| anyhow::anyhow!("cannot merge: {}", lossy(&output.stderr)))?;
        let mut conflicts: Vec<_> = items.collect();
        if conflicts.is_empty() && !output.status.success() {
            // Some conflicts, such as a folder that was split, belong to no one file.
            conflicts = self.changed_files(&work.base, &work.commit).await?;
        }
        Ok(Merged { tree: Oid::new(&tree), conflicts })
    }

    async fn diff_names(&self, from: &Oid, to: &Oid, filter: &[&str]) -> Result<Vec<String>> {
        let git =
            self.git(["diff-tree", "-r", "-z", "--name-only", "--no-renames", "--no-textconv"]);
        let git =
            git.args(["--ignore-submodules=none"]).args(filter).args([from.as_str(), to.as_str()]);
        Ok(nul_separated(&git.bytes().await?).map(lossy).collect())
    }
}
