//! The view that `cli` shows of a live run: progress bars at a terminal, plain lines in a pipe, or
//! JSON lines.

use std::io::{IsTerminal, stderr};
use std::time::Instant;

use tokio::sync::oneshot;

use super::event_printer::{EventFormat, EventPrinter};
use super::output::{ring_bell, stop_waiting_for_readers_at};
use super::progress_bars::ProgressBars;
use super::view::RunView;
use super::{event_lines, questions};
use crate::event::{Event, EventRecord, HaltReason, RunEvent};
use crate::ids::TaskId;
use crate::job_channel::{PermissionAnswer, PermissionQuestion};
use crate::schedule::Schedule;
use crate::store::RunDir;

/// Its progress bars are drawn only in a process that writes in the background.
pub struct TerminalView {
    printer: EventPrinter,
    progress_bars: Option<ProgressBars>,
    questions: Option<questions::QuestionQueue>,
}

impl TerminalView {
    pub fn new(prints_json: bool) -> Self {
        let can_redraw =
            stderr().is_terminal() && std::env::var_os("TERM").is_some_and(|term| term != "dumb");
        let format = match (prints_json, can_redraw) {
            (true, _) => EventFormat::Json,
            (false, true) => EventFormat::LinesAboveBars,
            (false, false) => EventFormat::Lines,
        };
        Self {
            printer: EventPrinter::new(format),
            progress_bars: (format == EventFormat::LinesAboveBars).then(ProgressBars::new),
            questions: None,
        }
    }
}

impl RunView for TerminalView {
    fn set_run(&mut self, run: &RunDir) {
        self.printer.run = Some(run.clone());
    }

    fn show(&mut self, record: &EventRecord, schedule: &Schedule) {
        if let Event::Run(RunEvent::RunStopping { halt: HaltReason::Cancel }) = &record.event {
            stop_waiting_for_readers_at(Instant::now());
        }
        if self.printer.format() != EventFormat::Json && event_lines::rings_bell(record, schedule) {
            ring_bell();
        }
        if let Some(progress_bars) = &mut self.progress_bars {
            progress_bars.show(record, schedule);
        }
        self.printer.print(record, schedule);
    }

    fn show_activity(&mut self, task: &TaskId, activity: &str) {
        if let Some(progress_bars) = &self.progress_bars {
            progress_bars.activity(task, activity);
        }
    }

    fn wants_history(&self) -> bool {
        self.printer.format() == EventFormat::Json
    }

    fn has_person(&self) -> bool {
        questions::is_attached()
    }

    fn ask(&mut self, question: PermissionQuestion, answer: oneshot::Sender<PermissionAnswer>) {
        // If the question is dropped here, the asker treats it as if nobody was there to answer.
        if self.has_person() {
            let screen =
                self.progress_bars.as_ref().map(|progress_bars| progress_bars.screen().clone());
            let _ = self
                .questions
                .get_or_insert_with(|| questions::start(screen))
                .try_send((question, answer));
        }
    }
}
