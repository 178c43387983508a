//! Finds secrets in text, so that they are kept out of everything that we store, show or land. It does no I/O.

mod matches;
mod redact;
mod token_patterns;
mod values;

pub use matches::{SECRET_MASK, SecretKind, SecretMatch};
pub use redact::{Secrets, mask_ranges};
pub use values::{Secret, looks_random};
