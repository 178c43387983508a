//! Reports what an agent has spent: during a turn, at its end, and when the attempt ends.

use super::state::Attempt;
use crate::acp::AcpClient;
use crate::event::{TaskEvent, Usage};

/// Reports what has been spent since the last report.
pub async fn report_usage(attempt: &mut Attempt<'_>, client: &AcpClient, tokens: Option<u64>) {
    let reported_cost = attempt.progress.session.as_ref().map_or(0.0, |session| session.cost_usd);
    // The total is for the whole session. If it fell, the agent has started counting again.
    let new_cost = client
        .cost_usd()
        .map(|total| if total < reported_cost - 1e-9 { total } else { total - reported_cost });
    let is_new_cost =
        |new_cost: &f64| *new_cost > 1e-9 || attempt.progress.usage.cost_usd.is_none();
    let usage = Usage { tokens, cost_usd: new_cost.filter(is_new_cost) };
    if usage != Usage::default() {
        attempt.emit(TaskEvent::UsageReported { usage, session_cost_usd: client.cost_usd() }).await;
    }
}

/// Reports the last usage and disconnects from the session. Warns if a `usd` budget could not count its cost.
pub async fn end_session(attempt: &mut Attempt<'_>) {
    if let Some(client) = attempt.seat.client.take() {
        // A cost can come after its turn has ended.
        report_usage(attempt, &client, None).await;
        attempt.seat.client = Some(client);
    }
    attempt.seat.disconnect().await;
    let lacks_cost =
        attempt.assignment.has_money_budget && attempt.progress.usage.cost_usd.is_none();
    if let Some(agent) =
        attempt.progress.agent.as_ref().filter(|_| lacks_cost && attempt.progress.session.is_some())
    {
        let warning =
            format!("agent `{agent}` reported no cost, so the `usd` budget cannot count its work");
        attempt.warn(warning).await;
    }
}
