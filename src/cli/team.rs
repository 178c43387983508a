//! The commands for talking to tasks and inspecting them: `mail`, `send`, `broadcast`, `queue`,
//! `chat`, `stream`, `capture`, `transcript`, `ask`, `view`, `whoami` and `receipt`. Each performs
//! one operation of `ops` and prints its result. Called by `cli::dispatch`.

use std::io::Read;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Subcommand;
use serde::de::DeserializeOwned;

use super::FAILED;
use super::render::{Render, chat_line};
use crate::control::ops::*;
use crate::control::{Door, Operation, Scope, Stage};
use crate::event::LONGEST_MESSAGE;
use crate::report::{comment, print, print_json};

#[derive(Subcommand)]
pub enum TeamCommand {
    /// Write and read mail: in a run, in the project, or in any folder
    Mail(Json<Sub<MailCommand>>),
    /// Say something in a task's session when its turn ends
    Send(Json<Speak>),
    /// Say the same to every unfinished task of a run, of a pod, or of a list
    Broadcast(Json<Broadcast>),
    /// Keep the work that someone must own
    Queue(Json<Sub<QueueCommand>>),
    /// Tell the whole team; recent notes and decisions appear in later briefs
    Chat(Json<Sub<ChatCommand>>),
    /// Keep ideas that nobody owns yet
    Stream(Json<Sub<StreamCommand>>),
    /// Show what a task is saying and doing now
    Capture(Json<Capture>),
    /// Read or search what the tasks were told, said and did
    Transcript(Json<ReadTranscript>),
    /// Find the transcript lines that best match a question, or ask a task's agent
    Ask(Json<Ask>),
    /// List the tasks that are busy, stalled or blocked, or the work that is unclaimed
    View(Json<GetView>),
    /// Show who you are to the run, and your unread mail
    Whoami(Json<WhoAmI>),
    /// File the receipt of the task that you work for
    Receipt(Json<FileReceipt>),
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Json<T: clap::Args> {
    #[command(flatten)]
    pub inner: T,
    /// Print JSON
    #[arg(long, global = true, display_order = 100)]
    pub json: bool,
}

#[derive(clap::Args)]
pub struct Sub<T: Subcommand> {
    #[command(subcommand)]
    pub command: T,
}

#[derive(Subcommand)]
pub enum MailCommand {
    Init(MailInit),
    /// Write to one member; `--body -` reads the text from stdin
    Send(MailSend),
    Check(MailCheck),
    Ack(MailAck),
    Outbox(MailOutbox),
    Summary(MailSummary),
}

#[derive(Subcommand)]
pub enum QueueCommand {
    Add(QueueAdd),
    List(QueueList),
    Claim(QueueClaim),
    Decline(QueueDecline),
    Handoff(QueueHandoff),
    Done(QueueDone),
}

#[derive(Subcommand)]
pub enum ChatCommand {
    Post(ChatPost),
    History(ChatHistory),
    /// Print the chat as it grows, until the run ends
    Watch(Scope),
}

#[derive(Subcommand)]
pub enum StreamCommand {
    Add(StreamAdd),
    List(StreamList),
    Promote(StreamPromote),
}

pub async fn execute(door: &Door, command: TeamCommand) -> Result<ExitCode> {
    match command {
        TeamCommand::Mail(Json { inner, json }) => match inner.command {
            MailCommand::Init(it) => show(door, it, json).await,
            MailCommand::Send(mut it) => {
                if it.body.as_deref() == Some("-") {
                    it.body = Some(read_stdin()?);
                }
                show(door, it, json).await
            }
            MailCommand::Check(it) => show(door, it, json).await,
            MailCommand::Ack(it) => show(door, it, json).await,
            MailCommand::Outbox(it) => show(door, it, json).await,
            MailCommand::Summary(it) => show(door, it, json).await,
        },
        TeamCommand::Queue(Json { inner, json }) => match inner.command {
            QueueCommand::Add(it) => show(door, it, json).await,
            QueueCommand::List(it) => show(door, it, json).await,
            QueueCommand::Claim(it) => show(door, it, json).await,
            QueueCommand::Decline(it) => show(door, it, json).await,
            QueueCommand::Handoff(it) => show(door, it, json).await,
            QueueCommand::Done(it) => show(door, it, json).await,
        },
        TeamCommand::Chat(Json { inner, json }) => match inner.command {
            ChatCommand::Post(it) => show(door, it, json).await,
            ChatCommand::History(it) => show(door, it, json).await,
            ChatCommand::Watch(scope) => {
                let emit = |message: &_| {
                    if json { print_json(message) } else { print(&chat_line(message)) }
                };
                door.desk.watch_chat(&scope, emit).await.map(|()| ExitCode::SUCCESS)
            }
        },
        TeamCommand::Stream(Json { inner, json }) => match inner.command {
            StreamCommand::Add(it) => show(door, it, json).await,
            StreamCommand::List(it) => show(door, it, json).await,
            StreamCommand::Promote(it) => show(door, it, json).await,
        },
        TeamCommand::Send(Json { inner, json }) => {
            let wants_reply = inner.wait;
            let sent = door.perform(inner).await?;
            put(&sent, json);
            let has_failed = wants_reply && sent.fate.state != Stage::Acknowledged;
            Ok(if has_failed { FAILED.into() } else { ExitCode::SUCCESS })
        }
        TeamCommand::Broadcast(Json { inner, json }) => show(door, inner, json).await,
        TeamCommand::Capture(Json { inner, json }) => show(door, inner, json).await,
        TeamCommand::Transcript(Json { inner, json }) => show(door, inner, json).await,
        TeamCommand::Ask(Json { inner, json }) => show(door, inner, json).await,
        TeamCommand::View(Json { inner, json }) => show(door, inner, json).await,
        TeamCommand::Whoami(Json { inner, json }) => show(door, inner, json).await,
        TeamCommand::Receipt(Json { inner, json }) => show(door, inner, json).await,
    }
}

/// Performs `operation` and prints its result.
pub async fn show<O: Operation<Output: DeserializeOwned + Render>>(
    door: &Door,
    operation: O,
    json: bool,
) -> Result<ExitCode> {
    put(&door.perform(operation).await?, json);
    Ok(ExitCode::SUCCESS)
}

/// Prints a result on stdout, as text or JSON, and its warnings and hints on stderr.
pub fn put(output: &(impl Render + serde::Serialize), json: bool) {
    match json {
        true => print_json(output),
        false => print(&output.render()),
    }
    output.remarks().iter().for_each(|remark| comment(remark));
}

fn read_stdin() -> Result<String> {
    let mut body = Vec::new();
    let mut bounded = std::io::stdin().take(LONGEST_MESSAGE as u64 + 1);
    bounded.read_to_end(&mut body).context("cannot read the body from stdin")?;
    Ok(String::from_utf8_lossy(&body).into())
}
