//! Drives one run: records each event, and executes the scheduler's commands. `runner` creates the [`Dispatcher`].
//! `ops` uses the [`Journal`] and [`ControlRequest`] directly to change a run that has no live owner.

mod assignment;
mod branch_names;
mod checkpoint;
mod closed_branches;
mod control_handler;
mod control_request;
mod delivery_hooks;
mod early_checks;
mod event_loop;
mod feedback;
mod hook_command;
mod host_learning;
mod inbox_sync;
mod jobs;
mod journal;
mod live_activity;
mod mail;
mod new_round;
mod new_tasks;
mod no_agent_available;
mod notifications;
mod permission_requests;
mod picked_commits;
mod queued_tasks;
mod rebase_plan;
mod recovery;
mod remote_pusher;
mod rewritten_history;
mod run_files;
mod spare_seats;
mod splits;
mod staging_branches;
mod task_identity;
mod terminal_prompts;
mod workers;

use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::Instant;

pub use assignment::{build_assignment, build_question};
pub use checkpoint::replay;
pub use closed_branches::close_finished_branches;
pub use control_request::{ControlRequest, PERSON_AS_REVIEWER, find_task};
pub use delivery_hooks::run_on_finish;
use early_checks::EarlyChecks;
use jobs::JobResult;
pub use journal::Journal;
pub use live_activity::LiveActivity;
pub use new_round::{move_base, start_next_round};
pub use notifications::announce_pause;
use permission_requests::PendingPermission;
pub use queued_tasks::task_from_queue_item;
pub use rebase_plan::plan_rebase;
pub use recovery::{adopt_landings, remove_worktrees, restore_branch, save_interrupted_work};
use remote_pusher::RemotePusher;
pub use remote_pusher::push_branches;
pub use run_files::{run_files_dir, run_mail_dir};
use spare_seats::SparePreparation;
pub use staging_branches::{abandon_rebase, have_branches_moved, start_rebase};
pub use task_identity::TaskIdentity;
pub use workers::RunWorkers;

use crate::agents::{AgentRegistry, Permissions};
use crate::checks::Baselines;
use crate::event::{HaltReason, SeatPurpose, TaskEvent};
use crate::git::BranchCommit;
use crate::ids::{AgentName, RequestId, TaskId};
use crate::job_channel::{JobReport, Reporter, StopLevel, StopSignal};
use crate::merge_queue::MergeQueue;
use crate::plan::BranchClaims;
use crate::pool::Pool;
use crate::process::awake_clock;
use crate::progress::TaskMailbox;
use crate::secrets::Secrets;
use crate::store::GitRemote;

/// How often a run with a time budget records a heartbeat. A kill can hide at most this much of the time used.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(30);

/// How long a free seat is kept for a task that a landing is about to make ready. A landing with no check to run is quicker.
const SEAT_HOLD: Duration = Duration::from_millis(250);

/// The settings of one invocation. They are not stored with the run.
pub struct DispatcherSettings {
    pub agents: Arc<AgentRegistry>,
    pub permissions: Arc<Permissions>,
    pub secrets: Secrets,
    pub wait_quota: Duration,
    /// When to pause, and the limit as the user gave it.
    pub stop_at: Option<(Instant, Duration)>,
    /// The commits that the run's branches had at the start.
    pub history: Vec<BranchCommit>,
    /// Tasks to do again, as soon as they are in the graph.
    pub redo: Vec<TaskId>,
    pub remote: Option<Rc<GitRemote>>,
    pub workers: Option<Rc<RunWorkers>>,
    /// Whether to pause once a goal has been split.
    pub is_plan_only: bool,
    /// Changes with every event and activity, so that other processes can follow the run.
    pub live_activity: watch::Sender<LiveActivity>,
}

/// What `runner`, `ipc` or a terminal prompt sends to a live run's event loop.
pub enum DispatcherMessage {
    Halt(HaltReason),
    /// A control request, the name of the token that it was made with, if any, and the channel for the reply.
    Control(ControlRequest, Option<String>, oneshot::Sender<Result<serde_json::Value>>),
    /// Asks which task is in the workspace with this temp folder.
    Identify(PathBuf, oneshot::Sender<Option<TaskIdentity>>),
}

/// The live state of a run: its journal, its pool, and the jobs that are in progress.
pub struct Dispatcher<'a> {
    journal: &'a mut Journal,
    pool: Pool,
    baselines: Rc<Baselines>,
    settings: DispatcherSettings,
    requests: mpsc::Sender<DispatcherMessage>,
    reporter: Reporter,
    reports: mpsc::Receiver<JobReport>,
    jobs: JoinSet<JobResult>,
    /// The jobs that learn the project's hosts. They do not keep the run from ending.
    host_learners: JoinSet<()>,
    /// The tasks that hold a seat.
    seated: HashMap<TaskId, SeatedTask>,
    /// `None` while a job is using the merge queue.
    merge_queue: Option<MergeQueue>,
    early_checks: EarlyChecks,
    spare_seat: SparePreparation,
    /// Stops the jobs that hold no seat.
    stop: (watch::Sender<StopLevel>, StopSignal),
    permissions: Vec<PendingPermission>,
    /// The approvals and reviews that the person at the terminal is being asked about.
    prompts: HashMap<(TaskId, RequestId), AbortHandle>,
    pusher: Rc<RemotePusher>,
    branch_claims: BranchClaims,
    /// Since when the ready tasks have had no available agent.
    no_agent_since: Option<awake_clock::Instant>,
    /// Set for [`SEAT_HOLD`] after a task has passed its checks.
    holds_seat_until: Option<Instant>,
    time_is_up_at: Option<Instant>,
    heartbeat_at: Instant,
}

/// The dispatcher's handle on a task that holds a seat.
struct SeatedTask {
    stop: watch::Sender<StopLevel>,
    mailbox: watch::Sender<TaskMailbox>,
    /// The event that the task is to end with, once it has been told to stop for good.
    cancellation: Option<TaskEvent>,
    agent: Option<AgentName>,
    duty: SeatPurpose,
    /// The temp folder of the task's workspace, by which its processes are identified. `None` on a worker.
    temp: Option<PathBuf>,
}

impl<'a> Dispatcher<'a> {
    pub async fn new(
        journal: &'a mut Journal,
        pool: Pool,
        settings: DispatcherSettings,
        requests: mpsc::Sender<DispatcherMessage>,
    ) -> Result<Self> {
        let (reporter, reports) = Reporter::channel();
        let stop = StopSignal::channel();
        let baselines = Baselines::new(pool.workspace_factory(), Some(reporter.clone()));
        let merge_queue =
            jobs::new_merge_queue(journal, &pool, &settings, baselines.clone(), &reporter, &stop.1)
                .await?;
        let schedule = journal.schedule();
        let time_left =
            schedule.plan().budget.time.map(|limit| limit.saturating_sub(schedule.elapsed()));
        let repo = pool.workspace_factory().repo();
        let branch_claims =
            branch_names::names_in_use(schedule, repo, settings.remote.as_deref()).await?;
        Ok(Self {
            journal,
            branch_claims,
            pool,
            baselines,
            settings,
            requests,
            reporter,
            reports,
            jobs: JoinSet::new(),
            host_learners: JoinSet::new(),
            seated: HashMap::new(),
            early_checks: EarlyChecks::beside(&merge_queue),
            spare_seat: SparePreparation::default(),
            merge_queue: Some(merge_queue),
            stop,
            permissions: Vec::new(),
            prompts: HashMap::new(),
            pusher: Rc::default(),
            no_agent_since: None,
            holds_seat_until: None,
            time_is_up_at: time_left.map(|left| Instant::now() + left),
            heartbeat_at: Instant::now() + HEARTBEAT_INTERVAL,
        })
    }
}
