//! The progress bars at a terminal: one for each running task, and one for the run. `terminal_view`
//! feeds them events.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::bar_screen::bar_screen;
use crate::event::{Event, EventRecord, RunEvent, TaskEvent};
use crate::ids::TaskId;
use crate::schedule::{Schedule, TaskPhase};
use crate::text;

const MAX_TASK_BARS: usize = 20;
const TICK_INTERVAL: Duration = Duration::from_millis(250);

pub struct ProgressBars {
    screen: MultiProgress,
    tasks: HashMap<TaskId, ProgressBar>,
    total: ProgressBar,
    counted_at: Option<Instant>,
}

impl ProgressBars {
    pub fn new() -> Self {
        let screen = MultiProgress::with_draw_target(bar_screen());
        let total = screen.add(
            ProgressBar::new(0)
                .with_style(style("{bar:9.green/dim} {pos}/{len} done {elapsed:.dim} {msg}")),
        );
        Self { screen, tasks: HashMap::new(), total, counted_at: None }
    }

    pub fn screen(&self) -> &MultiProgress {
        &self.screen
    }

    pub fn show(&mut self, record: &EventRecord, schedule: &Schedule) {
        match &record.event {
            Event::Run(RunEvent::PlanLoaded { .. }) => {
                self.total.enable_steady_tick(Duration::from_secs(1))
            }
            Event::Run(RunEvent::FinalCheckStarted) => {
                self.total.set_message("running the final check")
            }
            Event::Run(RunEvent::FinalCheckFinished { .. }) => self.total.set_message(""),
            Event::Run(RunEvent::LandingStarted { tasks }) => {
                tasks.iter().for_each(|task| self.activity(task, "landing"))
            }
            Event::Run(RunEvent::RunFinished { .. }) => return self.clear(),
            Event::Task { task, event: TaskEvent::TaskStarted { agent, .. } }
                if self.tasks.len() < MAX_TASK_BARS =>
            {
                // The id of a race's entrant already names its agent.
                let is_entrant =
                    schedule.entry(task).is_some_and(|entry| entry.task.parent_race().is_some());
                let agent = agent
                    .as_ref()
                    .filter(|_| !is_entrant)
                    .map(|agent| format!(" ({agent})"))
                    .unwrap_or_default();
                let bar = ProgressBar::new_spinner()
                    .with_prefix(text::shorten_middle(&format!("{task}{agent}"), 50));
                let bar = bar.with_style(style(
                    "{spinner:>9.cyan} {prefix:.bold} {elapsed:.dim} {wide_msg}",
                ));
                let bar = self.screen.insert_before(&self.total, bar);
                bar.enable_steady_tick(TICK_INTERVAL);
                self.tasks.insert(task.clone(), bar);
            }
            Event::Task { event: TaskEvent::RaceWon { entrant }, .. } => self.remove(entrant),
            Event::Task { task, .. }
                if schedule
                    .entry(task)
                    .is_some_and(|entry| entry.phase() == TaskPhase::Checked) =>
            {
                self.activity(task, "in the merge queue")
            }
            Event::Task { task, .. }
                if !schedule.entry(task).is_some_and(|entry| entry.phase().is_active()) =>
            {
                self.remove(task)
            }
            _ => return,
        }
        // Counting takes a pass over the plan, which a large one cannot afford at every event.
        let tasks = schedule.entries().filter(|entry| entry.is_visible());
        if self.total.length() < Some(1000)
            || self.counted_at.is_none_or(|moment| moment.elapsed() > TICK_INTERVAL)
        {
            self.counted_at = Some(Instant::now());
            self.total.set_length(tasks.clone().count() as u64);
            self.total
                .set_position(tasks.filter(|entry| entry.phase() == TaskPhase::Done).count() as u64);
        }
    }

    pub fn activity(&self, task: &TaskId, activity: &str) {
        if let Some(bar) = self.tasks.get(task) {
            bar.set_message(text::one_line(activity, 200));
        }
    }

    fn remove(&mut self, task: &TaskId) {
        if let Some(bar) = self.tasks.remove(task) {
            self.screen.remove(&bar);
        }
    }

    fn clear(&mut self) {
        self.tasks.drain().for_each(|(_, bar)| bar.finish_and_clear());
        self.total.finish_and_clear();
    }
}

impl Drop for ProgressBars {
    fn drop(&mut self) {
        self.clear();
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the templates are fixed")
}
