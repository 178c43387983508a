//! Detects Cargo.

use super::toolchain::Toolchain;
use super::tree::Folder;

pub(super) fn detect(folder: &Folder) -> Option<Toolchain> {
    if !folder.has("Cargo.toml") {
        return None;
    }
    let is_workspace = |folder: &Folder| folder.toml("Cargo.toml").get("workspace").is_some();
    let root = folder.and_above().find(is_workspace).unwrap_or(folder.clone());
    let is_locked = root.has_committed("Cargo.lock") || folder.has_committed("Cargo.lock");
    // The tests would download by themselves, but only `setup` has the login of a private registry. And a
    // `Cargo.lock` that `setup` makes does not land.
    let setup = if is_locked { "cargo fetch --locked" } else { "cargo fetch" };
    let verify = if is_workspace(folder) { "cargo test --workspace" } else { "cargo test" };
    Some(Toolchain {
        name: "cargo",
        program: Some("cargo"),
        setup_dir: folder.path.clone(),
        setup: vec![setup.into()],
        dir: folder.path.clone(),
        verify: vec![verify.into()],
        is_locked,
        inputs: &["Cargo.toml", "Cargo.lock"],
        test_report: None,
        agent_commands: &[
            "cargo build *",
            "cargo check *",
            "cargo test *",
            "cargo clippy *",
            "cargo fmt *",
        ],
    })
}
