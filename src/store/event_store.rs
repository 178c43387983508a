//! Stores a run's events and its checkpoint in SQLite (`events.db`). The `dispatcher` appends to it. `ops`, `project`
//! and the other readers open it without the run's lock.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use rusqlite::{Connection, OpenFlags, params};

use super::RunDir;
use crate::event::{Event, EventRecord, RunEvent};
use crate::ids::TaskId;
use crate::json_limits::{JsonSize, MAX_READABLE_DEPTH};

const VERSION: u32 = 1;
const READERS_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_PAGE_BYTES: i64 = 4 << 20;

const SCHEMA: &str = "
    CREATE TABLE events (
        seq INTEGER PRIMARY KEY,
        at INTEGER NOT NULL,  -- milliseconds since 1970
        task TEXT,
        body TEXT NOT NULL    -- JSON
    );
    CREATE INDEX run_events ON events (seq) WHERE task IS NULL;";

/// This table has at most one row. It is a cache, so a store is complete without it.
const CHECKPOINT_SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS checkpoint (
        id INTEGER PRIMARY KEY CHECK (id = 1),
        program TEXT NOT NULL,  -- the version that wrote it, and alone may read it
        seq INTEGER NOT NULL,
        state TEXT NOT NULL     -- JSON
    );";
const PROGRAM_VERSION: &str = env!("CARGO_PKG_VERSION");

/// An event as it is stored.
#[derive(PartialEq, serde::Serialize, serde::Deserialize)]
pub(super) struct EventRow {
    pub seq: i64,
    at: i64,
    task: Option<String>,
    body: String,
}

/// A connection to the database of one run's events.
pub struct EventStore {
    database: Connection,
    path: PathBuf,
    /// Keeps every writer away while the file is read as one that cannot change.
    _readers_lock: Option<fs::File>,
}

impl EventStore {
    /// Opens the store for the run's owner, and creates it if there is none.
    pub fn open(dir: &RunDir) -> Result<Self> {
        let store = Self::connect(dir, OpenFlags::SQLITE_OPEN_CREATE)?;
        let prepare = || {
            // These settings survive any kill. A power cut can lose the last events, and recovery then trusts
            // the branch.
            store
                .database
                .execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")?;
            // An owner reads each page once and then only appends, so a larger cache would never be hit.
            store.database.execute_batch("PRAGMA cache_size = 16")?;
            let version = store.version()?;
            await_readers_at_rest(dir)?;
            if version == 0 {
                store.database.execute_batch(&format!(
                    "BEGIN; {SCHEMA} PRAGMA user_version = {VERSION}; COMMIT;"
                ))?;
            }
            anyhow::Ok(store.database.execute_batch(CHECKPOINT_SCHEMA)?)
        };
        prepare().with_context(|| format!("cannot set up {}", store.path.display()))?;
        Ok(store)
    }

    /// Opens the store for a reader, who needs no lock. `None` if the run has no store yet.
    pub fn open_existing(dir: &RunDir) -> Result<Option<Self>> {
        if !path(dir).exists() {
            return Ok(None);
        }
        let store = Self::connect(dir, OpenFlags::empty())?;
        Ok((store.version()? > 0).then_some(store))
    }

    /// Like [`Self::open_existing`], but writes nothing to the disk if nobody else has the store open. Drop it soon: it
    /// may not see later events, and keeps writers waiting.
    ///
    /// Opened in the usual way, such a store would get a write-ahead log and its index for as long as it is read.
    pub fn open_for_one_read(dir: &RunDir) -> Result<Option<Self>> {
        let path = path(dir);
        let at_rest = fs::File::open(readers_lock(dir)).ok().and_then(|lock| {
            lock.try_lock_shared().ok()?;
            let store = Self { database: open_at_rest(&path)?, path, _readers_lock: Some(lock) };
            store.version().is_ok_and(|version| (1..=VERSION).contains(&version)).then_some(store)
        });
        at_rest.map_or_else(|| Self::open_existing(dir), |store| Ok(Some(store)))
    }

    /// Stores all of `events`, or none.
    pub fn append(&mut self, events: Vec<Event>) -> Result<Vec<EventRecord>> {
        self.insert(events, false)
    }

    /// Replaces the whole record with `events`, or changes nothing. Their numbers go on from those that they replace.
    pub fn restart(&mut self, events: Vec<Event>) -> Result<()> {
        self.insert(events, true).map(drop)
    }

    fn insert(&mut self, events: Vec<Event>, replaces_all: bool) -> Result<Vec<EventRecord>> {
        let at = Timestamp::from_millisecond(Timestamp::now().as_millisecond())?;
        let transaction =
            self.database.transaction_with_behavior(rusqlite::TransactionBehavior::Immediate)?;
        let mut records = Vec::new();
        for event in events {
            let (task, body) = match &event {
                Event::Run(event) => (None, serde_json::to_string(event)?),
                Event::Task { task, event } => (Some(task.as_str()), serde_json::to_string(event)?),
            };
            ensure!(
                JsonSize::of(&body).depth <= MAX_READABLE_DEPTH,
                "an event is nested too deeply to be read back"
            );
            let mut insert = transaction
                .prepare_cached("INSERT INTO events (at, task, body) VALUES (?, ?, ?)")?;
            let seq = insert.insert(params![at.as_millisecond(), task, body])?;
            records.push(EventRecord { seq: seq.try_into()?, at, event });
        }
        if let Some(first) = records.first().filter(|_| replaces_all) {
            transaction.execute("DELETE FROM events WHERE seq < ?", [i64::try_from(first.seq)?])?;
            transaction.execute("DELETE FROM checkpoint", [])?;
        }
        transaction.commit()?;
        Ok(records)
    }

    pub(super) fn rows_after(&self, seq: i64) -> Result<Vec<EventRow>> {
        let mut query = self
            .database
            .prepare("SELECT seq, at, task, body FROM events WHERE seq > ? ORDER BY seq")?;
        let rows = query.query_map([seq], |row| {
            Ok(EventRow { seq: row.get(0)?, at: row.get(1)?, task: row.get(2)?, body: row.get(3)? })
        })?;
        Ok(rows.collect::<Result<_, _>>()?)
    }

    /// Makes `rows` the end of the record, in place of any events from the first of them on. Events before `start` are
    /// those of an earlier round, and are removed.
    pub(super) fn replace_tail(&mut self, rows: &[EventRow], start: i64) -> Result<()> {
        let Some(first) = rows.first() else { return Ok(()) };
        let transaction = self.database.transaction()?;
        for table in ["events", "checkpoint"] {
            let delete = format!("DELETE FROM {table} WHERE seq >= ? OR seq < ?");
            transaction.execute(&delete, [first.seq, start])?;
        }
        for EventRow { seq, at, task, body } in rows {
            transaction
                .prepare_cached("INSERT INTO events VALUES (?, ?, ?, ?)")?
                .execute(params![seq, at, task, body])?;
        }
        Ok(transaction.commit()?)
    }

    pub fn replay(&self, visit: impl FnMut(EventRecord)) -> Result<()> {
        self.select("ORDER BY seq", visit)
    }

    pub fn replay_after(&self, seq: u64, visit: impl FnMut(EventRecord)) -> Result<()> {
        self.select(&format!("WHERE seq > {seq} ORDER BY seq"), visit)
    }

    /// Visits only the events of this `type`. The others are not parsed.
    pub fn replay_type(
        &self,
        event_type: &'static str,
        visit: impl FnMut(EventRecord),
    ) -> Result<()> {
        self.select(&format!("WHERE {} ORDER BY seq", has_type(event_type)), visit)
    }

    /// The sequence number of the last event that the checkpoint covers, and the checkpoint's JSON. `None` if there is
    /// no checkpoint, or another version of the program wrote it.
    pub fn checkpoint(&self) -> Option<(u64, String)> {
        let query = "SELECT seq, state FROM checkpoint WHERE program = ?";
        let read = |row: &rusqlite::Row| Ok((row.get::<_, i64>(0)?, row.get(1)?));
        let (seq, state) = self.database.query_row(query, [PROGRAM_VERSION], read).ok()?;
        Some((seq.try_into().ok()?, state))
    }

    pub fn set_checkpoint(&self, seq: u64, state: &str) -> Result<()> {
        let values = params![PROGRAM_VERSION, i64::try_from(seq)?, state];
        self.database.execute("REPLACE INTO checkpoint VALUES (1, ?, ?, ?)", values)?;
        Ok(())
    }

    /// At most `limit` of the events after `seq`, and fewer if they are large.
    pub fn page_after(&self, seq: u64, limit: usize) -> Result<Vec<EventRecord>> {
        let mut records = Vec::new();
        let seq = seq.min(i64::MAX as u64) as i64;
        let mut bytes = 0;
        let query = "SELECT octet_length(body) FROM events WHERE seq > ? ORDER BY seq";
        let mut query = self.database.prepare_cached(query)?;
        let sizes = query.query_map([seq], |row| row.get::<_, i64>(0))?.take(limit);
        let has_room = |size: &rusqlite::Result<i64>| {
            let before = bytes;
            bytes += size.as_ref().unwrap_or(&0);
            before < MAX_PAGE_BYTES
        };
        let limit = sizes.take_while(has_room).collect::<Result<Vec<_>, _>>()?.len();
        self.select(&format!("WHERE seq > {seq} ORDER BY seq LIMIT {limit}"), |it| {
            records.push(it)
        })?;
        Ok(records)
    }

    /// The file's inode, which tells this store from a later one at the same path. `None` if the file is gone.
    pub fn inode(&self) -> Option<u64> {
        self.path.metadata().ok().map(|file| file.ino())
    }

    pub fn last_seq(&self) -> Result<u64> {
        let query = "SELECT coalesce(max(seq), 0) FROM events";
        Ok(self.database.query_row(query, [], |row| row.get::<_, i64>(0))?.try_into()?)
    }

    /// The run's first event, whose time is when the run started.
    pub fn first(&self) -> Result<Option<EventRecord>> {
        let mut first = None;
        self.select("ORDER BY seq LIMIT 1", |record| first = Some(record))?;
        Ok(first)
    }

    pub fn last(&self) -> Result<Option<EventRecord>> {
        let mut last = None;
        self.select("ORDER BY seq DESC LIMIT 1", |record| last = Some(record))?;
        Ok(last)
    }

    /// The latest event of the run as a whole that has this `type`.
    pub fn latest(&self, event_type: &'static str) -> Result<Option<RunEvent>> {
        let mut latest = None;
        let clause =
            format!("WHERE task IS NULL AND {} ORDER BY seq DESC LIMIT 1", has_type(event_type));
        self.select(&clause, |record| {
            if let Event::Run(event) = record.event {
                latest = Some(event);
            }
        })?;
        Ok(latest)
    }

    fn select(&self, clause: &str, mut visit: impl FnMut(EventRecord)) -> Result<()> {
        let mut read = || {
            let mut query = self
                .database
                .prepare(&format!("SELECT seq, at, task, body FROM events {clause}"))?;
            let mut rows = query.query([])?;
            while let Some(row) = rows.next()? {
                let body = row.get_ref(3)?.as_str()?;
                let event = match row.get_ref(2)?.as_str_or_null()? {
                    Some(task) => Event::task(&TaskId::new(task), serde_json::from_str(body)?),
                    None => Event::Run(serde_json::from_str(body)?),
                };
                let (seq, at) =
                    (row.get::<_, i64>(0)?.try_into()?, Timestamp::from_millisecond(row.get(1)?)?);
                visit(EventRecord { seq, at, event });
            }
            anyhow::Ok(())
        };
        read().with_context(|| format!("cannot read {}", self.path.display()))
    }

    fn connect(dir: &RunDir, flags: OpenFlags) -> Result<Self> {
        let path = path(dir);
        // This is checked before SQLite opens the file, because opening it can write to it.
        ensure_readable(&path, version_in_header(&path))?;
        let open = || {
            let database =
                Connection::open_with_flags(&path, flags | OpenFlags::SQLITE_OPEN_READ_WRITE)?;
            database.busy_timeout(Duration::from_secs(10))?;
            let store = Self { database, path: path.clone(), _readers_lock: None };
            anyhow::Ok((store.version()?, store))
        };
        let (version, store) = open().with_context(|| {
            format!(
                "cannot open {} (`orchestrate clean --force {}` discards it)",
                path.display(),
                dir.id
            )
        })?;
        ensure_readable(&path, version)?;
        Ok(store)
    }

    fn version(&self) -> Result<u32> {
        Ok(self.database.pragma_query_value(None, "user_version", |row| row.get(0))?)
    }

    /// Fails if a newer version of this program wrote the run's store.
    pub fn ensure_not_newer(dir: &RunDir) -> Result<()> {
        match Self::open_existing(dir) {
            Err(error) if error.is::<NewerFormat>() => Err(error),
            _ => Ok(()),
        }
    }
}

impl RunDir {
    /// Removes the folder of a run that was refused before its first event.
    pub fn discard_if_unstarted(&self) {
        if matches!(EventStore::open_existing(self), Ok(None)) {
            let _ = fs::remove_dir_all(&self.path);
        }
    }
}

fn has_type(event_type: &str) -> String {
    format!(r#"body GLOB '{{"type":"{event_type}"*'"#)
}

/// The file on which [`EventStore::open_for_one_read`] holds a shared lock.
fn readers_lock(dir: &RunDir) -> PathBuf {
    dir.path.join("readers.lock")
}

/// Waits for those who read the database's file as one that cannot change. Call it once the write-ahead log exists,
/// after which no more of them begin.
fn await_readers_at_rest(dir: &RunDir) -> Result<()> {
    let lock =
        fs_err::File::options().append(true).create(true).open(readers_lock(dir))?.into_file();
    let deadline = Instant::now() + READERS_TIMEOUT;
    while let Err(fs::TryLockError::WouldBlock) = lock.try_lock() {
        ensure!(Instant::now() < deadline, "another process has been reading it for a minute");
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}

fn path(dir: &RunDir) -> PathBuf {
    dir.path.join("events.db")
}

/// The format version in the database's header, or 0 if the header cannot be relied on.
fn version_in_header(path: &Path) -> u32 {
    // SQLite reads the file for us, since closing a handle of our own would drop the locks of our other threads.
    let version =
        |it: Connection| it.pragma_query_value(None, "user_version", |row| row.get(0)).ok();
    open_at_rest(path).and_then(version).unwrap_or(0)
}

/// Opens the database's own file, with no lock and no other file. `None` if that may not be all of the database.
fn open_at_rest(path: &Path) -> Option<Connection> {
    // A database in use has this file, which holds its latest changes.
    if path.with_extension("db-wal").exists() {
        return None;
    }
    let escape = |byte: &u8| format!("%{byte:02x}");
    let name: String = path.as_os_str().as_bytes().iter().map(escape).collect();
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
    Connection::open_with_flags(format!("file:{name}?immutable=1"), flags).ok()
}

fn ensure_readable(path: &Path, version: u32) -> Result<(), NewerFormat> {
    if version <= VERSION { Ok(()) } else { Err(NewerFormat { path: path.into(), version }) }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "{path} was written by a newer version of orchestrate (format {version}; this one reads {VERSION})\n\
     hint: upgrade orchestrate; the run has been left untouched"
)]
struct NewerFormat {
    path: PathBuf,
    version: u32,
}
