//! Which tools a client is shown. Every session pays for this list, so a task sees only what it can use.

use rmcp::model::{Tool, ToolAnnotations};

use crate::control::Access;
use crate::control::ops::CATALOG;

/// A task is allowed these, and has little use for them.
const SELDOM_FOR_TASKS: [&str; 5] = ["runs", "events", "mail_summary", "attention", "results"];
/// These serve the dashboard and outside systems, through the daemon.
const FOR_THE_DAEMON: [&str; 9] = [
    "artifact", "timeline", "sessions", "plans", "webhook", "message", "agents", "workers",
    "methods",
];
/// Parameters that a task is refused, or that can only name what it has by default.
const FOR_PEOPLE: [&str; 16] = [
    "run",
    "global",
    "dir",
    "from",
    "as",
    "member",
    "all",
    "peek",
    "mark_read",
    "verify",
    "pid",
    "now",
    "follow_up",
    "key",
    "wake",
    "priority",
];

pub fn offered(is_for_task: bool) -> Vec<Tool> {
    let is_offered = |name: &str, access| match access {
        _ if FOR_THE_DAEMON.contains(&name) => false,
        Access::Admin => false,
        Access::Look | Access::Speak => !(is_for_task && SELDOM_FOR_TASKS.contains(&name)),
        Access::Steer => !is_for_task,
        Access::Task => is_for_task,
    };
    let listings = CATALOG.iter().filter(|listing| is_offered(listing.name, listing.access));
    listings
        .map(|listing| {
            let mut schema = listing.schema.clone();
            let description =
                schema.shift_remove("description").and_then(|it| it.as_str().map(str::to_owned));
            if let Some(properties) = schema["properties"].as_object_mut().filter(|_| is_for_task) {
                properties.retain(|name, _| !FOR_PEOPLE.contains(&name.as_str()));
            }
            let tool = Tool::new(listing.name, description.unwrap_or_default(), schema);
            match listing.access {
                Access::Look => tool.with_annotations(ToolAnnotations::new().read_only(true)),
                _ => tool,
            }
        })
        .collect()
}
