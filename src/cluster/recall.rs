//! Fetches from a worker the events and work of a lease that ended before the run had stored them.
//! `dispatcher` does this after it has lost a worker, and when it resumes a run.

use std::time::Duration;

use anyhow::{Result, anyhow};

use super::lease::{import_bundle, set_work_ref};
use super::membership::Cluster;
use super::validate;
use super::wire::{ToRun, ToWorker};
use crate::attempt::Assignment;
use crate::event::TaskEvent;
use crate::git::Repo;

impl Cluster {
    /// Waits up to `limit` for the worker that holds `lease` to be present, and says whether it is.
    pub async fn wait_for_worker(&self, lease: &str, limit: Duration) -> bool {
        let (mut changes, node) = (self.changes(), node_of(lease));
        let is_online = || {
            self.known_workers.borrow().0.get(node).is_some_and(|worker| !worker.status.has_left)
        };
        tokio::time::timeout(limit, changes.wait_for(|()| is_online())).await.is_ok()
    }

    /// Ends a lease and returns its events after the first `stored_count`. Their commits are imported, but no ref
    /// points at them. It waits for the worker with no timeout.
    pub async fn recall(
        &self,
        lease: &str,
        stored_count: usize,
        repo: &Repo,
    ) -> Result<Vec<TaskEvent>> {
        let link =
            self.node.link(&format!("recall-{:012x}", fastrand::u64(..1 << 48)), node_of(lease));
        link.send(ToWorker::Recall { lease: lease.into(), stored_count });
        match link.receive().await? {
            (ToRun::UnstoredEvents(events), bundle) => {
                import_bundle(repo, bundle).await.map(|()| events)
            }
            _ => Err(anyhow!("the worker did not answer the recall")),
        }
    }

    /// Like [`Self::recall`], for a lease that no later attempt has superseded. The events are validated so that they
    /// can be recorded, and their work is put at its ref.
    pub async fn recover_events(
        &self,
        lease: &crate::progress::LeaseRecord,
        mut assignment: Assignment,
        repo: &Repo,
    ) -> Result<Vec<TaskEvent>> {
        let mut events = Vec::new();
        assignment.base = Some(lease.base.clone());
        for event in self.recall(&lease.id, lease.events_stored, repo).await? {
            let event = validate::event(event, &assignment, &lease.worker)?;
            set_work_ref(repo, &event).await?;
            assignment.progress.apply(&event);
            events.push(event);
        }
        Ok(events)
    }
}

fn node_of(lease: &str) -> &str {
    lease.rsplit_once('-').map_or(lease, |(node, _)| node)
}
