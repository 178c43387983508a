//! Accumulates an agent's `session/update` notifications into its reply, its tool calls and its cost, for the client.
//! Unknown kinds and fields are ignored.

use std::collections::VecDeque;
use std::mem;

use serde_json::Value;

use super::{ToolUse, TurnTokens};
use crate::agents::ProtocolQuirks;
use crate::text;

const MAX_REPLY_BYTES: usize = 256 << 10;
const MAX_TOOL_CALLS: usize = 64;

pub struct SessionUpdates {
    quirks: &'static ProtocolQuirks,
    /// What the agent has said since its last tool call. `earlier_reply` is what it said before that call.
    reply: String,
    earlier_reply: String,
    /// The start of the latest message, which is the last part of the reply.
    last_message: String,
    message_id: Value,
    /// Whether a thought or tool call has come since the last chunk, so that the next chunk starts a new line.
    was_interrupted: bool,
    /// The most recent tool calls, oldest first.
    tool_calls: VecDeque<ToolCall>,
    pub used_tools: bool,
    /// Codex flags a failed turn this way, and then ends it like any other.
    pub system_error: bool,
    /// The cost of the whole session so far.
    pub cost_usd: Option<f64>,
    /// The tokens that were reported during this turn, ahead of its end.
    pub tokens: Option<TurnTokens>,
    /// The sizes of this turn's requests, for a turn that ends with no count of its tokens.
    pub request_tokens: Option<TurnTokens>,
    /// The size of the latest request.
    last_request: Option<u64>,
}

pub enum Activity {
    Doing(String),
    Completed(Box<ToolUse>),
}

struct ToolCall {
    id: Value,
    tool_use: ToolUse,
    status: String,
}

impl SessionUpdates {
    pub fn new(quirks: &'static ProtocolQuirks) -> Self {
        Self {
            quirks,
            reply: String::new(),
            earlier_reply: String::new(),
            last_message: String::new(),
            message_id: Value::Null,
            was_interrupted: false,
            tool_calls: VecDeque::new(),
            used_tools: false,
            system_error: false,
            cost_usd: None,
            tokens: None,
            request_tokens: None,
            last_request: None,
        }
    }

    pub fn begin_turn(&mut self) {
        *self = Self {
            cost_usd: self.cost_usd,
            last_request: self.last_request,
            ..Self::new(self.quirks)
        };
    }

    pub fn add_tokens(&mut self, usage: &Value) {
        let more = TurnTokens::read(usage, self.quirks);
        self.tokens = self.tokens.into_iter().chain(more).reduce(TurnTokens::plus);
    }

    /// Applies one update, and returns the agent's new activity if the update shows one.
    pub fn apply(&mut self, update: &Value) -> Option<Activity> {
        match update["sessionUpdate"].as_str()? {
            "agent_message_chunk" => {
                let is_first_chunk = self.reply.is_empty();
                self.append_reply(update["content"]["text"].as_str()?, &update["messageId"]);
                is_first_chunk.then(|| Activity::Doing("replying".into()))
            }
            "agent_thought_chunk" => {
                self.was_interrupted = true;
                None
            }
            "tool_call" | "tool_call_update" => {
                self.was_interrupted = true;
                self.update_tool_call(update)
            }
            "usage_update" if update["cost"]["currency"] == "USD" => {
                let counts_zero = !self.quirks.reports_unknown_cost_as_zero;
                let is_known = |cost: &f64| *cost > 0.0 || (*cost == 0.0 && counts_zero);
                self.cost_usd =
                    update["cost"]["amount"].as_f64().filter(is_known).or(self.cost_usd);
                None
            }
            "usage_update" if self.quirks.reports_each_request => {
                let size = update["used"].as_u64();
                let is_new = mem::replace(&mut self.last_request, size) != size;
                let more = size
                    .filter(|_| is_new || !self.quirks.repeats_request_reports)
                    .map(TurnTokens::all_input);
                self.request_tokens =
                    self.request_tokens.into_iter().chain(more).reduce(TurnTokens::plus);
                None
            }
            "session_info_update" => {
                self.system_error |=
                    update["_meta"]["codex"]["threadStatus"]["type"] == "systemError";
                None
            }
            _ => None,
        }
    }

    /// The final reply: the last thing that the agent said.
    pub fn reply(&self) -> &str {
        let latest = self.reply.trim();
        if latest.is_empty() { self.earlier_reply.trim() } else { latest }
    }

    pub fn last_message(&self) -> &str {
        self.last_message.trim()
    }

    /// The tokens that this turn is known to have used so far.
    pub fn tokens_so_far(&self) -> Option<TurnTokens> {
        self.tokens.or(self.request_tokens)
    }

    pub fn has_open_tool_call(&self) -> bool {
        self.tool_calls.iter().any(|call| matches!(&*call.status, "pending" | "in_progress"))
    }

    pub fn has_running_command(&self) -> bool {
        self.tool_calls
            .iter()
            .any(|call| call.tool_use.kind == "execute" && call.status == "in_progress")
    }

    /// Marks a tool call as failed, because the agent may never send a last update for a call that we denied.
    pub fn mark_denied(&mut self, id: &Value) {
        if let Some(call) = self.tool_calls.iter_mut().find(|call| call.id == *id) {
            call.status = "failed".into();
        }
    }

    /// Completes `tool_call` from earlier updates, because a permission request often holds only part of the call.
    pub fn tool_use(&self, tool_call: &Value) -> ToolUse {
        let known = self.tool_calls.iter().find(|call| call.id == tool_call["toolCallId"]);
        let mut tool_use = known.map(|call| call.tool_use.clone()).unwrap_or_default();
        tool_use.merge_fields(tool_call, self.quirks);
        tool_use
    }

    fn append_reply(&mut self, chunk: &str, message_id: &Value) {
        if mem::take(&mut self.was_interrupted) || *message_id != self.message_id {
            self.message_id = message_id.clone();
            self.last_message.clear();
            if !self.reply.is_empty() {
                self.reply.push('\n');
            }
        }
        self.reply.push_str(chunk);
        self.last_message +=
            text::head(chunk, MAX_REPLY_BYTES.saturating_sub(self.last_message.len()));
        if self.reply.len() > 2 * MAX_REPLY_BYTES {
            self.reply = text::truncate_middle(&self.reply, MAX_REPLY_BYTES);
        }
    }

    fn update_tool_call(&mut self, update: &Value) -> Option<Activity> {
        self.used_tools = true;
        let id = &update["toolCallId"];
        if !self.tool_calls.iter().any(|call| call.id == *id) {
            if self.tool_calls.len() == MAX_TOOL_CALLS {
                self.tool_calls.pop_front();
            }
            self.tool_calls.push_back(ToolCall {
                id: id.clone(),
                tool_use: ToolUse::default(),
                status: "pending".into(),
            });
            if !self.reply.trim().is_empty() {
                self.earlier_reply = mem::take(&mut self.reply);
            }
        }
        let ToolCall { tool_use, status, .. } =
            self.tool_calls.iter_mut().find(|call| call.id == *id)?;
        if let Some(latest) = update["status"].as_str() {
            *status = text::head(latest, 20).to_owned();
        }
        let title_before = tool_use.title.clone();
        tool_use.merge_fields(update, self.quirks);
        if update["status"] == "completed" {
            return Some(Activity::Completed(Box::new(tool_use.clone())));
        }
        (tool_use.title != title_before).then(|| Activity::Doing(tool_use.title.clone()))
    }
}
