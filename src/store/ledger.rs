//! The project's `ledger.db`, which holds what belongs to no single run: tokens, the answers to requests that may be
//! repeated, the daemon's runs, and webhooks that came early. `daemon`, `host`, `ops` and `dispatcher` use it.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, TransactionBehavior, params};

use crate::ids::RunId;

const VERSION: u32 = 1;
const MAX_ANSWERS: u32 = 100_000;
const MAX_EARLY_WEBHOOKS: u32 = 1000;

const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS tokens (
        name TEXT PRIMARY KEY,
        hash TEXT NOT NULL UNIQUE,
        role TEXT NOT NULL,
        created_at TEXT NOT NULL
    );
    CREATE TABLE IF NOT EXISTS answers (request TEXT NOT NULL UNIQUE, answer TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS hosted (run TEXT PRIMARY KEY, jobs INTEGER, is_due INTEGER NOT NULL);
    CREATE TABLE IF NOT EXISTS early (
        name TEXT NOT NULL,
        run TEXT NOT NULL,  -- empty if it is for the first that wants it
        body TEXT,
        by TEXT,
        UNIQUE (name, run)
    );";

/// A connection to the ledger, which threads may share.
#[derive(Clone)]
pub struct Ledger(Arc<Mutex<Connection>>);

pub struct TokenRow {
    pub name: String,
    pub role: String,
    pub created_at: String,
}

pub struct IncomingWebhook<'a> {
    pub name: &'a str,
    pub body: Option<String>,
    pub by: Option<&'a str>,
}

/// A webhook that has yet to reach a run.
pub struct EarlyWebhook {
    pub row_id: i64,
    pub name: String,
    pub body: Option<String>,
    pub by: Option<String>,
    /// Whether it is meant for one particular run. Otherwise it is for the first run that waits for it.
    pub is_addressed: bool,
}

/// The folder of the daemon's files. Only the user can enter it.
pub fn daemon_dir(data_dir: &Path) -> PathBuf {
    data_dir.join("daemon")
}

impl Ledger {
    pub fn open(data_dir: &Path) -> Result<Self> {
        let path = daemon_dir(data_dir).join("ledger.db");
        let open = || {
            super::create_private_dir(&daemon_dir(data_dir))?;
            let database = Connection::open(&path)?;
            database.busy_timeout(Duration::from_secs(20))?;
            let version: u32 = database.query_row("PRAGMA user_version", [], |row| row.get(0))?;
            ensure!(
                version <= VERSION,
                "a newer version of orchestrate wrote it\nhint: upgrade orchestrate"
            );
            if version == 0 {
                database.execute_batch(&format!(
                    "BEGIN IMMEDIATE; {SCHEMA} PRAGMA user_version = {VERSION}; COMMIT;"
                ))?;
            }
            Ok(Self(Arc::new(Mutex::new(database))))
        };
        open().with_context(|| format!("cannot open {}", path.display()))
    }

    /// Opens the ledger without creating it. `None` in a project that has never had a daemon or a token.
    pub fn open_existing(data_dir: &Path) -> Result<Option<Self>> {
        daemon_dir(data_dir).join("ledger.db").exists().then(|| Self::open(data_dir)).transpose()
    }

    fn database(&self) -> MutexGuard<'_, Connection> {
        self.0.lock().expect("no query panics")
    }

    /// Adds a token. Returns false, and adds nothing, if the name is taken.
    pub fn add_token(&self, name: &str, hash: &str, role: &str) -> Result<bool> {
        let row = params![name, hash, role, Timestamp::now().strftime("%FT%TZ").to_string()];
        Ok(self.database().execute("INSERT OR IGNORE INTO tokens VALUES (?, ?, ?, ?)", row)? == 1)
    }

    /// All tokens, or only the one with this hash.
    pub fn tokens(&self, hash: Option<&str>) -> Result<Vec<TokenRow>> {
        let database = self.database();
        let mut query = database.prepare_cached(
            "SELECT name, role, created_at FROM tokens WHERE hash = \
             coalesce(?, hash) ORDER BY name",
        )?;
        let rows = query.query_map([hash], |row| {
            Ok(TokenRow { name: row.get(0)?, role: row.get(1)?, created_at: row.get(2)? })
        })?;
        Ok(rows.collect::<Result<_, _>>()?)
    }

    /// Removes a token. Returns whether there was one with this name.
    pub fn remove_token(&self, name: &str) -> Result<bool> {
        Ok(self.database().execute("DELETE FROM tokens WHERE name = ?", [name])? == 1)
    }

    /// The answer that was stored for the request with this id, so that a repeat of it gets the same.
    pub fn answer_to(&self, request: &str) -> Result<Option<String>> {
        let query = "SELECT answer FROM answers WHERE request = ?";
        Ok(self.database().query_row(query, [request], |row| row.get(0)).optional()?)
    }

    pub fn save_answer(&self, request: &str, answer: &str) -> Result<()> {
        insert_answer(&self.database(), request, answer)
    }

    /// The runs that the daemon has yet to finish.
    pub fn hosted_runs(&self) -> Result<Vec<RunId>> {
        let database = self.database();
        let mut query = database.prepare("SELECT run FROM hosted WHERE is_due ORDER BY rowid")?;
        let rows = query.query_map([], |row| row.get::<_, String>(0))?;
        Ok(rows.flatten().filter_map(|run| run.parse().ok()).collect())
    }

    /// The run's own limit on seats, from when the daemon last had it.
    pub fn jobs_of(&self, run: &RunId) -> Result<Option<usize>> {
        let query = "SELECT jobs FROM hosted WHERE run = ?";
        let jobs: Option<Option<u32>> =
            self.database().query_row(query, [run.as_str()], |row| row.get(0)).optional()?;
        Ok(jobs.flatten().map(|jobs| jobs as usize))
    }

    pub fn start_hosting(&self, run: &RunId, jobs: Option<usize>) -> Result<()> {
        let row = params![run.as_str(), jobs.and_then(|jobs| u32::try_from(jobs).ok())];
        self.database().execute("INSERT OR REPLACE INTO hosted VALUES (?, ?, TRUE)", row)?;
        Ok(())
    }

    pub fn stop_hosting(&self, run: &RunId) -> Result<()> {
        let database = self.database();
        database.execute("DELETE FROM hosted WHERE run = ? AND jobs IS NULL", [run.as_str()])?;
        database.execute("UPDATE hosted SET is_due = FALSE WHERE run = ?", [run.as_str()])?;
        Ok(())
    }

    /// Forgets a run that has been removed, since another run may take its name.
    pub fn forget_run(&self, run: &RunId) -> Result<()> {
        self.database().execute("DELETE FROM hosted WHERE run = ?", [run.as_str()])?;
        Ok(())
    }

    /// Stores a webhook for `run`, or else for the first run that waits for it. It replaces an earlier one with the
    /// same name and run. Returns its row id.
    pub fn save_early_webhook(&self, webhook: &IncomingWebhook, run: Option<&str>) -> Result<i64> {
        insert_early_webhook(&self.database(), webhook, run.unwrap_or_default())
    }

    /// In one transaction: deletes the row `unaddressed_row`, stores the webhook for each of `runs`, and stores
    /// `answer`, which is a request's id and its answer.
    pub fn assign_early_webhook(
        &self,
        webhook: &IncomingWebhook,
        runs: &[RunId],
        unaddressed_row: Option<i64>,
        answer: Option<[String; 2]>,
    ) -> Result<()> {
        let mut database = self.database();
        let transaction = database.transaction_with_behavior(TransactionBehavior::Immediate)?;
        transaction.execute("DELETE FROM early WHERE rowid = ?", [unaddressed_row])?;
        for run in runs {
            insert_early_webhook(&transaction, webhook, run.as_str())?;
        }
        answer
            .map(|[request, answer]| insert_answer(&transaction, &request, &answer))
            .transpose()?;
        Ok(transaction.commit()?)
    }

    pub fn early_webhooks_for(&self, run: &RunId) -> Result<Vec<EarlyWebhook>> {
        let database = self.database();
        let mut query = database.prepare(
            "SELECT rowid, name, body, by, run != '' FROM early WHERE \
             run IN ('', ?) ORDER BY run DESC",
        )?;
        let rows = query.query_map([run.as_str()], |row| {
            Ok(EarlyWebhook {
                row_id: row.get(0)?,
                name: row.get(1)?,
                body: row.get(2)?,
                by: row.get(3)?,
                is_addressed: row.get(4)?,
            })
        })?;
        Ok(rows.collect::<Result<_, _>>()?)
    }

    pub fn remove_early_webhook(&self, number: i64) -> Result<()> {
        Ok(self.database().execute("DELETE FROM early WHERE rowid = ?", [number]).map(drop)?)
    }
}

fn insert_answer(database: &Connection, request: &str, answer: &str) -> Result<()> {
    if database.execute("INSERT OR IGNORE INTO answers VALUES (?, ?)", [request, answer])? == 1 {
        let oldest = database.last_insert_rowid() - i64::from(MAX_ANSWERS);
        database.execute("DELETE FROM answers WHERE rowid <= ?", [oldest])?;
    }
    Ok(())
}

/// Inserts a webhook and returns its row id. The id is the time, because SQLite would reuse its own ids once their
/// rows were deleted.
fn insert_early_webhook(
    database: &Connection,
    webhook: &IncomingWebhook,
    run: &str,
) -> Result<i64> {
    database.execute(
        "INSERT OR REPLACE INTO early (rowid, name, run, body, by)
         VALUES (max(?, (SELECT coalesce(max(rowid), 0) + 1 FROM early)), ?, ?, ?, ?)",
        params![Timestamp::now().as_microsecond(), webhook.name, run, webhook.body, webhook.by],
    )?;
    let number = database.last_insert_rowid();
    database.execute(
        "DELETE FROM early WHERE rowid NOT IN (SELECT rowid FROM \
         early ORDER BY rowid DESC LIMIT ?)",
        [MAX_EARLY_WEBHOOKS],
    )?;
    Ok(number)
}
