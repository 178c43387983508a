//! The built-in agents, and what we know of each.

mod built_in;
mod services;
mod state_folders;

pub use built_in::{PRESETS, Preset, SCRIPTED, custom, find};
pub use services::{Selector, Service};
pub use state_folders::{Login, RefreshLock, SettingsKeys, StateFolder};
