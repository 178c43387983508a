//! Who is calling an operation, and what each kind of caller may do. The socket server and `server` identify the
//! caller, and `ops` checks its access.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::op_error::{OpErrorKind, OpResult};
use crate::dispatcher::TaskIdentity;
use crate::event::SeatPurpose;
use crate::ids::{RunId, USER};

#[derive(Clone)]
pub enum OpCaller {
    /// `token` is the name of the token that they presented, if they came through the daemon.
    Person { token: Option<String>, role: TokenRole },
    /// A process that runs in a task's seat.
    Task { task_identity: TaskIdentity, worktree: PathBuf },
    /// A process that this run started, and that works for no task now.
    Onlooker { run: RunId },
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    clap::ValueEnum,
    schemars::JsonSchema,
)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "snake_case")]
pub enum TokenRole {
    /// Sees everything, and changes nothing
    Viewer,
    /// Also starts and steers runs, and so can run commands as the daemon's user
    Operator,
    /// Also manages tokens and agents
    Admin,
}

impl TokenRole {
    pub fn name(self) -> &'static str {
        match self {
            Self::Viewer => "viewer",
            Self::Operator => "operator",
            Self::Admin => "admin",
        }
    }
}

/// The kind of access that an operation needs from its caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OpAccess {
    /// To read, which every caller may.
    Read,
    /// To write mail, as a person or a task.
    SendMail,
    /// To decide for a run. Only a person may.
    Control,
    /// To manage the daemon.
    Admin,
    /// To act as a task, which a person cannot.
    Task,
}

impl OpCaller {
    /// Anyone who runs commands as this user, outside a seat.
    pub const OWNER: Self = Self::Person { token: None, role: TokenRole::Admin };

    /// Fails with `Forbidden` unless the caller has `access`.
    pub fn require(&self, access: OpAccess) -> OpResult<()> {
        let reason = match (self, access) {
            (_, OpAccess::Read) => return Ok(()),
            (Self::Person { .. }, OpAccess::Task) => "only a task can do this",
            (Self::Person { role: TokenRole::Viewer, .. }, _) => "a viewer's token can only look",
            (Self::Person { role: TokenRole::Operator, .. }, OpAccess::Admin) => {
                "this needs an admin's token"
            }
            (Self::Person { .. }, _) => return Ok(()),
            (_, OpAccess::Control | OpAccess::Admin) => "a task cannot do this to its own run",
            (Self::Task { task_identity, .. }, _)
                if matches!(task_identity.duty, SeatPurpose::Work | SeatPurpose::Plan) =>
            {
                return Ok(());
            }
            _ => "only the author of a running task can do this; you can look",
        };
        Err(OpErrorKind::Forbidden.with_message(reason))
    }

    pub fn task_identity(&self) -> Option<&TaskIdentity> {
        if let Self::Task { task_identity, .. } = self { Some(task_identity) } else { None }
    }

    pub fn token(&self) -> Option<&str> {
        if let Self::Person { token, .. } = self { token.as_deref() } else { None }
    }

    /// The one run that the caller may reach. A person has none, and may reach every run.
    pub fn own_run(&self) -> Option<&RunId> {
        match self {
            Self::Person { .. } => None,
            Self::Task { task_identity, .. } => Some(&task_identity.run),
            Self::Onlooker { run } => Some(run),
        }
    }

    /// The caller's name as a member of its run's mailroom.
    pub fn name(&self) -> &str {
        match self {
            Self::Person { .. } => USER,
            Self::Task { task_identity, .. } => task_identity.task.public_id().as_str(),
            Self::Onlooker { .. } => "onlooker",
        }
    }
}
