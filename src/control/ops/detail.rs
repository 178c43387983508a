//! Closer looks at a run: one task, the seats over time, and the sessions.

use std::collections::{BTreeMap, HashMap};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::entry_of;
use crate::control::follow::{schedule_of, store_of};
use crate::control::runs::present_state;
use crate::control::{Access, Desk, Operation};
use crate::event::{
    AgentName, CheckResult, Duty, Event, Receipt, Record, RunId, TaskEvent, TaskId, text,
};
use crate::report::TaskStatus;
use crate::schedule::{Entry, Phase, Schedule};
use crate::store::{Owner, RunDir};

const LOG_TAIL: u64 = 32 << 10;

/// One task: its prompt, checks and receipt
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct GetTask {
    pub run: Option<String>,
    pub task: String,
}

#[derive(Serialize)]
pub struct TaskDetail {
    #[serde(flatten)]
    pub status: TaskStatus,
    pub title: String,
    pub prompt: String,
    pub outputs: Vec<String>,
    pub receipt: Option<Arc<Receipt>>,
    pub checks: Vec<Checked>,
    pub log_tail: String,
}

#[derive(Serialize)]
pub struct Checked {
    pub at: Timestamp,
    #[serde(flatten)]
    pub result: CheckResult,
}

impl Operation for GetTask {
    const NAME: &str = "task";
    const ACCESS: Access = Access::Look;
    type Output = TaskDetail;

    async fn perform(self, desk: &Desk) -> Result<TaskDetail> {
        let run = desk.run(self.run.as_deref())?;
        let (schedule, status) = present_state(&run)?;
        let is_this = |entry: &Entry| entry.task.public_id().as_str() == self.task;
        let mut checks = Vec::new();
        store_of(&run)?.replay_type("check_finished", |Record { at, event, .. }| {
            if let Event::Task { task, event: TaskEvent::CheckFinished(result) } = event
                && schedule.entry(&task).is_some_and(is_this)
            {
                checks.push(Checked { at, result });
            }
        })?;
        let Entry { task, progress, .. } = entry_of(&schedule, &self.task)?;
        let status = status.tasks.into_iter().find(|it| it.id == task.id);
        Ok(TaskDetail {
            status: status.context("that is a group; name one of its items")?,
            title: task.subject(),
            prompt: task.action.text().into(),
            outputs: task.outputs.clone(),
            receipt: progress.receipt.clone(),
            checks,
            log_tail: tail_of(run.task_log(&task.id)).unwrap_or_default(),
        })
    }
}

fn tail_of(log: PathBuf) -> Option<String> {
    let file = std::fs::File::open(log).ok()?;
    let length = file.metadata().ok()?.len();
    let mut bytes = vec![0; length.min(LOG_TAIL) as usize];
    file.read_exact_at(&mut bytes, length.saturating_sub(LOG_TAIL)).ok()?;
    Some(text::printable(&String::from_utf8_lossy(&bytes)))
}

/// When each task held a seat
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct GetTimeline {
    pub run: Option<String>,
}

#[derive(Serialize)]
pub struct Timeline {
    pub spans: Vec<Span>,
}

#[derive(Serialize)]
pub struct Span {
    pub task: TaskId,
    pub agent: Option<AgentName>,
    /// The lowest number that was free at its start.
    pub seat: usize,
    pub duty: Duty,
    pub start: Timestamp,
    pub end: Option<Timestamp>,
}

impl Operation for GetTimeline {
    const NAME: &str = "timeline";
    const ACCESS: Access = Access::Look;
    type Output = Timeline;

    async fn perform(self, desk: &Desk) -> Result<Timeline> {
        let run = desk.run(self.run.as_deref())?;
        let mut spans = Vec::<Span>::new();
        let is_owned = Owner::of(&run).is_some();
        let mut last_heard = None;
        // By seat: the task in it, and its span.
        let mut seated: BTreeMap<usize, (TaskId, usize)> = BTreeMap::new();
        let mut schedule = Schedule::default();
        store_of(&run)?.replay(|record| {
            schedule.apply(&record);
            // After a kill, a task has left its seat long before the next owner says so.
            let end = if matches!(record.event, Event::Task { .. }) {
                Some(record.at)
            } else {
                last_heard
            };
            seated.retain(|_, (task, span)| {
                let stays = schedule.entry(task).is_some_and(|entry| entry.phase == Phase::Working);
                spans[*span].end = end.filter(|_| !stays);
                stays
            });
            if let Event::Task { task, event } = &record.event {
                last_heard = Some(record.at);
                if let TaskEvent::TaskStarted { agent, duty } = event {
                    let seat = (0..).find(|seat| !seated.contains_key(seat)).unwrap_or_default();
                    seated.insert(seat, (task.clone(), spans.len()));
                    let task =
                        schedule.entry(task).map_or(task, |entry| entry.task.public_id()).clone();
                    spans.push(Span {
                        task,
                        agent: agent.clone(),
                        seat,
                        duty: *duty,
                        start: record.at,
                        end: None,
                    });
                }
            }
        })?;
        seated.values().filter(|_| !is_owned).for_each(|(_, span)| spans[*span].end = last_heard);
        Ok(Timeline { spans })
    }
}

/// The agents' sessions, each with the folder that it last worked in
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ListSessions {
    /// [default: every run]
    pub run: Option<String>,
}

#[derive(Serialize)]
pub struct Sessions {
    pub sessions: Vec<Session>,
}

#[derive(Serialize)]
pub struct Session {
    pub run: RunId,
    pub task: TaskId,
    pub agent: Option<AgentName>,
    pub session: String,
    pub folder: PathBuf,
    /// The machine that the folder is on. Absent for this one.
    pub worker: Option<String>,
    pub is_live: bool,
}

impl Operation for ListSessions {
    const NAME: &str = "sessions";
    const ACCESS: Access = Access::Look;
    type Output = Sessions;

    async fn perform(self, desk: &Desk) -> Result<Sessions> {
        let runs = match self.run.is_some() || desk.caller.own_run().is_some() {
            true => vec![desk.run(self.run.as_deref())?],
            false => desk.project.started_runs().into_iter().map(|(_, dir)| dir).collect(),
        };
        let mut sessions = Vec::new();
        for run in runs {
            let is_owned = Owner::of(&run).is_some();
            let (Ok(schedule), Ok(mut latest)) = (schedule_of(&run), latest_sessions(&run)) else {
                continue;
            };
            for Entry { task, phase, progress, .. } in schedule.entries() {
                sessions.extend(latest.remove(&task.id).map(|(session, folder)| Session {
                    run: run.id.clone(),
                    task: task.public_id().clone(),
                    agent: progress.agent.clone(),
                    session,
                    folder,
                    worker: progress.session.as_ref().and_then(|session| session.worker.clone()),
                    is_live: is_owned && *phase == Phase::Working,
                }));
            }
        }
        Ok(Sessions { sessions })
    }
}

/// By task: the session of its last turn, and the folder of that.
fn latest_sessions(run: &RunDir) -> Result<HashMap<TaskId, (String, PathBuf)>> {
    let mut latest = HashMap::new();
    store_of(run)?.replay_type("turn_started", |record| {
        if let Event::Task { task, event } = record.event
            && let TaskEvent::TurnStarted { session: Some(session), worktree, .. } = event
        {
            latest.insert(task, (session, worktree));
        }
    })?;
    Ok(latest)
}
