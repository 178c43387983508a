//! A throwaway repository and home, and the real binary to run in them.

// Each test binary uses its own part of this.
#![allow(dead_code)]

pub mod daemon;
pub mod page;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_orchestrate");

/// Reached only by a test that is about to fail.
const PATIENCE: Duration = Duration::from_secs(120);

/// Every process of a test inherits this, which is how leftovers are found.
const MARKER: &str = "TEST_PROJECT";

pub struct Project {
    _folder: TempDir,
    /// Holds all the others, and `plan.toml`, `agents.toml` and `script.toml`.
    pub top: PathBuf,
    pub repo: PathBuf,
    pub home: PathBuf,
    /// `$NOTES` to every process. Agents may write here, to leave signs for the test.
    pub notes: PathBuf,
}

pub struct Output {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

pub struct Running {
    child: Child,
    stdout: PathBuf,
    stderr: PathBuf,
}

impl Project {
    /// A repository with one commit, whose default agent is the scripted one.
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap();
        let [repo, home, notes, _] = ["repo", "home", "notes", "tmp"].map(|name| {
            fs::create_dir(top.join(name)).unwrap();
            top.join(name)
        });
        let project = Self { _folder: folder, top, repo, home, notes };
        fs::write(
            project.home.join(".gitconfig"),
            "[user]\nname = Test\nemail = test@example.com\n",
        )
        .unwrap();
        project.git(&["init", "--quiet", "--initial-branch=main"]);
        project.commit("README.md", "A project\n");
        project.agents("").script("");
        project
    }

    /// Writes `agents.toml`: the scripted agent, then `more`, which may start with keys for that agent.
    pub fn agents(&self, more: &str) -> &Self {
        self.beside(
            "agents.toml",
            &format!("[agents.scripted]\nscript = 'script.toml'\nwritable = 'notes'\n{more}"),
        )
    }

    pub fn plan(&self, plan: &str) -> &Self {
        self.beside("plan.toml", plan)
    }

    pub fn script(&self, script: &str) -> &Self {
        self.beside("script.toml", script)
    }

    /// Writes a file beside the plan, outside the repository.
    pub fn beside(&self, name: &str, contents: &str) -> &Self {
        write(&self.top.join(name), contents);
        self
    }

    /// Writes a file in the checkout.
    pub fn write(&self, path: &str, contents: &str) -> &Self {
        write(&self.repo.join(path), contents);
        self
    }

    pub fn commit(&self, path: &str, contents: &str) -> &Self {
        self.write(path, contents);
        self.git(&["add", "--force", "--", path]);
        self.git(&["commit", "--quiet", "-m", &format!("Add {path}")]);
        self
    }

    /// A program in the checkout, with nothing of our environment but `PATH`.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.repo).stdin(Stdio::null()).env_clear();
        command.env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", &self.home);
        command
            .env("TMPDIR", self.top.join("tmp"))
            .env("NOTES", &self.notes)
            .env(MARKER, &self.top);
        command.env("GIT_CONFIG_NOSYSTEM", "1");
        command
    }

    pub fn git(&self, args: &[&str]) -> String {
        self.spawn(self.command("git").args(args)).finish().expect(0).stdout.trim_end().to_owned()
    }

    pub fn spawn(&self, command: &mut Command) -> Running {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let number = COUNT.fetch_add(1, Ordering::Relaxed);
        let [stdout, stderr] = ["out", "err"].map(|kind| self.top.join(format!("{number}.{kind}")));
        command
            .stdout(fs::File::create(&stdout).unwrap())
            .stderr(fs::File::create(&stderr).unwrap());
        Running { child: command.spawn().unwrap(), stdout, stderr }
    }

    pub fn orchestrate(&self, args: &[&str]) -> Output {
        self.spawn(self.command(BINARY).args(args)).finish()
    }

    /// Starts the plan as the run `r`.
    pub fn start(&self, flags: &[&str]) -> Running {
        self.spawn(
            self.command(BINARY)
                .arg("run")
                .arg(self.top.join("plan.toml"))
                .args(["--id", "r"])
                .args(flags),
        )
    }

    /// Runs the plan as the run `r`.
    pub fn run(&self, flags: &[&str]) -> Output {
        self.start(flags).finish()
    }

    pub fn status(&self) -> Value {
        serde_json::from_str(&self.orchestrate(&["status", "r", "--json"]).expect(0).stdout)
            .unwrap()
    }

    pub fn task(&self, id: &str) -> Value {
        let status = self.status();
        let task = status["tasks"].as_array().unwrap().iter().find(|task| task["id"] == id);
        task.unwrap_or_else(|| panic!("no task {id} in {status}")).clone()
    }

    /// A file on the run's branch.
    pub fn landed(&self, path: &str) -> String {
        self.git(&["show", &format!("orchestrate/r:{path}")])
    }

    pub fn landed_files(&self) -> Vec<String> {
        let listing = self.git(&["ls-tree", "-r", "-z", "--name-only", "orchestrate/r"]);
        listing.split_terminator('\0').map(str::to_owned).collect()
    }

    /// The task of each of the run's commits, oldest first.
    pub fn landed_tasks(&self) -> Vec<String> {
        let format = "--format=%(trailers:key=Orchestrate-Task,valueonly)";
        let log = self.git(&["log", "--reverse", format, "orchestrate/r"]);
        log.lines().filter(|line| !line.is_empty()).map(str::to_owned).collect()
    }

    pub fn inbox(&self, member: &str) -> Vec<Value> {
        let path = self.repo.join(format!(".orchestrate/runs/r/inbox/{member}.jsonl"));
        json_lines(&fs::read_to_string(path).unwrap_or_default())
    }

    /// The frames of a task that went in `direction`: "out" to the agent, or "in".
    pub fn frames(&self, task: &str, direction: &str) -> Vec<Value> {
        let transcript = self.orchestrate(&["logs", "r", task, "--transcript"]).expect(0).stdout;
        let lines = json_lines(&transcript).into_iter().filter(|line| line["dir"] == direction);
        lines.map(|mut line| line["msg"].take()).collect()
    }

    /// The parameters of each call of `method` that we made for a task.
    pub fn calls(&self, task: &str, method: &str) -> Vec<Value> {
        let frames = self.frames(task, "out").into_iter().filter(|frame| frame["method"] == method);
        frames.map(|mut frame| frame["params"].take()).collect()
    }

    pub fn prompts(&self, task: &str) -> Vec<String> {
        let text = |call: &Value| call["prompt"][0]["text"].as_str().unwrap().to_owned();
        self.calls(task, "session/prompt").iter().map(text).collect()
    }

    /// The lines of `$NOTES/name`.
    pub fn note(&self, name: &str) -> Vec<String> {
        fs::read_to_string(self.notes.join(name))
            .unwrap_or_default()
            .lines()
            .map(str::to_owned)
            .collect()
    }

    pub fn await_note(&self, name: &str) {
        wait_until(name, || self.notes.join(name).exists());
    }

    pub fn leave_note(&self, name: &str) {
        write(&self.notes.join(name), "");
    }

    /// The id and command line of every live process of this test. Only Linux can tell.
    pub fn processes(&self) -> Vec<(i32, String)> {
        let marker = format!("{MARKER}={}\0", self.top.display());
        let ours = |entry: fs::DirEntry| {
            let read = |name| {
                Some(String::from_utf8_lossy(&fs::read(entry.path().join(name)).ok()?).into_owned())
            };
            let pid = entry.file_name().to_str()?.parse().ok()?;
            read("environ")?.contains(&marker).then_some((pid, read("cmdline")?.replace('\0', " ")))
        };
        fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(ours).collect()
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        for (pid, _) in self.processes() {
            signal(pid, Signal::KILL);
        }
    }
}

impl Running {
    pub fn pid(&self) -> i32 {
        self.child.id().try_into().unwrap()
    }

    pub fn signal(&self, kind: Signal) {
        signal(self.pid(), kind);
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stdout).unwrap()).into_owned()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).unwrap()).into_owned()
    }

    /// Waits until it has printed `text`, on either stream.
    #[track_caller]
    pub fn await_text(&mut self, text: &str) {
        let has_printed =
            |running: &Self| running.stdout().contains(text) || running.stderr().contains(text);
        wait_until(text, || self.has_ended() || has_printed(self));
        assert!(
            has_printed(self),
            "it ended without printing {text:?}:\n{}{}",
            self.stdout(),
            self.stderr()
        );
    }

    #[track_caller]
    pub fn finish(mut self) -> Output {
        wait_until("the process to end", || self.has_ended());
        Output { status: self.child.wait().unwrap(), stdout: self.stdout(), stderr: self.stderr() }
    }
}

impl Output {
    #[track_caller]
    pub fn expect(self, code: i32) -> Self {
        assert_eq!(self.status.code(), Some(code), "\n{}", self.text());
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.text().contains(text), "{text:?} is not in:\n{}", self.text());
        self
    }

    pub fn text(&self) -> String {
        format!("{}{}", self.stderr, self.stdout)
    }

    /// The events of this type that `--json` printed.
    pub fn events(&self, kind: &str) -> Vec<Value> {
        json_lines(&self.stdout).into_iter().filter(|event| event["type"] == kind).collect()
    }
}

#[track_caller]
pub fn wait_until(what: &str, condition: impl FnMut() -> bool) {
    wait_for(PATIENCE, what, condition);
}

#[track_caller]
pub fn wait_for(limit: Duration, what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + limit;
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[track_caller]
pub fn assert_contains(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

pub fn signal(pid: i32, kind: Signal) {
    let _ = kill_process(Pid::from_raw(pid).unwrap(), kind);
}

pub fn json_lines(text: &str) -> Vec<Value> {
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}")))
        .collect()
}

fn write(path: &Path, contents: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, contents).unwrap();
}
