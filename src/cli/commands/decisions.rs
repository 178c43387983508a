//! The commands that answer a task: `approve`, `deny`, `answer` and `signal`. Called by `cli::dispatch`.

use std::process::ExitCode;

use anyhow::{Result, ensure};

use crate::cli::op_output::perform_and_print;
use crate::cli::run_args::{RequestTarget, RunAndWords};
use crate::cli::shared_args::WithJson;
use crate::ops::{AnswerQuestion, Approve, Deny, OpClient, SendSignal};

pub async fn approve(client: &OpClient, target: WithJson<RequestTarget>) -> Result<ExitCode> {
    let mut split = target.inner.split(&[], &["TASK"])?;
    let (run, task) = (split.named_or_only_live(client)?, split.required_word());
    let operation = Approve { run, task, request: target.inner.request, expect: None };
    perform_and_print(client, operation, target.json).await
}

pub async fn deny(
    client: &OpClient,
    target: WithJson<RequestTarget>,
    last_word: Option<String>,
    message_flag: Option<String>,
) -> Result<ExitCode> {
    let mut split = target.inner.split(&[last_word], &["TASK"])?;
    let (run, task) = (split.named_or_only_live(client)?, split.required_word());
    let message = split.words.next();
    ensure!(message.is_none() || message_flag.is_none(), "give only one of MESSAGE and --message");
    let message = message.or(message_flag);
    let operation = Deny { run, task, message, request: target.inner.request, expect: None };
    perform_and_print(client, operation, target.json).await
}

pub async fn answer(
    client: &OpClient,
    target: WithJson<RequestTarget>,
    last_word: Option<String>,
) -> Result<ExitCode> {
    let mut split = target.inner.split(&[last_word], &["TASK", "TEXT"])?;
    let run = split.named_or_only_live(client)?;
    let (task, text) = (split.required_word(), split.required_word());
    let operation = AnswerQuestion { run, task, text, request: target.inner.request };
    perform_and_print(client, operation, target.json).await
}

pub async fn signal(client: &OpClient, mut split: RunAndWords, json: bool) -> Result<ExitCode> {
    let (run, name) = (split.named_or_only_live(client)?, split.required_word());
    perform_and_print(client, SendSignal { run, name, body: None }, json).await
}
