//! Locates what the sandbox keeps in `$XDG_STATE_HOME/orchestrate`: the projects' folders, the copies of logins and
//! the links to daemons. It also locates the worktrees, which the sandbox closes too. `project_sandbox`, `agent` and
//! `workspace` call it.

use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, bail};

use super::symlinks::real_path;
use crate::config::{home_dir, xdg_dir};

/// In our state folder: a link to the private folder of each daemon that has run here.
pub const DAEMONS_FOLDER: &str = "daemons";

/// In our state folder: the copies of the user's logins that confined agents share.
pub const LOGINS_FOLDER: &str = "logins";

/// In a project's folder: a link to the project. It dangles once the project is moved or deleted.
pub const PROJECT_LINK: &str = "project";

pub fn create_link(target: &Path, link: &Path) -> Result<()> {
    let folder =
        link.parent().map(|it| fs::DirBuilder::new().recursive(true).mode(0o700).create(it));
    match folder.transpose().and_then(|_| symlink(target, link)) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        Err(error) => bail!(
            "cannot create {}: {error}\nhint: set XDG_STATE_HOME to a folder that you can write",
            link.display()
        ),
        Ok(()) => Ok(()),
    }
}

pub fn logins_folder() -> Result<PathBuf> {
    Ok(real_path(&state_folder()?).join(LOGINS_FOLDER))
}

pub fn projects_folder() -> Result<PathBuf> {
    Ok(real_path(&state_folder()?).join("projects"))
}

/// The folder that holds the worktrees of all projects. It is outside every checkout, in a place that the system
/// never clears.
pub fn worktrees_root() -> Result<PathBuf> {
    Ok(choose_worktrees_root(&state_folder()?, home_dir().as_deref()))
}

/// Many tools take a path with a part such as `.local` for hidden, and skip or refuse all that is in it.
fn choose_worktrees_root(state: &Path, home: Option<&Path>) -> PathBuf {
    let is_hidden_in = |home: &&Path| {
        let below_home = state.strip_prefix(home).unwrap_or(Path::new(""));
        below_home.iter().any(|part| part.as_encoded_bytes().starts_with(b"."))
    };
    match home.filter(is_hidden_in) {
        Some(home) => home.join("orchestrate-worktrees"),
        None => state.join("worktrees"),
    }
}

pub fn state_folder() -> Result<PathBuf> {
    let state = xdg_dir("XDG_STATE_HOME", ".local/state");
    Ok(state.context("there is no home folder\nhint: set XDG_STATE_HOME")?.join("orchestrate"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_path_of_worktrees_gets_no_hidden_part_from_the_state_folder() {
        let root = |state: &str, home: &str| {
            choose_worktrees_root(state.as_ref(), Some(home.as_ref())).display().to_string()
        };
        assert_eq!(root("/h/.local/state/orchestrate", "/h"), "/h/orchestrate-worktrees");
        assert_eq!(root("/h/state/orchestrate", "/h"), "/h/state/orchestrate/worktrees");
        assert_eq!(root("/.h/state/orchestrate", "/.h"), "/.h/state/orchestrate/worktrees");
        assert_eq!(root("/disk/orchestrate", "/h"), "/disk/orchestrate/worktrees");
    }
}
