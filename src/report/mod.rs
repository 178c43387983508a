//! Presents a run's events and state: on the terminal, and as JSON, JUnit, Markdown or a graph. `cli`,
//! `ops`, `runner` and `dispatcher` call it. It never changes a run.

mod agent_rows;
mod bar_screen;
mod estimate;
mod event_lines;
mod event_printer;
mod failure_causes;
mod failure_excerpt;
mod final_report;
mod format;
mod graph;
mod item_labels;
mod junit;
mod left_aside;
mod markdown;
mod notice;
mod output;
mod output_queue;
mod output_stream;
mod plan_outline;
mod progress_bars;
mod questions;
mod run_list;
mod sandbox_policy;
mod status;
mod style;
mod table;
mod task_status;
mod terminal_view;
mod time_spent;
mod view;
mod waiting;

pub use failure_causes::failure_causes;
pub use failure_excerpt::failure_excerpt;
pub use final_report::final_report;
pub use format::describe_usage;
pub use graph::Graph;
pub use junit::junit;
pub use markdown::markdown;
pub use notice::{Notice, pause_notice, task_notice};
pub use output::{
    LogWriter, finish_background_writes, print, print_bytes, print_json, print_stderr,
    stop_waiting_for_readers_at, write_in_background,
};
pub use output_stream::stdout_error;
pub use plan_outline::{plan_outline, unchecked_warning};
pub use run_list::{Merged, RunListing, run_list};
pub use sandbox_policy::describe_policy;
pub use status::{StatusReport, item_with_current_state};
pub use style::{BOLD, DIM, GREEN, RED, format_doctor_line, format_error, format_warning, paint};
pub use table::table;
pub use task_status::{MergeQueueState, TaskState, TaskStatus};
pub use terminal_view::TerminalView;
pub use view::{NullView, RunView};
pub use waiting::AbsentAgents;
