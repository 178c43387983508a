//! Remembers which lists of checks have passed on a branch's files, so that neither a resume nor the landing after an
//! early check runs them again. `schedule` folds the events into it, and `merge_queue` gets a copy for each job.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::event::{Event, RunEvent, TaskEvent};

const MAX_LISTS: usize = 256;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct PassedLists {
    /// Oldest first.
    digests: VecDeque<String>,
    /// How often a task has started. A task can change what a check sees outside git, such as a database.
    pub task_starts: u64,
}

impl PassedLists {
    pub fn contains(&self, digest: &str) -> bool {
        self.digests.iter().any(|passed| passed == digest)
    }

    pub fn insert(&mut self, digest: String) {
        if self.digests.len() == MAX_LISTS {
            self.digests.pop_front();
        }
        self.digests.push_back(digest);
    }

    pub fn apply(&mut self, event: &Event) {
        match event {
            Event::Run(RunEvent::ChecksPassed { digest }) => self.insert(digest.clone()),
            // A failure casts doubt on the passes before it, which may have been flaky or helped by reused files.
            Event::Run(RunEvent::BranchChecked { result, .. }) if !result.passed => {
                self.digests.clear()
            }
            Event::Run(RunEvent::FinalCheckFinished { failure: Some(_), .. }) => {
                self.digests.clear()
            }
            Event::Task { event: TaskEvent::TaskStarted { .. }, .. } => self.task_starts += 1,
            _ => {}
        }
    }
}
