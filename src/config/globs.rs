//! Matches paths against the globs of `plan.toml` and `agents.toml`. `plan` and `agents` validate globs with it, and
//! `attempt`, `checks` and `git` match files.

use std::path::Path;

use globset::{Glob, GlobBuilder, GlobSet, GlobSetBuilder};

/// A set of globs. It matches a path if one of them matches the path or a folder above it.
#[derive(Clone, Debug)]
pub struct Globs(GlobSet);

impl Globs {
    /// `patterns` must have been validated with [`compile_glob`].
    pub fn new<S: AsRef<str>>(patterns: &[S]) -> Self {
        let mut set = GlobSetBuilder::new();
        for pattern in patterns.iter().map(AsRef::as_ref) {
            // Each pattern also matches as plain text, since real paths have brackets: `app/[id]/page.tsx`.
            for glob in [compile_glob(pattern), compile_glob(&globset::escape(pattern))]
                .into_iter()
                .flatten()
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

pub fn compile_glob(pattern: &str) -> Result<Glob, String> {
    if pattern.len() > 4096 {
        return Err("a glob has at most 4096 bytes".into());
    }
    let glob = GlobBuilder::new(pattern).literal_separator(true).build();
    glob.map_err(|error| format!("`{pattern}` is not a valid glob: {}", error.kind()))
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
}
