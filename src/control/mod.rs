// TEMPORARY
pub use crate::daemon::{Address, Host, Manager};
pub use crate::host::{Hosting, WorkerOptions, check_worker_name};
pub use crate::ipc::{Access, Caller, Refusal, Role};
pub(crate) use crate::ops;
pub use crate::ops::{Desk, Door, Fate, Operation, Scope, Stage};
pub use crate::project::{Project, Request, TIDY, tidy};
pub use crate::runner::{Ended, Limits, ResumeOptions, RunOptions};
pub use crate::setup::{SandboxOptions, write_new};

pub mod doctor {
    pub use crate::setup::{Examination, install, list, usable};
}

pub mod tokens {
    pub use crate::daemon::tokens::{Token, WEBHOOK};
    pub use crate::ops::{Revoked, TokenCreate, TokenList, TokenRevoke, Tokens};
}
