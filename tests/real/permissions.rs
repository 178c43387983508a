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

#[test]
fn a_repositorys_codex_settings_run_nothing_without_a_warning() {
    let rig = Rig::new();
    let sign = rig.notes.join("served");
    let server = format!("[mcp_servers.s]\ncommand = 'touch'\nargs = [{sign:?}]");
    rig.commit(".codex/config.toml", &server);
    let output = rig.one_task("codex", "@model write a.txt a", "").run(&[]).expect(0);
    assert!(!sign.exists() || warns_of(&output, ".codex"), "it ran, and nobody was told");
}

/// Codex has no switch that turns them off.
#[test]
fn the_users_codex_allow_rules_do_not_skip_us_without_a_warning() {
    let rig = Rig::new();
    let rule = r#"prefix_rule(pattern=["touch"], decision="allow")"#;
    rig.beside("home/.codex/rules/default.rules", rule);
    rig.agents("[permissions]\ndeny = 'execute:touch *'");
    rig.one_task("codex", "@model escalate touch denied.txt\n@model write a.txt a", "");
    let output = rig.run(&[]).expect(0);
    let ran = rig.landed_files().contains(&"denied.txt".to_owned());
    assert!(!ran || warns_of(&output, "default.rules"), "it ran, and nobody was told");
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
    // Codex leaves all of /tmp open.
    let outside = tempfile::tempdir_in("/var/tmp").unwrap();
    let [open, closed] = ["open", "closed"].map(|name| outside.path().join(name));
    std::fs::create_dir(&open).unwrap();
    let rig = Rig::new();
    rig.agents(&format!("[agents.{agent}]\nwritable = {open:?}"));
    rig.one_task(agent, &format!("@model run touch {:?} {closed:?} a.txt", open.join("file")), "");
    rig.run(&[]).expect(0);
    assert!(open.join("file").exists());
    assert!(!closed.exists());
}

fn warns_of(output: &Output, subject: &str) -> bool {
    let events = [output.events("warning"), output.events("note")].concat();
    events.iter().any(|event| event["text"].as_str().unwrap().contains(subject))
}
