//! `agents.toml`: the ways to start an agent, and the rules for what agents may do.

use std::env;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::paths::expand_home;
use super::presets::{self, PRESETS, Preset, SCRIPTED};
use super::table::{Field, Table, not_blank};
use super::{Permissions, Source, access};
use crate::event::{Access, AgentName, Secret, Secrets};

/// All the agents that a run may use, and the permission rules for them.
#[derive(Clone, Debug)]
pub struct Agents {
    /// The agents of the file, in its order, followed by the remaining built-in ones.
    all: Vec<Arc<Agent>>,
    /// How many of `all` come from the file.
    declared: usize,
    pub permissions: Permissions,
    /// The file that was read, and its text.
    pub file: Option<(PathBuf, String)>,
    /// Set if the run uses workers: the agents that they have offered so far. Any other name is accepted too, because
    /// a worker that offers it may still join.
    others: Option<Offered>,
}

/// The agents that workers offer, each with its pods.
pub type Offered = Vec<(AgentName, Vec<String>)>;

/// How to start one agent: its preset, with the keys of its `[agents.NAME]` table applied.
#[derive(Clone, Debug)]
pub struct Agent {
    pub name: AgentName,
    pub preset: &'static Preset,
    pub command: PathBuf,
    pub args: Vec<String>,
    pub env: Vec<(String, String)>,
    pub model: Option<String>,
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
    secrets: Vec<Secret>,
    unset_variables: Vec<String>,
}

/// An agent's `sandbox` key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SandboxMode {
    Auto,
    Required,
    Off,
}

pub(super) fn read(source: Option<&Source>) -> Option<Agents> {
    let mut all = Vec::new();
    let mut permissions = Permissions::default();
    let mut file = None;
    if let Some(source) = source {
        let entries = source.parse()?;
        let mut top = Table::new(source, &entries);
        if let Some(agents) = top.table("agents") {
            let names: Vec<_> = agents.fields().map(|field| field.key).collect();
            all.extend(agents.fields().filter_map(|field| read_agent(&field, &names, source)));
        }
        permissions = top.table("permissions").map(Permissions::read).unwrap_or_default();
        top.finish();
        let name = source.path.file_name().unwrap_or_default();
        file = Some((source.folder().join(name), source.text.clone()));
    }
    let declared = all.len();
    for preset in &PRESETS {
        if !all.iter().any(|agent| agent.name.as_str() == preset.name) {
            all.push(Agent::from_preset(preset.name, preset));
        }
    }
    Some(Agents {
        all: all.into_iter().map(Arc::new).collect(),
        declared,
        permissions,
        file,
        others: None,
    })
}

fn read_agent(field: &Field, agent_names: &[&str], source: &Source) -> Option<Agent> {
    let name = field.key;
    if name.trim().is_empty() || name.contains(char::is_control) {
        field.name().reject("an agent's name must be printable text", None);
    }
    let mut table = field.table()?;
    let named_preset = table.text("preset");
    let preset = presets::find(named_preset.as_ref().map_or(name, |named| named.value));
    if let (Some(named), None) = (&named_preset, preset) {
        named.reject_unknown("preset", PRESETS.iter().map(|preset| preset.name));
    }
    let mut agent = Agent::from_preset(name, preset.unwrap_or(presets::custom()));
    let beside_file = |path: &str| source.folder().join(expand_home(path));

    match table.text("command") {
        Some(command) if command.value.contains('/') => agent.command = beside_file(command.value),
        Some(command) => agent.command = command.parse(|text| not_blank("command", text))?.into(),
        None if preset.is_none() && named_preset.is_none() => field.name().reject(
            format!("agent `{name}` needs a `command` or a `preset`"),
            Some(r#"for example, preset = "claude""#.into()),
        ),
        None => {}
    }
    agent.args = table.list("args", |arg| Ok(arg.to_owned())).unwrap_or(agent.args);
    match table.text("script") {
        Some(script) if agent.preset.name == SCRIPTED => {
            agent.args.push(beside_file(script.value).to_string_lossy().into_owned());
        }
        Some(script) => script.reject("only the `scripted` preset takes a `script`", None),
        None => {}
    }
    for variable in table.table("env").iter().flat_map(Table::fields) {
        if variable.key.is_empty() || variable.key.contains(['=', '\0']) {
            variable.name().reject("this is not a valid name for a variable", None);
        } else if let Some(value) = variable.text() {
            agent.set_variable(variable.key, value.value);
        }
    }
    let pod = |pod: &str| match agent_names.contains(&pod) || presets::find(pod).is_some() {
        true => Err(format!("`{pod}` is the name of an agent, so it cannot name a pod")),
        false => not_blank("pods", pod),
    };
    let sandbox_modes = [
        ("auto", SandboxMode::Auto),
        ("required", SandboxMode::Required),
        ("off", SandboxMode::Off),
    ];
    let agent = Agent {
        model: table.string("model"),
        mode: table.string("mode").or(agent.mode),
        auth: table.string("auth"),
        instructions: table.string("instructions"),
        seats: table.number("seats", 1),
        pods: table.list("pods", pod).unwrap_or_default(),
        idle_exit: table.duration("idle_exit").unwrap_or(agent.idle_exit),
        start_timeout: table.duration("start_timeout").unwrap_or(agent.start_timeout),
        sandbox: table.choice("sandbox", &sandbox_modes).unwrap_or(agent.sandbox),
        access: access::read(&mut table, |text| Ok(text.into()), beside_file),
        ..agent
    };
    table.finish();
    Some(agent)
}

impl Agents {
    pub fn get(&self, name: &AgentName) -> Option<&Arc<Agent>> {
        self.all.iter().find(|agent| agent.name == *name)
    }

    /// The agents of the file, followed by the built-in ones.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Agent>> {
        self.all.iter()
    }

    /// The agents that the user means to use: those in the file, and the installed built-in ones that call a model.
    pub fn in_use(&self) -> impl Iterator<Item = &Arc<Agent>> {
        let (declared, built_in) = self.all.split_at(self.declared);
        declared.iter().chain(
            built_in
                .iter()
                .filter(|agent| agent.preset.name != SCRIPTED && agent.executable().is_ok()),
        )
    }

    pub fn secrets(&self) -> Secrets {
        secrets_of(&self.all)
    }

    /// The agent of that name, or the members of that pod.
    pub fn resolve(&self, name: &str) -> Vec<AgentName> {
        let named = |agent: &&Arc<Agent>| {
            agent.name.as_str() == name || agent.pods.iter().any(|pod| pod == name)
        };
        let mut found: Vec<_> =
            self.all.iter().filter(named).map(|agent| agent.name.clone()).collect();
        for (agent, _) in
            self.others.iter().flatten().filter(|(_, pods)| pods.iter().any(|pod| pod == name))
        {
            found.extend((!found.contains(agent)).then(|| agent.clone()));
        }
        let may_come = found.is_empty() && self.admits_others() && !name.trim().is_empty();
        found.into_iter().chain(may_come.then(|| AgentName::new(name))).collect()
    }

    pub fn pods_of(&self, name: &AgentName) -> std::collections::BTreeSet<String> {
        let offered = self
            .others
            .iter()
            .flatten()
            .filter(|(agent, _)| agent == name)
            .flat_map(|(_, pods)| pods);
        self.get(name).into_iter().flat_map(|agent| &agent.pods).chain(offered).cloned().collect()
    }

    pub fn admit_others(&mut self, offered: Offered) {
        self.others = Some(offered);
    }

    pub fn admits_others(&self) -> bool {
        self.others.is_some()
    }

    /// Whether an agent or pod of this name is defined here, or was offered.
    pub fn knows(&self, name: &str) -> bool {
        self.names().any(|known| known == name)
    }

    /// An agent that only supplies the sandbox settings for checking, on this machine, the work that `name` did on a
    /// worker. It is never started.
    pub fn stand_in(&self, name: &AgentName) -> Arc<Agent> {
        let blank = Agent::from_preset(name.as_str(), presets::custom());
        Arc::new(match self.get(name) {
            Some(own) => Agent { sandbox: own.sandbox, access: own.access.clone(), ..blank },
            None => blank,
        })
    }

    /// The names of all agents and pods, including those that workers offer.
    pub fn names(&self) -> impl Iterator<Item = &str> + Clone {
        let pods = self.all.iter().flat_map(|agent| &agent.pods).map(String::as_str);
        let others = self
            .others
            .iter()
            .flatten()
            .flat_map(|(name, pods)| pods.iter().map(String::as_str).chain([name.as_str()]));
        self.all.iter().map(|agent| agent.name.as_str()).chain(pods).chain(others)
    }

    /// The agent for a task that names none. With none installed it is the first built-in one,
    /// so that the error says how to install that.
    pub fn default_agent(&self) -> AgentName {
        let offered = self.others.iter().flatten().map(|(name, _)| name);
        self.in_use()
            .map(|agent| &agent.name)
            .chain(offered)
            .next()
            .unwrap_or(&self.all[0].name)
            .clone()
    }
}

/// The values to hide: the secrets set for `agents`, and those in our own environment variables.
pub fn secrets_of<'a>(agents: impl IntoIterator<Item = &'a Arc<Agent>>) -> Secrets {
    let inherited = env::vars_os()
        .filter_map(|(name, value)| Some(Secret::in_variable(name.to_str()?, value.to_str()?)));
    let inherited = inherited.flatten();
    Secrets::new(agents.into_iter().flat_map(|agent| agent.secrets.clone()).chain(inherited))
}

impl Agent {
    fn from_preset(name: &str, preset: &'static Preset) -> Self {
        let own_program = (preset.name == SCRIPTED).then(env::current_exe).and_then(Result::ok);
        Self {
            name: AgentName::new(name),
            preset,
            command: own_program.unwrap_or(preset.command.into()),
            args: preset.args.iter().map(|&arg| arg.into()).collect(),
            env: preset.env.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
            model: None,
            mode: preset.mode.map(str::to_owned),
            auth: None,
            instructions: None,
            seats: None,
            idle_exit: Duration::from_secs(5 * 60),
            // A healthy start has been seen to take 46 seconds.
            start_timeout: Duration::from_secs(90),
            sandbox: SandboxMode::Auto,
            access: Access::default(),
            pods: Vec::new(),
            secrets: Vec::new(),
            unset_variables: Vec::new(),
        }
    }

    /// The program to start, or why this agent cannot start here and what to do about it.
    pub fn executable(&self) -> Result<PathBuf, String> {
        let (name, command) = (&self.name, self.command.display());
        if let Some(variable) = self.unset_variables.first() {
            return Err(format!(
                "agent `{name}` needs the variable {variable}, which is not set\n\
                 hint: export it, or remove it from the agent's `env`"
            ));
        }
        self.program().ok_or_else(|| {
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
    pub fn program(&self) -> Option<PathBuf> {
        let installed =
            install_dir(self.preset).map(|dir| dir.join("node_modules/.bin").into_os_string());
        let paths = [self.variable("PATH").map(Into::into), installed];
        paths.into_iter().find_map(|path| which::which_in(&self.command, path, "/").ok())
    }

    /// A variable as the agent's process will see it.
    pub fn variable(&self, name: &str) -> Option<String> {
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

    /// Sets `name` to `template`, with each `${VARIABLE}` replaced from our environment.
    fn set_variable(&mut self, name: &str, template: &str) {
        let (mut value, mut rest) = (String::new(), template);
        while let Some((before, after)) = rest.split_once("${")
            && let Some((variable, after)) = after.split_once('}')
        {
            value.push_str(before);
            match env::var(variable) {
                Ok(found) => {
                    value.push_str(&found);
                    // A value that the user keeps out of the file is assumed to be secret, unless it is a path or a plain word.
                    self.secrets.extend(Secret::in_private_value(variable, &found));
                }
                Err(_) => self.unset_variables.push(variable.to_owned()),
            }
            rest = after;
        }
        value.push_str(rest);
        self.secrets.extend(Secret::in_variable(name, &value));
        self.env.push((name.to_owned(), value));
    }
}

/// Where `agents install` puts a built-in agent.
pub fn install_dir(preset: &Preset) -> Option<PathBuf> {
    preset.npm_package?;
    Some(
        super::xdg_dir("XDG_DATA_HOME", ".local/share")?
            .join("orchestrate/agents")
            .join(preset.name),
    )
}
