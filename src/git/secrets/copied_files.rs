//! Reads the secrets in the files that `[workspace] copy` brings into worktrees, so that a run can redact them and
//! keep them out of commits. It is called when a run starts.

use std::fs;

use anyhow::Result;

use crate::git::Repo;
use crate::git::generated_files::is_dependency_folder;
use crate::git::paths::{PathSet, ancestors_top_down};
use crate::secrets::Secret;
use crate::text;

/// `copy` may name a large folder of data. Files with secrets are small and near the top, so only those are read.
const MAX_FILES: usize = 1000;
const MAX_FILE_SIZE: u64 = 256 << 10;
const MAX_SECRET_BYTES: usize = 64 << 10;

impl Repo {
    /// Finds the secrets in the checkout's untracked files that `globs` match, apart from installed dependencies.
    pub async fn secrets_in_copied_files(&self, globs: &[String]) -> Result<Vec<Secret>> {
        if globs.is_empty() {
            return Ok(Vec::new());
        }
        let mut paths = self.untracked_matching(globs).await?;
        let root = self.root().to_owned();
        let reading = tokio::task::spawn_blocking(move || {
            let folders: PathSet = paths
                .iter()
                .filter_map(|path| path.parent())
                .flat_map(ancestors_top_down)
                .map(Into::into)
                .collect();
            let dependencies: PathSet =
                folders.iter().filter(|it| is_dependency_folder(&root.join(it))).cloned().collect();
            paths.retain(|path| !dependencies.covers(path) && !path.starts_with(".orchestrate"));
            paths.sort_by_cached_key(|path| path.iter().count());
            let secrets = paths.iter().take(MAX_FILES).flat_map(|path| {
                let file = root.join(path);
                let is_small =
                    file.metadata().is_ok_and(|it| it.is_file() && it.len() <= MAX_FILE_SIZE);
                let bytes = is_small.then(|| fs::read(file).ok()).flatten().unwrap_or_default();
                Secret::find_in_file(path, &text::decode(&bytes))
            });
            let mut bytes = 0;
            let fits = |secret: &Secret| {
                bytes += secret.value.len();
                bytes <= MAX_SECRET_BYTES
            };
            secrets.take_while(fits).collect()
        });
        Ok(reading.await?)
    }
}
