//! The `attention` operation: everything that waits for a person, in every unfinished run.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ids::{AgentName, RequestId, RunId, TaskId};
use crate::ipc::{OpAccess, OpResult};
use crate::ops::context::OpContext;
use crate::ops::operation::{McpListing, Operation};
use crate::project::load_schedule;
use crate::report::AbsentAgents;
use crate::schedule::{OpenRequest, RequestKind, Schedule, TaskEntry};
use crate::store::RunOwner;

const MAX_ITEMS_PER_RUN: usize = 1000;

/// What waits for a person, in every unfinished run: permissions, approvals, reviews, signals, blocked tasks and absent agents
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct GetAttention {}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Attention {
    pub items: Vec<AttentionItem>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct AttentionItem {
    pub run: RunId,
    pub task: TaskId,
    /// The id to answer it by. A signal has no id.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(test, ts(optional))]
    pub request: Option<RequestId>,
    pub kind: AttentionKind,
    pub text: String,
    /// Whether the task has an author, whom a review can ask for changes.
    pub can_hear: bool,
    /// The agents that it waits for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub agents: Vec<AgentName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(test, ts(optional))]
    pub signal: Option<String>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "snake_case")]
pub enum AttentionKind {
    /// All the task's agents have been drained.
    Drained,
    /// No worker offers any of its agents.
    NoWorker,
    #[serde(untagged)]
    Request(RequestKind),
}

impl Operation for GetAttention {
    const NAME: &str = "attention";
    const ACCESS: OpAccess = OpAccess::Read;
    const MCP_LISTING: McpListing = McpListing::PersonOnly;
    type Output = Attention;

    async fn perform(self, context: &OpContext) -> OpResult<Attention> {
        let mut items = Vec::new();
        for run in context
            .project
            .unfinished_runs()
            .into_iter()
            .filter(|run| context.caller.own_run().is_none_or(|own| *own == run.id))
        {
            let (is_owned, Ok(schedule)) = (RunOwner::of(&run).is_some(), load_schedule(&run))
            else {
                continue;
            };
            items.extend(
                schedule
                    .entries()
                    .flat_map(|entry| items_of(&run.id, entry, &schedule, is_owned))
                    .take(MAX_ITEMS_PER_RUN),
            );
        }
        Ok(Attention { items })
    }
}

fn items_of(
    run: &RunId,
    entry: &TaskEntry,
    schedule: &Schedule,
    is_owned: bool,
) -> Vec<AttentionItem> {
    let item = |kind, text| AttentionItem {
        run: run.clone(),
        task: entry.task.id.clone(),
        request: None,
        kind,
        text,
        can_hear: entry.has_own_agent(),
        agents: Vec::new(),
        signal: None,
    };
    let request = |OpenRequest { id, kind, text }| AttentionItem {
        request: id,
        signal: (kind == RequestKind::Signal).then(|| text.clone()),
        ..item(AttentionKind::Request(kind), text)
    };
    let absence = AbsentAgents::of(entry, schedule, is_owned).map(|absent| {
        let (kind, agents) = match absent {
            AbsentAgents::Drained(agents) => (AttentionKind::Drained, agents),
            AbsentAgents::NotOffered(agents) => (AttentionKind::NoWorker, agents),
        };
        let text = format!("It waits for {}.", absent.wait_reason());
        AttentionItem { agents: agents.to_vec(), ..item(kind, text) }
    });
    entry.open_requests(is_owned).into_iter().map(request).chain(absence).collect()
}
