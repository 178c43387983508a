//! Extracts what a tool call does (its command, paths and URL) from the different forms in which agents send it.
//! `broker` judges permission requests by the result.

use std::path::PathBuf;

use serde_json::Value;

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
    pub(super) fn merge_fields(&mut self, call: &Value) {
        let input = &call["rawInput"];
        let string = |value: &Value| {
            value.as_str().map(|text| text::head(text, Self::MAX_FIELD_BYTES).to_owned())
        };
        if self.kind != "mcp" {
            self.kind = string(&call["kind"]).unwrap_or(std::mem::take(&mut self.kind));
        }
        self.title = string(&call["title"]).unwrap_or(std::mem::take(&mut self.title));
        self.cwd = string(&input["cwd"]).map(PathBuf::from).or(self.cwd.take());
        self.target = string(&input["url"]).or(self.target.take());
        self.is_incomplete |=
            input["url"].as_str().is_some_and(|url| url.len() > Self::MAX_FIELD_BYTES);
        let command = match input.get("command").or(input.get("cmd")) {
            Some(Value::String(line)) => Some(with_args(line, &input["args"])),
            Some(words @ Value::Array(_)) => Some(with_args("", words)),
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

        // Each wrapper marks an MCP tool in its own way.
        let claude = self.title.strip_prefix("mcp__").and_then(|name| name.split_once("__"));
        let codex = input["server"].as_str().zip(input["tool"].as_str());
        let zed = input["server_name"].as_str().map(|server| (server, ""));
        // A shell command must not be able to pose as an MCP tool through its title or input.
        let is_shell = self.kind == "execute" && self.command.is_some();
        if let Some((server, tool)) = claude.or(codex).or(zed).filter(|_| !is_shell) {
            self.target = Some(text::one_line(&format!("{server}/{tool}"), 400));
            self.kind = "mcp".into();
        }
    }
}

fn with_args(command: &str, args: &Value) -> String {
    let args =
        args.as_array().into_iter().flatten().filter_map(Value::as_str).map(text::shell_quote);
    [command.to_owned()].into_iter().chain(args).collect::<Vec<_>>().join(" ").trim().to_owned()
}
