//! Replays commits of a rebase on their staging branch, in order. They are checked together like a batch, which is halved
//! when that fails. The first commit that does not fit goes back to its author. `dispatcher` calls it.

use super::batch::CommitStack;
use super::{FailedCheck, MergeCandidate, MergeQueue, RunBranch, pause_event};
use crate::event::{CommitCopy, Event, Failure, FailureKind, RunEvent, SavedWork, TaskEvent};
use crate::ids::{Oid, TaskId};
use crate::process::StepError;
use crate::text;

/// The next commits of a rebase, all of one branch.
pub struct ReplayBatch {
    /// The task whose own branch they are on. `None` for the run's branch.
    pub owner: Option<MergeCandidate>,
    pub commits: Vec<ReplayCommit>,
}

pub struct ReplayCommit {
    pub original: Oid,
    /// The task that landed it, if that is still in the plan.
    pub author: Option<MergeCandidate>,
    /// Its author, or else the task whose branch has it, if that is not done. Such a task cannot be asked for a repair,
    /// and the final check leaves it out.
    pub unfinished_task: Option<TaskId>,
}

/// Copies of the first commits of a batch, up to the first that conflicts.
struct CopyStack {
    head: Oid,
    copies: Vec<Option<CommitCopy>>,
    conflicts: Vec<String>,
}

impl MergeQueue {
    /// Replays the commits of `batch`, up to the first that does not fit. Returns the events that are left to record.
    pub async fn replay(&mut self, batch: &ReplayBatch) -> Vec<Event> {
        self.set_compares_tests(batch.commits.iter().flat_map(|it| &it.author));
        // A person's own commit may remove what tests it likes.
        self.compares_tests &= batch.commits.iter().all(|it| it.author.is_some());
        Vec::from_iter(self.replay_in_order(batch).await.unwrap_or_else(pause_event))
    }

    async fn replay_in_order(&mut self, batch: &ReplayBatch) -> Result<Option<Event>, StepError> {
        let repo = self.run_branch().repo;
        let owner = batch.owner.as_ref();
        let branch = owner.map_or(self.run_branch().name, |it| it.branch.landing.clone());
        let (mut rest, mut size) = (&batch.commits[..], batch.commits.len());
        while let Some(first) = rest.first() {
            let staged = repo.branch_tip(&branch).await?;
            let tip = match (&staged, owner) {
                (None, Some(owner)) => self.start_of_branch(owner, &first.original).await?,
                _ => repo.require_branch_tip(&branch).await?,
            };
            let commits = &rest[..size.min(rest.len())];
            let stack = self.copy_commits(commits, &tip).await?;
            if stack.copies.is_empty() {
                let files = text::format_list(&stack.conflicts, 10);
                let failure = Failure::new(
                    FailureKind::Merge,
                    format!("it conflicts with the new base, in {files}"),
                );
                return Ok(Some(self.return_commit(first, failure, stack.conflicts).await?));
            }
            self.hold_for_landing(&stack.head, &tip).await?;
            match self.check_copies(owner, commits, &tip, &stack).await? {
                Some(_) if stack.copies.len() > 1 => {
                    size = stack.copies.len() / 2;
                    continue;
                }
                Some(FailedCheck { failure, .. })
                    if first.author.is_some() || first.unfinished_task.is_some() =>
                {
                    let message = format!("on the new base, {}", failure.message);
                    let failure = Failure { kind: FailureKind::Merge, message, ..failure };
                    return Ok(Some(self.return_commit(first, failure, Vec::new()).await?));
                }
                // With no author to ask, a later commit may mend it. If none does, the final check fails.
                _ => {}
            }
            if stack.head != tip && !self.advance(&branch, staged.as_ref(), &stack.head).await? {
                return Err(anyhow::anyhow!("{branch} was moved during the rebase").into());
            }
            if owner.is_none() {
                self.run_branch = Some(RunBranch { tip: stack.head, ..self.run_branch() });
            }
            rest = &rest[stack.copies.len()..];
            self.reporter.emit(RunEvent::CommitsReplayed { copies: stack.copies }).await;
        }
        Ok(None)
    }

    /// The commit that a task's own branch starts from. The parent of its `first` commit is kept if it is such a commit
    /// already, so that a branch that is up to date stays as it is.
    async fn start_of_branch(&self, owner: &MergeCandidate, first: &Oid) -> anyhow::Result<Oid> {
        let repo = self.run_branch().repo;
        let start = repo.merge_for_branch(&owner.branch.starts_from).await?;
        let Some(parent) = repo.first_parent(first).await? else { return Ok(start) };
        let parents_of = async |commit| {
            anyhow::Ok((repo.first_parent(commit).await?, repo.merged_parent(commit).await?))
        };
        let (old, new) = (parents_of(&parent).await?, parents_of(&start).await?);
        let is_same_merge = old.1.is_some()
            && old == new
            && repo.tree_of(&parent).await? == repo.tree_of(&start).await?;
        Ok(if is_same_merge { parent.clone() } else { start.clone() })
    }

    async fn copy_commits(&self, commits: &[ReplayCommit], tip: &Oid) -> anyhow::Result<CopyStack> {
        let repo = self.run_branch().repo;
        let mut stack = CopyStack { head: tip.clone(), copies: Vec::new(), conflicts: Vec::new() };
        for ReplayCommit { original, .. } in commits {
            let (change, parent) = (self.change_of(original).await?, stack.head.clone());
            let merged = repo.merge_work(&change, &parent).await?;
            if !merged.conflicts.is_empty() {
                stack.conflicts = merged.conflicts;
                break;
            }
            let was_empty = repo.tree_of(&change.base).await? == repo.tree_of(original).await?;
            if change.base == parent {
                stack.head = original.clone();
            } else if was_empty || merged.tree != repo.tree_of(&parent).await? {
                stack.head = repo.copy_commit(original, &merged.tree, &parent).await?;
            }
            let commit = stack.head.clone();
            stack.copies.push((commit != parent).then_some(CommitCopy { parent, commit }));
        }
        Ok(stack)
    }

    /// Checks the top of `stack`, which holds the copies of the first of `commits`, unless it is no new commit.
    async fn check_copies(
        &mut self,
        owner: Option<&MergeCandidate>,
        commits: &[ReplayCommit],
        tip: &Oid,
        stack: &CopyStack,
    ) -> Result<Option<FailedCheck>, StepError> {
        if stack.head == *tip || commits.iter().any(|it| it.original == stack.head) {
            return Ok(None);
        }
        if let Some(owner) = owner {
            return self.check_task_branch(owner, &stack.head, tip).await;
        }
        let authors = commits.iter().take(stack.copies.len()).flat_map(|it| &it.author);
        let tasks = authors.map(|author| (author, None)).collect();
        self.check_stack(tip, &CommitStack { head: stack.head.clone(), tasks }).await
    }

    /// The event that sends a commit back to its author, or that ends the rebase if nobody can repair it.
    async fn return_commit(
        &self,
        ReplayCommit { original, author, unfinished_task }: &ReplayCommit,
        failure: Failure,
        conflicts: Vec<String>,
    ) -> anyhow::Result<Event> {
        let Some(author) = author.as_ref().filter(|_| unfinished_task.is_none()) else {
            let (commit, problem) = (original.short(), &failure.message);
            let message = match unfinished_task {
                Some(task) => format!(
                    "`{task}` has unfinished work, so it cannot repair the commit {commit}, and {problem}; \
                     give the rebase up, then finish that work or drop it with `orchestrate cancel --drop`"
                ),
                None => format!(
                    "no task is the author of the commit {commit}, and {problem}; rebase its branch with git, \
                     then run `orchestrate rebase` again"
                ),
            };
            return Ok(RunEvent::RebaseFailed { failure: Failure { message, ..failure } }.into());
        };
        let work = self.change_of(original).await?;
        Ok(Event::task(&author.task.id, TaskEvent::ReplayReturned { work, failure, conflicts }))
    }

    async fn change_of(&self, commit: &Oid) -> anyhow::Result<SavedWork> {
        let parent = self.run_branch().repo.first_parent(commit).await?;
        let parent = parent.ok_or_else(|| {
            anyhow::anyhow!(
                "this clone lacks the parent of {}\nhint: git fetch --unshallow",
                commit.short()
            )
        })?;
        Ok(SavedWork::between(&parent, commit))
    }
}
