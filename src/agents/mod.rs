//! `agents.toml`: the ways to start an agent, the built-in presets, and the rules for what agents may do.
//! It only describes agents: `pool` starts them, and `broker` applies the rules.

mod agent;
mod permissions;
mod presets;
mod read_agents;
mod registry;

pub use agent::{Agent, SandboxMode, agent_secrets, install_dir};
pub use permissions::{DefaultPermission, PermissionRule, Permissions, RuleList};
pub use presets::{
    LoginFiles, ModelService, PRESETS, Preset, RefreshLock, ServiceSelector, SettingsKeys,
    StateFolder,
};
pub use read_agents::{
    AGENTS_SCHEMA, find_agents_file, load_agents, read_agents, user_agents_file,
};
pub use registry::{AgentRegistry, WorkerAgents};
