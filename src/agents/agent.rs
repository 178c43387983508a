//! One agent's settings: its program, its environment and the secrets in it, and its sandbox mode. `pool` and `acp`
//! start an agent from these, and `sandbox` confines it.

use std::borrow::Cow;
use std::env;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use strum::{IntoStaticStr, VariantArray};

use super::mcp::McpServer;
use super::presets::{Preset, SCRIPTED};
use super::price::Price;
use crate::config::{Access, xdg_dir};
use crate::ids::AgentName;
use crate::secrets::{Secret, Secrets};
use crate::text;

/// How to start one agent: its preset, with the keys of its `[agents.NAME]` table applied.
#[derive(Clone, Debug)]
pub struct Agent {
    pub name: AgentName,
    pub preset: &'static Preset,
    pub command: PathBuf,
    pub args: Vec<String>,
    pub env: Vec<(String, String)>,
    pub model: Option<String>,
    pub effort: Option<String>,
    pub price: Option<Price>,
    pub mode: Option<String>,
    /// The ACP authentication method to use when the agent asks for one.
    pub auth: Option<String>,
    pub instructions: Option<String>,
    pub seats: Option<usize>,
    pub idle_exit: Duration,
    pub start_timeout: Duration,
    pub sandbox: SandboxMode,
    pub access: Access,
    pub pods: Vec<String>,
    pub mcp: Vec<McpServer>,
    /// The first words of the commands that it must ask about even in its own sandbox, because a rule restricts them.
    pub restricted_prefixes: Vec<Vec<String>>,
    /// The file that the scripted agent replays. It is among `args` too.
    pub(super) script: Option<PathBuf>,
    pub(super) secrets: Vec<Secret>,
    pub(super) unset_variables: Vec<String>,
}

/// A task's own `model` and `effort`, which overrule those of its agent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ModelChoice<'a> {
    pub model: Option<&'a str>,
    pub effort: Option<&'a str>,
}

/// An agent's `sandbox` key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, VariantArray, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum SandboxMode {
    Auto,
    Required,
    Off,
}

impl Agent {
    pub(super) fn from_preset(name: &str, preset: &'static Preset) -> Self {
        let own_program = (preset.name == SCRIPTED).then(env::current_exe).and_then(Result::ok);
        Self {
            name: AgentName::new(name),
            preset,
            command: own_program.unwrap_or(preset.command.into()),
            args: preset.args.iter().map(|&arg| arg.into()).collect(),
            env: preset.env.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
            model: None,
            effort: None,
            price: None,
            mode: preset.mode.map(str::to_owned),
            auth: None,
            instructions: None,
            seats: None,
            idle_exit: Duration::from_secs(5 * 60),
            start_timeout: preset.start_timeout,
            sandbox: SandboxMode::Auto,
            access: Access::default(),
            pods: Vec::new(),
            mcp: Vec::new(),
            restricted_prefixes: Vec::new(),
            script: None,
            secrets: Vec::new(),
            unset_variables: Vec::new(),
        }
    }

    /// This agent with a task's own `model` and `effort`, where it sets them.
    pub fn with_choice(&self, choice: ModelChoice) -> Cow<'_, Self> {
        if choice == ModelChoice::default() {
            return Cow::Borrowed(self);
        }
        let model = choice.model.map(str::to_owned).or(self.model.clone());
        let effort = choice.effort.map(str::to_owned).or(self.effort.clone());
        Cow::Owned(Self { model, effort, ..self.clone() })
    }

    /// A note for the user, if the preset's program reports another `version` than the one that we test.
    pub fn untested_version_note(&self, version: &str) -> Option<String> {
        let is_presets = self.command.file_name()? == self.preset.command;
        let tested = self.preset.npm_package.filter(|it| is_presets && it.version != version)?;
        Some(format!(
            "agent {} has the version {}, and we test {}; if it misbehaves, try `npm install -g {tested}`",
            self.name,
            text::one_line(version, 40),
            tested.version
        ))
    }

    /// The program to start, or why this agent cannot start here and what to do about it.
    pub fn executable(&self) -> Result<PathBuf, String> {
        let (name, command) = (&self.name, self.command.display());
        if let Some(variable) = self.unset_variables.first() {
            return Err(format!(
                "agent `{name}` needs the variable {variable}, which is not set\n\
                 hint: export it, or remove it from agents.toml"
            ));
        }
        if let Some(problem) = self.mcp.iter().find_map(|it| it.problem(self.env_var("PATH"))) {
            return Err(format!("agent `{name}` cannot use {problem}"));
        }
        if let Some(script) = self.script.as_ref().filter(|script| !script.exists()) {
            return Err(format!(
                "agent `{name}` replays the script {}, and there is no such file\n\
                 hint: correct `script` in agents.toml, or name a real agent there",
                script.display()
            ));
        }
        self.find_program().ok_or_else(|| {
            let hint = match self.preset.npm_package {
                Some(package) => format!(
                    "install it with `orchestrate agents install {}`, \
                     or with `npm install -g {package}`",
                    self.preset.name
                ),
                None => "`command` names one executable; its arguments go in `args`".into(),
            };
            format!("agent `{name}` is not installed: `{command}` was not found\nhint: {hint}")
        })
    }

    /// Looks for the agent's program on its `PATH`, and then where `agents install` puts it.
    pub fn find_program(&self) -> Option<PathBuf> {
        let installed =
            install_dir(self.preset).map(|dir| dir.join("node_modules/.bin").into_os_string());
        let paths = [self.env_var("PATH").map(Into::into), installed];
        paths.into_iter().find_map(|path| which::which_in(&self.command, path, "/").ok())
    }

    /// A variable as the agent's process will see it.
    pub fn env_var(&self, name: &str) -> Option<String> {
        let own = self.env.iter().rfind(|(key, _)| key == name).map(|(_, value)| value.clone());
        own.or_else(|| env::var(name).ok()).filter(|value| !value.is_empty())
    }

    /// Whether the agent confines its own commands. It must be the preset's program, because another program under a
    /// built-in agent's name may confine nothing.
    pub fn has_own_sandbox(&self) -> bool {
        self.is_in_sandboxed_mode() && self.command.as_os_str() == self.preset.command
    }

    pub fn is_in_sandboxed_mode(&self) -> bool {
        let sandbox = self.preset.own_sandbox.zip(self.mode.as_deref());
        sandbox.is_some_and(|(sandbox, mode)| sandbox.modes.contains(&mode))
    }

    /// Replaces each `${VARIABLE}` in the value of `name` from our environment, and notes the secrets in it.
    pub(super) fn expand_variables(&mut self, name: &str, template: &str) -> String {
        let (mut value, mut rest) = (String::new(), template);
        while let Some((before, after)) = rest.split_once("${")
            && let Some((variable, after)) = after.split_once('}')
        {
            value.push_str(before);
            match env::var(variable) {
                Ok(found) => {
                    value.push_str(&found);
                    // A value that the user keeps out of the file is assumed to be secret, unless it is a path
                    // or a plain word.
                    self.secrets.extend(Secret::find_in_private_value(variable, &found));
                }
                Err(_) => self.unset_variables.push(variable.to_owned()),
            }
            rest = after;
        }
        value.push_str(rest);
        self.secrets.extend(Secret::find_in_variable(name, &value));
        value
    }
}

/// The values to hide: the secrets set for `agents`, and those in our own environment variables.
pub fn agent_secrets<'a>(agents: impl IntoIterator<Item = &'a Arc<Agent>>) -> Secrets {
    let inherited = env::vars_os().filter_map(|(name, value)| {
        Some(Secret::find_in_variable(name.to_str()?, value.to_str()?))
    });
    let inherited = inherited.flatten();
    Secrets::new(agents.into_iter().flat_map(|agent| agent.secrets.clone()).chain(inherited))
}

/// Where `agents install` puts a built-in agent.
pub fn install_dir(preset: &Preset) -> Option<PathBuf> {
    preset.npm_package?;
    Some(xdg_dir("XDG_DATA_HOME", ".local/share")?.join("orchestrate/agents").join(preset.name))
}
