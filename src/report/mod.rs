//! Presents a run's events and state: on the terminal, and as JSON, JUnit, Markdown or a graph. `cli`,
//! `ops`, `runner` and `dispatcher` call it. It never changes a run.

mod event_lines;
mod final_report;
mod format;
mod graph;
mod junit;
mod markdown;
mod output;
mod plan_outline;
mod progress_bars;
mod questions;
mod run_list;
mod sandbox_policy;
mod status;
mod style;
mod table;
mod terminal_view;
mod time_spent;
mod view;
mod waiting;

pub use final_report::final_report;
pub use graph::Graph;
pub use junit::junit;
pub use markdown::markdown;
pub use output::{comment, print, print_json};
pub use plan_outline::{outline, unchecked_warning};
pub use run_list::run_list;
pub use sandbox_policy::policy;
pub use status::{RunListing, Status, TaskState, TaskStatus, standing_of};
pub use style::{BOLD, DIM, error, finding, paint, warning};
pub use table::table;
pub use terminal_view::Terminal;
pub use view::{Unwatched, View};
