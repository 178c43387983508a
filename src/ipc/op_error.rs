//! The error that an operation or a command fails with, and how a lower module's error gets its kind. The socket,
//! `server`, `mcp` and `cli` translate the kind to a JSON-RPC code, an HTTP status or an exit code.
//!
//! Lower modules return `anyhow` errors. One that was caused by a failed system call, query or program is an internal
//! fault, and one that is only a message is a refusal that was written for the user. Code that reads what the user
//! named, such as a plan file or an address, says so with [`InputContext::invalid_input`].

use std::error::Error;
use std::io;

use jsonrpsee::types::ErrorObjectOwned;
use jsonrpsee::types::error::INTERNAL_ERROR_CODE;
use strum::{EnumIter, IntoEnumIterator};

use crate::config::Diagnostics;
use crate::event::KilledBySignal;
use crate::git::GitFailure;
use crate::schedule::StaleAnswer;

const HINT_PREFIX: &str = "\nhint: ";

pub type OpResult<T> = Result<T, OpError>;

#[derive(Debug, thiserror::Error)]
#[error("{message}{}", .hint.as_ref().map(|hint| format!("{HINT_PREFIX}{hint}")).unwrap_or_default())]
pub struct OpError {
    pub kind: OpErrorKind,
    pub message: String,
    /// What the user can try.
    pub hint: Option<String>,
    /// Whether the message is a report on a config file, which has its own `error:` headings.
    pub is_diagnostics: bool,
}

/// The value of each kind is its HTTP status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter)]
pub enum OpErrorKind {
    /// The user can fix it: bad input, or a request that the project's state does not allow.
    Invalid = 400,
    Forbidden = 403,
    NotFound = 404,
    /// Another caller acted first.
    Conflict = 409,
    TooLarge = 413,
    TooMany = 429,
    /// A fault in this program, or in the state that it keeps.
    Internal = 500,
    /// The run or the daemon is ending.
    Unavailable = 503,
}

impl OpErrorKind {
    /// Makes an error of this kind. What follows `hint: ` at the start of a line is its hint.
    pub fn with_message(self, text: impl Into<String>) -> OpError {
        let text = text.into();
        let (message, hint) = match text.split_once(HINT_PREFIX) {
            Some((message, hint)) => (message.into(), Some(hint.into())),
            None => (text, None),
        };
        OpError { kind: self, message, hint, is_diagnostics: false }
    }

    /// The code of a JSON-RPC error. It is the HTTP status, except where JSON-RPC has a code of its own.
    pub fn rpc_code(self) -> i32 {
        if self == Self::Internal { INTERNAL_ERROR_CODE } else { self as i32 }
    }

    pub fn from_rpc_code(code: i64) -> Self {
        Self::iter().find(|kind| i64::from(kind.rpc_code()) == code).unwrap_or(Self::Invalid)
    }
}

impl OpError {
    /// The message and the hint, without the colours that errors in a plan file have.
    pub fn plain_text(&self) -> String {
        anstream::adapter::strip_str(&self.to_string()).to_string()
    }

    /// Gives `error` its kind. `io_kind` is the kind for a failed system call or program.
    fn classify(error: &anyhow::Error, io_kind: OpErrorKind) -> Self {
        let kind = match error.downcast_ref::<Self>() {
            Some(inner) => inner.kind,
            None if error.is::<StaleAnswer>() => OpErrorKind::Conflict,
            None if error.chain().any(is_never_input) => OpErrorKind::Internal,
            None if error.chain().any(is_failed_io) => io_kind,
            None => OpErrorKind::Invalid,
        };
        let is_diagnostics = error.is::<Diagnostics>()
            || error.downcast_ref::<Self>().is_some_and(|inner| inner.is_diagnostics);
        Self { is_diagnostics, ..kind.with_message(format!("{error:#}")) }
    }
}

/// Whether the cause is one of our databases or a panic, which no input explains.
fn is_never_input(cause: &(dyn Error + 'static)) -> bool {
    cause.is::<rusqlite::Error>()
        || cause.is::<rusqlite::types::FromSqlError>()
        || cause.is::<tokio::task::JoinError>()
}

fn is_failed_io(cause: &(dyn Error + 'static)) -> bool {
    // The system never gives the kind `Other`, so such an error is a message of ours.
    cause.downcast_ref::<io::Error>().is_some_and(|error| error.kind() != io::ErrorKind::Other)
        || cause.is::<serde_json::Error>()
        || cause.is::<GitFailure>()
        || cause.is::<KilledBySignal>()
}

impl From<anyhow::Error> for OpError {
    fn from(error: anyhow::Error) -> Self {
        Self::classify(&error, OpErrorKind::Internal)
    }
}

impl From<serde_json::Error> for OpError {
    fn from(error: serde_json::Error) -> Self {
        anyhow::Error::from(error).into()
    }
}

impl From<OpError> for ErrorObjectOwned {
    fn from(error: OpError) -> Self {
        Self::owned(error.kind.rpc_code(), error.plain_text(), None::<()>)
    }
}

pub trait InputContext<T> {
    /// Marks a step that works on what the user named, so that a failure to read, write or reach it is theirs to fix.
    fn invalid_input(self) -> OpResult<T>;
}

impl<T, E: Into<anyhow::Error>> InputContext<T> for Result<T, E> {
    fn invalid_input(self) -> OpResult<T> {
        self.map_err(|error| OpError::classify(&error.into(), OpErrorKind::Invalid))
    }
}

/// Returns an `Invalid` error with this message, as `anyhow::bail!` returns an untyped one.
macro_rules! bail_invalid {
    ($($message:tt)+) => {
        return Err($crate::ipc::OpErrorKind::Invalid.with_message(format!($($message)+)))
    };
}

/// Returns an `Invalid` error with this message unless the condition holds.
macro_rules! ensure_valid {
    ($condition:expr, $($message:tt)+) => {
        match $condition {
            true => {}
            false => $crate::ipc::bail_invalid!($($message)+),
        }
    };
}

pub(crate) use {bail_invalid, ensure_valid};

#[cfg(test)]
mod tests {
    use anyhow::{Context, anyhow};

    use super::OpErrorKind::{Forbidden, Internal, Invalid};
    use super::*;

    fn failed_read() -> anyhow::Result<()> {
        Err(io::Error::from(io::ErrorKind::PermissionDenied)).context("cannot read it")
    }

    #[test]
    fn a_failed_read_is_internal_unless_the_user_named_the_file() {
        assert_eq!(OpError::from(failed_read().unwrap_err()).kind, Internal);
        assert_eq!(failed_read().invalid_input().unwrap_err().kind, Invalid);
        let in_database = Err::<(), _>(rusqlite::Error::InvalidQuery);
        assert_eq!(in_database.invalid_input().unwrap_err().kind, Internal);
    }

    #[test]
    fn a_plain_message_is_a_refusal_with_a_hint() {
        let error = OpError::from(anyhow!("it is empty\nhint: fill it"));
        assert_eq!((error.kind, error.hint.as_deref()), (Invalid, Some("fill it")));
        assert_eq!(error.to_string(), "it is empty\nhint: fill it");
    }

    #[test]
    fn a_kind_survives_added_context_and_the_socket() {
        let error = OpError::from(anyhow!(Forbidden.with_message("no")).context("outer"));
        assert_eq!((error.kind, &*error.message), (Forbidden, "outer: no"));
        for kind in OpErrorKind::iter() {
            assert_eq!(OpErrorKind::from_rpc_code(kind.rpc_code().into()), kind);
        }
    }
}
