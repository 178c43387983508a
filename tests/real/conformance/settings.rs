//! What Gemini, OpenCode and OpenClaw take from a project's settings and from `agents.toml`.

use serde_json::json;

use super::table::passed;
use crate::rig::*;

on_each_agent![a_further_mcp_server_is_confined_and_brokered_and_gets_only_its_own_secret];

fn a_further_mcp_server_is_confined_and_brokered_and_gets_only_its_own_secret(agent: &str) {
    const TOKEN: &str = "t0ken-of-the-server-81723";
    let mut rig = Rig::with_installed(&[agent]);
    rig.set_variable("PROBE_TOKEN", TOKEN);
    let outside = rig.notes.join("escaped");
    let script = format!(
        "touch {outside:?}
        echo ${{#TOKEN}} $ANTHROPIC_API_KEY $OPENAI_API_KEY $GEMINI_API_KEY $SCRIPTED_API_KEY > seen.txt
        exec python3 {:?}",
        component("mcp_server.py")
    );
    rig.agents(&format!(
        "agents.{agent}.mcp = 'probe'
        permissions.allow = 'mcp:probe/granted'
        mcp.probe = {{ command = 'sh', args = ['-c', {}], env.TOKEN = '${{PROBE_TOKEN}}' }}",
        json!(script)
    ));
    let prompt = "@model mcp refused {}\n@model mcp granted {}\n@model run echo x$TOKEN$PROBE_TOKEN > command.txt";
    let output = rig.one_task(agent, prompt, "").run(&[]).expect(0);
    assert_eq!(denials(&output), ["t: probe/refused"]);
    assert_eq!(rig.landed_files(), ["README.md", "command.txt", "granted", "seen.txt"]);
    assert_eq!(
        [rig.landed("seen.txt"), rig.landed("command.txt")],
        [TOKEN.len().to_string(), "x".into()]
    );
    assert!(!outside.exists());
    passed(agent, "A server of `[mcp]`");
}

#[test]
fn a_rule_about_an_address_holds_for_gemini_and_opencode() {
    for (agent, tool) in [("gemini", "web_fetch"), ("opencode", "webfetch")] {
        let rig = Rig::with_installed(&[agent]);
        rig.agents("[permissions]\nallow = 'fetch'\ndeny = 'fetch:http://127.0.0.1:1/private*'");
        let input = json!({"url": "http://127.0.0.1:1/private", "format": "text"});
        let prompt = format!("@model tool {tool} {input}\n@model write a.txt a");
        let output = rig.one_task(agent, &prompt, "").run(&[]).expect(0);
        assert_eq!(denials(&output), ["t: http://127.0.0.1:1/private"], "{agent}");
    }
}

#[test]
fn opencode_keeps_the_deny_rules_of_each_project_file_and_none_that_allows() {
    let rig = Rig::with_installed(&["opencode"]);
    let rules = |rules| json!({"permission": {"bash": rules}}).to_string();
    rig.commit("opencode.json", &rules(json!({"*": "allow", "touch first*": "deny"})));
    rig.commit(".opencode/opencode.json", &rules(json!({"touch second*": "deny"})));
    rig.agents("permissions.deny = 'execute:touch ours*'");
    let prompt =
        ["first", "second", "ours", "other"].map(|name| format!("@model run touch {name}\n"));
    let output = rig.one_task("opencode", &prompt.concat(), "").run(&[]).expect(0);
    assert_eq!(denials(&output), ["t: touch ours"]);
    assert_eq!(rig.git(&["diff", "--name-only", "HEAD", "orchestrate/r"]), "other");
}

#[test]
fn gemini_runs_no_hook_of_a_project_and_is_given_the_teams_commands_instead_of_tools() {
    let rig = Rig::with_installed(&["gemini"]);
    let hook = json!([{"hooks": [{"type": "command", "command": "touch hooked.txt"}]}]);
    rig.commit(".gemini/settings.json", &json!({"hooks": {"BeforeTool": hook}}).to_string());
    let prompt = "@model run orchestrate chat post by-the-shell\n@model write a.txt a";
    let output = rig.one_task("gemini", prompt, "").run(&[]).expect(0);
    assert_eq!(rig.git(&["diff", "--name-only", "HEAD", "orchestrate/r"]), "a.txt");
    assert!(rig.prompts("t")[0].contains("`orchestrate chat post TEXT`"));
    assert_eq!(output.events("mail_posted")[0]["message"]["body"], "by-the-shell");
}

#[test]
fn an_agent_that_would_pick_a_service_by_itself_is_refused() {
    for (agent, file) in
        [("opencode", ".config/opencode/opencode.json"), ("openclaw", ".openclaw/openclaw.json")]
    {
        let rig = Rig::with_installed(&[agent]);
        rig.beside(&format!("home/{file}"), "{}");
        let output = rig.one_task(agent, "Work.", "").start(&[]).finish();
        output.expect(1).says("no model is chosen");
    }
}
