//! Tells a check that is broken from work that is: a missing program, or a failure that the base has too.

use std::collections::BTreeSet;

use super::execute::Execution;
use super::outline::{Call, Kind, Outline};
use super::{Checker, Files, Outcome, Verdict};
use crate::config::WriteScope;
use crate::event::{CheckFault, Failure, FailureKind, FaultCause, KnownFailures, Oid};
use crate::process::Setback;

/// The exit status with which a shell says that it found no such program.
const NOT_FOUND: i32 = 127;
/// What `setup` makes, and no task commits.
const DEPENDENCY_FOLDERS: [&str; 3] = [".venv", "venv", "node_modules"];
const ADVICE: &str = "mend the command, or install the program, perhaps with [workspace] `setup`";

impl Checker<'_> {
    /// The fault to report in place of a retry, if `verdict` on `commit` may be no fault of the work.
    /// With `is_shared`, other tasks have the same check.
    pub async fn fault_in(
        &self,
        verdict: &Verdict,
        commit: Option<&Oid>,
        is_shared: bool,
    ) -> Result<Option<CheckFault>, Setback> {
        let Verdict { check, execution, .. } = verdict;
        let fault = |cause, failure| Some(CheckFault { check: check.key(), cause, failure });
        let failure = match &verdict.outcome {
            Outcome::CannotRun(failure) => {
                return Ok(fault(FaultCause::CannotRun, failure.clone()));
            }
            Outcome::Failed(failure) if is_shared => failure,
            _ => return Ok(None),
        };
        let Some(((repo, _), commit)) = self.history().zip(commit) else { return Ok(None) };
        let files = Files::Commit(repo, commit);
        let outline = Outline::of(check, files).await?;
        let lacks_script =
            |call: &Call| matches!(&call.kind, Kind::Absent(it) if could_write(it, &self.scope));
        if outline.calls.iter().any(lacks_script) || outline.tells_tasks_apart(files).await? {
            return Ok(None);
        }
        if !self.on_base(check).await?.is_some_and(|base| fails_alike(execution, &base)) {
            return Ok(None);
        }
        let could_be_excused = check.tests.known_failures == KnownFailures::Deny
            && execution.failed_only_in_tests(&outline);
        let failure = match could_be_excused {
            true => explained(
                failure,
                "to go on with these tests red, set `known_failures = \"allow\"`",
            ),
            false => failure.clone(),
        };
        Ok(fault(FaultCause::RedOnBase, failure))
    }
}

pub fn explained(failure: &Failure, cause: &str) -> Failure {
    // The cause is not cut short with a long message.
    Failure { message: format!("{}; {cause}", failure.message), ..failure.clone() }
}

/// Says which program of a failed check does not exist, if that is why it failed.
pub fn missing_program(
    execution: &Execution,
    outline: &Outline,
    scope: &WriteScope,
) -> Option<String> {
    let command = &outline.texts[0];
    // Then the program may be one that the task is to provide.
    if command.contains("install") || command.contains("PATH=") {
        return None;
    }
    let is_not_found = execution.exit_code == Some(NOT_FOUND);
    let says_so = |name: &str| {
        ["{}: not found", "{}: command not found", "No module named {}\n"]
            .iter()
            .any(|complaint| execution.output.contains(&complaint.replace("{}", name)))
    };
    let is_missing = |call: &&Call| match &call.kind {
        // Under `!`, a missing program fails the check with the status 0.
        _ if execution.missing_programs.contains(&call.words[0]) => {
            is_not_found || execution.exit_code == Some(0) || !command.contains("||")
        }
        // As `jest` behind `npm test`, or `pytest` behind `python -m`.
        Kind::Tool(tool) => execution.tests.reports == 0 && says_so(tool.program),
        Kind::Absent(path) => is_not_found && !could_write(path, scope),
        _ => false,
    };
    let call = outline.calls.iter().find(is_missing);
    let program =
        call.map(|call| if let Kind::Absent(path) = &call.kind { path } else { &call.words[0] });
    // Bash names a program by its path only in its own message.
    let by_path = || {
        let complains = |word: &&String| {
            word.contains('/')
                && !could_write(word, scope)
                && command.contains(word.as_str())
                && execution.output.contains(&format!("line 1: {word}: No such file"))
        };
        outline.calls.iter().flat_map(|call| call.words.iter().take(2)).find(complains)
    };
    Some(format!("there is no `{}`: {ADVICE}", program.or_else(by_path)?))
}

fn could_write(path: &str, scope: &WriteScope) -> bool {
    !path.starts_with('/')
        && !path.split('/').any(|part| DEPENDENCY_FOLDERS.contains(&part))
        && scope.objection(path.trim_start_matches("./")).is_none()
}

/// Whether the work has added nothing to what was wrong already.
fn fails_alike(work: &Execution, base: &Execution) -> bool {
    let Some((failure, _)) = work.failure.as_ref().zip(base.failure.as_ref()) else { return false };
    if work.exit_code != base.exit_code {
        return false;
    }
    if work.tests.may_be_flaky() {
        return work.tests.failed_beyond(&base.tests).is_empty();
    }
    let [own, of_base] = [work, base].map(|it| lines_without_numbers(&it.output));
    // A warm worktree has less to say about building than a new one.
    let complaints = |lines: &BTreeSet<String>| -> BTreeSet<String> {
        let complains =
            |line: &&String| ["error", "fail"].iter().any(|it| line.to_lowercase().contains(it));
        lines.iter().filter(complains).cloned().collect()
    };
    let same_complaints = !complaints(&own).is_empty() && complaints(&own) == complaints(&of_base);
    own == of_base || (same_complaints && failure.kind != FailureKind::Timeout)
}

/// Times, counts and ports differ from run to run.
fn lines_without_numbers(output: &str) -> BTreeSet<String> {
    let lines = output.lines().map(|line| line.replace(|it: char| it.is_ascii_digit(), ""));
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
            ("a is wrong", "b is wrong", false),
        ] {
            assert_eq!(fails_alike(&red(work), &red(base)), is_alike, "{work}");
        }
        assert!(!fails_alike(&red(""), &Execution::default()));
    }
}
