//! The daemon with programs that a fresh machine may lack: curl, and systemd's own checker.

use std::fs;

use serde_json::Value;

use crate::support::*;

#[test]
fn the_curl_examples_give_the_answers_that_follow_them() {
    let project = Project::new();
    project.script("turn = [{ steps = [{ shell = 'echo done >> $TASK.txt' }] }]");
    project.write(
        "plan.toml",
        "[tasks.api]\nprompt = 'Work.'\n[tasks.notes]\nprompt = 'Work.'\nwait_for = 'deployed'",
    );
    let daemon = project.serve(&[]);
    let blocks = include_str!("../../docs/api.md")
        .split("\n```")
        .filter_map(|part| part.strip_prefix("sh\n"));
    let examples: Vec<_> = blocks.filter(|block| block.contains("curl ")).collect();
    assert!(examples.len() >= 8);
    for example in examples {
        let mut shell = project.command("sh");
        shell
            .args(["-ec", example])
            .env("URL", format!("http://{}", daemon.address))
            .env("TOKEN", &daemon.token);
        let answer =
            serde_json::from_str(&project.spawn(&mut shell).finish().expect(0).stdout).unwrap();
        let shown = example
            .rsplit_once("\n# ")
            .unwrap_or_else(|| panic!("no answer is shown for {example}"))
            .1;
        assert!(holds(&answer, &serde_json::from_str(shown).unwrap()), "{example}\ngave {answer}");
    }
}

/// Whether `answer` has all that is `shown` of it.
fn holds(answer: &Value, shown: &Value) -> bool {
    match shown {
        Value::Object(fields) => fields.iter().all(|(key, value)| holds(&answer[key], value)),
        Value::Array(items) if !items.is_empty() => {
            items.iter().enumerate().all(|(at, item)| holds(&answer[at], item))
        }
        _ => answer == shown,
    }
}

#[test]
fn systemd_accepts_the_unit_whatever_the_folder_is_called() {
    let project = Project::new();
    let folder = project.top.join("a b%i $HOME \"q\" 'é' \\n");
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("agents.toml"), "").unwrap();
    let mut install = project.command(BINARY);
    install.current_dir(&folder).args(["daemon", "install", "--json", "--agents", "agents.toml"]);
    let entry: Value =
        serde_json::from_str(&project.spawn(&mut install).finish().expect(0).stdout).unwrap();
    let verify = |unit: &str| {
        let mut command = project.command("systemd-analyze");
        command.args(["--user", "verify", unit]).env("XDG_RUNTIME_DIR", project.top.join("tmp"));
        project.spawn(&mut command).finish()
    };
    assert_eq!(verify(entry["file"].as_str().unwrap()).expect(0).text(), "");

    project.beside(
        "broken.service",
        &entry["contents"].as_str().unwrap().replace("ExecStart", "Start"),
    );
    assert!(!verify("../broken.service").status.success());
}
