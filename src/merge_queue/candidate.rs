//! What the merge queue knows about a task, and the events that it records for one. `dispatcher` builds it.

use std::sync::Arc;

use super::FailedCheck;
use crate::event::{Event, Failure, TaskEvent};
use crate::ids::Oid;
use crate::plan::{Check, Task, TaskAction};
use crate::progress::TaskProgress;

/// A task that is to land or has landed, with its progress.
pub struct MergeCandidate {
    pub task: Arc<Task>,
    pub progress: TaskProgress,
    pub branch: CandidateBranch,
    /// With a branch for each task: the checks of the tasks whose work its branch holds too.
    pub inherited_checks: Vec<Check>,
    pub is_in_rebase: bool,
    /// The commit that its work takes the place of in that rebase, if it is a repair of one.
    pub replaces: Option<Oid>,
}

/// The branch that a task's work is for.
pub struct CandidateBranch {
    pub name: String,
    /// The branch that it lands on, which during a rebase is a staging branch.
    pub landing: String,
    /// The branches that it builds on.
    pub starts_from: Vec<String>,
    /// Whether `[deliver] branch` has named it, so that a branch of that name need not be ours.
    pub is_named: bool,
    /// Whether its earlier work there has been merged, or deleted with the branch.
    pub is_closed: bool,
}

impl MergeCandidate {
    pub(super) fn own_checks(&self) -> impl Iterator<Item = Check> {
        self.task.checks_for(self.progress.may_have_changes())
    }

    /// All the checks that its work has passed in its seat.
    pub(super) fn checks(&self) -> impl Iterator<Item = Check> {
        self.own_checks().chain(self.progress.checks.broken.iter().cloned())
    }

    /// Whether an agent wrote its work, and so could fix it.
    pub(super) fn has_author(&self) -> bool {
        matches!(self.task.spec.action, TaskAction::Prompt(_))
    }

    pub(super) fn landed_event(&self, commit: Option<Oid>) -> Event {
        Event::task(
            &self.task.id,
            TaskEvent::TaskLanded { commit, spec: self.task.spec.hash(), position: None },
        )
    }

    /// The event that sends a failed check back to this task's author, at the cost of a retry. With no author or no
    /// retry left, the task fails.
    pub(super) fn blame_event(
        &self,
        FailedCheck { check, failure, .. }: &FailedCheck,
        has_landed: bool,
    ) -> Event {
        let what = if has_landed {
            "broke the final check, in a clean worktree"
        } else {
            "fails a check before landing"
        };
        let message = format!("its work {what}: {}", failure.message);
        let failure = Failure { message, ..failure.clone() };
        let tries = &self.progress.tries;
        let may_fix = if self.is_in_rebase {
            tries.may_fix_after_rebase()
        } else {
            tries.may_retry(&self.task)
        };
        let event = match may_fix && self.has_author() {
            true => TaskEvent::TaskBlamed { failure, check: check.clone(), has_landed },
            false => TaskEvent::TaskFailed { failure },
        };
        Event::task(&self.task.id, event)
    }
}
