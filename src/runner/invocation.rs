//! What the process that owns a run gives it beside its options: a view, a NATS server, and the daemon's hooks.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::Result;
use tokio::sync::watch;

use crate::agents::Agent;
use crate::cluster::Nats;
use crate::event::HaltReason;
use crate::ids::RunId;
use crate::pool::SharedPool;
use crate::report::RunView;

pub struct Invocation {
    pub view: Box<dyn RunView>,
    /// The server that the user named for this run. A hosted run otherwise gets the daemon's.
    pub nats: Option<Nats>,
    pub hooks: Option<Rc<dyn HostHooks>>,
}

impl Invocation {
    /// For a run that has this process to itself, and names no NATS server.
    pub fn local(view: impl RunView + 'static) -> Self {
        Self { view: Box::new(view), nats: None, hooks: None }
    }

    pub(super) fn nats_server(&self) -> Option<Nats> {
        self.nats.clone().or_else(|| self.hooks.as_ref()?.nats())
    }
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
