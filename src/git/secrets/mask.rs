//! Makes copies of work commits with their secrets masked. `store` pushes those in place of the originals.

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;

use anyhow::Result;

use super::scan::{LeakingFile, SECRETS_TRAILER, SecretsTrailer};
use crate::event::SavedWork;
use crate::git::{Repo, lossy};
use crate::ids::Oid;
use crate::secrets::{SECRET_MASK, SecretKind, Secrets, mask_ranges};

/// The trailer of a masked copy that names the original commit.
const ORIGINAL_TRAILER: &str = "Orchestrate-Masked: ";
/// A larger file is masked as a whole, so that it need not be held in memory.
const MAX_EDITED_SIZE: usize = 16 << 20;

pub struct SecretMasker {
    repo: Repo,
    secrets: Secrets,
    /// For each commit that has been scanned, the commit to push: itself or its masked copy.
    pushable: HashMap<Oid, Oid>,
}

impl SecretMasker {
    pub fn new(repo: &Repo, secrets: Secrets) -> Self {
        Self { repo: repo.clone(), secrets, pushable: HashMap::new() }
    }

    /// The commit to push for `work`: itself, or a masked copy if it or an earlier snapshot behind it holds a secret.
    pub async fn pushable(&mut self, work: &Oid) -> Result<Oid> {
        // The first parent of work is its base. The second is the snapshot that it replaced.
        let (mut snapshots, mut next) = (Vec::new(), Some(work.clone()));
        while let Some(commit) = next.take().filter(|it| !self.pushable.contains_key(it)) {
            let parents = self.repo.parents_of(&commit).await?;
            next = parents.get(1).cloned();
            snapshots.push((commit, parents));
        }
        for (commit, parents) in snapshots.into_iter().rev() {
            let pushable = self.mask(&commit, &parents).await?;
            self.pushable.insert(commit, pushable);
        }
        Ok(self.pushable[work].clone())
    }

    async fn mask(&self, commit: &Oid, parents: &[Oid]) -> Result<Oid> {
        let repo = &self.repo;
        // Only a commit that was fetched can lack its parents.
        if parents.is_empty() {
            return Ok(commit.clone());
        }
        let SecretsTrailer { allowed, .. } = repo.read_secrets_trailer(commit).await?;
        let secrets = repo.with_recorded_values(&self.secrets, commit).await?;
        let mut files = repo.scan(&parents[0], commit, &secrets, &allowed).await?;
        files.retain(|file| file.hits.iter().any(|hit| hit.found.kind != SecretKind::Mask));
        let replaced = parents.get(1).map(|parent| &self.pushable[parent]);
        let original = lossy(&repo.database().read(commit.as_str()).await?.contents);
        let (headers, message) = original.split_once("\n\n").unwrap_or((&original, ""));
        if files.is_empty() && replaced == parents.get(1) && secrets.redact(message) == message {
            return Ok(commit.clone());
        }

        // With the same author and time, the copy is the same commit whenever it is made.
        let mut copy = format!("tree {}\n", self.masked_tree(commit, &files).await?);
        copy.extend([&parents[0]].into_iter().chain(replaced).map(|it| format!("parent {it}\n")));
        let is_link = |line: &&str| line.starts_with("tree ") || line.starts_with("parent ");
        copy.extend(headers.lines().filter(|line| !is_link(line)).map(|line| format!("{line}\n")));
        copy.push('\n');
        for line in message.lines().filter(|line| !line.starts_with(SECRETS_TRAILER)) {
            copy += &format!("{}\n", secrets.redact(line));
        }
        copy += &SecretsTrailer { allowed, values: Vec::new() }.trailer();
        copy += &format!("{ORIGINAL_TRAILER}{commit}\n");
        repo.database().write_commit(copy.as_bytes()).await
    }

    async fn masked_tree(&self, commit: &Oid, files: &[LeakingFile]) -> Result<Oid> {
        let (repo, database) = (&self.repo, self.repo.database());
        let mut entries = Vec::new();
        for file in files {
            let (change, path) = (&file.change, file.change.path.as_os_str().as_bytes());
            let size = database.size_of(&change.new_blob).await?.unwrap_or_default();
            let contents = match file.is_complete && size <= MAX_EDITED_SIZE {
                true => mask_ranges(
                    &database.read(&change.new_blob).await?.contents,
                    file.ranges(false),
                ),
                false => SECRET_MASK.into(),
            };
            let blob = repo.git(["hash-object", "-w", "--stdin"]).input(contents).oid().await?;
            // The mode 0 removes an entry.
            entries.extend([format!("0 {blob}\t").as_bytes(), path, b"\0"].concat());
            entries.extend(format!("{} {blob}\t", change.new_mode).as_bytes());
            entries.extend(mask_ranges(path, file.ranges(true)));
            entries.push(0);
        }
        repo.tree_with_entries(commit, entries).await
    }
}

impl Repo {
    /// The masked copy of `work` that another machine has pushed, if there is one here.
    pub async fn masked_copy_of(&self, work: &SavedWork) -> Result<Option<Oid>> {
        let trailer = format!("{ORIGINAL_TRAILER}{}", work.commit);
        let mut next = self.ref_target(&work.r#ref).await?;
        while let Some(commit) = next {
            let text = lossy(&self.database().read(commit.as_str()).await?.contents);
            if text.lines().any(|line| line == trailer) {
                return Ok(Some(commit));
            }
            next = self.parents_of(&commit).await?.get(1).cloned();
        }
        Ok(None)
    }

    /// The parents of `commit`. The list is empty if this repository lacks any of them.
    async fn parents_of(&self, commit: &Oid) -> Result<Vec<Oid>> {
        let database = self.database();
        let text = lossy(&database.read(commit.as_str()).await?.contents);
        let headers = text.lines().take_while(|line| !line.is_empty());
        let parents: Vec<_> =
            headers.filter_map(|line| line.strip_prefix("parent ")).map(Oid::new).collect();
        for parent in &parents {
            if database.size_of(parent.as_str()).await?.is_none() {
                return Ok(Vec::new());
            }
        }
        Ok(parents)
    }
}
