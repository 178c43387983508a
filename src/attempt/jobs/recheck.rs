//! The job of running a task's checks on the tip, with no agent: for a task that has landed before, or for a goal whose
//! parts have landed.

use crate::attempt::outcome::{AttemptError, AttemptOutcome, AttemptResult};
use crate::attempt::state::Attempt;
use crate::attempt::verify::{self, CheckPlace};
use crate::attempt::worktree_setup::{self, StartingPoint};
use crate::event::{Failure, FailureKind};
use crate::text;

pub async fn run(attempt: &mut Attempt<'_>) -> AttemptResult {
    worktree_setup::set_up(attempt, StartingPoint::Tip).await?;
    match check_tip(attempt).await {
        Ok(()) => {
            if let Some(group) = attempt.task.parent_group() {
                let redo = text::shell_quote(group.as_str());
                let warning = format!(
                    "the items of `{group}` that landed before it changed were only checked \
                         again; --redo {redo} does them anew"
                );
                attempt.warn(warning).await;
            }

            Ok(AttemptOutcome::StillPasses)
        }
        Err(AttemptError::Finding(failure)) if !attempt.task.is_goal() => {
            Ok(AttemptOutcome::NoLongerPasses(failure))
        }
        Err(error) => Err(error),
    }
}

async fn check_tip(attempt: &Attempt<'_>) -> Result<(), AttemptError> {
    let outputs = attempt.task.spec.outputs.iter();
    let missing: Vec<_> =
        outputs.filter(|path| !worktree_setup::is_on_disk(attempt, path)).collect();
    if !missing.is_empty() {
        let message = format!("outputs are missing: {}", text::format_list(missing, 10));
        return Err(AttemptError::Finding(Failure::new(FailureKind::Check, message)));
    }
    let tip = attempt.base();
    let checks: Vec<_> = attempt.task.checks_for(attempt.progress.may_have_changes()).collect();
    let verdicts = verify::run_checks(attempt, CheckPlace::Seat, tip.as_ref(), &checks).await?;
    verify::require_pass(attempt, &verdicts, tip.as_ref()).await
}
