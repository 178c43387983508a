//! The log for the output of agents and commands. It redacts secrets and limits its size, and is either a rotating
//! file or, on a worker, a buffer in memory. Every module that runs a task's programs writes to one.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use tokio::sync::Notify;

use crate::secrets::Secrets;

/// A file to append to, with secrets left out. When full it moves to `NAME.1`, replacing the last.
///
/// A write that fails is dropped, because a task must not fail over its log.
#[derive(Clone)]
pub struct Log(Arc<Mutex<LogSink>>, Secrets);

enum LogSink {
    File(LogFile),
    /// The text that has not been taken yet, and the notifier for its reader.
    Memory(String, Arc<Notify>),
}

struct LogFile {
    path: PathBuf,
    file: Option<File>,
    size: u64,
}

impl Log {
    const MAX_BYTES: u64 = 8 << 20;

    pub fn new(path: PathBuf, secrets: Secrets) -> Self {
        Self(Arc::new(Mutex::new(LogSink::File(LogFile { path, file: None, size: 0 }))), secrets)
    }

    /// Creates a log in memory, for when the file is on another machine. Text written while it is full is dropped.
    pub fn in_memory(secrets: Secrets, written: Arc<Notify>) -> Self {
        Self(Arc::new(Mutex::new(LogSink::Memory(String::new(), written))), secrets)
    }

    /// Empties a log that is in memory, and returns its text. For a file it returns nothing.
    pub fn take(&self) -> String {
        match &mut *self.0.lock().expect("no panic while logging") {
            LogSink::Memory(text, _) => std::mem::take(text),
            LogSink::File(_) => String::new(),
        }
    }

    /// Appends what the in-memory log `held` has collected.
    pub fn append(&self, held: &Self) {
        let text = held.take();
        if !text.is_empty() {
            self.write(&text);
        }
    }

    /// Where the older part of the log at `path` goes.
    pub fn older_part(path: &Path) -> PathBuf {
        let mut older = path.as_os_str().to_owned();
        older.push(".1");
        older.into()
    }

    pub fn secrets(&self) -> &Secrets {
        &self.1
    }

    /// Appends `text`, ending it with a newline if it has none.
    pub fn write(&self, text: &str) {
        let mut text = self.1.redact(text);
        if !text.ends_with('\n') {
            text.to_mut().push('\n');
        }
        match &mut *self.0.lock().expect("no panic while logging") {
            LogSink::File(file) => {
                if let Err(error) = file.append(text.as_bytes()) {
                    tracing::warn!("cannot write {}: {error}", file.path.display());
                }
            }
            LogSink::Memory(buffer, written) if buffer.len() as u64 <= Self::MAX_BYTES => {
                buffer.push_str(&text);
                written.notify_one();
            }
            LogSink::Memory(..) => {}
        }
    }
}

impl LogFile {
    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.size > Log::MAX_BYTES {
            (self.file, self.size) = (None, 0);
            fs::rename(&self.path, Log::older_part(&self.path))?;
        }
        let file = match &mut self.file {
            Some(file) => file,
            None => {
                // A task's log is two folders below its run's.
                if let Some((run, folder)) = self.path.ancestors().nth(3).zip(self.path.parent()) {
                    crate::folders::create_below(run, folder)?;
                }
                let file = OpenOptions::new().create(true).append(true).open(&self.path)?;
                self.size = file.metadata()?.len();
                self.file.insert(file)
            }
        };
        self.size += bytes.len() as u64;
        file.write_all(bytes)
    }
}
