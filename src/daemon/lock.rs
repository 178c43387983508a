//! The lock file that gives a project at most one daemon, and that holds its address. `server` takes the lock, and
//! `cli` reads the address.

use std::fs::{self, File, TryLockError};
use std::io::BufReader;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use crate::project::Project;
use crate::store::{create_private_dir, daemon_dir};

/// What a daemon writes into its lock file once it listens. It stays there after the daemon ends, so that the next
/// daemon can take the same port.
#[derive(Clone, Serialize, Deserialize)]
pub struct DaemonAddress {
    pub version: u32,
    pub pid: u32,
    pub url: String,
    pub port: u16,
    pub socket: PathBuf,
    /// The root of the checkout that it serves. A repository has one daemon, however many checkouts it has.
    pub checkout: String,
}

/// The held lock. While it lives, the project has no other daemon. The kernel releases it however this process ends.
pub struct DaemonLock {
    lock: File,
    /// The address that the previous daemon left in the lock file.
    pub previous_address: Option<DaemonAddress>,
}

impl DaemonLock {
    /// Whether the lock file has been deleted, after which no other process can find this daemon.
    pub fn is_lost(&self) -> bool {
        self.lock.metadata().is_ok_and(|lock| lock.nlink() == 0)
    }

    pub fn publish(&self, address: &DaemonAddress) -> Result<()> {
        self.lock
            .write_all_at(&serde_json::to_vec(address)?, 0)
            .context("cannot write the daemon's address")
    }
}

pub fn file_path(project: &Project, name: &str) -> PathBuf {
    daemon_dir(&project.data_dir).join(name)
}

pub fn checkout_name(project: &Project) -> String {
    project.root.to_string_lossy().into()
}

/// Takes the daemon's lock, and removes the socket that the previous daemon left. Fails if a daemon is running.
pub fn lock(project: &Project) -> Result<DaemonLock> {
    let path = file_path(project, "lock");
    let lock = create_private_dir(&daemon_dir(&project.data_dir))
        .and_then(|()| {
            File::options().read(true).write(true).create(true).truncate(false).open(&path)
        })
        .with_context(|| format!("cannot open {}", path.display()))?;
    // Retry for a moment: other processes hold the lock for an instant, to test whether a daemon is running.
    let started_at = Instant::now();
    while lock.try_lock().is_err() {
        if started_at.elapsed() > Duration::from_millis(500) {
            let location =
                address(project).map(|it| format!(" at {}, in process {}", it.url, it.pid));
            bail!(
                "this project's daemon is already running{}\n\
                     hint: `orchestrate daemon stop` ends it",
                location.unwrap_or_default()
            );
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    let previous_address: Option<DaemonAddress> =
        serde_json::from_reader(BufReader::new(&lock)).ok();
    lock.set_len(0)?;
    if let Some(folder) = previous_address
        .as_ref()
        .and_then(|last| last.socket.parent().filter(|_| fs::remove_file(&last.socket).is_ok()))
    {
        let _ = fs::remove_dir(folder);
    }
    Ok(DaemonLock { lock, previous_address })
}

/// The daemon's address, if one is listening.
pub fn address(project: &Project) -> Option<DaemonAddress> {
    serde_json::from_reader(BufReader::new(open_lock_if_held(project)?)).ok()
}

pub fn open_lock_if_held(project: &Project) -> Option<File> {
    let lock = File::open(file_path(project, "lock")).ok()?;
    matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)).then_some(lock)
}
