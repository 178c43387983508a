//! The job of a task with a prompt: an agent takes a turn, and its work is saved and checked. That repeats while the
//! agent has mail, or a finding that it may still fix.

use std::sync::Arc;
use std::time::Instant;

use crate::attempt::agent_turn::{self, TurnRequest, TurnResult};
use crate::attempt::outcome::{AttemptError, AttemptOutcome, AttemptResult};
use crate::attempt::prompt::{self, PromptInputs};
use crate::attempt::state::Attempt;
use crate::attempt::worktree_setup::{self, StartingPoint};
use crate::attempt::{ignored_files, mail_prompt, reply, rounds, snapshot, verify};
use crate::event::Receipt;
use crate::ids::Oid;
use crate::job_channel::{SLOW_STEP, when_slow};
use crate::pool::Place;
use crate::progress::AttemptStage;

pub async fn run(attempt: &mut Attempt<'_>) -> AttemptResult {
    let start = match attempt.progress.stage {
        AttemptStage::Checks => StartingPoint::for_finished_work(&attempt.progress),
        _ => StartingPoint::SavedWorkOnTip,
    };
    worktree_setup::set_up(attempt, start).await?;
    worktree_setup::ensure_referenced_files_exist(attempt)?;
    loop {
        match run_round(attempt).await {
            // Mail came during the checks.
            Ok(_) if attempt.context.mailbox.borrow().needs_turn() => {}
            Ok(receipt) => return Ok(AttemptOutcome::Checked(Arc::new(receipt))),
            Err(error) => rounds::retry_after(attempt, error).await?,
        }
        worktree_setup::reset_to_work(attempt).await?;
    }
}

async fn run_round(attempt: &mut Attempt<'_>) -> Result<Receipt, AttemptError> {
    let stage = attempt.work_stage();
    let started = Instant::now();
    let suspected_outage = rounds::take_turns(attempt, stage, take_turn).await?;
    // Unless both the turns and the checks are slow, one more seat costs more than it gains.
    let place = attempt.context.place.clone().filter(|_| started.elapsed() >= SLOW_STEP);
    let lend = || place.iter().for_each(Place::lend);
    let checked = when_slow(check_while_draining_agent(attempt), lend).await;
    checked.map_err(|error| rounds::explain_finding(attempt, error, suspected_outage))
}

async fn take_turn(
    attempt: &mut Attempt<'_>,
    stage: AttemptStage,
) -> Result<TurnResult, AttemptError> {
    let session_knows_task = agent_turn::connect(attempt).await?;
    let changed = snapshot::changed_files(attempt).await?;
    let mailbox = attempt.context.mailbox.borrow().clone();
    let messages = mail_prompt::next_messages(&mailbox);
    let mut prompt = prompt::task_prompt(&PromptInputs {
        assignment: attempt.assignment,
        progress: &attempt.progress,
        stage,
        agent_pool: &attempt.agent_pool(),
        worktree: attempt.seat.workspace.path(),
        guide_file: attempt.seat.start_settings().guide_file,
        has_mcp_tools: attempt.seat.has_mcp_tools(),
        changed: &changed,
        delivered: &mailbox.delivered,
        messages: &messages,
        landed_diff: snapshot::landed_diff(attempt).await?,
        planning_rules: None,
        session_knows_task,
    });
    prompt.extend(
        ignored_files::restore_for_turn(attempt).await?.map(|notice| format!("\n\n{notice}")),
    );

    let is_in_git = attempt.git_base.is_some();
    let request = TurnRequest {
        prompt,
        scope: attempt.assignment.work_scope(),
        restorable: if is_in_git { changed } else { Vec::new() },
        saved_on: attempt.base(),
        mail: Some(&messages),
        max_reply_bytes: reply::MAX_REPLY_BYTES,
    };
    let started_from = attempt.work_commit();
    let turn = agent_turn::run(attempt, request).await?;
    snapshot::save(attempt).await?;
    let has_changed_files =
        turn.may_be_outage() && has_changed_since(attempt, started_from).await?;
    attempt.seat.made_progress |= has_changed_files && is_in_git;
    turn.conclude(attempt, has_changed_files)
}

/// Whether the work differs from the snapshot `earlier`, or from the base if there was none.
async fn has_changed_since(attempt: &Attempt<'_>, earlier: Option<Oid>) -> anyhow::Result<bool> {
    let changed = match (&attempt.git_base, earlier, &attempt.progress.work) {
        (Some(git_base), Some(earlier), Some(work)) => {
            git_base.repo.changed_files(&earlier, &work.commit).await?
        }
        _ => snapshot::changed_files(attempt).await?,
    };
    Ok(!changed.is_empty())
}

/// Checks the work. The session stays open for feedback, so the agent's messages must be read meanwhile.
async fn check_while_draining_agent(attempt: &mut Attempt<'_>) -> Result<Receipt, AttemptError> {
    let mut client = attempt.seat.client.take();
    let drain = async {
        while let Some(client) = &mut client
            && client.next().await.is_ok()
        {}
        std::future::pending().await
    };
    // The state of the checks is large, and would otherwise take memory for the whole attempt.
    let checked = tokio::select! {
        checked = Box::pin(verify::check_work(attempt)) => checked,
        never = drain => never,
    };
    attempt.seat.client = client;
    checked
}
