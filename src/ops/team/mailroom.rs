//! Finds the mailroom that an operation means and the caller's name in it, and is the only way to write there. The
//! other operations of this folder call it.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use clap::Args;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::dispatcher::{ControlRequest, Journal};
use crate::event::{MAX_MESSAGE_BYTES, Message, MessageAuthority, RunEvent};
use crate::ids::{SHARED_INBOXES, USER};
use crate::ipc::{
    self, InputContext, OpAccess, OpCaller, OpErrorKind, OpResult, bail_invalid, ensure_valid,
};
use crate::mail::{MailDir, MailLock, MailManifest, is_plain_file_name};
use crate::ops::context::OpContext;
use crate::report::NullView;
use crate::store::{EventStore, RunDir, RunLock, RunOwner};
use crate::{dispatcher, text};

/// How long to wait for a run's owner to collect new mail. The mail is in its file by then, so a busy owner finds it
/// later.
const COLLECT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Args, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(default)]
#[command(about = None, long_about = None)]
pub struct MailScope {
    /// The run [default: the latest]
    #[arg(long)]
    pub run: Option<String>,
    /// The project's mail, outside any run
    #[arg(long, conflicts_with = "run")]
    pub global: bool,
    /// Any folder with manifest.yaml and inbox/
    #[arg(long, conflicts_with_all = ["run", "global"])]
    pub dir: Option<PathBuf>,
}

#[derive(Args, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[command(about = None, long_about = None)]
pub struct ActingMember {
    /// The member that you act for [default: user]
    #[arg(long = "as", value_name = "MEMBER")]
    pub r#as: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    pub scope: MailScope,
}

pub(in crate::ops) struct OpenMailroom<'a> {
    context: &'a OpContext,
    pub mail: MailDir,
    pub run: Option<RunDir>,
    pub manifest: MailManifest,
    is_global: bool,
}

/// The right to write in a mailroom, which one process has at a time.
pub(super) struct MailWriter<'a> {
    mailroom: &'a OpenMailroom<'a>,
    pub lock: MailLock,
    /// The run's lock and store, held if the run has no owner. Then this process records the mail itself.
    unowned_run: Option<(File, EventStore)>,
    /// The inboxes that were written to, which the run's owner is asked to collect.
    pub inboxes: Vec<String>,
}

impl<'a> OpenMailroom<'a> {
    pub async fn open(context: &'a OpContext, scope: &MailScope) -> OpResult<Self> {
        let mailroom = Self::locate(context, scope).await?;
        if mailroom.run.is_none() && !mailroom.is_global && !mailroom.mail.manifest_file().exists()
        {
            let dir = mailroom.mail.dir.to_string_lossy();
            return Err(OpErrorKind::NotFound.with_message(format!(
                "{dir} has no manifest.yaml\nhint: orchestrate mail init --dir {} --members a,b",
                text::shell_quote(&dir)
            )));
        }
        Ok(mailroom)
    }

    /// Like [`Self::open`], but the mailroom need not exist yet.
    pub async fn locate(context: &'a OpContext, scope: &MailScope) -> OpResult<Self> {
        let MailScope { run, global, dir } = scope;
        let named = [run.is_some(), *global, dir.is_some()].into_iter().filter(|it| *it).count();
        ensure_valid!(named <= 1, "give only one of `run`, `global` and `dir`");
        let has_no_run =
            || context.caller.own_run().is_none() && context.project.started_runs().is_empty();
        let (mail, run) = match dir {
            Some(_) if !matches!(context.caller, OpCaller::Person { token: None, .. }) => {
                return Err(OpErrorKind::Forbidden.with_message(
                    "only the user's own shell may name this folder; use `run` or `global`",
                ));
            }
            Some(dir) => (MailDir { dir: dir.clone() }, None),
            None if *global || (named == 0 && has_no_run()) => {
                (MailDir::of_project(&context.project.root), None)
            }
            None => {
                let run = context.find_run(run.as_deref())?;
                (MailDir { dir: dispatcher::run_mail_dir(&context.project.root, &run) }, Some(run))
            }
        };
        if let Some(run) = run.as_ref().filter(|_| !mail.manifest_file().exists()) {
            restore_files(context, run).await?;
        }
        let mut manifest = if mail.manifest_file().exists() {
            mail.manifest().invalid_input()?
        } else {
            MailManifest::default()
        };
        let is_global = run.is_none() && dir.is_none();
        if is_global && !manifest.members.iter().any(|member| member == USER) {
            manifest.members.insert(0, USER.into());
        }
        Ok(Self { context, mail, run, manifest, is_global })
    }

    /// Gives its kind to a failure to read or write this mailroom. A folder that the user named is theirs to fix.
    pub fn classify<T>(&self, outcome: Result<T, impl Into<anyhow::Error>>) -> OpResult<T> {
        match self.run.is_none() && !self.is_global {
            true => outcome.invalid_input(),
            false => outcome.map_err(|error| error.into().into()),
        }
    }

    /// Calls `visit` with each message of an inbox.
    pub fn read(&self, inbox: &str, visit: impl FnMut(Message)) -> OpResult<()> {
        self.classify(self.mail.read(inbox, visit)).map(drop)
    }

    /// The members that the manifest lists and, outside a run, anyone else who has an inbox.
    pub fn members(&self) -> Vec<String> {
        let mut members = self.manifest.members.clone();
        let files =
            self.run.is_none().then(|| std::fs::read_dir(self.mail.inboxes_dir()).ok()).flatten();
        let mut others: Vec<String> = (files.into_iter().flatten().flatten())
            .filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".jsonl")?.into()))
            .filter(|name: &String| is_plain_file_name(name) && !members.contains(name))
            .collect();
        others.sort();
        members.extend(others);
        members.retain(|name| !SHARED_INBOXES.contains(&name.as_str()));
        members
    }

    pub fn has_member(&self, name: &str) -> bool {
        self.members().iter().any(|member| member == name)
    }

    pub fn require_member(&self, name: &str) -> OpResult<()> {
        if self.has_member(name) {
            return Ok(());
        }
        let scope = match &self.run {
            Some(run) => format!("--run {}", text::shell_quote(run.id.as_str())),
            None if self.is_global => "--global".into(),
            None => format!("--dir {}", text::shell_quote(&self.mail.dir.to_string_lossy())),
        };
        let hint = match self.context.caller.own_run() {
            None => format!("; `orchestrate mail init {scope} --members NAME` adds one"),
            Some(_) => String::new(),
        };
        Err(OpErrorKind::NotFound.with_message(format!(
            "there is no member `{}`\nhint: the members are {}{hint}",
            text::one_line(name, 100),
            text::format_list(self.members(), 30)
        )))
    }

    /// The caller's member name in this mailroom. A person may act as any member, and a task only as itself.
    pub fn acting_member(&self, wanted: Option<&str>) -> OpResult<String> {
        let caller = &self.context.caller;
        let own = match caller.own_run() {
            Some(run) if self.is_global => format!("{run}/{}", caller.name()),
            _ => caller.name().to_owned(),
        };
        match wanted.filter(|wanted| *wanted != own) {
            None => Ok(own),
            Some(_) if caller.own_run().is_some() => Err(OpErrorKind::Forbidden
                .with_message(format!("you are `{own}`, and cannot act as another"))),
            Some(name) if is_plain_file_name(name) || self.has_member(name) => Ok(name.into()),
            Some(name) => {
                bail_invalid!("`{}` cannot be the name of a member", text::one_line(name, 100))
            }
        }
    }

    pub(super) fn writer(&self) -> OpResult<MailWriter<'_>> {
        self.context.caller.require(OpAccess::SendMail)?;
        let cannot_write = || format!("cannot write in {}", self.mail.dir.display());
        if self.is_global {
            MailDir::create_for_project(&self.context.project.root).with_context(cannot_write)?;
        }
        // Take the run's lock before the mailroom's, in the same order as an owner does.
        let unowned_run =
            self.run.as_ref().and_then(|run| Some((RunOwner::lock_if_unowned(run)?, run)));
        let lock = self.classify(self.mail.lock().with_context(cannot_write))?;
        let unowned_run = unowned_run
            .map(|(file, run)| anyhow::Ok((file, EventStore::open(run)?)))
            .transpose()?;
        Ok(MailWriter { mailroom: self, lock, unowned_run, inboxes: Vec::new() })
    }
}

impl MailWriter<'_> {
    /// Gives a message its id and time, and the name of the caller's token.
    pub fn stamp(&self, message: Message) -> OpResult<Message> {
        let OpenMailroom { context, manifest, .. } = self.mailroom;
        let lists = message.extra_fields.values().map(|value| value.to_string().len());
        let paths = message.artifacts.iter().map(String::len);
        let rest = message.subject.len() + lists.chain(paths).sum::<usize>();
        if message.body.len() > MAX_MESSAGE_BYTES || rest > MAX_MESSAGE_BYTES / 16 {
            let reason = "the message is larger than the limit of 1 MiB, or 64 KiB beside its body\n\
                 hint: put the text in a file, and name that";
            return Err(OpErrorKind::TooLarge.with_message(reason));
        }
        let message = Message { task_id: manifest.task_id.clone(), ..message };
        Ok(self.lock.stamp(message.with_field("by", context.caller.token())))
    }

    pub fn post(&mut self, message: Message) -> OpResult<Message> {
        let message = self.stamp(message)?;
        self.append(&message.to, &message).map(|()| message)
    }

    pub fn append(&mut self, inbox: &str, message: &Message) -> OpResult<()> {
        let mail = &self.mailroom.mail;
        let appended = mail.append(inbox, message, Duration::from_secs(1));
        let cannot_write = || format!("cannot write {}", mail.inbox_file(inbox).display());
        self.mailroom.classify(appended.with_context(cannot_write))?;
        if let Some((_, store)) = &mut self.unowned_run {
            let inbox = inbox.into();
            let message = Arc::new(message.clone());
            store.append(vec![
                RunEvent::MailPosted { inbox, message, voice: MessageAuthority::Mail }.into(),
            ])?;
        }
        self.inboxes.push(inbox.into());
        Ok(())
    }

    /// Releases the locks, and asks a live run to collect the new mail. Returns the run's answer, which gives the
    /// reason for each inbox that no agent will read.
    pub async fn finish(self) -> Option<Value> {
        let Self { mailroom, lock, unowned_run, inboxes } = self;
        let was_owned = unowned_run.is_none();
        drop((unowned_run, lock));
        RunDir::notify_daemon(&mailroom.context.project.data_dir);
        let owner = RunOwner::of(mailroom.run.as_ref().filter(|_| was_owned)?)?;
        let request = ControlRequest::SyncInboxes { inboxes };
        tokio::time::timeout(COLLECT_TIMEOUT, ipc::send_control_request(&owner, &request, None))
            .await
            .ok()?
            .ok()?
    }
}

/// Rewrites a run's mail files from its stored events, so that `git clean` loses nothing for good.
async fn restore_files(context: &OpContext, run: &RunDir) -> OpResult<()> {
    if let Some(owner) = RunOwner::of(run) {
        if ipc::send_control_request(
            &owner,
            &ControlRequest::SyncInboxes { inboxes: Vec::new() },
            None,
        )
        .await?
        .is_some()
        {
            return Ok(());
        }
        RunOwner::await_exit(run, COLLECT_TIMEOUT).await;
    }
    let _run_lock = RunLock::acquire(run).await?;
    Journal::open(&context.project.root, run.clone(), Box::new(NullView))?.final_flush(false).await;
    Ok(())
}
