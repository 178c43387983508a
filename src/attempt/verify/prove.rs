//! Checks that the command of a task's `prove` fails with only the tests changed. `stages` calls it after the same
//! command has passed on the whole work.

use crate::attempt::outcome::AttemptError;
use crate::attempt::state::{Attempt, GitBase};
use crate::config::Globs;
use crate::event::{Failure, FailureKind};
use crate::ids::Oid;
use crate::text;
use crate::workspace::Reuse;

/// Returns the command that proves the work in `commit`, if the task has one.
pub async fn prove(
    attempt: &Attempt<'_>,
    commit: &Oid,
    files: &[String],
) -> Result<Option<String>, AttemptError> {
    let Some((prove, GitBase { repo, base })) =
        attempt.task.spec.prove.as_ref().zip(attempt.git_base.as_ref())
    else {
        return Ok(None);
    };
    // A fix that was proved and has landed is in the base, where its tests now pass.
    let proved_before = attempt.progress.receipt.as_ref().and_then(|it| it.proved_by.as_ref());
    if proved_before == Some(&prove.run) && !attempt.progress.commits.is_empty() {
        return Ok(Some(prove.run.clone()));
    }
    let unproven = |why: String| {
        Err(AttemptError::Finding(Failure::new(
            FailureKind::Check,
            format!("`prove` failed: {why}"),
        )))
    };
    let tests = Globs::new(&prove.tests);
    if !files.iter().any(|path| tests.matches(path)) {
        let place = text::format_list(&prove.tests, 5);
        return unproven(format!(
            "it changed no test; add one in {place} that fails without the fix"
        ));
    }
    let only_tests =
        repo.tree_with_selected_changes(base, commit, |path| tests.matches(path)).await?;
    let only_tests = repo.commit(&only_tests, &[base], "The tests without the fix\n").await?;
    let check = attempt.task.checks().find(|check| check.command == prove.run);
    let check = check.expect("the command of `prove` is one of a task's checks");
    attempt.report_activity(format!("proving: {}", prove.run));
    attempt.context.log.write("Without the fix, this must fail:");
    // In the seat, what was built with the fix could still be used.
    let mut clean = attempt.seat.workspace.factory().new_workspace(Reuse::SetupFiles);
    let passes = attempt.checker().passes_once(&mut clean, &only_tests, &check).await;
    clean.remove().await?;
    match passes? {
        true => unproven(format!(
            "`{}` passes without the fix, so the new tests do not show it",
            prove.run
        )),
        false => Ok(Some(prove.run.clone())),
    }
}
