//! Keeps secrets out of commits: `scan` finds them for the audit in `attempt`, `mask` hides them from what `store`
//! pushes, and `copied_files` learns them from the files that `[workspace] copy` names.

mod copied_files;
mod mask;
mod scan;

pub use mask::SecretMasker;
pub use scan::SecretLeak;
