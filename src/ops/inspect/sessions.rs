//! The `sessions` operation: the latest agent session of each task, and the folder that it worked in.

use std::collections::HashMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::event::{Event, TaskEvent};
use crate::ids::{AgentName, RunId, TaskId};
use crate::ipc::{OpAccess, OpResult};
use crate::ops::context::OpContext;
use crate::ops::operation::{McpListing, Operation};
use crate::project::{load_schedule, open_store};
use crate::schedule::{TaskEntry, TaskPhase};
use crate::store::{RunDir, RunOwner};

/// The agents' sessions, each with the folder that it last worked in
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ListSessions {
    /// [default: every run]
    pub run: Option<String>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct SessionList {
    pub sessions: Vec<SessionInfo>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct SessionInfo {
    pub run: RunId,
    pub task: TaskId,
    pub agent: Option<AgentName>,
    pub session: String,
    pub folder: PathBuf,
    /// The machine that the folder is on. Absent for this one.
    pub worker: Option<String>,
    pub is_live: bool,
}

impl Operation for ListSessions {
    const NAME: &str = "sessions";
    const ACCESS: OpAccess = OpAccess::Read;
    const MCP_LISTING: McpListing = McpListing::Never;
    type Output = SessionList;

    async fn perform(self, context: &OpContext) -> OpResult<SessionList> {
        let runs = match self.run.is_some() || context.caller.own_run().is_some() {
            true => vec![context.find_run(self.run.as_deref())?],
            false => context.project.started_runs().into_iter().map(|(_, dir)| dir).collect(),
        };
        let mut sessions = Vec::new();
        for run in runs {
            let is_owned = RunOwner::of(&run).is_some();
            let (Ok(schedule), Ok(mut latest)) = (load_schedule(&run), latest_sessions(&run))
            else {
                continue;
            };
            for entry in schedule.entries() {
                let TaskEntry { task, progress, .. } = entry;
                sessions.extend(latest.remove(&task.id).map(|(session, folder)| SessionInfo {
                    run: run.id.clone(),
                    task: task.public_id().clone(),
                    agent: progress.agent.clone(),
                    session,
                    folder,
                    worker: progress.session.as_ref().and_then(|session| session.worker.clone()),
                    is_live: is_owned && entry.phase() == TaskPhase::Working,
                }));
            }
        }
        Ok(SessionList { sessions })
    }
}

/// For each task, the session of its last turn and the folder that the turn worked in.
fn latest_sessions(run: &RunDir) -> OpResult<HashMap<TaskId, (String, PathBuf)>> {
    let mut latest = HashMap::new();
    open_store(run)?.replay_type("turn_started", |record| {
        if let Event::Task { task, event } = record.event
            && let TaskEvent::TurnStarted { session: Some(session), worktree, .. } = event
        {
            latest.insert(task, (session, worktree));
        }
    })?;
    Ok(latest)
}
