//! The paths in a mail folder, its lock, and appending a message to an inbox. `ops` and the `dispatcher` send mail
//! through it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::OFlags;

use crate::event::Message;
use crate::ids::TaskId;

/// A writer holds the lock for one append, so a holder that takes this long has hung.
const LOCK_TIMEOUT: Duration = Duration::from_secs(20);

/// A folder with `manifest.yaml` and `inbox/`.
#[derive(Clone)]
pub struct MailDir {
    pub dir: PathBuf,
}

/// While this lives, no other process of ours writes in the mailroom.
pub struct MailLock {
    _lock: File,
}

impl MailDir {
    /// The folder of a project's global mail. Git ignores it, and the runs' folders inside it.
    pub fn of_project(root: &Path) -> Self {
        Self { dir: root.join(".orchestrate") }
    }

    pub fn create_for_project(root: &Path) -> io::Result<()> {
        let dir = Self::of_project(root).dir;
        fs_err::metadata(root)?;
        crate::store::create_private_dir(&dir)?;
        if !dir.join(".gitignore").metadata().is_ok_and(|file| file.len() > 0) {
            fs_err::write(dir.join(".gitignore"), "*\n")?;
        }
        Ok(())
    }

    pub fn inboxes_dir(&self) -> PathBuf {
        self.dir.join("inbox")
    }

    pub fn create_inboxes_dir(&self) -> io::Result<()> {
        let in_project = self.dir.ancestors().find(|folder| folder.ends_with(".orchestrate"));
        match in_project.and_then(Path::parent) {
            Some(root) => crate::folders::create_below(root, &self.inboxes_dir()),
            None => fs_err::create_dir_all(self.inboxes_dir()),
        }
    }

    /// The path of a member's inbox. The name is escaped, so the file is always in [`Self::inboxes_dir`].
    pub fn inbox_file(&self, member: &str) -> PathBuf {
        let name =
            if is_plain_file_name(member) { member.into() } else { TaskId::new(member).escaped() };
        self.inboxes_dir().join(format!("{name}.jsonl"))
    }

    /// Waits for the lock. It blocks the thread, so a run must use [`Self::try_lock_for`].
    pub fn lock(&self) -> io::Result<MailLock> {
        self.try_lock_for(LOCK_TIMEOUT)?
            .ok_or_else(|| io::Error::other("another process has held its lock for 20 seconds"))
    }

    /// `None` if another process still holds the lock after `limit`.
    pub fn try_lock_for(&self, limit: Duration) -> io::Result<Option<MailLock>> {
        self.create_inboxes_dir()?;
        let lock = fs_err::File::open(self.inboxes_dir())?.into_file();
        Ok(lock_within(&lock, limit).then_some(MailLock { _lock: lock }))
    }

    /// Creates an empty inbox, for other tools that recognize a member by its file.
    pub fn create_inbox(&self, member: &str) -> io::Result<()> {
        open(&self.inbox_file(member), File::options().append(true).create(true)).map(drop)
    }

    /// Appends a message in a single write. If another writer left its line unfinished, that line is ended first.
    /// It waits up to `lock_wait` for another tool that has locked the file.
    pub fn append(&self, member: &str, message: &Message, lock_wait: Duration) -> io::Result<()> {
        let mut inbox =
            open(&self.inbox_file(member), File::options().read(true).append(true).create(true))?;
        // An append is atomic even without the lock.
        lock_within(&inbox, lock_wait);
        let mut last = [b'\n'];
        if let Some(offset) = inbox.metadata()?.len().checked_sub(1) {
            inbox.read_exact_at(&mut last, offset)?;
        }
        let separator = if last == [b'\n'] { "" } else { "\n" };
        inbox.write_all(format!("{separator}{}\n", serde_json::json!(message)).as_bytes())
    }
}

impl MailLock {
    /// Gives a message its time and id. Under the lock no two share a microsecond, so none share an id.
    pub fn stamp(&self, message: Message) -> Message {
        message.stamped_now()
    }
}

/// Whether a name can be used in a file name without escaping.
pub fn is_plain_file_name(name: &str) -> bool {
    let needs_escape = |it: char| it.is_control() || "/\\%".contains(it);
    (1..=120).contains(&name.len()) && !name.starts_with('.') && !name.contains(needs_escape)
}

/// Opens a regular file. It follows no link out of the folder, and does not block on a named pipe.
pub(super) fn open(path: &Path, options: &mut fs::OpenOptions) -> io::Result<File> {
    let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits().cast_signed();
    let not_a_file = || io::Error::other(format!("{} is not a regular file", path.display()));
    match options.custom_flags(flags).open(path) {
        Ok(file) if file.metadata()?.is_file() => Ok(file),
        Err(error) if !path.is_symlink() => {
            Err(io::Error::new(error.kind(), format!("cannot open {}: {error}", path.display())))
        }
        _ => Err(not_a_file()),
    }
}

/// Returns whether the lock was taken within `limit`. It polls, because a blocking lock cannot time out.
fn lock_within(file: &File, limit: Duration) -> bool {
    let deadline = Instant::now() + limit;
    while let Err(fs::TryLockError::WouldBlock) = file.try_lock() {
        if Instant::now() >= deadline {
            return false;
        }
        std::thread::sleep(Duration::from_micros(fastrand::u64(200..1000)));
    }
    true
}
