//! A question, approval, review, permission or signal that a task is waiting on. `answers` lists them for a task.

use serde::{Deserialize, Serialize};

use crate::ids::RequestId;

/// Something that a task waits for a person to answer.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct OpenRequest {
    /// Absent for a signal, which is sent by its name, and for a permission request that 0.1.0 recorded.
    pub id: Option<RequestId>,
    pub kind: RequestKind,
    /// The full text, with control characters made visible.
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "snake_case")]
pub enum RequestKind {
    Permission,
    Approval,
    Review,
    Blocked,
    Signal,
}

impl OpenRequest {
    /// The text with a margin on its later lines, so that a command cannot pass for another request or our own words.
    pub fn text_with_margin(&self) -> String {
        self.text.replace('\n', "\n  | ")
    }
}
