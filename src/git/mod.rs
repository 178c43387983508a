//! Runs git. No other module starts it: they call the methods of [`Repo`] and [`Worktree`], which are spread over the
//! files of this module by topic.
//!
//! Nothing here runs a hook, prompts or stashes, or writes to the user's files, index,
//! `HEAD` or config.

mod branch_commits;
mod bundle;
mod checkout_files;
mod checkout_state;
mod command;
mod commit_identity;
mod commit_trailers;
mod commits;
mod config_credentials;
mod conflict_markers;
mod copy_index;
mod database;
mod diff;
mod disable_hooks;
mod edit_tree;
mod generated_files;
mod include_dirty;
mod index_file;
mod left_out_files;
mod merge;
mod other_checkouts;
mod output;
mod paths;
mod pruning;
mod push_and_fetch;
mod read_files;
mod refs;
mod refs_for_workers;
mod remove;
mod repo;
mod secrets;
#[cfg(test)]
mod tests;
mod upstream;
mod worktree;

pub use checkout_state::CheckoutState;
use command::GitCommand;
pub use command::GitFailure;
pub use commit_identity::has_identity;
pub use commit_trailers::{BranchCommit, LandingTrailers};
pub use config_credentials::ConfigWithCredentials;
use database::ObjectDatabase;
pub use diff::PathChange;
pub use generated_files::{holds_built_programs, is_cargo_target};
pub use left_out_files::RefusedPath;
use output::{lossy, nul_separated};
pub use paths::PathSet;
pub use pruning::MAX_TRIES_BESIDE_GC;
pub use push_and_fetch::{RefUpdate, RefusedRef, UpdateRule};
pub use refs_for_workers::RefsAndIgnores;
pub use remove::force_remove;
pub use repo::{Repo, SCRATCH_DIR, version};
pub use secrets::{SecretLeak, SecretMasker};
pub use worktree::{Snapshot, Worktree};
