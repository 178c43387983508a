//! The `attention` operation: everything that waits for a person, in every unfinished run.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ids::{RequestId, RunId, TaskId};
use crate::ipc::{OpAccess, OpResult};
use crate::ops::context::OpContext;
use crate::ops::operation::{McpListing, Operation};
use crate::project::load_schedule;
use crate::schedule::{OpenRequest, RequestKind, TaskEntry};
use crate::store::RunOwner;

const MAX_ITEMS_PER_RUN: usize = 1000;

/// What waits for a person, in every unfinished run: permissions, approvals, reviews, signals and blocked tasks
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
    pub kind: RequestKind,
    pub text: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(test, ts(optional))]
    pub signal: Option<String>,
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
                    .flat_map(|entry| items_of(&run.id, entry, is_owned))
                    .take(MAX_ITEMS_PER_RUN),
            );
        }
        Ok(Attention { items })
    }
}

fn items_of(run: &RunId, entry: &TaskEntry, is_owned: bool) -> impl Iterator<Item = AttentionItem> {
    entry.open_requests(is_owned).into_iter().map(|OpenRequest { id, kind, text }| AttentionItem {
        run: run.clone(),
        task: entry.task.id.clone(),
        request: id,
        kind,
        signal: (kind == RequestKind::Signal).then(|| text.clone()),
        text,
    })
}
