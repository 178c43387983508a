//! The events of a lease that ended before its run stored them. `leased_attempt` keeps them, and `incoming_link`
//! sends them when the run recalls the lease.

use anyhow::Result;
use tempfile::TempPath;

use crate::cluster::link::NatsNode;
use crate::event::TaskEvent;
use crate::git::Repo;
use crate::ids::Oid;

/// The events of a lease that its run has not stored.
pub struct UnstoredEvents {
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

impl UnstoredEvents {
    /// A message that says where the work is, if it never reached its run. The worker prints it as it exits.
    pub fn undelivered_work_notice(&self) -> Option<String> {
        let work = self.events.iter().filter_map(TaskEvent::saved_work).next_back();
        let commit = &work.filter(|_| !self.is_delivered)?.commit;
        let folder = self.repo.root().display();
        Some(format!(
            "The work of {} did not reach its run. It is commit {commit} in {folder}.",
            self.name
        ))
    }
}

/// Bundles the commits that `events` name, without the `known` ones. Returns `None` if they name no work.
pub async fn bundle_work(
    node: &NatsNode,
    repo: &Repo,
    events: &[TaskEvent],
    known: &[Oid],
) -> Result<Option<TempPath>> {
    let commits: Vec<_> =
        events.iter().filter_map(TaskEvent::saved_work).map(|work| work.commit.clone()).collect();
    if commits.is_empty() {
        return Ok(None);
    }
    let bundle = node.temp_file()?;
    repo.write_bundle(&bundle, &commits, &[], known).await.map(|()| Some(bundle))
}
