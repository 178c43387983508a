//! Says what a `setup` depends on apart from tracked files, and recognises one whose result cannot be reused.

use std::collections::BTreeSet;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};

use crate::ids::short_hash;
use crate::plan::WorkspaceSettings;
use crate::sandbox::{configures_tools, user_variables};
use crate::text;

/// A `setup` with one of these words may depend on its run, its workspace or git's history, or may keep its result
/// outside the worktree. Poetry, Pipenv and Hatch keep a virtualenv elsewhere, under a name made from the path.
const WORDS_THAT_FORBID_REUSE: [&str; 7] =
    ["ORCHESTRATE_*", "PORT", "TMPDIR", "git", "poetry", "pipenv", "hatch"];

/// The files that are scripts even with no `#!` line, and that tools find by themselves.
const SCRIPT_NAMES: [&str; 5] = ["*.sh", "*.mk", "Makefile", "justfile", "setup.py"];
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
    // A program that is installed or replaced has a new name or inode. Listing those is quicker than asking for times.
    let search_path = user_variables().get("PATH").into_iter().flat_map(std::env::split_paths);
    let folders =
        search_path.filter(|folder| folder.is_absolute()).filter_map(|it| it.read_dir().ok());
    let programs = folders.flatten().flatten().map(|it| (it.path(), it.ino()));
    parts.extend(BTreeSet::from_iter(programs).iter().map(|it| format!("{it:?}").into()));
    for path in copied {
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

/// Whether one of the files that the `commands` of a `setup` have `read` holds a script that [`forbids_reuse`].
pub fn scripts_forbid_reuse(commands: &[String], read: &[PathBuf]) -> bool {
    let mut calls = commands.join("\n");
    for manifest in read.iter().filter(|file| file.ends_with("package.json")) {
        let scripts = package_scripts(&text_of(manifest), &calls);
        calls.extend(scripts.iter().flat_map(|script| ["\n", script]));
    }
    let is_forbidding_script = |file: &PathBuf| {
        let (name, text) = (file.file_name().unwrap_or_default().to_string_lossy(), text_of(file));
        let is_script = text.starts_with("#!")
            || SCRIPT_NAMES.iter().any(|pattern| text::matches_wildcard(pattern, &name))
            || calls.split_whitespace().any(|word| word.ends_with(&*name));
        is_script && forbids_reuse(&text)
    };
    forbids_reuse(&calls) || read.iter().any(is_forbidding_script)
}

/// The scripts of a `package.json` that an install runs, or that `calls` name.
fn package_scripts(manifest: &str, calls: &str) -> Vec<String> {
    let manifest: serde_json::Value = serde_json::from_str(manifest).unwrap_or_default();
    let is_run = |name: &str| {
        name.ends_with("install")
            || name.ends_with("prepare")
            || calls.split_whitespace().any(|word| word == name)
    };
    let scripts = manifest["scripts"].as_object().into_iter().flatten();
    let scripts =
        scripts.filter(|(name, _)| is_run(name)).filter_map(|(_, script)| script.as_str());
    scripts.map(Into::into).collect()
}

/// The start of a regular file, or nothing.
fn text_of(file: &Path) -> String {
    let mut bytes = Vec::new();
    if let Some(file) = file.is_file().then(|| std::fs::File::open(file).ok()).flatten() {
        let _ = file.take(MAX_SCRIPT_BYTES).read_to_end(&mut bytes);
    }
    String::from_utf8_lossy(&bytes).into_owned()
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
