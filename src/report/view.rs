//! The interface through which a live run is shown. `dispatcher` calls it, and `terminal_view` and
//! `host` implement it.

use tokio::sync::oneshot;

use crate::event::Record;
use crate::ids::TaskId;
use crate::job_channel::{Answer, Question};
use crate::schedule::Schedule;

/// Shows a live run to someone, and asks them questions. The defaults suit a run that nobody watches.
pub trait View {
    /// Shows one event. `record` has already been applied to `schedule`.
    fn show(&mut self, _record: &Record, _schedule: &Schedule) {}

    /// Shows what a task is doing right now.
    fn activity(&mut self, _task: &TaskId, _activity: &str) {}

    /// Whether a view that attaches late is shown every past event, or only the current state.
    fn wants_history(&self) -> bool {
        true
    }

    /// Whether a person is there to answer questions.
    fn has_person(&self) -> bool {
        false
    }

    fn ask(&mut self, _question: Question, answer: oneshot::Sender<Answer>) {
        let _ = answer.send(Answer::NobodyAttached);
    }
}

/// A view that shows nothing.
pub struct Unwatched;

impl View for Unwatched {}
