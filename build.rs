//! Sets `ORCHESTRATE_COMMIT` to the commit that the source comes from, for `--version`, and orders the functions of a
//! release build.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// Everything that is compiled into the binary.
const SOURCES: [&str; 6] =
    ["src", "examples/login", "build.rs", "function_order.txt", "Cargo.toml", "Cargo.lock"];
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
    if is_release() {
        order_functions();
    }
}

fn is_release() -> bool {
    env::var("PROFILE").is_ok_and(|profile| profile == "release")
}

/// Puts the functions that a run calls next to each other. Linux maps code in blocks of 64 KiB, so when they are
/// scattered, a run holds nearly all of the program in memory. A name that no longer exists is ignored.
fn order_functions() {
    let names = include_str!("function_order.txt").lines().filter(|line| !line.starts_with('#'));
    let sections: String =
        names.map(|name| format!("*(.text.{name}* .text.unlikely.{name}*)\n")).collect();
    let folder = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets it"));
    let script = folder.join("order.ld");
    fs::write(
        &script,
        format!("SECTIONS {{ .text.hot : {{\n{sections}}} }} INSERT BEFORE .text;\n"),
    )
    .expect("the build folder is writable");
    let argument = format!("-T{}", script.display());
    if can_link_with(&argument, &folder).unwrap_or(false) {
        println!("cargo::rustc-link-arg-bins={argument}");
    }
}

/// Links an empty program in `folder`, since some linkers do not understand the script: mold, gold and Apple's.
fn can_link_with(argument: &str, folder: &Path) -> Option<bool> {
    fs::write(folder.join("empty.rs"), "fn main() {}").ok()?;
    let mut rustc = Command::new(env::var_os("RUSTC")?);
    rustc
        .args([
            "empty.rs",
            "--target",
            &env::var("TARGET").ok()?,
            &format!("-Clink-arg={argument}"),
        ])
        .args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")))
        .args(env::var("CARGO_ENCODED_RUSTFLAGS").ok()?.split_terminator('\x1f'));
    Some(rustc.current_dir(folder).output().ok()?.status.success())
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
    if is_release() {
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
