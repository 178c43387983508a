//! Runs one of the plan's shell commands to its end, with a time limit, and reports the result. `checks` runs checks
//! with it, `workspace` runs `setup`, and `attempt` and `dispatcher` run the plan's other commands.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::pin::pin;
use std::process::ExitStatus;
use std::time::Duration;

use tokio::io::AsyncReadExt;

use super::awake_clock::{sleep, timeout};
use super::output_excerpt::OutputExcerpt;
use super::strict_shell::{CommandPurpose, ScriptNotices, StrictScript};
use super::{LaunchSpec, Log, copy_lines, describe_exit_status};
use crate::event::{Failure, FailureKind};
use crate::job_channel::{StopLevel, StopSignal};
use crate::text;

/// Where and how the plan's commands run.
pub struct Shell<'a> {
    pub launch: LaunchSpec,
    pub log: &'a Log,
    pub stop: &'a StopSignal,
}

/// Why a step did not finish: it was asked to stop, or it failed.
#[derive(Debug)]
pub enum StepError {
    Stopped,
    Failed(Failure),
}

impl<E: Into<Failure>> From<E> for StepError {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

/// How a command ended.
pub struct ShellOutcome {
    /// The start, the first failure and the end of what the command printed.
    pub output: String,
    pub failure: Option<Failure>,
    /// `None` if a signal or the time limit ended the command.
    pub exit_code: Option<i32>,
    /// Whether SIGKILL ended it or one of its programs, and we did not send that.
    pub was_killed: bool,
    /// The programs that the shell did not find, if it failed.
    pub missing_programs: Vec<String>,
}

impl Shell<'_> {
    /// Runs `command`, and returns the start and the end of its output if it succeeds.
    pub async fn run(&self, command: &str, limit: Duration) -> Result<String, StepError> {
        let outcome = self.execute(command, CommandPurpose::Action, limit).await?;
        outcome.failure.map_or(Ok(outcome.output), |failure| Err(failure.into()))
    }

    /// Like [`Self::run`], but the command's failure is a result and not an error.
    pub async fn execute(
        &self,
        command: &str,
        purpose: CommandPurpose,
        limit: Duration,
    ) -> Result<ShellOutcome, StepError> {
        let name = self.display_name(command);
        let cannot_run = |error: io::Error| {
            Failure::new(FailureKind::System, format!("cannot run {name}: {error}"))
        };
        self.log.write(&format!("$ {command}"));
        let script = StrictScript::new(command, purpose);
        let launch = LaunchSpec { argv: script.argv.clone(), ..self.launch.clone() };
        let (mut child, pipe) = launch.spawn_with_merged_output().map_err(cannot_run)?;

        let mut output = CapturedOutput::default();
        let exit = {
            let mut copy = pin!(copy_lines(pipe, |lines| self.record(lines, &mut output)));
            let mut supervise = pin!(async {
                let exit = tokio::select! {
                    status = child.wait() => return Some(Ok(status)),
                    () = sleep(limit) => Some(Err(limit)),
                    () = self.stop.reached(StopLevel::Everything) => None,
                };
                let _ = child.stop().await;
                exit
            });
            tokio::select! {
                () = &mut copy => supervise.await,
                exit = &mut supervise => {
                    // A process that escaped the supervisor may still hold the pipe open.
                    let _ = timeout(Duration::from_secs(1), copy).await;
                    exit
                }
            }
        };
        let CapturedOutput { excerpt, notices } = output;
        let mut missing = notices.missing_programs.iter();
        let needed_and_missing = missing.find(|program| script.needs(program));
        let exit = exit.ok_or(StepError::Stopped)?;
        // A shell reports a signal as 128 and its number.
        let was_killed =
            matches!(&exit, Ok(Ok(it)) if it.signal() == Some(9) || it.code() == Some(137));
        let (problem, exit_code) = match exit {
            Ok(status) => {
                let status = status.map_err(cannot_run)?;
                let problem = match needed_and_missing {
                    _ if !status.success() => Some(self.describe_exit(command, status, &notices)),
                    Some(program) => Some(format!("failed: there is no program `{program}`")),
                    None => None,
                };
                (problem.map(|problem| (FailureKind::Check, problem)), status.code())
            }
            Err(limit) => {
                let problem = format!("timed out after {}", humantime::format_duration(limit));
                (Some((FailureKind::Timeout, problem)), None)
            }
        };
        let output = excerpt.text();
        let failure = problem.map(|(kind, problem)| {
            let failure = self.failure(kind, command, &problem, &output);
            self.log.write(&failure.message);
            failure
        });
        Ok(ShellOutcome {
            output,
            failure,
            exit_code,
            was_killed,
            missing_programs: notices.missing_programs,
        })
    }

    /// Runs `command`, and returns all that it printed on stdout. Only its stderr is logged.
    pub async fn capture(&self, command: &str, limit: Duration) -> Result<String, StepError> {
        const MAX_OUTPUT_BYTES: u64 = 32 << 20;
        self.log.write(&format!("$ {command}"));
        let launch = LaunchSpec {
            argv: StrictScript::new(command, CommandPurpose::Action).argv,
            ..self.launch.clone()
        };
        let (mut child, stdout, stderr) =
            launch.spawn_without_input().map_err(anyhow::Error::from)?;
        let mut output = Vec::new();
        let mut errors = CapturedOutput::default();
        let read_output =
            async { stdout.take(MAX_OUTPUT_BYTES + 1).read_to_end(&mut output).await };
        let read_errors = copy_lines(stderr, |lines| self.record(lines, &mut errors));
        let finishing =
            timeout(limit, async { tokio::join!(read_output, read_errors, child.wait()).2 });
        let exit = self.stop.run_until(StopLevel::Everything, finishing).await;
        let _ = child.stop().await;
        let problem = match exit.ok_or(StepError::Stopped)? {
            _ if output.len() as u64 > MAX_OUTPUT_BYTES => {
                "printed more than the limit of 32 MiB".to_owned()
            }
            Ok(Ok(status)) if status.success() => {
                return Ok(crate::text::decode(&output).into_owned());
            }
            Ok(status) => {
                let status = status.map_err(anyhow::Error::from)?;
                self.describe_exit(command, status, &errors.notices)
            }
            Err(_) => format!("timed out after {}", humantime::format_duration(limit)),
        };
        Err(self.failure(FailureKind::Check, command, &problem, &errors.excerpt.text()).into())
    }

    fn failure(&self, kind: FailureKind, command: &str, problem: &str, output: &str) -> Failure {
        let message = format!("{} {problem}", self.display_name(command));
        let failure = Failure::new(kind, message).with_detail(output);
        match &self.launch.sandbox {
            Some(sandbox) => sandbox.explain_failure(failure, &format!("{command}\n{output}")),
            None => failure,
        }
    }

    /// The hosts that the sandbox has refused to this shell's commands so far.
    pub fn refused_hosts(&self) -> Vec<String> {
        self.launch.sandbox.iter().flat_map(|sandbox| sandbox.refused_hosts()).collect()
    }

    fn display_name(&self, command: &str) -> String {
        format!(
            "`{}`",
            text::one_line(&self.log.secrets().redact(command).trim().replace('\n', " ↵ "), 200)
        )
    }

    fn describe_exit(&self, command: &str, status: ExitStatus, notices: &ScriptNotices) -> String {
        let part = notices.failed_part.as_deref().filter(|part| *part != command.trim());
        let place = part.map(|part| format!(" at {}", self.display_name(part))).unwrap_or_default();
        format!("failed with {}{place}", describe_exit_status(status))
    }

    fn record(&self, lines: &str, output: &mut CapturedOutput) {
        let lines = output.notices.extract(lines);
        if !lines.is_empty() {
            self.log.write(&lines);
            output.excerpt.push(&self.log.secrets().redact(&lines));
        }
    }
}

/// What is kept of a command's output.
#[derive(Default)]
struct CapturedOutput {
    excerpt: OutputExcerpt,
    notices: ScriptNotices,
}
