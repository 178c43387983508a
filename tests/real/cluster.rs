//! A real NATS server, and workers that each have their own home.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::ops::Deref;

use rustix::process::Signal;
use serde_json::Value;

use crate::support::*;

/// Waits for `$NOTES/go`. The worker's name is `$WORKER`.
pub const GATE: &str =
    "echo $WORKER >> $NOTES/started; until [ -e $NOTES/go ]; do sleep 0.02; done";

/// A project, whose own machine has no agent `far`, and its NATS server.
pub struct Cluster {
    project: Project,
    server: Option<Running>,
    pub address: String,
    pub url: String,
}

pub struct Worker {
    pub machine: Project,
    pub process: Running,
}

impl Cluster {
    pub fn new() -> Self {
        Self::with("127.0.0.1", "jetstream { store_dir: store }")
    }

    /// `settings` are lines of the server's configuration.
    pub fn with(host: &str, settings: &str) -> Self {
        let project = Project::new();
        project.beside("nats.conf", settings);
        let mut cluster =
            Self { project, server: None, address: format!("{host}:-1"), url: String::new() };
        cluster.start_server();
        cluster
    }

    /// On the port that it had before, if it has run before.
    pub fn start_server(&mut self) {
        let (host, port) = self.address.split_once(':').unwrap();
        let mut command = self.command("nats-server");
        let mut server = self.spawn(command.current_dir(&self.top).args([
            "-c",
            "nats.conf",
            "-a",
            host,
            "-p",
            port,
        ]));
        server.await_text("Server is ready");
        let log = server.stderr();
        self.address =
            log.split("client connections on ").nth(1).unwrap().lines().next().unwrap().into();
        (self.url, self.server) = (format!("nats://{}", self.address), Some(server));
    }

    pub fn kill_server(&mut self) {
        let server = self.server.take().unwrap();
        server.signal(Signal::KILL);
        server.finish();
    }

    /// Offers the agent `far`, which plays the project's script.
    pub fn worker(&self, name: &str, flags: &[&str]) -> Worker {
        self.worker_on(Project::new(), name, "", flags)
    }

    /// `more` continues its agents file, and may start with keys for `far`.
    pub fn worker_on(&self, machine: Project, name: &str, more: &str, flags: &[&str]) -> Worker {
        let script = self.top.join("script.toml");
        let notes = &self.notes;
        machine.beside("agents.toml", &format!("[agents.far]\npreset = 'scripted'\nscript = {script:?}\nwritable = {notes:?}\npass_env = 'WORKER'\n{more}"));
        let mut command = machine.command(BINARY);
        command.current_dir(&machine.top).env("NOTES", notes).env("WORKER", name);
        let mut process = machine
            .spawn(command.args(["worker", "--nats", &self.url, "--name", name]).args(flags));
        process.await_text(" offers ");
        Worker { machine, process }
    }

    pub fn plan(&self, plan: &str) -> &Self {
        self.project.plan(plan);
        self
    }

    pub fn start(&self, flags: &[&str]) -> Running {
        self.project.start(&[&["--nats", &self.url], flags].concat())
    }

    pub fn run(&self, flags: &[&str]) -> Output {
        self.start(flags).finish()
    }

    /// Speaks NATS's own text protocol, and gives the first message that comes to `subject`.
    pub fn overhear(&self, subject: &str, commands: &str) -> Value {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        write!(stream, "CONNECT {{\"verbose\":false}}\r\nSUB {subject} 1\r\n{commands}").unwrap();
        let mut lines = BufReader::new(stream)
            .lines()
            .map(Result::unwrap)
            .skip_while(|line| !line.starts_with("MSG"));
        serde_json::from_str(&lines.nth(1).unwrap()).unwrap()
    }

    /// In all its streams.
    pub fn bytes_stored(&self) -> u64 {
        let listing = self.overhear("answer", "PUB $JS.API.STREAM.LIST answer 0\r\n\r\n");
        let stores = listing["streams"].as_array().into_iter().flatten();
        stores.map(|stream| stream["state"]["bytes"].as_u64().unwrap()).sum()
    }

    pub fn streams(&self) -> Vec<String> {
        let names =
            self.overhear("answer", "PUB $JS.API.STREAM.NAMES answer 0\r\n\r\n")["streams"].take();
        serde_json::from_value::<Option<_>>(names).unwrap().unwrap_or_default()
    }
}

impl Deref for Cluster {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.project
    }
}

impl Worker {
    pub fn stop(self) -> Project {
        self.process.signal(Signal::TERM);
        self.process.finish().expect(0);
        assert_eq!(self.machine.processes(), []);
        self.machine
    }

    /// Until the worker itself is all that runs on its machine.
    pub fn await_idle(&self) {
        wait_until("the worker's processes to end", || self.machine.processes().len() == 1);
    }
}

/// A script in which every task runs `command`.
pub fn shell(command: &str) -> String {
    format!("turn = [{{ steps = [{{ shell = '{command}' }}] }}]")
}

pub fn far(id: &str, keys: &str) -> String {
    format!("[tasks.{id}]\nagent = 'far'\nprompt = 'Work.'\n{keys}\n")
}
