//! What the seats of one agent share: its definition, its sandbox settings and its health.
//! `attempt` reaches it through its seat, and reports here how each turn went.

use std::cell::{Cell, RefCell, RefMut};
use std::rc::Rc;
use std::sync::Arc;

use tokio::time::Instant;

use super::health::AgentHealth;
use crate::agents::Agent;
use crate::event::Failure;
use crate::ids::TaskId;
use crate::workspace::AgentSandbox;

/// One agent within a run's pool: its definition, sandbox settings and health, which all its seats share.
pub struct AgentPool {
    pub agent: Arc<Agent>,
    pub sandbox: AgentSandbox,
    pub(super) shared: Rc<SharedAgentState>,
}

/// What all the seats of one agent share, in every run.
#[derive(Default)]
pub(super) struct SharedAgentState {
    pub health: RefCell<AgentHealth>,
    /// Locked while a process starts, because agents that start together collide on their caches and logins.
    pub starting: tokio::sync::Mutex<()>,
    pub has_noted_version: Cell<bool>,
}

impl AgentPool {
    pub(super) fn health(&self) -> RefMut<'_, AgentHealth> {
        self.shared.health.borrow_mut()
    }
}

/// An attempt calls these to report on the agent's health.
impl AgentPool {
    pub fn model_answered(&self) {
        self.health().model_answered();
    }

    pub fn turn_finished(&self) {
        self.health().turn_finished(Instant::now());
    }

    pub fn turn_failed(&self, task: &TaskId, failure: &Failure) {
        self.health().turn_failed(task, failure, Instant::now(), fastrand::f64());
    }
}
