//! Describes one checkout to hide from a process. `workspace` builds these, and `checkout_isolation` enforces them.

use std::path::PathBuf;

/// One checkout to hide from a process, and the worktree that takes its place.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CheckoutView {
    pub checkout: PathBuf,
    pub worktree: PathBuf,
    /// The parts of the checkout that stay as they are, relative to it. None lies in another.
    /// A checkout inside this one must be among them, even if it has a view of its own.
    pub visible: Vec<PathBuf>,
}
