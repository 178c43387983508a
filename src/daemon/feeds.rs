//! The daemon's live feeds of events, status and transcripts, which `server` sends to WebSocket subscribers. Each run
//! is followed once, however many read it, and a slow reader only falls behind.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value, json};
use tokio::sync::watch;

use super::own_thread::run_on_own_thread;
use crate::acp::TranscriptItem;
use crate::event::EventRecord;
use crate::ids::{RunId, TaskId};
use crate::project::{
    Follower, Project, find_task_entry, latest_remarks, load_schedule, open_store,
};
use crate::report::StatusReport;
use crate::schedule::Schedule;
use crate::store::{FolderWatcher, RunDir, daemon_dir};

/// How many bytes of a run's latest events stay in memory. A reader that is further behind reads from the store.
const MAX_BUFFERED_BYTES: usize = 2 << 20;
const MAX_BATCH_EVENTS: usize = 500;
const BATCH_INTERVAL_PER_READER: Duration = Duration::from_millis(2);
const MIN_BATCH_INTERVAL: Duration = Duration::from_millis(20);
const MAX_BATCH_INTERVAL: Duration = Duration::from_millis(500);
const MIN_UPDATE_INTERVAL: Duration = Duration::from_millis(150);

pub type RawJson = Arc<RawValue>;

pub struct Feeds {
    events: FeedsByRun<EventTail>,
    statuses: FeedsByRun<StatusSnapshot>,
    /// Notified when any run or any mail may have changed.
    pub changes: watch::Receiver<()>,
    /// Notified when the daemon's folder changes, as it does when a token is revoked.
    pub tokens: watch::Receiver<()>,
}

/// The running feeds of one kind, by run. A feed ends with its last reader.
struct FeedsByRun<T>(Mutex<HashMap<RunId, Weak<watch::Receiver<T>>>>);

struct FeedReader<T> {
    latest: watch::Receiver<T>,
    _feed: Arc<watch::Receiver<T>>,
}

/// A run's latest events, each with its `seq`.
#[derive(Default)]
struct EventTail {
    events: VecDeque<(u64, RawJson)>,
    bytes: usize,
    last_seq: u64,
}

/// A run's latest status. Each task carries the revision in which it last changed, so that a reader is sent only what
/// is new to it.
#[derive(Default)]
struct StatusSnapshot {
    revision: u64,
    /// The revision in which the list of tasks last changed.
    listed_in: u64,
    counted_until: Option<Timestamp>,
    head: Map<String, Value>,
    activities: BTreeMap<TaskId, String>,
    tasks: Vec<(u64, Value)>,
}

/// A notification of the `status` feed: a [`StatusReport`] with three more fields, and only the tasks that are new to
/// the reader.
#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct StatusUpdate<'a> {
    /// The report without its tasks.
    #[serde(flatten)]
    #[cfg_attr(test, ts(skip))]
    head: &'a Map<String, Value>,
    activities: &'a BTreeMap<TaskId, String>,
    /// How many seconds ago the durations in this status were computed.
    age: f64,
    is_whole: bool,
    #[cfg_attr(test, ts(skip))]
    tasks: Vec<&'a Value>,
}

/// A notification of the `transcript` feed.
#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct TranscriptUpdate {
    remarks: Vec<TranscriptItem>,
}

/// A notification of the `changes` feed, which says only that something may have changed.
#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct ChangeNotice {}

impl Feeds {
    pub fn new(project: &Project) -> Result<Self> {
        let change_dir = RunDir::create_notify_file(&project.data_dir)
            .context("cannot write in the project's store")?;
        let changes = on_change(FolderWatcher::new(&change_dir), Duration::from_secs(1));
        let tokens = on_change(
            FolderWatcher::new(&daemon_dir(&project.data_dir)),
            Duration::from_millis(10),
        );
        Ok(Self {
            events: FeedsByRun(Mutex::default()),
            statuses: FeedsByRun(Mutex::default()),
            changes,
            tokens,
        })
    }

    pub fn subscribe_to_changes(&self) -> Subscription {
        let mut changes = self.changes.clone();
        changes.mark_unchanged();
        Subscription(FeedPosition::Changes(changes))
    }

    /// Gives the run's events whose `seq` is greater than `since`.
    pub fn subscribe_to_events(&self, run: RunDir, since: u64) -> Subscription {
        Subscription(FeedPosition::EventPage {
            reader: self.events.reader(&run, follow_events),
            run,
            seq: since,
        })
    }

    pub fn subscribe_to_status(&self, run: &RunDir) -> Subscription {
        Subscription(FeedPosition::Status {
            reader: self.statuses.reader(run, follow_status),
            revision: 0,
        })
    }
}

/// Returns a channel that is notified when `folder` changes, at most once in each `min_interval`.
fn on_change(mut folder: FolderWatcher, min_interval: Duration) -> watch::Receiver<()> {
    let (sender, receiver) = watch::channel(());
    tokio::spawn(async move {
        while !sender.is_closed() {
            folder.changed().await;
            sender.send_replace(());
            tokio::time::sleep(min_interval).await;
        }
    });
    receiver
}

impl<T: Default + Send + Sync + 'static> FeedsByRun<T> {
    fn reader<F: Future<Output = Result<()>>>(
        &self,
        run: &RunDir,
        follow: impl FnOnce(RunDir, watch::Sender<T>) -> F + Send + 'static,
    ) -> FeedReader<T> {
        let mut feeds = self.0.lock().expect("nothing here panics");
        feeds.retain(|_, feed| feed.upgrade().is_some_and(|feed| feed.has_changed().is_ok()));
        let feed = feeds.get(&run.id).and_then(Weak::upgrade).unwrap_or_else(|| {
            let (sender, receiver) = watch::channel(T::default());
            let run = run.clone();
            tokio::spawn(run_on_own_thread(move || async move {
                tokio::select! {
                    failure = follow(run, sender.clone()) => Ok(failure?),
                    () = sender.closed() => Ok(()),
                }
            }));
            Arc::new(receiver)
        });
        feeds.insert(run.id.clone(), Arc::downgrade(&feed));
        FeedReader { latest: (*feed).clone(), _feed: feed }
    }
}

impl<T> FeedReader<T> {
    async fn changed(&mut self) -> Result<()> {
        self.latest.changed().await.context("the run can no longer be read")
    }
}

fn to_raw_json(value: &impl Serialize) -> Result<RawJson> {
    Ok(to_raw_value(value)?.into())
}

fn to_json_by_seq(records: Vec<EventRecord>) -> Result<Vec<(u64, RawJson)>> {
    records.iter().map(|record| Ok((record.seq, to_raw_json(record)?))).collect()
}

async fn follow_events(run: RunDir, tail: watch::Sender<EventTail>) -> Result<()> {
    let mut follower = Follower::new(run.clone(), open_store(&run)?.last_seq()?)?;
    tail.send_modify(|tail| tail.last_seq = follower.seq);
    loop {
        let events = to_json_by_seq(follower.read()?)?;
        if events.is_empty() {
            follower.wait().await;
            continue;
        }
        let is_backlog = events.len() >= MAX_BATCH_EVENTS;
        tail.send_modify(|tail| {
            tail.bytes += events.iter().map(|(_, event)| event.get().len()).sum::<usize>();
            tail.events.extend(events);
            tail.last_seq = follower.seq;
            while tail.bytes > MAX_BUFFERED_BYTES {
                tail.bytes -= tail.events.pop_front().map_or(0, |(_, event)| event.get().len());
            }
        });
        // Each reader costs a write, however few events it is sent, so more readers get larger and rarer batches.
        if !is_backlog {
            let readers = u32::try_from(tail.receiver_count()).unwrap_or(u32::MAX);
            tokio::time::sleep(
                (BATCH_INTERVAL_PER_READER * readers).clamp(MIN_BATCH_INTERVAL, MAX_BATCH_INTERVAL),
            )
            .await;
        }
    }
}

async fn follow_status(run: RunDir, snapshot: watch::Sender<StatusSnapshot>) -> Result<()> {
    let mut follower = Follower::new(run.clone(), 0)?;
    let mut schedule = Schedule::default();
    let mut last_seen = None;
    loop {
        let started_at = Instant::now();
        let is_owned = follower.catch_up(|record| schedule.apply(&record))?;
        let activities = follower.live_activity.clone().unwrap_or_default().activities;
        let has_changed =
            last_seen.replace((follower.seq, is_owned)) != Some((follower.seq, is_owned));
        let status = has_changed.then(|| json!(StatusReport::of(&schedule, &run, is_owned)));
        snapshot.send_if_modified(|snapshot| {
            snapshot.counted_until = schedule.elapsed_until();
            snapshot.update(status, activities)
        });
        // Sleep ten times as long as the update took, so that a large run takes only a small share of our time.
        tokio::time::sleep(
            MIN_UPDATE_INTERVAL.max(started_at.elapsed() * 10).min(Duration::from_secs(2)),
        )
        .await;
        if follower.is_up_to_date()? {
            follower.wait().await;
        }
    }
}

impl StatusSnapshot {
    /// Stores a new status and activities. Returns whether anything has changed.
    fn update(&mut self, status: Option<Value>, activities: BTreeMap<TaskId, String>) -> bool {
        if status.is_none() && self.activities == activities {
            return false;
        }
        self.revision += 1;
        if let Some(Value::Object(mut head)) = status {
            let Some(Value::Array(tasks)) = head.shift_remove("tasks") else { return false };
            if self.listed_in == 0
                || !tasks
                    .iter()
                    .map(|task| &task["id"])
                    .eq(self.tasks.iter().map(|(_, task)| &task["id"]))
            {
                (self.listed_in, self.tasks) = (self.revision, vec![(0, Value::Null); tasks.len()]);
            }
            for (old, task) in self.tasks.iter_mut().zip(tasks).filter(|(old, task)| old.1 != *task)
            {
                *old = (self.revision, task);
            }
            self.head = head;
        }
        self.activities = activities;
        true
    }

    /// What a reader that has seen `revision` lacks.
    fn since(&self, revision: u64) -> Result<RawJson> {
        let tasks = self
            .tasks
            .iter()
            .filter(|(changed_in, _)| *changed_in > revision)
            .map(|(_, task)| task);
        to_raw_json(&StatusUpdate {
            head: &self.head,
            activities: &self.activities,
            age: self
                .counted_until
                .map_or(0.0, |then| Timestamp::now().duration_since(then).as_secs_f64()),
            is_whole: self.listed_in > revision,
            tasks: tasks.collect(),
        })
    }
}

/// One reader's position in a live feed.
pub struct Subscription(FeedPosition);

enum FeedPosition {
    EventPage {
        run: RunDir,
        reader: FeedReader<EventTail>,
        seq: u64,
    },
    Status {
        reader: FeedReader<StatusSnapshot>,
        revision: u64,
    },
    Transcript {
        run: RunDir,
        task: TaskId,
        is_command: bool,
        watch: FolderWatcher,
        last: Option<RawJson>,
    },
    Changes(watch::Receiver<()>),
}

impl Subscription {
    /// Follows one task's transcript. Unlike the other feeds, this one is not shared among readers.
    pub fn for_transcript(run: RunDir, task: Option<String>) -> Result<Self> {
        let schedule = load_schedule(&run)?;
        let task = &find_task_entry(&schedule, &task.context("name the `task`")?)?.task;
        let watch = FolderWatcher::new(run.task_log(&task.id).parent().unwrap_or(&run.path));
        Ok(Self(FeedPosition::Transcript {
            run,
            task: task.id.clone(),
            is_command: task.is_command(),
            watch,
            last: None,
        }))
    }

    /// Waits for the next notifications.
    pub async fn next(&mut self) -> Result<Vec<RawJson>> {
        match &mut self.0 {
            FeedPosition::Changes(changes) => changes
                .changed()
                .await
                .map(|()| to_raw_json(&ChangeNotice {}).map(|it| vec![it]))?,
            FeedPosition::Status { reader, revision } => {
                let snapshot = reader
                    .latest
                    .wait_for(|snapshot| snapshot.revision > *revision)
                    .await
                    .context("the run can no longer be read")?;
                snapshot
                    .since(std::mem::replace(revision, snapshot.revision))
                    .map(|update| vec![update])
            }
            FeedPosition::EventPage { run, reader, seq } => {
                let events = next_events(run, reader, *seq).await?;
                *seq = events.last().map_or(*seq, |(last, _)| *last);
                Ok(events.into_iter().map(|(_, event)| event).collect())
            }
            FeedPosition::Transcript { run, task, is_command, watch, last } => loop {
                if last.is_some() {
                    watch.changed().await;
                    tokio::time::sleep(MIN_UPDATE_INTERVAL).await;
                }
                let run = run.clone();
                let task = task.clone();
                let is_command = *is_command;
                let latest = run_on_own_thread(move || async move {
                    let remarks = latest_remarks(&run, &task, is_command).into();
                    Ok(to_raw_json(&TranscriptUpdate { remarks })?)
                })
                .await?;
                if last.replace(latest.clone()).is_none_or(|last| last.get() != latest.get()) {
                    return Ok(vec![latest]);
                }
            },
        }
    }
}

async fn next_events(
    run: &RunDir,
    reader: &mut FeedReader<EventTail>,
    seq: u64,
) -> Result<Vec<(u64, RawJson)>> {
    loop {
        let is_behind = {
            let tail = reader.latest.borrow_and_update();
            let start = tail.events.partition_point(|(number, _)| *number <= seq);
            if tail.events.get(start).is_some_and(|(number, _)| *number == seq + 1) {
                return Ok(tail.events.range(start..).take(MAX_BATCH_EVENTS).cloned().collect());
            }
            tail.last_seq > seq
        };
        if is_behind {
            let run = run.clone();
            let page = run_on_own_thread(move || async move {
                Ok(to_json_by_seq(open_store(&run)?.page_after(seq, MAX_BATCH_EVENTS)?)?)
            });
            return Ok(page.await?);
        }
        reader.changed().await?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_status_update_has_the_report_then_its_own_fields_then_the_changed_tasks() {
        let mut snapshot = StatusSnapshot::default();
        let report = json!({"id": "r1", "tasks": [{"id": "a"}]});
        assert!(snapshot.update(Some(report), BTreeMap::new()));
        assert_eq!(
            snapshot.since(0).unwrap().get(),
            r#"{"id":"r1","activities":{},"age":0.0,"is_whole":true,"tasks":[{"id":"a"}]}"#
        );

        assert!(!snapshot.update(None, BTreeMap::new()));
        assert!(snapshot.update(None, [(TaskId::new("a"), "reads".into())].into()));
        assert_eq!(
            snapshot.since(1).unwrap().get(),
            r#"{"id":"r1","activities":{"a":"reads"},"age":0.0,"is_whole":false,"tasks":[]}"#
        );
    }
}
