//! `agents.toml`: the ways to start an agent, the built-in presets, and the rules for what agents may do.
//! It only describes agents: `pool` starts them, and `broker` applies the rules.

mod agent;
mod mcp;
mod permissions;
mod presets;
mod price;
mod read_agents;
mod registry;
pub mod settings_file;
mod start_settings;

pub use agent::{Agent, ModelChoice, SandboxMode, agent_secrets, install_dir};
pub use mcp::{MCP_SERVER_NAME, McpServer, McpTransport, unset_script};
pub use permissions::{DefaultPermission, PermissionRule, Permissions, RuleList};
pub use presets::{
    LoginFiles, McpMark, ModelService, PRESETS, Preset, ProtocolQuirks, RefreshLock, SCRIPTED,
    ServiceSelector, SettingsKeys, SpendReport, StateFolder,
};
pub use price::Price;
pub use read_agents::{
    AGENTS_SCHEMA, find_agents_file, load_agents, read_agents, user_agents_file, user_agents_path,
};
pub use registry::{AgentRegistry, WorkerAgents};
pub use start_settings::{FileContent, StartInputs, StartSettings, is_full_model_id};
