//! The view that `cli` shows of a live run: progress bars at a terminal, plain lines in a pipe, or
//! JSON lines.

use std::io::{IsTerminal, stderr};

use tokio::sync::oneshot;

use super::output::{print_json, print_stderr, ring_bell};
use super::progress_bars::ProgressBars;
use super::view::RunView;
use super::{event_lines, questions};
use crate::event::{Event, EventRecord, RunEvent};
use crate::ids::TaskId;
use crate::job_channel::{PermissionAnswer, PermissionQuestion};
use crate::schedule::Schedule;

pub struct TerminalView {
    prints_json: bool,
    progress_bars: Option<ProgressBars>,
    questions: Option<questions::QuestionQueue>,
    last_warning: String,
}

impl TerminalView {
    pub fn new(prints_json: bool) -> Self {
        let can_redraw =
            stderr().is_terminal() && std::env::var_os("TERM").is_some_and(|term| term != "dumb");
        Self {
            prints_json,
            progress_bars: (can_redraw && !prints_json).then(ProgressBars::new),
            questions: None,
            last_warning: String::new(),
        }
    }
}

impl RunView for TerminalView {
    fn show(&mut self, record: &EventRecord, schedule: &Schedule) {
        if self.prints_json {
            return print_json(record);
        }
        if let Event::Run(RunEvent::Warning { text }) = &record.event
            && std::mem::replace(&mut self.last_warning, text.clone()) == *text
        {
            return;
        }
        if event_lines::rings_bell(record, schedule) {
            ring_bell();
        }
        let line = event_lines::line(record, schedule, self.progress_bars.is_some());
        let Some(progress_bars) = &mut self.progress_bars else {
            return line.iter().for_each(|line| print_stderr(line));
        };
        progress_bars.show(record, schedule);
        if let Some(line) = line {
            progress_bars.screen().suspend(|| print_stderr(&line));
        }
    }

    fn show_activity(&mut self, task: &TaskId, activity: &str) {
        if let Some(progress_bars) = &self.progress_bars {
            progress_bars.activity(task, activity);
        }
    }

    fn wants_history(&self) -> bool {
        self.prints_json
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
