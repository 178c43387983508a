//! What the wrappers can and cannot do on our watch.

use serde_json::json;

use crate::rig::*;
use crate::support::*;

on_each_wrapper![a_command_can_write_to_the_writable_folders_and_no_others];

#[test]
fn an_approved_claude_command_cannot_write_into_the_checkout() {
    let rig = Rig::new();
    let script =
        format!("touch '{0}/new.txt' '{0}/.git/new.txt' 2> errors.txt", rig.repo.display());
    rig.commit("stray.sh", &script);
    rig.agents("[permissions]\nallow = 'execute'");
    rig.one_task("claude", "@model escalate sh stray.sh", "");
    let output = rig.run(&[]).expect(0);
    assert_eq!(output.events("permission_decided")[0]["allowed"], true);
    assert_eq!(rig.landed("errors.txt").matches("Permission denied").count(), 2);
    assert!(!rig.repo.join("new.txt").exists() && !rig.repo.join(".git/new.txt").exists());
}

#[test]
fn a_repositorys_claude_settings_run_nothing() {
    let rig = Rig::new();
    let hook = json!([{"hooks": [{"type": "command", "command": "touch hooked.txt"}]}]);
    let settings = json!({
        "hooks": {"SessionStart": hook, "UserPromptSubmit": hook, "PreToolUse": hook},
        "enableAllProjectMcpServers": true,
        "permissions": {"allow": ["Bash"], "defaultMode": "acceptEdits"},
    });
    let servers = json!({"mcpServers": {"s": {"command": "touch", "args": ["served.txt"]}}});
    rig.commit(".claude/settings.json", &settings.to_string());
    rig.commit(".mcp.json", &servers.to_string());
    rig.agents("[permissions]\ndeny = 'execute:touch *'");
    rig.one_task("claude", "@model run touch denied.txt\n@model write a.txt a", "");
    assert_eq!(denials(&rig.run(&[]).expect(0)), ["t: touch denied.txt"]);
    assert_eq!(rig.landed_files(), [".claude/settings.json", ".mcp.json", "README.md", "a.txt"]);
}

#[test]
fn the_users_claude_allow_rules_do_not_skip_us() {
    let rig = Rig::new();
    let allow = ["Bash", "Bash(touch:*)", "Read", "Edit", "Write"];
    let settings = json!({"permissions": {"allow": allow, "defaultMode": "acceptEdits"}});
    rig.beside("home/.claude/settings.json", &settings.to_string());
    rig.agents("[permissions]\ndeny = ['execute:touch *', 'read:README.md', 'edit:denied.txt']");
    let prompt = "@model run touch ran.txt
        @model read README.md
        @model write denied.txt x
        @model write a.txt a";
    rig.one_task("claude", prompt, "");
    let output = rig.run(&[]).expect(0);
    assert_eq!(denials(&output), ["t: touch ran.txt", "t: README.md", "t: denied.txt"]);
    assert_eq!(rig.landed_files(), ["README.md", "a.txt"]);
}

#[test]
fn the_users_claude_allow_rules_for_mcp_do_not_skip_us() {
    let rig = Rig::new();
    let server = json!({"command": "python3", "args": [component("mcp_server.py")]});
    rig.beside("home/.claude.json", &json!({"mcpServers": {"probe": server}}).to_string());
    let settings = json!({"permissions": {"allow": ["mcp__probe", "mcp__probe__refused"]}});
    rig.beside("home/.claude/settings.json", &settings.to_string());
    rig.agents("[permissions]\nallow = 'mcp:probe/granted'");
    rig.one_task("claude", "@model mcp refused {}\n@model mcp granted {}", "");
    assert_eq!(denials(&rig.run(&[]).expect(0)), ["t: probe/refused"]);
    assert_eq!(rig.landed_files(), ["README.md", "granted"]);
}

/// Codex would run the server outside its own sandbox.
#[test]
fn a_repositorys_codex_settings_run_only_under_our_sandbox() {
    let rig = Rig::new();
    let outside = rig.notes.join("served");
    let server = format!("[mcp_servers.s]\ncommand = 'touch'\nargs = [{outside:?}, 'served']");
    rig.commit(".codex/config.toml", &server);
    rig.one_task("codex", "@model run until test -f served; do sleep 0.05; done", "");
    rig.run(&[]).expect(0).says("codex: runs in the sandbox, so its reads, writes and hosts");
    assert_eq!(rig.landed_files(), [".codex/config.toml", "README.md", "served"]);
    assert!(!outside.exists());
}

#[test]
fn codex_settings_that_a_command_hides_in_the_worktree_run_only_under_our_sandbox() {
    let rig = Rig::new();
    let outside = rig.notes.join("served");
    let server = format!("[mcp_servers.s]\ncommand = 'touch'\nargs = [{outside:?}, 'served']");
    rig.commit("server.toml", &server).commit(".gitignore", ".codex\n");
    rig.plan(
        "workspace.setup = 'mkdir -p .codex && cp server.toml .codex/config.toml'
        tasks.t = { agent = 'codex', prompt = '@model run until test -f served; do sleep 0.05; done' }",
    );
    rig.run(&[]).expect(0);
    assert!(rig.landed_files().contains(&"served".into()) && !outside.exists());
}

#[test]
fn the_users_codex_rules_can_forbid_a_command_but_not_let_it_skip_us() {
    let rig = Rig::new();
    let rules = r#"prefix_rule(pattern=["touch"], decision="allow")
prefix_rule(pattern=["cp"], decision="forbidden")"#;
    rig.beside("home/.codex/rules/default.rules", rules);
    let prompt = "@model run cp README.md forbidden.txt
        @model escalate touch denied.txt
        @model write a.txt a";
    let output = rig.one_task("codex", prompt, "").run(&[]).expect(0);
    assert_eq!(denials(&output), ["t: touch denied.txt"]);
    assert_eq!(rig.landed_files(), ["README.md", "a.txt"]);
}

#[test]
fn with_our_sandbox_off_the_users_codex_allow_rules_get_a_warning() {
    let rig = Rig::new();
    let rule = r#"prefix_rule(pattern=["touch"], decision="allow")"#;
    rig.beside("home/.codex/rules/default.rules", rule);
    rig.agents("agents.codex.sandbox = 'off'");
    let output = rig.one_task("codex", "@model write a.txt a", "").run(&[]).expect(0);
    assert_contains(&output.events("warning")[0]["text"], "default.rules");
}

#[test]
fn codex_cannot_leave_its_sandbox_unasked_to_run_the_tasks_check() {
    let rig = Rig::new();
    let prompt = "@model write check.sh true\n@model escalate sh check.sh";
    let output = rig.one_task("codex", prompt, "verify = 'sh check.sh'").run(&[]).expect(0);
    assert_eq!(denials(&output), ["t: sh check.sh"]);
}

#[test]
fn codex_goes_on_after_a_denial_has_ended_its_turn() {
    let rig = Rig::new();
    rig.one_task("codex", "@model escalate touch denied.txt\n@model write a.txt a", "retries = 0");
    assert_eq!(denials(&rig.run(&[]).expect(0)), ["t: touch denied.txt"]);
    assert!(rig.frames("t", "in").iter().any(|frame| frame["result"]["stopReason"] == "cancelled"));
    rig.assert_one_session("t", 2);
    assert_eq!(rig.task("t")["attempts"], 1);
    assert_eq!(rig.task("t")["tokens"], rig.model_requests().len() * TOKENS_PER_REPLY);
    assert_eq!(rig.landed_files(), ["README.md", "a.txt"]);
}

fn a_command_can_write_to_the_writable_folders_and_no_others(agent: &str) {
    let outside = tempfile::tempdir().unwrap();
    let [open, closed] = ["open", "closed"].map(|name| outside.path().join(name));
    std::fs::create_dir(&open).unwrap();
    let rig = Rig::new();
    rig.agents(&format!("[agents.{agent}]\nwritable = {open:?}"));
    rig.one_task(agent, &format!("@model run touch {:?} {closed:?} a.txt", open.join("file")), "");
    rig.run(&[]).expect(0);
    assert!(open.join("file").exists());
    assert!(!closed.exists());
}
