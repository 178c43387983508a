//! Finds the work that a person last sent back to a task, so that `diff` can show only what has changed since.

use anyhow::Result;

use super::runs::{load_schedule, open_store};
use crate::dispatcher::PERSON_AS_REVIEWER;
use crate::event::{Event, SavedWork, TaskEvent};
use crate::ids::TaskId;
use crate::schedule::Schedule;
use crate::store::RunDir;

pub struct ReviewRound {
    /// What the person asked for.
    pub request: String,
    pub reviewed: SavedWork,
    pub current: SavedWork,
}

/// `None` unless a person has asked for changes to the task, and it has not landed since.
pub fn last_review_round(dir: &RunDir, task: &TaskId) -> Result<Option<ReviewRound>> {
    let store = open_store(dir)?;
    let mut last = None;
    store.replay_type("review_finished", |record| {
        if let Event::Task { task: reviewed, event } = record.event
            && let TaskEvent::ReviewFinished { reviewer, objection: Some(objection) } = event
            && reviewed == *task
            && reviewer == PERSON_AS_REVIEWER
        {
            last = Some((record.seq, objection.detail));
        }
    })?;
    let Some((seq, request)) = last else { return Ok(None) };
    let (mut then, mut has_landed) = (Schedule::default(), false);
    store.replay(|record| match &record.event {
        _ if record.seq < seq => then.apply(&record),
        Event::Task { task: landed, event: TaskEvent::TaskLanded { .. } } => {
            has_landed |= landed == task
        }
        _ => {}
    })?;
    let work_in = |schedule: &Schedule| schedule.entry(task)?.progress.work.clone();
    let works = work_in(&then).zip(work_in(&load_schedule(dir)?)).filter(|_| !has_landed);
    Ok(works.map(|(reviewed, current)| ReviewRound { request, reviewed, current }))
}
