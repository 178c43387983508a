//! Works out which files, variables and hosts one agent needs, and prepares its folders and login.
//! `workspace` calls it before each agent starts, and `setup` to print an agent's policy.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use super::process_folders::{AgentProcessFolders, own_lock_folder};
use super::service_settings::ServiceSettings;
use super::shared_login::SharedLogin;
use super::{codex, model_service};
use crate::agents::{Agent, McpServer, Preset, StartInputs, StartSettings, unset_script};
use crate::config::Access;
use crate::sandbox::agent_state_paths::{UserStateFolder, users_folders};
use crate::sandbox::symlinks::real_path;
use crate::sandbox::{Gateway, ProjectSandbox, SandboxPolicy};
use crate::text;

/// What one agent needs of the user's files, variables and hosts. Nothing is written until [`Self::prepare`].
pub struct AgentRequirements<'a> {
    agent: &'a Agent,
    folders: Vec<UserStateFolder>,
    settings: ServiceSettings,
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
    pub readable: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
    pub start: StartSettings,
    /// The agent's gateway, if our supervisor does not confine it. Otherwise `process` starts the gateway.
    pub gateway: Option<Gateway>,
    state: Option<AgentProcessFolders>,
    logins: Vec<Arc<SharedLogin>>,
}

/// What limits an agent's own process, which decides the folders and login that it gets.
#[derive(Clone, Copy)]
pub enum ProcessLimits<'a> {
    OurSandbox,
    /// The process is not confined, but it confines its commands as we tell it to.
    OwnSandbox(&'a codex::CommandSandbox<'a>),
    None,
}

impl<'a> AgentRequirements<'a> {
    /// `passed` holds the user's `pass_env`, which is for the agent's commands too.
    pub fn of(agent: &'a Agent, pass_env: &[String]) -> Self {
        let folders = users_folders(agent);
        let settings = ServiceSettings::read(agent, folders.first().map(|folder| &*folder.path));
        let env = agent.env.iter().map(|(_, value)| value.as_str());
        let declared: Vec<_> = env.chain(agent.mcp.iter().flat_map(McpServer::urls)).collect();
        let service = model_service::access(agent.preset.services(), &settings, &declared);
        let is_passed = |name: &String| pass_env.iter().any(|it| text::matches_wildcard(it, name));
        let Preset { key_variables, password_variable, settings_keys, .. } = agent.preset;
        let keys = key_variables.iter().chain(password_variable).chain(&settings_keys.variable);
        // An agent may also read a key from a file, and then put it in its environment.
        let unset = keys.map(|&name| name.to_owned()).chain(settings.key_names.iter().cloned());
        let own = model_service::own_variables(&service, &settings).cloned();
        let mut hidden_variables: Vec<_> =
            own.chain(unset).filter(|name| !is_passed(name)).collect();
        hidden_variables.sort();
        hidden_variables.dedup();
        let users_script = agent.preset.shell_script_variable.and_then(|it| agent.env_var(it));
        Self { agent, folders, settings, service, hidden_variables, users_script }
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

    /// Makes the folders and files of a process that will work in `worktree`.
    pub fn prepare(
        &self,
        project: &ProjectSandbox,
        worktree: &Path,
        limits: ProcessLimits,
    ) -> io::Result<AgentResources> {
        let preset = self.agent.preset;
        let mut resources = AgentResources::default();
        if preset.configure.is_none() && self.agent.mcp.is_empty() {
            return Ok(resources);
        }
        // An unconfined process must not open what a confined one could have replaced by a link.
        let (kind, has_own_state) = match limits {
            ProcessLimits::OurSandbox => ("confined", true),
            ProcessLimits::OwnSandbox(_) => ("self-confined", true),
            ProcessLimits::None => ("unconfined", preset.needs_own_state),
        };
        let state = project.agent_state_folder(&self.agent.name).join(kind);
        let state = AgentProcessFolders::claim(&state, preset.state)?;
        resources.start = self.start_settings(worktree, &state.files);
        state.write_files(&resources.start.files)?;
        resources.readable.push(state.files.clone());
        if has_own_state && !self.folders.is_empty() {
            self.prepare_state(&state, project, limits, &mut resources)?;
        }
        resources.writable.extend(preset.lock_folder.map(own_lock_folder).transpose()?);
        if let Some(variable) = preset.password_variable {
            let mut password = [0; 16];
            getrandom::fill(&mut password).map_err(io::Error::other)?;
            resources.variables.push((variable.into(), hex::encode(password).into()));
        }
        resources.state = Some(state);
        Ok(resources)
    }

    /// Whether a process that was started with `resources` is like the one that would be started now.
    pub fn are_met_by(&self, resources: &AgentResources, worktree: &Path) -> bool {
        let state = resources.state.as_ref();
        state.is_none_or(|state| resources.start == self.start_settings(worktree, &state.files))
    }

    fn start_settings(&self, worktree: &Path, files: &Path) -> StartSettings {
        let agent = self.agent;
        let program = agent.find_program();
        let inputs = StartInputs {
            program: program.as_deref(),
            args: &agent.args,
            variables: &self.settings.variables,
            model: agent.model.as_deref(),
            effort: agent.effort.as_deref(),
            auth: agent.auth.as_deref(),
            mcp: &agent.mcp,
            worktree,
            files,
            // With no home folder there are no settings to find.
            users_folder: self.folders.first().map_or(Path::new("/dev/null"), |it| &it.path),
            settings: &self.settings.documents,
            provider: self.settings.provider.as_deref(),
            hidden_variables: &self.hidden_variables,
        };
        StartSettings::new(&inputs, agent.preset.configure)
    }

    /// Fills the folders that the process uses in place of the user's.
    fn prepare_state(
        &self,
        state: &AgentProcessFolders,
        project: &ProjectSandbox,
        limits: ProcessLimits,
        resources: &mut AgentResources,
    ) -> io::Result<()> {
        let (preset, first) = (self.agent.preset, &self.folders[0]);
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
            let is_confined = matches!(limits, ProcessLimits::OurSandbox);
            if is_confined && !login.files.is_empty() && folder.is_dir() {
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
        for (name, content) in &resources.start.state_files {
            state.write_setting(first.kind, name, content)?;
        }
        if let Some(variable) = preset.shell_script_variable {
            let script = state.files.join("before-commands.sh");
            fs_err::write(&script, self.shell_script())?;
            resources.variables.push((variable.into(), script.into()));
        }
        if preset.own_sandbox.is_some() {
            // Its sandbox denies only what exists now, and another agent may soon put a login there.
            fs_err::create_dir_all(project.logins_folder())?;
            let commands = match limits {
                ProcessLimits::OwnSandbox(commands) => Some(commands),
                ProcessLimits::OurSandbox | ProcessLimits::None => None,
            };
            let own = state.folder(first.kind);
            codex::write_settings(
                &first.path,
                &own,
                &state.sessions,
                &self.hidden_variables,
                commands,
            )?;
            codex::write_rules(&first.path, &own, &self.agent.restricted_prefixes)?;
        }
        Ok(())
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
        let users_script = self.users_script.as_ref().and_then(|it| fs::read_to_string(it).ok());
        unset_script(&self.hidden_variables) + &users_script.unwrap_or_default()
    }
}

/// The folders in which an agent keeps its state outside a run.
pub fn users_state_folders(agent: &Agent) -> Vec<PathBuf> {
    users_folders(agent).into_iter().map(|folder| folder.path).collect()
}
