//! Reads and writes single git objects and refs through long-lived git processes, which saves starting git for each.
//! `Repo` and `Worktree` use it for their most frequent operations.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, ensure};
use tokio::sync::OnceCell;

use super::generated::MAX_FILE_SIZE;
use super::helper::{Helper, lines};
use super::identity::Identity;
use super::recent::{Object, Recent};
use super::{Git, Repo, lossy};
use crate::event::Oid;

/// The object database of a repository. Its git processes live as long as somebody holds it. Every worktree holds it,
/// so they last for a whole run.
pub(super) struct Database {
    reader: Helper,
    commit_writer: Helper,
    tree_writer: Helper,
    ref_writer: Helper,
    /// The folder for the temporary file from which git reads an object that we write.
    drafts: PathBuf,
    recent: Mutex<Recent>,
    pub identity: OnceCell<Identity>,
}

/// The first line of a reply from `git cat-file`.
pub(super) struct Header {
    pub oid: Oid,
    pub kind: String,
    pub size: usize,
}

impl Repo {
    pub(super) fn database(&self) -> Arc<Database> {
        let mut held = self.0.database.lock().unwrap_or_else(PoisonError::into_inner);
        held.upgrade().unwrap_or_else(|| {
            let database = Arc::new(Database::new(self.root(), self.common_dir()));
            *held = Arc::downgrade(&database);
            database
        })
    }
}

impl Database {
    fn new(root: &Path, common_dir: &Path) -> Self {
        let helper = |args: &[&str]| Helper::new(Git::new(root).args(args));
        let writer =
            |kind| helper(&["hash-object", "-w", "-t", kind, "--no-filters", "--stdin-paths"]);
        Self {
            reader: helper(&["cat-file", "--batch-command"]),
            commit_writer: writer("commit"),
            tree_writer: writer("tree"),
            ref_writer: helper(&["update-ref", "-m", "orchestrate", "--stdin"]),
            drafts: common_dir.join("objects"),
            recent: Mutex::default(),
            identity: OnceCell::new(),
        }
    }

    /// Looks up the hash, kind and size of the object `name`. Returns `None` if there is no such object.
    pub async fn find(&self, name: &str) -> Result<Option<Header>> {
        let reply = self.reader.ask(&format!("info {}\n", word(name)?), lines::<1>).await?;
        Ok(Header::parse(&reply))
    }

    /// Returns the size of an object in bytes, or `None` if there is no object with this hash.
    pub async fn size_of(&self, hash: &str) -> Result<Option<usize>> {
        if let Some(object) = self.recent().get(&Oid::new(hash)) {
            return Ok(Some(object.contents.len()));
        }
        Ok(self.find(hash).await?.map(|header| header.size))
    }

    /// Whether `blob` exists, and is too large to be pushed.
    pub async fn is_too_large(&self, blob: &str) -> Result<bool> {
        Ok(self.find(blob).await?.is_some_and(|header| header.size as u64 > MAX_FILE_SIZE))
    }

    pub async fn read(&self, name: &str) -> Result<Arc<Object>> {
        if let Some(object) = self.recent().get(&Oid::new(name)) {
            return Ok(object);
        }
        let length = |reply: &[u8]| {
            let start = lines::<1>(reply)?;
            Some(Header::parse(&reply[..start]).map_or(start, |header| start + header.size + 1))
        };
        let reply = self.reader.ask(&format!("contents {}\n", word(name)?), length).await?;
        let start = lines::<1>(&reply).unwrap_or_default();
        let header = Header::parse(&reply[..start])
            .with_context(|| format!("git cannot find the object {name}"))?;
        Ok(self.remember(header.oid, header.kind, &reply[start..start + header.size]))
    }

    pub async fn write_commit(&self, contents: &[u8]) -> Result<Oid> {
        self.write(&self.commit_writer, "commit", contents).await
    }

    pub async fn write_tree(&self, contents: &[u8]) -> Result<Oid> {
        self.write(&self.tree_writer, "tree", contents).await
    }

    /// Points the ref `name` at `to`.
    pub async fn set_ref(&self, name: &str, to: &Oid) -> Result<()> {
        self.transact(format!("update {} {to}", word(name)?)).await
    }

    /// Points the ref `name` at `to`. Fails unless the ref is at `from`, or, if `from` is `None`, does not exist.
    pub async fn swap_ref(&self, name: &str, from: Option<&Oid>, to: &Oid) -> Result<()> {
        let name = word(name)?;
        self.transact(match from {
            Some(from) => format!("update {name} {to} {from}"),
            None => format!("create {name} {to}"),
        })
        .await
    }

    /// Runs one ref transaction. Git answers with a line each for `start` and `commit`, and exits if it refuses.
    async fn transact(&self, command: String) -> Result<()> {
        self.ref_writer.ask(&format!("start\n{command}\ncommit\n"), lines::<2>).await.map(drop)
    }

    async fn write(&self, writer: &Helper, kind: &str, contents: &[u8]) -> Result<Oid> {
        // If we are killed and leave the file behind, `git gc` removes it because of this prefix.
        let draft = tempfile::Builder::new().prefix("tmp_").tempfile_in(&self.drafts);
        let draft = draft
            .and_then(|mut draft| draft.write_all(contents).map(|()| draft))
            .with_context(|| format!("cannot write to {}", self.drafts.display()))?;
        let reply = writer.ask(&format!("{}\n", quoted(draft.path())), lines::<1>).await?;
        Ok(self.remember(Oid::new(lossy(&reply).trim_end()), kind.into(), contents).oid.clone())
    }

    fn remember(&self, oid: Oid, kind: String, contents: &[u8]) -> Arc<Object> {
        let object = Arc::new(Object { oid, kind, contents: contents.into() });
        self.recent().keep(&object);
        object
    }

    fn recent(&self) -> MutexGuard<'_, Recent> {
        self.recent.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Header {
    fn parse(line: &[u8]) -> Option<Self> {
        let mut words = str::from_utf8(line).ok()?.split_ascii_whitespace();
        Some(Self {
            oid: Oid::new(words.next()?),
            kind: words.next()?.to_owned(),
            size: words.next()?.parse().ok()?,
        })
    }
}

/// Rejects a name with a space or a control character, which would make one request read as another.
fn word(name: &str) -> Result<&str> {
    let is_one_word = !name.contains(|it: char| it == ' ' || it.is_ascii_control());
    ensure!(is_one_word, "{name:?} is not a name that git allows");
    Ok(name)
}

/// Quotes `path` in git's C-like style, which can express any path.
fn quoted(path: &Path) -> String {
    let spell = |&byte: &u8| match byte {
        b' '..=b'~' if !b"\"\\".contains(&byte) => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    format!("\"{}\"", path.as_os_str().as_encoded_bytes().iter().map(spell).collect::<String>())
}
