//! Reads the project's files from a commit or from a shared folder, so that `analyzer` can follow a check's scripts.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::Result;

use crate::git::Repo;
use crate::ids::Oid;

const MAX_SCRIPT_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy)]
pub enum ProjectFiles<'a> {
    Commit(&'a Repo, &'a Oid),
    Folder(&'a Path),
}

impl ProjectFiles<'_> {
    /// `None` if there is no text file at `path`. An absolute path is read from the disk.
    pub async fn text(self, path: &str) -> Result<Option<String>> {
        match self {
            Self::Commit(repo, commit) if !path.starts_with('/') => {
                repo.text_at(commit, path).await
            }
            Self::Commit(..) => Ok(read(Path::new(path))),
            Self::Folder(folder) => Ok(read(&folder.join(path))),
        }
    }

    /// Resolves `path`, as written by a command that runs in `dir`, to a path from the project's root.
    /// It is absolute if it lies outside the project, and `None` if it climbs out of it.
    pub fn locate(self, dir: &str, path: &str) -> Option<String> {
        let root = match self {
            Self::Commit(repo, _) => repo.root(),
            Self::Folder(folder) => folder,
        };
        let relative = match Path::new(path).strip_prefix(root) {
            Ok(inside) => inside.to_str()?.to_owned(),
            Err(_) if path.starts_with('/') => return Some(path.into()),
            Err(_) => format!("{dir}/{path}"),
        };
        let mut parts = Vec::new();
        for part in relative.split('/') {
            match part {
                "" | "." => {}
                ".." => drop(parts.pop()?),
                _ => parts.push(part),
            }
        }
        Some(parts.join("/"))
    }

    /// The folders that hold a file called `name`. A shared folder is not searched.
    pub async fn folders_with(self, name: &str) -> Result<Vec<String>> {
        let Self::Commit(repo, commit) = self else { return Ok(Vec::new()) };
        let folder = |path: String| {
            let (folder, file) = path.rsplit_once('/').unwrap_or(("", &path));
            (file == name).then(|| folder.to_owned())
        };
        Ok(repo.files_in(commit).await?.into_iter().filter_map(folder).collect())
    }
}

fn read(path: &Path) -> Option<String> {
    // Opening a named pipe would wait for ever.
    let file = path.is_file().then(|| File::open(path).ok())??;
    let mut bytes = Vec::new();
    file.take(MAX_SCRIPT_BYTES).read_to_end(&mut bytes).ok()?;
    (!bytes.contains(&0)).then(|| crate::text::decode(&bytes).into_owned())
}
