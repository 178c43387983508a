//! Helpers for the parameters that several operations share.

use std::time::Duration;

use anyhow::Context;
use serde_json::Value;

use crate::ipc::OpResult;
use crate::text;

/// Whether a call with these parameters waits for something that may be long in coming.
pub fn may_wait(params: &Value) -> bool {
    params["wait"].is_string() || params["wait"] == true
}

pub fn parse_duration_param(given: &str) -> OpResult<Duration> {
    let hint = || {
        format!(
            "`{}` is no duration\nhint: one reads 90s, 30m or \"1h 30m\"",
            text::one_line(given, 100)
        )
    };
    Ok(crate::config::parse_duration(given).with_context(hint)?)
}
