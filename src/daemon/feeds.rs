//! The daemon's live feeds of events, status and transcripts, which `server` sends to WebSocket subscribers. Each run
//! is followed once, however many read it, and a slow reader only falls behind.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value, json};
use tokio::sync::watch;

use super::own_thread::aside;
use crate::event::{Record, RunId};
use crate::project::{Follower, Project, entry_of, latest_remarks, schedule_of, store_of};
use crate::report::Status;
use crate::schedule::Schedule;
use crate::store::{RunDir, Watch, daemon_dir};

/// A reader that is further behind than this reads from the store.
const KEPT_BYTES: usize = 2 << 20;
const BATCH: usize = 500;
const GAP_PER_READER: Duration = Duration::from_millis(2);
const SHORTEST_GAP: Duration = Duration::from_millis(20);
const LONGEST_GAP: Duration = Duration::from_millis(500);
const SHORTEST_REDRAW: Duration = Duration::from_millis(150);

pub type Json = Arc<RawValue>;

pub struct Feeds {
    events: Shared<Tail>,
    statuses: Shared<Board>,
    /// Changes when any run or any mail may have.
    pub changes: watch::Receiver<()>,
    /// Changes when a token may have been revoked.
    pub tokens: watch::Receiver<()>,
}

/// By run. A feed ends with its last reader.
struct Shared<T>(Mutex<HashMap<RunId, Weak<watch::Receiver<T>>>>);

struct Reader<T> {
    latest: watch::Receiver<T>,
    _feed: Arc<watch::Receiver<T>>,
}

/// The latest events.
#[derive(Default)]
struct Tail {
    events: VecDeque<(u64, Json)>,
    bytes: usize,
    last_seq: u64,
}

/// The latest status, with the edition in which each task last changed.
#[derive(Default)]
struct Board {
    edition: u64,
    /// The edition in which the list of tasks last changed.
    listed_in: u64,
    counted_until: Option<Timestamp>,
    head: Map<String, Value>,
    tasks: Vec<(u64, Value)>,
}

impl Feeds {
    pub fn new(project: &Project) -> Result<Self> {
        let bell =
            RunDir::hang_bell(&project.data_dir).context("cannot write in the project's store")?;
        let changes = on_change(Watch::new(&bell), Duration::from_secs(1));
        let tokens =
            on_change(Watch::new(&daemon_dir(&project.data_dir)), Duration::from_millis(10));
        Ok(Self {
            events: Shared(Mutex::default()),
            statuses: Shared(Mutex::default()),
            changes,
            tokens,
        })
    }

    pub fn subscribe_to_changes(&self) -> Subscription {
        let mut changes = self.changes.clone();
        changes.mark_unchanged();
        Subscription(Source::Changes(changes))
    }

    /// Gives the run's events whose `seq` is greater than `since`.
    pub fn subscribe_to_events(&self, run: RunDir, since: u64) -> Subscription {
        Subscription(Source::Events {
            reader: self.events.reader(&run, fill_tail),
            run,
            seq: since,
        })
    }

    pub fn subscribe_to_status(&self, run: &RunDir) -> Subscription {
        Subscription(Source::Status { reader: self.statuses.reader(run, fill_board), edition: 0 })
    }
}

fn on_change(mut folder: Watch, gap: Duration) -> watch::Receiver<()> {
    let (ring, heard) = watch::channel(());
    tokio::spawn(async move {
        while !ring.is_closed() {
            folder.changed().await;
            ring.send_replace(());
            tokio::time::sleep(gap).await;
        }
    });
    heard
}

impl<T: Default + Send + Sync + 'static> Shared<T> {
    fn reader<F: Future<Output = Result<()>>>(
        &self,
        run: &RunDir,
        fill: impl FnOnce(RunDir, watch::Sender<T>) -> F + Send + 'static,
    ) -> Reader<T> {
        let mut feeds = self.0.lock().expect("nothing here panics");
        feeds.retain(|_, feed| feed.upgrade().is_some_and(|feed| feed.has_changed().is_ok()));
        let feed = feeds.get(&run.id).and_then(Weak::upgrade).unwrap_or_else(|| {
            let (sender, receiver) = watch::channel(T::default());
            let run = run.clone();
            tokio::spawn(aside(move || async move {
                tokio::select! {
                    failure = fill(run, sender.clone()) => failure,
                    () = sender.closed() => Ok(()),
                }
            }));
            Arc::new(receiver)
        });
        feeds.insert(run.id.clone(), Arc::downgrade(&feed));
        Reader { latest: (*feed).clone(), _feed: feed }
    }
}

impl<T> Reader<T> {
    async fn changed(&mut self) -> Result<()> {
        self.latest.changed().await.context("the run can no longer be read")
    }
}

fn raw(value: &impl serde::Serialize) -> Result<Json> {
    Ok(to_raw_value(value)?.into())
}

fn numbered(records: Vec<Record>) -> Result<Vec<(u64, Json)>> {
    records.iter().map(|record| Ok((record.seq, raw(record)?))).collect()
}

async fn fill_tail(run: RunDir, tail: watch::Sender<Tail>) -> Result<()> {
    let mut follower = Follower::new(run.clone(), store_of(&run)?.last_seq()?)?;
    tail.send_modify(|tail| tail.last_seq = follower.seq);
    loop {
        let events = numbered(follower.read()?)?;
        if events.is_empty() {
            follower.wait().await;
            continue;
        }
        let is_backlog = events.len() >= BATCH;
        tail.send_modify(|tail| {
            tail.bytes += events.iter().map(|(_, event)| event.get().len()).sum::<usize>();
            tail.events.extend(events);
            tail.last_seq = follower.seq;
            while tail.bytes > KEPT_BYTES {
                tail.bytes -= tail.events.pop_front().map_or(0, |(_, event)| event.get().len());
            }
        });
        // Each reader costs a write, however few events it is sent.
        if !is_backlog {
            let readers = u32::try_from(tail.receiver_count()).unwrap_or(u32::MAX);
            tokio::time::sleep((GAP_PER_READER * readers).clamp(SHORTEST_GAP, LONGEST_GAP)).await;
        }
    }
}

async fn fill_board(run: RunDir, board: watch::Sender<Board>) -> Result<()> {
    let mut follower = Follower::new(run.clone(), 0)?;
    let mut schedule = Schedule::default();
    let mut drawn = None;
    loop {
        let began = Instant::now();
        let is_owned = follower.catch_up(|record| schedule.apply(&record))?;
        let activities = json!(follower.pulse.clone().unwrap_or_default().activities);
        let has_moved = drawn.replace((follower.seq, is_owned)) != Some((follower.seq, is_owned));
        let status = has_moved.then(|| json!(Status::of(&schedule, &run, is_owned)));
        board.send_if_modified(|board| {
            board.counted_until = schedule.counted_until();
            board.redraw(status, activities)
        });
        // However large the run, drawing it takes a small share of our time.
        tokio::time::sleep(SHORTEST_REDRAW.max(began.elapsed() * 10).min(Duration::from_secs(2)))
            .await;
        if follower.is_up_to_date()? {
            follower.wait().await;
        }
    }
}

impl Board {
    /// Says whether anything has changed.
    fn redraw(&mut self, status: Option<Value>, activities: Value) -> bool {
        if status.is_none() && self.head.get("activities") == Some(&activities) {
            return false;
        }
        self.edition += 1;
        if let Some(Value::Object(mut head)) = status {
            let Some(Value::Array(tasks)) = head.shift_remove("tasks") else { return false };
            if self.listed_in == 0
                || !tasks
                    .iter()
                    .map(|task| &task["id"])
                    .eq(self.tasks.iter().map(|(_, task)| &task["id"]))
            {
                (self.listed_in, self.tasks) = (self.edition, vec![(0, Value::Null); tasks.len()]);
            }
            for (old, task) in self.tasks.iter_mut().zip(tasks).filter(|(old, task)| old.1 != *task)
            {
                *old = (self.edition, task);
            }
            self.head = head;
        }
        self.head.insert("activities".into(), activities);
        true
    }

    fn since(&self, edition: u64) -> Result<Json> {
        #[derive(serde::Serialize)]
        struct Update<'a> {
            #[serde(flatten)]
            head: &'a Map<String, Value>,
            /// How many seconds ago its times were right.
            age: f64,
            is_whole: bool,
            tasks: Vec<&'a Value>,
        }
        let tasks =
            self.tasks.iter().filter(|(changed_in, _)| *changed_in > edition).map(|(_, task)| task);
        raw(&Update {
            head: &self.head,
            age: self
                .counted_until
                .map_or(0.0, |then| Timestamp::now().duration_since(then).as_secs_f64()),
            is_whole: self.listed_in > edition,
            tasks: tasks.collect(),
        })
    }
}

/// One reader's place in a live view.
pub struct Subscription(Source);

enum Source {
    Events {
        run: RunDir,
        reader: Reader<Tail>,
        seq: u64,
    },
    Status {
        reader: Reader<Board>,
        edition: u64,
    },
    Transcript {
        run: RunDir,
        task: crate::event::TaskId,
        is_command: bool,
        watch: Watch,
        last: Option<Json>,
    },
    Changes(watch::Receiver<()>),
}

impl Subscription {
    /// Follows one task's transcript. Unlike the other feeds, this one is not shared among readers.
    pub fn for_transcript(run: RunDir, task: Option<String>) -> Result<Self> {
        let schedule = schedule_of(&run)?;
        let task = &entry_of(&schedule, &task.context("name the `task`")?)?.task;
        let watch = Watch::new(run.task_log(&task.id).parent().unwrap_or(&run.path));
        Ok(Self(Source::Transcript {
            run,
            task: task.id.clone(),
            is_command: task.is_command(),
            watch,
            last: None,
        }))
    }

    /// Waits for the next notifications.
    pub async fn next(&mut self) -> Result<Vec<Json>> {
        match &mut self.0 {
            Source::Changes(changes) => {
                changes.changed().await.map(|()| raw(&json!({})).map(|it| vec![it]))?
            }
            Source::Status { reader, edition } => {
                let board = reader
                    .latest
                    .wait_for(|board| board.edition > *edition)
                    .await
                    .context("the run can no longer be read")?;
                board.since(std::mem::replace(edition, board.edition)).map(|update| vec![update])
            }
            Source::Events { run, reader, seq } => {
                let events = next_events(run, reader, *seq).await?;
                *seq = events.last().map_or(*seq, |(last, _)| *last);
                Ok(events.into_iter().map(|(_, event)| event).collect())
            }
            Source::Transcript { run, task, is_command, watch, last } => loop {
                if last.is_some() {
                    watch.changed().await;
                    tokio::time::sleep(SHORTEST_REDRAW).await;
                }
                let run = run.clone();
                let task = task.clone();
                let is_command = *is_command;
                let latest = aside(move || async move {
                    raw(&json!({"remarks": latest_remarks(&run, &task, is_command)}))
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
    reader: &mut Reader<Tail>,
    seq: u64,
) -> Result<Vec<(u64, Json)>> {
    loop {
        let is_behind = {
            let tail = reader.latest.borrow_and_update();
            let start = tail.events.partition_point(|(number, _)| *number <= seq);
            if tail.events.get(start).is_some_and(|(number, _)| *number == seq + 1) {
                return Ok(tail.events.range(start..).take(BATCH).cloned().collect());
            }
            tail.last_seq > seq
        };
        if is_behind {
            let run = run.clone();
            return aside(move || async move { numbered(store_of(&run)?.after(seq, BATCH)?) })
                .await;
        }
        reader.changed().await?;
    }
}
