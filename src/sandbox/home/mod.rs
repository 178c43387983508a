//! The private home folder of a confined process. `workspace` makes one for each policy that it launches under.
//!
//! It holds links to the user's entries, whose targets stay read-only, and nothing for those that are closed.
//! Caches are links to the project's own. Settings files are copies without their credentials.
//! `tool_paths` lists the caches and settings files of each tool.

mod choose_entries;
mod closed_paths;
mod entry_tree;
mod link_downloads;
mod private_home;
mod scrub_credentials;
mod secret_options;
mod settings_files;
mod spec;
mod symlink_safe_folder;
#[cfg(test)]
mod tests;
mod tool_paths;
mod tool_variables;

pub use private_home::{PrivateHome, prepare};
pub use settings_files::{checkout_files_with_credentials, files_with_credentials};
pub use spec::HomeSpec;
pub use tool_variables::{Recipient, variables_without_home};
