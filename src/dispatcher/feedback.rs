//! Runs the `feedback` command of `[deliver]` for a delivered task, and gives its new comments to the task's author as
//! mail. The event loop starts it.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Result;
use serde::Deserialize;
use serde_json::Value;

use super::Dispatcher;
use super::hook_command::HookCommands;
use super::jobs::JobResult;
use crate::event::{
    Event, Failure, FailureKind, Message, MessageAuthority, RunEvent, TaskEvent, TaskHook,
};
use crate::ids::{TaskId, short_hash};
use crate::progress::TaskMailbox;
use crate::text;

/// How often comments reopen one task. A check that is red for good would otherwise cost a turn in every run.
const MAX_ROUNDS: u32 = 5;
/// Further comments wait for the next round.
const MAX_COMMENTS_IN_ROUND: usize = 50;
const MAX_ID_BYTES: usize = 200;
/// The sender of the mail. It is no member of the run, so its words are quoted and carry no authority.
const SENDER: &str = "a comment on your delivered work";

#[derive(Debug, PartialEq)]
struct Comment {
    id: String,
    text: String,
}

impl Dispatcher<'_> {
    pub(super) fn start_feedback(&mut self, task: &TaskId) {
        let schedule = self.journal.schedule();
        let entry = schedule.entry(task).expect("the scheduler has hooks only for its own tasks");
        let command = schedule.plan().deliver.feedback.as_slice();
        let hook = HookCommands::for_task(self.journal, entry, command, &self.settings.secrets);
        let (task, stop) = (task.clone(), self.stop.1.clone());
        self.jobs.spawn_local(async move {
            JobResult::Feedback { task, output: hook.capture(&stop).await }
        });
    }

    pub(super) fn finish_feedback(
        &mut self,
        task: &TaskId,
        output: Result<String, Failure>,
    ) -> Result<()> {
        let comments = output.and_then(|output| parse_comments(&output));
        let failure = comments.as_ref().err().cloned();
        let mut events =
            vec![Event::task(task, TaskEvent::HookFinished { hook: TaskHook::Feedback, failure })];
        events.extend(self.events_for_comments(task, comments.unwrap_or_default()));
        self.record(events)
    }

    fn events_for_comments(&self, task: &TaskId, mut comments: Vec<Comment>) -> Vec<Event> {
        let Some(entry) = self.journal.schedule().entry(task) else { return Vec::new() };
        let mut seen: HashSet<_> = entry.delivery.feedback_ids.iter().cloned().collect();
        comments
            .retain(|comment| !comment.text.trim().is_empty() && seen.insert(comment.id.clone()));
        if comments.is_empty() {
            return Vec::new();
        }
        if entry.delivery.feedback_rounds >= MAX_ROUNDS {
            return vec![Event::warning(format!(
                "`{task}` has {}, and has had its {MAX_ROUNDS} rounds of feedback; \
                 `orchestrate send --follow-up` gives it more to do",
                text::count_noun(comments.len(), "new comment")
            ))];
        }
        comments.truncate(MAX_COMMENTS_IN_ROUND);
        let ids = comments.iter().map(|comment| comment.id.clone()).collect();
        let woken = entry.phase().has_ended().then_some(TaskEvent::TaskWoken);
        let of_task = [TaskEvent::FeedbackReceived { ids }].into_iter().chain(woken);
        let mail = comments.iter().map(|comment| self.mail_for(task, comment));
        of_task.map(|event| Event::task(task, event)).chain(mail).collect()
    }

    fn mail_for(&self, task: &TaskId, Comment { id, text }: &Comment) -> Event {
        // The mail is kept whole, so that no note sends the agent to look for the rest.
        let text = text::printable(&self.settings.secrets.redact(text));
        let text = text::truncate_middle(text.trim(), TaskMailbox::MAX_BODY_BYTES - 100);
        let message = Message {
            task_id: self.journal.dir().id.to_string(),
            ..Message::from_text("query", SENDER, task.as_str(), &text)
        };
        let suffix = short_hash(format!("{task}\0{id}").as_bytes());
        let message = Arc::new(message.stamped(jiff::Timestamp::now(), &suffix[..8]));
        RunEvent::MailPosted { inbox: task.to_string(), message, voice: MessageAuthority::Mail }
            .into()
    }
}

/// Reads the command's output. Several arrays count as one, since that is what a command prints that reads page by page.
fn parse_comments(output: &str) -> Result<Vec<Comment>, Failure> {
    #[derive(Deserialize)]
    struct Printed {
        id: Value,
        text: Option<String>,
    }
    let invalid = |problem: String| {
        let message =
            format!("its output is not a JSON array of objects with `id` and `text`: {problem}");
        Failure::new(FailureKind::Config, message)
    };
    let mut comments = Vec::new();
    let pages = serde_json::Deserializer::from_str(output);
    for page in pages.into_iter::<Vec<Value>>() {
        for comment in page.map_err(|error| invalid(error.to_string()))? {
            if comment.get("text").is_none() {
                return Err(invalid(format!(
                    "{} has no `text`",
                    text::one_line(&comment.to_string(), 100)
                )));
            }
            let Printed { id, text } =
                Printed::deserialize(comment).map_err(|error| invalid(error.to_string()))?;
            let id = match id {
                Value::String(id) if id.len() > MAX_ID_BYTES => short_hash(id.as_bytes()),
                Value::String(id) => id,
                Value::Number(id) => id.to_string(),
                _ => return Err(invalid("an `id` must be a string or a number".into())),
            };
            comments.push(Comment { id, text: text.unwrap_or_default() });
        }
    }
    Ok(comments)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_are_read_from_any_number_of_arrays() {
        let ids = |output| {
            parse_comments(output).map(|all| all.into_iter().map(|it| it.id).collect::<Vec<_>>())
        };
        assert_eq!(ids("").unwrap(), [""; 0]);
        assert_eq!(
            ids(
                "[{\"id\": 7, \"text\": null}]\r\n[]\n[{\"id\": \"a\", \"text\": \"x\", \"by\": 1}]"
            )
            .unwrap(),
            ["7", "a"]
        );
        for bad in [
            "no",
            "{}",
            "[1]",
            "[{\"id\": 1, \"body\": \"x\"}]",
            "[{\"text\": \"x\"}]",
            "[{\"id\": null, \"text\": \"x\"}]",
        ] {
            assert!(ids(bad).is_err(), "{bad}");
        }
    }
}
