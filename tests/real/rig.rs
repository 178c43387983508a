//! A project whose agents are the real ones, talking to a scripted model.

use std::ffi::OsString;
use std::fs;
use std::io::{BufRead, BufReader};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use serde_json::Value;

use crate::schema;
use crate::support::*;

/// What the scripted model reports for each reply.
pub const TOKENS_PER_REPLY: usize = 120;

pub struct Rig {
    project: Project,
    model: Child,
    /// What points the wrappers at the model.
    env: Vec<(String, OsString)>,
}

impl Rig {
    /// Has the Claude and Codex wrappers on its `PATH`.
    pub fn new() -> Self {
        for wrapper in ["claude-agent-acp", "codex-acp"] {
            component(&format!("node_modules/.bin/{wrapper}"));
        }
        Self::with_programs(Some(component("node_modules/.bin")), &["claude", "codex"])
    }

    /// Has `agents` as `agents install` left them.
    pub fn with_installed(agents: &[&str]) -> Self {
        let rig = Self::with_programs(None, agents);
        let installed = rig.home.join(".local/share/orchestrate/agents");
        fs::create_dir_all(&installed).unwrap();
        for agent in agents {
            let folder = component(&format!("installed/orchestrate/agents/{agent}"));
            std::os::unix::fs::symlink(folder, installed.join(agent)).unwrap();
        }
        rig
    }

    fn with_programs(programs: Option<PathBuf>, agents: &[&str]) -> Self {
        let project = Project::new();
        let model = model_server()
            .arg("--log")
            .arg(project.top.join("model.jsonl"))
            .current_dir(&project.notes)
            .stdout(Stdio::piped())
            .spawn()
            .expect("python3 is needed");
        let mut rig = Self { project, model, env: Vec::new() };

        let stdout = BufReader::new(rig.model.stdout.take().unwrap());
        let url = stdout.lines().next().expect("the model server did not start").unwrap();
        for agent in agents {
            let settings = rig.spawn(model_server().args(["env", agent, &url]).arg(&rig.home));
            for line in settings.finish().expect(0).stdout.lines() {
                let (name, value) = line.split_once('=').unwrap();
                rig.env.push((name.into(), value.into()));
            }
        }
        let path = std::env::var_os("PATH").unwrap();
        let path =
            programs.into_iter().chain([component("node/bin")]).chain(std::env::split_paths(&path));
        rig.env.push(("PATH".into(), std::env::join_paths(path).unwrap()));
        rig.agents("");
        rig
    }

    /// Gives the binary a variable, in place of any that the rig set.
    pub fn set_variable(&mut self, name: &str, value: impl Into<OsString>) {
        self.env.push((name.into(), value.into()));
    }

    pub fn remove_variables(&mut self, names: &[&str]) {
        self.env.retain(|(name, _)| !names.contains(&name.as_str()));
    }

    pub fn agents(&self, agents: &str) -> &Self {
        self.beside("agents.toml", agents);
        self
    }

    /// A plan with the one task `t`, which has the further `keys`.
    pub fn one_task(&self, agent: &str, prompt: &str, keys: &str) -> &Self {
        self.plan(&format!("[tasks.t]\nagent = '{agent}'\nprompt = '''\n{prompt}'''\n{keys}"));
        self
    }

    pub fn launch(&self, args: &[&str]) -> Running {
        self.launch_with(self.command(BINARY), args)
    }

    /// `binary` is a command that ends in the binary's path.
    pub fn launch_with(&self, mut binary: Command, args: &[&str]) -> Running {
        self.spawn(binary.envs(self.env.clone()).args(args))
    }

    /// Starts the plan as the run `r`, printing its events.
    pub fn start(&self, flags: &[&str]) -> Running {
        self.launch(&[&["run", "../plan.toml", "--id", "r", "--json"], flags].concat())
    }

    pub fn run(&self, flags: &[&str]) -> Output {
        self.finish(self.start(flags))
    }

    /// Waits for the run, and checks what must hold of every one.
    pub fn finish(&self, mut running: Running) -> Output {
        // One run may start OpenClaw several times, for up to a minute each.
        wait_for(Duration::from_secs(600), "the run to end", || running.has_ended());
        let output = running.finish();
        assert_eq!(self.processes(), [], "these outlived the run");
        assert_ne!(output.status.code(), Some(2), "{}", output.text());
        schema::validate_run(self);
        output
    }

    /// The bodies of the requests in which an agent asked the model for a reply.
    pub fn model_requests(&self) -> Vec<Value> {
        self.model_log().into_iter().map(|mut entry| entry["body"].take()).collect()
    }

    /// Those requests, each with its `path`, `body` and `status`.
    pub fn model_log(&self) -> Vec<Value> {
        let log = json_lines(&fs::read_to_string(self.top.join("model.jsonl")).unwrap());
        let wants_reply = |entry: &Value| !entry["agent"].is_null();
        log.into_iter().filter(wants_reply).collect()
    }

    /// Asserts that all of a task's prompts went to the one session that it opened.
    #[track_caller]
    pub fn assert_one_session(&self, task: &str, prompts: usize) {
        assert_eq!(self.calls(task, "session/new").len(), 1);
        let calls = self.calls(task, "session/prompt");
        assert_eq!(calls.len(), prompts, "{calls:#?}");
        assert!(calls.iter().all(|call| call["sessionId"] == calls[0]["sessionId"]));
    }

    /// Asserts that a task's cost is the last running total that its agent reported.
    #[track_caller]
    pub fn assert_cost_is_the_sessions_total(&self, task: &str) {
        let cost = |frame: &Value| frame["params"]["update"]["cost"]["amount"].as_f64();
        let total = self.frames(task, "in").iter().rev().find_map(cost);
        let millionths = |usd: f64| (usd * 1e6).round();
        assert_eq!(self.task(task)["cost_usd"].as_f64().map(millionths), total.map(millionths));
    }
}

impl Deref for Rig {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.project
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        let _ = self.model.kill();
        let _ = self.model.wait();
    }
}

/// A file in this folder, which must exist.
pub fn component(name: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/real").join(name);
    assert!(
        path.exists(),
        "{} is missing: run `.ci/run real_wrappers conformance`",
        path.display()
    );
    path
}

/// A check that fails until the model has obeyed its output, and made `file`.
pub fn check_that_asks_for(file: &str) -> String {
    format!("test -f {file} || {{ echo @model run cp README.md {file}; false; }}")
}

/// The task and subject of each request that was denied.
pub fn denials(output: &Output) -> Vec<String> {
    let events = output.events("permission_decided");
    let denied = events.iter().filter(|event| event["allowed"] == false);
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    denied.map(|event| format!("{}: {}", text(&event["task"]), text(&event["subject"]))).collect()
}

fn model_server() -> Command {
    let mut command = Command::new("python3");
    command.arg(component("model_server.py")).stdin(Stdio::null());
    command
}
