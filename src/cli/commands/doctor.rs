//! The `doctor` command: prints the result of each health check. Called by `cli::dispatch`.

use std::process::ExitCode;

use anyhow::Result;

use crate::agents::AgentRegistry;
use crate::cli::exit_code::FAILED;
use crate::project::Project;
use crate::report::{self, print};
use crate::setup::{self, DoctorResult};

pub async fn execute(
    project: &Project,
    agents: &AgentRegistry,
    probe: Option<&str>,
) -> Result<ExitCode> {
    let mut all_healthy = true;
    let print_check = |DoctorResult { subject, is_healthy, detail }| {
        all_healthy &= is_healthy != Some(false);
        print(&report::format_doctor_line(is_healthy, &format!("{subject}: {detail}")));
    };
    let signal = match probe {
        Some(agent) => setup::probe(agents, agent, print_check).await?,
        None => setup::doctor(project, agents, print_check).await?,
    };
    Ok(signal.map_or(if all_healthy { 0 } else { FAILED }, |number| 128 + number).into())
}
