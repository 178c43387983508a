//! Formats the durations, usage, escalations and queue items that several reports show.

use std::time::Duration;

use crate::event::{Escalation, Usage};
use crate::ids::TaskId;
use crate::text;
use crate::work_queue::QueueItem;

pub(super) fn format_seconds(seconds: f64) -> String {
    text::format_duration(Duration::try_from_secs_f64(seconds).unwrap_or_default())
}

/// Formats the tokens and the cost. An unknown amount is a dash.
pub(super) fn usage_cells(usage: Usage) -> [String; 2] {
    [
        usage.tokens.map_or("-".into(), |tokens| tokens.to_string()),
        format_cost(usage.cost_usd, usage.cost_is_estimate),
    ]
}

/// Formats the tokens and the cost as part of a sentence.
pub fn describe_usage(usage: Usage) -> String {
    let cost = format_cost(usage.cost_usd, usage.cost_is_estimate);
    match (usage.tokens, usage.cost_usd) {
        (Some(tokens), Some(_)) => format!("{tokens} tokens, for {cost}"),
        (Some(tokens), None) => format!("{tokens} tokens, at an unknown cost"),
        (None, Some(_)) => cost,
        (None, None) => "tokens that the agent did not report".into(),
    }
}

pub(super) fn format_cost(usd: Option<f64>, is_estimate: bool) -> String {
    let mark = if is_estimate { "~" } else { "" };
    match usd {
        Some(usd) if usd > 0.0 && usd < 0.1 => format!("{mark}${usd:.4}"),
        Some(usd) => format!("{mark}${usd:.2}"),
        None => "-".into(),
    }
}

pub(super) fn escalation_line(task: &TaskId, escalation: &Escalation) -> String {
    let Escalation { from, to, failure, r#ref } = escalation;
    let [from, to] = [from, to].map(|agents| text::format_list(agents, 5));
    let work = r#ref.iter().map(|name| format!(" (work: {name})")).collect::<String>();
    let reason = text::one_line(&failure.message, 120);
    text::one_line(&format!("{task}, from {from} to {to}: {reason}{work}"), 600)
}

pub(super) fn queue_item_line(item: &QueueItem) -> String {
    let declined = item.declines.first().map(|it| format!("{} declined: {}", it.by, it.reason));
    let notes: String = item.note.iter().chain(&declined).map(|it| format!("; {it}")).collect();
    text::one_line(
        &format!("{}: {} ({}{notes})", item.id, item.subject, item.describe_state()),
        400,
    )
}
