//! What an agent's own process needs beyond the policy of commands.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::Variables;
use crate::config::{Agent, PRESETS, home_dir};
use crate::event::Access;

const VENDOR_PREFIXES: [(&str, &[&str]); 5] = [
    ("claude", &["ANTHROPIC_", "CLAUDE_"]),
    ("codex", &["OPENAI_", "CODEX_"]),
    ("gemini", &["GEMINI_", "GOOGLE_"]),
    ("opencode", &["OPENCODE_"]),
    ("openclaw", &["OPENCLAW_"]),
];

#[derive(Clone, Debug, Default)]
pub struct Needs {
    pub env: Vec<(String, OsString)>,
    pub access: Access,
    /// Refused with no question and no record: its telemetry.
    pub quiet_hosts: Vec<String>,
}

/// `_state` is a folder kept for this project and agent, in one that is closed to everyone else.
pub fn needs(agent: &Agent, _state: &Path) -> io::Result<Needs> {
    let own = VENDOR_PREFIXES.iter().filter(|(preset, _)| *preset == agent.preset.name);
    let pass_env = own.flat_map(|(_, prefixes)| *prefixes).map(|it| format!("{it}*")).collect();
    let writable = state_of(agent);
    writable.first().map(fs::create_dir_all).transpose()?;
    Ok(Needs { access: Access { pass_env, writable, ..Access::default() }, ..Needs::default() })
}

/// An agent's own state, outside a run.
pub fn state_of(agent: &Agent) -> Vec<PathBuf> {
    if let Some(moved) = agent.preset.home_variable.and_then(|name| agent.variable(name)) {
        return vec![moved.into()];
    }
    let home = agent.variable("HOME").map(PathBuf::from).or_else(home_dir);
    home.iter().flat_map(|home| agent.preset.home_files.iter().map(|it| home.join(it))).collect()
}

/// Every built-in agent's state and login in the user's home. They are closed unless [`needs`] opens them.
pub fn private_paths(user: &Variables) -> Vec<PathBuf> {
    let usual =
        PRESETS.iter().flat_map(|it| it.home_files).filter_map(|it| Some(home_dir()?.join(it)));
    let moved = PRESETS.iter().filter_map(|preset| user.get(preset.home_variable?));
    usual.chain(moved.map(PathBuf::from)).collect()
}

/// Whether only one vendor's agent should get this variable.
pub fn is_vendor_variable(name: &str) -> bool {
    VENDOR_PREFIXES.iter().flat_map(|(_, prefixes)| *prefixes).any(|it| name.starts_with(it))
}
