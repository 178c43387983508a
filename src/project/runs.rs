//! Finds a project's runs and reads their stored state. It serves `status` and `runs`, and every operation that names a
//! run or a task.

use anyhow::{Context, Result};
use jiff::Timestamp;

use super::Project;
use crate::event::{Event, EventRecord, RunEvent, RunStatus};
use crate::ids::{RunId, TaskId};
use crate::ipc::{OpErrorKind, OpResult};
use crate::report::{RunListing, StatusReport};
use crate::schedule::{Schedule, TaskEntry};
use crate::store::{EventStore, RunDir, RunOwner};
use crate::{dispatcher, text};

impl Project {
    /// Lists the runs, oldest first. Also returns an error for each run that could not be read.
    pub async fn list_runs(&self) -> (Vec<RunListing>, Vec<anyhow::Error>) {
        let (mut listings, mut errors) = (Vec::new(), Vec::new());
        for (started_at, dir) in self.started_runs() {
            match self.listing_of(&dir, started_at).await {
                Ok(listing) => listings.push(listing),
                Err(error) => errors.push(error),
            }
        }
        (listings, errors)
    }

    async fn listing_of(&self, dir: &RunDir, started_at: Timestamp) -> Result<RunListing> {
        let (schedule, status) = schedule_and_status(dir)?;
        let merged = match status.status {
            RunStatus::Running => None,
            // Git may have pruned the run's commits, which is no reason to leave the run out.
            _ => self.merged(&schedule).await.unwrap_or_default(),
        };
        Ok(RunListing::of(status, started_at, self.relative_path(schedule.plan_file()), merged))
    }

    /// The run for a command that changes something and names no run. It never guesses among several.
    pub fn only_live_run(&self) -> OpResult<RunDir> {
        let runs = self.started_runs().into_iter().rev().map(|(_, dir)| dir);
        let (mut live, others): (Vec<_>, Vec<_>) = runs.partition(|it| RunOwner::of(it).is_some());
        let (problem, listed) = match live.len() {
            0 if others.is_empty() => return self.find_run(None),
            0 => ("no run is going", others),
            1 => return Ok(live.remove(0)),
            _ => ("several runs are going", live),
        };
        Err(OpErrorKind::Invalid.with_message(format!(
            "{problem}, so this must name its run\nhint: give --run with one of {}",
            text::format_list(listed.iter().map(|dir| &dir.id), 10)
        )))
    }

    /// Finds the run of that name, or else the latest.
    pub fn find_run(&self, run: Option<&RunId>) -> OpResult<RunDir> {
        if let Some(dir) = run.map(|id| RunDir::new(&self.data_dir, id))
            && started_at(&dir)?.is_some()
        {
            return Ok(dir);
        }
        let mut runs = self.started_runs();
        match (run, runs.is_empty()) {
            (_, true) if self.repo.is_err() => {
                let reason = self.repo.as_ref().err().map_or("", String::as_str);
                Err(OpErrorKind::Invalid.with_message(format!("there are no runs here: {reason}")))
            }
            (_, true) if self.is_worker_copy() => Err(OpErrorKind::NotFound.with_message(
                "this command reads the run's record, which is not on this worker\n\
                 hint: `view`, `capture`, `transcript` and the MCP tools reach the run",
            )),
            (_, true) => Err(OpErrorKind::NotFound.with_message(
                "this repository has no runs\nhint: start one with `orchestrate run plan.toml`",
            )),
            (Some(id), false) => Err(OpErrorKind::NotFound.with_message(format!(
                "there is no run `{id}`\nhint: the runs are {}",
                text::format_list(runs.iter().rev().map(|(_, dir)| &dir.id), 10)
            ))),
            (None, false) => Ok(runs.swap_remove(runs.len() - 1).1),
        }
    }

    /// The runs that are running or could be resumed, oldest first.
    pub fn unfinished_runs(&self) -> Vec<RunDir> {
        let runs = self.started_runs().into_iter().map(|(_, dir)| dir);
        runs.filter(|dir| is_unfinished(dir).unwrap_or(false)).collect()
    }

    /// Every run with its start time, oldest first. A run that cannot be read is included, so that whoever opens it is
    /// told why.
    pub fn started_runs(&self) -> Vec<(Timestamp, RunDir)> {
        let modified = |dir: &RunDir| dir.path.metadata().ok()?.modified().ok()?.try_into().ok();
        let with_start_time =
            |dir: RunDir| Some((started_at(&dir).unwrap_or_else(|_| modified(&dir))?, dir));
        let mut runs: Vec<_> =
            RunDir::all(&self.data_dir).into_iter().filter_map(with_start_time).collect();
        runs.sort_by_key(|(started_at, _)| *started_at);
        runs
    }
}

fn is_unfinished(dir: &RunDir) -> Result<bool> {
    let store = open_store(dir)?;
    if RunOwner::of(dir).is_some() {
        return Ok(true);
    }
    // Most runs end with the event that says how, which spares a replay. A later event may have reopened the run.
    let status = match store.last()?.map(|record| record.event) {
        Some(Event::Run(RunEvent::RunFinished { status, .. })) => Some(status),
        _ => dispatcher::replay(&store)?.ending().map(|(status, _)| *status),
    };
    Ok(!matches!(status, Some(RunStatus::Done | RunStatus::Cancelled)))
}

/// `None` if the run has not started.
pub fn first_record(dir: &RunDir) -> Result<Option<EventRecord>> {
    EventStore::open_for_one_read(dir)?.map_or(Ok(None), |store| store.first())
}

fn started_at(dir: &RunDir) -> Result<Option<Timestamp>> {
    Ok(first_record(dir)?.map(|record| record.at))
}

pub fn load_status(dir: &RunDir) -> Result<StatusReport> {
    Ok(schedule_and_status(dir)?.1)
}

/// A run's schedule and status. They are read from the store, so this works even while the owner is busy or stopped.
pub fn schedule_and_status(dir: &RunDir) -> Result<(Schedule, StatusReport)> {
    // Check the owner before reading: an owner that ends in between has by then recorded how the run ended.
    let is_owned = RunOwner::of(dir).is_some();
    let mut schedule = load_schedule(dir)?;
    if is_owned {
        schedule.advance_clock_to(Timestamp::now());
    }
    let status = StatusReport::of(&schedule, dir, is_owned);
    Ok((schedule, status))
}

/// The store, for one short read.
pub fn open_store(dir: &RunDir) -> Result<EventStore> {
    EventStore::open_for_one_read(dir)?.with_context(|| format!("run {} has been removed", dir.id))
}

pub fn load_schedule(dir: &RunDir) -> Result<Schedule> {
    dispatcher::replay(&open_store(dir)?)
}

pub fn find_task_entry<'a>(schedule: &'a Schedule, task: &str) -> OpResult<&'a TaskEntry> {
    let found = crate::dispatcher::find_task(schedule, &TaskId::new(task));
    found.map_err(|unknown| OpErrorKind::NotFound.with_message(unknown.to_string()))
}
