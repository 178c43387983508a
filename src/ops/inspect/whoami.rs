//! `whoami`: tells a task or a person who they are and what they may change.

use std::path::PathBuf;

use clap::Args;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ipc::{OpAccess, OpCaller, OpResult, TokenRole};
use crate::ops::context::OpContext;
use crate::ops::operation::Operation;
use crate::ops::team::{MailScope, OpenMailroom};
use crate::project::load_schedule;

/// Who you are: run, task, agent, pods, worktree, what you may change, and unread mail
#[derive(Args, Default, Serialize, Deserialize, JsonSchema)]
pub struct WhoAmI {}

#[derive(Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct CallerIdentity {
    pub name: String,
    /// For a person: their token's name, and their role.
    pub token: Option<String>,
    pub role: Option<TokenRole>,
    pub run: Option<String>,
    pub task: Option<String>,
    pub agent: Option<String>,
    pub pods: Vec<String>,
    pub worktree: Option<PathBuf>,
    pub scope: Option<WritablePaths>,
    pub unread: usize,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct WritablePaths {
    /// Absent if it may change any file that is not protected.
    pub writes: Option<Vec<String>>,
    pub protect: Vec<String>,
}

impl Operation for WhoAmI {
    const NAME: &str = "whoami";
    const ACCESS: OpAccess = OpAccess::Read;
    type Output = CallerIdentity;

    async fn perform(self, context: &OpContext) -> OpResult<CallerIdentity> {
        let mailroom = OpenMailroom::open(context, &MailScope::default()).await?;
        let name = context.caller.name().to_owned();
        let run = mailroom.run.as_ref().map(|run| run.id.to_string());
        let mut identity = CallerIdentity { name, run, ..CallerIdentity::default() };
        match &context.caller {
            OpCaller::Person { token, role } => {
                (identity.token, identity.role) = (token.clone(), Some(*role));
                mailroom.classify(mailroom.mail.read_with_marks(
                    &identity.name,
                    &mailroom.mail.load_marks(),
                    true,
                    |_, _| identity.unread += 1,
                ))?;
            }
            OpCaller::Task { task_identity, worktree } => {
                let task = &task_identity.task;
                let schedule = load_schedule(&context.find_run(None)?)?;
                let only_reads = task_identity.duty != crate::event::SeatPurpose::Work;
                let writes = if only_reads {
                    Some(Vec::new())
                } else {
                    task.spec.writes.clone().or(task.goal_writes.clone())
                };
                identity = CallerIdentity {
                    task: Some(identity.name.clone()),
                    agent: task_identity.agent.as_ref().map(ToString::to_string),
                    pods: task_identity.pods.clone(),
                    worktree: Some(worktree.clone()),
                    scope: Some(WritablePaths { writes, protect: task.spec.protect.clone() }),
                    unread: schedule
                        .entry(&task.id)
                        .map_or(0, |entry| entry.progress.mailbox.unread.len()),
                    ..identity
                };
            }
            OpCaller::Onlooker { .. } => {}
        }
        Ok(identity)
    }
}
