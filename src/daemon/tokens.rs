//! Makes and hashes the tokens that give access to the daemon. Only the owner's token is kept in a file; of the others
//! only a hash is stored. The token operations and `server` call it.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};

use anyhow::{Context, Result};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::lock::file_path;
use crate::ipc::TokenRole;
use crate::process::TOKEN_PREFIX;
use crate::project::Project;
use crate::store::TokenRow;

/// The name that is recorded for whoever presents the daemon's own token.
pub const OWNER: &str = "owner";
/// The name that is recorded for whoever presents a webhook's signature.
pub const WEBHOOK: &str = "webhook";

pub fn generate() -> Result<String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes)
        .map_err(|error| anyhow::anyhow!("the system gives no random bytes: {error}"))?;
    Ok(format!("{TOKEN_PREFIX}{}", hex::encode(bytes)))
}

/// Hashes a token. It is random and long, so a slow hash would add nothing.
pub fn hash(token: &str) -> String {
    hex::encode(Sha256::digest(token))
}

#[derive(Serialize, Deserialize)]
pub struct ApiToken {
    pub name: String,
    pub role: TokenRole,
    pub created_at: String,
    /// The secret itself. It is present only in the answer that creates the token.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
}

impl From<TokenRow> for ApiToken {
    fn from(TokenRow { name, role, created_at }: TokenRow) -> Self {
        Self {
            name,
            role: TokenRole::from_str(&role, false).unwrap_or(TokenRole::Viewer),
            created_at,
            token: None,
        }
    }
}

/// Reads or creates the token of the daemon's owner. It outlasts a restart, so that clients can reconnect.
pub fn owner_token(project: &Project) -> Result<String> {
    let path = file_path(project, "token");
    crate::sandbox::ProjectSandbox::register_daemon(&crate::store::daemon_dir(&project.data_dir))?;
    let is_private = path.metadata().is_ok_and(|file| file.permissions().mode() & 0o077 == 0);
    let stored = fs::read_to_string(&path).unwrap_or_default().trim().to_owned();
    if is_private && crate::process::is_daemon_token(&stored) {
        return Ok(stored);
    }
    let token = generate()?;
    let _ = fs::remove_file(&path);
    let file = File::options().write(true).create_new(true).mode(0o600).open(&path);
    file.and_then(|mut file| writeln!(file, "{token}"))
        .with_context(|| format!("cannot write {}", path.display()))?;
    Ok(token)
}
