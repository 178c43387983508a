//! Paths and globs relative to the project root, and the user's own folders.

use std::env;
use std::path::{Path, PathBuf};

use globset::{Glob, GlobBuilder, GlobSet, GlobSetBuilder};

use crate::event::Task;

/// A set of globs. It matches a path if one of them matches the path or a folder above it.
#[derive(Clone, Debug)]
pub struct Globs(GlobSet);

/// The paths that a task may change. The broker and the audit both use it, so they agree.
#[derive(Clone, Debug)]
pub struct WriteScope {
    /// A path must match each of these.
    writes: Vec<Globs>,
    protect: Globs,
}

impl Globs {
    /// `patterns` must have been validated with [`compile_glob`].
    pub fn new<S: AsRef<str>>(patterns: &[S]) -> Self {
        let mut set = GlobSetBuilder::new();
        for pattern in patterns.iter().map(AsRef::as_ref) {
            // Each pattern also matches as plain text, since real paths have brackets: `app/[id]/page.tsx`.
            for glob in [compile(pattern), compile(&globset::escape(pattern))].into_iter().flatten()
            {
                set.add(glob);
            }
        }
        Self(set.build().expect("each glob compiled by itself"))
    }

    /// Whether a glob matches `path` itself, and not just a folder above it.
    pub fn matches_exactly(&self, path: &str) -> bool {
        self.0.is_match(path)
    }

    pub fn matches(&self, path: impl AsRef<Path>) -> bool {
        path.as_ref().ancestors().any(|path| !path.as_os_str().is_empty() && self.0.is_match(path))
    }
}

impl WriteScope {
    pub const PROTECTED: &str = "protected";

    pub fn new(writes: Option<&[String]>, protect: &[String]) -> Self {
        Self { writes: writes.map(Globs::new).into_iter().collect(), protect: Globs::new(protect) }
    }

    /// The scope of `task`. The `guarded` folders are protected too, unless the user has named them in `writes`.
    pub fn of(task: &Task, guarded: &[String]) -> Self {
        let users_writes = if task.is_planned() { &task.within } else { &task.writes };
        let guarded = guarded
            .iter()
            .filter(|folder| !users_writes.iter().flatten().any(|glob| glob.starts_with(*folder)));
        let protect: Vec<_> = task.protect.iter().chain(guarded).cloned().collect();
        let mut scope = Self::new(task.writes.as_deref(), &protect);
        scope.writes.extend(task.within.as_deref().map(Globs::new));
        scope
    }

    pub fn nothing() -> Self {
        Self::new(Some(&[]), &[])
    }

    /// The reason that `path` may not be changed, or `None` if it may.
    pub fn objection(&self, path: impl AsRef<Path>) -> Option<&'static str> {
        if self.protect.matches(&path) {
            Some(Self::PROTECTED)
        } else if self.writes.iter().any(|writes| !writes.matches(&path)) {
            Some("outside the task's `writes`")
        } else {
            None
        }
    }
}

/// Normalizes a path that is relative to the project root. Fails if it leaves the project or names no file.
pub(super) fn project_path(path: &str) -> Result<String, String> {
    let leaves = || format!("`{path}` leaves the project: paths are relative to its root");
    if path.starts_with('/') || path.starts_with("~/") {
        return Err(leaves());
    }
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop().ok_or_else(leaves)?),
            _ => parts.push(part),
        }
    }
    if parts.is_empty() {
        return Err(format!("`{path}` names no file; the glob for everything is \"**\""));
    }
    // A backslash would be read as an escape, so `src\*.rs` would silently protect nothing.
    if path.contains('\\') {
        return Err(format!("`{path}` has a backslash: separate folders with `/`"));
    }
    Ok(parts.join("/"))
}

/// Whether a relative path stays inside the project. Check this after placeholders are filled in, because an item
/// or variable may have added `..` or a leading `/`.
pub fn stays_in_project(path: &str) -> bool {
    !path.starts_with('/') && !path.split('/').any(|part| part == "..")
}

/// Normalizes and validates a glob that is relative to the project root. It may still hold placeholders.
pub(super) fn project_glob(pattern: &str) -> Result<String, String> {
    if pattern.starts_with('!') {
        return Err(format!("`{pattern}`: a glob cannot be negated; list it under `protect`"));
    }
    let pattern = project_path(pattern)?;
    compile(&super::template::without_placeholders(&pattern))?;
    Ok(pattern)
}

pub(super) fn compile(pattern: &str) -> Result<Glob, String> {
    if pattern.len() > 4096 {
        return Err("a glob has at most 4096 bytes".into());
    }
    let glob = GlobBuilder::new(pattern).literal_separator(true).build();
    glob.map_err(|error| format!("`{pattern}` is not a valid glob: {}", error.kind()))
}

/// Parses a command-line path as an absolute one, for an option that is stored or passed to a process in another folder.
pub fn absolute_path(path: &str) -> std::io::Result<PathBuf> {
    std::path::absolute(path)
}

pub fn home_dir() -> Option<PathBuf> {
    env::home_dir().filter(|home| home.is_absolute())
}

/// The folder that an XDG `variable` names, else `fallback` under the home folder.
pub fn xdg_dir(variable: &str, fallback: &str) -> Option<PathBuf> {
    let named = env::var_os(variable).map(PathBuf::from).filter(|dir| dir.is_absolute());
    named.or_else(|| Some(home_dir()?.join(fallback)))
}

/// `path` with a leading `~/` replaced by the home folder.
pub fn expand_home(path: &str) -> PathBuf {
    match Path::new(path).strip_prefix("~").ok().zip(home_dir()) {
        Some((rest, home)) => home.join(rest),
        None => path.into(),
    }
}

/// `path` for display, with `~` in place of the home folder.
pub fn with_tilde(path: &Path) -> String {
    let in_home =
        home_dir().and_then(|home| Some(Path::new("~").join(path.strip_prefix(home).ok()?)));
    in_home.as_deref().unwrap_or(path).display().to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_glob_covers_what_lies_beneath_its_match() {
        let globs = Globs::new(&["docs", "src/*.rs", "app/[id]/page.tsx"]);
        for path in ["docs/a/b.md", "src/main.rs", "app/[id]/page.tsx"] {
            assert!(globs.matches(path), "{path}");
        }
        for path in ["docs2/a.md", "src/a/b.rs", "x/docs/a.md"] {
            assert!(!globs.matches(path), "{path}");
        }
    }

    #[test]
    fn paths_stay_in_the_project() {
        assert_eq!(project_path("./a//b/../c/").as_deref(), Ok("a/c"));
        for path in ["../a", "a/../../b", "/etc/passwd", "~/x", "", "."] {
            assert!(project_path(path).is_err(), "{path}");
        }
    }
}
