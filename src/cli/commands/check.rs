//! The `check` command: finds the mistakes of a plan or of the project's settings, and with `--run` tries their
//! commands. Called by `cli::dispatch`, and by `init`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;

use crate::cli::exit_code::FAILED;
use crate::cli::shared_args::PlanInputs;
use crate::cluster::Nats;
use crate::plan::{LoadedPlan, SETTINGS_FILE};
use crate::project::Project;
use crate::report::{self, BOLD, GREEN, RED, paint, print, print_stderr};
use crate::setup::{self, TrialEvent, TriedCommand};
use crate::text;

#[derive(Args)]
pub struct CheckArgs {
    /// The plan, a TOML file [default: only the project's orchestrate.toml]
    plan: Option<PathBuf>,
    /// Also run `setup` and the checks once, in a new worktree of HEAD, with no agent
    #[arg(long)]
    run: bool,
    #[command(flatten)]
    inputs: PlanInputs,
    #[command(flatten)]
    nats: Nats,
}

pub async fn execute(project: &Project, arguments: CheckArgs) -> Result<ExitCode> {
    let CheckArgs { plan, run, inputs, nats } = arguments;
    let settings = project.root.join(SETTINGS_FILE);
    let plan = plan.filter(|file| !file.canonicalize().is_ok_and(|file| file == settings));
    let agents_file = inputs.agents.file.as_deref();
    let (config, warnings) =
        setup::check_plan(project, plan.as_deref(), agents_file, &inputs.vars, nats.if_given())
            .await?;
    let plan = plan.map(|file| text::shell_quote(&file.to_string_lossy()));
    match (&plan, run) {
        (_, true) => {}
        (Some(plan), false) => print(&format!(
            "{}\n\n{} has no mistakes.",
            report::plan_outline(&config.plan).trim_end(),
            text::printable(plan)
        )),
        (None, false) => print(&format!(
            "{SETTINGS_FILE} has no mistakes. To try its commands: orchestrate check --run"
        )),
    }
    warnings.iter().for_each(|warning| print_stderr(&report::format_warning(warning)));
    if !run {
        return Ok(ExitCode::SUCCESS);
    }
    try_checks(project, &config, plan.as_deref()).await
}

/// Runs the plan's commands, and prints their results and the next step. `plan` is its file as the user would type it.
pub async fn try_checks(
    project: &Project,
    config: &LoadedPlan,
    plan: Option<&str>,
) -> Result<ExitCode> {
    let file = match plan {
        Some(plan) if project.root.join(SETTINGS_FILE).exists() => {
            format!("{plan} or {SETTINGS_FILE}")
        }
        plan => plan.unwrap_or(SETTINGS_FILE).into(),
    };
    let have_passed = setup::try_checks(project, config, &file, print_event).await?;
    print(&text::printable(&match (have_passed, plan) {
        (true, Some(plan)) => format!("\nEverything passed. Next: orchestrate run {plan}"),
        (true, None) => {
            "\nEverything passed. Next: orchestrate run -p \"Describe a small change here\"".into()
        }
        (false, Some(plan)) => format!(
            "\nA check may be meant to fail until its task is done. For any other, follow its hint, \
             then: orchestrate check --run {plan}"
        ),
        (false, None) => "\nFollow the hint, then: orchestrate check --run".into(),
    }));
    Ok(if have_passed { ExitCode::SUCCESS } else { FAILED.into() })
}

fn print_event(event: TrialEvent) {
    match event {
        TrialEvent::Started { commit: Some(commit) } => {
            print_stderr(&format!("Trying {} in a new worktree, with no agent.", commit.short()))
        }
        TrialEvent::Started { commit: None } => {
            print_stderr("Trying the checks in this folder, with no agent.")
        }
        TrialEvent::Finished(tried) => print(&describe(&tried)),
        TrialEvent::Note(note) => print_stderr(&text::printable(&note)),
        TrialEvent::Warning(warning) => print_stderr(&report::format_warning(&warning)),
    }
}

fn describe(TriedCommand { kind, command, duration, failure }: &TriedCommand) -> String {
    let verdict = if failure.is_none() { paint(GREEN, "passed") } else { paint(RED, "failed") };
    let (duration, command) = (text::format_duration(*duration), text::one_line(command, 200));
    let line = format!("{verdict}  {kind}  {duration:>7}  {}", paint(BOLD, command));
    let Some((failure, advice)) = failure else { return line };
    let excerpt = report::failure_excerpt(&failure.detail);
    let output = excerpt.lines().map(|line| format!("  | {line}\n")).collect::<String>();
    let hint = advice.as_ref().map(|advice| format!("\n  hint: {advice}")).unwrap_or_default();
    format!("{line}\n{}", text::printable(&format!("{output}  {}{hint}", failure.message)))
}
