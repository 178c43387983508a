//! The file lock that gives a run one owner. The system releases it however the owner dies. `runner` takes it to
//! drive a run, and `ops` and `ipc` read it to find the owner's socket.

use std::fs::{File, TryLockError};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use serde::{Deserialize, Serialize};

use super::{EventStore, RunDir};
use crate::ids::short_hash;
use crate::{git, process};

/// Longer than a sender can take to reach a run that is changing owner.
const KEYED_SEND_TIMEOUT: Duration = Duration::from_secs(120);

/// What an owner writes into the lock file: how to reach it, and how to clean up after it.
#[derive(Serialize, Deserialize)]
pub struct RunOwner {
    version: u32,
    pub pid: u32,
    token: String,
    /// The run's folder. In a repository that was copied, this shows that the lock file describes the original.
    run_dir: PathBuf,
    /// A private folder with a short path.
    pub temp: PathBuf,
}

/// The lock on a run. Dropping it releases the run and removes the owner's temp folder.
pub struct RunLock {
    pub owner: RunOwner,
    _lock: File,
}

impl RunOwner {
    /// The run's owner, if it is alive.
    pub fn of(dir: &RunDir) -> Option<Self> {
        let file = File::open(lock_path(dir)).ok()?;
        matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock))
            .then(|| Self::read(&file))?
    }

    /// Returns when the run has no owner, or after `limit`.
    pub async fn await_exit(dir: &RunDir, limit: Duration) {
        await_unlock(lock_path(dir), limit).await;
    }

    /// Takes a shared lock, which keeps anyone from taking the run while the file is open. `None` if it has an owner.
    pub fn lock_if_unowned(dir: &RunDir) -> Option<File> {
        File::open(lock_path(dir)).ok().filter(|file| file.try_lock_shared().is_ok())
    }

    pub fn socket(&self) -> PathBuf {
        self.temp.join("control")
    }

    fn read(file: &File) -> Option<Self> {
        serde_json::Deserializer::from_reader(std::io::BufReader::new(file))
            .into_iter()
            .next()?
            .ok()
    }
}

/// The error for a run that has an owner already.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct AlreadyRunning(String);

/// Returns when nobody holds the lock on this file, or after `limit`.
pub async fn await_unlock(path: PathBuf, limit: Duration) {
    let (unlocked, exit) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || unlocked.send(File::open(path).and_then(|file| file.lock_shared())));
    let _ = tokio::time::timeout(limit, exit).await;
}

impl RunDir {
    /// Locks the run's folder, so that looking up a message's key and sending the message are one step. The mail lock
    /// cannot serve, because whoever records the message needs it. `None` if another sender holds this one too long.
    pub async fn lock_keyed_send(&self) -> Result<Option<File>> {
        let cannot_lock = || format!("cannot lock {}", self.path.display());
        let folder = File::open(&self.path).with_context(cannot_lock)?;
        let deadline = Instant::now() + KEYED_SEND_TIMEOUT;
        while Instant::now() < deadline {
            match folder.try_lock() {
                Ok(()) => return Ok(Some(folder)),
                Err(TryLockError::WouldBlock) => tokio::time::sleep(Duration::from_millis(5)).await,
                Err(TryLockError::Error(error)) => return Err(error).with_context(cannot_lock),
            }
        }
        Ok(None)
    }
}

impl RunLock {
    /// Takes the run, and ends whatever its last owner left running. Both can take seconds, so they happen on
    /// another thread: this one may host other runs.
    pub async fn acquire(dir: &RunDir) -> Result<Self> {
        let dir = dir.clone();
        tokio::task::spawn_blocking(move || Self::acquire_blocking(&dir)).await?
    }

    fn acquire_blocking(dir: &RunDir) -> Result<Self> {
        EventStore::ensure_not_newer(dir)?;
        let path = lock_path(dir);
        let lock = File::options().read(true).write(true).create(true).truncate(false).open(&path);
        let lock = lock.with_context(|| format!("cannot open {}", path.display()))?;
        // Others hold the lock for an instant: to see whether anyone does, or to record mail.
        let began = Instant::now();
        let timeout =
            || Duration::from_millis(if RunOwner::of(dir).is_some() { 500 } else { 30_000 });
        while let Err(error) = lock.try_lock() {
            match error {
                TryLockError::Error(error) => {
                    return Err(error).with_context(|| format!("cannot lock {}", path.display()));
                }
                TryLockError::WouldBlock if began.elapsed() < timeout() => {
                    std::thread::sleep(Duration::from_millis(2))
                }
                TryLockError::WouldBlock => {
                    let id = &dir.id;
                    let process = RunOwner::read(&lock)
                        .map(|owner| format!(" in process {}", owner.pid))
                        .unwrap_or_default();
                    bail!(AlreadyRunning(format!(
                        "run {id} is already running{process}\n\
                         hint: see `orchestrate status {id}`, \
                         or end it with `orchestrate cancel {id}`"
                    )));
                }
            }
        }
        if let Some(last) =
            RunOwner::read(&lock).filter(|last| last.run_dir == dir.path && last.token.len() == 16)
        {
            if last.token != process::owner_token() {
                process::kill_leftovers_of(&last.token);
            }
            if last
                .temp
                .file_name()
                .is_some_and(|name| name.as_encoded_bytes().starts_with(TEMP_PREFIX.as_bytes()))
            {
                let _ = git::force_remove(&last.temp);
            }
        }
        let pid = std::process::id();
        let token = process::owner_token().into();
        let run_dir = dir.path.clone();
        let ownership = Self {
            owner: RunOwner { version: 1, pid, token, run_dir, temp: make_temp(dir)? },
            _lock: lock,
        };
        let record = serde_json::to_vec(&ownership.owner)?;
        let written = ownership
            ._lock
            .write_all_at(&record, 0)
            .and_then(|()| ownership._lock.set_len(record.len() as u64));
        written.with_context(|| format!("cannot write {}", path.display()))?;
        Ok(ownership)
    }
}

impl Drop for RunLock {
    fn drop(&mut self) {
        let _ = git::force_remove(&self.owner.temp);
        // This process may go on with other runs, whose agents the next owner must not take for leftovers.
        let _ = self._lock.set_len(0);
    }
}

const TEMP_PREFIX: &str = "orchestrate-";

fn make_temp(dir: &RunDir) -> Result<PathBuf> {
    let prefix =
        format!("{TEMP_PREFIX}{}-", &short_hash(dir.path.as_os_str().as_encoded_bytes())[..8]);
    let temp = short_temp_dir(&prefix)?.keep();
    // Remove the temp folders of earlier owners, which remain if their lock file was deleted with the store.
    let siblings =
        temp.parent().and_then(|parent| parent.read_dir().ok()).into_iter().flatten().flatten();
    for stale in
        siblings.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes()))
    {
        if stale.path() != temp {
            let _ = std::fs::remove_dir_all(stale.path());
        }
    }
    Ok(temp.canonicalize()?)
}

/// Creates a private temp folder whose path is short enough for a socket, which allows only about 100 bytes.
pub fn short_temp_dir(prefix: &str) -> Result<tempfile::TempDir> {
    let make = |parent: &Path| {
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        tempfile::Builder::new().prefix(prefix).permissions(private).tempdir_in(parent)
    };
    let default = std::env::temp_dir();
    let is_short = default.canonicalize().is_ok_and(|default| default.as_os_str().len() < 50);
    let temp =
        make(if is_short { &default } else { Path::new("/tmp") }).or_else(|_| make(&default));
    temp.map_err(|error| anyhow!("cannot create a temp folder: {error}\nhint: check TMPDIR"))
}

fn lock_path(dir: &RunDir) -> PathBuf {
    dir.path.join("lock")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn waiting_for_a_run_lock_leaves_the_thread_free() {
        let data = tempfile::tempdir().unwrap();
        let dir = RunDir::new(data.path(), &crate::ids::RunId::numbered("r", 1));
        dir.create_new().unwrap();
        File::create(lock_path(&dir)).unwrap();
        let mail_writer = RunOwner::lock_if_unowned(&dir).unwrap();
        let (lock, ()) = tokio::join!(biased; RunLock::acquire(&dir), async { drop(mail_writer) });
        lock.unwrap();
    }
}
