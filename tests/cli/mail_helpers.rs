//! Helpers for the tests of mail, steering, the queue and observation.

use std::fs::File;
use std::io::Write;

use serde_json::Value;

use crate::interruptions::*;
use crate::support::*;

/// A project with these tasks. One that none of `turns` fits writes its own file.
pub fn team(tasks: &str, turns: &[String]) -> Project {
    let project = Project::new();
    project.script(&(turns.concat() + WRITE_OWN_FILE));
    project.plan(&format!("defaults.prompt = 'Make it.'\n[tasks]\n{tasks}"));
    project
}

/// The first turn of `task`: it writes its own file, and then runs `command`.
pub fn first_turn(task: &str, command: &str) -> String {
    turn(task, "# Task: ", &format!("touch $TASK.txt; {command}"))
}

/// One text field of each object in a list.
#[track_caller]
pub fn column(list: &Value, field: &str) -> Vec<String> {
    let text = |row: &Value| row[field].as_str().unwrap_or_default().to_owned();
    list.as_array().unwrap_or_else(|| panic!("no list: {list}")).iter().map(text).collect()
}

impl Project {
    /// Starts `orchestrate` with arguments as they are typed in a shell.
    pub fn begin(&self, arguments: &str) -> Running {
        self.spawn(self.command("sh").args(["-c", &format!("exec \"$0\" {arguments}"), BINARY]))
    }

    pub fn typed(&self, arguments: &str) -> Output {
        self.begin(arguments).finish()
    }

    /// What a command that succeeds prints with `--json`.
    #[track_caller]
    pub fn reply(&self, arguments: &str) -> Value {
        let stdout = self.typed(&format!("{arguments} --json")).expect(0).stdout;
        serde_json::from_str(&stdout).unwrap_or_else(|_| panic!("not JSON: {stdout}"))
    }

    /// The JSON that an agent has left in `$NOTES/name`.
    #[track_caller]
    pub fn noted(&self, name: &str) -> Value {
        serde_json::from_str(&self.note(name).concat()).unwrap()
    }

    /// As another program would.
    pub fn append(&self, path: &str, bytes: impl AsRef<[u8]>) {
        let file = File::options().append(true).create(true).open(self.repo.join(path));
        file.unwrap().write_all(bytes.as_ref()).unwrap();
    }

    /// Lets a held run go on, and waits for its end.
    pub fn release(&self, running: Running) -> Output {
        self.leave_note("go");
        running.finish()
    }
}

/// Holds the lock of a run's mailroom, as a writer that has hung would.
pub fn lock_mailroom(project: &Project, run: &str) -> File {
    let inboxes = File::open(project.repo.join(format!(".orchestrate/runs/{run}/inbox"))).unwrap();
    inboxes.lock().unwrap();
    inboxes
}
