//! The script file: which steps answer which prompt.

use std::path::Path;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::Value;

use crate::config::Source;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Script {
    /// Whether the agent offers `session/resume` and `session/close`.
    pub resumable: bool,
    turn: Vec<Turn>,
}

/// The first turn that fits is played. The agent keeps no count, so a restart changes nothing.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Turn {
    /// The task's id. Absent for any task.
    task: Option<String>,
    /// Text that the prompt must contain.
    when: Option<String>,
    steps: Vec<Step>,
}

#[derive(Clone, Deserialize, serde::Serialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "a step, such as { say = \"…\" } or { write = \"PATH\", text = \"…\" }"
)]
pub enum Step {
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
    /// Through the client's terminal.
    Run {
        run: String,
    },
    /// By itself and unasked, as real agents can. If the command fails, the turn ends.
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
    Update {
        update: Value,
        times: Option<u64>,
    },
    Call {
        call: String,
        params: Value,
    },
    /// A line on stdout, as it is.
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

impl Default for Script {
    fn default() -> Self {
        Self { resumable: true, turn: Vec::new() }
    }
}

impl Script {
    pub fn read(path: &Path) -> Result<Self> {
        toml::from_str(&Source::read(path)?.text)
            .with_context(|| format!("{} is not a valid script", path.display()))
    }

    /// With `{task}` replaced by the task's id.
    pub fn steps(&self, task: &str, prompt: &str) -> Vec<Step> {
        let fits = |turn: &&Turn| {
            turn.task.as_ref().is_none_or(|id| id == task)
                && turn.when.as_ref().is_none_or(|text| prompt.contains(text))
        };
        let Some(turn) = self.turn.iter().find(fits) else {
            let say = format!(
                "BLOCKED: The script has no turn for the task `{task}`. \
                 Is `script` set in agents.toml?"
            );
            return vec![Step::Say { say }];
        };
        let task = Value::from(task).to_string();
        let steps =
            serde_json::json!(turn.steps).to_string().replace("{task}", &task[1..task.len() - 1]);
        serde_json::from_str(&steps).expect("only the insides of strings have changed")
    }
}
