//! Helpers for the tests that hold a run at some point, disturb it, and look at what is left.

use std::fs;
use std::path::PathBuf;

use rustix::process::Signal;
use serde_json::Value;

use crate::support::*;

/// A turn, for any task, that writes a file named after the task.
pub const WRITE_OWN_FILE: &str = "[[turn]]
steps = [{ shell = 'echo $TASK >> $NOTES/turns; echo $TASK > $TASK.txt' }, { say = 'Done.' }]
";

/// A command that waits for the note `name`.
pub fn until(name: &str) -> String {
    format!("until [ -e $NOTES/{name} ]; do sleep 0.02; done")
}

/// A command that leaves the note `held`, and waits for the note `go`.
pub fn hold() -> String {
    format!("touch $NOTES/held; {}", until("go"))
}

/// A turn of any task.
pub fn steps(steps: &str) -> String {
    format!("[[turn]]\nsteps = [{steps}]\n")
}

/// A turn of `task` that runs `command`. With `when`, only for a prompt that holds that text.
pub fn turn(task: &str, when: &str, command: &str) -> String {
    format!(
        "[[turn]]\ntask = '{task}'\nwhen = '{when}'\n\
         steps = [{{ shell = '''{command} ''' }}, {{ say = 'Done.' }}]\n"
    )
}

/// Like [`turn`], and it is noted in `$NOTES/turns`.
pub fn noted_turn(task: &str, when: &str, command: &str) -> String {
    turn(task, when, &format!("echo \"$TASK\" >> $NOTES/turns; {command}"))
}

impl Project {
    /// Runs the plan on one seat, with a `git` that first runs `script`. That finds the real git in `$real`.
    pub fn run_with_git_wrapper(&self, script: &str) -> Output {
        let real = self.sh("command -v git");
        let wrapper = format!("#!/bin/sh\nreal={}\n{script}\nexec $real \"$@\"\n", real.trim());
        self.beside("bin/git", &wrapper).sh("chmod +x ../bin/git");
        let path = format!("{}/bin:{}", self.top.display(), std::env::var("PATH").unwrap());
        let mut run = self.command(BINARY);
        self.spawn(run.args(["run", "../plan.toml", "-j1"]).env("PATH", path)).finish()
    }

    /// Starts the run, and waits until something in it has reached [`hold`].
    #[track_caller]
    pub fn start_and_hold(&self, flags: &[&str]) -> Running {
        let mut running = self.start(flags);
        let is_held = || self.notes.join("held").exists();
        wait_until("the run to be held", || is_held() || running.has_ended());
        assert!(is_held(), "it ended early:\n{}{}", running.stdout(), running.stderr());
        running
    }

    /// Kills the orchestrator, and waits until its processes have followed it.
    pub fn crash(&self, running: Running) {
        running.signal(Signal::KILL);
        running.finish();
        wait_until("every process to end", || self.processes().is_empty());
    }

    pub fn worktree_home(&self) -> PathBuf {
        self.home.join("orchestrate-worktrees")
    }

    #[track_caller]
    pub fn assert_nothing_is_left(&self) {
        assert_eq!(self.processes(), []);
        let worktrees = self.git(&["worktree", "list"]);
        assert_eq!(worktrees.lines().count(), 1, "{worktrees}");
        let entries = |folder| fs::read_dir(folder).into_iter().flatten().flatten();
        let projects = entries(self.worktree_home()).map(|project| project.path());
        for folder in
            projects.chain([self.home.join(".local/state/orchestrate"), self.top.join("tmp")])
        {
            let mut left: Vec<_> = entries(folder).collect();
            // These are kept from run to run.
            left.retain(|entry| {
                !["projects", "daemons", "warm"].map(Into::into).contains(&entry.file_name())
            });
            assert!(left.is_empty(), "{left:?}");
        }
    }

    /// Our program, started by a shell that first runs `limits`, such as `ulimit -n 64`.
    pub fn limited(&self, limits: &str, args: &[&str]) -> std::process::Command {
        let mut command = self.command("bash");
        command.args(["-ec", &format!("{limits}; exec \"$0\" \"$@\""), BINARY]).args(args);
        command
    }

    /// Runs a shell command in the checkout.
    #[track_caller]
    pub fn sh(&self, command: &str) -> String {
        self.spawn(self.command("sh").args(["-ec", command])).finish().expect(0).stdout
    }

    /// The tasks that have noted a turn in `$NOTES/turns` since this was last called, sorted.
    pub fn take_turns(&self) -> Vec<String> {
        let turns = sorted(self.note("turns"));
        self.beside("notes/turns", "");
        turns
    }

    /// Adds a bare repository beside the project as the remote `origin`, with `main` in it.
    pub fn add_origin(&self) -> &Self {
        self.sh("git clone -q --bare . ../origin; git remote add origin ../origin; git fetch -q");
        self
    }

    pub fn tip(&self, revision: &str) -> String {
        self.git(&["rev-parse", "--verify", revision])
    }

    /// A file in the latest saved work of a task.
    #[track_caller]
    pub fn saved(&self, task: &str, path: &str) -> String {
        let work = self.task(task)["ref"].as_str().expect("the task has a ref").to_owned();
        self.git(&["show", &format!("{work}:{path}")])
    }
}

impl Running {
    /// The events of this type that `--json` has printed so far.
    pub fn events_so_far(&self, kind: &str) -> Vec<Value> {
        let stdout = self.stdout();
        let whole_lines = &stdout[..stdout.rfind('\n').unwrap_or(0)];
        json_lines(whole_lines).into_iter().filter(|event| event["type"] == kind).collect()
    }

    #[track_caller]
    pub fn await_events(&mut self, kind: &str, count: usize) {
        wait_until(kind, || self.has_ended() || self.events_so_far(kind).len() >= count);
        assert!(self.events_so_far(kind).len() >= count, "{}{}", self.stdout(), self.stderr());
    }
}

pub fn number_from_env(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}

pub fn sorted(mut items: Vec<String>) -> Vec<String> {
    items.sort();
    items
}
