//! The commands that prepare a project or a machine for runs: `init`, `plan`, `check`, `doctor`, `agents` and
//! `sandbox`. Only `cli` calls them.

mod agents;
mod check_plan;
mod detect;
mod doctor;
mod draft_plan;
mod init;
mod starter_files;
mod throwaway;
mod try_checks;
mod try_sandbox;

pub use agents::{install_agent, list_agents, usable_agent};
pub use check_plan::check_plan;
pub use doctor::{DoctorResult, doctor, probe};
pub use draft_plan::{DraftPlan, draft_plan};
pub use init::{Initialized, init, write_new};
pub use try_checks::{TrialEvent, TriedCommand, try_checks};
pub use try_sandbox::{SandboxOptions, describe_sandbox, try_in_sandbox};
