//! Reads and writes single git objects and refs through long-lived git processes, which saves starting git for each.
//! `Repo` and `Worktree` use it for their most frequent operations.

mod batch_process;
mod index_to_tree;
mod object_cache;
mod tree_diff_merge;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, ensure};
use tokio::sync::OnceCell;

use crate::git::commit_identity::CommitIdentity;
use crate::git::generated_files::MAX_FILE_SIZE;
use crate::git::{GitCommand, GitFailure, lossy};
use crate::ids::Oid;
use batch_process::{BatchProcess, lines};
use object_cache::{GitObject, ObjectCache};
pub(super) use tree_diff_merge::TreeChange;

/// The object database of a repository. Its git processes live as long as somebody holds it. Every worktree holds it,
/// so they last for a whole run.
pub(in crate::git) struct ObjectDatabase {
    reader: BatchProcess,
    commit_writer: BatchProcess,
    tree_writer: BatchProcess,
    ref_writer: BatchProcess,
    /// The folder for the temporary file from which git reads an object that we write.
    temp_dir: PathBuf,
    cache: Mutex<ObjectCache>,
    pub identity: OnceCell<CommitIdentity>,
    pub signs_commits: OnceCell<bool>,
}

/// The first line of a reply from `git cat-file`.
pub(in crate::git) struct ObjectHeader {
    pub oid: Oid,
    pub kind: String,
    pub size: usize,
}

impl ObjectDatabase {
    pub fn new(root: &Path, common_dir: &Path) -> Self {
        let git = |args: &[&str]| GitCommand::new(root).args(args);
        let with_refs = |git| BatchProcess::new(git, Some(common_dir.join("packed-refs")));
        let writer = |kind| {
            let args = ["hash-object", "-w", "-t", kind, "--no-filters", "--stdin-paths"];
            BatchProcess::new(git(&args), None)
        };
        Self {
            reader: with_refs(git(&["cat-file", "--batch-command"])),
            commit_writer: writer("commit"),
            tree_writer: writer("tree"),
            ref_writer: with_refs(git(&["update-ref", "-m", "orchestrate", "--stdin"])),
            temp_dir: common_dir.join("objects"),
            cache: Mutex::default(),
            identity: OnceCell::new(),
            signs_commits: OnceCell::new(),
        }
    }

    /// Looks up the hash, kind and size of the object `name`. Returns `None` if there is no such object.
    pub async fn find(&self, name: &str) -> Result<Option<ObjectHeader>> {
        let reply = self
            .reader
            .send_request(&format!("info {}\n", checked_name(name)?), lines::<1>)
            .await?;
        Ok(ObjectHeader::parse(&reply))
    }

    /// Returns the size of an object in bytes, or `None` if there is no object with this hash.
    pub async fn size_of(&self, hash: &str) -> Result<Option<usize>> {
        if let Some(object) = self.cache().get(&Oid::new(hash)) {
            return Ok(Some(object.contents.len()));
        }
        Ok(self.find(hash).await?.map(|header| header.size))
    }

    /// Whether `blob` exists, and is too large to be pushed.
    pub async fn is_too_large(&self, blob: &str) -> Result<bool> {
        Ok(self.find(blob).await?.is_some_and(|header| header.size as u64 > MAX_FILE_SIZE))
    }

    pub async fn read(&self, name: &str) -> Result<Arc<GitObject>> {
        if let Some(object) = self.cache().get(&Oid::new(name)) {
            return Ok(object);
        }
        let length = |reply: &[u8]| {
            let start = lines::<1>(reply)?;
            Some(
                ObjectHeader::parse(&reply[..start])
                    .map_or(start, |header| start + header.size + 1),
            )
        };
        let reply = self
            .reader
            .send_request(&format!("contents {}\n", checked_name(name)?), length)
            .await?;
        let start = lines::<1>(&reply).unwrap_or_default();
        let header = ObjectHeader::parse(&reply[..start])
            .ok_or_else(|| GitFailure(format!("git cannot find the object {name}")))?;
        Ok(self.cache_object(header.oid, header.kind, &reply[start..start + header.size]))
    }

    pub async fn write_commit(&self, contents: &[u8]) -> Result<Oid> {
        self.write(&self.commit_writer, "commit", contents).await
    }

    pub async fn write_tree(&self, contents: &[u8]) -> Result<Oid> {
        self.write(&self.tree_writer, "tree", contents).await
    }

    /// Points the ref `name` at `to`.
    pub async fn set_ref(&self, name: &str, to: &Oid) -> Result<()> {
        self.run_ref_transaction(format!("update {} {to}", checked_name(name)?)).await
    }

    /// Points the ref `name` at `to`. Fails unless the ref is at `from`, or, if `from` is `None`, does not exist.
    pub async fn swap_ref(&self, name: &str, from: Option<&Oid>, to: &Oid) -> Result<()> {
        let name = checked_name(name)?;
        self.run_ref_transaction(match from {
            Some(from) => format!("update {name} {to} {from}"),
            None => format!("create {name} {to}"),
        })
        .await
    }

    pub async fn delete_ref(&self, name: &str) -> Result<()> {
        self.run_ref_transaction(format!("delete {}", checked_name(name)?)).await
    }

    /// Runs one ref transaction. Git answers with a line each for `start` and `commit`, and exits if it refuses.
    async fn run_ref_transaction(&self, command: String) -> Result<()> {
        self.ref_writer
            .send_request(&format!("start\n{command}\ncommit\n"), lines::<2>)
            .await
            .map(drop)
    }

    async fn write(&self, writer: &BatchProcess, kind: &str, contents: &[u8]) -> Result<Oid> {
        // If we are killed and leave the file behind, `git gc` removes it because of this prefix.
        let temp_file = tempfile::Builder::new().prefix("tmp_").tempfile_in(&self.temp_dir);
        let temp_file = temp_file
            .and_then(|mut temp_file| temp_file.write_all(contents).map(|()| temp_file))
            .with_context(|| format!("cannot write to {}", self.temp_dir.display()))?;
        let reply =
            writer.send_request(&format!("{}\n", quoted(temp_file.path())), lines::<1>).await?;
        Ok(self.cache_object(Oid::new(lossy(&reply).trim_end()), kind.into(), contents).oid.clone())
    }

    fn cache_object(&self, oid: Oid, kind: String, contents: &[u8]) -> Arc<GitObject> {
        let object = Arc::new(GitObject { oid, kind, contents: contents.into() });
        self.cache().insert(&object);
        object
    }

    fn cache(&self) -> MutexGuard<'_, ObjectCache> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl ObjectHeader {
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
fn checked_name(name: &str) -> Result<&str> {
    let is_one_word = !name.contains(|it: char| it == ' ' || it.is_ascii_control());
    ensure!(is_one_word, "{name:?} is not a name that git allows");
    Ok(name)
}

/// Quotes `path` in git's C-like style, which can express any path.
fn quoted(path: &Path) -> String {
    let escape = |&byte: &u8| match byte {
        b' '..=b'~' if !b"\"\\".contains(&byte) => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    format!("\"{}\"", path.as_os_str().as_encoded_bytes().iter().map(escape).collect::<String>())
}
