//! What a session is opened or restored with, and its form in ACP. `pool` fills it in, and `session` sends it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use agent_client_protocol_schema::v1 as acp;
use serde_json::{Map, Value, json};

use crate::agents::settings_file::merge_json;
use crate::agents::{Agent, McpServer, McpTransport, StartSettings};
use crate::event::{Failure, FailureKind};
use crate::ids::{RunId, TaskId};

pub struct SessionSetup<'a> {
    /// The agent, with the task's own `model` and `effort`.
    pub agent: &'a Agent,
    /// What its process was started with.
    pub start: &'a StartSettings,
    pub mode: Option<&'a str>,
    /// If set, `mode` is ignored for an agent that offers no modes. Otherwise that is an error.
    pub is_mode_optional: bool,
    pub cwd: &'a Path,
    /// Further folders that the agent's own sandbox should let it write to.
    pub extra_writable_dirs: Vec<PathBuf>,
    pub own_mcp_server: McpServer,
    pub run: &'a RunId,
    pub task: &'a TaskId,
    /// The time limit for each call to the agent.
    pub call_timeout: Duration,
}

impl SessionSetup<'_> {
    pub(super) fn mcp_servers(&self, speaks_http: bool) -> Result<Vec<acp::McpServer>, Failure> {
        let encode = |McpServer { name, transport }: &McpServer| match transport {
            McpTransport::Command { program, args, env } => {
                let env = env.iter().map(|(name, value)| acp::EnvVariable::new(name, value));
                let server = acp::McpServerStdio::new(name, program);
                Ok(acp::McpServer::Stdio(server.args(args.clone()).env(env.collect())))
            }
            McpTransport::Url { url, headers } if speaks_http => {
                let headers = headers.iter().map(|(name, value)| acp::HttpHeader::new(name, value));
                Ok(acp::McpServer::Http(
                    acp::McpServerHttp::new(name, url).headers(headers.collect()),
                ))
            }
            McpTransport::Url { .. } => Err(Failure::new(
                FailureKind::Config,
                format!(
                    "the agent cannot use an MCP server with a `url`; take `{name}` out of its `mcp`"
                ),
            )),
        };
        [&self.own_mcp_server].into_iter().chain(&self.start.mcp_servers).map(encode).collect()
    }

    /// The session's title. An agent that is given none spends a model call on making one up.
    pub(super) fn title(&self) -> String {
        format!("orchestrate {}: {}", self.run, self.task)
    }

    pub(super) fn meta(&self) -> Option<Map<String, Value>> {
        let mut meta = self.start.session_meta.clone();
        let title_pointer = self.agent.preset.protocol.title_pointer;
        if let Some(parent) = title_pointer.and_then(|pointer| meta.pointer_mut(pointer)) {
            parent["title"] = self.title().into();
        }
        merge_json(&mut meta, json!({"orchestrate": {"run": self.run, "task": self.task}}));
        meta.as_object().cloned()
    }
}
