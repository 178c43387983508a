//! Normalizes the paths and globs of a plan, and rejects those that leave the project. The plan's readers call it.

use super::template::without_placeholders;
use crate::config::compile_glob;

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

/// Normalizes and validates a glob that is relative to the project root. It may still hold placeholders.
pub(super) fn project_glob(pattern: &str) -> Result<String, String> {
    if pattern.starts_with('!') {
        return Err(format!("`{pattern}`: a glob cannot be negated; list it under `protect`"));
    }
    let pattern = project_path(pattern)?;
    compile_glob(&without_placeholders(&pattern))?;
    Ok(pattern)
}

/// Whether `glob` spells out `path`, or something in that folder.
pub(super) fn names_path(glob: &str, path: &str) -> bool {
    glob.strip_prefix(path).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_stay_in_the_project() {
        assert_eq!(project_path("./a//b/../c/").as_deref(), Ok("a/c"));
        for path in ["../a", "a/../../b", "/etc/passwd", "~/x", "", "."] {
            assert!(project_path(path).is_err(), "{path}");
        }
    }
}
