//! A project's daemon as others find it: its lock, its address and its token.

use std::fs::{self, File, TryLockError};
use std::io::{BufReader, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::socket::{self, Operate};
use super::{Operation, Project, detach, tokens};
use crate::store::{await_unlock, create_private_dir, daemon_dir};

/// Room for every agent's grace period and snapshot.
const WIND_DOWN: Duration = Duration::from_secs(120);
const START_UP: Duration = Duration::from_secs(30);

/// What a daemon writes into its lock file once it listens. It stays there, for the next to take the same port.
#[derive(Clone, Serialize, Deserialize)]
pub struct Address {
    pub version: u32,
    pub pid: u32,
    pub url: String,
    pub port: u16,
    pub socket: PathBuf,
    /// A repository has one daemon, however many checkouts it has.
    pub checkout: String,
}

/// While this lives, the project has no other daemon. The system releases it however we die.
pub struct Tenure {
    lock: File,
    pub predecessor: Option<Address>,
}

impl Tenure {
    pub fn is_lost(&self) -> bool {
        self.lock.metadata().is_ok_and(|lock| lock.nlink() == 0)
    }

    pub fn publish(&self, address: &Address) -> Result<()> {
        self.lock
            .write_all_at(&serde_json::to_vec(address)?, 0)
            .context("cannot write the daemon's address")
    }
}

impl Project {
    pub fn daemon_file(&self, name: &str) -> PathBuf {
        daemon_dir(&self.data_dir).join(name)
    }

    pub fn checkout_name(&self) -> String {
        self.root.to_string_lossy().into()
    }

    pub fn take_tenure(&self) -> Result<Tenure> {
        let path = self.daemon_file("lock");
        let lock = create_private_dir(&daemon_dir(&self.data_dir))
            .and_then(|()| {
                File::options().read(true).write(true).create(true).truncate(false).open(&path)
            })
            .with_context(|| format!("cannot open {}", path.display()))?;
        // Others hold the lock for an instant, to see whether anyone does.
        let began = Instant::now();
        while lock.try_lock().is_err() {
            if began.elapsed() > Duration::from_millis(500) {
                let place =
                    self.daemon().map(|it| format!(" at {}, in process {}", it.url, it.pid));
                bail!(
                    "this project's daemon is already running{}\n\
                     hint: `orchestrate daemon stop` ends it",
                    place.unwrap_or_default()
                );
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        let predecessor: Option<Address> = serde_json::from_reader(BufReader::new(&lock)).ok();
        lock.set_len(0)?;
        if let Some(folder) = predecessor
            .as_ref()
            .and_then(|last| last.socket.parent().filter(|_| fs::remove_file(&last.socket).is_ok()))
        {
            let _ = fs::remove_dir(folder);
        }
        Ok(Tenure { lock, predecessor })
    }

    /// The daemon, if one is listening.
    pub fn daemon(&self) -> Option<Address> {
        serde_json::from_reader(BufReader::new(self.held_lock()?)).ok()
    }

    /// The same, but it waits for one that is about to listen.
    async fn settled_daemon(&self) -> Option<Address> {
        let deadline = Instant::now() + START_UP;
        while self.daemon().is_none() && self.held_lock().is_some() && Instant::now() < deadline {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        self.daemon()
    }

    fn held_lock(&self) -> Option<File> {
        let lock = File::open(self.daemon_file("lock")).ok()?;
        matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)).then_some(lock)
    }

    /// The token of the daemon's owner. It outlasts a restart, so that clients can come back.
    pub fn daemon_token(&self) -> Result<String> {
        let path = self.daemon_file("token");
        crate::sandbox::ProjectSandbox::register_daemon(&crate::store::daemon_dir(&self.data_dir))?;
        let is_private = path.metadata().is_ok_and(|file| file.permissions().mode() & 0o077 == 0);
        let stored = fs::read_to_string(&path).unwrap_or_default().trim().to_owned();
        if is_private && crate::process::is_daemon_token(&stored) {
            return Ok(stored);
        }
        let token = tokens::mint()?;
        let _ = fs::remove_file(&path);
        let file = File::options().write(true).create_new(true).mode(0o600).open(&path);
        file.and_then(|mut file| writeln!(file, "{token}"))
            .with_context(|| format!("cannot write {}", path.display()))?;
        Ok(token)
    }

    /// Runs `orchestrate serve` in the background, unless a daemon is there. Says whether it is new.
    pub async fn start_daemon(&self, flags: &[String]) -> Result<(Address, bool)> {
        if let Some(address) = self.daemon() {
            return Ok((address, false));
        }
        create_private_dir(&daemon_dir(&self.data_dir))?;
        let arguments: Vec<_> = ["serve", "--json", "--detached"]
            .map(String::from)
            .into_iter()
            .chain(flags.iter().cloned())
            .collect();
        let started = detach::spawn(&self.root, &arguments, "", &self.daemon_file("log")).await;
        // Another start may have been faster.
        match (self.settled_daemon().await, started) {
            (Some(address), started) => Ok((address, started.is_ok())),
            (None, started) => {
                Err(started.err().unwrap_or_else(|| anyhow::anyhow!("the daemon ended at once")))
            }
        }
    }

    /// Returns once its runs have saved their work. Says whether there was one.
    pub async fn stop_daemon(&self) -> Result<bool> {
        let Some(Address { pid, .. }) = self.settled_daemon().await else { return Ok(false) };
        let process =
            Pid::from_raw(pid.cast_signed()).context("the daemon's lock file names no process")?;
        kill_process(process, Signal::TERM)
            .with_context(|| format!("cannot signal process {pid}"))?;
        await_unlock(self.daemon_file("lock"), WIND_DOWN).await;
        ensure!(
            self.daemon().is_none_or(|now| now.pid != pid),
            "the daemon, process {pid}, is still stopping\n\
             hint: a second `daemon stop` ends it at once"
        );
        Ok(true)
    }
}

impl Address {
    /// Through the daemon's socket, which takes the user's own processes for its owner.
    pub async fn perform<O: Operation<Output: DeserializeOwned>>(
        &self,
        operation: O,
    ) -> Result<O::Output> {
        let request = json!(Operate {
            name: O::NAME.into(),
            params: json!(operation),
            task: None,
            project: None
        });
        let answer =
            tokio::time::timeout(WIND_DOWN, socket::exchange(&self.socket, "operate", request))
                .await;
        let answer = answer.unwrap_or(Ok(None))?;
        Ok(serde_json::from_value(
            answer.with_context(|| format!("the daemon, process {}, does not answer", self.pid))?,
        )?)
    }
}
