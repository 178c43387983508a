//! Sets `ORCHESTRATE_COMMIT` to the commit that the source comes from, for `--version`.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

/// Everything that is compiled into the binary.
const SOURCES: [&str; 5] = ["src", "examples/login", "build.rs", "Cargo.toml", "Cargo.lock"];
const HASH_DIGITS: usize = 12;

struct Origin {
    commit: String,
    is_modified: bool,
}

fn main() {
    // Cargo recompiles the crate whenever this script runs. So a development build does not watch
    // `HEAD`, and names the commit that was checked out when its source last changed.
    for path in SOURCES {
        println!("cargo::rerun-if-changed={path}");
    }
    let label = match from_crate_archive().or_else(from_git) {
        Some(Origin { commit, is_modified }) => {
            format!("{commit:.HASH_DIGITS$}{}", if is_modified { "-dirty" } else { "" })
        }
        None => "unknown commit".into(),
    };
    println!("cargo::rustc-env=ORCHESTRATE_COMMIT={label}");
}

/// Reads the note that `cargo package` leaves in an archive.
fn from_crate_archive() -> Option<Origin> {
    let note = fs::read_to_string(".cargo_vcs_info.json").ok()?;
    let commit = note.split_once("\"sha1\":")?.1.split('"').nth(1)?.into();
    Some(Origin { commit, is_modified: note.contains("\"dirty\": true") })
}

fn from_git() -> Option<Origin> {
    // Otherwise a copy of the source inside another repository would get that repository's commit.
    if !Path::new(".git").exists() {
        return None;
    }
    if env::var("PROFILE").is_ok_and(|profile| profile == "release") {
        // `HEAD` changes with the branch, and its log with each commit.
        for file in ["HEAD", "logs/HEAD"] {
            println!("cargo::rerun-if-changed={}", git(&["rev-parse", "--git-path", file])?);
        }
    }
    let changes = git(&[&["status", "--porcelain", "--"], &SOURCES[..]].concat())?;
    Some(Origin { commit: git(&["rev-parse", "HEAD"])?, is_modified: !changes.is_empty() })
}

fn git(args: &[&str]) -> Option<String> {
    let output = Command::new("git").arg("--no-optional-locks").args(args).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().into())
}
