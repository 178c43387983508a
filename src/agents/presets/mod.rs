//! The built-in agents. Each has one file, which holds all that differs between it and the others.

mod claude;
mod claude_skills;
mod codex;
mod gemini;
mod openclaw;
mod opencode;
mod preset;
mod protocol;
mod services;
mod state_folders;

pub use preset::{Preset, SpendReport};
pub use protocol::{McpMark, ProtocolQuirks};
pub use services::{ModelService, ServiceSelector};
pub use state_folders::{LoginFiles, RefreshLock, SettingsKeys, StateFolder};

pub const SCRIPTED: &str = "scripted";

pub static PRESETS: [Preset; 6] = [
    claude::PRESET,
    codex::PRESET,
    gemini::PRESET,
    opencode::PRESET,
    openclaw::PRESET,
    // The scripted agent's command is our own executable, which `Agent::from_preset` fills in.
    Preset { name: SCRIPTED, args: &["scripted"], ..preset::EMPTY },
];

pub fn find(name: &str) -> Option<&'static Preset> {
    PRESETS.iter().find(|preset| preset.name == name)
}

/// The empty preset, for an agent that is defined only by its `command`.
pub fn custom() -> &'static Preset {
    &preset::EMPTY
}
