//! The built-in agents, and what we know of each.

mod built_in;
mod services;
mod state_folders;

pub use built_in::{PRESETS, Preset, SCRIPTED, custom, find};
pub use services::{ModelService, ServiceSelector};
pub use state_folders::{LoginFiles, RefreshLock, SettingsKeys, StateFolder};
