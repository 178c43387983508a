//! Works out which files, variables and hosts one agent needs, and prepares its folders and login.
//! `workspace` calls it before each agent starts, and `setup` to print an agent's policy.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use super::process_folders::AgentProcessFolders;
use super::service_settings::ServiceSettings;
use super::shared_login::SharedLogin;
use super::{codex, model_service};
use crate::agents::Agent;
use crate::config::Access;
use crate::sandbox::agent_state_paths::{UserStateFolder, users_folders};
use crate::sandbox::symlinks::real_path;
use crate::sandbox::{Gateway, ProjectSandbox, SandboxPolicy};
use crate::text;

/// What one agent needs of the user's files, variables and hosts. Nothing is written until [`Self::prepare`].
pub struct AgentRequirements<'a> {
    agent: &'a Agent,
    folders: Vec<UserStateFolder>,
    /// The variables, files and hosts for its model service.
    pub service: Access,
    /// Those of the service's variables that its shell commands should not inherit.
    hidden_variables: Vec<String>,
    /// The path of the user's own script that the agent's shell runs before each command.
    users_script: Option<String>,
}

/// The folders, logins and gateway that must last as long as the agent's process.
#[derive(Debug, Default)]
pub struct AgentResources {
    /// The variables that lead the agent to its folders.
    pub variables: Vec<(String, OsString)>,
    pub writable: Vec<PathBuf>,
    /// The agent's gateway, if our supervisor does not confine it. Otherwise `process` starts the gateway.
    pub gateway: Option<Gateway>,
    state: Option<AgentProcessFolders>,
    logins: Vec<Arc<SharedLogin>>,
}

impl<'a> AgentRequirements<'a> {
    /// `passed` holds the user's `pass_env`, which is for the agent's commands too.
    pub fn of(agent: &'a Agent, pass_env: &[String]) -> Self {
        let folders = users_folders(agent);
        let settings = ServiceSettings::read(agent, folders.first().map(|folder| &*folder.path));
        let service = model_service::access(agent.preset.services, &settings, &agent.env);
        let is_passed = |name: &String| pass_env.iter().any(|it| text::matches_wildcard(it, name));
        let keys = agent.preset.key_login.iter().flat_map(|(_, names)| *names);
        // An agent may also read a key from a file, and then put it in its environment.
        let unset = keys.map(|&name| name.to_owned()).chain(settings.key_names.iter().cloned());
        let own = model_service::own_variables(&service, &settings).cloned();
        let mut hidden_variables: Vec<_> =
            own.chain(unset).filter(|name| !is_passed(name)).collect();
        hidden_variables.sort();
        hidden_variables.dedup();
        let users_script = agent.preset.shell_script_variable.and_then(|it| agent.env_var(it));
        Self { agent, folders, service, hidden_variables, users_script }
    }

    /// The access that the agent needs in our sandbox: its model service, and the user's settings for it.
    pub fn access(&self) -> Access {
        let mut access = self.service.clone();
        self.folders.iter().for_each(|folder| access.extend(&folder.access()));
        access
    }

    /// The folders that commands in the agent's own sandbox may read, such as the user's skills.
    pub fn settings_folders(&self) -> Vec<PathBuf> {
        self.folders.iter().flat_map(UserStateFolder::settings_folders).collect()
    }

    pub fn users_folders(&self) -> Vec<PathBuf> {
        self.folders.iter().map(|folder| folder.path.clone()).collect()
    }

    /// Makes the process's folders. `commands` is for an agent that confines its commands itself.
    pub fn prepare(
        &self,
        project: &ProjectSandbox,
        commands: Option<&codex::CommandSandbox>,
    ) -> io::Result<AgentResources> {
        let preset = self.agent.preset;
        let mut resources = AgentResources::default();
        if self.folders.is_empty() {
            return Ok(resources);
        }
        // An unconfined process must not open what a confined one could have replaced by a link.
        let kind = if commands.is_some() { "self-confined" } else { "confined" };
        let state = project.agent_state_folder(&self.agent.name).join(kind);
        let state = AgentProcessFolders::claim(&state, preset.state)?;
        resources.writable = vec![state.root.clone(), state.sessions.clone()];
        for users_folder in &self.folders {
            state.copy_settings(users_folder)?;
            resources.variables.push((
                users_folder.kind.variable.into(),
                state.location(users_folder.kind).into(),
            ));
            let login = &users_folder.kind.login;
            let moved = login.variable.and_then(|name| self.agent.env_var(name));
            let mut folder = moved.map_or(users_folder.path.clone(), PathBuf::from);
            // A process that we do not confine can save the user's own files.
            if commands.is_none() && !login.files.is_empty() && folder.is_dir() {
                let shared = SharedLogin::of(&folder, login, &project.logins_folder())?;
                folder = shared.folder();
                resources.writable.extend(shared.writable());
                resources.logins.push(shared);
            }
            match login.variable {
                Some(name) if folder.is_dir() => {
                    resources.variables.push((name.into(), folder.into()))
                }
                Some(_) => {}
                None => state.link_login(users_folder.kind, &folder)?,
            }
        }
        if let Some(variable) = preset.shell_script_variable {
            let script = state.root.join("before-commands.sh");
            fs::write(&script, self.shell_script())?;
            resources.variables.push((variable.into(), script.into()));
        }
        if preset.own_sandbox.is_some() {
            // Its sandbox denies only what exists now, and another agent may soon put a login there.
            fs::create_dir_all(project.logins_folder())?;
            let users_folder = &self.folders[0];
            let own = state.folder(users_folder.kind);
            codex::write_settings(
                &users_folder.path,
                &own,
                &state.sessions,
                &self.hidden_variables,
                commands,
            )?;
        }
        resources.state = Some(state);
        Ok(resources)
    }

    /// Links the entries of the private `home` beside the agent's own folder. A variable such as `XDG_CONFIG_HOME`
    /// leads the agent to that folder, but its commands inherit the variable and look there for their own settings.
    pub fn link_siblings(
        &self,
        resources: &AgentResources,
        home: &Path,
        policy: &SandboxPolicy,
    ) -> io::Result<()> {
        let Some(state) = &resources.state else { return Ok(()) };
        for UserStateFolder { kind, path, .. } in &self.folders {
            let is_moved = self.agent.env.iter().any(|(name, _)| name == kind.variable);
            let folder = if is_moved { path.clone() } else { home.join(kind.default_path) };
            let is_open = |entry: &Path| !is_moved || policy.can_read(&real_path(entry));
            state.link_siblings(kind, folder.parent().unwrap_or(&folder), is_open)?;
        }
        Ok(())
    }

    fn shell_script(&self) -> String {
        let is_plain =
            |name: &&String| name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
        let unset =
            self.hidden_variables.iter().filter(is_plain).map(|name| format!("unset {name}\n"));
        let users_folder =
            self.users_script.iter().filter_map(|path| fs::read_to_string(path).ok());
        unset.chain(users_folder).collect()
    }
}

/// The folders in which an agent keeps its state outside a run.
pub fn users_state_folders(agent: &Agent) -> Vec<PathBuf> {
    users_folders(agent).into_iter().map(|folder| folder.path).collect()
}
