//! Starts and ends programs, each in its sandbox and under a supervisor, so that none outlives us. `acp`, `git`,
//! `checks`, `broker` and `workspace` start their programs through it.

pub mod allocator;
pub mod awake_clock;
mod checkout_isolation;
mod checkout_view;
mod child;
mod environment;
mod exit_status;
mod failure_line;
mod launch;
mod log;
#[cfg(target_os = "linux")]
mod mount_namespace;
pub mod open_files;
mod optional_deadline;
mod origin;
mod output;
mod output_excerpt;
mod own_executable;
mod shell;
pub mod shell_syntax;
mod strict_shell;
mod supervisor;
mod tree;

pub use checkout_isolation::{CANNOT_ISOLATE, Isolation};
pub use checkout_view::CheckoutView;
pub use child::{ProcessSet, SupervisedChild};
pub use environment::{
    TOKEN_PREFIX, is_daemon_token, is_never_inherited, owner_token, unsupervised_command,
};
pub use exit_status::describe_exit_status;
pub use failure_line::reports_failure;
pub use launch::LaunchSpec;
pub use log::Log;
pub use optional_deadline::sleep_until_optional;
pub use origin::{ProcessOrigin, origin_of};
pub use output::{OutputTail, copy_lines};
pub use own_executable::{installed_program, own_program};
pub use shell::{Shell, ShellOutcome, StepError};
pub use signal_hook::low_level::signal_name;
pub use strict_shell::CommandPurpose;
#[cfg(any(test, feature = "fuzz"))]
pub use strict_shell::StrictScript;
pub use supervisor::{SUPERVISE_ARG, supervise};
pub use tree::{
    descends_from, is_alive, kill_leftovers_of, kill_our_descendants, variable_of_ancestor,
};
