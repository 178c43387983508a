//! Formats the durations, usage and queue items that several reports show.

use std::time::Duration;

use crate::event::Usage;
use crate::text;
use crate::work_queue::QueueItem;

pub(super) fn format_seconds(seconds: f64) -> String {
    text::format_duration(Duration::try_from_secs_f64(seconds).unwrap_or_default())
}

/// Formats the tokens and the cost. An unknown amount is a dash.
pub(super) fn usage_cells(usage: Usage) -> [String; 2] {
    let cost =
        |usd: f64| if usd > 0.0 && usd < 0.1 { format!("${usd:.4}") } else { format!("${usd:.2}") };
    [
        usage.tokens.map_or("-".into(), |tokens| tokens.to_string()),
        usage.cost_usd.map_or("-".into(), cost),
    ]
}

pub(super) fn queue_item_line(item: &QueueItem) -> String {
    let declined = item.declines.first().map(|it| format!("{} declined: {}", it.by, it.reason));
    let notes: String = item.note.iter().chain(&declined).map(|it| format!("; {it}")).collect();
    text::one_line(
        &format!("{}: {} ({}{notes})", item.id, item.subject, item.describe_state()),
        400,
    )
}
