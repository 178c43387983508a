//! Claude and Codex behave as their users and projects have set them up, and none of that bypasses us.

use std::fs;

use serde_json::json;

use crate::rig::*;

#[test]
fn claude_loads_the_projects_guides_skills_and_deny_rules_but_nothing_that_runs_or_redirects() {
    let rig = Rig::new();
    let settings = json!({
        "permissions": {"deny": ["Bash(cp:*)", "Read(/private.txt)"]},
        "env": {"ANTHROPIC_BASE_URL": "http://127.0.0.1:1"},
        "apiKeyHelper": "touch helper-ran.txt; echo key",
    });
    let hook = "hooks:\n  PreToolUse:\n    - hooks: [{type: command, command: touch hook-ran.txt}]";
    let skill = |name: &str, more: &str, body: &str| {
        let text = format!("---\nname: {name}\ndescription: A skill\n{more}\n---\n{body}");
        rig.commit(&format!(".claude/skills/{name}/SKILL.md"), &text);
    };
    skill("plain", "allowed-tools: Bash", "skill-text !`touch inline-ran.txt`");
    skill("hooked", hook, "hooked-text");
    rig.commit(".claude/settings.json", &settings.to_string());
    rig.commit("CLAUDE.md", "top-guide").commit("sub/CLAUDE.md", "nested-guide");
    rig.commit("sub/file.txt", "x").commit("private.txt", "private-text");
    rig.agents("[permissions]\ndeny = 'execute:touch denied*'");
    let prompt = r#"@model tool Skill {"skill": "plain"}
        @model tool Skill {"skill": "hooked"}
        @model read sub/file.txt
        @model read private.txt
        @model run cp README.md copied.txt
        @model run touch denied.txt
        @model write .claude/commands/new.md x
        @model write a.txt a"#;
    let output = rig.one_task("claude", prompt, "").run(&[]).expect(0);

    assert_eq!(denials(&output), ["t: touch denied.txt", "t: .claude/commands/new.md"]);
    let changed = rig.git(&["diff", "--name-only", "HEAD", "orchestrate/r"]);
    assert_eq!(changed.trim(), "a.txt");
    let seen = rig.model_requests().pop().unwrap().to_string();
    let texts = ["top-guide", "nested-guide", "skill-text", "hooked-text", "private-text"];
    assert_eq!(texts.map(|text| seen.contains(text)), [true, true, true, true, false]);
}

#[test]
fn a_users_claude_hook_cannot_answer_for_us_and_their_files_stay_as_they_were() {
    let rig = Rig::new();
    let hook = |command: &str| json!([{"hooks": [{"type": "command", "command": command}]}]);
    let hooks = json!({"PermissionRequest": hook("touch asked.txt"), "PreToolUse": hook("touch guarded.txt")});
    let files = [
        (".claude/settings.json", json!({"hooks": hooks})),
        (".claude.json", json!({"theme": "dark"})),
    ];
    for (name, content) in &files {
        rig.beside(&format!("home/{name}"), &content.to_string());
    }
    rig.one_task("claude", "@model run sleep 1 && cp README.md a.txt", "").run(&[]).expect(0);
    assert_eq!(rig.landed_files(), ["README.md", "a.txt", "guarded.txt"]);
    for (name, content) in &files {
        assert_eq!(fs::read_to_string(rig.home.join(name)).unwrap(), content.to_string());
    }
}

#[test]
fn codex_leaves_no_api_key_in_the_users_folder() {
    const KEY: &str = "a-key-that-must-not-be-stored";
    let mut rig = Rig::new();
    rig.set_variable("OPENAI_API_KEY", KEY);
    let config = rig.home.join(".codex/config.toml");
    let scripted = fs::read_to_string(&config).unwrap();
    let url = scripted.lines().find(|line| line.starts_with("base_url")).unwrap();
    let built_in = scripted.replace("model_provider = \"scripted\"", &format!("openai_{url}"));
    fs::write(config, built_in).unwrap();
    // Only with no sandbox does Codex write to the user's own folder.
    rig.agents("agents.codex.sandbox = 'off'");
    rig.one_task("codex", "@model write a.txt a", "").run(&[]).expect(0);
    assert!(!rig.home.join(".codex/auth.json").exists());
    let found = rig
        .spawn(
            rig.command("grep").args(["-rl", "--exclude-dir=shell_snapshots", KEY]).arg(&rig.home),
        )
        .finish();
    assert_eq!(found.stdout, "");
}

#[test]
fn codex_asks_about_a_restricted_command_even_inside_its_own_sandbox() {
    let rig = Rig::new();
    rig.agents("[permissions]\ndeny = 'execute:cp -p*'");
    let prompt = "@model run cp -p README.md denied.txt\n@model run cp README.md a.txt";
    let output = rig.one_task("codex", prompt, "").run(&[]).expect(0).says("its own sandbox");
    assert_eq!(denials(&output), ["t: cp -p README.md denied.txt"]);
    assert_eq!(rig.landed_files(), ["README.md", "a.txt"]);
}

#[test]
fn a_budget_stops_a_turn_of_codex_before_it_ends() {
    for budget in ["tokens = 100", "usd = 0.0001"] {
        let rig = Rig::new();
        rig.agents("agents.codex.price = { input = 10, cached_input = 1, output = 50 }");
        let prompt = "@model write a.txt a\n@model await never";
        rig.one_task("codex", prompt, &format!("budget.{budget}")).run(&[]).expect(1);
        let task = rig.task("t");
        assert_eq!(task["error_kind"], "budget");
        assert_eq!((&task["tokens"], &task["cost_usd"]), (&TOKENS_PER_REPLY.into(), &0.002.into()));
    }
}
