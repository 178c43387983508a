//! The handle by which operations and `server` reach the running daemon from any thread. It holds what threads can
//! share, and sends everything else as a command to the thread on which `host` runs the runs.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Mutex, mpsc, oneshot};

use super::feeds::Feeds;
use super::pool_status::PoolStatus;
use super::start_request::StartRequest;
use super::tokens::{self, ApiToken, OWNER};
use crate::cluster::Nats;
use crate::ids::{AgentName, RunId};
use crate::ipc::{OpCaller, OpError, OpErrorKind, OpResult, TokenRole};
use crate::pool::SharedPool;
use crate::project::Project;
use crate::store::Ledger;

/// Work that only the thread of the hosted runs can do. Each command carries the channel for its answer.
pub enum HostCommand {
    /// `by` is the name of the caller's token.
    Start {
        start: StartRequest,
        by: Option<String>,
        reply: oneshot::Sender<Result<RunId>>,
    },
    ListAgents {
        reply: oneshot::Sender<Result<PoolStatus>>,
    },
    ChangeAgent {
        name: String,
        change: fn(&mut SharedPool, &AgentName),
        reply: oneshot::Sender<Result<PoolStatus>>,
    },
}

pub struct DaemonHandle {
    pub ledger: Ledger,
    owner_token_hash: String,
    /// The agents file for the runs that name none.
    pub agents_file: Option<PathBuf>,
    pub nats: Option<Nats>,
    pub feeds: Feeds,
    commands: mpsc::Sender<HostCommand>,
    /// A lock for each idempotent request that is being answered, so that a repeat waits for the first.
    request_locks: std::sync::Mutex<HashMap<String, Weak<Mutex<()>>>>,
}

impl DaemonHandle {
    /// Returns the handle, and the receiver of the commands that are sent through it.
    pub fn open(
        project: &Project,
        agents_file: Option<PathBuf>,
        nats: Option<Nats>,
    ) -> Result<(Arc<Self>, mpsc::Receiver<HostCommand>)> {
        let (commands, receiver) = mpsc::channel(64);
        let host = Arc::new(Self {
            ledger: Ledger::open(&project.data_dir)?,
            owner_token_hash: tokens::hash(&tokens::owner_token(project)?),
            agents_file,
            nats,
            feeds: Feeds::new(project)?,
            commands,
            request_locks: Default::default(),
        });
        Ok((host, receiver))
    }

    /// Sends a command and waits for its answer. The command is executed even if its caller stops waiting.
    pub async fn call<T>(
        &self,
        command: impl FnOnce(oneshot::Sender<Result<T>>) -> HostCommand,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        let _ = self.commands.send(command(reply)).await;
        answer.await.map_err(|_| match self.commands.is_closed() {
            true => stopping_error(),
            false => OpErrorKind::Internal.with_message("the daemon failed while it was answering"),
        })?
    }

    /// The caller that a token belongs to, or `None` if the token is unknown.
    pub fn authenticate(&self, token: &str) -> Result<Option<OpCaller>> {
        let person = |name: &str, role| OpCaller::Person { token: Some(name.into()), role };
        // Hashes are compared, so the time that the comparison takes reveals nothing of the token.
        if tokens::hash(token) == self.owner_token_hash {
            return Ok(Some(person(OWNER, TokenRole::Admin)));
        }
        let known = self.ledger.tokens(Some(&tokens::hash(token)))?.pop().map(ApiToken::from);
        Ok(known.map(|ApiToken { name, role, .. }| person(&name, role)))
    }

    /// The key under which the answer to an idempotent request is stored.
    pub fn request_key(kind: &str, id: &str) -> String {
        tokens::hash(&format!("{kind}\0{id}"))
    }

    /// Does `work` for the first request with this id, and returns the same answer to every later one.
    pub async fn run_once<T: Serialize + DeserializeOwned>(
        &self,
        kind: &str,
        id: &str,
        work: impl Future<Output = OpResult<T>>,
    ) -> OpResult<T> {
        let request_key = Self::request_key(kind, id);
        let lock = {
            let mut request_locks = self.request_locks.lock().expect("nothing here panics");
            request_locks.retain(|_, lock| lock.strong_count() > 0);
            let lock = request_locks.get(&request_key).and_then(Weak::upgrade).unwrap_or_default();
            request_locks.insert(request_key.clone(), Arc::downgrade(&lock));
            lock
        };
        let _guard = lock.lock().await;
        if let Some(answer) = self.ledger.answer_to(&request_key)? {
            return Ok(serde_json::from_str(&answer)?);
        }
        let answer = work.await?;
        self.ledger.save_answer(&request_key, &serde_json::to_string(&answer)?)?;
        Ok(answer)
    }
}

pub fn stopping_error() -> OpError {
    OpErrorKind::Unavailable.with_message("the daemon is stopping")
}
