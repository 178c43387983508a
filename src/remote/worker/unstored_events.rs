//! The events of a lease that ended before its run stored them. `leased_attempt` keeps them, and `incoming_link`
//! sends them when the run recalls the lease.

use anyhow::{Context, Result};
use tempfile::TempPath;

use super::Worker;
use crate::event::{Oid, TaskEvent};
use crate::git::Repo;
use crate::remote::link::Parcel;

const MOST_REMAINS: usize = 256;

/// The events of a lease that its run has not stored.
pub struct Remains {
    pub lease: String,
    /// The run and the task, as shown in messages.
    pub name: String,
    /// Whether the events have at least been sent to a run that was listening.
    pub is_delivered: bool,
    /// How many earlier events of the lease the run has stored.
    pub stored: usize,
    pub events: Vec<TaskEvent>,
    pub repo: Repo,
    /// The commits that the run is known to have.
    pub known: Vec<Oid>,
}

impl Remains {
    pub fn keep(self, worker: &Worker) {
        let mut remains = worker.remains.borrow_mut();
        remains.truncate(MOST_REMAINS);
        remains.push_front(self);
    }

    /// A message that says where the work is, if it never reached its run. The worker prints it as it exits.
    pub fn whereabouts(&self) -> Option<String> {
        let work = self.events.iter().filter_map(TaskEvent::work).next_back();
        let commit = &work.filter(|_| !self.is_delivered)?.commit;
        let folder = self.repo.root().display();
        Some(format!(
            "The work of {} did not reach its run. It is commit {commit} in {folder}.",
            self.name
        ))
    }
}

/// Stops a lease, and returns its events after the first `stored_count`, with a bundle of their work.
pub async fn give_back(
    worker: &Worker,
    lease: &str,
    heard: usize,
) -> Result<Parcel<Vec<TaskEvent>>> {
    worker.leases.borrow().get(lease).inspect(|holding| holding.give_up());
    let is_over = |(): &()| worker.leases.borrow().get(lease).is_none_or(|holding| holding.is_over);
    worker.changed.subscribe().wait_for(is_over).await?;
    let (events, repo, known) = {
        let remains = worker.remains.borrow();
        let Remains { stored, events, repo, known, .. } =
            remains.iter().find(|it| it.lease == lease).context("nothing is left of it")?;
        // If the run has lost events that it once stored, the later ones would make no sense to it.
        let skipped = heard.checked_sub(*stored).context("the run knows too little")?;
        (events.iter().skip(skipped).cloned().collect::<Vec<_>>(), repo.clone(), known.clone())
    };
    let bundle = bundle_of(worker, &repo, &events, &known).await?;
    Ok((events, bundle))
}

/// Bundles the commits that `events` name, without the `known` ones. Returns `None` if they name no work.
pub async fn bundle_of(
    worker: &Worker,
    repo: &Repo,
    events: &[TaskEvent],
    known: &[Oid],
) -> Result<Option<TempPath>> {
    let commits: Vec<_> =
        events.iter().filter_map(TaskEvent::work).map(|work| work.commit.clone()).collect();
    if commits.is_empty() {
        return Ok(None);
    }
    let bundle = worker.node.temp_file()?;
    repo.write_bundle(&bundle, &commits, &[], known).await.map(|()| Some(bundle))
}
