//! The ACP client for one agent process: the handshake, prompts, and the requests that the agent makes of us.
//! `pool` starts a client for a seat, and `attempt` drives its turns.

use std::time::Duration;

use agent_client_protocol_schema::{ProtocolVersion, v1 as acp};
use serde::Serialize;
use serde_json::Value;

use super::codec::RpcFrame;
use super::connection::AgentConnection;
use super::session_updates::{Activity, SessionUpdates};
use super::transcript_writer::TranscriptWriter;
use super::turn_tokens::TurnTokens;
use super::{
    AgentRequest, ClientResponse, PermissionDecision, RequestError, Responder, classify_errors,
};
use crate::agents::ProtocolQuirks;
use crate::event::{Failure, FailureKind};
use crate::process::awake_clock::timeout;
use crate::process::{LaunchSpec, Log, SupervisedChild};
use crate::text;

/// Requests beyond this many unanswered ones are refused.
const MAX_OPEN_REQUESTS: usize = 64;
/// How long an idle agent that is slow to exit has before SIGKILL.
const IDLE_EXIT_TIMEOUT: Duration = Duration::from_millis(100);

/// The notification in which the scripts that we add to an agent report tokens, where the agent's own count is wrong.
const USAGE_METHOD: &str = "_orchestrate/usage";

/// The connection to one agent process, with its current session and turn.
pub struct AcpClient {
    pub(super) connection: AgentConnection,
    /// The agent's answer to `initialize`.
    pub(super) initialize_response: Value,
    pub(super) quirks: &'static ProtocolQuirks,
    /// Set once the agent is known to take no MCP servers.
    pub(super) refuses_mcp: bool,
    pub(super) session: Option<String>,
    pub(super) updates: SessionUpdates,
    /// The id of the prompt that is being answered.
    turn: Option<Value>,
    cancelled: bool,
    open_requests: Vec<Responder>,
}

/// What a frame from the agent means to the caller that follows a turn.
pub enum Incoming {
    /// The agent sent something, so it is alive. Holds its new activity, if that has changed.
    Update(Option<Activity>),
    Request(Responder, Box<AgentRequest>),
    /// The agent no longer wants the answer to a request, and has been told that it gets none.
    RequestWithdrawn,
    TurnEnded {
        end: TurnEnd,
        tokens: Option<TurnTokens>,
    },
}

pub enum TurnEnd {
    Finished,
    Cancelled,
    Failed(Failure),
}

impl AcpClient {
    pub async fn start(
        launch: &LaunchSpec,
        quirks: &'static ProtocolQuirks,
        transcript: Log,
        time_limit: Duration,
    ) -> Result<Self, Failure> {
        let mut client = Self {
            connection: AgentConnection::open(launch, transcript)?,
            initialize_response: Value::Null,
            quirks,
            refuses_mcp: false,
            session: None,
            updates: SessionUpdates::new(quirks),
            turn: None,
            cancelled: false,
            open_requests: Vec::new(),
        };
        let initialized = client.initialize(time_limit).await;
        if initialized.is_err() {
            client.stop().await;
        }
        initialized.map(|()| client)
    }

    async fn initialize(&mut self, time_limit: Duration) -> Result<(), Failure> {
        let offered = self.quirks.uses_our_files;
        let files =
            acp::FileSystemCapabilities::new().read_text_file(offered).write_text_file(offered);
        let request = acp::InitializeRequest::new(ProtocolVersion::V1)
            .client_capabilities(acp::ClientCapabilities::new().fs(files).terminal(true))
            .client_info(acp::Implementation::new("orchestrate", env!("CARGO_PKG_VERSION")));
        self.initialize_response = self.call("initialize", request, time_limit).await?;
        match &self.initialize_response["protocolVersion"] {
            version if version == 1 => Ok(()),
            version => Err(Failure::new(
                FailureKind::Config,
                format!("the agent speaks ACP protocol version {version}, and we speak version 1"),
            )),
        }
    }

    /// The version that the agent says it has.
    pub fn version(&self) -> Option<&str> {
        self.initialize_response["agentInfo"]["version"].as_str()
    }

    pub fn process(&mut self) -> &mut SupervisedChild {
        &mut self.connection.child
    }

    pub async fn stop(&mut self) {
        let is_idle = self.session.is_none() && !self.connection.is_starting;
        let child = &mut self.connection.child;
        let _ = if is_idle && self.quirks.is_slow_to_exit {
            child.stop_within(IDLE_EXIT_TIMEOUT).await
        } else {
            child.stop().await
        };
    }

    pub fn set_transcript(&mut self, transcript: Log) {
        self.connection.transcript = TranscriptWriter::new(transcript);
    }

    /// Starts a turn. The caller follows it by calling [`Self::next`] until the turn ends.
    pub fn prompt(&mut self, text: String) {
        let session = self.session.clone().unwrap_or_default();
        let request = acp::PromptRequest::new(
            session,
            vec![acp::ContentBlock::Text(acp::TextContent::new(text))],
        );
        self.updates.begin_turn();
        (self.cancelled, self.connection.is_starting) = (false, false);
        self.turn = Some(self.connection.request("session/prompt", request));
    }

    /// Asks the agent to end its turn. From here on its requests are answered as cancelled.
    pub fn cancel(&mut self) {
        let session = self.session.clone().unwrap_or_default();
        self.connection.notify("session/cancel", acp::CancelNotification::new(session));
        self.cancelled = true;
        self.cancel_open_requests();
    }

    /// Waits for the next frame from the agent and interprets it. It is cancel-safe.
    pub async fn next(&mut self) -> Result<Incoming, Failure> {
        let frame = self.connection.receive().await?;
        Ok(self.interpret(frame))
    }

    /// Answers a request, unless it has been answered as cancelled.
    pub fn respond(&mut self, responder: &Responder, answer: Result<ClientResponse, RequestError>) {
        if let Some(position) = self.open_requests.iter().position(|open| open.id == responder.id) {
            self.open_requests.swap_remove(position);
            if matches!(answer, Ok(ClientResponse::Permission(PermissionDecision::Deny))) {
                self.updates.mark_denied(&responder.tool_call_id);
            }
            self.connection.respond(&responder.id, responder.encode(answer));
        }
    }

    pub fn is_awaiting(&self, responder: &Responder) -> bool {
        self.open_requests.iter().any(|open| open.id == responder.id)
    }

    pub fn is_in_turn(&self) -> bool {
        self.turn.is_some()
    }

    pub fn reply(&self) -> &str {
        self.updates.reply()
    }

    /// The last of the messages that make up the reply.
    pub fn last_message(&self) -> &str {
        self.updates.last_message()
    }

    /// The tokens that the turn which is under way has reported. `None` between turns.
    pub fn tokens_so_far(&self) -> Option<TurnTokens> {
        self.updates.tokens_so_far().filter(|_| self.is_in_turn())
    }

    pub fn used_tools(&self) -> bool {
        self.updates.used_tools
    }

    pub fn has_open_tool_call(&self) -> bool {
        self.updates.has_open_tool_call()
    }

    pub fn has_running_command(&self) -> bool {
        self.updates.has_running_command()
    }

    /// What the session has cost so far.
    pub fn cost_usd(&self) -> Option<f64> {
        self.updates.cost_usd
    }

    /// Builds a failure of the agent's process, with the end of its stderr as the detail.
    pub fn failure(&self, kind: FailureKind, message: String) -> Failure {
        self.connection.failure(kind, message)
    }

    pub(super) async fn call(
        &mut self,
        method: &str,
        params: impl Serialize,
        time_limit: Duration,
    ) -> Result<Value, Failure> {
        self.try_call(method, params, time_limit)
            .await?
            .map_err(|error| classify_errors::failure_from_rpc_error(method, &error))
    }

    /// Calls `method`. The outer error means that the process died or timed out. The inner one is a JSON-RPC error
    /// that the agent answered with.
    pub(super) async fn try_call(
        &mut self,
        method: &str,
        params: impl Serialize,
        time_limit: Duration,
    ) -> Result<Result<Value, Value>, Failure> {
        let request_id = self.connection.request(method, params);
        let answer = timeout(time_limit, async {
            loop {
                match self.connection.receive().await? {
                    RpcFrame::Response { id, result } if id == request_id => return Ok(result),
                    frame => drop(self.interpret(frame)),
                }
            }
        });
        match answer.await {
            Ok(answer) => answer.map_err(|failure: Failure| Failure {
                message: format!("{} during `{method}`", failure.message),
                ..failure
            }),
            Err(_) => {
                let time_limit = humantime::format_duration(time_limit);
                Err(self.failure(
                    FailureKind::Timeout,
                    format!("the agent timed out: no answer to `{method}` in {time_limit}"),
                ))
            }
        }
    }

    fn interpret(&mut self, frame: RpcFrame) -> Incoming {
        match frame {
            RpcFrame::Request { id, method, params } => self.accept_request(id, &method, params),
            RpcFrame::Notification { method, params }
                if method == "session/update" && self.is_current_session(&params) =>
            {
                Incoming::Update(self.updates.apply(&params["update"]))
            }
            RpcFrame::Notification { method, params }
                if method == USAGE_METHOD && self.is_current_session(&params) =>
            {
                self.updates.add_tokens(&params["usage"]);
                Incoming::Update(None)
            }
            RpcFrame::Notification { method, params } if method == "$/cancel_request" => {
                let withdrawn =
                    self.open_requests.iter().find(|open| open.id == params["requestId"]);
                if let Some(responder) = withdrawn.cloned() {
                    self.respond(&responder, Err(RequestError::Cancelled));
                }
                Incoming::RequestWithdrawn
            }
            RpcFrame::Response { id, result } if Some(&id) == self.turn.as_ref() => {
                self.turn = None;
                self.cancel_open_requests();
                let in_response = || TurnTokens::read(&result.as_ref().ok()?["usage"], self.quirks);
                let tokens =
                    self.updates.tokens.or_else(in_response).or(self.updates.request_tokens);
                Incoming::TurnEnded { end: self.turn_end(result), tokens }
            }
            _ => Incoming::Update(None),
        }
    }

    /// Returns a request for the caller to answer, or answers it with an error at once if it is not acceptable.
    fn accept_request(&mut self, id: Value, method: &str, params: Value) -> Incoming {
        let responder = Responder::new(id, method, &params);
        let is_current_session = self.is_current_session(&params);
        let error = match AgentRequest::parse(method, params, &self.updates) {
            Err(error) => error,
            Ok(AgentRequest::ReadFile { .. } | AgentRequest::WriteFile { .. })
                if !self.quirks.uses_our_files =>
            {
                RequestError::UnknownMethod
            }
            Ok(_) if !is_current_session => RequestError::NotFound("no such session".into()),
            // Outside a turn the worktree is being checked, or belongs to another task.
            Ok(_) if self.turn.is_none() || self.cancelled => RequestError::Cancelled,
            Ok(_) if self.open_requests.len() >= MAX_OPEN_REQUESTS => {
                RequestError::Failed("too many open requests".into())
            }
            Ok(request) => {
                self.updates.used_tools = true;
                self.open_requests.push(responder.clone());
                return Incoming::Request(responder, Box::new(request));
            }
        };
        self.connection.respond(&responder.id, responder.encode(Err(error)));
        Incoming::Update(None)
    }

    fn is_current_session(&self, params: &Value) -> bool {
        self.session.is_some() && params["sessionId"].as_str() == self.session.as_deref()
    }

    fn cancel_open_requests(&mut self) {
        for responder in std::mem::take(&mut self.open_requests) {
            self.connection.respond(&responder.id, responder.encode(Err(RequestError::Cancelled)));
        }
    }

    fn turn_end(&self, result: Result<Value, Value>) -> TurnEnd {
        let response = match result {
            Ok(response) => response,
            Err(error) => {
                return TurnEnd::Failed(classify_errors::failure_from_rpc_error(
                    "session/prompt",
                    &error,
                ));
            }
        };
        let reply = self.connection.transcript.secrets().redact(self.reply());
        let last_paragraph = reply.rsplit("\n\n").next().unwrap_or_default();
        let (kind, message) = match response["stopReason"].as_str().unwrap_or("none") {
            "cancelled" => return TurnEnd::Cancelled,
            "end_turn" if !self.updates.system_error => return TurnEnd::Finished,
            "end_turn" => {
                let error = text::tail(last_paragraph, 1000);
                (
                    classify_errors::classify_outage(error).unwrap_or(FailureKind::Agent),
                    format!("the agent's turn failed: {error}"),
                )
            }
            "refusal" => (
                FailureKind::Refusal,
                format!("the model refused the task (stop reason `refusal`). {last_paragraph}"),
            ),
            other => (
                FailureKind::Agent,
                format!("the turn ended early, with the stop reason `{other}`"),
            ),
        };
        TurnEnd::Failed(Failure::new(kind, message))
    }
}
