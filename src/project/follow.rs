//! Follows a run from another process: reads its stored events in order, each once, even while the run changes owner.
//! It serves `attach`, `logs --follow`, `send --wait` and the daemon's feeds.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::Project;
use crate::dispatcher::LiveActivity;
use crate::event::{Event, EventRecord, RunEvent, TaskEvent};
use crate::ids::{RunId, TaskId};
use crate::ipc;
use crate::report::{RunView, StatusReport};
use crate::schedule::{Schedule, TaskPhase};
use crate::store::{EventStore, FolderWatcher, RunDir, RunOwner};

const MAX_BATCH_EVENTS: usize = 500;
/// However busy a run is, a follower asks its owner no more often than this.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(20);

pub struct Follower {
    pub dir: RunDir,
    store: EventStore,
    /// Identifies the store's file, so that we notice when the run is removed or replaced.
    identity: Option<u64>,
    /// The `seq` of the last event that was returned.
    pub seq: u64,
    /// What the run's tasks were last known to be doing. It is set only while the run has an owner.
    pub live_activity: Option<LiveActivity>,
    watch: Option<FolderWatcher>,
}

impl Follower {
    pub fn new(dir: RunDir, seq: u64) -> Result<Self> {
        let store = EventStore::open_existing(&dir)?;
        let store = store.with_context(|| format!("run {} has been removed", dir.id))?;
        Ok(Self { identity: store.inode(), store, dir, seq, live_activity: None, watch: None })
    }

    /// Returns the next batch of stored events, without waiting for more.
    pub fn read(&mut self) -> Result<Vec<EventRecord>> {
        ensure!(self.store.inode() == self.identity, "run {} has been removed", self.dir.id);
        let records = self.store.page_after(self.seq, MAX_BATCH_EVENTS)?;
        self.seq = records.last().map_or(self.seq, |last| last.seq);
        Ok(records)
    }

    /// Passes every stored event that is new to `visit`. Returns whether the run has an owner, and so may record more.
    pub fn catch_up(&mut self, mut visit: impl FnMut(EventRecord)) -> Result<bool> {
        // Check the owner before reading: an owner that ends in between has by then recorded how the run ended.
        let is_owned = RunOwner::of(&self.dir).is_some();
        loop {
            match self.read()? {
                records if records.is_empty() => return Ok(is_owned),
                records => records.into_iter().for_each(&mut visit),
            }
        }
    }

    pub fn is_up_to_date(&self) -> Result<bool> {
        Ok(self.store.last_seq()? == self.seq)
    }

    /// Returns when there may be news: an event, an activity, or another owner.
    pub async fn wait(&mut self) {
        let Some(owner) = RunOwner::of(&self.dir) else {
            return match (self.live_activity.take(), &mut self.watch) {
                (None, Some(watch)) => drop(watch.changed().await),
                // Return at once, so that the caller reads what was stored before the watch began.
                _ => self.watch = Some(FolderWatcher::new(&self.dir.path)),
            };
        };
        self.watch = None;
        tokio::time::sleep(MIN_POLL_INTERVAL).await;
        let known = self.live_activity.as_ref().map(|live_activity| live_activity.revision);
        self.live_activity = ipc::await_activity(&owner, known).await.ok().flatten();
        if self.live_activity.is_none() {
            // The owner is about to listen, or about to leave.
            tokio::time::sleep(5 * MIN_POLL_INTERVAL).await;
        }
    }
}

impl Project {
    /// Shows `view` a run's events, as its owner's terminal shows them, until it has no owner.
    pub async fn attach(
        &self,
        run: Option<&RunId>,
        view: &mut dyn RunView,
    ) -> Result<StatusReport> {
        let mut follower = Follower::new(self.find_run(run)?, 0)?;
        let mut schedule = Schedule::default();
        view.set_run(&follower.dir);
        if !view.wants_history() {
            for record in skip_history(&mut follower, &mut schedule)? {
                view.show(&record, &schedule);
            }
        }
        loop {
            let is_owned = follower.catch_up(|record| {
                schedule.apply(&record);
                view.show(&record, &schedule);
            })?;
            if !is_owned {
                return Ok(StatusReport::of(&schedule, &follower.dir, false));
            }
            for (task, activity) in
                follower.live_activity.iter().flat_map(|live_activity| &live_activity.activities)
            {
                view.show_activity(task, activity);
            }
            follower.wait().await;
        }
    }
}

/// Applies every stored event to `schedule`. Returns the few events that show a live run's present state: its plan, and
/// the start or the wait of each task that is still active, waiting or blocked.
fn skip_history(follower: &mut Follower, schedule: &mut Schedule) -> Result<Vec<EventRecord>> {
    let (mut plan, mut latest) = (None, HashMap::new());
    let is_owned = follower.catch_up(|record| {
        schedule.apply(&record);
        match &record.event {
            Event::Run(RunEvent::PlanLoaded { .. }) => plan = Some(record),
            Event::Task {
                task,
                event:
                    TaskEvent::TaskStarted { .. }
                    | TaskEvent::TaskWaiting { .. }
                    | TaskEvent::TaskBlocked { .. },
            } => _ = latest.insert(task.clone(), record),
            _ => {}
        }
    })?;
    let is_current = |task: &TaskId| {
        let phase = schedule.entry(task).map(|entry| entry.phase());
        phase.is_some_and(|it| {
            it.is_active() || matches!(it, TaskPhase::Waiting | TaskPhase::Blocked)
        })
    };
    latest.retain(|task, _| is_current(task));
    let mut records: Vec<_> = latest.into_values().collect();
    records.sort_by_key(|record| record.seq);
    Ok(plan.into_iter().chain(records).filter(|_| is_owned).collect())
}

/// Asks a live run what its tasks are doing. The answer is empty if its owner is stopped or too busy to reply soon.
pub async fn fetch_activity(dir: &RunDir) -> LiveActivity {
    let request = async { ipc::await_activity(&RunOwner::of(dir)?, None).await.ok()? };
    tokio::time::timeout(Duration::from_secs(2), request).await.ok().flatten().unwrap_or_default()
}
