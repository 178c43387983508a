//! Chooses the tools and parameters that the MCP server lists. The list costs tokens in every agent
//! session, so a task sees only what it can use.

use rmcp::model::{Tool, ToolAnnotations};

use crate::ipc::OpAccess;
use crate::ops::{CATALOG, McpListing};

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
    let is_listed = |listing, access| match access {
        _ if listing == McpListing::Never => false,
        _ if listing == McpListing::PersonOnly && is_for_task => false,
        OpAccess::Admin => false,
        OpAccess::Read | OpAccess::SendMail => true,
        OpAccess::Control => !is_for_task,
        OpAccess::Task => is_for_task,
    };
    let entries = CATALOG.iter().filter(|entry| is_listed(entry.mcp_listing, entry.access));
    entries
        .map(|entry| {
            let mut schema = entry.schema.clone();
            let description =
                schema.shift_remove("description").and_then(|it| it.as_str().map(str::to_owned));
            if let Some(properties) = schema["properties"].as_object_mut().filter(|_| is_for_task) {
                properties.retain(|name, _| !PERSON_ONLY_PARAMETERS.contains(&name.as_str()));
            }
            let tool = Tool::new(entry.name, description.unwrap_or_default(), schema);
            match entry.access {
                OpAccess::Read => tool.with_annotations(ToolAnnotations::new().read_only(true)),
                _ => tool,
            }
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_hidden_parameter_belongs_to_a_tool_of_a_task() {
        let tools = listed_tools(true);
        let entries =
            CATALOG.iter().filter(|entry| tools.iter().any(|tool| tool.name == entry.name));
        let known: Vec<_> = entries.map(|entry| &entry.schema["properties"]).collect();
        for name in PERSON_ONLY_PARAMETERS {
            assert!(known.iter().any(|properties| properties.get(name).is_some()), "{name}");
        }
    }
}
