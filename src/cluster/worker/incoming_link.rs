//! Handles one link that a run has opened to this worker: the offer of a lease, or the recall of one.
//! `serve` starts a task for each link.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};

use super::leased_attempt::{LeasedAttempt, RunLink};
use super::state::{ActiveLease, Worker};
use super::unstored_events::{UnstoredEvents, bundle_work};
use crate::cluster::link::WithBundle;
use crate::cluster::wire::{ToRun, ToWorker};
use crate::event::{Failure, TaskEvent};

/// How long a link waits out a NATS outage, for its first message or to send its last ones.
const OUTAGE_TIMEOUT: Duration = Duration::from_secs(600);

/// Does what the first message of a link asks for, and sends the result.
pub async fn handle_link(worker: &Worker, link: RunLink) {
    let first_message =
        timeout(OUTAGE_TIMEOUT, link.receive()).await.unwrap_or_else(|late| Err(late.into()));
    let mut lease_id = link.id.clone();
    match first_message {
        Ok((ToWorker::Offer { lease_settings, agent, assignment }, _)) => {
            let (is_lost, lost) = watch::channel(false);
            let active = ActiveLease {
                run: link.peer.clone(),
                agent: agent.clone(),
                renewed_at: Instant::now(),
                is_lost,
                is_over: false,
            };
            worker.leases.borrow_mut().insert(link.id.clone(), active);
            worker.changed.send_replace(());
            let mut attempt = LeasedAttempt::new(worker, &link, &assignment, lost);
            let last = attempt.run(&lease_settings, &agent, *assignment).await;
            link.send(final_message(last));
            if let Some(active) = worker.leases.borrow_mut().get_mut(&link.id) {
                active.is_over = true;
            }
            worker.changed.send_replace(());
        }
        Ok((ToWorker::Recall { lease, stored_count }, _)) => {
            let (events, bundle) =
                answer_recall(worker, &lease, stored_count).await.unwrap_or_default();
            link.send_with(ToRun::UnstoredEvents(events), bundle);
            lease_id = lease;
        }
        Ok(_) => {}
        Err(problem) => link.send(final_message(Err(problem))),
    }
    let is_sent = flush_final_messages(worker, &link).await;
    let active = worker.leases.borrow_mut().remove(&link.id);
    let is_renewed = active.is_none_or(|it| it.renewed_at.elapsed() < worker.lease_timeout());
    if let Some(unstored_events) =
        worker.unstored_events.borrow_mut().iter_mut().find(|it| it.lease == lease_id)
    {
        unstored_events.is_delivered |= is_sent && is_renewed;
    }
    if !is_renewed || lease_id != link.id {
        // The run may have been killed during an upload, which leaves chunks in our object store.
        worker.cleanup_needed.notify_one();
    }
}

/// Waits until NATS has stored a link's last messages, and says whether it has. The wait is limited, because a run
/// that has gone accepts no messages and must not keep the worker from exiting.
async fn flush_final_messages(worker: &Worker, link: &RunLink) -> bool {
    let started_at = Instant::now();
    let mut changed = worker.changed.subscribe();
    let mut grace_since = None;
    loop {
        let is_grace_running = worker.is_draining.get() || worker.node.bus.is_connected();
        grace_since = is_grace_running.then(|| grace_since.unwrap_or_else(Instant::now));
        let grace = 10 * worker.lease_timeout().min(Duration::from_secs(6));
        let deadline = grace_since.map_or(started_at + OUTAGE_TIMEOUT, |since| since + grace);
        tokio::select! {
            is_sent = link.flush() => return is_sent,
            () = sleep_until(deadline) => return false,
            _ = changed.changed() => {}
        }
    }
}

/// The message that ends a lease. A fault of this machine, such as a full disk, is reported as an interruption, so
/// that it costs the task no retry.
fn final_message(outcome: Result<TaskEvent>) -> ToRun {
    match outcome.map_err(Failure::from) {
        Ok(outcome) => ToRun::Outcome(outcome),
        Err(failure) if failure.is_machine_fault() => {
            ToRun::Outcome(TaskEvent::TaskInterrupted { failure: Some(failure) })
        }
        Err(failure) => ToRun::Unreadable(failure.message),
    }
}

/// Stops a lease, and returns its events after the first `stored_count`, with a bundle of their work.
async fn answer_recall(
    worker: &Worker,
    lease: &str,
    stored_count: usize,
) -> Result<WithBundle<Vec<TaskEvent>>> {
    worker.leases.borrow().get(lease).inspect(|active| active.give_up());
    let is_over = |(): &()| worker.leases.borrow().get(lease).is_none_or(|active| active.is_over);
    worker.changed.subscribe().wait_for(is_over).await?;
    let (events, repo, known) = {
        let unstored_events = worker.unstored_events.borrow();
        let UnstoredEvents { stored, events, repo, known, .. } =
            unstored_events.iter().find(|it| it.lease == lease).context("nothing is left of it")?;
        // If the run has lost events that it once stored, the later ones would make no sense to it.
        let skipped = stored_count.checked_sub(*stored).context("the run knows too little")?;
        (events.iter().skip(skipped).cloned().collect::<Vec<_>>(), repo.clone(), known.clone())
    };
    let bundle = bundle_work(&worker.node, &repo, &events, &known).await?;
    Ok((events, bundle))
}
