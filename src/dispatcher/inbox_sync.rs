//! Keeps a run's inbox files and its events in step: each gains the messages that only the other has, exactly once.
//! `run_files` writes through it, and the journal reads new mail through it.
//!
//! This runs on the event loop's thread, which the daemon's runs share. So a write that needs the mailroom's lock does
//! not wait long for it: the write stays pending, and the next flush tries again.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::event::{Event, Message, MessageAuthority, RunEvent};
use crate::ids::{ORCHESTRATOR, SHARED_INBOXES, USER};
use crate::mail::{InboxCursor, MailDir, MailLock, MailManifest};

/// How many messages are recorded in one step.
const MAX_BATCH_MESSAGES: usize = 100;

/// How long a write first waits for the mailroom's lock, which a healthy writer holds for less. A retry does not wait.
const MAILROOM_LOCK_WAIT: Duration = Duration::from_millis(50);
/// How long an append waits for another tool that has locked the inbox's file.
const INBOX_LOCK_WAIT: Duration = Duration::from_millis(5);

pub struct InboxSync {
    pub mail_dir: MailDir,
    /// The member that each inbox file belongs to, by file name. Other files are not read.
    members: HashMap<PathBuf, String>,
    /// The members that are not tasks.
    joined: Vec<String>,
    /// The [`Message::dedup_key`] of every message that is recorded as an event, or derived from one.
    known: HashSet<String>,
    cursors: HashMap<String, InboxCursor>,
    /// For each inbox, the messages that it held when it was first read, as a map from identity to id. `None` if the
    /// mail folder did not exist.
    on_disk: Option<HashMap<String, HashMap<String, String>>>,
    /// For each member, the derived messages that count as read once its next prompt is sent.
    unread: HashMap<String, Vec<String>>,
    /// The read marks that have yet to be written.
    newly_read: BTreeMap<String, Vec<String>>,
    /// The manifest that has yet to be written. It lists only the tasks.
    pending_manifest: Option<MailManifest>,
    /// Whether the pending writes wait for a lock that another process holds.
    is_locked_out: bool,
}

impl InboxSync {
    pub fn new(mail_dir: MailDir) -> Self {
        let mut inboxes = Self {
            on_disk: mail_dir.dir.exists().then(HashMap::new),
            mail_dir,
            members: HashMap::new(),
            joined: Vec::new(),
            known: HashSet::new(),
            cursors: HashMap::new(),
            unread: HashMap::new(),
            newly_read: BTreeMap::new(),
            pending_manifest: None,
            is_locked_out: false,
        };
        [ORCHESTRATOR, USER].into_iter().chain(SHARED_INBOXES).for_each(|name| inboxes.track(name));
        inboxes
    }

    /// Starts to read a member's inbox.
    pub fn track(&mut self, member: &str) {
        self.members.insert(self.file_of(member), member.into());
    }

    /// Adds a member that is not a task, unless it is known already.
    pub fn join(&mut self, member: &str) {
        if !self.has(member) {
            self.joined.push(member.into());
            self.track(member);
        }
    }

    pub fn has(&self, member: &str) -> bool {
        self.members.contains_key(&self.file_of(member))
    }

    /// The members whose files these are. `None` stands for every file.
    pub fn members_of_files(&self, files: Option<&HashSet<PathBuf>>) -> Vec<String> {
        let listed = || {
            let entries =
                std::fs::read_dir(self.mail_dir.inboxes_dir()).into_iter().flatten().flatten();
            entries.map(|entry| entry.file_name().into()).collect()
        };
        let files = files.cloned().unwrap_or_else(listed);
        files.iter().filter_map(|file| self.members.get(file).cloned()).collect()
    }

    /// Writes the manifest now, or in a later [`Self::write_pending`] if the mailroom is locked.
    pub fn set_manifest(&mut self, manifest: MailManifest) -> io::Result<()> {
        manifest.members.iter().for_each(|task| self.track(task));
        self.pending_manifest = Some(manifest);
        self.write_pending()
    }

    pub fn is_locked_out(&self) -> bool {
        self.is_locked_out
    }

    /// Writes the manifest and the read marks that are pending, unless another process holds the mailroom's lock.
    pub fn write_pending(&mut self) -> io::Result<()> {
        if self.pending_manifest.is_none() && self.newly_read.is_empty() {
            return Ok(());
        }
        let is_retry = std::mem::take(&mut self.is_locked_out);
        let wait = if is_retry { Duration::ZERO } else { MAILROOM_LOCK_WAIT };
        let Some(lock) = self.mail_dir.try_lock_for(wait)? else {
            self.is_locked_out = true;
            return Ok(());
        };
        if let Some(manifest) = self.pending_manifest.take() {
            self.write_manifest(manifest, &lock)?;
        }
        match std::mem::take(&mut self.newly_read) {
            read if read.is_empty() => Ok(()),
            read => self.mail_dir.write_marks(read, &lock),
        }
    }

    /// Keeps the members that others have added to the manifest on disk.
    fn write_manifest(&mut self, mut manifest: MailManifest, lock: &MailLock) -> io::Result<()> {
        for member in self.mail_dir.manifest().unwrap_or_default().members {
            self.join(&member);
        }
        manifest.members.splice(0..0, [ORCHESTRATOR, USER].map(String::from));
        let listed: HashSet<_> = manifest.members.iter().collect();
        self.joined.retain(|member| !listed.contains(member));
        manifest.members.extend(self.joined.iter().cloned());
        self.mail_dir.write_manifest(&manifest, lock)
    }

    pub fn contains(&self, inbox: &str, message: &Message) -> bool {
        self.known.contains(&message.dedup_key(inbox))
    }

    /// Appends a recorded or derived message to an inbox, unless the file has it already.
    pub fn write(&mut self, inbox: &str, message: &Message) -> io::Result<()> {
        let identity = message.dedup_key(inbox);
        if !self.known.insert(identity.clone()) {
            return Ok(());
        }
        let existing = self.on_disk.as_mut().and_then(|on_disk| {
            let ids = on_disk.entry(inbox.into()).or_insert_with(|| {
                let mut ids = HashMap::new();
                let _ = self
                    .mail_dir
                    .read(inbox, |existing| _ = ids.insert(existing.dedup_key(inbox), existing.id));
                ids
            });
            ids.remove(&identity)
        });
        if message.is_derived() && inbox != ORCHESTRATOR {
            let id = existing.clone().unwrap_or(message.id.clone());
            self.unread.entry(inbox.into()).or_default().push(id);
        }
        if existing.is_some() {
            Ok(())
        } else {
            self.mail_dir.append(inbox, message, INBOX_LOCK_WAIT)
        }
    }

    /// Returns an event for each new message, at most `limit` of them, and a warning for each bad line.
    pub fn read(&mut self, inbox: &str, limit: usize) -> Vec<Event> {
        let mut events = Vec::new();
        let from = self.cursors.remove(inbox).unwrap_or_default();
        let mut bad_lines = Vec::new();
        let reached = self.mail_dir.scan(inbox, &from, |line| {
            if events.len() >= limit.min(MAX_BATCH_MESSAGES) {
                return ControlFlow::Break(());
            }
            for message in line.messages.into_iter().filter(|message| !message.is_derived()) {
                if self.known.insert(message.dedup_key(inbox)) {
                    let (inbox, message) = (inbox.into(), Arc::new(message));
                    events.push(
                        RunEvent::MailPosted { inbox, message, voice: MessageAuthority::Mail }
                            .into(),
                    );
                }
            }
            bad_lines
                .extend(line.bad_line.filter(|_| bad_lines.len() < 10).map(|it| (line.start, it)));
            ControlFlow::Continue(())
        });
        let reached = reached.inspect_err(|error| tracing::warn!("{error}")).unwrap_or(from);
        // A line that is still being written is not reported as bad.
        bad_lines.retain(|(start, _)| *start < reached.offset);
        events.extend(bad_lines.into_iter().map(|(_, fault)| Event::warning(fault.to_string())));
        self.cursors.insert(inbox.into(), reached);
        events
    }

    pub fn mark_read(&mut self, member: &str, ids: Vec<String>) {
        if !ids.is_empty() {
            self.newly_read.entry(member.into()).or_default().extend(ids);
        }
    }

    pub fn mark_derived_read(&mut self, member: &str) {
        let ids = self.unread.remove(member).unwrap_or_default();
        self.mark_read(member, ids);
    }

    fn file_of(&self, member: &str) -> PathBuf {
        self.mail_dir.inbox_file(member).file_name().unwrap_or_default().into()
    }
}
