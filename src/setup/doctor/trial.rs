//! A trial: a real run of one agent in a throwaway repository, under the user's own settings for it.

use std::cell::RefCell;
use std::num::NonZeroUsize;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use tempfile::TempDir;
use tokio::sync::oneshot;

use crate::agents::{Agent, AgentRegistry};
use crate::daemon::{RunLimits, StartRun};
use crate::event::{Event, EventRecord, Failure, FailureKind, TaskEvent};
use crate::git::Repo;
use crate::ids::Oid;
use crate::job_channel::{PermissionAnswer, PermissionQuestion};
use crate::project::{Project, remove_abandoned_caches, toml_string};
use crate::report::{RunView, StatusReport, TaskState};
use crate::runner::{self, Invocation};
use crate::schedule::Schedule;

pub struct Trial {
    folder: TempDir,
}

pub struct TrialOutcome {
    pub repo: Repo,
    pub status: StatusReport,
    /// The number of the signal that interrupted the run.
    pub signal: Option<u8>,
    pub seen: SeenEvents,
}

/// What a trial's events showed. With several tasks, each field but `denials` is of the latest.
#[derive(Default)]
pub struct SeenEvents {
    pub failure: Option<Failure>,
    pub reply: String,
    pub denials: Vec<Denial>,
    /// The commit that holds the worktree's files, as the turn left them.
    pub work: Option<Oid>,
}

pub struct Denial {
    pub kind: String,
    pub subject: String,
    pub reason: String,
}

pub enum TrialEnd {
    Passed,
    /// Holds the fault and its remedy.
    Failed(String),
    Interrupted {
        signal: u8,
    },
}

impl Trial {
    pub fn new() -> Result<Self> {
        Ok(Self { folder: tempfile::tempdir()? })
    }

    /// The folder around the repository.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Runs each of `tasks` once, in a repository of `files`. Where the rules would ask the user, it allows the
    /// commands and paths in `approved`, and denies all else.
    pub async fn run(
        &self,
        agent: &Agent,
        agents: &AgentRegistry,
        files: &[(&str, &str)],
        tasks: &str,
        approved: &[&'static str],
    ) -> Result<TrialOutcome> {
        let root = self.folder().join("project");
        fs_err::create_dir(&root)?;
        for (name, contents) in files {
            fs_err::write(root.join(name), contents)?;
        }
        let repo = Repo::create(&root, "Start\n").await?;
        let plan = self.folder().join("plan.toml");
        let name = toml_string(agent.name.as_str());
        let defaults = format!("[defaults]\nagent = {name}\nretries = 0\ntimeout = '5m'");
        fs_err::write(&plan, format!("name = 'doctor'\n{defaults}\n{tasks}"))?;
        let options = StartRun {
            plan: Some(plan),
            agents_file: agents.file.as_ref().map(|(file, _)| file.clone()),
            limits: RunLimits {
                check_jobs: None,
                jobs: NonZeroUsize::new(2),
                wait_quota: Duration::ZERO,
                stop_after: None,
            },
            ..StartRun::default()
        };
        let seen = Rc::<RefCell<SeenEvents>>::default();
        let view = TrialView { seen: seen.clone(), approved: approved.into() };
        let ended =
            runner::run(&Project::open(&root).await?, &options, Invocation::local(view)).await?;
        Ok(TrialOutcome { repo, status: ended.status, signal: ended.signal, seen: seen.take() })
    }

    /// Removes the repository, and the caches and sessions that its run has made.
    pub fn remove(self) -> Result<()> {
        drop(self.folder);
        remove_abandoned_caches()?;
        Ok(())
    }
}

impl TrialOutcome {
    /// Why the agent did not finish its turn, and the remedy. To reply that it is blocked is to finish.
    pub fn turn_fault(&self) -> Option<String> {
        let Self { status, seen, .. } = self;
        if status.count(TaskState::Done) + status.count(TaskState::Blocked) == status.tasks.len() {
            return None;
        }
        let reason_of_run = || status.reason.clone().unwrap_or("its task did not end".into());
        let Some(failure) = &seen.failure else { return Some(reason_of_run()) };
        let hint = match failure.kind {
            // The run's reason says how to log in to this agent.
            FailureKind::Login => return Some(reason_of_run()),
            FailureKind::Quota => {
                "it has hit a rate limit or its quota; wait, or check your plan and your credit with its vendor"
            }
            FailureKind::Overload => {
                "its service is failing or out of reach; try again later, and check your proxy and its `hosts`"
            }
            FailureKind::Timeout => {
                "if it is only slow to start, raise its `start_timeout`; \
                 otherwise start it yourself, to see what it waits for"
            }
            FailureKind::Crash | FailureKind::Agent => {
                "check its `command`, `args` and `model` in agents.toml, and that it works when you start it yourself"
            }
            // The message of any other kind says what to change.
            _ => return Some(failure.to_string()),
        };
        Some(format!("{failure}\nhint: {hint}"))
    }
}

impl TrialEnd {
    pub fn new(signal: Option<u8>, fault: Option<String>) -> Self {
        match (signal, fault) {
            (Some(signal), _) => Self::Interrupted { signal },
            (None, Some(fault)) => Self::Failed(fault),
            (None, None) => Self::Passed,
        }
    }
}

/// Shows nothing. It notes the events, and answers in the user's place.
struct TrialView {
    seen: Rc<RefCell<SeenEvents>>,
    approved: Vec<&'static str>,
}

impl RunView for TrialView {
    fn show(&mut self, record: &EventRecord, _: &Schedule) {
        let Event::Task { event, .. } = &record.event else { return };
        let mut seen = self.seen.borrow_mut();
        match event.clone() {
            TaskEvent::TaskInterrupted { failure: Some(failure) }
            | TaskEvent::TaskFailed { failure } => seen.failure = Some(failure),
            TaskEvent::TurnEnded { reply } => seen.reply = reply,
            TaskEvent::PermissionDecided { allowed: false, kind, subject, reason } => {
                seen.denials.push(Denial { kind, subject, reason })
            }
            TaskEvent::WorkSaved(work) => seen.work = Some(work.commit),
            _ => {}
        }
    }

    fn has_person(&self) -> bool {
        true
    }

    fn ask(&mut self, question: PermissionQuestion, answer: oneshot::Sender<PermissionAnswer>) {
        let _ = answer.send(match self.approved.contains(&question.subject.as_str()) {
            true => PermissionAnswer::Allow,
            false => PermissionAnswer::NobodyAttached,
        });
    }
}
