//! Makes a check test its worktree, and never the user's checkout.

use anyhow::Result;

use super::Workplace;
use crate::event::Failure;
use crate::process::Launch;

impl Workplace {
    /// Prepares `launch` to run the check `command`.
    pub async fn isolate(&self, _launch: &mut Launch, _command: &str) -> Result<()> {
        Ok(())
    }

    /// The cause of a check's failure and how to mend it, if it failed because the checkout was closed to it.
    pub fn checkout_fault(&self, _failure: &Failure) -> Option<String> {
        None
    }
}
