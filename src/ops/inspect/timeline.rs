//! The `timeline` operation: when each task held a seat. The dashboard draws it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::event::{Event, SeatPurpose, TaskEvent};
use crate::ids::{AgentName, TaskId};
use crate::ipc::{OpAccess, OpResult};
use crate::ops::context::OpContext;
use crate::ops::operation::{McpListing, Operation};
use crate::project::open_store;
use crate::schedule::{Schedule, TaskPhase};
use crate::store::RunOwner;

/// When each task held a seat
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct GetTimeline {
    pub run: Option<String>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Timeline {
    pub spans: Vec<SeatSpan>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct SeatSpan {
    pub task: TaskId,
    pub agent: Option<AgentName>,
    /// The lowest number that was free at its start.
    pub seat: usize,
    pub duty: SeatPurpose,
    #[cfg_attr(test, ts(as = "String"))]
    pub start: Timestamp,
    #[cfg_attr(test, ts(as = "Option<String>"))]
    pub end: Option<Timestamp>,
}

impl Operation for GetTimeline {
    const NAME: &str = "timeline";
    const ACCESS: OpAccess = OpAccess::Read;
    const MCP_LISTING: McpListing = McpListing::Never;
    type Output = Timeline;

    async fn perform(self, context: &OpContext) -> OpResult<Timeline> {
        let run = context.find_run(self.run.as_deref())?;
        let mut spans = Vec::<SeatSpan>::new();
        let is_owned = RunOwner::of(&run).is_some();
        let mut last_task_event_at = None;
        // For each seat, the task in it and the index of that task's span.
        let mut seated: BTreeMap<usize, (TaskId, usize)> = BTreeMap::new();
        let mut schedule = Schedule::default();
        open_store(&run)?.replay(|record| {
            schedule.apply(&record);
            // After a kill, a task left its seat long before the next owner records that, so use the last task event.
            let end = if matches!(record.event, Event::Task { .. }) {
                Some(record.at)
            } else {
                last_task_event_at
            };
            seated.retain(|_, (task, span)| {
                let stays =
                    schedule.entry(task).is_some_and(|entry| entry.phase() == TaskPhase::Working);
                spans[*span].end = end.filter(|_| !stays);
                stays
            });
            if let Event::Task { task, event } = &record.event {
                last_task_event_at = Some(record.at);
                if let TaskEvent::TaskStarted { agent, duty } = event {
                    let seat = (0..).find(|seat| !seated.contains_key(seat)).unwrap_or_default();
                    seated.insert(seat, (task.clone(), spans.len()));
                    let task =
                        schedule.entry(task).map_or(task, |entry| entry.task.public_id()).clone();
                    spans.push(SeatSpan {
                        task,
                        agent: agent.clone(),
                        seat,
                        duty: *duty,
                        start: record.at,
                        end: None,
                    });
                }
            }
        })?;
        seated
            .values()
            .filter(|_| !is_owned)
            .for_each(|(_, span)| spans[*span].end = last_task_event_at);
        Ok(Timeline { spans })
    }
}
