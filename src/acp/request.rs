//! The agent's requests and our responses, converted from and to the protocol's types. The client parses and encodes
//! them, and `broker` decides what to answer.

use std::path::PathBuf;

use agent_client_protocol_schema::v1 as acp;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::session_updates::SessionUpdates;
use super::tool_use::ToolUse;

/// A request that an agent makes of us. The strings of the terminal variants are terminal ids.
#[derive(Debug)]
pub enum AgentRequest {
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
    WaitForTerminal(String),
    KillTerminal(String),
    ReleaseTerminal(String),
}

/// Our successful answer to a request.
#[derive(Debug)]
pub enum ClientResponse {
    Permission(PermissionDecision),
    FileContent(String),
    Terminal(String),
    Output { output: String, truncated: bool, exit: Option<std::process::ExitStatus> },
    Exit(std::process::ExitStatus),
    Done,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PermissionDecision {
    Allow,
    Deny,
}

/// Why a request was not served. It is sent to the agent as a JSON-RPC error.
#[derive(Debug)]
pub enum RequestError {
    UnknownMethod,
    InvalidParams(String),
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

impl AgentRequest {
    pub(super) fn parse(
        method: &str,
        params: Value,
        updates: &SessionUpdates,
    ) -> Result<Self, RequestError> {
        fn parse_params<T: DeserializeOwned>(params: Value) -> Result<T, RequestError> {
            serde_json::from_value(params)
                .map_err(|error| RequestError::InvalidParams(error.to_string()))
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
            "terminal/wait_for_exit" => Self::WaitForTerminal(terminal(params)?),
            "terminal/kill" => Self::KillTerminal(terminal(params)?),
            "terminal/release" => Self::ReleaseTerminal(terminal(params)?),
            _ => return Err(RequestError::UnknownMethod),
        })
    }
}

impl Responder {
    pub(super) fn new(id: Value, method: &str, params: &Value) -> Self {
        let options = || params["options"].as_array().cloned().unwrap_or_default();
        let tool_call_id = params["toolCall"]["toolCallId"].clone();
        Self { id, options: (method == "session/request_permission").then(options), tool_call_id }
    }

    pub(super) fn encode(
        &self,
        answer: Result<ClientResponse, RequestError>,
    ) -> Result<Value, Value> {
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
            Ok(ClientResponse::Permission(decision)) => self.permission_response(Some(decision)),
            // An error in answer to a permission request can hang an agent.
            Err(_) if self.options.is_some() => self.permission_response(None),
            Ok(ClientResponse::FileContent(content)) => {
                json!(acp::ReadTextFileResponse::new(content))
            }
            Ok(ClientResponse::Terminal(id)) => json!(acp::CreateTerminalResponse::new(id)),
            Ok(ClientResponse::Output { output, truncated, exit }) => {
                json!(
                    acp::TerminalOutputResponse::new(output, truncated)
                        .exit_status(exit.map(exit_status))
                )
            }
            Ok(ClientResponse::Exit(status)) => {
                json!(acp::WaitForTerminalExitResponse::new(exit_status(status)))
            }
            Ok(ClientResponse::Done) => json!({}),
            Err(error) => {
                let (code, message) = match error {
                    RequestError::UnknownMethod => (-32601, "Method not found".to_owned()),
                    RequestError::InvalidParams(reason) => {
                        (-32602, format!("Invalid params: {reason}"))
                    }
                    RequestError::NotFound(what) => (-32002, format!("Resource not found: {what}")),
                    RequestError::Failed(reason) => (-32603, reason),
                    RequestError::Cancelled => (-32800, "Request cancelled".to_owned()),
                };
                return Err(json!(acp::Error::new(code, message)));
            }
        })
    }

    /// Whether the request offers an "allow once" option. We never pick "always", which would outlive the session.
    pub fn can_allow(&self) -> bool {
        self.options.is_none() || self.option_id_for(PermissionDecision::Allow).is_some()
    }

    fn option_id_for(&self, decision: PermissionDecision) -> Option<&str> {
        let kind = if decision == PermissionDecision::Allow { "allow_once" } else { "reject_once" };
        let offered = self.options.iter().flatten().filter(|option| option["kind"] == kind);
        // Of Codex's two ways to reject, `cancel` also ends the turn.
        offered.filter_map(|option| option["optionId"].as_str()).min_by_key(|id| *id != "decline")
    }

    fn permission_response(&self, decision: Option<PermissionDecision>) -> Value {
        let outcome = match decision.and_then(|decision| self.option_id_for(decision)) {
            Some(id) => acp::RequestPermissionOutcome::Selected(
                acp::SelectedPermissionOutcome::new(id.to_owned()),
            ),
            None => acp::RequestPermissionOutcome::Cancelled,
        };
        json!(acp::RequestPermissionResponse::new(outcome))
    }
}
