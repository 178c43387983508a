//! What the scheduler knows of one task.

use std::sync::Arc;
use std::time::Duration;

use crate::event::{Failure, Progress, Task};

pub struct Entry {
    pub task: Arc<Task>,
    pub phase: Phase,
    pub progress: Progress,
    /// Why it is failed, blocked or skipped.
    pub error: Option<String>,
    /// The time that it has held a seat.
    pub busy: Duration,
    /// The run's elapsed time when it took its seat.
    pub(super) seated_at: Option<Duration>,
    pub(super) unmet_needs: usize,
    /// The number of tasks on the longest path from this one to the end.
    pub(super) remaining_path: u32,
    /// The event with which the task, as it now reads, landed.
    pub(super) landed_at: Option<u64>,
    /// The event with which it last changed what its dependants build on.
    pub(super) changed_at: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Something that it needs has not landed.
    Pending,
    /// It waits for a seat.
    Ready,
    Working,
    /// It passed its own checks, and waits in the merge queue.
    Checked,
    Landing,
    Done,
    Failed,
    Blocked,
    Skipped,
    Cancelled,
}

impl Entry {
    pub(super) fn new(task: Arc<Task>) -> Self {
        Self {
            task,
            phase: Phase::Pending,
            progress: Progress::default(),
            error: None,
            busy: Duration::ZERO,
            seated_at: None,
            unmet_needs: 0,
            remaining_path: 0,
            landed_at: None,
            changed_at: 0,
        }
    }

    pub fn failure(&self) -> Option<&Failure> {
        self.progress.finding.as_ref().filter(|_| self.phase == Phase::Failed)
    }

    /// Whether some of the task's work is on no branch.
    pub fn has_unlanded_work(&self) -> bool {
        let has_work = self.progress.latest_ref.is_some() || self.progress.unsaved.is_some();
        has_work && self.phase != Phase::Done && self.landed_at.is_none()
    }

    /// The task, or what it builds on, has changed: it is briefed anew.
    pub(super) fn reopen(&mut self) {
        if self.landed_at.take().is_some() {
            self.progress.start_over();
        }
        self.progress.refresh();
        self.progress.session = None;
    }
}

impl Phase {
    pub fn is_active(self) -> bool {
        matches!(self, Self::Working | Self::Checked | Self::Landing)
    }

    pub fn is_over(self) -> bool {
        self == Self::Done || self.is_dead_end()
    }

    /// Whether the tasks that need this one are skipped.
    pub fn is_dead_end(self) -> bool {
        matches!(self, Self::Failed | Self::Skipped | Self::Cancelled)
    }
}
