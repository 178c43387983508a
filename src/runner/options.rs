//! What a caller gives to start or resume a run: its options, its limits, and the hooks of a process that hosts it.

use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::watch;

use crate::agents::Agent;
use crate::cluster::Nats;
use crate::event::HaltReason;
use crate::ids::{RunId, TaskId};
use crate::pool::SharedPool;

#[derive(Default)]
pub struct RunOptions {
    pub plan_file: PathBuf,
    pub agents_file: Option<PathBuf>,
    pub vars: Vec<(String, String)>,
    pub id: Option<RunId>,
    /// Starts a new run even if one could be continued.
    pub new: bool,
    pub base: Option<String>,
    pub include_dirty: bool,
    pub sample: Option<usize>,
    pub refresh: bool,
    pub redo: Vec<TaskId>,
    pub remote: Option<String>,
    /// Pauses once the goal has been split.
    pub only_plans: bool,
    pub nats: Option<Nats>,
    pub hooks: Option<Rc<dyn HostHooks>>,
}

#[derive(Default)]
pub struct ResumeOptions {
    pub run: Option<RunId>,
    pub retry: bool,
    pub agents_file: Option<PathBuf>,
    pub remote: Option<String>,
    pub nats: Option<Nats>,
    pub hooks: Option<Rc<dyn HostHooks>>,
}

impl RunOptions {
    /// The options that decide how the plan is read and where the run is kept, as they are typed.
    pub fn flags_to_repeat(&self) -> Vec<String> {
        let vars = self.vars.iter().map(|(name, value)| format!("--var={name}={value}"));
        let agents = self.agents_file.iter().flat_map(std::path::absolute);
        vars.chain(agents.map(|file| format!("--agents={}", file.display())))
            .chain(self.sample.map(|limit| format!("--limit={limit}")))
            .chain(self.remote.iter().map(|remote| format!("--remote={remote}")))
            .collect()
    }
}

/// The limits of one invocation of `run` or `resume`.
#[derive(Clone, Copy)]
pub struct RunLimits {
    pub jobs: usize,
    pub wait_quota: Duration,
    pub stop_after: Option<Duration>,
}

impl RunLimits {
    pub const DEFAULT: Self =
        Self { jobs: 4, wait_quota: Duration::from_secs(300), stop_after: None };
}

/// How a run reaches a process that hosts other runs beside it.
pub trait HostHooks {
    /// The seats that all the hosted runs share.
    fn shared_pool(&self) -> Rc<RefCell<SharedPool>>;
    /// Is set when the host stops. A hosted run watches this in place of the process's signals.
    fn shutdown(&self) -> watch::Receiver<Option<HaltReason>>;
    fn nats(&self) -> Option<Nats>;
    /// The name of the token that the run was started with.
    fn started_by(&self) -> Option<String>;
    /// Notes that the run is hosted. It is called before the run records anything.
    fn register(&self, run: &RunId) -> Result<()>;
    fn on_started(&self, run: &RunId, agents: Vec<Arc<Agent>>);
}
