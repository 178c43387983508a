//! Decides whether a task may change a path, from its `writes` and `protect`. `broker` asks before an agent writes,
//! and `attempt` asks when it audits the work.

use std::path::Path;

use super::project_paths::names_path;
use super::project_settings::SETTINGS_FILE;
use super::task::Task;
use crate::config::Globs;

/// The paths that a task may change. The broker and the audit both use it, so they agree.
#[derive(Clone, Debug)]
pub struct WriteScope {
    /// A path must match each of these.
    writes: Vec<Globs>,
    protect: Globs,
}

impl WriteScope {
    pub const PROTECTED: &str = "protected";

    pub fn new(writes: Option<&[String]>, protect: &[String]) -> Self {
        Self { writes: writes.map(Globs::new).into_iter().collect(), protect: Globs::new(protect) }
    }

    /// The scope of `task`. The project's settings and the `guarded` folders are protected too, unless the user has named them in `writes`.
    pub fn for_task(task: &Task, guarded: &[String]) -> Self {
        let users_writes = if task.is_planned() { &task.goal_writes } else { &task.spec.writes };
        let settings = SETTINGS_FILE.to_owned();
        let guarded = guarded
            .iter()
            .chain([&settings])
            .filter(|folder| !users_writes.iter().flatten().any(|glob| names_path(glob, folder)));
        let protect: Vec<_> = task.spec.protect.iter().chain(guarded).cloned().collect();
        let mut scope = Self::new(task.spec.writes.as_deref(), &protect);
        scope.writes.extend(task.goal_writes.as_deref().map(Globs::new));
        scope
    }

    pub fn read_only() -> Self {
        Self::new(Some(&[]), &[])
    }

    /// The reason that `path` may not be changed, or `None` if it may.
    pub fn violation(&self, path: impl AsRef<Path>) -> Option<&'static str> {
        if self.protect.matches(&path) {
            Some(Self::PROTECTED)
        } else if self.writes.iter().any(|writes| !writes.matches(&path)) {
            Some("outside the task's `writes`")
        } else {
            None
        }
    }
}
