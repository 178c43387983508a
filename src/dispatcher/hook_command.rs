//! Runs the commands of `[deliver]`, with their variables. The other files of the hooks say when, and for what.
//!
//! They are the user's own commands, and usually hold credentials. So they run in the project's
//! folder, unconfined, and never in a worktree, where an agent could have rewritten a script.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Journal;
use crate::checks::command_env;
use crate::event::{Failure, FailureKind, GitOrigin};
use crate::job_channel::StopSignal;
use crate::plan::DeliverCommand;
use crate::process::{LaunchSpec, Log, ProcessOrigin, Shell, StepError};
use crate::schedule::TaskEntry;
use crate::secrets::Secrets;
use crate::text;

/// The system refuses to start a program whose variable is much longer.
const MAX_VALUE_BYTES: usize = 16 << 10;

pub(super) struct HookCommands {
    /// An error if a template could not be filled in.
    commands: Result<Vec<String>, String>,
    launch: LaunchSpec,
    /// A file to write first, and its contents.
    file: Option<(PathBuf, String)>,
    log: Log,
    limit: Duration,
}

impl HookCommands {
    /// Commands that concern the run as a whole.
    pub fn for_run(
        journal: &Journal,
        commands: Result<Vec<String>, String>,
        secrets: &Secrets,
    ) -> Self {
        let (origin, git) = (journal.origin(), journal.schedule().git_origin());
        let env = command_env(
            &origin.run,
            None,
            git.map_or("", |git| &git.branch),
            git.map(|git| &git.base),
        );
        let launch = LaunchSpec {
            cwd: journal.root().into(),
            env: env.into(),
            origin: ProcessOrigin::External,
            ..LaunchSpec::default()
        };
        let log = Log::new(journal.dir().delivery_log(), secrets.clone());
        Self { commands, launch, file: None, log, limit: journal.schedule().plan().merge.timeout }
            .with("TARGET", git.map_or("", GitOrigin::target_branch))
    }

    pub fn for_task(
        journal: &Journal,
        entry: &TaskEntry,
        commands: &[DeliverCommand],
        secrets: &Secrets,
    ) -> Self {
        let (schedule, task) = (journal.schedule(), entry.task.public_id());
        let entry = schedule.entry(task).unwrap_or(entry);
        let filled =
            commands.iter().map(|it| it.filled(&schedule.plan().vars, entry.item.as_deref()));
        let base = entry.progress.work.as_ref().map(|work| &work.base).or(schedule.working_base());
        let branch = schedule.branch_of(task).unwrap_or_default();
        let mut hook = Self::for_run(journal, filled.collect(), secrets);
        hook.launch.env = command_env(&journal.origin().run, Some(task), &branch, base).into();
        hook.with("TARGET", &schedule.target_branch(entry))
            .with("TITLE", &entry.task.redacted_commit_subject(secrets))
            .with("COMMIT", entry.progress.commits.last().map_or("", |commit| commit.as_str()))
    }

    /// Sets the variable `ORCHESTRATE_<name>`.
    pub fn with(mut self, name: &str, value: &str) -> Self {
        let value = text::truncate_middle(&text::printable(value), MAX_VALUE_BYTES);
        self.launch.env.push((format!("ORCHESTRATE_{name}"), value.into()));
        self
    }

    /// Sets the variable `ORCHESTRATE_<name>` to `path`, a file that will hold `contents`.
    pub fn with_file(mut self, name: &str, path: &Path, contents: String) -> Self {
        self.launch.env.push((format!("ORCHESTRATE_{name}"), path.into()));
        self.file = Some((path.into(), contents));
        self
    }

    /// Runs the commands in order, up to the first that fails.
    pub async fn run(&self, stop: &StopSignal) -> Option<Failure> {
        let running = async {
            let (shell, commands) = self.prepare(stop)?;
            for command in commands {
                shell.run(command, self.limit).await?;
            }
            Ok(())
        };
        running.await.err().map(into_failure)
    }

    /// Like [`Self::run`], and returns what the commands print.
    pub async fn capture(&self, stop: &StopSignal) -> Result<String, Failure> {
        let running = async {
            let ((shell, commands), mut output) = (self.prepare(stop)?, String::new());
            for command in commands {
                output += &shell.capture(command, self.limit).await?;
            }
            Ok(output)
        };
        running.await.map_err(into_failure)
    }

    fn prepare<'a>(&'a self, stop: &'a StopSignal) -> Result<(Shell<'a>, &'a [String]), StepError> {
        let commands =
            self.commands.as_ref().map_err(|it| Failure::new(FailureKind::Config, it))?;
        if let Some((path, contents)) = &self.file {
            let written = std::fs::write(path, contents);
            anyhow::Context::with_context(written, || format!("cannot write {}", path.display()))?;
        }
        Ok((Shell { launch: self.launch.clone(), log: &self.log, stop }, commands))
    }
}

fn into_failure(error: StepError) -> Failure {
    match error {
        StepError::Failed(failure) => failure,
        StepError::Stopped => {
            Failure::new(FailureKind::System, "the run was stopped; a resume runs it again")
        }
    }
}
