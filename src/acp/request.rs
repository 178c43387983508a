//! The agent's requests and our responses, converted from and to the protocol's types. The client parses and encodes
//! them, and `broker` decides what to answer.

use std::path::PathBuf;

use agent_client_protocol_schema::v1 as acp;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::session_updates::SessionUpdates;
use crate::event::text;

/// A request that an agent makes of us. The strings of the terminal variants are terminal ids.
#[derive(Debug)]
pub enum Request {
    Permission(ToolUse),
    ReadFile {
        path: PathBuf,
        line: Option<u32>,
        limit: Option<u32>,
    },
    WriteFile {
        path: PathBuf,
        content: String,
    },
    CreateTerminal {
        command: String,
        args: Vec<String>,
        env: Vec<(String, String)>,
        cwd: Option<PathBuf>,
        output_limit: Option<u64>,
    },
    TerminalOutput(String),
    AwaitTerminal(String),
    KillTerminal(String),
    ReleaseTerminal(String),
}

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

/// Our successful answer to a request.
#[derive(Debug)]
pub enum Reply {
    Permission(Decision),
    FileContent(String),
    Terminal(String),
    Output { output: String, truncated: bool, exit: Option<std::process::ExitStatus> },
    Exit(std::process::ExitStatus),
    Done,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    Allow,
    Deny,
}

/// Why a request was not served. It is sent to the agent as a JSON-RPC error.
#[derive(Debug)]
pub enum Refusal {
    UnknownMethod,
    Invalid(String),
    NotFound(String),
    Failed(String),
    Cancelled,
}

/// The details of one open request that are needed to encode its response.
#[derive(Clone, Debug)]
pub struct Responder {
    pub(super) id: Value,
    /// The options of a permission request.
    options: Option<Vec<Value>>,
    pub(super) tool_call_id: Value,
}

impl Request {
    pub(super) fn parse(
        method: &str,
        params: Value,
        updates: &SessionUpdates,
    ) -> Result<Self, Refusal> {
        fn parse_params<T: DeserializeOwned>(params: Value) -> Result<T, Refusal> {
            serde_json::from_value(params).map_err(|error| Refusal::Invalid(error.to_string()))
        }
        let terminal = |params| {
            Ok(parse_params::<acp::TerminalOutputRequest>(params)?.terminal_id.to_string())
        };
        Ok(match method {
            "session/request_permission" => {
                let mut tool_use = updates.tool_use(&params["toolCall"]);
                if params["_meta"]["is_mcp_tool_approval"] == true {
                    tool_use.kind = "mcp".into();
                }
                Self::Permission(tool_use)
            }
            "fs/read_text_file" => {
                let acp::ReadTextFileRequest { path, line, limit, .. } = parse_params(params)?;
                Self::ReadFile { path, line, limit }
            }
            "fs/write_text_file" => {
                let acp::WriteTextFileRequest { path, content, .. } = parse_params(params)?;
                Self::WriteFile { path, content }
            }
            "terminal/create" => {
                let acp::CreateTerminalRequest {
                    command, args, env, cwd, output_byte_limit, ..
                } = parse_params(params)?;
                let env = env.into_iter().map(|variable| (variable.name, variable.value)).collect();
                Self::CreateTerminal { command, args, env, cwd, output_limit: output_byte_limit }
            }
            "terminal/output" => Self::TerminalOutput(terminal(params)?),
            "terminal/wait_for_exit" => Self::AwaitTerminal(terminal(params)?),
            "terminal/kill" => Self::KillTerminal(terminal(params)?),
            "terminal/release" => Self::ReleaseTerminal(terminal(params)?),
            _ => return Err(Refusal::UnknownMethod),
        })
    }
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
            self.target = Some(text::line(&format!("{server}/{tool}"), 400));
            self.kind = "mcp".into();
        }
    }
}

fn with_args(command: &str, args: &Value) -> String {
    let args =
        args.as_array().into_iter().flatten().filter_map(Value::as_str).map(text::shell_word);
    [command.to_owned()].into_iter().chain(args).collect::<Vec<_>>().join(" ").trim().to_owned()
}

impl Responder {
    pub(super) fn new(id: Value, method: &str, params: &Value) -> Self {
        let options = || params["options"].as_array().cloned().unwrap_or_default();
        let tool_call_id = params["toolCall"]["toolCallId"].clone();
        Self { id, options: (method == "session/request_permission").then(options), tool_call_id }
    }

    pub(super) fn encode(&self, answer: Result<Reply, Refusal>) -> Result<Value, Value> {
        let exit_status = |status: std::process::ExitStatus| {
            let signal = std::os::unix::process::ExitStatusExt::signal(&status);
            let signal = signal.map(|number| {
                crate::process::signal_name(number).map_or(number.to_string(), Into::into)
            });
            acp::TerminalExitStatus::new()
                .exit_code(status.code().map(i32::unsigned_abs))
                .signal(signal)
        };
        Ok(match answer {
            Ok(Reply::Permission(decision)) => self.permission_response(Some(decision)),
            // An error in answer to a permission request can hang an agent.
            Err(_) if self.options.is_some() => self.permission_response(None),
            Ok(Reply::FileContent(content)) => json!(acp::ReadTextFileResponse::new(content)),
            Ok(Reply::Terminal(id)) => json!(acp::CreateTerminalResponse::new(id)),
            Ok(Reply::Output { output, truncated, exit }) => {
                json!(
                    acp::TerminalOutputResponse::new(output, truncated)
                        .exit_status(exit.map(exit_status))
                )
            }
            Ok(Reply::Exit(status)) => {
                json!(acp::WaitForTerminalExitResponse::new(exit_status(status)))
            }
            Ok(Reply::Done) => json!({}),
            Err(error) => {
                let (code, message) = match error {
                    Refusal::UnknownMethod => (-32601, "Method not found".to_owned()),
                    Refusal::Invalid(reason) => (-32602, format!("Invalid params: {reason}")),
                    Refusal::NotFound(what) => (-32002, format!("Resource not found: {what}")),
                    Refusal::Failed(reason) => (-32603, reason),
                    Refusal::Cancelled => (-32800, "Request cancelled".to_owned()),
                };
                return Err(json!(acp::Error::new(code, message)));
            }
        })
    }

    /// Whether the request offers an "allow once" option. We never pick "always", which would outlive the session.
    pub fn can_allow(&self) -> bool {
        self.options.is_none() || self.option_id_for(Decision::Allow).is_some()
    }

    fn option_id_for(&self, decision: Decision) -> Option<&str> {
        let kind = if decision == Decision::Allow { "allow_once" } else { "reject_once" };
        let offered = self.options.iter().flatten().filter(|option| option["kind"] == kind);
        // Of Codex's two ways to reject, `cancel` also ends the turn.
        offered.filter_map(|option| option["optionId"].as_str()).min_by_key(|id| *id != "decline")
    }

    fn permission_response(&self, decision: Option<Decision>) -> Value {
        let outcome = match decision.and_then(|decision| self.option_id_for(decision)) {
            Some(id) => acp::RequestPermissionOutcome::Selected(
                acp::SelectedPermissionOutcome::new(id.to_owned()),
            ),
            None => acp::RequestPermissionOutcome::Cancelled,
        };
        json!(acp::RequestPermissionResponse::new(outcome))
    }
}
