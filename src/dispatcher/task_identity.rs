//! Says which task a process in a seat belongs to. `ipc` asks for this, so that an operation knows its caller.

use std::path::Path;
use std::sync::Arc;

use super::Dispatcher;
use crate::event::SeatPurpose;
use crate::ids::{AgentName, RunId, TaskId};
use crate::plan::Task;
use crate::secrets::Secrets;

/// The task that a process in a seat works for.
#[derive(Clone)]
pub struct TaskIdentity {
    pub run: RunId,
    pub task: Arc<Task>,
    pub duty: SeatPurpose,
    pub agent: Option<AgentName>,
    pub pods: Vec<String>,
    pub secrets: Secrets,
}

impl Dispatcher<'_> {
    pub(super) fn identity_by_temp_dir(&self, temp: &Path) -> Option<TaskIdentity> {
        self.identity_of(
            self.seated.iter().find(|(_, seated)| seated.temp.as_deref() == Some(temp))?.0,
        )
    }

    pub(super) fn identity_of(&self, task: &TaskId) -> Option<TaskIdentity> {
        let seated = self.seated.get(task)?;
        Some(TaskIdentity {
            run: self.journal.dir().id.clone(),
            task: self.journal.schedule().entry(task)?.task.clone(),
            duty: seated.duty,
            secrets: self.settings.secrets.clone(),
            agent: seated.agent.clone(),
            pods: seated
                .agent
                .iter()
                .flat_map(|agent| self.settings.agents.pods_of(agent))
                .collect(),
        })
    }
}
