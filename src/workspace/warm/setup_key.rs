//! Says what a `setup` depends on apart from tracked files, and recognises one whose result cannot be reused.

use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::ids::short_hash;
use crate::plan::WorkspaceSettings;
use crate::sandbox::{configures_tools, user_variables};
use crate::text;

/// A `setup` with one of these words may depend on its run, its workspace or git's history, or may keep its result
/// outside the worktree. Poetry, Pipenv and Hatch keep a virtualenv elsewhere, under a name made from the path.
const WORDS_THAT_FORBID_REUSE: [&str; 7] =
    ["ORCHESTRATE_*", "PORT", "TMPDIR", "git", "poetry", "pipenv", "hatch"];

const MAX_SCRIPT_BYTES: u64 = 1 << 20;

/// A hash that differs whenever the same tracked files could lead `setup` to another result.
/// `fingerprint` stands for the files of `setup_when`, and `copied` are the sources of `copy`.
pub fn setup_key(
    settings: &WorkspaceSettings,
    policy_hash: &str,
    fingerprint: &str,
    copied: impl Iterator<Item = PathBuf>,
) -> String {
    let mut parts: Vec<Vec<u8>> = vec![policy_hash.into(), fingerprint.into()];
    parts.extend(settings.setup.iter().map(|command| command.clone().into()));
    for (name, value) in user_variables() {
        if configures_tools(name)
            || settings.access.pass_env.iter().any(|it| text::matches_wildcard(it, name))
            || settings.setup.iter().any(|command| words(command).any(|word| word == name))
        {
            parts.extend([name.clone().into(), value.as_bytes().into()]);
        }
    }
    // A folder's time changes when a program in it is installed or replaced.
    let search_path = user_variables().get("PATH").into_iter().flat_map(std::env::split_paths);
    for path in search_path.filter(|folder| folder.is_absolute()).chain(copied) {
        let version = path.metadata().ok().map(|it| (it.len(), it.modified().ok()));
        parts.push(format!("{} {version:?}", path.display()).into());
    }
    short_hash(&parts.join(&0))
}

/// Whether the text of a command or a script shows that it must run in each worktree.
pub fn forbids_reuse(text: &str) -> bool {
    let mut lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
    let is_listed =
        |word| WORDS_THAT_FORBID_REUSE.iter().any(|it| text::matches_wildcard(it, word));
    lines.any(|line| words(line).any(is_listed))
}

/// Whether `file`, which `setup` has read, is a script that [`forbids_reuse`].
pub fn script_forbids_reuse(file: &Path) -> bool {
    let mut bytes = Vec::new();
    let is_read = file.is_file()
        && std::fs::File::open(file)
            .is_ok_and(|it| it.take(MAX_SCRIPT_BYTES).read_to_end(&mut bytes).is_ok());
    let is_script = bytes.starts_with(b"#!")
        || file.extension().is_some_and(|it| it == "sh" || it == "mk")
        || ["Makefile", "justfile"].iter().any(|name| file.ends_with(name));
    is_read && is_script && forbids_reuse(&String::from_utf8_lossy(&bytes))
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_that_depends_on_its_place_is_not_reused() {
        for command in [
            "createdb test_$PORT",
            "cp ${ORCHESTRATE_CHECKOUT}/.env .",
            "npm ci && git describe > VERSION",
            "poetry install",
        ] {
            assert!(forbids_reuse(command), "{command}");
        }
        for command in ["npm ci", "uv sync\n# not git", "EXPORT=1 make digits"] {
            assert!(!forbids_reuse(command), "{command}");
        }
    }
}
