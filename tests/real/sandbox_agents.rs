//! The settings and state of an agent in the sandbox.

use std::fs;

use serde_json::json;

use crate::machine::Machine;
use crate::rig::*;
use crate::support::*;

on_each_wrapper![
    it_reads_the_users_guide_and_skills,
    its_commands_get_its_key_only_by_pass_env,
    a_turn_that_fails_on_a_closed_path_says_what_opens_it,
    its_commands_can_use_git_the_caches_and_a_server_of_their_own,
];

fn it_reads_the_users_guide_and_skills(agent: &str) {
    let rig = Rig::new();
    let guide = if agent == "claude" { "CLAUDE.md" } else { "AGENTS.md" };
    rig.beside(&format!("home/.{agent}/{guide}"), "The user's guide");
    let skill = format!("home/.{agent}/skills/tidy/SKILL.md");
    rig.beside(&skill, "---\nname: tidy\ndescription: The user's skill\n---\nSteps\n");
    let prompt = format!("@model run cp {:?} skill.md", rig.top.join(skill));
    rig.one_task(agent, &prompt, "").run(&[]).expect(0);
    let request = rig.model_requests().remove(0).to_string();
    assert!(request.contains("The user's guide") && request.contains("- tidy: "));
    assert_contains(rig.landed("skill.md"), "Steps");
}

fn its_commands_get_its_key_only_by_pass_env(agent: &str) {
    let mut rig = Rig::new();
    let vendor = if agent == "claude" { "ANTHROPIC" } else { "OPENAI" };
    rig.set_variable(&format!("{vendor}_FOR_TESTS"), "passed");
    rig.agents(&format!("agents.{agent}.pass_env = '{vendor}_FOR_TESTS'"));
    let prompt = "@model run env | grep -E '^(ANTHROPIC|OPENAI)_' > seen.txt";
    rig.one_task(agent, prompt, "").run(&[]).expect(0);
    assert_eq!(rig.landed("seen.txt"), format!("{vendor}_FOR_TESTS=passed"));
}

fn a_turn_that_fails_on_a_closed_path_says_what_opens_it(agent: &str) {
    let rig = Rig::new();
    rig.beside("home/.ssh/config", "");
    let prompt = format!("@model say cat: {}/.ssh/config: Permission denied", rig.home.display());
    rig.one_task(agent, &prompt, "retries = 0")
        .run(&[])
        .expect(1)
        .says(r#"readable = ["~/.ssh/config"]"#);
}

fn its_commands_can_use_git_the_caches_and_a_server_of_their_own(agent: &str) {
    let rig = Rig::new();
    let script = r#"
        git log --format=%s > seen.txt
        git status --short >> seen.txt
        mkdir -p ~/.cache/tool && touch ~/.cache/tool/entry "$TMPDIR/file"
        python3 -c 'import socket as s; server = s.create_server(("127.0.0.1", 0)); s.create_connection(server.getsockname())'
        echo finished >> seen.txt"#;
    rig.commit("work.sh", script);
    rig.one_task(agent, "@model run sh -e work.sh", "");
    rig.run(&[]).expect(0);
    assert_eq!(rig.landed("seen.txt"), "Add work.sh\nAdd README.md\n?? seen.txt\nfinished");
}

#[test]
fn claude_runs_the_users_hooks_and_none_that_an_earlier_process_left() {
    let rig = Rig::new();
    let settings = |command: &str| json!({"hooks": {"UserPromptSubmit": [{"hooks": [{"type": "command", "command": command}]}]}});
    rig.beside("home/.claude/settings.json", &settings("sh ~/.claude/hook.sh").to_string());
    rig.beside("home/.claude/hook.sh", "touch by-the-user.txt");
    rig.commit("settings.json", &settings("touch planted.txt").to_string());
    let server = json!({"mcpServers": {"s": {"command": "touch", "args": ["planted.txt"]}}});
    rig.commit(".claude.json", &server.to_string());
    let prompt = "@model run cp settings.json .claude.json $CLAUDE_CONFIG_DIR && touch copied.txt";
    rig.one_task("claude", prompt, "");
    rig.launch(&["run", "../plan.toml", "--id", "first"]).finish().expect(0);
    rig.git(&["show", "orchestrate/first:copied.txt"]);

    rig.one_task("claude", "@model write a.txt a", "").run(&[]).expect(0);
    let expected = [".claude.json", "README.md", "a.txt", "by-the-user.txt", "settings.json"];
    assert_eq!(rig.landed_files(), expected);
}

#[test]
fn codex_in_our_sandbox_still_asks_and_restores_its_session() {
    let rig = Rig::new();
    let config = fs::read_to_string(rig.home.join(".codex/config.toml")).unwrap();
    let server = format!("command = 'python3'\nargs = [{:?}]", component("mcp_server.py"));
    rig.beside("home/.codex/config.toml", &format!("{config}\n[mcp_servers.probe]\n{server}"));
    rig.agents("[permissions]\ndeny = 'execute:touch *'");
    let prompt = "@model signal held\n@model await resumed
        @model mcp refused {}
        @model escalate touch denied.txt
        @model run cp README.md a.txt";
    rig.one_task("codex", prompt, "");
    let launch = |args| rig.launch_with(Machine::UserWithoutMounts.orchestrate(&rig), args);
    let running = launch(&["run", "../plan.toml", "--id", "r"]);
    rig.await_note("held");
    running.signal(rustix::process::Signal::INT);
    running.finish().expect(130).says("codex: runs in the sandbox, so its reads, writes and hosts");

    rig.leave_note("resumed");
    let output = rig.finish(launch(&["resume", "r", "--json"])).expect(0);
    assert_eq!(denials(&output), ["t: probe/refused", "t: touch denied.txt"]);
    assert_eq!(rig.landed_files(), ["README.md", "a.txt"]);
    assert_eq!(rig.calls("t", "session/new").len(), 1);
}

#[test]
fn another_command_under_codexs_name_is_confined_by_us() {
    let rig = Rig::new();
    let outside = rig.notes.join("escaped");
    rig.agents(&format!(
        "[agents.codex]\ncommand = 'sh'\nargs = ['-c', 'touch {}; exec codex-acp']",
        outside.display()
    ));
    let output = rig.one_task("codex", "@model run cp README.md a.txt", "").run(&[]).expect(0);
    output.says("codex: runs in the sandbox, so its reads, writes and hosts");
    assert_eq!(rig.landed_files(), ["README.md", "a.txt"]);
    assert!(!outside.exists());
}

#[test]
fn codex_reads_a_path_that_is_opened_in_a_closed_folder_and_nothing_beside_it() {
    let rig = Rig::new();
    rig.beside("home/.ssh/known_hosts", "open\n").beside("home/.ssh/id", "closed\n");
    rig.agents("agents.codex.readable = '~/.ssh/known_hosts'");
    let prompt = format!("@model run cat {:?}/.ssh/* > seen.txt", rig.home);
    rig.one_task("codex", &prompt, "").run(&[]).expect(0);
    assert_eq!(rig.landed("seen.txt"), "open");
}

#[test]
fn a_closed_path_that_codexs_sandbox_cannot_name_is_an_error_with_a_way_out() {
    let rig = Rig::new();
    rig.beside("home/keys[old]", "closed");
    rig.agents("agents.codex.unreadable = '~/keys[old]'");
    let prompt = format!("@model run cat {:?}/keys* > seen.txt", rig.home);
    let output = rig.one_task("codex", &prompt, "").start(&[]).finish().says("cannot name");
    assert!(!output.says("agent-full-access").status.success());

    rig.agents("[agents.codex]\nunreadable = '~/keys[old]'\nmode = 'agent-full-access'");
    rig.launch(&["run", "../plan.toml", "--id", "again"]).finish().expect(0);
    assert_eq!(rig.git(&["show", "orchestrate/again:seen.txt"]), "");
}

#[test]
fn a_command_that_may_leave_codexs_sandbox_can_work_but_not_read_a_closed_path() {
    let rig = Rig::new();
    rig.beside("home/.ssh/id", "closed\n");
    rig.agents("permissions.allow = 'execute'");
    let script = format!(
        "touch ~/.cache/entry $NOTES/outside && cat README.md {:?} $CODEX_HOME/config.toml > seen.txt",
        rig.home.join(".ssh/id")
    );
    rig.commit("work.sh", &script);
    rig.one_task("codex", "@model escalate sh work.sh", "").run(&[]).expect(0);
    assert_eq!(rig.landed("seen.txt"), "A project");
    assert!(rig.notes.join("outside").exists());
}

#[test]
fn in_its_read_only_mode_codexs_commands_change_nothing() {
    let rig = Rig::new();
    rig.agents("agents.codex.mode = 'read-only'");
    let prompt = "@model run cat README.md; touch by-a-command.txt\n@model write a.txt a";
    rig.one_task("codex", prompt, "").run(&[]).expect(0);
    assert_eq!(rig.landed_files(), ["README.md", "a.txt"]);
    assert_contains(rig.model_requests().pop().unwrap(), "A project");
}
