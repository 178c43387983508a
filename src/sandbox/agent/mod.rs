//! What an agent's own process gets beyond the policy of commands: its model service, its settings and sessions, and
//! its login. `workspace` calls it before each agent starts. What differs between agents is in their presets.

pub mod codex;
mod model_service;
mod process_folders;
mod requirements;
mod service_settings;
mod shared_login;

pub use requirements::{AgentRequirements, AgentResources, ProcessLimits, users_state_folders};
pub use shared_login::remove_unused_logins;

pub use super::user_environment::is_vendor_variable;
