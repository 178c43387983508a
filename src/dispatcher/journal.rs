//! The path that every event takes: into the store, then to the scheduler, the project's files and the view.
//! The event loop records through it, and so do `runner` and `ops` while they hold the run's lock.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::Instant;

use super::checkpoint::CheckpointWriter;
use super::run_files::{RunFiles, save_checkout_path};
use crate::event::{Event, RunEvent, RunOrigin};
use crate::ids::TaskId;
use crate::progress::TaskMailbox;
use crate::report::{RunView, StatusReport};
use crate::schedule::Schedule;
use crate::store::{EventStore, RunDir};

/// What is still unwritten after this long is written by the run's next owner.
const FINAL_FLUSH_TIMEOUT: Duration = Duration::from_secs(5);

/// A run's event store, together with all that is derived from it.
pub struct Journal {
    dir: RunDir,
    store: EventStore,
    schedule: Schedule,
    checkpoints: CheckpointWriter,
    files: RunFiles,
    view: Box<dyn RunView>,
    /// Whether the run's clock was going when its last owner went, and nothing has been recorded since.
    has_running_clock: bool,
}

impl Journal {
    /// Opens the store and replays it. The caller must hold the run's lock.
    pub fn open(root: &Path, dir: RunDir, mut view: Box<dyn RunView>) -> Result<Self> {
        view.set_run(&dir);
        let store = EventStore::open(&dir)?;
        let (files, schedule) = RunFiles::rebuild(root, &dir.id, &store)?;
        save_checkout_path(root, &dir);
        let has_running_clock = schedule.origin().is_some() && schedule.ending().is_none();
        let checkpoints = CheckpointWriter::default();
        Ok(Self { dir, store, schedule, checkpoints, files, view, has_running_clock })
    }

    pub fn record(&mut self, event: impl Into<Event>) -> Result<()> {
        self.record_all([event.into()])
    }

    /// Records events in one transaction, so that all are stored or none.
    pub fn record_all(&mut self, events: impl IntoIterator<Item = Event>) -> Result<()> {
        let mut events: Vec<_> = events.into_iter().collect();
        let Some(first) = events.first() else { return Ok(()) };
        let is_resume = matches!(first, Event::Run(RunEvent::RunResumed { .. }));
        if std::mem::take(&mut self.has_running_clock) && !is_resume {
            events.insert(0, RunEvent::OwnerChanged.into());
        }
        for record in self.store.append(events).context("cannot record the run's progress")? {
            self.schedule.apply(&record);
            self.checkpoints.write_if_due(&self.store, &self.schedule, record.seq);
            self.files.apply(&record, &self.schedule);
            self.view.show(&record, &self.schedule);
        }
        Ok(())
    }

    pub fn restrict_to_rebase(&mut self) {
        self.schedule.restrict_to_rebase();
    }

    /// Tells the scheduler how long the plan's tasks took in earlier runs.
    pub(super) fn load_durations(&mut self) {
        self.schedule.set_expected_durations(self.dir.load_durations(&self.schedule.plan().name));
    }

    pub(super) fn save_durations(&self) {
        let plan = &self.schedule.plan().name;
        let durations = self.schedule.durations();
        if let Err(error) = self.dir.save_durations(plan, durations) {
            tracing::warn!("cannot store the durations of the tasks: {error}");
        }
    }

    /// The events for what has been appended to an inbox. The caller must record them.
    pub fn read_new_mail(&mut self, inbox: &str) -> Vec<Event> {
        let task = self.schedule.entry(&TaskId::new(inbox));
        let unread = task.map_or(0, |entry| entry.progress.mailbox.unread.len());
        self.files.inboxes.read(inbox, TaskMailbox::MAX_UNREAD.saturating_sub(unread))
    }

    /// The names of the inboxes that these files belong to. `None` stands for every file.
    pub fn inboxes_of_files(&self, files: Option<&HashSet<PathBuf>>) -> Vec<String> {
        self.files.inboxes.members_of_files(files)
    }

    pub fn has_inbox(&self, member: &str) -> bool {
        self.files.inboxes.has(member)
    }

    pub fn add_mail_member(&mut self, member: &str) {
        self.files.inboxes.join(member);
    }

    /// Whether the files lack something that a flush would write: they were removed, or a write failed or was put off.
    pub fn files_are_damaged(&self) -> bool {
        self.files.are_damaged() || self.files.inboxes.is_locked_out()
    }

    pub fn flush_due(&self) -> Option<Instant> {
        self.files.flush_due()
    }

    pub fn flush_if_due(&mut self) {
        if self.flush_due().is_some_and(|due| due <= Instant::now()) {
            self.flush();
        }
    }

    /// Brings the files in the project up to date. They are only a view, so a failure is only logged.
    pub fn flush(&mut self) {
        self.write_files(true);
    }

    /// The last flush before the run's lock is released. No later one can retry, so it waits a while for the
    /// mailroom's lock. Without `is_driven`, a run that has not ended is shown as paused.
    pub async fn final_flush(&mut self, is_driven: bool) {
        let deadline = Instant::now() + FINAL_FLUSH_TIMEOUT;
        self.write_files(is_driven);
        while self.files.inboxes.is_locked_out() && Instant::now() < deadline {
            tokio::time::sleep(Duration::from_millis(10)).await;
            self.files.write_pending();
        }
    }

    fn write_files(&mut self, is_driven: bool) {
        if self.files.are_damaged()
            && let Ok((files, _)) = RunFiles::rebuild(self.files.root(), &self.dir.id, &self.store)
        {
            self.files = files;
        }
        let (schedule, dir) = (&self.schedule, &self.dir);
        self.files.flush(|| StatusReport::of(schedule, dir, is_driven));
        RunDir::notify_daemon(dir.data_dir());
    }

    pub fn status(&self) -> StatusReport {
        StatusReport::of(&self.schedule, &self.dir, true)
    }

    pub fn schedule(&self) -> &Schedule {
        &self.schedule
    }

    pub fn origin(&self) -> &RunOrigin {
        self.schedule.origin().expect("the run has started")
    }

    pub fn root(&self) -> &Path {
        self.files.root()
    }

    pub fn store(&self) -> &EventStore {
        &self.store
    }

    pub fn dir(&self) -> &RunDir {
        &self.dir
    }

    pub fn view(&mut self) -> &mut dyn RunView {
        &mut *self.view
    }
}
