//! Shares the user's login with the agents that we confine. `requirements` starts the sharing for each process.
//!
//! Claude and Codex save a refreshed token by a rename. Landlock can allow that only for a whole
//! folder, and the user's holds their settings and hooks too. So all of this user's confined agents
//! share a folder with a copy. A change on either side goes to the other as soon as the kernel reports
//! it, and the agent's lock on refreshing holds for both.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use anyhow::Context;
use fs_err::os::unix::fs::symlink;
use notify::{EventKind, RecommendedWatcher, RecursiveMode, Watcher};
use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::agents::{LoginFiles, PRESETS, RefreshLock};
use crate::ids::short_hash;
use crate::sandbox::state_folder::logins_folder;

const MAX_LOGIN_BYTES: u64 = 1 << 20;
/// Keeps the user's login and its copy the same while it lives. The last one on the machine removes the copy.
/// to the user's folder, and the names of the login's files.
const USERS_FOLDER: &str = "users-folder";
const FILE_NAMES: &str = "file-names";
const IN_USE: &str = "in-use";

/// Keeps the two files the same while it lives. The last one on the machine removes the copy.
#[derive(Debug)]
pub struct SharedLogin {
    files: LoginCopy,
    watcher: Option<RecommendedWatcher>,
    /// Each `orchestrate` process that needs the copy holds a shared lock on this.
    in_use: File,
}

#[derive(Clone, Debug)]
struct LoginCopy {
    users_folder: PathBuf,
    /// Our folder for this login. Agents can reach only the folder `copy` in it.
    state: PathBuf,
    login: &'static LoginFiles,
}

/// The result of the last sync. It is stored, so that the next run can finish what a killed one left.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
struct SyncRecord {
    /// For each file, the hash of what both sides held when they last agreed.
    digests: BTreeMap<String, String>,
    /// The side on which we created a refresh lock, to mirror one that was taken on the other side.
    made_lock: Option<LoginSide>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum LoginSide {
    User,
    Copy,
}

impl SharedLogin {
    /// Starts sharing the login in `users_folder`, or joins the sharing. `logins` is closed to every sandbox.
    pub fn of(
        users_folder: &Path,
        login: &'static LoginFiles,
        logins: &Path,
    ) -> io::Result<Arc<Self>> {
        // The kernel allows a user only a few watchers, so the seats share one.
        static LIVE: Mutex<BTreeMap<PathBuf, Weak<SharedLogin>>> = Mutex::new(BTreeMap::new());
        let users_folder = fs_err::canonicalize(users_folder)?;
        let state = logins.join(short_hash(users_folder.as_os_str().as_encoded_bytes()));
        let mut live = LIVE.lock().expect("no panic while it is held");
        if let Some(shared) = live.get(&state).and_then(Weak::upgrade) {
            return shared.files.reconcile().map(|()| shared);
        }
        let shared =
            Arc::new(Self::start(LoginCopy { users_folder, state: state.clone(), login })?);
        live.insert(state, Arc::downgrade(&shared));
        Ok(shared)
    }

    pub fn folder(&self) -> PathBuf {
        self.files.folder(LoginSide::Copy)
    }

    /// The paths that an agent must be able to write in order to refresh its token.
    pub fn writable(&self) -> impl Iterator<Item = PathBuf> {
        [self.folder()].into_iter().chain(self.files.link_lock_file())
    }

    fn start(files: LoginCopy) -> io::Result<Self> {
        crate::folders::create_private_dir(&files.state)?;
        let in_use = fs_err::File::create(files.state.join(IN_USE))?.into_file();
        in_use.lock_shared()?;
        files.save_origin()?;
        fs_err::create_dir_all(files.folder(LoginSide::Copy))?;

        let watched = files.clone();
        let on_event = move |event: notify::Result<notify::Event>| {
            let is_login_path = |path: &PathBuf| {
                watched
                    .login
                    .files
                    .iter()
                    .chain(&watched.lock_folder())
                    .any(|it| path.ends_with(it))
            };
            let is_unrelated = event.is_ok_and(|event| {
                let is_read = matches!(event.kind, EventKind::Access(_));
                is_read || !(event.need_rescan() || event.paths.iter().any(is_login_path))
            });
            if !is_unrelated && let Err(error) = watched.reconcile() {
                tracing::warn!("cannot share the login in {:?}: {error}", watched.users_folder);
            }
        };
        let mut watcher = notify::recommended_watcher(on_event).map_err(io::Error::other)?;
        for folder in [LoginSide::User, LoginSide::Copy].map(|side| files.folder(side)) {
            watcher.watch(&folder, RecursiveMode::NonRecursive).map_err(io::Error::other)?;
        }
        files.reconcile()?;
        Ok(Self { files, watcher: Some(watcher), in_use })
    }
}

impl Drop for SharedLogin {
    fn drop(&mut self) {
        self.watcher = None;
        if self.files.reconcile().is_ok() && self.in_use.try_lock().is_ok() {
            let _ = self.files.remove_copy();
        }
    }
}

/// Removes the copies of logins that killed runs have left. A token that was refreshed in one first
/// goes to the user's file. A copy that a live run holds stays.
pub fn remove_unused_logins() -> anyhow::Result<()> {
    let logins = logins_folder()?;
    remove_unused(&logins).with_context(|| format!("cannot remove a login in {}", logins.display()))
}

/// Reconciles and removes each copy in `logins` that no process holds.
fn remove_unused(logins: &Path) -> io::Result<()> {
    let states = fs::read_dir(logins).into_iter().flatten().flatten();
    let copies = states.filter_map(|state| LoginCopy::load(state.path()));
    let results = copies.map(|files| {
        let in_use = fs_err::File::create(files.state.join(IN_USE))?.into_file();
        if in_use.try_lock().is_ok() && files.folder(LoginSide::Copy).exists() {
            files.reconcile()?;
            files.remove_copy()?;
        }
        Ok(())
    });
    // Try every copy before returning an error, so that one failure does not leave the others behind.
    Vec::from_iter(results).into_iter().collect()
}

impl LoginCopy {
    fn save_origin(&self) -> io::Result<()> {
        // The state folder is named after the target, so a link that exists is right.
        let _ = symlink(&self.users_folder, self.state.join(USERS_FOLDER));
        fs::write(self.state.join(FILE_NAMES), self.login.files.join("\n"))
    }

    fn load(state: PathBuf) -> Option<Self> {
        let users_folder = fs::read_link(state.join(USERS_FOLDER)).ok()?;
        let names = fs::read_to_string(state.join(FILE_NAMES)).ok()?;
        let mut logins = PRESETS.iter().flat_map(|preset| preset.state).map(|kind| &kind.login);
        let login = logins.find(|it| !it.files.is_empty() && it.files.join("\n") == names)?;
        Some(Self { users_folder, state, login })
    }

    fn folder(&self, side: LoginSide) -> PathBuf {
        match side {
            LoginSide::User => self.users_folder.clone(),
            LoginSide::Copy => self.state.join("copy"),
        }
    }

    fn reconcile(&self) -> io::Result<()> {
        self.with_record(|record| {
            if !self.folder(LoginSide::Copy).is_dir() {
                return Ok(());
            }
            // Read the locks first, since a lock may be released only after the token that it guarded has been copied.
            let locks = [LoginSide::User, LoginSide::Copy]
                .map(|it| self.lock(it).is_some_and(|it| it.is_dir()));
            self.login.files.iter().try_for_each(|name| self.copy_change(name, record))?;
            record.made_lock = match (record.made_lock, locks) {
                (None, [true, false]) => self.make_lock(LoginSide::Copy),
                (None, [false, true]) => self.make_lock(LoginSide::User),
                (Some(side @ LoginSide::Copy), [false, _])
                | (Some(side @ LoginSide::User), [_, false]) => {
                    self.lock(side).map(fs::remove_dir);
                    None
                }
                (made, _) => made,
            };
            Ok(())
        })
    }

    /// Copies a change of one file to the other side. If both sides have changed, the user's file wins. A file that is
    /// not a JSON object is left alone: it may be half written, and finishing it causes another event.
    fn copy_change(&self, name: &str, record: &mut SyncRecord) -> io::Result<()> {
        let copy = self.folder(LoginSide::Copy).join(name);
        let Ok(original) = self.users_folder.join(name).canonicalize() else {
            record.digests.remove(name);
            let _ = fs::remove_file(copy);
            return Ok(());
        };
        let Some(users) = read_login(&original) else { return Ok(()) };
        let is_unchanged = record.digests.get(name) == Some(&short_hash(&users));
        let synced = match read_login(&copy) {
            Some(copied) if copied == users => users,
            Some(copied) if is_unchanged && keeps_every_key(&users, &copied) => {
                replace(&original, &copied).map(|()| copied)?
            }
            None if is_unchanged && copy.is_file() && !copy.is_symlink() => return Ok(()),
            _ => replace(&copy, &users).map(|()| users)?,
        };
        record.digests.insert(name.into(), short_hash(&synced));
        Ok(())
    }

    fn remove_copy(&self) -> io::Result<()> {
        self.with_record(|record| {
            if std::mem::take(record).made_lock == Some(LoginSide::User) {
                self.lock(LoginSide::User).map(fs::remove_dir);
            }
            fs::remove_dir_all(self.folder(LoginSide::Copy))
        })
    }

    fn lock_folder(&self) -> Option<&'static str> {
        match self.login.lock {
            RefreshLock::Folder(name) => Some(name),
            RefreshLock::File(_) | RefreshLock::None => None,
        }
    }

    fn lock(&self, side: LoginSide) -> Option<PathBuf> {
        Some(self.folder(side).join(self.lock_folder()?))
    }

    fn make_lock(&self, side: LoginSide) -> Option<LoginSide> {
        fs::create_dir(self.lock(side)?).ok().map(|()| side)
    }

    /// Links the user's lock file into the copy, and returns its path. The file is created first, since Landlock can
    /// only open what exists.
    fn link_lock_file(&self) -> Option<PathBuf> {
        let RefreshLock::File(name) = self.login.lock else { return None };
        let login = self.users_folder.join(self.login.files.first()?);
        let lock = login.canonicalize().ok()?.with_file_name(name);
        File::options().append(true).create(true).mode(0o600).open(&lock).ok()?;
        // Another seat may have linked it already.
        let _ = symlink(&lock, self.folder(LoginSide::Copy).join(name));
        Some(lock)
    }

    /// Runs `change` while no other thread or process does.
    fn with_record(
        &self,
        change: impl FnOnce(&mut SyncRecord) -> io::Result<()>,
    ) -> io::Result<()> {
        let lock = fs_err::File::create(self.state.join("record.lock"))?.into_file();
        lock.lock()?;
        let path = self.state.join("record");
        let stored = fs::read(&path).unwrap_or_default();
        let mut record = serde_json::from_slice(&stored).unwrap_or_default();
        let changed = change(&mut record);
        let updated = serde_json::to_vec(&record)?;
        if updated != stored {
            replace(&path, &updated)?;
        }
        changed
    }
}

/// A refresh replaces values. A copy that drops or empties a top-level key would log the user out.
fn keeps_every_key(users: &[u8], copied: &[u8]) -> bool {
    let is_empty = |value: &Value| match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(entries) => entries.is_empty(),
        Value::Bool(_) | Value::Number(_) => false,
    };
    let [users, copied] =
        [users, copied].map(|it| serde_json::from_slice::<Value>(it).unwrap_or_default());
    users
        .as_object()
        .into_iter()
        .flatten()
        .all(|(key, value)| is_empty(value) || !is_empty(&copied[key]))
}

/// Reads a file that holds a JSON object. It follows no link, or an agent could make us copy a closed file.
fn read_login(path: &Path) -> Option<Vec<u8>> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty()).ok()?);
    let mut bytes = Vec::new();
    file.take(MAX_LOGIN_BYTES).read_to_end(&mut bytes).ok()?;
    serde_json::from_slice::<Value>(&bytes).ok()?.is_object().then_some(bytes)
}

/// Replaces a file in one step. Only the user can read the new file.
fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    Ok(file.persist(path).map(drop)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOGIN: LoginFiles =
        LoginFiles { files: &["login"], variable: None, lock: RefreshLock::Folder("lock") };

    /// Makes a login and its copy, which both hold the first token.
    fn files() -> (tempfile::TempDir, LoginCopy, [PathBuf; 2]) {
        let top = tempfile::tempdir().unwrap();
        let (users_folder, state) = (top.path().join("user"), top.path().join("state"));
        let files = LoginCopy { users_folder, state, login: &LOGIN };
        let paths = [LoginSide::User, LoginSide::Copy].map(|side| {
            fs::create_dir_all(files.folder(side)).unwrap();
            files.folder(side).join("login")
        });
        fs::write(&paths[0], r#"{"token":1}"#).unwrap();
        files.reconcile().unwrap();
        (top, files, paths)
    }

    fn reconciled(files: &LoginCopy, paths: &[PathBuf; 2]) -> [String; 2] {
        files.reconcile().unwrap();
        paths.each_ref().map(|path| fs::read_to_string(path).unwrap_or_default())
    }

    #[test]
    fn a_change_goes_either_way_and_the_users_wins() {
        let (_top, files, paths) = files();
        let [users, copy] = &paths;
        for (writes, expected) in [
            (vec![(copy, r#"{"token":2}"#)], r#"{"token":2}"#),
            (vec![(users, r#"{"token":3}"#)], r#"{"token":3}"#),
            (vec![(users, r#"{"token":4}"#), (copy, r#"{"token":5}"#)], r#"{"token":4}"#),
        ] {
            writes.iter().for_each(|(path, text)| fs::write(path, text).unwrap());
            assert_eq!(reconciled(&files, &paths), [expected; 2]);
        }
    }

    #[test]
    fn a_half_written_file_is_left_for_its_writer_to_finish() {
        let (_top, files, paths) = files();
        fs::write(&paths[1], "{").unwrap();
        assert_eq!(reconciled(&files, &paths), [r#"{"token":1}"#, "{"]);
    }

    #[test]
    fn only_the_user_can_log_out() {
        let (_top, files, paths) = files();
        fs::remove_file(&paths[1]).unwrap();
        assert_eq!(reconciled(&files, &paths), [r#"{"token":1}"#; 2]);
        fs::remove_file(&paths[0]).unwrap();
        assert_eq!(reconciled(&files, &paths), [""; 2]);
    }

    #[test]
    fn a_link_in_place_of_the_copy_is_not_followed() {
        let (top, files, paths) = files();
        let closed = top.path().join("closed");
        fs::write(&closed, r#"{"secret":1}"#).unwrap();
        fs::remove_file(&paths[1]).unwrap();
        symlink(&closed, &paths[1]).unwrap();
        assert_eq!(reconciled(&files, &paths), [r#"{"token":1}"#; 2]);
        assert_eq!(fs::read_to_string(closed).unwrap(), r#"{"secret":1}"#);
    }

    #[test]
    fn a_lock_on_one_side_holds_on_the_other_until_it_is_released() {
        let (_top, files, _) = files();
        let [users, copy] =
            [LoginSide::User, LoginSide::Copy].map(|side| files.lock(side).unwrap());
        for (taken, other) in [(&users, &copy), (&copy, &users)] {
            fs::create_dir(taken).unwrap();
            files.reconcile().unwrap();
            assert!(other.is_dir());
            fs::remove_dir(taken).unwrap();
            files.reconcile().unwrap();
            assert!(!taken.exists() && !other.exists());
        }
    }

    #[test]
    fn a_copy_that_drops_a_key_is_put_back() {
        let (_top, files, paths) = files();
        for text in ["{}", r#"{"other":1}"#, r#"{"token":null}"#, r#"{"token":{}}"#] {
            fs::write(&paths[1], text).unwrap();
            assert_eq!(reconciled(&files, &paths), [r#"{"token":1}"#; 2], "{text}");
        }
        assert!(keeps_every_key(br#"{"token":1,"key":null}"#, br#"{"token":2,"new":1}"#));
    }

    #[test]
    fn a_copy_that_no_run_holds_gives_back_its_token_and_goes() {
        let top = tempfile::tempdir().unwrap();
        let (users_folder, logins) = (top.path().join("user"), top.path().join("logins"));
        let login = &PRESETS[0].state[0].login;
        let original = users_folder.join(login.files[0]);
        fs::create_dir(&users_folder).unwrap();
        fs::write(&original, r#"{"token":1}"#).unwrap();
        let shared = SharedLogin::of(&users_folder, login, &logins).unwrap();
        let copy = shared.folder();
        remove_unused(&logins).unwrap();
        assert!(copy.join(login.files[0]).exists());

        // A kill ends the watcher and the lock, and runs no `drop`.
        let mut killed = std::mem::ManuallyDrop::new(Arc::into_inner(shared).unwrap());
        killed.watcher = None;
        killed.in_use.unlock().unwrap();
        replace(&copy.join(login.files[0]), br#"{"token":2}"#).unwrap();
        remove_unused(&logins).unwrap();
        assert_eq!(fs::read_to_string(original).unwrap(), r#"{"token":2}"#);
        assert!(!copy.exists());
    }
}
