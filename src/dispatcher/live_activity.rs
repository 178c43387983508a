//! What each task in a seat is doing right now. The event loop updates it, and `ipc` serves
//! it to those who follow a run.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::ids::TaskId;
use crate::text;

/// What a live run is doing now, which its events do not show.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct LiveActivity {
    /// Increases with every event and every change of activity.
    #[serde(rename = "beat")]
    pub revision: u64,
    /// The latest activity of each task in a seat.
    pub activities: BTreeMap<TaskId, String>,
}

impl LiveActivity {
    pub(super) fn set_activity(&mut self, task: &TaskId, activity: Option<&str>) {
        self.revision += 1;
        match activity {
            Some(activity) => self.activities.insert(task.clone(), text::one_line(activity, 200)),
            None => self.activities.remove(task),
        };
    }
}
