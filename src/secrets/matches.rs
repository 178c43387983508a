//! The result of a search for secrets: where each is, and of what kind. `git` reports these when work holds one.

use std::fmt;
use std::ops::Range;

/// The place and kind of a secret that was found in a text.
#[derive(Clone, Debug, PartialEq)]
pub struct SecretMatch {
    pub range: Range<usize>,
    pub kind: SecretKind,
}

#[derive(Clone, Debug, PartialEq)]
pub enum SecretKind {
    /// A value that we know to be secret. Holds the name of the variable or file that it comes from.
    Known(String),
    /// A token in a well-known format. Holds a description, such as "a GitHub token".
    Token(&'static str),
    /// One line of a private key.
    PrivateKey,
    /// [`SECRET_MASK`], which marks the place of a secret that was removed.
    Mask,
}

/// The text that replaces a secret in work that is pushed. It must never land, so it is searched for too.
pub const SECRET_MASK: &str = "ORCHESTRATE_MASKED_SECRET";

impl fmt::Display for SecretKind {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Known(name) => write!(formatter, "the value of {name}"),
            Self::Token(name) => formatter.write_str(name),
            Self::PrivateKey => formatter.write_str("a private key"),
            Self::Mask => write!(formatter, "{SECRET_MASK}, which stands where a secret was"),
        }
    }
}
