//! Locates what the sandbox keeps in `$XDG_STATE_HOME/orchestrate`: the projects' folders, the copies of logins and
//! the links to daemons. `project_sandbox` and `agent` call it.

use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, bail};

use super::symlinks::real_path;
use crate::config::xdg_dir;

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

pub fn state_folder() -> Result<PathBuf> {
    let state = xdg_dir("XDG_STATE_HOME", ".local/state");
    Ok(state.context("there is no home folder\nhint: set XDG_STATE_HOME")?.join("orchestrate"))
}
