//! Accumulates an agent's `session/update` notifications into its reply, its tool calls and its cost, for the client.
//! Unknown kinds and fields are ignored.

use std::collections::VecDeque;
use std::mem;

use serde_json::Value;

use super::ToolUse;
use crate::text;

const MAX_REPLY_BYTES: usize = 256 << 10;
const MAX_TOOL_CALLS: usize = 64;

#[derive(Default)]
pub struct SessionUpdates {
    /// What the agent has said since its last tool call. `earlier_reply` is what it said before that call.
    reply: String,
    earlier_reply: String,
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
    pub fn begin_turn(&mut self) {
        *self = Self { cost_usd: self.cost_usd, ..Self::default() };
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
                self.cost_usd =
                    update["cost"]["amount"].as_f64().filter(|cost| *cost >= 0.0).or(self.cost_usd);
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
        tool_use.merge_fields(tool_call);
        tool_use
    }

    fn append_reply(&mut self, chunk: &str, message_id: &Value) {
        if mem::take(&mut self.was_interrupted) || *message_id != self.message_id {
            self.message_id = message_id.clone();
            if !self.reply.is_empty() {
                self.reply.push('\n');
            }
        }
        self.reply.push_str(chunk);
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
        tool_use.merge_fields(update);
        if update["status"] == "completed" {
            return Some(Activity::Completed(Box::new(tool_use.clone())));
        }
        (tool_use.title != title_before).then(|| Activity::Doing(tool_use.title.clone()))
    }
}
