//! Inbox files in the Babel Tower format: one JSON message to a line, one file to a member.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;

use crate::event::{TaskId, digest};
use crate::store::replace_file;

pub const ORCHESTRATOR: &str = "orchestrator";
pub const USER: &str = "user";

#[derive(Clone, Debug, Serialize)]
pub struct Message {
    pub id: String,
    pub from: String,
    pub to: String,
    pub r#type: MessageType,
    pub priority: &'static str,
    pub subject: String,
    pub body: String,
    /// The run.
    pub task_id: String,
    pub artifacts: Vec<String>,
    pub created_at: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum MessageType {
    TaskAssign,
    TaskReport,
    Handoff,
}

/// The ids of the messages that each member has read.
pub type ReadMarks = BTreeMap<String, BTreeSet<String>>;

/// A folder with `manifest.yaml` and `inbox/`.
pub struct Mailroom {
    pub dir: PathBuf,
}

impl Message {
    /// The same `seed` at the same time gives the same id.
    pub fn id_for(at: Timestamp, seed: &str) -> String {
        format!("msg_{}_{}", at.strftime("%Y%m%d_%H%M%S"), &digest(seed.as_bytes())[..6])
    }

    /// The same for a message of ours that is written again at another time.
    pub fn identity(&self) -> String {
        identity(&self.id, &self.from, &self.to)
    }

    pub fn timestamp(at: Timestamp) -> String {
        at.strftime("%Y-%m-%dT%H:%M:%S+00:00").to_string()
    }
}

impl Mailroom {
    pub fn manifest(&self) -> PathBuf {
        self.dir.join("manifest.yaml")
    }

    pub fn write_manifest<'a>(
        &self,
        id: &str,
        name: &str,
        members: impl Iterator<Item = &'a str>,
    ) -> io::Result<()> {
        // A JSON string is also a YAML string, whatever it holds.
        let mut yaml =
            format!("version: 1\ntask_id: {}\nname: {}\nmembers:\n", json!(id), json!(name));
        yaml.extend(members.map(|member| format!("  - {}\n", json!(member))));
        fs::create_dir_all(self.dir.join("inbox"))?;
        replace_file(&self.manifest(), yaml.as_bytes())
    }

    pub fn write_read_marks(&self, marks: &ReadMarks) -> io::Result<()> {
        let state = json!({"version": 1, "read": marks});
        replace_file(&self.dir.join("inbox/.state.json"), state.to_string().as_bytes())
    }

    /// One write under a lock, which first ends a line that another writer left torn.
    pub fn append(&self, message: &Message) -> io::Result<()> {
        let mut inbox =
            File::options().read(true).append(true).create(true).open(self.inbox(&message.to))?;
        // An append is whole even without the lock, so a holder that hangs is not waited for long.
        let deadline = Instant::now() + Duration::from_secs(1);
        while inbox.try_lock().is_err() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
        let mut last = [b'\n'];
        if let Some(offset) = inbox.metadata()?.len().checked_sub(1) {
            inbox.read_exact_at(&mut last, offset)?;
        }
        let separator = if last == [b'\n'] { "" } else { "\n" };
        inbox.write_all(format!("{separator}{}\n", json!(message)).as_bytes())
    }

    /// The id of each message in an inbox, by its [`Message::identity`].
    pub fn ids_in(&self, member: &str) -> HashMap<String, String> {
        let Ok(inbox) = File::open(self.inbox(member)) else { return HashMap::new() };
        let entry = |line: Vec<u8>| {
            let message: serde_json::Value = serde_json::from_slice(&line).ok()?;
            let id = message["id"].as_str()?;
            Some((identity(id, message["from"].as_str()?, member), id.to_owned()))
        };
        BufReader::new(inbox).split(b'\n').map_while(Result::ok).filter_map(entry).collect()
    }

    fn inbox(&self, member: &str) -> PathBuf {
        self.dir.join("inbox").join(format!("{}.jsonl", TaskId::new(member).escaped()))
    }
}

fn identity(id: &str, from: &str, to: &str) -> String {
    format!("{:?}", (id.rsplit('_').next(), from, to))
}
