//! Reads the script file, and chooses the steps that answer a prompt. Called by `agent`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::Value;

use crate::config::ConfigFile;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct AgentScript {
    /// Whether the agent offers `session/resume` and `session/close`.
    pub resumable: bool,
    /// The models that a session offers. The first is its default.
    pub models: Vec<String>,
    /// Likewise, the reasoning levels.
    pub efforts: Vec<String>,
    turn: Vec<ScriptTurn>,
    /// `None` if the agent was given no script.
    #[serde(skip)]
    file: Option<PathBuf>,
}

/// The steps for one prompt. The first turn that matches is played. The agent does not count turns,
/// so it behaves the same after a restart.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ScriptTurn {
    /// The task's id. Absent for any task.
    task: Option<String>,
    /// Text that the prompt must contain.
    when: Option<String>,
    steps: Vec<ScriptStep>,
}

#[derive(Clone, Deserialize, serde::Serialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "a step, such as { say = \"…\" } or { write = \"PATH\", text = \"…\" }"
)]
pub enum ScriptStep {
    Say {
        say: String,
    },
    Read {
        read: String,
    },
    Write {
        write: String,
        text: String,
    },
    /// Runs a command through the client's terminal.
    Run {
        run: String,
    },
    /// Runs a command directly and without permission, as real agents can. If it fails, the turn ends.
    Shell {
        shell: String,
    },
    Sleep {
        sleep: f64,
    },
    Spend {
        tokens: u64,
        usd: Option<f64>,
    },
    SpendByKind {
        input: u64,
        #[serde(default)]
        cached_input: u64,
        output: u64,
        usd: Option<f64>,
    },
    Update {
        update: Value,
        times: Option<u64>,
    },
    Call {
        call: String,
        params: Value,
    },
    /// Writes a raw line to stdout.
    Print {
        print: String,
    },
    Stop {
        stop: String,
    },
    Fail {
        error: Value,
    },
    Exit {
        exit: u8,
    },
}

impl Default for AgentScript {
    fn default() -> Self {
        Self {
            resumable: true,
            models: Vec::new(),
            efforts: Vec::new(),
            turn: Vec::new(),
            file: None,
        }
    }
}

impl AgentScript {
    pub fn read(path: &Path) -> Result<Self> {
        let script = toml::from_str(&ConfigFile::read(path)?.text)
            .with_context(|| format!("{} is not a valid script", path.display()))?;
        Ok(Self { file: Some(path.into()), ..script })
    }

    /// Returns the steps of the first matching turn, with `{task}` replaced by the task's id.
    pub fn steps(&self, task: &str, prompt: &str) -> Vec<ScriptStep> {
        let is_match = |turn: &&ScriptTurn| {
            turn.task.as_ref().is_none_or(|id| id == task)
                && turn.when.as_ref().is_none_or(|text| prompt.contains(text))
        };
        let Some(turn) = self.turn.iter().find(is_match) else {
            let say = match &self.file {
                Some(file) => format!(
                    "BLOCKED: The scripted agent knows only the prompts in its script. Name a real agent \
                     in agents.toml, or add a turn for this prompt of the task `{task}` to {}",
                    file.display()
                ),
                None => {
                    "BLOCKED: The scripted agent has no script. Set `script` in agents.toml.".into()
                }
            };
            return vec![ScriptStep::Say { say }];
        };
        let task = Value::from(task).to_string();
        let steps =
            serde_json::json!(turn.steps).to_string().replace("{task}", &task[1..task.len() - 1]);
        serde_json::from_str(&steps).expect("only the insides of strings have changed")
    }
}
