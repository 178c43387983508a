//! Reads a transcript file of ACP frames back as prompts, replies, thoughts, tool calls and their output.
//! `ops` uses it to show transcripts.

use std::collections::HashMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::ToolUse;
use crate::agents::ProtocolQuirks;
use crate::text;

const MAX_OUTPUT_BYTES: usize = 4 << 10;
const MAX_ITEM_BYTES: usize = 256 << 10;
const MAX_OPEN_CALLS: usize = 256;

/// One readable item of a transcript.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct TranscriptItem {
    #[cfg_attr(test, ts(as = "Option<String>"))]
    pub at: Option<Timestamp>,
    pub kind: TranscriptItemKind,
    pub text: String,
    /// The id of the tool call, for a `Tool` or `Output` item. `status` is set only for a `Tool` item.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[cfg_attr(test, ts(optional))]
    pub call: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[cfg_attr(test, ts(optional))]
    pub status: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "snake_case")]
pub enum TranscriptItemKind {
    Prompt,
    Reply,
    Thought,
    Tool,
    Output,
}

#[derive(Default)]
pub struct TranscriptReader {
    /// Set while a session is being loaded. The agent then repeats its history, which is skipped.
    is_loading: bool,
    calls: HashMap<String, (ToolUse, String)>,
}

impl TranscriptReader {
    /// Parses one line of the file into `items`. It joins chunks of text, and updates an earlier tool call in place.
    pub fn read(&mut self, line: &[u8], items: &mut Vec<TranscriptItem>) {
        let Ok(line) = serde_json::from_slice::<Value>(line) else { return };
        let at = line["at"].as_str().and_then(|at| at.parse().ok());
        let params = &line["msg"]["params"];
        let item = |kind, text: &str| TranscriptItem {
            at,
            kind,
            text: text::printable(text),
            call: None,
            status: None,
        };
        let update = &params["update"];
        match (line["msg"]["method"].as_str(), update["sessionUpdate"].as_str()) {
            (Some("session/load"), _) => self.is_loading = true,
            (Some("session/prompt"), _) => {
                *self = Self::default();
                items.push(item(TranscriptItemKind::Prompt, &text_in(&params["prompt"])));
            }
            _ if self.is_loading => {}
            (_, Some(chunk @ ("agent_message_chunk" | "agent_thought_chunk"))) => {
                let kind = if chunk == "agent_message_chunk" {
                    TranscriptItemKind::Reply
                } else {
                    TranscriptItemKind::Thought
                };
                let chunk = item(kind, &text_in(&update["content"]));
                match items.last_mut() {
                    Some(last) if last.kind == kind && last.text.len() < MAX_ITEM_BYTES => {
                        last.text += &chunk.text
                    }
                    _ => items.push(chunk),
                }
            }
            (_, Some("tool_call" | "tool_call_update")) => {
                let id =
                    text::head(update["toolCallId"].as_str().unwrap_or_default(), 200).to_owned();
                let (description, status) = self.update_tool_call(&id, update);
                let tool = TranscriptItem {
                    call: Some(id.clone()),
                    status: Some(status),
                    ..item(TranscriptItemKind::Tool, &description)
                };
                let mut in_turn = items
                    .iter_mut()
                    .rev()
                    .take(MAX_OPEN_CALLS)
                    .take_while(|it| it.kind != TranscriptItemKind::Prompt);
                match in_turn.find(|it| it.kind == TranscriptItemKind::Tool && it.call == tool.call)
                {
                    Some(earlier) => *earlier = TranscriptItem { at: earlier.at, ..tool },
                    None => items.push(tool),
                }
                let output =
                    [&update["content"], &update["_meta"]["terminal_output_delta"]["data"]]
                        .map(text_in)
                        .concat();
                if !output.trim().is_empty() {
                    let output = text::truncate_middle(&output, MAX_OUTPUT_BYTES);
                    items.push(TranscriptItem {
                        call: Some(id),
                        ..item(TranscriptItemKind::Output, &output)
                    });
                }
            }
            _ => {}
        }
    }

    /// Applies an update to a tool call, and returns the call's description and status.
    fn update_tool_call(&mut self, id: &str, update: &Value) -> (String, String) {
        if self.calls.len() >= MAX_OPEN_CALLS {
            self.calls.retain(|known, _| known == id);
        }
        let (tool, status) =
            self.calls.entry(id.into()).or_insert((ToolUse::default(), "pending".into()));
        tool.merge_fields(update, &ProtocolQuirks::STANDARD);
        if let Some(latest) = update["status"].as_str() {
            *status = text::one_line(latest, 20);
        }
        let command = tool.command.as_deref().filter(|command| !tool.title.contains(command));
        let description =
            [Some(tool.title.as_str()), command].into_iter().flatten().collect::<Vec<_>>();
        (
            text::truncate_middle(
                description.join(": ").trim_start_matches(": "),
                MAX_OUTPUT_BYTES,
            ),
            status.clone(),
        )
    }
}

impl TranscriptItemKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Prompt => "prompt",
            Self::Reply => "reply",
            Self::Thought => "thought",
            Self::Tool => "tool",
            Self::Output => "output",
        }
    }
}

/// The text of a content block, or of a list of them.
fn text_in(content: &Value) -> String {
    match content {
        Value::String(text) => text.clone(),
        Value::Array(blocks) => blocks.iter().map(text_in).collect(),
        Value::Object(block) => {
            block.get("text").or(block.get("content")).map(text_in).unwrap_or_default()
        }
        _ => String::new(),
    }
}
