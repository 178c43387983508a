//! Lists the items of a task's `for_each` from a list, a glob or a command, for the attempt's main loop.

use serde_json::Value;

use super::{Attempt, AttemptError, shared_folder};
use crate::config::Globs;
use crate::event::{Failure, FailureKind, TaskEvent};
use crate::plan;
use crate::plan::{ItemSource, TaskParts};

impl Attempt<'_> {
    /// Lists and validates the items of the task's `for_each`. Returns the event that splits the task.
    pub(super) async fn list_items(&mut self) -> Result<TaskEvent, AttemptError> {
        self.report_activity("listing the items");
        let config_error =
            |problem: String| AttemptError::Fatal(Failure::new(FailureKind::Config, problem));
        let items = match &self.task.for_each.as_ref().expect("only a group lists items").source {
            ItemSource::List(items) => items.clone(),
            ItemSource::Glob(globs) => {
                let globs = Globs::new(globs);
                self.all_files()
                    .await?
                    .into_iter()
                    .filter(|path| globs.matches_exactly(path))
                    .map(Value::from)
                    .collect()
            }
            ItemSource::Command(command) => {
                let dir = plan::group_listing_dir(self.task, &self.assignment.vars);
                let output = self
                    .command_shell(dir.as_deref())?
                    .capture(command, self.task.limits.timeout)
                    .await?;
                plan::parse_items(&output)
                    .map_err(|problem| config_error(format!("`for_each`: {problem}")))?
            }
        };
        plan::item_tasks(self.task, &items, &self.assignment.vars).map_err(config_error)?;
        Ok(self.split_into(TaskParts::Items(items)))
    }

    async fn all_files(&self) -> anyhow::Result<Vec<String>> {
        if let Some(git_base) = &self.git_base {
            return git_base.repo.files_in(&git_base.base).await;
        }
        let files = shared_folder::walk(self.seat.workspace.path())
            .await?
            .into_iter()
            .filter(|(_, metadata)| !metadata.is_dir());
        Ok(files.map(|(path, _)| path.to_string_lossy().into_owned()).collect())
    }
}
