//! What the readers of `plan.toml` and `agents.toml` share: loading a file, typed reads from its tables, paths and
//! globs, and diagnostics that report every problem at once. `plan` and `agents` are built on it.
//!
//! A reader names each key with its description and type, so a file's JSON Schema is made by running its reader on an
//! empty file.

mod glob_overlap;
mod globs;
mod key_reader;
mod paths;
mod sandbox_access;
mod source;
mod table;

pub use glob_overlap::globs_may_overlap;
pub use globs::{Globs, compile_glob};
pub use key_reader::{Choice, KeyReader, list_schema, parse_duration};
pub use paths::{
    absolute_path, ensure_utf8_path, expand_home, home_dir, stays_in_project, with_tilde, xdg_dir,
};
pub use sandbox_access::{Access, read_access};
pub use source::{ConfigFile, Diagnostics, MAX_COMMAS, MAX_FILE_BYTES, read_text};
pub use table::{TomlField, TomlString, TomlTable, file_schema, not_blank, table_schema};
