//! The `Plan` and `Task` types, and the reading of `plan.toml` into them. Start at `load` for the reading, and at
//! `definition` and `task` for the types, which nearly every module above this one uses.

mod check;
mod definition;
mod for_each;
mod load;
mod planner_reply;
mod project_paths;
mod read_first;
mod read_plan;
mod read_task;
mod shell_quoting;
mod task;
mod task_order;
mod template;
mod write_scope;

pub use check::{Check, CheckChangePolicy, CheckKey, KnownFailures};
pub use definition::{MAX_TASKS, Plan, WorkspaceSettings};
pub use for_each::{group_listing_dir, group_signals, item_tasks, parse_items};
pub use load::{LoadedPlan, load_plan};
pub use planner_reply::{inherit_from_goal, read_planner_reply};
pub use read_first::missing_read_first_paths;
pub use read_plan::key_that_needs_git;
pub use task::{
    ChangesPolicy, ForEach, ItemSource, ProveSettings, Reviewer, Task, TaskAction, TaskGates,
    TaskParent, TaskParts, TaskSpec,
};
pub use template::escape_placeholders;
pub use write_scope::WriteScope;

/// The JSON Schema of `plan.toml`, for editors.
pub const PLAN_SCHEMA: &str = include_str!("plan.schema.json");
