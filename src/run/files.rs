//! A run's files under `.orchestrate/`: `state.json`, the manifest and the inboxes.
//!
//! They follow from the events alone, so whatever is missing after a crash or a `git clean` is
//! written again, exactly once.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use tokio::time::Instant;

use crate::event::{Event, Record, RunEvent, RunId, TaskEvent};
use crate::mail::{Mailroom, Message, MessageType, ORCHESTRATOR, ReadMarks, USER};
use crate::report::Status;
use crate::schedule::{Entry, Schedule};
use crate::store::{Store, create_private_dir, replace_file};

const SHORTEST_FLUSH_INTERVAL: Duration = Duration::from_millis(50);

pub struct Files {
    root: PathBuf,
    run: RunId,
    mailroom: Mailroom,
    /// What must go out only once, by type, sender, recipient and the spec that it is about.
    sent: HashSet<(MessageType, String, String, String)>,
    unread: HashMap<String, Vec<String>>,
    read: ReadMarks,
    /// While rebuilding: the ids that each inbox holds already.
    present: Option<HashMap<String, HashSet<String>>>,
    is_stale: bool,
    has_failed: bool,
    next_flush: Instant,
}

pub fn project_folder(root: &Path, run: &RunId) -> PathBuf {
    root.join(".orchestrate/runs").join(run.as_str())
}

impl Files {
    /// Replays the store, and writes every message that is missing.
    pub fn rebuild(root: &Path, run: &RunId, store: &Store) -> Result<(Self, Schedule)> {
        let mut files = Self {
            root: root.into(),
            run: run.clone(),
            mailroom: Mailroom { dir: project_folder(root, run) },
            sent: HashSet::new(),
            unread: HashMap::new(),
            read: ReadMarks::new(),
            present: Some(HashMap::new()),
            is_stale: false,
            has_failed: false,
            next_flush: Instant::now(),
        };
        let mut schedule = Schedule::default();
        store.replay(|record| {
            schedule.apply(&record);
            files.follow(&record, &schedule);
        })?;
        files.present = None;
        Ok((files, schedule))
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn are_damaged(&self) -> bool {
        self.has_failed || !self.mailroom.manifest().exists()
    }

    /// `schedule` has taken in `record`.
    pub fn follow(&mut self, record: &Record, schedule: &Schedule) {
        self.is_stale = true;
        let written = match &record.event {
            Event::Run(RunEvent::PlanLoaded { .. }) => self.write_manifest(schedule),
            Event::Run(_) => Ok(()),
            Event::Task { task, event } => schedule
                .entry(task)
                .map_or(Ok(()), |entry| self.post_for(record, entry, event, schedule)),
        };
        self.note(written);
    }

    pub fn flush_due(&self) -> Option<Instant> {
        self.is_stale.then_some(self.next_flush)
    }

    pub fn flush(&mut self, status: impl FnOnce() -> Status) {
        let started = Instant::now();
        let state = serde_json::to_vec(&status()).expect("a status is plain data");
        let written = replace_file(&self.mailroom.dir.join("state.json"), &state);
        self.note(written.and_then(|()| self.mailroom.write_read_marks(&self.read)));
        self.is_stale = false;
        // However large the plan, these files take a small share of our time.
        let interval =
            if self.has_failed { Duration::from_secs(10) } else { SHORTEST_FLUSH_INTERVAL };
        self.next_flush = Instant::now() + interval.max(started.elapsed() * 50);
    }

    fn note(&mut self, written: io::Result<()>) {
        if let Err(error) = written
            && !std::mem::replace(&mut self.has_failed, true)
        {
            tracing::warn!("cannot write in {}: {error}", self.mailroom.dir.display());
        }
    }

    fn write_manifest(&self, schedule: &Schedule) -> io::Result<()> {
        let ours = self.root.join(".orchestrate");
        create_private_dir(&ours)?;
        if !ours.join(".gitignore").metadata().is_ok_and(|file| file.len() > 0) {
            std::fs::write(ours.join(".gitignore"), "*\n")?;
        }
        let tasks = schedule.entries().map(|entry| entry.task.id.as_str());
        self.mailroom.write_manifest(
            self.run.as_str(),
            &schedule.plan().name,
            [ORCHESTRATOR, USER].into_iter().chain(tasks),
        )
    }

    fn post_for(
        &mut self,
        record: &Record,
        entry: &Entry,
        event: &TaskEvent,
        schedule: &Schedule,
    ) -> io::Result<()> {
        let (task, id) = (&entry.task, entry.task.id.as_str());
        let (outcome, body) = match event {
            TaskEvent::TaskStarted { .. } => {
                // A need that an edit of the plan added may have landed long ago.
                for need in task.needs.iter().filter_map(|need| schedule.entry(need)) {
                    self.hand_off(record, need, id)?;
                }
                if !self.sent.insert((
                    MessageType::TaskAssign,
                    String::new(),
                    id.into(),
                    task.spec(),
                )) {
                    return Ok(());
                }
                let message = self.message(record, MessageType::TaskAssign, ORCHESTRATOR, id);
                return self.post(Message {
                    subject: task.subject(),
                    body: task.action.text().into(),
                    ..message
                });
            }
            TaskEvent::TurnStarted { .. } => {
                // The brief carries what is in the inbox.
                let delivered = self.unread.remove(id).unwrap_or_default();
                self.read.entry(id.into()).or_default().extend(delivered);
                return Ok(());
            }
            TaskEvent::TaskLanded { .. } => {
                for dependant in schedule.dependants(&task.id) {
                    self.hand_off(record, entry, dependant.task.id.as_str())?;
                }
                ("done", receipt_of(entry))
            }
            TaskEvent::TaskFailed { failure } => ("failed", failure.to_string()),
            TaskEvent::TaskBlocked { question } => ("blocked", question.clone()),
            TaskEvent::TaskCancelled if entry.progress.attempts > 0 => ("cancelled", String::new()),
            _ => return Ok(()),
        };
        let artifacts = if outcome == "done" { task.outputs.clone() } else { Vec::new() };
        let message = self.message(record, MessageType::TaskReport, id, ORCHESTRATOR);
        self.post(Message { subject: format!("{id}: {outcome}"), body, artifacts, ..message })
    }

    fn hand_off(&mut self, record: &Record, from: &Entry, to: &str) -> io::Result<()> {
        let task = &from.task;
        if !self.sent.insert((MessageType::Handoff, task.id.to_string(), to.into(), task.spec())) {
            return Ok(());
        }
        let message = self.message(record, MessageType::Handoff, task.id.as_str(), to);
        self.post(Message {
            subject: task.subject(),
            body: receipt_of(from),
            artifacts: task.outputs.clone(),
            ..message
        })
    }

    fn message(&self, record: &Record, r#type: MessageType, from: &str, to: &str) -> Message {
        Message {
            id: Message::id_for(record.at, &format!("{}\n{}\n{from}\n{to}", self.run, record.seq)),
            from: from.into(),
            to: to.into(),
            r#type,
            priority: "P1",
            subject: String::new(),
            body: String::new(),
            task_id: self.run.to_string(),
            artifacts: Vec::new(),
            created_at: Message::timestamp(record.at),
        }
    }

    fn post(&mut self, message: Message) -> io::Result<()> {
        if message.to != ORCHESTRATOR {
            self.unread.entry(message.to.clone()).or_default().push(message.id.clone());
        }
        let is_present = self.present.as_mut().is_some_and(|present| {
            present
                .entry(message.to.clone())
                .or_insert_with(|| self.mailroom.ids_in(&message.to))
                .contains(&message.id)
        });
        if is_present { Ok(()) } else { self.mailroom.append(&message) }
    }
}

fn receipt_of(entry: &Entry) -> String {
    entry.progress.receipt.as_ref().map(ToString::to_string).unwrap_or_default()
}
