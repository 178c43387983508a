//! Pushes a run's new events to its git remote, in the background. Landings push by themselves, so this is for the
//! spend, the plans and the unfinished work. The event loop starts it, and tells it of each event. `runner` also has
//! it push every branch, when a run starts and when it ends.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use super::Journal;
use crate::event::{Event, TaskEvent};
use crate::git::{RefusedRef, Repo};
use crate::store::GitRemote;

/// The minimum time between two pushes that nobody waits for.
const PUSH_INTERVAL: Duration = Duration::from_secs(2);
/// A remote that is slower than this does not hold up the work.
const MAX_WAIT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct RemotePusher {
    has_new_events: Notify,
    is_awaited: Notify,
    /// How many waits have begun.
    waits: Cell<u64>,
    /// How many had begun before the latest push that has ended.
    served_waits: watch::Sender<u64>,
}

impl RemotePusher {
    pub fn note_new_events(&self) {
        self.has_new_events.notify_one();
    }

    /// Asks for a push at once, and waits until it has been tried. Those who wait together share one push.
    pub async fn push_now(&self) {
        let wait = self.waits.get() + 1;
        self.waits.set(wait);
        self.has_new_events.notify_one();
        self.is_awaited.notify_one();
        let mut served = self.served_waits.subscribe();
        let _ = timeout(MAX_WAIT, served.wait_for(|served| *served >= wait)).await;
    }

    pub async fn run(self: Rc<Self>, remote: Rc<GitRemote>) {
        loop {
            self.has_new_events.notified().await;
            let waits = self.waits.get();
            if let Err(error) = remote.push(&[]).await {
                tracing::warn!("{error:#}");
            }
            self.served_waits.send_replace(waits);
            tokio::select! {
                () = sleep(PUSH_INTERVAL) => {}
                () = self.is_awaited.notified() => {}
            }
        }
    }
}

/// Pushes the record, and each of the run's branches that has moved here. Returns the branches that were refused.
///
/// A task's branch that the remote has had is not pushed again, so one that was deleted there stays deleted.
pub async fn push_branches(
    repo: &Repo,
    journal: &mut Journal,
    remote: &GitRemote,
) -> Result<Vec<RefusedRef>> {
    let schedule = journal.schedule();
    let Some(git) = schedule.git_origin().filter(|_| schedule.rebase().is_none()) else {
        return remote.push(&[]).await;
    };
    let tip = repo.require_branch_tip(&git.branch).await?;
    // In a recurring run, the run's branch only marks the base, which need not follow from the last one.
    let mut updates = vec![match schedule.plan().recurring {
        true => remote.replacing(&git.branch, &tip),
        false => GitRemote::advancing(&git.branch, &tip),
    }];
    let mut pushed = Vec::new();
    for (entry, branch) in
        schedule.task_branches().filter(|(it, _)| !it.progress.commits.is_empty())
    {
        let Some(commit) = repo.branch_tip(&branch).await? else { continue };
        if entry.delivery.pushed.as_ref() != Some(&commit) {
            let update = GitRemote::advancing(&branch, &commit);
            pushed.push((
                update.name.clone(),
                Event::task(&entry.task.id, TaskEvent::BranchPushed { commit }),
            ));
            updates.push(update);
        }
    }
    let refused = remote.push(&updates).await?;
    pushed.retain(|(name, _)| refused.iter().all(|it| it.name != *name));
    journal.record_all(pushed.into_iter().map(|(_, event)| event))?;
    Ok(refused)
}
