//! Prints the result of an operation, as text or as JSON, for `cli::dispatch` and the commands.
//! Text that came from agents or other people is made printable first.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::de::DeserializeOwned;

use crate::acp::{TranscriptItem, TranscriptItemKind};
use crate::event::{DeliveryMethod, Message};
use crate::mail::BadLine;
use crate::ops::{DeliveryState, DeliveryStatus, OpClient, Operation, *};
use crate::report::{
    BOLD, DIM, describe_usage, format_warning, paint, print, print_json, print_stderr, table,
};
use crate::text;
use crate::work_queue::{QueueItem, QueueItemState};

/// Performs `operation` and prints its result.
pub async fn perform_and_print<O: Operation<Output: DeserializeOwned + Render>>(
    client: &OpClient,
    operation: O,
    json: bool,
) -> Result<ExitCode> {
    print_result(&client.perform(operation).await?, json);
    Ok(ExitCode::SUCCESS)
}

/// Prints a result on stdout, as text or JSON, and its warnings and hints on stderr.
pub fn print_result(output: &(impl Render + serde::Serialize), json: bool) {
    match json {
        true => print_json(output),
        false => print(&output.render()),
    }
    output.notes().iter().for_each(|note| print_stderr(note));
}

/// The text form of an operation's result.
pub trait Render {
    fn render(&self) -> String;

    /// Warnings and hints for stderr. They are printed with `--json` too.
    fn notes(&self) -> Vec<String> {
        Vec::new()
    }
}

/// Joins the lines, or returns `if_empty` when there are none.
fn lines_or(lines: impl IntoIterator<Item = String>, if_empty: &str) -> String {
    let lines: Vec<_> = lines.into_iter().collect();
    if lines.is_empty() { if_empty.into() } else { lines.join("\n") }
}

/// Formats the rows as a table, or returns `if_empty` when there are none.
fn table_or(
    headings: &[&str],
    rows: impl IntoIterator<Item = Vec<String>>,
    if_empty: &str,
) -> String {
    // A command that is cut short cannot be run.
    let width = |cell: &str| if cell.starts_with("orchestrate ") { 1000 } else { 100 };
    let cells = |row: Vec<String>| row.iter().map(|it| text::one_line(it, width(it))).collect();
    let headings = headings.iter().map(|head| paint(DIM, head)).collect();
    let rows: Vec<Vec<String>> =
        [headings].into_iter().chain(rows.into_iter().map(cells)).collect();
    if rows.len() == 1 { if_empty.into() } else { table(&rows, usize::MAX) }
}

/// Formats the local time of day, with the date unless it is today's.
fn format_time(time: Option<Timestamp>) -> String {
    let local = |time: Timestamp| time.to_zoned_datetime(TimeZone::system());
    let is_today = |time| local(time).date() == local(Timestamp::now()).date();
    let formatted = |time| {
        local(time).strftime(if is_today(time) { "%H:%M:%S" } else { "%F %H:%M" }).to_string()
    };
    time.map(formatted).unwrap_or_default()
}

fn indented(body: &str) -> String {
    text::prefix_lines("    ", &text::printable(body))
}

fn printable_name(name: &str) -> String {
    text::one_line(name, 100)
}

fn bad_line_warnings(bad_lines: &[BadLine]) -> Vec<String> {
    bad_lines.iter().map(|line| format_warning(&line.to_string())).collect()
}

fn limit_note(shown: usize, total: usize) -> Vec<String> {
    let note = || format!("These are the last {shown} of {total}; --limit shows more.");
    Vec::from_iter((shown < total).then(note))
}

fn headline(message: &Message) -> String {
    let Message { from, to, r#type, subject, .. } = message;
    let time = paint(DIM, format_time(message.time()));
    let subject = text::one_line(subject, 100);
    format!(
        "{time} {} → {} [{}] {subject}",
        paint(BOLD, printable_name(from)),
        printable_name(to),
        printable_name(r#type)
    )
}

pub fn chat_line(message: &Message) -> String {
    let verb = if message.is_notice() { " decided" } else { "" };
    let time = paint(DIM, format_time(message.time()));
    let body = indented(&message.text());
    format!("{time} {}{verb}: {}", paint(BOLD, printable_name(&message.from)), body.trim_start())
}

/// Describes how far a message has got, and what carried it or why it stopped.
fn describe_delivery(DeliveryStatus { state, carrier, reason, .. }: &DeliveryStatus) -> String {
    let detail = match (reason, carrier) {
        (Some(reason), _) => format!(": {reason}"),
        (None, Some(DeliveryMethod::Prompt { attempt, .. })) => {
            format!(", by a prompt of attempt {attempt}")
        }
        (None, Some(DeliveryMethod::ToolCall { tool })) => format!(", by {tool}"),
        (None, None) => String::new(),
    };
    format!("{}{detail}", state.name())
}

fn format_remark(
    task: Option<&str>,
    TranscriptItem { at, kind, text, status, .. }: &TranscriptItem,
) -> String {
    let task =
        task.map(|task| format!("{} ", paint(BOLD, printable_name(task)))).unwrap_or_default();
    let status = status
        .as_ref()
        .filter(|status| *status != "completed" && *kind == TranscriptItemKind::Tool);
    let status = status.map(|status| format!(" ({status})")).unwrap_or_default();
    let label = paint(DIM, format!("{}{status}:", kind.name()));
    format!("{} {task}{label} {}", paint(DIM, format_time(*at)), indented(text).trim())
}

fn item_table(items: &[QueueItem], if_empty: &str) -> String {
    let row = |item: &QueueItem| {
        let declined = item.declines.first().map(|it| format!("{} declined: {}", it.by, it.reason));
        let note = item.note.clone().or(declined).unwrap_or_default();
        vec![item.id.clone(), item.describe_state(), item.from.clone(), item.subject.clone(), note]
    };
    table_or(&["ITEM", "STATE", "FROM", "WORK", "NOTE"], items.iter().map(row), if_empty)
}

impl Render for MailroomInfo {
    fn render(&self) -> String {
        text::printable(&format!(
            "The mailroom {} has the members {}.",
            self.dir,
            text::format_list(&self.members, 30)
        ))
    }
}

impl Render for SentMessage {
    fn render(&self) -> String {
        let Message { id, to, .. } = &self.message;
        let standing = || format!("{id} to {to} is {}", describe_delivery(&self.delivery));
        text::printable(&self.delivery.reply.clone().unwrap_or_else(standing))
    }

    fn notes(&self) -> Vec<String> {
        let hint = "no agent will read this; `orchestrate send --follow-up` makes a task go on";
        Vec::from_iter(
            (self.delivery.state == DeliveryState::Undeliverable).then(|| format_warning(hint)),
        )
    }
}

impl Render for InboxContents {
    fn render(&self) -> String {
        let format_message = |ReceivedMessage { read, message, .. }: &ReceivedMessage| {
            let mut lines =
                vec![format!("{} {}", if *read { " " } else { "*" }, headline(message))];
            lines.extend(
                (message.body != message.subject && !message.body.is_empty())
                    .then(|| indented(&message.body)),
            );
            lines.extend(
                message
                    .artifacts
                    .iter()
                    .map(|path| indented(&format!("artifact: {}", printable_name(path)))),
            );
            lines.push(paint(DIM, format!("    {}", text::one_line(&message.id, 200))));
            lines.join("\n")
        };
        lines_or(self.messages.iter().map(format_message), "No mail.")
    }

    fn notes(&self) -> Vec<String> {
        bad_line_warnings(&self.bad_lines)
    }
}

impl Render for Outbox {
    fn render(&self) -> String {
        let row = |SentMessage { delivery, message }: &SentMessage| {
            let reply = text::one_line(delivery.reply.as_deref().unwrap_or_default(), 50);
            vec![
                message.id.clone(),
                message.to.clone(),
                text::one_line(&message.subject, 40),
                describe_delivery(delivery),
                reply,
            ]
        };
        table_or(
            &["MESSAGE", "TO", "SUBJECT", "STATE", "REPLY"],
            self.messages.iter().map(row),
            "Nothing has been sent.",
        )
    }

    fn notes(&self) -> Vec<String> {
        bad_line_warnings(&self.bad_lines)
    }
}

impl Render for MailroomSummary {
    fn render(&self) -> String {
        let types: Vec<_> = self
            .by_type
            .iter()
            .map(|(kind, count)| format!("{count} {}", printable_name(kind)))
            .collect();
        let types =
            if types.is_empty() { String::new() } else { format!(" ({})", types.join(", ")) };
        let title = [&self.name, &self.task_id]
            .into_iter()
            .find(|it| !it.is_empty())
            .map_or("Mail", |it| it);
        let row = |MemberCounts { name, sent, received, unread }: &MemberCounts| {
            [name.clone()]
                .into_iter()
                .chain([sent, received, unread].map(usize::to_string))
                .collect()
        };
        let mut parts = vec![
            format!(
                "{}: {}{types}",
                paint(BOLD, printable_name(title)),
                text::count_noun(self.total, "message")
            ),
            table_or(
                &["MEMBER", "SENT", "RECEIVED", "UNREAD"],
                self.members.iter().map(row),
                "No members.",
            ),
        ];
        let lists = [
            ("Timeline", &self.timeline),
            ("Open queries", &self.open_queries),
            ("Open blocks", &self.open_blocks),
        ];
        for (heading, messages) in lists {
            parts.push(format!(
                "{}\n{}",
                paint(BOLD, heading),
                lines_or(messages.iter().map(headline), "None.")
            ));
        }
        parts.join("\n\n")
    }

    fn notes(&self) -> Vec<String> {
        bad_line_warnings(&self.bad_lines)
    }
}

impl Render for BroadcastResult {
    fn render(&self) -> String {
        text::printable(&format!(
            "Queued for {} of run {}.",
            text::format_list(&self.recipients, 20),
            self.run
        ))
    }
}

impl Render for UpdatedItem {
    fn render(&self) -> String {
        let QueueItem { id, state, subject, body, until, .. } = &self.item;
        // Whoever claims an item needs its whole text, not only the subject.
        let work = match *state == QueueItemState::Claimed && body != subject {
            true => format!("\n{}", indented(body)),
            false => format!(" {subject}"),
        };
        let until =
            until.map(|until| format!(" until {}", format_time(Some(until)))).unwrap_or_default();
        let next = self
            .next_step
            .as_ref()
            .map(|step| format!("\nThe run is not going. To start the task: {step}"));
        text::printable(&format!(
            "{id} is {}{until}:{work}{}",
            self.item.describe_state(),
            next.unwrap_or_default()
        ))
    }
}

impl Render for QueueItems {
    fn render(&self) -> String {
        item_table(&self.items, "The queue has no open item.")
    }
}

impl Render for Message {
    fn render(&self) -> String {
        chat_line(self)
    }
}

impl Render for ChatMessages {
    fn render(&self) -> String {
        lines_or(self.messages.iter().map(chat_line), "The chat is empty.")
    }

    fn notes(&self) -> Vec<String> {
        limit_note(self.messages.len(), self.total)
    }
}

impl Render for Idea {
    fn render(&self) -> String {
        let item = self
            .item
            .as_ref()
            .map(|item| format!(" (item {})", printable_name(item)))
            .unwrap_or_default();
        format!(
            "{}. {}{item}: {}",
            self.number,
            paint(BOLD, printable_name(&self.from)),
            indented(&self.text).trim_start()
        )
    }
}

impl Render for Ideas {
    fn render(&self) -> String {
        lines_or(self.ideas.iter().map(Idea::render), "The stream is empty.")
    }
}

impl Render for CaptureResult {
    fn render(&self) -> String {
        let TaskActivity { id, status, agent, activity, quiet_seconds, .. } = &self.task;
        let facts = [
            agent.as_ref().map(|agent| format!(" on {agent}")),
            quiet_seconds.map(|quiet| {
                format!(", silent for {}", text::format_duration(Duration::from_secs(quiet)))
            }),
            activity.as_ref().map(|activity| format!(": {activity}")),
        ];
        let facts = text::printable(&facts.into_iter().flatten().collect::<String>());
        let remarks = lines_or(
            self.remarks.iter().map(|it| format_remark(None, it)),
            "It has said nothing yet.",
        );
        format!("{} is {status}{facts}\n{remarks}", paint(BOLD, printable_name(id.as_str())))
    }
}

impl Render for TranscriptLines {
    fn render(&self) -> String {
        lines_or(
            self.lines.iter().map(|it| format_remark(Some(it.task.as_str()), &it.remark)),
            "Nothing was found.",
        )
    }

    fn notes(&self) -> Vec<String> {
        limit_note(self.lines.len(), self.total)
    }
}

impl Render for AskResult {
    fn render(&self) -> String {
        let matches =
            self.matches.iter().map(|it| format_remark(Some(it.task.as_str()), &it.remark));
        let if_empty = "No line matches. `ask --wake TASK` asks a task's agent itself.";
        self.answer.as_deref().map_or_else(|| lines_or(matches, if_empty), text::printable)
    }

    fn notes(&self) -> Vec<String> {
        self.answer
            .iter()
            .map(|_| format!("The answer took {}.", describe_usage(self.usage)))
            .collect()
    }
}

impl Render for ViewResult {
    fn render(&self) -> String {
        let (last, if_empty) = match self.view {
            ViewKind::Unclaimed => return item_table(&self.items, "No item is unclaimed."),
            ViewKind::Busy => ("SILENT", "No task is busy."),
            ViewKind::Stalled => ("SILENT", "No task is stalled."),
            ViewKind::Blocked => ("NEXT", "No task is blocked or waiting."),
        };
        let silence =
            |quiet: Option<u64>| quiet.map(|it| text::format_duration(Duration::from_secs(it)));
        let task_row = |task: &TaskActivity| {
            let id = text::shorten_middle(task.id.as_str(), 60);
            let last = silence(task.quiet_seconds).or(task.next_step.clone());
            [Some(task.run.to_string()), Some(id), task.agent.clone(), task.activity.clone(), last]
        };
        let check_row = |check: &RunningFinalCheck| {
            let now = format!("the final check; see `orchestrate logs {} --follow`", check.run);
            [
                Some(check.run.to_string()),
                Some("-".into()),
                None,
                Some(now),
                silence(check.quiet_seconds),
            ]
        };
        let paused_row = |PausedRun { run, reason }: &PausedRun| {
            let now = format!("paused: {}", reason.as_deref().unwrap_or("it was interrupted"));
            let next = format!("orchestrate resume {}", text::shell_quote(run.as_str()));
            [Some(run.to_string()), Some("-".into()), None, Some(now), Some(next)]
        };
        let rows = self.tasks.iter().map(task_row).chain(self.final_checks.iter().map(check_row));
        let rows = rows.chain(self.paused_runs.iter().map(paused_row));
        let rows = rows.map(|cells| cells.map(Option::unwrap_or_default).to_vec());
        table_or(&["RUN", "TASK", "AGENT", "NOW", last], rows, if_empty)
    }
}

impl Render for CallerIdentity {
    fn render(&self) -> String {
        let list = |all: &[String]| (!all.is_empty()).then(|| all.join(", "));
        let writes = |scope: &WritablePaths| {
            scope
                .writes
                .as_ref()
                .map_or("any file".into(), |it| list(it).unwrap_or("nothing".into()))
        };
        let facts = [
            (if self.task.is_some() { "task" } else { "name" }, Some(self.name.clone())),
            ("run", self.run.clone()),
            ("agent", self.agent.clone()),
            ("pods", list(&self.pods)),
            ("worktree", self.worktree.as_ref().map(|path| path.display().to_string())),
            ("may change", self.scope.as_ref().map(writes)),
            ("protected", self.scope.as_ref().and_then(|scope| list(&scope.protect))),
            ("unread mail", Some(self.unread.to_string())),
        ];
        let row = |(label, value): (&str, Option<String>)| {
            Some(vec![paint(DIM, label), text::one_line(&value?, 1000)])
        };
        table(&facts.into_iter().filter_map(row).collect::<Vec<_>>(), usize::MAX)
    }
}

impl Render for FiledReceipt {
    fn render(&self) -> String {
        format!("The receipt of {} is filed.", printable_name(&self.task))
    }
}

impl Render for ControlOutcome {
    fn render(&self) -> String {
        let next =
            self.next_step.as_ref().map(|step| format!("\nThe run is paused. To continue: {step}"));
        text::printable(&format!("{}{}", self.message, next.unwrap_or_default()))
    }

    fn notes(&self) -> Vec<String> {
        self.warnings.iter().map(|warning| format_warning(warning)).collect()
    }
}
