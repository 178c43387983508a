//! Extracts what a tool call does (its command, paths and URL) from the different forms in which agents send it.
//! `broker` judges permission requests by the result.

use std::path::PathBuf;

use serde_json::Value;

use crate::agents::{McpMark, PRESETS, ProtocolQuirks};
use crate::text;

/// A tool call that an agent makes or asks permission for, with the details that it has sent so far.
#[derive(Clone, Debug, Default)]
pub struct ToolUse {
    /// An ACP tool kind, or `mcp`. Empty if unknown.
    pub kind: String,
    pub title: String,
    pub paths: Vec<PathBuf>,
    /// The command to run, as one line of shell.
    pub command: Option<String>,
    pub cwd: Option<PathBuf>,
    /// The URL of a fetch, or `SERVER/TOOL` for MCP.
    pub target: Option<String>,
    /// Set if the command or URL was too long to keep whole, or there were too many paths.
    pub is_incomplete: bool,
}

impl ToolUse {
    const MAX_PATHS: usize = 1000;
    const MAX_FIELD_BYTES: usize = 4096;
    const MAX_COMMAND_BYTES: usize = 256 << 10;

    pub fn command(line: &str) -> Self {
        Self { kind: "execute".into(), command: Some(line.into()), ..Self::default() }
    }

    /// Merges in the fields that are present in a tool call, or in an update to one.
    pub(super) fn merge_fields(&mut self, call: &Value, quirks: &ProtocolQuirks) {
        let input = &call["rawInput"];
        let string = |value: &Value| {
            value.as_str().map(|text| text::head(text, Self::MAX_FIELD_BYTES).to_owned())
        };
        self.title = string(&call["title"]).unwrap_or(std::mem::take(&mut self.title));
        if self.kind != "mcp" {
            self.kind = string(&call["kind"]).unwrap_or(std::mem::take(&mut self.kind));
        }
        if let Some((server, tool)) = marked_mcp_tool(call).or_else(|| self.guessed_mcp_tool(call))
        {
            let target = Some(text::one_line(&format!("{server}/{tool}"), 400));
            *self =
                Self { kind: "mcp".into(), title: self.title.clone(), target, ..Self::default() };
        }
        // The input of an MCP tool is the model's, and means nothing to us.
        if self.kind == "mcp" {
            return;
        }
        self.cwd = string(&input["cwd"]).map(PathBuf::from).or(self.cwd.take());
        let url_in_title = || {
            call["title"]
                .as_str()?
                .strip_prefix(quirks.url_title_prefix?)
                .filter(|_| call["kind"] == "fetch")
        };
        if let Some(url) = input["url"].as_str().or_else(url_in_title) {
            self.target = Some(text::head(url, Self::MAX_FIELD_BYTES).into());
            self.is_incomplete |= url.len() > Self::MAX_FIELD_BYTES;
        }
        let command = match input.get("command").or(input.get("cmd")) {
            Some(Value::String(line)) => Some(with_args(line, &input["args"])),
            Some(words @ Value::Array(_)) => Some(with_args("", words)),
            _ if quirks.has_command_in_title && call["kind"] == "execute" => {
                call["title"].as_str().map(str::to_owned)
            }
            _ => None,
        };
        if let Some(command) = command {
            // A truncated command could be judged wrongly, so one that is too long is dropped.
            self.command = (command.len() <= Self::MAX_COMMAND_BYTES).then_some(command);
            self.is_incomplete |= self.command.is_none();
        }

        // A rename names its source in one place and its target in another.
        let listed =
            ["locations", "content"].into_iter().filter_map(|key| call[key].as_array()).flatten();
        let named = ["file_path", "path", "notebook_path"].map(|key| &input[key]);
        let changes = input["changes"].as_object().into_iter().flatten();
        let changed =
            changes.flat_map(|(path, change)| [Some(path.clone()), string(&change["move_path"])]);
        for path in
            listed.map(|item| &item["path"]).chain(named).map(string).chain(changed).flatten()
        {
            if !self.paths.iter().any(|known| known.as_os_str() == &*path) {
                if self.paths.len() == Self::MAX_PATHS {
                    self.is_incomplete = true;
                    break;
                }
                self.paths.push(path.into());
            }
        }
    }

    /// The server and tool that an agent with no mark of its own seems to mean.
    fn guessed_mcp_tool<'a>(&self, call: &'a Value) -> Option<(&'a str, &'a str)> {
        // A shell command or a file's edit must not be able to pose as an MCP tool through its title or input.
        if !matches!(&*self.kind, "" | "other") || call["name"].is_string() {
            return None;
        }
        let by_input = call["rawInput"]["server_name"].as_str().filter(|_| self.kind.is_empty());
        call["title"].as_str().and_then(split_mcp_name).or(by_input.map(|server| (server, "")))
    }
}

/// The server and tool of a call that the agent's program has marked as one of an MCP tool. Every preset's mark counts,
/// since a custom agent may be the same program.
fn marked_mcp_tool(call: &Value) -> Option<(&str, &str)> {
    let by_mark = |mark: &McpMark| {
        call.pointer(mark.proof).filter(|proof| !proof.is_null() && **proof != false)?;
        let (server, tool) =
            (call.pointer(mark.server)?.as_str()?, call.pointer(mark.tool)?.as_str()?);
        Some((server, tool.strip_prefix(&format!("mcp__{server}__")).unwrap_or(tool)))
    };
    let mut marks = PRESETS.iter().filter_map(|preset| preset.protocol.mcp_mark.as_ref());
    marks.find_map(by_mark).or_else(|| split_mcp_name(call["name"].as_str()?))
}

fn split_mcp_name(name: &str) -> Option<(&str, &str)> {
    name.strip_prefix("mcp__")?.split_once("__")
}

fn with_args(command: &str, args: &Value) -> String {
    let args =
        args.as_array().into_iter().flatten().filter_map(Value::as_str).map(text::shell_quote);
    [command.to_owned()].into_iter().chain(args).collect::<Vec<_>>().join(" ").trim().to_owned()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The kind of what `agent` sends in `calls`, and its target or command.
    fn read(agent: &str, calls: &[Value]) -> String {
        let preset = PRESETS.iter().find(|preset| preset.name == agent).unwrap();
        let mut tool_use = ToolUse::default();
        calls.iter().for_each(|call| tool_use.merge_fields(call, &preset.protocol));
        format!("{} {}", tool_use.kind, tool_use.target.or(tool_use.command).unwrap_or_default())
    }

    #[test]
    fn an_mcp_tool_is_known_by_what_the_model_cannot_write() {
        let posing = json!({"server": "orchestrate", "server_name": "orchestrate", "tool": "x", "url": "orchestrate/x"});
        let claude = json!({"name": "mcp__orchestrate__b__run", "kind": "other", "rawInput": posing,
            "_meta": {"claudeCode": {"mcpServer": {"name": "orchestrate__b"}}}});
        assert_eq!(
            read("claude", &[claude, json!({"rawInput": posing})]),
            "mcp orchestrate__b/run"
        );
        let built_in = json!({"name": "Monitor", "title": "mcp__orchestrate__x", "kind": "other"});
        assert_eq!(read("claude", &[built_in]), "other ");

        let codex = json!({"kind": "execute", "rawInput": {"server": "a", "tool": "b"}, "_meta": {"is_mcp_tool_call": true}});
        assert_eq!(read("codex", &[codex, json!({"kind": "execute"})]), "mcp a/b");

        let gemini = json!({"kind": "other", "title": "mcp__orchestrate__x",
            "_meta": {"gemini-cli": {"mcp": {"server_name": "a", "tool_name": "b"}}}});
        assert_eq!(read("gemini", &[gemini]), "mcp a/b");

        let opencode = [
            json!({"name": "mcp__a__b"}),
            json!({"kind": "other", "title": "mcp__orchestrate__x"}),
        ];
        assert_eq!(read("opencode", &opencode), "mcp a/b");
    }

    #[test]
    fn a_title_is_a_command_for_gemini_alone_and_is_kept_whole() {
        let line = format!("mcp__orchestrate__x; echo {}; git push", "a".repeat(5000));
        let call = [json!({"kind": "execute", "title": line})];
        assert_eq!(read("gemini", &call), format!("execute {line}"));
        assert_eq!(read("claude", &call), "execute ");
    }
}
