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
pub use definition::{MOST_TASKS, Plan, Workspace};
pub use for_each::{group_dir, group_waits, item_tasks, parse_items};
pub use load::{Config, load};
pub use planner_reply::{adopt_planned, read_planned};
pub use read_first::dangling_pointers;
pub use read_plan::key_that_needs_git;
pub use task::{Action, Changes, ForEach, ItemSource, Parent, Parts, Prove, Reviewer, Task};
pub use template::escape;
pub use write_scope::WriteScope;

/// The JSON Schema of `plan.toml`, for editors.
pub const PLAN_SCHEMA: &str = include_str!("plan.schema.json");
