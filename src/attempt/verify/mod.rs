//! Judges a task's saved work: the audit of its diff, its checks, `prove`, and its changes to the checks. The jobs call
//! [`check_work`] after each turn.

mod audit;
mod check_changes_policy;
mod prove;
mod run_checks;
mod stages;

pub use run_checks::{CheckPlace, require_pass, run_checks};
pub use stages::check_work;
