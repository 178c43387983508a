//! What the readers of `plan.toml` and `agents.toml` share: loading a file, typed reads from its tables, paths and
//! globs, and diagnostics that report every problem at once. `plan` and `agents` are built on it.

mod glob_overlap;
mod globs;
mod paths;
mod sandbox_access;
mod source;
mod table;

pub use glob_overlap::globs_may_overlap;
pub use globs::{Globs, compile_glob};
pub use paths::{absolute_path, expand_home, home_dir, stays_in_project, with_tilde, xdg_dir};
pub use sandbox_access::{Access, read_access};
pub use source::{ConfigFile, Diagnostics, read_text};
pub use table::{TomlField, TomlString, TomlTable, not_blank, parse_duration};
