//! `check --run`: runs a plan's `setup` and checks once on `HEAD`, as a run would but with no agent, and says what to
//! change for those that fail.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::throwaway::{Throwaway, check_profile};
use crate::checks::{CheckOutcome, CheckVerdict, Checker};
use crate::event::Failure;
use crate::ids::Oid;
use crate::job_channel::StopSignal;
use crate::plan::{Check, LoadedPlan, SETTINGS_FILE};
use crate::process::StepError;
use crate::project::Project;
use crate::sandbox::{KernelSupport, names_remedy};
use crate::text;
use crate::workspace::Workspace;

/// What happens during [`try_checks`], in order.
pub enum TrialEvent {
    /// `commit` is `None` in a shared folder.
    Started {
        commit: Option<Oid>,
    },
    Finished(TriedCommand),
    Note(String),
    Warning(String),
}

pub struct TriedCommand {
    /// `setup` or `check`.
    pub kind: &'static str,
    pub command: String,
    pub duration: Duration,
    /// Why it failed, and what to do about that unless the failure says so itself.
    pub failure: Option<(Failure, Option<String>)>,
}

/// Returns whether everything passed. `file` is the file that advice should name.
pub async fn try_checks(
    project: &Project,
    LoadedPlan { plan, agents, .. }: &LoadedPlan,
    file: &str,
    mut report: impl FnMut(TrialEvent),
) -> Result<bool> {
    project.repo_for(plan)?;
    let checks = plan.checks_without_a_run();
    ensure!(
        !checks.is_empty() || !plan.workspace.setup.is_empty(),
        "there is no `setup` and no check that can run ahead of the tasks\n\
         hint: set `verify` under [defaults] in {SETTINGS_FILE}"
    );
    let throwaway = Throwaway::new(project, plan, agents).await?;
    let (factory, (_stopper, stop)) = (&throwaway.factory, StopSignal::channel());
    let profile = check_profile(factory, plan, agents);
    report(TrialEvent::Started { commit: throwaway.head.clone() });
    if profile.as_ref().is_some_and(|profile| profile.confines()) {
        for gap in KernelSupport::detect().unenforced_parts() {
            report(TrialEvent::Warning(format!("this machine cannot confine {gap}")));
        }
    } else {
        report(TrialEvent::Note("As in a run of this plan, the commands are not confined.".into()));
    }

    let checker = throwaway.checker(plan, profile.as_ref(), &stop);
    // As the base of a run, it may reach any host, and those that it reaches stay open.
    let mut workspace = factory.new_base_workspace();
    let outcome = try_all(&checker, &mut workspace, &checks, file, &mut report).await;
    let hosts = &factory.sandbox.learned_hosts;
    let learned = text::format_list(hosts.take_new(), 20);
    if !learned.is_empty() {
        report(TrialEvent::Note(format!(
            "These hosts were reached, and are open from now on: {learned}"
        )));
    }
    if profile.is_some() && matches!(outcome, Ok(true)) {
        hosts.ensure_file_exists();
    }
    throwaway.remove().await?;
    outcome
}

async fn try_all(
    checker: &Checker<'_>,
    workspace: &mut Workspace,
    checks: &[Check],
    file: &str,
    report: &mut impl FnMut(TrialEvent),
) -> Result<bool> {
    let head = checker.untouched_base;
    workspace.make_temp()?;
    if let Some(head) = head {
        let (setup, started) = (&checker.workspace_settings.setup, Instant::now());
        let failure =
            checker.prepare(workspace, head, None).await.err().map(into_failure).transpose()?;
        let has_failed = failure.is_some();
        if has_failed || !setup.is_empty() {
            let advice = format!("install what is missing, or correct `setup` in {file}");
            let failure = failure.map(|it| (it.clone(), (!names_remedy(&it)).then_some(advice)));
            let (command, duration) = (setup.join("; "), started.elapsed());
            report(TrialEvent::Finished(TriedCommand {
                kind: "setup",
                command,
                duration,
                failure,
            }));
        }
        if has_failed {
            return Ok(false);
        }
    }
    let mut have_passed = true;
    for check in checks {
        let started = Instant::now();
        let (failure, verdict) = match checker.judge(workspace, head, check).await {
            Ok(verdict) => (verdict.failure(), Some(verdict)),
            Err(error) => (Some(into_failure(error)?), None),
        };
        have_passed &= failure.is_none();
        let advice = |failure: &Failure| advice(failure, verdict.as_ref(), file);
        let failure = failure.map(|failure| (failure.clone(), advice(&failure)));
        let command = match &check.dir {
            Some(dir) => format!("{} (in {dir})", check.command),
            None => check.command.clone(),
        };
        report(TrialEvent::Finished(TriedCommand {
            kind: "check",
            command,
            duration: started.elapsed(),
            failure,
        }));
        let Some(verdict) = verdict else { continue };
        let known = text::format_list(&verdict.result.known_failures, 5);
        if !known.is_empty() {
            report(TrialEvent::Note(format!("`known_failures` excuses these tests: {known}")));
        }
        if let (CheckOutcome::Rewrote { .. }, Some(head)) = (&verdict.outcome, head) {
            // Or the next check would be blamed for the same files.
            workspace.worktree().check_out(head).await?;
        }
    }
    if let Some(head) = head {
        leftovers_warning(workspace, head)
            .await?
            .into_iter()
            .map(TrialEvent::Warning)
            .for_each(report);
    }
    Ok(have_passed)
}

/// The failure of a command. One of our own steps that failed is an error instead.
fn into_failure(error: StepError) -> Result<Failure> {
    match error {
        StepError::Failed(failure) if failure.is_internal() => anyhow::bail!("{failure}"),
        StepError::Failed(failure) => Ok(failure),
        StepError::Stopped => unreachable!("nothing holds the means to stop it"),
    }
}

fn advice(failure: &Failure, verdict: Option<&CheckVerdict>, file: &str) -> Option<String> {
    Some(match verdict.map(|verdict| &verdict.outcome) {
        Some(CheckOutcome::Rewrote { .. }) => {
            format!(
                "run it in your checkout and commit the result, or have `verify` in {file} only check"
            )
        }
        Some(CheckOutcome::CannotRun(_)) => format!("correct `verify` or `setup` in {file}"),
        _ if !failure.failing_tests.is_empty() => format!(
            "if these tests fail in your checkout too, fix them or set `known_failures = \"allow\"` under [defaults] in {file}. \
             If not, add what they lack to `setup`, `copy` or `pass_env` under [workspace]"
        ),
        _ if names_remedy(failure) => return None,
        _ => format!(
            "a worktree has only the committed files. If this passes in your checkout, add what it lacks to `setup`, \
             `copy` or `pass_env` under [workspace] in {file}. If not, correct `verify`"
        ),
    })
}

/// An agent runs the checks too, so what they leave behind would be taken for its work.
async fn leftovers_warning(workspace: &Workspace, head: &Oid) -> Result<Option<String>> {
    let Some(repo) = workspace.factory().repo() else { return Ok(None) };
    let snapshot = workspace.worktree().snapshot(head, &[]).await?;
    let files = text::format_list(repo.changed_files(head, &snapshot.tree).await?, 5);
    Ok((!files.is_empty()).then(|| {
        format!(
            "the checks leave files that would be committed with a task's work: {files}\n\
             hint: add them to .gitignore, and commit that"
        )
    }))
}
