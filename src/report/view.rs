//! The interface through which a live run is shown. `dispatcher` calls it, and `terminal_view` and
//! `host` implement it.

use tokio::sync::oneshot;

use crate::event::EventRecord;
use crate::ids::TaskId;
use crate::job_channel::{PermissionAnswer, PermissionQuestion};
use crate::schedule::Schedule;
use crate::store::RunDir;

/// Shows a live run to someone, and asks them questions. The defaults suit a run that nobody watches.
pub trait RunView {
    /// Names the run before its first event is shown, so that a view which falls behind can read its record.
    fn set_run(&mut self, _run: &RunDir) {}

    /// Shows one event. `record` has already been applied to `schedule`.
    fn show(&mut self, _record: &EventRecord, _schedule: &Schedule) {}

    /// Shows what a task is doing right now.
    fn show_activity(&mut self, _task: &TaskId, _activity: &str) {}

    /// Whether a view that attaches late is shown every past event, or only the current state.
    fn wants_history(&self) -> bool {
        true
    }

    /// Whether a person is there to answer questions.
    fn has_person(&self) -> bool {
        false
    }

    fn ask(&mut self, _question: PermissionQuestion, answer: oneshot::Sender<PermissionAnswer>) {
        let _ = answer.send(PermissionAnswer::NobodyAttached);
    }
}

/// A view that shows nothing.
pub struct NullView;

impl RunView for NullView {}
