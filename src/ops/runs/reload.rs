//! The `resume_check` and `run_reload` operations: finding out that a run's plan has changed, and going on with it.

use std::num::NonZeroUsize;

use anyhow::Context;
use clap::{Args, FromArgMatches};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::start::RunAccepted;
use crate::daemon::{StartRequest, StartRun};
use crate::ipc::{OpAccess, OpResult, bail_invalid, ensure_valid};
use crate::ops::context::OpContext;
use crate::ops::operation::{McpListing, Operation};
use crate::project::{PlanFileState, ResumeCheck, load_schedule};
use crate::schedule::Schedule;
use crate::store::{RunDir, RunOwner};

/// Whether a run's plan or base has changed, and which budgets would stop it again
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct CheckResume {
    pub run: Option<String>,
}

impl Operation for CheckResume {
    const NAME: &str = "resume_check";
    const ACCESS: OpAccess = OpAccess::Control;
    const MCP_LISTING: McpListing = McpListing::Never;
    type Output = ResumeCheck;

    async fn perform(self, context: &OpContext) -> OpResult<ResumeCheck> {
        let dir = context.find_run(self.run.as_deref())?;
        context.resume_check(&dir, &load_schedule(&dir)?).await
    }
}

/// Continue a run with its plan as the file now reads, pausing it first if it is going. Failed, blocked and cancelled tasks get fresh attempts
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ReloadRun {
    pub run: Option<String>,
}

impl Operation for ReloadRun {
    const NAME: &str = "run_reload";
    const ACCESS: OpAccess = OpAccess::Control;
    type Output = RunAccepted;

    async fn perform(self, context: &OpContext) -> OpResult<RunAccepted> {
        let dir = context.find_run(self.run.as_deref())?;
        let schedule = load_schedule(&dir)?;
        let check = context.resume_check(&dir, &schedule).await?;
        // A run that is going must not be stopped for a plan that it then cannot take.
        if let Some(problem) = &check.plan_problem {
            bail_invalid!("{problem}");
        }
        ensure_valid!(check.plan != PlanFileState::Missing, "{} is gone", check.plan_file);
        let mut options = same_options(&dir, &schedule)?;
        if let Some(host) = &context.host {
            options.limits.jobs = host.ledger.jobs_of(&dir.id)?.and_then(NonZeroUsize::new);
        }
        if RunOwner::of(&dir).is_some() {
            ensure_valid!(
                check.plan == PlanFileState::Edited,
                "run {} is going with that plan already",
                dir.id
            );
            context.pause(&dir, "it goes on in the background, with the edited plan").await?;
        }
        let warnings = context.resume_check(&dir, &schedule).await?.budget_warnings(|_| true);
        let id = context.start_in_background(StartRequest::Run(Box::new(options))).await?;
        Ok(RunAccepted { warnings, ..RunAccepted::new(id) })
    }
}

/// The options with which `run` continues this run, and reads its plan in the same way as before.
fn same_options(dir: &RunDir, schedule: &Schedule) -> OpResult<StartRun> {
    let file = schedule.plan_file().to_string_lossy();
    let words = ["run", &file, "--id", dir.id.as_str()].into_iter();
    let words = words.chain(schedule.run_options().iter().map(String::as_str));
    let parsed = StartRun::augment_args(clap::Command::new("run")).try_get_matches_from(words);
    let options = parsed.and_then(|matches| StartRun::from_arg_matches(&matches));
    Ok(options.context("the run's stored options cannot be read")?)
}

impl OpContext {
    pub(super) async fn resume_check(
        &self,
        dir: &RunDir,
        schedule: &Schedule,
    ) -> OpResult<ResumeCheck> {
        Ok(self.project.resume_check(dir, schedule, RunOwner::of(dir).is_some()).await?)
    }
}
