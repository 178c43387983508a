//! The `run` command: starts a run in this process, or hands it to the daemon. Called by `cli::dispatch`. The
//! options of the run itself are those of [`StartRun`].

use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Args;

use super::detach;
use crate::cli::report_flags::ReportFlags;
use crate::cluster::Nats;
use crate::daemon::StartRun;
use crate::ops::OpClient;
use crate::project::Project;
use crate::runner;

#[derive(Args)]
pub struct RunArgs {
    #[command(flatten)]
    options: StartRun,
    /// Hand the run to the project's daemon, which is started if need be, and return at once
    #[arg(long, conflicts_with_all = ["junit", "summary", "stop_after", "wait_quota", "nats"])]
    detach: bool,
    #[command(flatten)]
    reports: ReportFlags,
    #[command(flatten)]
    nats: Nats,
}

pub async fn run(project: &Project, arguments: RunArgs) -> Result<ExitCode> {
    let RunArgs { mut options, detach, reports, nats } = arguments;
    ensure!(
        options.plan.is_some() || options.prompt.is_some() || options.goal.is_some(),
        "there is nothing to run\n\
         hint: give a prompt, as in `orchestrate run -p \"Fix the bug\"`, or a plan, as in `orchestrate run plan.toml`"
    );
    options.dir = project.subfolder().filter(|_| options.plan.is_none()).map(str::to_owned);
    if detach {
        return detach::run_in_daemon(
            &OpClient::for_command(project.clone()),
            options,
            reports.json,
        )
        .await;
    }
    Ok(reports
        .finish_run(&runner::run(project, &options, reports.invocation(nats.if_given())).await?))
}
