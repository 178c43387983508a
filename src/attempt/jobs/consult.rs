//! The job of `ask --wake`: a task's agent answers the user's question about its work, in one turn that changes
//! nothing.

use std::path::Path;

use crate::attempt::agent_turn::{self, TurnRequest};
use crate::attempt::assignment::Assignment;
use crate::attempt::markdown::section;
use crate::attempt::outcome::{AttemptOutcome, AttemptResult};
use crate::attempt::state::Attempt;
use crate::attempt::worktree_setup::{self, StartingPoint};
use crate::text;

pub async fn run(attempt: &mut Attempt<'_>) -> AttemptResult {
    worktree_setup::set_up(attempt, StartingPoint::SavedWork).await?;
    let session_knows_task = agent_turn::connect(attempt).await?;
    let prompt =
        consult_prompt(attempt.assignment, attempt.seat.workspace.path(), session_knows_task);
    agent_turn::run_unsaved(attempt, TurnRequest::read_only(prompt)).await?;
    Ok(AttemptOutcome::Answered(attempt.progress.turn.reply.clone()))
}

fn consult_prompt(assignment: &Assignment, worktree: &Path, session_knows_task: bool) -> String {
    let unless_known = |text: Option<String>| text.filter(|_| !session_knows_task);
    let receipt = assignment.progress.receipt.as_ref().map(ToString::to_string);
    let sections = [
        Some(format!(
            "# A question about the task {}\n\n\
             Answer it, and change nothing: whatever you write in {} is thrown away.",
            text::one_line(assignment.task.id.as_str(), 400),
            worktree.display()
        )),
        section(
            "The task was",
            unless_known(Some(text::prefix_lines("> ", &assignment.task.spec.action.text()))),
        ),
        section("Its receipt", unless_known(receipt)),
        section("The user asks", assignment.question.clone()),
    ];
    sections.into_iter().flatten().collect::<Vec<_>>().join("\n\n")
}
