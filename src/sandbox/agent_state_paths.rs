//! Finds the user's own folders of each agent, which hold its login, settings and sessions.
//! `project_sandbox` closes them to every process, and `agent` opens a part to the agent that they belong to.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::EnvVariables;
use super::symlinks::{linked_files, real_path, with_real_paths};
use crate::agents::{Agent, PRESETS, StateFolder};
use crate::config::{Access, home_dir};
use crate::text;

/// One of an agent's state folders as the user has it outside a run, such as `~/.claude`.
pub struct UserStateFolder {
    pub kind: &'static StateFolder,
    pub path: PathBuf,
    /// The path of the file that [`StateFolder::settings_in_home`] names.
    pub settings_file: Option<PathBuf>,
}

/// The paths to close so that no process can read a set of [`UserStateFolder`]s.
pub struct AgentStatePaths {
    /// The folders and files to close, including the targets of those that are links.
    pub paths: Vec<PathBuf>,
    /// The settings files outside the agents' folders. Their backups lie beside them, and must be closed too.
    settings_files: Vec<PathBuf>,
}

impl UserStateFolder {
    /// `moved` is the value of the variable that moves the folder, if that is set.
    fn locate(kind: &'static StateFolder, home: &Path, moved: Option<PathBuf>) -> Self {
        let moved = moved.filter(|path| path.is_absolute());
        let settings_file =
            kind.settings_in_home.map(|it| moved.as_deref().unwrap_or(home).join(it));
        let path =
            moved.map_or_else(|| home.join(kind.default_path), |path| state_folder_at(kind, path));
        Self { kind, path, settings_file }
    }

    /// What the folder's own agent may read. That is everything but the user's sessions and history, since settings
    /// name scripts and guides that lie in the folder.
    pub fn access(&self) -> Access {
        let unreadable = self.sessions_and_history();
        let mut readable = linked_files(&self.path);
        readable.retain(|link| !unreadable.contains(link));
        readable.push(self.path.clone());
        Access { readable, unreadable, ..Access::default() }
    }

    /// The entries of [`StateFolder::settings`] that exist and are folders.
    pub fn settings_folders(&self) -> impl Iterator<Item = PathBuf> {
        let paths = self.kind.settings.iter().map(|it| self.path.join(it.trim_end_matches("/*")));
        paths.filter(|path| path.is_dir())
    }

    fn sessions_and_history(&self) -> Vec<PathBuf> {
        let is_private = |name: &str| {
            let mut patterns = self.kind.sessions.iter().chain(self.kind.history);
            patterns.any(|pattern| text::matches_wildcard(pattern.trim_end_matches('/'), name))
        };
        let private =
            folder_entries(&self.path).filter(|it| it.file_name().to_str().is_some_and(is_private));
        private.map(|entry| entry.path()).collect()
    }
}

impl AgentStatePaths {
    pub fn of(folders: impl IntoIterator<Item = UserStateFolder>) -> Self {
        let (mut paths, mut settings_files) = (Vec::new(), Vec::new());
        for folder in folders {
            paths.extend(linked_files(&folder.path));
            paths.extend(folder.sessions_and_history().into_iter().filter(|it| it.is_symlink()));
            // The folder may have more entries than `linked_files` looks at.
            let logins = folder.kind.login.files.iter().map(|name| folder.path.join(name));
            paths.extend(logins.filter(|it| it.is_symlink()));
            settings_files.extend(folder.settings_file.filter(|it| !it.starts_with(&folder.path)));
            paths.push(folder.path);
        }
        let paths = with_real_paths(paths.into_iter().chain(settings_files.clone()));
        Self { paths, settings_files }
    }
}

/// Lists the backups, such as `~/.claude.json.backup.1`, that exist now. The user's own agent makes more at any time.
pub fn find_backups<'a>(private: impl Iterator<Item = &'a AgentStatePaths>) -> Vec<PathBuf> {
    let files = BTreeSet::from_iter(private.flat_map(|it| &it.settings_files));
    let locations = files.into_iter().filter_map(|file| file.parent().zip(file.file_name()));
    let backups = locations.flat_map(|(folder, name)| {
        let prefix = [name.as_encoded_bytes(), b"."].concat();
        folder_entries(folder)
            .filter(move |it| it.file_name().as_encoded_bytes().starts_with(&prefix))
    });
    backups.map(|entry| real_path(&entry.path())).collect()
}

/// The folders in which `agent` keeps its state outside a run.
pub fn users_folders(agent: &Agent) -> Vec<UserStateFolder> {
    let Some(home) = agent.env_var("HOME").map(PathBuf::from).or_else(home_dir) else {
        return Vec::new();
    };
    let moved = |variable| agent.env_var(variable).map(PathBuf::from);
    let kinds = agent.preset.state.iter();
    kinds.map(|kind| UserStateFolder::locate(kind, &home, moved(kind.variable))).collect()
}

/// The folders of every built-in agent, both at their usual place and where a variable has moved them.
pub fn built_in_folders(user: &EnvVariables) -> Vec<UserStateFolder> {
    let Some(home) = home_dir() else { return Vec::new() };
    let kinds = PRESETS.iter().flat_map(|preset| preset.state);
    let folders = kinds.flat_map(|kind| {
        let moved = user.get(kind.variable).map(PathBuf::from);
        [None, moved].map(|moved| UserStateFolder::locate(kind, &home, moved))
    });
    folders.collect()
}

/// The path of the agent's folder if its variable has the value `location`.
pub fn state_folder_at(kind: &StateFolder, mut location: PathBuf) -> PathBuf {
    location.extend(kind.name);
    location
}

pub fn folder_entries(folder: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}
