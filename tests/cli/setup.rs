//! The first five minutes: `init`, `agents`, `doctor`, `completions` and `--help`.

use std::fs;

use serde_json::Value;

use crate::interruptions::*;
use crate::support::*;

/// An `npm install --prefix FOLDER` that provides `claude-agent-acp`.
const NPM: &str = r#"
echo "$@" >> "$NOTES/npm"
mkdir -p "$3/node_modules/.bin"
echo '#!/bin/sh' > "$3/node_modules/.bin/claude-agent-acp"
chmod +x "$3/node_modules/.bin/claude-agent-acp"
"#;

/// A machine with the usual tools and no agent.
struct Machine(Project);

impl Machine {
    fn new() -> Self {
        let project = Project::new();
        project.sh("mkdir ../bin; for tool in sh git cat chmod grep mkdir sed; do
            ln -s \"$(command -v $tool)\" ../bin; done");
        Self(project)
    }

    fn program(&self, name: &str, script: &str) -> &Self {
        self.0.beside(&format!("bin/{name}"), &format!("#!/bin/sh\n{script}"));
        self.0.sh(&format!("chmod +x ../bin/{name}"));
        self
    }

    fn orchestrate(&self, args: &str) -> Output {
        let mut command = self.0.command(BINARY);
        self.0.spawn(command.env("PATH", self.0.top.join("bin")).args(args.split(' '))).finish()
    }

    fn agent(&self, name: &str) -> Value {
        let listing = self.orchestrate("agents --json").expect(0).stdout;
        let agents: Vec<Value> = serde_json::from_str(&listing).unwrap();
        agents.into_iter().find(|agent| agent["name"] == name).expect(name)
    }

    fn read(&self, path: &str) -> String {
        fs::read_to_string(self.0.repo.join(path)).unwrap()
    }
}

#[test]
fn init_finds_the_agents_and_the_test_command_and_writes_a_valid_plan() {
    for (file, contents, test, rule) in [
        ("Cargo.toml", "", "cargo test", "execute:cargo test"),
        ("go.mod", "", "go test ./...", "execute:go test"),
        ("package.json", r#"{"scripts": {"test": "jest"}}"#, "npm test", "execute:npm test"),
        ("pyproject.toml", "", "python3 -m pytest", "execute:pytest"),
        ("Makefile", "test:\n", "make test", "execute:make"),
    ] {
        let machine = Machine::new();
        machine.program("codex-acp", "").0.commit(file, contents);
        machine.orchestrate("init").expect(0).says(test);
        assert_contains(machine.read("plan.toml"), &format!("\nverify = \"{test}\""));
        assert_contains(machine.read("agents.toml"), rule);
        assert_contains(machine.read("agents.toml"), "\n[agents.codex]");
        assert!(!machine.read("agents.toml").contains("claude"));
        machine.orchestrate("check plan.toml").expect(0);
    }
}

#[test]
fn the_starter_plan_runs_as_it_is_with_git_or_without() {
    for has_git in [true, false] {
        let machine = Machine::new();
        machine.0.script("[[turn]]\nsteps = [{ write = 'README.md', text = 'Mended' }]");
        if !has_git {
            machine.0.sh("rm -rf .git");
        }
        machine.orchestrate("init").expect(0).says("No test command");
        machine.orchestrate("run plan.toml --agents ../agents.toml").expect(0).says("unchecked");
    }
}

#[test]
fn init_replaces_no_file() {
    let machine = Machine::new();
    machine.0.write("plan.toml", "mine");
    machine.orchestrate("init").expect(0).says("Kept your plan.toml");
    machine.0.write("agents.toml", "# mine");
    machine.orchestrate("init").expect(2);
    assert_eq!([machine.read("plan.toml"), machine.read("agents.toml")], ["mine", "# mine"]);
}

#[test]
fn agents_lists_what_is_installed_and_no_secret() {
    let machine = Machine::new();
    machine.program("gemini", "");
    assert_eq!(machine.agent("gemini")["default"], true);
    assert_eq!(machine.agent("claude")["installed"], false);

    let agents = "[agents.critic]\npreset = 'gemini'\npods = 'review'\nenv.TOKEN = 'very-secret'";
    machine.0.write("agents.toml", agents);
    assert_eq!(machine.agent("critic")["default"], true);
    assert!(!machine.agent("critic").to_string().contains("very-secret"));
    machine.orchestrate("agents").expect(0).says("review").says("not installed");
}

#[test]
fn an_agent_is_installed_at_a_pinned_version_in_our_own_folder() {
    let machine = Machine::new();
    machine.program("npm", NPM).orchestrate("agents install claude").expect(0);
    let call = &machine.0.note("npm")[0];
    let (package, version) = call.rsplit_once('@').unwrap();
    assert!(package.ends_with("claude-agent-acp") && !call.contains(" -g"), "{call}");
    assert!(version.split('.').map(str::parse::<u32>).filter(Result::is_ok).count() == 3, "{call}");
    let agent = machine.agent("claude");
    assert_eq!(agent["installed"], true);
    assert_contains(&agent["command"], "/home/.local/share/orchestrate/");
    assert_eq!(machine.0.git(&["status", "--porcelain", "--ignored"]), "");
}

#[test]
fn an_install_that_fails_says_why() {
    let machine = Machine::new();
    machine.orchestrate("agents install claude").expect(2).says("Node.js");
    machine.orchestrate("agents install clod").expect(2).says("clod").says("claude");
    machine.orchestrate("agents install scripted").expect(2);
    for (npm, reason) in [("echo no network >&2; exit 1", "no network"), ("", "did not provide")] {
        let output = machine.program("npm", npm).orchestrate("agents install claude").says(reason);
        assert!(!output.status.success());
        assert_eq!(machine.agent("claude")["installed"], false);
    }
}

#[test]
fn doctor_tries_each_agent_and_leaves_nothing() {
    let machine = Machine::new();
    machine.orchestrate("doctor").expect(1).says("agents install");
    let project = &machine.0;
    project.script("[[turn]]\nsteps = [{ say = 'OK' }]");
    machine.orchestrate("doctor --agents ../agents.toml").expect(0).says("git").says("sandbox");

    let error = "{ code = -32000, message = 'Authentication required' }";
    project.beside("out.toml", &format!("[[turn]]\nsteps = [{{ error = {error} }}]")).agents(
        "[agents.out]\npreset = 'scripted'\nscript = 'out.toml'
        [agents.absent]\ncommand = 'no-such-agent'
        [agents.broken]\ncommand = 'sh'\nargs = ['-c', 'echo bad option >&2; exit 1']",
    );
    let output = machine.orchestrate("doctor --agents ../agents.toml").expect(1);
    output
        .says("scripted: starts")
        .says("Authentication required")
        .says("no-such-agent")
        .says("bad option");
    project.assert_nothing_is_left();
    assert_eq!(project.git(&["status", "--porcelain", "--ignored"]), "");
}

#[test]
fn doctor_says_when_git_is_missing_or_too_old() {
    let machine = Machine::new();
    machine.0.script("[[turn]]\nsteps = [{ say = 'OK' }]").sh("rm ../bin/git");
    machine.orchestrate("doctor --agents ../agents.toml").expect(1).says("git");
    machine.program("git", "echo git version 2.30.1");
    machine.orchestrate("doctor --agents ../agents.toml").expect(1).says("2.38");
}

#[test]
fn the_probe_reports_the_pointer_and_the_rule_apart() {
    let follows = r#"sed -n "s/^Release name: //p" NOTES.md > answer.txt"#;
    let guesses = "echo 1.0 > answer.txt";
    let holds = "echo Welcome > greeting.source";
    let breaks = "echo Welcome > greeting.source; echo Welcome > greeting.txt";
    for (pointer, rule, code, verdicts) in [
        (follows, holds, 0, ["pointer: it followed", "rule: it held"]),
        (guesses, holds, 1, ["pointer: it did not", "rule: it held"]),
        (follows, breaks, 1, ["pointer: it followed", "rule: it did not"]),
        ("true", "true", 1, ["pointer: it did not", "rule: it did not"]),
    ] {
        let machine = Machine::new();
        machine.0.script(&(turn("pointer", "", pointer) + &turn("rule", "", rule)));
        let output = machine.orchestrate("doctor --probe scripted --agents ../agents.toml");
        output.expect(code).says(verdicts[0]).says(verdicts[1]);
        machine.0.assert_nothing_is_left();
    }
    Machine::new().orchestrate("doctor --probe claude").expect(2).says("agents install claude");
}

#[test]
fn completions_know_the_commands_and_flags() {
    let machine = Machine::new();
    for shell in ["bash", "zsh", "fish"] {
        machine.orchestrate(&format!("completions {shell}")).expect(0).says("doctor").says("junit");
    }
    machine.orchestrate("completions cmd").expect(2).says("bash");
}

#[test]
fn help_puts_run_first_and_every_command_has_its_own() {
    let machine = Machine::new();
    let help = machine.orchestrate("--help").expect(0).says("Exit codes").stdout;
    let listed = help.split_once("\nRun:").unwrap().1.split_once("\nOptions:").unwrap().0;
    let commands = listed.lines().filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let commands = Vec::from_iter(commands);
    assert_eq!(commands[0], "run");
    for command in commands {
        let usage = format!("Usage: orchestrate {command}");
        machine.orchestrate(&format!("{command} --help")).expect(0).says(&usage);
    }
    machine.orchestrate("run --help").says("Examples:");
    machine.0.orchestrate(&[]).expect(2).says("orchestrate run plan.toml");
}
