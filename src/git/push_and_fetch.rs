//! Pushes a run's refs to a git remote and fetches them back, so that another machine can resume the run.
//! `store` calls it.

use anyhow::{Result, ensure};

use super::{Repo, lossy};
use crate::ids::{Oid, RunId};

/// The refspecs of one push must fit on a command line.
const MAX_REFS_IN_PUSH: usize = 250;

impl Repo {
    /// Fetches all that `remote` has of the run.
    /// A local branch that has diverged is reset to the remote's, if every commit that it loses can land again from the
    /// work refs.
    pub async fn fetch_run(&self, remote: &str, run: &RunId) -> Result<()> {
        let work = format!("{}/*", run.work_ref_prefix());
        let state = run.state_ref();
        let branches = [
            format!("refs/heads/{}", run.branch()),
            format!("refs/heads/{}/*", run.task_branch_prefix()),
        ];
        let listing = self
            .git(["ls-remote", "--refs", "--", remote, &state])
            .args(&branches)
            .supervised()
            .text()
            .await?;
        let found: Vec<_> = listing
            .lines()
            .filter_map(|line| line.split_once('\t'))
            .map(|(hash, name)| (name, Oid::new(hash)))
            .collect();
        if found.is_empty() {
            return Ok(());
        }
        let wanted = found.iter().map(|(name, _)| {
            if *name == state { format!("+{state}:{state}") } else { (*name).to_owned() }
        });
        let fetch = || {
            let git = self.git([
                "fetch",
                "--quiet",
                "--no-tags",
                "--no-prune",
                "--no-write-fetch-head",
                "--no-recurse-submodules",
            ]);
            git.args(["--update-shallow", "--", remote]).supervised()
        };
        fetch().args(wanted).bytes().await?;
        // Not forced: a work ref that differs here is the newer one, and git then exits with 1.
        fetch().args([format!("{work}:{work}")]).output_allowing(&[1]).await?;

        let branches: Vec<_> = found
            .into_iter()
            .filter_map(|(name, tip)| Some((name.strip_prefix("refs/heads/")?.to_owned(), tip)))
            .collect();
        for (branch, theirs) in &branches {
            let ours = self.branch_tip(branch).await?;
            let is_behind = match &ours {
                Some(ours) if self.is_ancestor(theirs, ours).await? => false,
                Some(ours) => {
                    let only_ours = self.log(run, [ours.to_string(), format!("^{theirs}")]).await?;
                    ensure!(
                        only_ours.iter().all(|commit| commit.landing.is_some()),
                        "{branch} has other commits here than on {remote}\n\
                         hint: merge the two, and run this again"
                    );
                    true
                }
                None => true,
            };
            if is_behind {
                ensure!(
                    self.worktree_using_branch(branch).await?.is_none(),
                    "{branch} is checked out, and behind {remote}\nhint: git switch --detach"
                );
                self.advance_branch(branch, ours.as_ref(), theirs).await?;
            }
        }
        Ok(())
    }

    /// Each of the run's work refs, with its commit.
    pub async fn work_ref_tips(&self, run: &RunId) -> Result<Vec<(String, Oid)>> {
        let format = "--format=%(refname) %(objectname)";
        let listing = self.git(["for-each-ref", format, &run.work_ref_prefix()]).text().await?;
        let tips = listing.lines().filter_map(|line| line.split_once(' '));
        Ok(tips.map(|(name, commit)| (name.into(), Oid::new(commit))).collect())
    }

    /// Pushes the run's state, sets each ref of `work` to its commit, and moves each of `branches`
    /// forward to its commit.
    pub async fn push_run(
        &self,
        remote: &str,
        run: &RunId,
        work: &[(String, Oid)],
        branches: &[(String, Oid)],
    ) -> Result<()> {
        let state = run.state_ref();
        let work = work.iter().map(|(name, commit)| format!("+{commit}:{name}"));
        let branches =
            branches.iter().map(|(branch, commit)| format!("{commit}:refs/heads/{branch}"));
        // The work goes first, so that the run's state on the remote never refers to a commit that is missing there.
        let refspecs: Vec<_> = work.chain([format!("+{state}:{state}")]).chain(branches).collect();
        for batch in refspecs.chunks(MAX_REFS_IN_PUSH) {
            let push = self.git([
                "push",
                "--quiet",
                "--no-signed",
                "--no-follow-tags",
                "--no-recurse-submodules",
                "--",
                remote,
            ]);
            push.args(batch).supervised().bytes().await?;
        }
        Ok(())
    }

    /// The file called `name` in each commit of `reference`, oldest first, as one text.
    pub async fn concat_file_history(&self, reference: &str, name: &str) -> Result<String> {
        let commits = self.git(["rev-list", "--reverse", reference, "--"]).text().await?;
        let files: String = commits.lines().map(|commit| format!("{commit}:{name}\n")).collect();
        Ok(lossy(&self.git(["cat-file", "--batch="]).input(files).bytes().await?))
    }
}
