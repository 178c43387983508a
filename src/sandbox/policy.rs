//! The policy: what a process may inherit, read, write and reach.
//! `project_sandbox` builds it, and `workspace` adds the paths of the worktree before each launch.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::KernelSupport;
use super::symlinks::real_path;
use crate::config::Access;
use crate::ids::short_hash;
use crate::text;

#[derive(Clone, Debug)]
pub struct SandboxPolicy {
    pub role: ProcessRole,
    pub enforcement: Enforcement,
    /// Its paths are absolute, and hold no symbolic link.
    pub access: Access,
    /// The paths in `access.unreadable` that are backups of agents' settings. They come and go, so the hash omits them.
    backups: Vec<PathBuf>,
}

/// The kind of process that a policy is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ProcessRole {
    /// An agent's process, or a terminal that we run for it.
    Agent,
    /// The plan's `setup`, which alone gets the credentials of package managers.
    Setup,
    /// A check, or the command of a task.
    Command,
}

/// How much of a policy is enforced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Enforcement {
    #[default]
    Full,
    /// Only variables are limited: the sandbox is turned off, the agent has its own, or the kernel has none.
    VariablesOnly,
}

/// The part of a policy that comes from an agent's settings.
#[derive(Clone, Debug, Default)]
pub struct SandboxProfile {
    pub enforcement: Enforcement,
    pub access: Access,
}

impl SandboxProfile {
    /// Whether the kernel enforces the policy of a process with this profile.
    pub fn confines(&self) -> bool {
        self.enforcement == Enforcement::Full && KernelSupport::detect().limits_files
    }

    /// Allows what either allows, and closes what either closes.
    pub fn union(mut self, other: &Self) -> Self {
        self.access.extend(&other.access);
        if other.enforcement == Enforcement::VariablesOnly {
            self.enforcement = other.enforcement;
        }
        self
    }
}

impl SandboxPolicy {
    /// `closed` holds the paths that are unreadable by default. One that `access` names as open stays open.
    pub fn new(
        role: ProcessRole,
        enforcement: Enforcement,
        mut access: Access,
        closed: &[PathBuf],
    ) -> Self {
        let is_opened = |path| access.readable.contains(path) || access.writable.contains(path);
        let closed: Vec<_> = closed.iter().filter(|path| !is_opened(path)).cloned().collect();
        access.unreadable.extend(closed);
        Self { role, enforcement, access, backups: Vec::new() }
    }

    /// Closes the copies that an agent has made of a closed file, unless `readable` names them.
    pub(super) fn close_backups(&mut self, mut backups: Vec<PathBuf>) {
        let Access { readable, unreadable, .. } = &mut self.access;
        backups.retain(|path| !readable.contains(path) && !unreadable.contains(path));
        unreadable.extend(backups.iter().cloned());
        self.backups.extend(backups);
    }

    /// The rule with the deepest path decides. If two rules name the same path, `unreadable` wins.
    pub fn can_read(&self, path: &Path) -> bool {
        let Access { readable, unreadable, writable, .. } = &self.access;
        let deepest = |rules: &[PathBuf]| {
            let above = rules.iter().filter(|rule| path.starts_with(rule));
            above.map(|rule| rule.components().count()).max()
        };
        let closed = deepest(unreadable);
        closed.is_none() || deepest(readable).max(deepest(writable)) > closed
    }

    pub fn can_write(&self, path: &Path) -> bool {
        self.access.writable.iter().any(|rule| path.starts_with(rule))
    }

    pub fn open_for_reading(&mut self, paths: impl IntoIterator<Item = PathBuf>) {
        self.access.readable.extend(paths.into_iter().map(|path| real_path(&path)));
    }

    pub fn open_for_writing(&mut self, paths: impl IntoIterator<Item = PathBuf>) {
        self.access.writable.extend(paths.into_iter().map(|path| real_path(&path)));
    }

    /// Takes `path` out of the writable paths, and leaves it readable.
    pub fn close_for_writing(&mut self, path: &Path) {
        let path = real_path(path);
        self.access.writable.retain(|writable| *writable != path);
        self.access.readable.push(path);
    }

    pub fn limits_hosts(&self) -> bool {
        let opens_all = self.access.hosts.iter().any(|pattern| pattern == "*");
        self.enforcement == Enforcement::Full
            && KernelSupport::detect().limits_connections
            && !opens_all
    }

    pub fn opens_host(&self, host: &str) -> bool {
        self.access.hosts.iter().any(|pattern| text::matches_wildcard(pattern, host))
    }

    /// Identifies the policy. Receipts store the hash, so it depends on no name in the code and on no list's order.
    pub fn hash(&self) -> String {
        let role = match self.role {
            ProcessRole::Agent => "agent",
            ProcessRole::Setup => "setup",
            ProcessRole::Command => "command",
        };
        let enforcement = match self.enforcement {
            Enforcement::Full => "full",
            Enforcement::VariablesOnly => "variables",
        };
        let Access { pass_env, readable, unreadable, writable, hosts } = &self.access;
        let lists: [(&str, Vec<&OsStr>); 5] = [
            ("pass_env", pass_env.iter().map(AsRef::as_ref).collect()),
            ("readable", readable.iter().map(AsRef::as_ref).collect()),
            (
                "unreadable",
                unreadable
                    .iter()
                    .filter(|it| !self.backups.contains(it))
                    .map(AsRef::as_ref)
                    .collect(),
            ),
            ("writable", writable.iter().map(AsRef::as_ref).collect()),
            ("hosts", hosts.iter().map(AsRef::as_ref).collect()),
        ];
        // No value can hold a NUL, so a NUL marks the end of each.
        let mut hashed_form = format!("role={role}\0enforcement={enforcement}\0").into_bytes();
        for (key, mut values) in lists {
            values.sort();
            values.dedup();
            for value in values {
                hashed_form
                    .extend([key.as_bytes(), b"=", value.as_encoded_bytes(), b"\0"].concat());
            }
        }
        short_hash(&hashed_form)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn paths(paths: &[&str]) -> Vec<PathBuf> {
        paths.iter().map(PathBuf::from).collect()
    }

    #[test]
    fn the_deepest_rule_decides_a_read() {
        let access = Access {
            readable: paths(&["/home/.ssh/known_hosts", "/home/.aws", "/home", "/both"]),
            unreadable: paths(&["/home/.aws/sso", "/both"]),
            writable: paths(&["/state/seat"]),
            ..Access::default()
        };
        let closed = paths(&["/home/.ssh", "/home/.aws", "/state"]);
        let policy = SandboxPolicy::new(ProcessRole::Command, Enforcement::Full, access, &closed);
        for (path, expected) in [
            ("/usr/bin/sh", true),
            ("/home/.ssh/id", false),
            ("/home/.ssh-notes", true),
            ("/home/.ssh/known_hosts", true),
            ("/home/.aws/config", true),
            ("/home/.aws/sso/token", false),
            ("/state/seat/file", true),
            ("/state/other/file", false),
            ("/both/file", false),
        ] {
            assert_eq!(policy.can_read(Path::new(path)), expected, "{path}");
        }
    }

    #[test]
    fn a_host_pattern_matches_the_whole_name() {
        let hosts = ["*.example.com", "example.org"].map(String::from).into();
        let access = Access { hosts, ..Access::default() };
        let policy = SandboxPolicy::new(ProcessRole::Command, Enforcement::Full, access, &[]);
        for (host, expected) in [
            ("a.b.example.com", true),
            ("example.org", true),
            ("example.com", false),
            ("a.example.com.evil.test", false),
            ("a.example.org", false),
        ] {
            assert_eq!(policy.opens_host(host), expected, "{host}");
        }
    }

    #[test]
    fn the_hash_is_of_a_fixed_form() {
        let access = Access {
            readable: paths(&["/b", "/a", "/b"]),
            hosts: vec!["h".into()],
            ..Access::default()
        };
        let mut policy =
            SandboxPolicy::new(ProcessRole::Setup, Enforcement::Full, access, &paths(&["/c"]));
        policy.close_backups(paths(&["/c.1"]));
        assert!(!policy.can_read(Path::new("/c.1")));
        let hashed_form =
            "role=setup enforcement=full readable=/a readable=/b unreadable=/c hosts=h ";
        assert_eq!(policy.hash(), short_hash(hashed_form.replace(' ', "\0").as_bytes()));
    }
}
