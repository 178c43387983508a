//! Decides whether the user trusts a project's `orchestrate.toml`: either their agents file lists the project, or the
//! file is as `init` wrote it on this machine.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

use crate::agents::{AgentRegistry, user_agents_path};
use crate::config::{with_tilde, xdg_dir};
use crate::folders::create_private_dir;

const RECORDS_DIR: &str = "orchestrate/written-settings";

pub(super) enum Trust {
    Given,
    Missing { how_to_give: String },
}

impl Trust {
    /// The trust in the settings `text` of the project at `root`, which holds no symbolic link.
    pub fn of(root: &Path, text: &str, agents: &AgentRegistry) -> Self {
        let is_root = |path: &Path| path.canonicalize().is_ok_and(|it| it == root);
        let record = record_file(root).and_then(|file| fs_err::read_to_string(file).ok());
        if agents.trusted_projects.iter().any(|it| is_root(it))
            || record.is_some_and(|record| record == hash(text.as_bytes()))
        {
            return Self::Given;
        }
        let file = agents.file.as_ref().map(|(file, _)| file.clone()).or_else(user_agents_path);
        let file = file.unwrap_or_else(|| root.join("agents.toml"));
        let entry = if file.parent().is_some_and(is_root) { ".".into() } else { with_tilde(root) };
        let (entry, file) = (toml::Value::from(entry), with_tilde(&file));
        let how_to_give = if agents.trusted_projects.is_empty() {
            format!("put `trusted_projects = [{entry}]` at the top of {file}")
        } else {
            format!("add {entry} to `trusted_projects` in {file}")
        };
        Self::Missing { how_to_give }
    }
}

/// Trusts the settings of the project at `root` for as long as they are exactly `text`.
pub fn trust_written_settings(root: &Path, text: &str) -> Result<()> {
    let file = record_file(&fs_err::canonicalize(root)?)
        .context("there is no home folder\nhint: set XDG_STATE_HOME")?;
    file.parent().map(create_private_dir).transpose()?;
    Ok(fs_err::write(file, hash(text.as_bytes()))?)
}

/// It lies outside the project, so that no download brings it and no task in shared mode can write it.
fn record_file(root: &Path) -> Option<PathBuf> {
    let folder = xdg_dir("XDG_STATE_HOME", ".local/state")?.join(RECORDS_DIR);
    Some(folder.join(hash(root.as_os_str().as_encoded_bytes())))
}

fn hash(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}
