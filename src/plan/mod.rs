//! The `Plan` and `Task` types, and the reading of `plan.toml` into them. Start at `load` for the reading, and at
//! `definition` and `task` for the types, which nearly every module above this one uses. `task_keys` is the table of a
//! task's keys.

mod base_checks;
mod branch_names;
mod check;
mod definition;
mod deliver;
mod derived_tasks;
mod expanded_size;
mod for_each;
mod item_needs;
mod key_forms;
mod load;
mod needs_order;
mod per_agent;
mod planner_reply;
mod project_paths;
mod project_settings;
mod prompt_text;
mod read_first;
mod read_plan;
mod read_task;
mod settings_trust;
mod shell_quoting;
mod spend_limit;
mod task;
mod task_key;
mod task_keys;
mod task_order;
mod template;
#[cfg(test)]
mod tests;
mod write_scope;

pub use branch_names::BranchClaims;
pub use check::{Check, CheckChangePolicy, CheckKey, KnownFailures};
pub use definition::{MAX_TASKS, Plan, WorkspaceSettings};
pub use deliver::DeliverCommand;
pub use derived_tasks::{inherit_from_goal, inherit_from_requester};
pub use for_each::{
    group_listing_dir, group_signals, item_id, item_tasks, parse_items, stored_item_tasks,
};
pub use item_needs::drop_unlisted_needs;
#[cfg(any(test, feature = "fuzz"))]
pub use load::plan_from_text;
pub use load::{LoadedPlan, load_plan, load_settings_alone};
pub use needs_order::{NeedsOrder, format_cycle};
pub use planner_reply::read_planner_reply;
pub use project_settings::SETTINGS_FILE;
pub use read_first::missing_read_first_paths;
pub use read_plan::{PLAN_SCHEMA, key_that_needs_git, settings_schema};
pub use settings_trust::trust_written_settings;
pub use spend_limit::SpendLimit;
pub use task::{ChangesPolicy, ItemSource, ProveSettings, Task, TaskAction, TaskParent, TaskParts};
#[cfg(test)]
pub use task::{ForEach, Reviewer};
#[cfg(any(test, feature = "fuzz"))]
pub use template::TemplateValues;
pub use template::escape_placeholders;
pub use write_scope::WriteScope;
