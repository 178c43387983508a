//! Reports what an agent has spent: during a turn, at its end, and when the attempt ends. It also refuses a turn whose
//! cost a budget could not count.

use super::cost::CostSource;
use super::outcome::AttemptError;
use super::state::Attempt;
use crate::acp::{AcpClient, TurnTokens};
use crate::agents::SCRIPTED;
use crate::event::{CostGap, Failure, FailureKind, TaskEvent, Usage};

/// The tokens of one turn, and what has been reported of them while it was going.
#[derive(Clone, Copy, Default)]
pub struct TurnSpend {
    tokens: Usage,
    reported: Usage,
}

impl TurnSpend {
    pub fn add_prompt(&mut self, tokens: Option<TurnTokens>) {
        if let Some(TurnTokens { total, split }) = tokens {
            self.tokens += Usage { tokens: Some(total), token_split: split, ..Usage::default() };
        }
    }

    fn unreported_tokens(&self) -> Option<u64> {
        self.tokens.tokens?.checked_sub(self.reported.tokens.unwrap_or(0)).filter(|rest| *rest > 0)
    }
}

/// Fails if the run or the task has only a `usd` budget, and the cost of the next turn would be unknown. The run
/// then pauses, or the task fails.
pub async fn require_known_cost(attempt: &mut Attempt<'_>) -> Result<(), AttemptError> {
    let (assignment, agent_pool) = (attempt.assignment, attempt.agent_pool());
    let source = CostSource { agent: &agent_pool.agent, task_model: assignment.model.as_deref() };
    match source.expected_gap(attempt.cost_gap) {
        Some(gap) if assignment.run_budget.needs_cost() => {
            report_gap(attempt, source, gap).await;
            Err(AttemptError::Interrupted(None))
        }
        Some(gap) if assignment.task_budget().needs_cost() => {
            let explanation = source.explain(gap);
            let (problem, hint) = explanation.split_once('\n').unwrap_or((&explanation, ""));
            Err(AttemptError::Fatal(Failure::new(FailureKind::Budget, problem).with_detail(hint)))
        }
        _ => Ok(()),
    }
}

/// Reports what has been spent so far in a turn that is still going, so that a budget can stop it and a kill does not
/// hide it.
pub async fn report_mid_turn(attempt: &mut Attempt<'_>, client: &AcpClient, spend: &mut TurnSpend) {
    let (assignment, agent_pool) = (attempt.assignment, attempt.agent_pool());
    let source = CostSource { agent: &agent_pool.agent, task_model: assignment.model.as_deref() };
    let mut so_far = *spend;
    so_far.add_prompt(client.tokens_so_far());
    let tokens = so_far.unreported_tokens();
    let estimate = tokens.and_then(|tokens| source.least_cost(tokens));
    spend.reported += Usage { tokens, cost_usd: estimate, ..Usage::default() };
    let cost_usd = estimate.or(new_cost(attempt, client));
    let usage = Usage { tokens, cost_usd, cost_is_estimate: estimate.is_some(), token_split: None };
    report(attempt, client, usage, true).await;
}

/// Reports a turn that is over. `has_answered` is false for a turn that may never have reached the model, which shows
/// nothing about the agent if it reports nothing.
pub async fn report_turn(
    attempt: &mut Attempt<'_>,
    client: &AcpClient,
    spend: TurnSpend,
    has_answered: bool,
) {
    let (assignment, agent_pool) = (attempt.assignment, attempt.agent_pool());
    let source = CostSource { agent: &agent_pool.agent, task_model: assignment.model.as_deref() };
    // An agent's own figure is better than ours, but one that does not know its model's price says 0.
    let has_own_cost = counted_cost(attempt) > 0.0 || client.cost_usd().is_some_and(|it| it > 0.0);
    let estimate = source.estimate(&spend.tokens).filter(|_| !has_own_cost);
    let estimate = estimate.map(|whole| (whole - spend.reported.cost_usd.unwrap_or(0.0)).max(0.0));
    let usage = Usage {
        // Even 0 is reported, as the end of a turn has the run push its spend to the remote.
        tokens: spend.tokens.tokens.map(|_| spend.unreported_tokens().unwrap_or(0)),
        token_split: spend.tokens.token_split,
        cost_usd: estimate.or(new_cost(attempt, client)),
        cost_is_estimate: estimate.is_some(),
    };
    report(attempt, client, usage, false).await;

    if has_answered && spend.tokens.tokens.is_none() && assignment.has_tokens_budget() {
        let name = &source.agent.name;
        attempt
            .warn(format!(
                "agent `{name}` reported no tokens, so no `tokens` budget can count its work"
            ))
            .await;
    }
    let gap = match spend.tokens.tokens {
        _ if has_own_cost || estimate.is_some() => return,
        Some(1..) => CostGap::OnlyTokens,
        // It calls no model, so it is free unless its script says otherwise.
        _ if source.agent.preset.name == SCRIPTED => return,
        _ if has_answered && client.cost_usd().is_none() => CostGap::Nothing,
        _ => return,
    };
    if assignment.has_usd_budget() || source.agent.price.is_some() {
        report_gap(attempt, source, gap).await;
    }
}

/// Reports the last usage and disconnects from the session.
pub async fn end_session(attempt: &mut Attempt<'_>) {
    // A process with no session still holds the cost of an earlier task.
    if let Some(client) = attempt.seat.client.take_if(|client| client.session().is_some()) {
        // A cost can come after its turn has ended.
        let usage = Usage { cost_usd: new_cost(attempt, &client), ..Usage::default() };
        report(attempt, &client, usage, false).await;
        attempt.seat.client = Some(client);
    }
    attempt.seat.disconnect().await;
}

/// How much of the session's cost has been reported.
fn counted_cost(attempt: &Attempt<'_>) -> f64 {
    attempt.progress.session.as_ref().map_or(0.0, |session| session.cost_usd)
}

/// The cost that the agent has added to its session since the last report.
fn new_cost(attempt: &Attempt<'_>, client: &AcpClient) -> Option<f64> {
    let (total, counted) = (client.cost_usd()?, counted_cost(attempt));
    // If the total fell, the agent has started counting again.
    let new_cost = if total < counted - 1e-9 { total } else { total - counted };
    (new_cost > 1e-9 || attempt.progress.usage.cost_usd.is_none()).then_some(new_cost)
}

async fn report(attempt: &mut Attempt<'_>, client: &AcpClient, usage: Usage, is_mid_turn: bool) {
    if usage != Usage::default() {
        let session_cost_usd = client.cost_usd();
        attempt.emit(TaskEvent::UsageReported { usage, session_cost_usd, is_mid_turn }).await;
    }
}

async fn report_gap(attempt: &mut Attempt<'_>, source: CostSource<'_>, gap: CostGap) {
    attempt.cost_gap = Some(gap);
    let (model, message) = (source.task_model.map(str::to_owned), source.explain(gap));
    attempt.emit(TaskEvent::CostUnknown { model, reported: gap, message }).await;
}
