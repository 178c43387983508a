//! The kinds of error that an operation can fail with. The socket, `server` and `cli` translate a kind to a JSON-RPC
//! code, an HTTP status or an exit code.

use std::fmt;

use crate::schedule::StaleAnswer;

/// The kind of an operation's error. Its value is the matching HTTP status, which is also the code of a JSON-RPC error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OpError {
    Invalid = 400,
    Forbidden = 403,
    NotFound = 404,
    /// Another caller acted first.
    Conflict = 409,
    TooLarge = 413,
    TooMany = 429,
    /// The run or the daemon is ending.
    Unavailable = 503,
}

#[derive(Debug)]
struct KindAndMessage(OpError, String);

impl OpError {
    /// Makes an error of this kind.
    pub fn with_message(self, reason: impl Into<String>) -> anyhow::Error {
        KindAndMessage(self, reason.into()).into()
    }

    /// The kind of an error. One that was given no kind counts as bad input.
    pub fn of(error: &anyhow::Error) -> Self {
        if error.is::<StaleAnswer>() {
            return Self::Conflict;
        }
        error.downcast_ref::<KindAndMessage>().map_or(Self::Invalid, |inner| inner.0)
    }

    pub fn from_code(code: i64) -> Self {
        let others = [
            Self::Forbidden,
            Self::NotFound,
            Self::Conflict,
            Self::TooLarge,
            Self::TooMany,
            Self::Unavailable,
        ];
        others.into_iter().find(|kind| *kind as i64 == code).unwrap_or(Self::Invalid)
    }

    /// The error's message as plain text, without the colours that errors in a plan file have.
    pub fn plain_message(error: &anyhow::Error) -> String {
        anstream::adapter::strip_str(&format!("{error:#}")).to_string()
    }

    pub fn rpc_error(error: anyhow::Error) -> jsonrpsee::types::ErrorObjectOwned {
        let code = Self::of(&error) as i32;
        let message = Self::plain_message(&error);
        jsonrpsee::types::ErrorObjectOwned::owned(code, message, None::<()>)
    }
}

impl fmt::Display for KindAndMessage {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.1.fmt(out)
    }
}

impl std::error::Error for KindAndMessage {}
