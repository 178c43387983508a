//! The sandbox keys that an agent and the plan's `[workspace]` both have: `pass_env`, `readable`, `unreadable`,
//! `writable` and `hosts`. `agents` and `plan` read them with this, and `sandbox` enforces them.

use std::net::IpAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::table::{TomlTable, not_blank};

/// What the user opens or closes in the sandbox. An agent and the plan's `[workspace]` both have these keys.
///
/// Its `Debug` output is part of the hash of a sandbox policy, so a new name for it or a field changes that hash.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Access {
    /// The environment variables to pass in, by name. In a name, `*` matches any text.
    pub pass_env: Vec<String>,
    pub readable: Vec<PathBuf>,
    pub unreadable: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
    /// The hosts that may be reached, as lower-case names or addresses. In a name, `*` matches any text.
    pub hosts: Vec<String>,
}

impl Access {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Adds the entries of `other` that are not here yet.
    pub fn extend(&mut self, other: &Self) {
        fn add<T: Clone + PartialEq>(own: &mut Vec<T>, more: &[T]) {
            let new: Vec<_> = more.iter().filter(|it| !own.contains(it)).cloned().collect();
            own.extend(new);
        }
        add(&mut self.pass_env, &other.pass_env);
        add(&mut self.readable, &other.readable);
        add(&mut self.unreadable, &other.unreadable);
        add(&mut self.writable, &other.writable);
        add(&mut self.hosts, &other.hosts);
    }
}

/// Reads the sandbox keys of `table`. `fill` expands a plan's variables, and `locate` turns the text into a path.
/// For the keys' descriptions, `who` names what is confined, and `base` what a path is relative to.
pub fn read_access(
    table: &mut TomlTable,
    who: &str,
    base: &str,
    fill: impl Fn(&str) -> Result<String, String>,
    locate: impl Fn(&str) -> PathBuf,
) -> Access {
    let mut paths = |key: &'static str, description: String| {
        let path =
            |written: &str| Ok(locate(literal_path(key, &not_blank(key, &fill(written)?)?)?));
        table
            .key(key, &format!("{description}, relative to {base}."))
            .list(path)
            .unwrap_or_default()
    };
    Access {
        readable: paths("readable", format!("Closed paths that {who} may read")),
        unreadable: paths("unreadable", format!("Further paths that {who} cannot read")),
        writable: paths(
            "writable",
            format!("Further paths that {who} may write, and sockets that it may use"),
        ),
        pass_env: table
            .key("pass_env", &format!("Further variables that {who} gets. `*` matches any text."))
            .list(|name| parse_variable_name(&fill(name)?))
            .unwrap_or_default(),
        hosts: table
            .key("hosts", &format!("Further hosts that {who} may reach. `*` matches any text."))
            .list(|name| parse_host(&fill(name)?))
            .unwrap_or_default(),
    }
}

/// Rejects globs and variables in a path. Taken literally, they would silently restrict nothing.
fn literal_path<'a>(key: &str, path: &'a str) -> Result<&'a str, String> {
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

fn parse_variable_name(name: &str) -> Result<String, String> {
    let is_allowed = |it: char| it.is_alphanumeric() || "_*.-".contains(it);
    match !name.is_empty() && name.chars().all(is_allowed) {
        true => Ok(name.into()),
        false => Err(format!(
            "`{name}` is not the name of a variable; write each as in \"DATABASE_URL\" or \"APP_*\""
        )),
    }
}

fn parse_host(written: &str) -> Result<String, String> {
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
