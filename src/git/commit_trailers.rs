//! Writes the trailers that mark a commit as a landed task, and reads them back from the history of a run's branches.
//! `merge_queue` writes them, and `dispatcher` and `runner` read them to learn which tasks have landed.

use anyhow::Result;

use super::{Repo, lossy, nul_separated};
use crate::ids::{Oid, RunId, TaskId};

/// A commit on a run's branch.
#[derive(Clone)]
pub struct BranchCommit {
    pub commit: Oid,
    pub subject: String,
    /// `None` for a commit that a person added.
    pub landing: Option<LandingTrailers>,
}

/// The trailers of a commit that we landed: the task, and the hash of its definition.
#[derive(Clone, PartialEq)]
pub struct LandingTrailers {
    pub task: TaskId,
    pub spec: String,
}

impl LandingTrailers {
    pub fn trailers(&self, run: &RunId) -> String {
        let (id, spec) = (self.task.as_str(), &self.spec);
        // The id of a task that was made from an item can hold a newline, and a trailer cannot.
        let task = if id.contains(char::is_control) || id.starts_with('"') {
            serde_json::json!(id).to_string()
        } else {
            id.into()
        };
        format!("Orchestrate-Task: {task}\nOrchestrate-Run: {run}\nOrchestrate-Spec: {spec}\n")
    }

    fn parse(message: &str, run: &RunId) -> Option<Self> {
        let trailer = |key| message.lines().rev().find_map(|line| line.strip_prefix(key));
        let task = trailer("Orchestrate-Task: ")?;
        let spec = trailer("Orchestrate-Spec: ")?;
        let landing = Self {
            task: TaskId::new(&serde_json::from_str(task).unwrap_or(task.to_owned())),
            spec: spec.to_owned(),
        };
        (trailer("Orchestrate-Run: ")? == run.as_str()).then_some(landing)
    }
}

impl Repo {
    /// The first-parent history of the run's branches, back to `base` or as far as it goes. Oldest first.
    /// `named` are the branches that `[deliver] branch` has named.
    pub async fn run_history(
        &self,
        run: &RunId,
        named: &[String],
        base: Option<&Oid>,
    ) -> Result<Vec<BranchCommit>> {
        let mut tips = self.list_refs(&format!("refs/heads/{}", run.task_branch_prefix())).await?;
        tips.insert(0, format!("refs/heads/{}", run.branch()));
        for branch in named {
            tips.extend(self.branch_tip(branch).await?.map(|tip| tip.to_string()));
        }
        self.log(run, tips.into_iter().chain(base.map(|base| format!("^{base}")))).await
    }

    /// The first-parent history of `tip`, without what any of `excluded` has. Oldest first.
    pub async fn history(
        &self,
        run: &RunId,
        tip: &Oid,
        excluded: &[&Oid],
    ) -> Result<Vec<BranchCommit>> {
        let excluded = excluded.iter().map(|commit| format!("^{commit}"));
        self.log(run, [tip.to_string()].into_iter().chain(excluded)).await
    }

    async fn log(
        &self,
        run: &RunId,
        range: impl IntoIterator<Item = String>,
    ) -> Result<Vec<BranchCommit>> {
        let git = self.git([
            "log",
            "--first-parent",
            "--topo-order",
            "--reverse",
            "--no-show-signature",
            "--encoding=UTF-8",
        ]);
        let log = git
            .args(["-z", "--format=%H %s%n%(trailers:only,unfold)"])
            .args(["--stdin", "--"])
            .input(range.into_iter().map(|revision| revision + "\n").collect::<String>())
            .bytes()
            .await?;
        let parse = |entry: String| {
            let (hash, message) = entry.split_once(' ')?;
            let (subject, trailers) = message.split_once('\n')?;
            Some(BranchCommit {
                commit: Oid::new(hash),
                subject: subject.into(),
                landing: LandingTrailers::parse(trailers, run),
            })
        };
        Ok(nul_separated(&log).map(lossy).filter_map(parse).collect())
    }
}
