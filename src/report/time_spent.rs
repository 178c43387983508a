//! Where a run's time went, and its critical path, for the status and the reports made from it.

use serde::Serialize;

use super::format::format_seconds;
use crate::ids::TaskId;
use crate::schedule::Schedule;
use crate::text;

const MAX_STEPS_SHOWN: usize = 8;
/// A shorter delay is not worth a reader's attention.
const MIN_SHOWN_DELAY_SECONDS: f64 = 0.5;

#[derive(Clone, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct TimeSpent {
    pub time: TimeBreakdown,
    pub critical_path: Vec<CriticalPathStep>,
}

/// The run's time by what it was spent on, in seconds. The parts add up to the whole.
#[derive(Clone, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct TimeBreakdown {
    pub agents: f64,
    pub checks: f64,
    pub setup: f64,
    pub waiting: f64,
    pub orchestrate: f64,
}

#[derive(Clone, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct CriticalPathStep {
    pub task: TaskId,
    pub seconds: f64,
    pub queued_seconds: f64,
    pub waiting_seconds: f64,
}

impl TimeSpent {
    pub fn of(schedule: &Schedule) -> Self {
        let division = schedule.time_breakdown();
        let path = schedule.critical_path().into_iter();
        Self {
            time: TimeBreakdown {
                agents: division.agents.as_secs_f64(),
                checks: division.checks.as_secs_f64(),
                setup: division.setup.as_secs_f64(),
                waiting: division.waiting.as_secs_f64(),
                orchestrate: division.overhead.as_secs_f64(),
            },
            critical_path: path
                .map(|step| CriticalPathStep {
                    task: step.entry.task.id.clone(),
                    seconds: step.length.as_secs_f64(),
                    queued_seconds: step.queued.as_secs_f64(),
                    waiting_seconds: step.waited.as_secs_f64(),
                })
                .collect(),
        }
    }

    /// Returns the report's lines, each with its label. There are none until a task has started.
    pub(super) fn lines(&self) -> Vec<(&'static str, String)> {
        if self.critical_path.is_empty() {
            return Vec::new();
        }
        let TimeBreakdown { agents, checks, setup, waiting, orchestrate } = self.time;
        let shares = [
            ("agents", agents),
            ("checks", checks),
            ("setup", setup),
            ("waiting", waiting),
            ("orchestrate", orchestrate),
        ];
        let shown = shares.iter().filter(|(name, _)| *name != "setup" || setup > 0.0);
        let shares = shown.map(|(name, share)| format!("{name} {}", format_seconds(*share)));
        let shares: Vec<_> = shares.collect();
        vec![("Time:", shares.join(", ")), ("Critical path:", self.path())]
    }

    /// Formats the critical path. Of a long path, only the two ends are shown.
    fn path(&self) -> String {
        let path = &self.critical_path;
        if path.len() <= MAX_STEPS_SHOWN {
            return path.iter().map(CriticalPathStep::describe).collect::<Vec<_>>().join(" -> ");
        }
        let (first, rest) = path.split_at(MAX_STEPS_SHOWN / 2 - 1);
        let (middle, last) = rest.split_at(rest.len() - first.len());
        let time = format_seconds(middle.iter().map(|step| step.seconds).sum());
        let middle = format!("({} more, {time})", middle.len());
        let steps = first.iter().map(CriticalPathStep::describe).chain([middle]);
        steps.chain(last.iter().map(CriticalPathStep::describe)).collect::<Vec<_>>().join(" -> ")
    }
}

impl CriticalPathStep {
    fn describe(&self) -> String {
        let step = format!(
            "{} {}",
            text::shorten_middle(self.task.as_str(), 50),
            format_seconds(self.seconds)
        );
        let delays = [(self.queued_seconds, "queued"), (self.waiting_seconds, "waiting")];
        let delays: Vec<_> = delays
            .into_iter()
            .filter(|(delay, _)| *delay >= MIN_SHOWN_DELAY_SECONDS)
            .map(|(delay, name)| format!("{} of it {name}", format_seconds(delay)))
            .collect();
        if delays.is_empty() { step } else { format!("{step} ({})", delays.join(", ")) }
    }
}
