//! Parses the values of command-line flags that both `cli` and the start options have.

use std::time::Duration;

pub fn parse_duration_flag(text: &str) -> Result<Duration, String> {
    crate::config::parse_duration(text)
        .ok_or_else(|| "a duration reads 90s, 30m or \"1h 30m\"".into())
}

pub fn parse_variable_flag(assignment: &str) -> Result<(String, String), &'static str> {
    let (name, value) = assignment
        .split_once('=')
        .filter(|(name, _)| !name.is_empty())
        .ok_or("it must read NAME=VALUE")?;
    Ok((name.into(), value.into()))
}
