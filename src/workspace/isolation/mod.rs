//! Makes a check test its worktree, and never the user's checkout.
//!
//! An editable install or a link can lead from a worktree back to the checkout. Search paths are pointed at the
//! worktree for every process, which is enough for most Python projects. A check also gets the best isolation
//! mechanism that the machine has. `checks` and `attempt` use all this through methods of `Workspace`.

mod all_checkouts;
mod checkout;
mod dependency_folders;
mod explain_failure;
mod isolate_check;
mod paths;
mod python_installs;
mod routes;
mod search_paths;
mod stale_installs;
mod version_files;
mod visible_paths;

pub use all_checkouts::CheckoutCache;
pub use explain_failure::LastCheck;
