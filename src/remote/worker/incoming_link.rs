//! Handles one link that a run has opened to this worker: the offer of a lease, or the recall of one.
//! `serve` starts a task for each link.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};

use super::leased_attempt::{Job, Link};
use super::state::{Holding, Worker};
use super::unstored_events::{Remains, bundle_of};
use crate::event::{Failure, TaskEvent};
use crate::remote::link::Parcel;
use crate::remote::wire::{ToRun, ToWorker};

/// How long a link waits out a NATS outage, for its first message or to send its last ones.
const LAST_WORDS: Duration = Duration::from_secs(600);

/// Does what the first message of a link asks for, and sends the result.
pub async fn answer(worker: &Worker, link: Link) {
    let opening = timeout(LAST_WORDS, link.receive()).await.unwrap_or_else(|late| Err(late.into()));
    let mut about = link.id.clone();
    match opening {
        Ok((ToWorker::Offer { terms, agent, assignment }, _)) => {
            let (is_lost, lost) = watch::channel(false);
            let holding = Holding {
                run: link.peer.clone(),
                agent: agent.clone(),
                renewed_at: Instant::now(),
                is_lost,
                is_over: false,
            };
            worker.leases.borrow_mut().insert(link.id.clone(), holding);
            worker.changed.send_replace(());
            let mut job = Job::new(worker, &link, &assignment, lost);
            let last = job.work(&terms, &agent, *assignment).await;
            link.send(last_note(last));
            if let Some(holding) = worker.leases.borrow_mut().get_mut(&link.id) {
                holding.is_over = true;
            }
            worker.changed.send_replace(());
        }
        Ok((ToWorker::Recall { lease, heard }, _)) => {
            let (events, bundle) = give_back(worker, &lease, heard).await.unwrap_or_default();
            link.send_with(ToRun::Remains(events), bundle);
            about = lease;
        }
        Ok(_) => {}
        Err(problem) => link.send(last_note(Err(problem))),
    }
    let is_sent = see_off(worker, &link).await;
    let holding = worker.leases.borrow_mut().remove(&link.id);
    let is_heard = holding.is_none_or(|it| it.renewed_at.elapsed() < worker.patience());
    if let Some(remains) = worker.remains.borrow_mut().iter_mut().find(|it| it.lease == about) {
        remains.is_delivered |= is_sent && is_heard;
    }
    if !is_heard || about != link.id {
        // The run may have been killed during an upload, which leaves chunks in our object store.
        worker.is_untidy.notify_one();
    }
}

/// Waits until NATS has stored a link's last messages, and says whether it has. The wait is limited, because a run
/// that has gone accepts no messages and must not keep the worker from exiting.
async fn see_off(worker: &Worker, link: &Link) -> bool {
    let began = Instant::now();
    let mut changed = worker.changed.subscribe();
    let mut hopeless_since = None;
    loop {
        let is_no_outage = worker.is_draining.get() || worker.node.bus.is_connected();
        hopeless_since = is_no_outage.then(|| hopeless_since.unwrap_or_else(Instant::now));
        let grace = 10 * worker.patience().min(Duration::from_secs(6));
        let deadline = hopeless_since.map_or(began + LAST_WORDS, |since| since + grace);
        tokio::select! {
            is_sent = link.flush() => return is_sent,
            () = sleep_until(deadline) => return false,
            _ = changed.changed() => {}
        }
    }
}

/// The message that ends a lease. A fault of this machine, such as a full disk, is reported as an interruption, so
/// that it costs the task no retry.
fn last_note(outcome: Result<TaskEvent>) -> ToRun {
    match outcome.map_err(Failure::from) {
        Ok(outcome) => ToRun::Outcome(outcome),
        Err(failure) if failure.is_machines_fault() => {
            ToRun::Outcome(TaskEvent::TaskInterrupted { failure: Some(failure) })
        }
        Err(failure) => ToRun::Spoiled(failure.message),
    }
}

/// Stops a lease, and returns its events after the first `stored_count`, with a bundle of their work.
async fn give_back(worker: &Worker, lease: &str, heard: usize) -> Result<Parcel<Vec<TaskEvent>>> {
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
    let bundle = bundle_of(&worker.node, &repo, &events, &known).await?;
    Ok((events, bundle))
}
