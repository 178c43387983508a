//! Recognizes a broken check, whose failure is not the work's fault: a program is missing, or the base fails in the
//! same way. `verdict` and `attempt` call it.

use std::collections::BTreeSet;

use super::command_analysis::{CallKind, CommandAnalysis, ProgramCall};
use super::execute::Execution;
use super::verdict::{CheckOutcome, CheckVerdict, with_cause};
use super::{Checker, ProjectFiles};
use crate::event::{Failure, FailureKind};
use crate::ids::Oid;
use crate::plan::{Check, KnownFailures, WriteScope};
use crate::process::StepError;
use crate::text;

/// The exit status with which a shell says that it found no such program.
const NOT_FOUND_EXIT_CODE: i32 = 127;
/// Folders that `setup` makes and no task commits.
const DEPENDENCY_FOLDERS: [&str; 3] = [".venv", "venv", "node_modules"];
const MISSING_PROGRAM_ADVICE: &str =
    "fix the command, or install the program, perhaps with [workspace] `setup`";

/// A missing script whose name is within this edit distance of an existing file is taken for a typo.
const MAX_TYPO_DISTANCE: usize = 2;

impl Checker<'_> {
    /// If a check that failed on `commit` fails in the same way on the base, and the task was not meant to fix that,
    /// returns the failure to report, with advice.
    pub async fn red_on_base(
        &self,
        verdict: &CheckVerdict,
        commit: &Oid,
    ) -> Result<Option<Failure>, StepError> {
        let CheckVerdict { check, execution, outcome: CheckOutcome::Failed(failure), .. } = verdict
        else {
            return Ok(None);
        };
        let Some((repo, _)) = self.repo_and_base() else { return Ok(None) };
        let files = ProjectFiles::Commit(repo, commit);
        let analysis = CommandAnalysis::of(check, files).await?;
        let mut advice = None;
        if let Some(script) = self.script_to_write(&analysis) {
            let paths = repo.files_in(commit).await?;
            let is_near = |path: &&String| strsim::osa_distance(path, script) <= MAX_TYPO_DISTANCE;
            let Some(intended) = paths.iter().find(is_near) else { return Ok(None) };
            advice = Some(format!("there is no `{script}`, but there is `{intended}`"));
        }
        if analysis.depends_on_task(files).await?
            || !self.result_on_base(check).await?.is_some_and(|base| fails_alike(execution, &base))
        {
            return Ok(None);
        }
        if check.tests.known_failures == KnownFailures::Deny
            && execution.failed_only_in_tests(&analysis)
        {
            advice = Some("to go on with these tests red, set `known_failures = \"allow\"`".into());
        }
        Ok(Some(advice.map_or(failure.clone(), |advice| with_cause(failure, &advice))))
    }

    /// Says which program of a failed check does not exist, if that is why it failed and the
    /// work is not to blame.
    pub(super) async fn missing_program(
        &self,
        execution: &Execution,
        check: &Check,
        analysis: &CommandAnalysis,
    ) -> Result<Option<String>, StepError> {
        let Some(program) = missing_program(execution, analysis, &self.scope) else {
            return Ok(None);
        };
        // An earlier step may be meant to provide it from the task's own files.
        let provides = |call: &ProgramCall| {
            call.words.iter().any(|word| word == "install" || word.starts_with("PATH="))
                || (call.kind == CallKind::Followed && ["source", "."].contains(&&*call.words[0]))
        };
        if analysis.calls.iter().any(provides) || check.command.contains("PATH=") {
            return Ok(None);
        }
        // A script of the project calls it, and the work may have made it do so.
        if !check.command.contains(&program)
            && let Some(base) = self.result_on_base(check).await?
            && !(base.failure.is_some() && base.output.contains(&program))
        {
            return Ok(None);
        }
        Ok(Some(format!("there is no `{program}`: {MISSING_PROGRAM_ADVICE}")))
    }

    /// A missing script that the check calls, and that the task is allowed to write.
    fn script_to_write<'a>(&self, analysis: &'a CommandAnalysis) -> Option<&'a str> {
        analysis.calls.iter().find_map(|call| match &call.kind {
            CallKind::Absent(path) if could_write(path, &self.scope) => Some(path.as_str()),
            _ => None,
        })
    }
}

fn missing_program(
    execution: &Execution,
    analysis: &CommandAnalysis,
    scope: &WriteScope,
) -> Option<String> {
    let command = &analysis.texts[0];
    let is_not_found = execution.exit_code == Some(NOT_FOUND_EXIT_CODE);
    // Under `!` or in `$(…)`, a missing program fails the check with the status 0.
    if let Some(program) = execution.missing_programs.last()
        && (is_not_found || execution.exit_code == Some(0) || !command.contains("||"))
    {
        return Some(program.clone());
    }
    // When another shell or a launcher looked for the program, only the output shows that it is missing.
    let is_said_to_be_missing = |word: &str| {
        let patterns = [
            "{}: not found",
            "{}: command not found",
            "{}: No such file",
            "{}’: No such",
            "{}': No such",
        ];
        patterns.iter().any(|it| execution.output.contains(&it.replace("{}", word)))
    };
    analysis.calls.iter().find_map(|call| {
        let is_missing = |word: &&String| {
            is_said_to_be_missing(word) && !(word.contains(['/', '.']) && could_write(word, scope))
        };
        match &call.kind {
            // As `jest` behind `npm test`, or `pytest` behind `python -m`.
            CallKind::Tool(tool) if execution.tests.reports == 0 => {
                let lacks_module =
                    execution.output.contains(&format!("No module named {}\n", tool.program));
                (lacks_module || is_said_to_be_missing(tool.program)).then(|| call.words[0].clone())
            }
            CallKind::Absent(path) => {
                (is_not_found && !could_write(path, scope)).then(|| path.clone())
            }
            CallKind::Passive if ["source", "."].contains(&&*call.words[0]) => {
                call.words.get(1).filter(is_missing).cloned()
            }
            CallKind::Unknown if is_not_found => {
                call.words.iter().take(4).find(is_missing).cloned()
            }
            _ => None,
        }
    })
}

fn could_write(path: &str, scope: &WriteScope) -> bool {
    !path.starts_with('/')
        && !path.split('/').any(|part| DEPENDENCY_FOLDERS.contains(&part))
        && scope.violation(path.trim_start_matches("./")).is_none()
}

/// Whether the work has added nothing to what was wrong already.
fn fails_alike(work: &Execution, base: &Execution) -> bool {
    let Some((failure, _)) = work.failure.as_ref().zip(base.failure.as_ref()) else { return false };
    if work.exit_code != base.exit_code {
        return false;
    }
    if work.tests.may_be_flaky() {
        return work.tests.failures_not_in(&base.tests).is_empty();
    }
    let [own, of_base] = [work, base].map(|it| lines_without_numbers(&it.output));
    // A warm worktree prints less build output than a new one, so the error lines are also compared alone.
    let error_lines = |lines: &BTreeSet<String>| -> BTreeSet<String> {
        let is_error_line =
            |line: &&String| ["error", "fail"].iter().any(|it| line.to_lowercase().contains(it));
        lines.iter().filter(is_error_line).cloned().collect()
    };
    let has_same_errors =
        !error_lines(&own).is_empty() && error_lines(&own) == error_lines(&of_base);
    own == of_base || (has_same_errors && failure.kind != FailureKind::Timeout)
}

fn lines_without_numbers(output: &str) -> BTreeSet<String> {
    let lines = output.lines().map(text::without_numbers);
    lines.map(|line| line.trim().to_owned()).filter(|line| !line.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_is_the_bases_if_it_says_the_same() {
        let red = |output: &str| Execution {
            output: output.into(),
            ..Execution::failed(Failure::new(FailureKind::Check, "red"))
        };
        for (work, base, is_alike) in [
            ("", "", true),
            ("no such target, after 12 ms", "no such target, after 7 ms", true),
            ("error: no crate x", "Compiling y\nerror: no crate x", true),
            ("error: no crate x\nerror: typo", "error: no crate x", false),
            ("error: 1fa02c9 has no tag", "error: d4b7ee3 has no tag", true),
            ("a is wrong", "b is wrong", false),
        ] {
            assert_eq!(fails_alike(&red(work), &red(base)), is_alike, "{work}");
        }
        assert!(!fails_alike(&red(""), &Execution::default()));
    }
}
