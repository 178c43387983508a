//! How a run and its tasks stand.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, ValueEnum};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::counter::items_in;
use super::duration;
use crate::control::follow::{pulse_of, schedule_of, store_of};
use crate::control::room::Room;
use crate::control::runs::status_of;
use crate::control::{Access, Caller, Desk, Operation, Role, Scope};
use crate::event::{Item, ItemState, Record, TaskId, text};
use crate::report::{RunListing, Status, TaskState, TaskStatus};
use crate::store::RunDir;

const LONGEST_DIFF: usize = 2 << 20;
const MOST_EVENTS: usize = 10_000;

/// How a run and each of its tasks stand
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct GetStatus {
    /// The run [default: the latest]
    pub run: Option<String>,
}

impl Operation for GetStatus {
    const NAME: &str = "status";
    const ACCESS: Access = Access::Look;
    type Output = Status;

    async fn perform(self, desk: &Desk) -> Result<Status> {
        status_of(&desk.run(self.run.as_deref())?)
    }
}

/// List the project's runs, oldest first
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ListRuns {}

#[derive(Serialize)]
pub struct Runs {
    pub runs: Vec<RunListing>,
}

impl Operation for ListRuns {
    const NAME: &str = "runs";
    const ACCESS: Access = Access::Look;
    type Output = Runs;

    async fn perform(self, desk: &Desk) -> Result<Runs> {
        let mut runs = desk.project.runs().0;
        runs.retain(|run| desk.caller.own_run().is_none_or(|own| *own == run.id));
        Ok(Runs { runs })
    }
}

/// What a run or one task has changed, as a patch
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct GetDiff {
    pub run: Option<String>,
    pub task: Option<String>,
}

#[derive(Serialize)]
pub struct Diff {
    pub patch: String,
    pub is_cut: bool,
}

impl Operation for GetDiff {
    const NAME: &str = "diff";
    const ACCESS: Access = Access::Look;
    type Output = Diff;

    async fn perform(self, desk: &Desk) -> Result<Diff> {
        let run = desk.run(self.run.as_deref())?.id;
        let task = self.task.as_deref().map(TaskId::new);
        let patch = desk.project.diff(Some(&run), task.as_ref(), false).await?;
        let patch = String::from_utf8_lossy(&patch);
        Ok(Diff {
            is_cut: patch.len() > LONGEST_DIFF,
            patch: text::head(&patch, LONGEST_DIFF).into(),
        })
    }
}

/// A run's events, in order
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct GetEvents {
    pub run: Option<String>,
    /// Only those after this `seq`
    #[serde(default)]
    pub since: u64,
    /// At most this many, and never more than 10,000
    pub limit: Option<usize>,
}

#[derive(Serialize)]
pub struct Events {
    pub events: Vec<Record>,
    /// The `since` that gives the events after these.
    pub next: u64,
    pub has_more: bool,
}

impl Operation for GetEvents {
    const NAME: &str = "events";
    const ACCESS: Access = Access::Look;
    type Output = Events;

    async fn perform(self, desk: &Desk) -> Result<Events> {
        let store = store_of(&desk.run(self.run.as_deref())?)?;
        let events = store.after(self.since, self.limit.unwrap_or(MOST_EVENTS).min(MOST_EVENTS))?;
        let next = events.last().map_or(self.since, |last| last.seq);
        Ok(Events { events, next, has_more: store.last_seq()? > next })
    }
}

/// List the tasks that are busy, stalled or blocked, or the work that is unclaimed
#[derive(Args, Serialize, Deserialize, JsonSchema)]
pub struct GetView {
    pub which: Which,
    /// A task is stalled once it has been silent this long [default: 2m]
    #[arg(long, value_name = "DURATION")]
    pub after: Option<String>,
    /// The run [default: the latest]
    #[arg(long)]
    pub run: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Which {
    Busy,
    Stalled,
    Unclaimed,
    Blocked,
}

#[derive(Serialize, Deserialize)]
pub struct Selection {
    pub view: Which,
    pub tasks: Vec<Glance>,
    pub items: Vec<Item>,
}

/// One task, at a glance.
#[derive(Serialize, Deserialize)]
pub struct Glance {
    pub id: TaskId,
    pub status: String,
    pub agent: Option<String>,
    /// What it is doing, asks, or waits for.
    pub activity: Option<String>,
    /// For a running task: how long it has said and done nothing.
    pub quiet_seconds: Option<u64>,
    pub next_step: Option<String>,
}

impl Operation for GetView {
    const NAME: &str = "view";
    const ACCESS: Access = Access::Look;
    type Output = Selection;

    async fn perform(self, desk: &Desk) -> Result<Selection> {
        let patience = duration(self.after.as_deref().unwrap_or("2m"))?;
        let mut selection = Selection { view: self.which, tasks: Vec::new(), items: Vec::new() };
        if self.which == Which::Unclaimed {
            selection.items =
                items_in(&Room::open(desk, &Scope { run: self.run, ..Scope::default() }).await?)?;
            selection
                .items
                .retain(|item| matches!(item.state, ItemState::Open | ItemState::Offered));
            return Ok(selection);
        }
        let run = desk.run(self.run.as_deref())?;
        let pulse = pulse_of(&run).await;
        for task in status_of(&run)?.tasks {
            let is_chosen = match (self.which, task.status) {
                (Which::Busy, TaskState::Running)
                | (Which::Blocked, TaskState::Blocked | TaskState::Waiting) => true,
                (Which::Stalled, TaskState::Running) => silence(&run, &task.id) >= Some(patience),
                _ => false,
            };
            selection.tasks.extend(is_chosen.then(|| Glance::of(&run, task, &pulse)));
        }
        Ok(selection)
    }
}

impl Glance {
    pub(super) fn of(run: &RunDir, task: TaskStatus, pulse: &crate::run::Pulse) -> Self {
        let is_running = task.status == TaskState::Running;
        let doing = pulse.activities.get(&task.id).filter(|_| is_running).cloned();
        Self {
            status: task.status.name().into(),
            agent: task.agent.map(|agent| agent.to_string()),
            activity: task
                .waiting_for
                .map(|wait| format!("waits for {wait}"))
                .or(doing)
                .or(task.error),
            quiet_seconds: is_running
                .then(|| silence(run, &task.id))
                .flatten()
                .map(|quiet| quiet.as_secs()),
            next_step: task.requests.into_iter().next().map(|request| request.next_step),
            id: task.id,
        }
    }
}

/// Whatever a task says or runs is written to one of its two files.
fn silence(run: &RunDir, task: &TaskId) -> Option<Duration> {
    let files = [run.transcript(task), run.task_log(task)];
    files
        .iter()
        .filter_map(|file| {
            Some(file.metadata().ok()?.modified().ok()?.elapsed().unwrap_or_default())
        })
        .min()
}

/// Who you are: run, task, agent, pods, worktree, what you may change, and unread mail
#[derive(Args, Default, Serialize, Deserialize, JsonSchema)]
pub struct WhoAmI {}

#[derive(Default, Serialize, Deserialize)]
pub struct Identity {
    pub name: String,
    /// For a person: their token's name, and their role.
    pub token: Option<String>,
    pub role: Option<Role>,
    pub run: Option<String>,
    pub task: Option<String>,
    pub agent: Option<String>,
    pub pods: Vec<String>,
    pub worktree: Option<PathBuf>,
    pub scope: Option<Bounds>,
    pub unread: usize,
}

#[derive(Serialize, Deserialize)]
pub struct Bounds {
    /// Absent if it may change any file that is not protected.
    pub writes: Option<Vec<String>>,
    pub protect: Vec<String>,
}

impl Operation for WhoAmI {
    const NAME: &str = "whoami";
    const ACCESS: Access = Access::Look;
    type Output = Identity;

    async fn perform(self, desk: &Desk) -> Result<Identity> {
        let room = Room::open(desk, &Scope::default()).await?;
        let name = desk.caller.name().to_owned();
        let run = room.run.as_ref().map(|run| run.id.to_string());
        let mut identity = Identity { name, run, ..Identity::default() };
        match &desk.caller {
            Caller::Person { token, role } => {
                (identity.token, identity.role) = (token.clone(), Some(*role));
                room.mail.read_marked(&identity.name, &room.mail.marks(), true, |_, _| {
                    identity.unread += 1
                })?;
            }
            Caller::Task { badge, worktree } => {
                let task = &badge.task;
                let schedule = schedule_of(&desk.run(None)?)?;
                let only_reads = badge.duty != crate::event::Duty::Work;
                let writes = if only_reads {
                    Some(Vec::new())
                } else {
                    task.writes.clone().or(task.within.clone())
                };
                identity = Identity {
                    task: Some(identity.name.clone()),
                    agent: badge.agent.as_ref().map(ToString::to_string),
                    pods: badge.pods.clone(),
                    worktree: Some(worktree.clone()),
                    scope: Some(Bounds { writes, protect: task.protect.clone() }),
                    unread: schedule
                        .entry(&task.id)
                        .map_or(0, |entry| entry.progress.post.unread.len()),
                    ..identity
                };
            }
            Caller::Onlooker { .. } => {}
        }
        Ok(identity)
    }
}
