//! Writes a run's files under `.orchestrate/` for the journal: `state.json`, the manifest and the inboxes.
//!
//! They follow from the events alone, so whatever is missing after a crash or a `git clean` is
//! written again, exactly once.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use tokio::time::Instant;

use super::inbox_sync::InboxSync;
use crate::event::{Event, EventRecord, Message, RunEvent, SeatPurpose, TaskEvent};
use crate::ids::{ORCHESTRATOR, RunId, short_hash};
use crate::mail::{MailDir, MailManifest};
use crate::report::StatusReport;
use crate::schedule::{Schedule, TaskEntry};
use crate::store::{EventStore, RunDir, RunOwner, replace_file, replace_file_with};
use crate::text;

/// The file in the run's store folder that holds the root of the checkout in which its latest owner ran.
const CHECKOUT_FILE: &str = "checkout";
const MAX_PARTS_LISTED: usize = 100;
const MIN_FLUSH_INTERVAL: Duration = Duration::from_millis(50);

pub struct RunFiles {
    root: PathBuf,
    run: RunId,
    pub inboxes: InboxSync,
    /// While the record is replayed, the manifest waits for the tasks that are yet to come.
    is_replaying: bool,
    is_stale: bool,
    has_failed: bool,
    next_flush: Instant,
}

pub fn run_files_dir(root: &Path, run: &RunId) -> PathBuf {
    root.join(".orchestrate/runs").join(run.as_str())
}

/// The folder of a run's mail. Every worktree of a repository sees its runs, but a live run reads its mail only in
/// the checkout of its owner.
pub fn run_mail_dir(root: &Path, dir: &RunDir) -> PathBuf {
    let saved = RunOwner::of(dir).and_then(|_| std::fs::read(dir.path.join(CHECKOUT_FILE)).ok());
    run_files_dir(saved.as_ref().map_or(root, |path| OsStr::from_bytes(path).as_ref()), &dir.id)
}

pub fn save_checkout_path(root: &Path, dir: &RunDir) {
    let _ = replace_file(&dir.path.join(CHECKOUT_FILE), root.as_os_str().as_bytes());
}

impl RunFiles {
    /// Replays the store, and writes every message that is missing.
    pub fn rebuild(root: &Path, run: &RunId, store: &EventStore) -> Result<(Self, Schedule)> {
        let mut files = Self {
            root: root.into(),
            run: run.clone(),
            inboxes: InboxSync::new(MailDir { dir: run_files_dir(root, run) }),
            is_replaying: true,
            is_stale: false,
            has_failed: false,
            next_flush: Instant::now(),
        };
        let mut schedule = Schedule::default();
        store.replay(|record| {
            schedule.apply(&record);
            files.apply(&record, &schedule);
        })?;
        files.is_replaying = false;
        if !schedule.plan().tasks.is_empty() {
            let written = files.write_manifest(&schedule);
            files.note_failure(written);
        }
        Ok((files, schedule))
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn are_damaged(&self) -> bool {
        // A manifest that waits for the lock is not lost.
        self.has_failed
            || !(self.inboxes.is_locked_out() || self.inboxes.mail_dir.manifest_file().exists())
    }

    /// Writes the manifest and the messages that follow from an event. `schedule` has applied `record` already.
    pub fn apply(&mut self, record: &EventRecord, schedule: &Schedule) {
        self.is_stale = true;
        let written = match &record.event {
            Event::Run(RunEvent::PlanLoaded { .. } | RunEvent::TaskAdded { .. })
            | Event::Task { event: TaskEvent::TaskSplit { .. }, .. } => {
                self.write_manifest(schedule)
            }
            Event::Run(RunEvent::MailPosted { inbox, message, .. }) => {
                self.inboxes.join(inbox);
                self.inboxes.write(inbox, message)
            }
            Event::Run(_) => Ok(()),
            Event::Task { task, event } => schedule
                .entry(task)
                .map_or(Ok(()), |entry| self.write_messages_for(record, entry, event, schedule)),
        };
        self.note_failure(written);
    }

    pub fn flush_due(&self) -> Option<Instant> {
        (self.is_stale || self.inboxes.is_locked_out()).then_some(self.next_flush)
    }

    pub fn flush(&mut self, status: impl FnOnce() -> StatusReport) {
        let started = Instant::now();
        let path = self.inboxes.mail_dir.dir.join("state.json");
        let written = replace_file_with(&path, |file| Ok(serde_json::to_writer(file, &status())?));
        let elapsed = started.elapsed();
        let written = written.and_then(|()| self.inboxes.write_pending());
        self.note_failure(written);
        // Time that was spent waiting for the lock must not put off the retry.
        let elapsed = if self.inboxes.is_locked_out() { elapsed } else { started.elapsed() };
        self.is_stale = false;
        // However large the plan, these files take a small share of our time.
        let interval = if self.has_failed { Duration::from_secs(10) } else { MIN_FLUSH_INTERVAL };
        self.next_flush = Instant::now() + interval.max(elapsed * 50);
    }

    pub fn write_pending(&mut self) {
        let written = self.inboxes.write_pending();
        self.note_failure(written);
    }

    /// Remembers that a write has failed, so that the files are rebuilt later. Only the first failure is logged.
    fn note_failure(&mut self, written: io::Result<()>) {
        if let Err(error) = written
            && !std::mem::replace(&mut self.has_failed, true)
        {
            tracing::warn!("cannot write in {}: {error}", self.inboxes.mail_dir.dir.display());
        }
    }

    fn write_manifest(&mut self, schedule: &Schedule) -> io::Result<()> {
        MailDir::create_for_project(&self.root)?;
        let tasks = schedule.entries().filter(|entry| entry.task.parent_race().is_none());
        let members: Vec<_> = tasks.map(|entry| entry.task.id.to_string()).collect();
        if self.is_replaying {
            members.iter().for_each(|task| self.inboxes.track(task));
            return self.inboxes.mail_dir.create_inboxes_dir();
        }
        let task_id = self.run.to_string();
        let name = schedule.plan().name.clone();
        self.inboxes.set_manifest(MailManifest { task_id, name, members })
    }

    /// Writes the assignment, handoff or report that a task's event stands for, and marks delivered mail as read.
    fn write_messages_for(
        &mut self,
        record: &EventRecord,
        entry: &TaskEntry,
        event: &TaskEvent,
        schedule: &Schedule,
    ) -> io::Result<()> {
        let (task, id) = (&entry.task, entry.task.public_id().as_str());
        let (outcome, body) = match event {
            TaskEvent::TurnStarted { .. } => {
                self.inboxes.mark_derived_read(id);
                return Ok(());
            }
            TaskEvent::MailDelivered { ids, .. } => {
                self.inboxes.mark_read(id, ids.clone());
                return Ok(());
            }
            _ if task.parent_race().is_some() => return Ok(()),
            TaskEvent::TaskStarted { duty: SeatPurpose::Work | SeatPurpose::Plan, .. }
            | TaskEvent::RaceStarted => {
                // A need may have landed before this task was in the graph.
                for need in task.spec.needs.iter().filter_map(|need| schedule.entry(need)) {
                    self.write_handoff(record, need, id, schedule)?;
                }
                let message =
                    self.message(record, "task_assign", ORCHESTRATOR, id, &task.spec.hash());
                return self.write_message(Message {
                    subject: task.commit_subject(),
                    body: task.spec.action.text().into(),
                    ..message
                });
            }
            TaskEvent::TaskKept | TaskEvent::TaskLanded { .. } => {
                let is_own_part = |dependant: &TaskEntry| {
                    dependant.parts.as_ref().is_some_and(|parts| parts.contains(&task.id))
                };
                for dependant in schedule
                    .dependants(&task.id)
                    .filter(|it| it.task.for_each.is_none() && !is_own_part(it))
                {
                    self.write_handoff(record, entry, dependant.task.id.as_str(), schedule)?;
                }
                if matches!(event, TaskEvent::TaskKept) {
                    return Ok(());
                }
                ("done", receipts_of(entry, schedule))
            }
            TaskEvent::TaskFailed { failure } => ("failed", failure.to_string()),
            TaskEvent::TaskBlocked { question } => ("blocked", question.clone()),
            TaskEvent::TaskCancelled if entry.progress.attempts > 0 => ("cancelled", String::new()),
            _ => return Ok(()),
        };
        let (artifacts, about) = match outcome {
            "done" => (
                artifacts_of(entry, schedule),
                format!("{}{:?}", task.spec.hash(), entry.progress.commits.last()),
            ),
            _ => (Vec::new(), record.seq.to_string()),
        };
        let message = self.message(record, "task_report", id, ORCHESTRATOR, &about);
        self.write_message(Message {
            subject: format!("{id}: {outcome}"),
            body,
            artifacts,
            ..message
        })
    }

    fn write_handoff(
        &mut self,
        record: &EventRecord,
        from: &TaskEntry,
        to: &str,
        schedule: &Schedule,
    ) -> io::Result<()> {
        let message =
            self.message(record, "handoff", from.task.id.as_str(), to, &from.task.spec.hash());
        if self.inboxes.contains(to, &message) {
            return Ok(());
        }
        let body = receipts_of(from, schedule);
        let artifacts = artifacts_of(from, schedule);
        self.write_message(Message {
            subject: from.task.commit_subject(),
            body,
            artifacts,
            ..message
        })
    }

    /// Builds a derived message. Two with the same type, sender, recipient and `about` are written only once.
    fn message(
        &self,
        record: &EventRecord,
        r#type: &str,
        from: &str,
        to: &str,
        about: &str,
    ) -> Message {
        let suffix =
            &short_hash([self.run.as_str(), r#type, from, to, about].join("\0").as_bytes())[..6];
        let message =
            Message { task_id: self.run.to_string(), ..Message::new(r#type, from, to, "", "") };
        message.stamped(record.at, suffix).with_field("derived", suffix)
    }

    fn write_message(&mut self, message: Message) -> io::Result<()> {
        self.inboxes.write(&message.to, &message)
    }
}

/// A task's receipt, or a digest of its parts' receipts.
fn receipts_of(entry: &TaskEntry, schedule: &Schedule) -> String {
    let Some(parts) = &entry.parts else {
        return entry.progress.receipt.as_ref().map(ToString::to_string).unwrap_or_default();
    };
    let line = |part: &TaskEntry| {
        let summary = part.progress.receipt.as_ref().map_or("", |receipt| &receipt.summary);
        format!("\n- {}", text::one_line(&format!("{}: {summary}", part.task.id), 200))
    };
    let lines: String =
        schedule.parts_or_self(&entry.task.id).take(MAX_PARTS_LISTED).map(line).collect();
    format!("Done in {}.{lines}", text::count_noun(parts.len(), "part"))
}

fn artifacts_of(entry: &TaskEntry, schedule: &Schedule) -> Vec<String> {
    let own = entry.task.spec.outputs.iter().filter(|_| entry.task.is_goal());
    own.chain(schedule.parts_or_self(&entry.task.id).flat_map(|part| &part.task.spec.outputs))
        .take(10 * MAX_PARTS_LISTED)
        .cloned()
        .collect()
}
