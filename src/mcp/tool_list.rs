//! Chooses the tools and parameters that the MCP server lists. The list costs tokens in every agent
//! session, so a task sees only what it can use.

use rmcp::model::{Tool, ToolAnnotations};

use crate::ipc::OpAccess;
use crate::ops::CATALOG;

/// Operations that a task may call but seldom needs, so they are not listed for it.
const HIDDEN_FROM_TASKS: [&str; 5] = ["runs", "events", "mail_summary", "attention", "results"];
/// Operations for the dashboard and outside systems, which use the daemon. They are never listed.
const DAEMON_ONLY: [&str; 9] = [
    "artifact", "timeline", "sessions", "plans", "webhook", "message", "agents", "workers",
    "methods",
];
/// Parameters that are hidden from a task: it may not use them, or they could only name its defaults.
const PERSON_ONLY_PARAMETERS: [&str; 16] = [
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

/// Returns the tools for a task's agent or, without `is_for_task`, for a person's assistant.
pub fn listed_tools(is_for_task: bool) -> Vec<Tool> {
    let is_listed = |name: &str, access| match access {
        _ if DAEMON_ONLY.contains(&name) => false,
        OpAccess::Admin => false,
        OpAccess::Read | OpAccess::SendMail => !(is_for_task && HIDDEN_FROM_TASKS.contains(&name)),
        OpAccess::Control => !is_for_task,
        OpAccess::Task => is_for_task,
    };
    let listings = CATALOG.iter().filter(|listing| is_listed(listing.name, listing.access));
    listings
        .map(|listing| {
            let mut schema = listing.schema.clone();
            let description =
                schema.shift_remove("description").and_then(|it| it.as_str().map(str::to_owned));
            if let Some(properties) = schema["properties"].as_object_mut().filter(|_| is_for_task) {
                properties.retain(|name, _| !PERSON_ONLY_PARAMETERS.contains(&name.as_str()));
            }
            let tool = Tool::new(listing.name, description.unwrap_or_default(), schema);
            match listing.access {
                OpAccess::Read => tool.with_annotations(ToolAnnotations::new().read_only(true)),
                _ => tool,
            }
        })
        .collect()
}
