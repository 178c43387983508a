//! The commands for talking to tasks and inspecting them: `mail`, `send`, `broadcast`, `queue`,
//! `chat`, `stream`, `capture`, `transcript`, `ask`, `view`, `whoami` and `receipt`. Each performs
//! one operation of `ops` and prints its result. Called by `cli::dispatch`.

use std::io::Read;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Subcommand;

use crate::cli::exit_code::FAILED;
use crate::cli::op_output::{chat_line, perform_and_print, print_result};
use crate::cli::shared_args::{Subcommands, WithJson};
use crate::event::MAX_MESSAGE_BYTES;
use crate::ipc::InputContext;
use crate::ops::{DeliveryState, MailScope, OpClient, *};
use crate::report::{print, print_json};

#[derive(Subcommand)]
pub enum TeamCommand {
    /// Write and read mail: in a run, in the project, or in any folder
    Mail(WithJson<Subcommands<MailCommand>>),
    /// Say something in a task's session when its turn ends
    Send(WithJson<SendToTask>),
    /// Say the same to every unfinished task of a run, of a pod, or of a list
    Broadcast(WithJson<Broadcast>),
    /// Keep the work that someone must own
    Queue(WithJson<Subcommands<QueueCommand>>),
    /// Tell the whole team; recent notes and decisions appear in later briefs
    Chat(WithJson<Subcommands<ChatCommand>>),
    /// Keep ideas that nobody owns yet
    Stream(WithJson<Subcommands<StreamCommand>>),
    /// Show what a task is saying and doing now
    Capture(WithJson<Capture>),
    /// Read or search what the tasks were told, said and did
    Transcript(WithJson<ReadTranscript>),
    /// Find the transcript lines that best match a question, or ask a task's agent
    Ask(WithJson<Ask>),
    /// List the tasks that are busy, stalled or blocked, or the work that is unclaimed
    View(WithJson<GetView>),
    /// Show who you are to the run, and your unread mail
    Whoami(WithJson<WhoAmI>),
    /// File the receipt of the task that you work for
    Receipt(WithJson<FileReceipt>),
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
    Watch(MailScope),
}

#[derive(Subcommand)]
pub enum StreamCommand {
    Add(StreamAdd),
    List(StreamList),
    Promote(StreamPromote),
}

pub async fn execute(client: &OpClient, command: TeamCommand) -> Result<ExitCode> {
    match command {
        TeamCommand::Mail(WithJson { inner, json }) => match inner.command {
            MailCommand::Init(operation) => perform_and_print(client, operation, json).await,
            MailCommand::Send(mut operation) => {
                if operation.body.as_deref() == Some("-") {
                    operation.body = Some(read_stdin()?);
                }
                perform_and_print(client, operation, json).await
            }
            MailCommand::Check(operation) => perform_and_print(client, operation, json).await,
            MailCommand::Ack(operation) => perform_and_print(client, operation, json).await,
            MailCommand::Outbox(operation) => perform_and_print(client, operation, json).await,
            MailCommand::Summary(operation) => perform_and_print(client, operation, json).await,
        },
        TeamCommand::Queue(WithJson { inner, json }) => match inner.command {
            QueueCommand::Add(operation) => perform_and_print(client, operation, json).await,
            QueueCommand::List(operation) => perform_and_print(client, operation, json).await,
            QueueCommand::Claim(operation) => perform_and_print(client, operation, json).await,
            QueueCommand::Decline(operation) => perform_and_print(client, operation, json).await,
            QueueCommand::Handoff(operation) => perform_and_print(client, operation, json).await,
            QueueCommand::Done(operation) => perform_and_print(client, operation, json).await,
        },
        TeamCommand::Chat(WithJson { inner, json }) => match inner.command {
            ChatCommand::Post(operation) => perform_and_print(client, operation, json).await,
            ChatCommand::History(operation) => perform_and_print(client, operation, json).await,
            ChatCommand::Watch(scope) => {
                let emit = |message: &_| {
                    if json { print_json(message) } else { print(&chat_line(message)) }
                };
                client.context.watch_chat(&scope, emit).await?;
                Ok(ExitCode::SUCCESS)
            }
        },
        TeamCommand::Stream(WithJson { inner, json }) => match inner.command {
            StreamCommand::Add(operation) => perform_and_print(client, operation, json).await,
            StreamCommand::List(operation) => perform_and_print(client, operation, json).await,
            StreamCommand::Promote(operation) => perform_and_print(client, operation, json).await,
        },
        TeamCommand::Send(WithJson { inner, json }) => {
            let wants_reply = inner.wait;
            let sent = client.perform(inner).await?;
            print_result(&sent, json);
            let has_failed = wants_reply && sent.delivery.state != DeliveryState::Acknowledged;
            Ok(if has_failed { FAILED.into() } else { ExitCode::SUCCESS })
        }
        TeamCommand::Broadcast(WithJson { inner, json }) => {
            perform_and_print(client, inner, json).await
        }
        TeamCommand::Capture(WithJson { inner, json }) => {
            perform_and_print(client, inner, json).await
        }
        TeamCommand::Transcript(WithJson { inner, json }) => {
            perform_and_print(client, inner, json).await
        }
        TeamCommand::Ask(WithJson { inner, json }) => perform_and_print(client, inner, json).await,
        TeamCommand::View(WithJson { inner, json }) => perform_and_print(client, inner, json).await,
        TeamCommand::Whoami(WithJson { inner, json }) => {
            perform_and_print(client, inner, json).await
        }
        TeamCommand::Receipt(WithJson { inner, json }) => {
            perform_and_print(client, inner, json).await
        }
    }
}

fn read_stdin() -> Result<String> {
    let mut body = Vec::new();
    let mut bounded = std::io::stdin().take(MAX_MESSAGE_BYTES as u64 + 1);
    bounded.read_to_end(&mut body).context("cannot read the body from stdin").invalid_input()?;
    Ok(String::from_utf8_lossy(&body).into())
}
