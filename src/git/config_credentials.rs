//! Finds credentials in a repository's git config, which CI systems often put there, and renders a copy of the config
//! without them. `workspace` uses it to hide them from sandboxed commands.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;

use super::{Repo, lossy, nul_separated};
use crate::text::strip_url_credentials;

const CREDENTIAL_KEY_SUFFIXES: [&str; 5] = [".extraheader", "token", "password", "pass", "secret"];

/// Describes a git config that holds a credential.
#[derive(Clone, Debug)]
pub struct ConfigWithCredentials {
    /// The config files that hold a credential, and the main file that includes them.
    pub files: Vec<PathBuf>,
    /// The text of a config file with all the other settings.
    pub(super) without_credentials: String,
}

impl Repo {
    pub async fn config_with_credentials(&self) -> Result<Option<ConfigWithCredentials>> {
        let list = ["config", "--local", "--includes", "--show-origin", "--list", "-z"];
        let listing = self.git(list).bytes().await?;
        let fields: Vec<_> = nul_separated(&listing).map(lossy).collect();
        let private = fields.chunks_exact(2).filter(|pair| has_credential(&pair[1]));
        let file =
            |pair: &[String]| self.root().join(pair[0].strip_prefix("file:")?).canonicalize().ok();
        let mut files: BTreeSet<_> = private.filter_map(file).collect();
        if files.is_empty() {
            return Ok(None);
        }
        // A submodule's settings get the same credential.
        let modules = std::fs::read_dir(self.common_dir().join("modules")).into_iter().flatten();
        files.extend(modules.flatten().map(|module| module.path().join("config")));
        files.insert(self.common_dir().join("config"));
        let settings = fields.chunks_exact(2).map(|pair| pair[1].clone());
        Ok(Some(ConfigWithCredentials {
            files: Vec::from_iter(files),
            without_credentials: config_text(settings),
        }))
    }
}

/// Splits a setting, as `git config --list -z` prints it, into its key and value.
fn split_setting(setting: &str) -> (&str, &str) {
    setting.split_once('\n').unwrap_or((setting, "true"))
}

fn is_credential(key: &str, value: &str) -> bool {
    CREDENTIAL_KEY_SUFFIXES.iter().any(|suffix| key.ends_with(suffix)) && !value.is_empty()
}

fn has_credential(setting: &str) -> bool {
    let (key, value) = split_setting(setting);
    is_credential(key, value) || strip_url_credentials(setting) != setting
}

/// Renders `settings` as a config file, without credentials and without includes, which could bring some back.
pub(super) fn config_text(settings: impl Iterator<Item = String>) -> String {
    let quoted = |text: &str| {
        format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
    };
    let mut config = String::new();
    for setting in settings.map(|setting| strip_url_credentials(&setting)) {
        let (key, value) = split_setting(&setting);
        let Some((section, name)) = key.rsplit_once('.') else { continue };
        if is_credential(key, value) || key.starts_with("include.") || key.starts_with("includeif.")
        {
            continue;
        }
        let header = match section.split_once('.') {
            Some((section, subsection)) => format!("{section} {}", quoted(subsection)),
            None => section.to_owned(),
        };
        config += &format!("[{header}]\n{name} = {}\n", quoted(value));
    }
    config
}
