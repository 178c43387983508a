//! Keeps a task from being paid for when the name that `[deliver] branch` gives it is not free. The event loop asks
//! before each start.

use anyhow::Result;

use super::Dispatcher;
use crate::event::{Event, Failure, FailureKind, TaskEvent};
use crate::git::Repo;
use crate::ids::TaskId;
use crate::plan::BranchClaims;
use crate::schedule::Schedule;
use crate::store::GitRemote;

/// The branches that exist here or on the remote, each with its task if it is the run's.
pub(super) async fn names_in_use(
    schedule: &Schedule,
    repo: Option<&Repo>,
    remote: Option<&GitRemote>,
) -> Result<BranchClaims> {
    let mut claims = BranchClaims::default();
    let Some(repo) = repo.filter(|_| schedule.plan().deliver.branch.is_some()) else {
        return Ok(claims);
    };
    let on_remote = remote.map(GitRemote::branch_names).unwrap_or_default();
    for name in repo.known_branch_names().await?.iter().chain(&on_remote) {
        claims.insert(name, None);
    }
    for (entry, name) in schedule.task_branches() {
        claims.insert(&name, Some(&entry.task.id));
    }
    Ok(claims)
}

impl Dispatcher<'_> {
    /// Gives a task the name of its branch. If it cannot have that, returns the event that fails the task.
    pub(super) fn claim_branch(&mut self, task: &TaskId) -> Option<Event> {
        let schedule = self.journal.schedule();
        let entry = schedule.entry(schedule.entry(task)?.task.public_id())?;
        if entry.task.has_parts() || entry.owns_branch() || entry.delivery.is_closed {
            return None;
        }
        let (run, id) = (&self.journal.origin().run, &entry.task.id);
        let name = schedule.plan().named_branch(run, id, entry.item.as_deref())?;
        let name = name.map_err(|problem| format!("[deliver] `branch`: {problem}"));
        let problem = name.and_then(|name| self.branch_claims.claim(&name, id)).err()?;
        let failure = Failure::new(FailureKind::Config, problem);
        Some(Event::task(task, TaskEvent::TaskFailed { failure }))
    }
}
