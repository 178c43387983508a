//! `whoami`: tells a task or a person who they are and what they may change.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ipc::{Access, Caller, Role};
use crate::ops::context::Desk;
use crate::ops::operation::Operation;
use crate::ops::team::{OpenMailroom, Scope};
use crate::project::load_schedule;

/// Who you are: run, task, agent, pods, worktree, what you may change, and unread mail
#[derive(Args, Default, Serialize, Deserialize, JsonSchema)]
pub struct WhoAmI {}

#[derive(Default, Serialize, Deserialize)]
pub struct Identity {
    pub name: String,
    /// For a person: their token's name, and their role.
    pub token: Option<String>,
    pub role: Option<Role>,
    pub run: Option<String>,
    pub task: Option<String>,
    pub agent: Option<String>,
    pub pods: Vec<String>,
    pub worktree: Option<PathBuf>,
    pub scope: Option<Bounds>,
    pub unread: usize,
}

#[derive(Serialize, Deserialize)]
pub struct Bounds {
    /// Absent if it may change any file that is not protected.
    pub writes: Option<Vec<String>>,
    pub protect: Vec<String>,
}

impl Operation for WhoAmI {
    const NAME: &str = "whoami";
    const ACCESS: Access = Access::Look;
    type Output = Identity;

    async fn perform(self, context: &Desk) -> Result<Identity> {
        let mailroom = OpenMailroom::open(context, &Scope::default()).await?;
        let name = context.caller.name().to_owned();
        let run = mailroom.run.as_ref().map(|run| run.id.to_string());
        let mut identity = Identity { name, run, ..Identity::default() };
        match &context.caller {
            Caller::Person { token, role } => {
                (identity.token, identity.role) = (token.clone(), Some(*role));
                mailroom.mail.read_marked(
                    &identity.name,
                    &mailroom.mail.marks(),
                    true,
                    |_, _| identity.unread += 1,
                )?;
            }
            Caller::Task { task_identity, worktree } => {
                let task = &task_identity.task;
                let schedule = load_schedule(&context.find_run(None)?)?;
                let only_reads = task_identity.duty != crate::event::Duty::Work;
                let writes = if only_reads {
                    Some(Vec::new())
                } else {
                    task.writes.clone().or(task.within.clone())
                };
                identity = Identity {
                    task: Some(identity.name.clone()),
                    agent: task_identity.agent.as_ref().map(ToString::to_string),
                    pods: task_identity.pods.clone(),
                    worktree: Some(worktree.clone()),
                    scope: Some(Bounds { writes, protect: task.protect.clone() }),
                    unread: schedule
                        .entry(&task.id)
                        .map_or(0, |entry| entry.progress.post.unread.len()),
                    ..identity
                };
            }
            Caller::Observer { .. } => {}
        }
        Ok(identity)
    }
}
