//! The sandbox's keys, which an agent and `[workspace]` both have.

use std::net::IpAddr;
use std::path::PathBuf;

use super::table::{Table, not_blank};
use crate::event::Access;

/// Reads the sandbox keys of `table`. `fill` expands a plan's variables, and `locate` turns the text into a path.
pub(super) fn read(
    table: &mut Table,
    fill: impl Fn(&str) -> Result<String, String>,
    locate: impl Fn(&str) -> PathBuf,
) -> Access {
    let mut paths = |key: &'static str| {
        let path = |written: &str| Ok(locate(plain_path(key, &not_blank(key, &fill(written)?)?)?));
        table.list(key, path).unwrap_or_default()
    };
    Access {
        readable: paths("readable"),
        unreadable: paths("unreadable"),
        writable: paths("writable"),
        pass_env: table.list("pass_env", |name| variable(&fill(name)?)).unwrap_or_default(),
        hosts: table.list("hosts", |name| host(&fill(name)?)).unwrap_or_default(),
    }
}

/// Rejects globs and variables in a path. Taken literally, they would silently restrict nothing.
fn plain_path<'a>(key: &str, path: &'a str) -> Result<&'a str, String> {
    if path.contains(['*', '\0']) {
        Err(format!("`{key}` takes paths, not globs; a folder stands for all that is in it"))
    } else if path.starts_with('$') {
        Err(format!("`{key}` does not expand variables; write the path, or start it with ~/"))
    } else if path.trim() != path {
        Err(format!("this path in `{key}` has a space at one end"))
    } else {
        Ok(path)
    }
}

fn variable(name: &str) -> Result<String, String> {
    let is_allowed = |it: char| it.is_alphanumeric() || "_*.-".contains(it);
    match !name.is_empty() && name.chars().all(is_allowed) {
        true => Ok(name.into()),
        false => Err(format!(
            "`{name}` is not the name of a variable; write each as in \"DATABASE_URL\" or \"APP_*\""
        )),
    }
}

fn host(written: &str) -> Result<String, String> {
    if let Ok(address) = written.trim_matches(['[', ']']).parse::<IpAddr>() {
        return Ok(address.to_canonical().to_string());
    }
    let name = written.trim_end_matches('.').to_ascii_lowercase();
    let is_allowed = |it: char| it.is_ascii_alphanumeric() || "_*.-".contains(it);
    match !name.is_empty() && !name.starts_with('.') && name.chars().all(is_allowed) {
        true => Ok(name),
        false => Err(format!(
            "`{written}` is not a host; write it with no scheme, port or path, \
             as in \"example.com\" or \"*.example.com\""
        )),
    }
}
