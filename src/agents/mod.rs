//! `agents.toml`: the ways to start an agent, the built-in presets, and the rules for what agents may do.
//! It only describes agents: `pool` starts them, and `broker` applies the rules.

mod agent;
mod permissions;
mod presets;
mod read_agents;
mod registry;

pub use agent::{Agent, SandboxMode, install_dir, secrets_of};
pub use permissions::{Otherwise, Permissions, Rule};
pub use presets::{
    Login, PRESETS, Preset, RefreshLock, Selector, Service, SettingsKeys, StateFolder,
};
pub use read_agents::{find_agents_file, load_agents, read_agents, users_agents_file};
pub use registry::{Agents, Offered};

/// The JSON Schema of `agents.toml`, for editors.
pub const AGENTS_SCHEMA: &str = include_str!("agents.schema.json");
