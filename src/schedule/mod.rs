//! The scheduler: it holds the state of a run and decides what happens next. It does no I/O and reads no clock.
//!
//! The `dispatcher` passes each event to [`Schedule::apply`] and asks [`Schedule::next`] for commands. Each command
//! is recorded as an event before it runs, so replaying the events rebuilds the state. `report` and `ops` only read it.

mod agent_totals;
mod answers;
mod apply;
mod branches;
mod broken_checks;
mod budgets;
mod ending;
mod escalation;
mod graph;
mod hooks;
mod mail;
mod map_as_pairs;
mod next_command;
mod open_request;
mod priority;
mod queries;
mod race;
mod rebase;
mod reopen;
mod rounds;
mod stopwatch;
mod task_entry;
mod task_phase;
#[cfg(test)]
mod tests;
mod timing;
mod transitions;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use petgraph::graph::{DiGraph, NodeIndex};
use serde::{Deserialize, Serialize};

pub use answers::{ExpectedRequest, StaleAnswer};
pub use budgets::TIME_IS_USED_UP;
pub use hooks::HookCall;
pub use next_command::ScheduleCommand;
pub use open_request::{OpenRequest, RequestKind};
pub use rebase::Rebase;
use task_entry::OnTaskState;
pub use task_entry::TaskEntry;
pub use task_phase::TaskPhase;

use crate::event::{Failure, HaltReason, Message, RunOrigin, RunStatus};
use crate::ids::{AgentName, Oid, TaskId};
use crate::plan::{Plan, Task, TaskParts};
use crate::progress::PassedLists;
use crate::work_queue::WorkQueue;

/// The state of a run: its plan, the graph of its tasks, and how far each has come.
///
/// It is serialized only as a checkpoint, which is a cache: one that does not parse is ignored.
#[derive(Default, Serialize, Deserialize)]
pub struct Schedule {
    origin: Option<RunOrigin>,
    latest_seq: u64,
    plan: Arc<Plan>,
    plan_file: PathBuf,
    /// The options that `orchestrate run` was given along with the plan file.
    run_options: Vec<String>,
    check_index: broken_checks::CheckIndex,
    /// An edge leads from a task to one that needs it. Node order is the plan's: needs come first.
    graph: DiGraph<TaskEntry, ()>,
    nodes: HashMap<TaskId, NodeIndex>,
    /// What each group or goal was split into, and the spec that it had then.
    splits: HashMap<TaskId, (String, Arc<TaskParts>)>,
    /// Tasks that the plan no longer has. They may come back, with all that they have done.
    removed: HashMap<TaskId, TaskEntry>,
    /// The tasks that were made from items of the run's queue.
    added_tasks: Vec<Arc<Task>>,
    queue: WorkQueue,
    /// The latest notes and decisions in the run's chat.
    recent_chat: Vec<Arc<Message>>,
    started_by: Option<String>,
    /// How many tasks `--limit` leaves for a later run.
    left_out: usize,
    authors: BTreeSet<AgentName>,
    /// The agents that tasks have asked for, and that neither this machine nor any worker has.
    awaited_agents: BTreeSet<AgentName>,
    drained_agents: BTreeSet<AgentName>,
    /// The signals that have been received, each with its body if it had one.
    signals: HashMap<String, Option<String>>,
    /// For each group, how many items in a row have failed for the first time.
    failure_streaks: BTreeMap<TaskId, u32>,
    /// The status for which `on_finish` has run, if nothing has landed since.
    delivered: Option<RunStatus>,
    queues: TaskQueues,
    hooks: hooks::HookQueue,
    round: rounds::Round,
    rebase: Option<Rebase>,
    /// Whether the present owner is there only to rebase the run.
    #[serde(skip)]
    is_rebase_only: bool,
    final_check: FinalCheck,
    passed_lists: PassedLists,
    halt: Option<HaltReason>,
    ending: Option<(RunStatus, Option<String>)>,
    warnings: Vec<String>,
    spending: budgets::Spending,
    /// How long the run has had an owner, counted up to its latest event.
    elapsed: Duration,
    timing: timing::RunTiming,
    #[serde(skip)]
    expected_durations: priority::TaskDurations,
    /// The sequence number of the event with which the run got its present owner.
    owned_since: u64,
    latest_event_at: Option<Timestamp>,
}

/// Indexes of the tasks by phase, so that no decision has to scan the graph. [`Schedule::move_to`] keeps them current.
#[derive(Default, Serialize, Deserialize)]
struct TaskQueues {
    /// One queue for each list of agents, longest remaining path first.
    #[serde(with = "map_as_pairs")]
    ready: BTreeMap<Vec<AgentName>, BTreeSet<(Reverse<u64>, NodeIndex)>>,
    working: BTreeSet<NodeIndex>,
    checked: BTreeSet<NodeIndex>,
    landing: BTreeSet<NodeIndex>,
    /// Tasks that are resolving a conflict. Nothing else lands in those files meanwhile, or a
    /// repair could be overtaken by other landings again and again.
    resolving: BTreeSet<NodeIndex>,
    waiting: BTreeSet<NodeIndex>,
    /// Races, and the entrants that have not ended.
    racing: BTreeSet<NodeIndex>,
    /// Each lock that is held, with the task that holds it.
    locks: BTreeSet<(String, NodeIndex)>,
    /// Tasks whose `on_task` hook is due or running.
    deliveries: BTreeSet<NodeIndex>,
    /// Tasks with mail whose senders must be told that it will not arrive.
    undeliverable: BTreeSet<NodeIndex>,
    /// Pending tasks whose next step needs no seat: they are skipped, kept as they landed, or wait.
    seatless: BTreeSet<NodeIndex>,
}

/// The state of the final check, which runs on the branch's tip once nothing else is left to do.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub enum FinalCheck {
    #[default]
    Due,
    Running,
    /// One of its commands cannot run.
    Broken {
        failure: Failure,
    },
    Finished {
        commit: Option<Oid>,
        checks: usize,
        failure: Option<Failure>,
    },
}
