//! What one process of an agent is started with, beyond its command and its sandbox. The agent's preset works it out,
//! `sandbox` writes its files, and a seat keeps its process only while the next task would get the same.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use include_dir::{Dir, DirEntry};
use serde_json::{Value, json};

use super::mcp::McpServer;
use super::settings_file::parse_json;

pub struct StartInputs<'a> {
    /// The agent's program, if it is installed, and the arguments that the user gave it.
    pub program: Option<&'a Path>,
    pub args: &'a [String],
    /// The variables that the agent would have outside a run.
    pub variables: &'a BTreeMap<String, String>,
    pub model: Option<&'a str>,
    pub effort: Option<&'a str>,
    /// The agent's `auth` key.
    pub auth: Option<&'a str>,
    pub mcp: &'a [McpServer],
    pub worktree: &'a Path,
    /// The folder that will hold [`StartSettings::files`].
    pub files: &'a Path,
    /// The first of the agent's state folders, as the user has it.
    pub users_folder: &'a Path,
    /// The user's settings for the agent. The first document that has a key decides it.
    pub settings: &'a [Value],
    /// The model provider that the user chose, for an agent that has several.
    pub provider: Option<&'a str>,
    /// The variables that its commands should not inherit.
    pub hidden_variables: &'a [String],
}

#[derive(Debug, Default, PartialEq)]
pub struct StartSettings {
    /// A command line that takes the place of the agent's own.
    pub launcher: Option<Vec<OsString>>,
    /// Arguments that follow the agent's own.
    pub args: Vec<String>,
    pub variables: Vec<(String, String)>,
    /// Files in a folder that only this process can read, and that it cannot change.
    pub files: Vec<(PathBuf, FileContent)>,
    /// Files in the process's first state folder. They are left out if it uses the user's own folder.
    pub state_files: Vec<(PathBuf, FileContent)>,
    /// An object to add to `_meta` when a session is opened or restored.
    pub session_meta: Value,
    /// The MCP servers to name in each session, beside our own.
    pub mcp_servers: Vec<McpServer>,
    /// Whether the process will start no MCP server.
    pub has_no_mcp: bool,
    /// Whether these settings select the effort, so that a session need not offer it.
    pub has_effort: bool,
    /// A file of project instructions that the process will not load by itself.
    pub guide_file: Option<&'static str>,
    /// Why the agent must not be started like this.
    pub refusal: Option<String>,
}

/// Adds what one kind of agent needs.
pub type Configure = fn(&StartInputs, &mut StartSettings);

#[derive(Debug, PartialEq)]
pub enum FileContent {
    Text(String),
    /// Text that can be executed.
    Script(String),
    Link(PathBuf),
}

impl StartInputs<'_> {
    pub(super) fn setting(&self, pointer: &str) -> Option<&Value> {
        self.settings.iter().find_map(|document| document.pointer(pointer))
    }

    pub(super) fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// The object that the user has put in the variable `name`, or an empty one.
    pub(super) fn json_in_variable(&self, name: &str) -> Value {
        self.variable(name).and_then(parse_json).unwrap_or(json!({}))
    }
}

impl StartSettings {
    pub fn new(inputs: &StartInputs, configure: Option<Configure>) -> Self {
        let mut start = Self::default();
        for server in inputs.mcp {
            let file = PathBuf::from(format!("mcp-{}.sh", server.name));
            let script = server.start_script(inputs.hidden_variables);
            start.mcp_servers.push(match script {
                Some(_) => server.started_by(&inputs.files.join(&file)),
                None => server.clone(),
            });
            start.files.extend(script.map(|script| (file, FileContent::Text(script))));
        }
        if let Some(configure) = configure {
            configure(inputs, &mut start);
        }
        start
    }

    pub(super) fn set_variable(&mut self, name: &str, value: String) {
        self.variables.push((name.into(), value));
    }

    pub(super) fn set_state_file(&mut self, name: &str, text: String) {
        self.state_files.push((name.into(), FileContent::Text(text)));
    }

    pub(super) fn add_files(&mut self, embedded: &Dir) {
        for entry in embedded.entries() {
            match entry {
                DirEntry::Dir(folder) => self.add_files(folder),
                DirEntry::File(file) => {
                    let text = file.contents_utf8().expect("our scripts are text");
                    self.files.push((file.path().into(), FileContent::Text(text.into())));
                }
            }
        }
    }

    pub(super) fn refuse(&mut self, reason: impl Into<String>) {
        self.refusal.get_or_insert(reason.into());
    }

    /// Refuses an agent that would pick a service by itself. `own_way` says how to choose a model in its own settings.
    pub(super) fn require_chosen_model(&mut self, inputs: &StartInputs, own_way: &str) {
        if inputs.provider.is_none() {
            self.refuse(format!(
                "no model is chosen, so it would send your code to a service of its own choice; \
                 set model = \"PROVIDER/MODEL\" in agents.toml, or use {own_way}"
            ));
        }
    }
}

/// Whether `model` looks like a vendor's full id, which an agent may accept though it does not offer it. Anything else
/// is taken for an alias, so that a mistyped one is found before any prompt.
pub fn is_full_model_id(model: &str) -> bool {
    model.contains(|character: char| character.is_ascii_digit() || character == '/')
}
