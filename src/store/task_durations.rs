//! Stores how long a plan's tasks took, from one run to the next. The `dispatcher` passes the durations to the
//! scheduler, which starts the longest chains of tasks first.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::RunDir;
use crate::ids::{TaskId, short_hash};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct StoredDurations {
    version: u32,
    millis: HashMap<TaskId, u64>,
}

impl RunDir {
    /// The task durations of the plan with this name. They are only a hint, so an unreadable file counts as empty.
    pub fn load_durations(&self, plan: &str) -> HashMap<TaskId, Duration> {
        let text = fs::read(self.durations_file(plan)).unwrap_or_default();
        let stored = serde_json::from_slice::<StoredDurations>(&text)
            .ok()
            .filter(|it| it.version == VERSION);
        let millis = stored.into_iter().flat_map(|stored| stored.millis);
        millis.map(|(task, millis)| (task, Duration::from_millis(millis))).collect()
    }

    pub fn save_durations(
        &self,
        plan: &str,
        durations: HashMap<TaskId, Duration>,
    ) -> io::Result<()> {
        let millis = durations.into_iter().map(|(task, time)| (task, time.as_millis() as u64));
        let stored = StoredDurations { version: VERSION, millis: millis.collect() };
        // The draft is in the run's own folder, as another run of the plan may end at the same moment.
        let draft = self.path.join("durations.tmp");
        let file = self.durations_file(plan);
        fs::write(&draft, serde_json::to_vec(&stored)?)?;
        file.parent().map(super::create_private_dir).transpose()?;
        fs::rename(draft, file)
    }

    pub fn durations_dir(data_dir: &Path) -> PathBuf {
        data_dir.join("durations")
    }

    fn durations_file(&self, plan: &str) -> PathBuf {
        Self::durations_dir(self.data_dir()).join(format!("{}.json", short_hash(plan.as_bytes())))
    }
}
