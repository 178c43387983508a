//! The first five minutes: `init`, `agents`, `doctor`, `completions` and `--help`.

use std::fs;

use serde_json::Value;

use crate::interruptions::*;
use crate::pty::Pty;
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
        ("pytest.ini", "", ".venv/bin/python -m pytest", "execute:.venv/bin/pytest"),
        ("tests/test_calc.py", "", ".venv/bin/python -m pytest", "execute:.venv/bin/pytest"),
        ("Makefile", "test:\n", "make test", "execute:make"),
    ] {
        let machine = Machine::new();
        machine.program("codex-acp", "").0.commit(file, contents).commit("a_test.go", "");
        machine.orchestrate("init").expect(0).says(test);
        assert_contains(machine.read("orchestrate.toml"), &format!("\nverify = \"{test}\""));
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
        machine.orchestrate("init").expect(0).says("no test command");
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
fn what_init_wrote_is_trusted_in_that_folder_until_it_changes() {
    for prepare in ["true", "rm -rf .git"] {
        let machine = Machine::new();
        machine.0.beside("home/.config/orchestrate/agents.toml", "[agents.scripted]");
        machine.0.commit("Makefile", "test:\n").write("commands.toml", "tasks.a.run = 'true'");
        machine.0.sh(prepare);
        machine.orchestrate("init").expect(0);
        machine.orchestrate("check commands.toml").expect(0);

        machine.0.sh("cp -R . ../copy");
        let mut in_copy = machine.0.command(BINARY);
        in_copy.current_dir(machine.0.top.join("copy")).args(["check", "commands.toml"]);
        machine.0.spawn(&mut in_copy).finish().expect(2).says("needs your trust");

        let edited = machine.read("orchestrate.toml").replace("make test", "true");
        machine.0.write("orchestrate.toml", &edited).sh("rm plan.toml");
        machine.orchestrate("init").expect(0);
        machine.orchestrate("check commands.toml").expect(2).says("needs your trust");
    }
}

#[test]
fn init_without_git_asks_at_a_terminal_and_refuses_the_home_folder() {
    let project = Project::new();
    project.sh("rm -rf .git");
    for (answer, code) in [("\n", 2), ("y\n", 0)] {
        let mut terminal = Pty::running(&project, &["init"]);
        terminal.await_text("[y/N]", 1);
        terminal.press(answer);
        terminal.finish(code);
        assert_eq!(project.repo.join("orchestrate.toml").exists(), code == 0);
    }
    let mut command = project.command(BINARY);
    let output = project.spawn(command.current_dir(&project.home).arg("init")).finish();
    output.expect(2).says("home folder");
    assert!(!project.home.join("orchestrate.toml").exists());
}

#[test]
fn the_scripted_agent_says_what_its_script_lacks() {
    let machine = Machine::new();
    let run = "run -p Work --agents ../agents.toml";
    machine.0.sh("rm ../script.toml");
    let text = machine.orchestrate(run).expect(2).text();
    assert_eq!(text.matches("script.toml, and there is no such file").count(), 1, "{text}");
    machine.orchestrate("doctor --agents ../agents.toml").expect(1).says("correct `script`");
    machine.0.script("");
    machine.orchestrate(run).expect(3).says("knows only the prompts").says("script.toml");
}

#[test]
fn a_run_says_that_its_id_names_a_merged_branch_that_is_behind() {
    let project = Project::new();
    project.script(&steps("{ shell = 'echo more >> a.txt' }"));
    let is_noted = |prompt| {
        let args = ["run", "--id", "r", "--agents", "../agents.toml", "-p", prompt];
        project.orchestrate(&args).expect(0).text().contains("already merged and is behind HEAD")
    };
    assert!(!is_noted("One."));
    project.git(&["merge", "orchestrate/r"]);
    assert!(!is_noted("One."));
    project.commit("later.txt", "").orchestrate(&["clean"]).expect(0);
    assert!(is_noted("Two."));
    assert!(!is_noted("Two."), "the branch now has work that is not merged");
}

#[test]
fn a_log_has_each_edit_once_and_marks_the_end_of_the_bases_output() {
    let project = Project::new();
    project.script(&steps("{ write = 'a.txt', text = 'a' }"));
    // A check that names its tests is also run on the base.
    project.plan(
        r#"[tasks.a]
        prompt = 'Work.'
        verify = """echo '<testsuite><testcase name="t"/></testsuite>' > r.xml"""
        test_report = 'r.xml'"#,
    );
    project.run(&[]).expect(0);
    let log = project.orchestrate(&["logs", "r", "a"]).expect(0).stdout;
    assert_eq!(log.matches("[allowed] edit `a.txt`").count(), 1, "{log}");
    let (_, on_base) = log.split_once("On the base, without the work:").expect(&log);
    assert_contains(on_base, "[end] On the base, without the work");
}

#[test]
fn a_plan_at_the_root_is_suggested_in_a_subfolder() {
    let project = Project::new();
    project.write("plan.toml", "").sh("mkdir src");
    let mut command = project.command(BINARY);
    command.current_dir(project.repo.join("src")).args(["run", "plan.toml"]);
    let suggestion = format!("did you mean {}/plan.toml?", project.repo.display());
    project.spawn(&mut command).finish().expect(2).says(&suggestion);
}

#[test]
fn doctor_says_when_git_has_no_identity() {
    let machine = Machine::new();
    assert!(!machine.orchestrate("doctor").text().contains("user.email"));
    machine.0.beside("home/.gitconfig", "[user]\nuseConfigOnly = true\n");
    machine.orchestrate("doctor").says("orchestrate@localhost").says("user.email");
}

#[test]
fn init_does_not_hide_the_users_own_agents() {
    let machine = Machine::new();
    machine.0.beside("home/.config/orchestrate/agents.toml", "[agents.mine]\npreset = 'scripted'");
    machine.orchestrate("init").expect(0).says("~/.config/orchestrate/agents.toml");
    assert_eq!(machine.agent("mine")["default"], true);
}

#[test]
fn init_relies_only_on_committed_files_and_names_a_missing_tool() {
    let machine = Machine::new();
    machine
        .0
        .commit("package.json", r#"{"scripts": {"test": "jest"}}"#)
        .write("pnpm-lock.yaml", "");
    let output = machine.orchestrate("init").expect(0).says("pnpm install --no-frozen-lockfile");
    output.says("not committed: pnpm-lock.yaml").says("`pnpm` is not on your PATH");
    assert_contains(machine.read("orchestrate.toml"), "**/package.json");
}

#[test]
fn plan_and_import_replace_the_starter_plan_until_it_is_edited() {
    for command in ["plan Build. --agents ../agents.toml", "import tasks.md"] {
        let machine = Machine::new();
        machine.0.script(&steps("{ say = '''```toml\n[tasks.a]\nprompt = \"Make it\"\n```''' }"));
        machine.0.commit("tasks.md", "- [ ] T001 Make it\n");
        machine.orchestrate("init").expect(0);
        let starter = machine.read("plan.toml");
        machine.orchestrate(command).expect(0);
        assert_contains(machine.read("plan.toml"), "Make it");

        let edited = starter.replace("README", "guide");
        machine.0.write("plan.toml", &edited);
        machine.orchestrate(command).expect(2).says("--output");
        assert_eq!(machine.read("plan.toml"), edited);
    }
}

#[test]
fn each_error_of_a_first_run_ends_with_the_next_step() {
    const NODE_AGENT: &str =
        "echo '#!/usr/bin/env node' > ../bin/claude-agent-acp; chmod +x ../bin/claude-agent-acp";
    const PROMPT: &str = "run -p Work --agents ../agents.toml";
    let script = |step: &str| format!("echo \"[[turn]]\nsteps = [{step}]\" > ../script.toml");
    let logged_out = script("{ error = { code = -32000, message = 'Authentication required' } }");
    let works = script("{ write = 'a.txt', text = 'a' }");
    let dies = "echo \"[agents.a]\ncommand = 'sh'\nargs = ['-c', 'exit 1']\" > agents.toml";
    for (cause, args, code, step) in [
        ("rm ../bin/git", "init", 2, "install git"),
        ("rm ../bin/git", PROMPT, 2, "install git"),
        ("rm -rf .git", PROMPT, 2, "`git init`"),
        ("rm -rf .git; git init -q", PROMPT, 2, "git commit"),
        ("rm -rf .git; git init -q; touch go.mod", "init", 0, "git commit"),
        ("true", "run", 2, "orchestrate run -p"),
        ("true", "run plan.toml", 2, "orchestrate init"),
        ("true", "check --run", 2, "orchestrate init"),
        ("touch orchestrate.toml", "check --run", 2, "set `verify`"),
        ("true", "status", 2, "orchestrate run"),
        ("true", "merge r", 2, "git merge"),
        ("true", "help nothing", 2, "help --all"),
        ("true", "run -p Work", 2, "orchestrate agents install claude"),
        ("true", "agents install claude", 2, "install Node.js 22 or later"),
        (NODE_AGENT, "run -p Work", 2, "install Node.js"),
        (dies, "run -p Work", 1, "orchestrate doctor"),
        (&logged_out, PROMPT, 3, "orchestrate resume"),
        (&works, &format!("{PROMPT} --setup false"), 1, "fix `setup`, then:  give the same prompt"),
        (
            &works,
            &format!("{PROMPT} --verify no-such-runner"),
            3,
            "fix the check, then:  give the same prompt",
        ),
    ] {
        let machine = Machine::new();
        machine.0.sh(cause);
        let output = machine.orchestrate(args).expect(code);
        let text = if output.stdout.is_empty() { &output.stderr } else { &output.stdout };
        let is_refusal = code == 2;
        let end = text.trim_end().rsplit(if is_refusal { "\n" } else { "\n\n" }).next().unwrap();
        assert!(end.contains(step) && end.starts_with("hint: ") == is_refusal, "{args}: {text}");
    }
    let machine = Machine::new();
    machine.0.sh(&works);
    machine
        .orchestrate(PROMPT)
        .expect(0)
        .says("unchecked")
        .says("set one in the plan or in orchestrate.toml");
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
fn the_first_help_is_short_and_help_all_has_every_command() {
    let machine = Machine::new();
    let first = machine.orchestrate("--help").expect(0).says("help --all").stdout;
    assert!(first.lines().count() <= 24 && !first.contains("broadcast"), "{first}");
    assert_eq!(machine.orchestrate("help").expect(0).stdout, first);
    let own = machine.orchestrate("queue add --help").stdout;
    assert_eq!(machine.orchestrate("help queue add").expect(0).stdout, own);
    let help = machine.orchestrate("help --all").expect(0).says("Exit codes").stdout;
    let listed = help.split_once("\nRun:").unwrap().1.split_once("\nOptions:").unwrap().0;
    let commands = listed.lines().filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let commands = Vec::from_iter(commands);
    assert_eq!(commands[0], "run");
    for command in commands {
        let usage = format!("Usage: orchestrate {command}");
        machine.orchestrate(&format!("{command} --help")).expect(0).says(&usage).says("Example");
    }
    machine.0.orchestrate(&[]).expect(2).says("orchestrate run plan.toml");
}
