//! What a built-in agent's process gets of the user's variables and files. `sh` stands in for the agent.

use std::fs;

use crate::support::*;

/// Runs `script` as the agent's own process would be run.
fn as_agent(project: &Project, agent: &str, variables: &[(&str, &str)], script: &str) -> Output {
    let mut command = project.command(BINARY);
    command.args([
        "sandbox",
        "--agents",
        "../agents.toml",
        "--agent",
        agent,
        "--",
        "sh",
        "-c",
        script,
    ]);
    project.spawn(command.envs(variables.iter().copied())).finish()
}

#[test]
fn each_agent_gets_only_its_own_key_and_login() {
    let project = Project::new();
    project.agents("[agents.opencode]\nmodel = 'openrouter/some/model'");
    let agents = [
        ("claude", "ANTHROPIC_API_KEY", ".claude/.credentials.json"),
        ("codex", "OPENAI_API_KEY", ".codex/auth.json"),
        ("gemini", "GEMINI_API_KEY", ".gemini/oauth_creds.json"),
        ("opencode", "OPENROUTER_API_KEY", ".local/share/opencode/auth.json"),
        ("openclaw", "OPENCLAW_GATEWAY_KEY", ".openclaw/openclaw.json"),
    ];
    let mut script = "env | grep _KEY=".to_owned();
    for (agent, _, login) in agents {
        project.beside(&format!("home/{login}"), &format!("{{\"of\": \"{agent}\"}}\n"));
        script += &format!("; cat {:?}", project.home.join(login));
    }
    let variables = agents.map(|(_, key, _)| (key, "x"));
    for (agent, key, _) in agents {
        let output = as_agent(&project, agent, &variables, &script);
        assert_eq!(
            output.stdout,
            format!("{key}=x\n{{\"of\": \"{agent}\"}}\n"),
            "{}",
            output.stderr
        );
    }
}

#[test]
fn a_refreshed_token_and_a_session_last_and_a_change_of_settings_does_not() {
    for (agent, usual, own, login, sessions) in [
        ("gemini", ".gemini", "$GEMINI_CLI_HOME/.gemini", "oauth_creds.json", "chats"),
        ("opencode", ".local/share/opencode", "$XDG_DATA_HOME/opencode", "auth.json", "storage"),
    ] {
        let project = Project::new();
        let users = project.home.join(usual);
        project.beside(&format!("home/{usual}/{login}"), r#"{"token": 1}"#);
        let first = format!(
            r#"cd {own} && echo '{{"token": 2}}' > {login} && echo session > {sessions}/one &&
            echo planted > settings.json && ! touch {users:?}/settings.json"#
        );
        as_agent(&project, agent, &[], &first).expect(0);
        assert_eq!(fs::read_to_string(users.join(login)).unwrap(), "{\"token\": 2}\n");
        assert_eq!(fs::read_dir(&users).unwrap().count(), 1);

        let second = format!("cd {own} && cat {sessions}/one && ! grep -s planted settings.json");
        assert_eq!(as_agent(&project, agent, &[], &second).expect(0).stdout, "session\n");
    }
}

#[test]
fn a_clouds_credentials_open_only_to_an_agent_that_uses_that_cloud() {
    let project = Project::new();
    project.beside("home/.aws/credentials", "file\n");
    let script = format!("printenv AWS_PROFILE; cat {:?}", project.home.join(".aws/credentials"));
    let seen = |agent| as_agent(&project, agent, &[("AWS_PROFILE", "work")], &script).stdout;
    assert_eq!(seen("claude"), "");
    project.beside("home/.claude/settings.json", r#"{"env": {"CLAUDE_CODE_USE_BEDROCK": "1"}}"#);
    assert_eq!([seen("claude"), seen("codex")], ["work\nfile\n", ""]);
}

#[test]
fn an_agents_terminals_do_not_get_a_vendors_key_from_its_env() {
    let project = Project::new();
    project.agents("env = { ANTHROPIC_API_KEY = 'x', COLOUR = 'red' }");
    project.script(
        "[[turn]]
        steps = [{ shell = 'echo $ANTHROPIC_API_KEY $COLOUR > agent.txt' },
            { run = 'echo $ANTHROPIC_API_KEY $COLOUR > terminal.txt' }, { say = 'Done.' }]",
    );
    project.plan("tasks.t.prompt = 'Work.'").run(&[]).expect(0);
    assert_eq!([project.landed("agent.txt"), project.landed("terminal.txt")], ["x red", "red"]);
}
