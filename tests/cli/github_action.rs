//! Runs the scripts of `action.yml` as a runner would, with the inputs of the example workflow.

use std::fs;

use yaml_rust2::{Yaml, YamlLoader};

use crate::examples::{example, project, shell};
use crate::interruptions::turn;
use crate::support::*;

const TOKEN: &str = "made-up-4f9c1a77";
const KEY: &str = "made-up-key-81c2e0d5";

fn read_yaml(path: &str) -> Yaml {
    YamlLoader::load_from_str(&fs::read_to_string(example(path)).unwrap()).unwrap().remove(0)
}

fn pairs(table: &Yaml) -> impl Iterator<Item = (&str, &Yaml)> {
    table.as_hash().unwrap().iter().map(|(name, value)| (name.as_str().unwrap(), value))
}

fn example_step(key: &str, value: &str) -> Yaml {
    let workflow = read_yaml("github-actions.yml");
    let steps = workflow["jobs"]["migrate"]["steps"].as_vec().unwrap();
    steps.iter().find(|step| step[key].as_str() == Some(value)).unwrap().clone()
}

/// Runs the action's steps until one fails. `changes` replace inputs of the example.
fn run_action(project: &Project, changes: &[(&str, &str)]) -> Output {
    let action = read_yaml("../action.yml");
    let example_inputs = &example_step("id", "orchestrate")["with"];
    let notes = project.notes.to_str().unwrap();
    let evaluate = |expression: &str| {
        let mut text = expression.to_owned();
        for (name, input) in pairs(&action["inputs"]) {
            let changed = changes.iter().find(|change| change.0 == name).map(|change| change.1);
            let value = changed.or(example_inputs[name].as_str()).or(input["default"].as_str());
            text = text.replace(&format!("${{{{ inputs.{name} }}}}"), value.unwrap());
        }
        text.replace("${{ runner.temp }}", notes)
            .replace("${{ github.token }}", TOKEN)
            .replace("${{ secrets.ANTHROPIC_API_KEY }}", KEY)
            .replace("${{ secrets.OPENAI_API_KEY }}", "")
    };
    let path = format!("{}/bin:{}", project.top.display(), std::env::var("PATH").unwrap());
    let mut last = None;
    for step in action["runs"]["steps"].as_vec().unwrap() {
        let script = step["run"].as_str().unwrap();
        assert!(!script.contains("${{"), "an expression in a script is run as code");
        let mut bash = project.command("bash");
        bash.args(["-eo", "pipefail", "-c", script])
            .envs(
                pairs(&step["env"]).map(|(name, value)| (name, evaluate(value.as_str().unwrap()))),
            )
            .envs([("PATH", &*path), ("RUNNER_TEMP", notes)])
            .env("GITHUB_SERVER_URL", "https://forge.test")
            .env("GITHUB_OUTPUT", project.notes.join("outputs"))
            .env("GITHUB_STEP_SUMMARY", project.notes.join("summary"));
        if !last.insert(project.spawn(&mut bash).finish()).status.success() {
            break;
        }
    }
    last.unwrap()
}

#[test]
fn the_workflow_migrates_each_file_and_reports_the_one_that_fails() {
    let convert =
        r#"test -z "$GH_TOKEN$KEYS" && file=${TASK#*[}; echo "def test(): pass" > "${file%]}""#;
    let script = turn("convert[tests/test_hard.py]", "", "echo >> tests/test_hard.py")
        + &format!("[[turn]]\nsteps = [{{ shell = '{convert}' }}]");
    let pytest = r#"test -z "$GH_TOKEN$ANTHROPIC_API_KEY""#;
    let project = project("migrate", &script, &[("pytest", pytest)]);
    for file in ["test_a.py", "api/test_b c.py", "test_hard.py", "helpers.py"] {
        project.commit(&format!("tests/{file}"), "import unittest\n");
    }
    project.sh("cp ../plan.toml .; cp ../agents.toml ../script.toml $NOTES");
    run_action(&project, &[("agents", "")]).expect(1).says("2 of 3 tasks done");

    let pushed = project.git(&["-C", "../origin", "grep", "-l", "def test", "orchestrate/migrate"]);
    assert_eq!(pushed.lines().count(), 2);
    assert_eq!(project.note("summary")[0], "# migrate: failed");
    let outputs = project.note("outputs");
    assert_eq!(outputs[0], "exit-code=1");
    let junit = fs::read_to_string(outputs[1].strip_prefix("junit=").unwrap()).unwrap();
    assert_contains(junit, "1:import unittest");

    let ask = |host| format!("echo url=https://{host} | GH_TOKEN={TOKEN} git credential fill");
    shell(&project, &ask("forge.test")).expect(0).says(&format!("password={TOKEN}"));
    let elsewhere =
        shell(&project, &format!("export GIT_TERMINAL_PROMPT=0; {}", ask("other.test")));
    assert!(!elsewhere.expect(128).text().contains(TOKEN));
    assert_eq!(project.sh(&format!("grep -rl -e {TOKEN} -e {KEY} . ~ $NOTES || true")), "");
}

#[test]
fn inputs_stay_text_and_only_the_run_gets_the_secrets() {
    let project = project("migrate", "", &[]);
    let record = r#"printf '%s\n' "secrets: $GH_TOKEN,$ANTHROPIC_API_KEY" "$@" >> "$NOTES/calls""#;
    project.beside("bin/orchestrate", &format!("#!/bin/sh\n{record}"));
    let text = "-$(touch hacked) \"; *";
    let args = format!("--var=a={text}\n\n--new\n");
    run_action(&project, &[("plan", text), ("args", &args), ("agents", "claude *")]).expect(0);

    let calls = project.note("calls").join("|");
    let install = |agent| format!("secrets: ,|agents|install|--|{agent}|");
    assert_contains(
        &calls,
        &format!("{}{}secrets: {TOKEN},{KEY}|run|", install("claude"), install("*")),
    );
    assert!(calls.ends_with(&format!("=100m|--var=a={text}|--new|--|{text}")), "{calls}");

    let refused = run_action(&project, &[("keys", KEY)]).expect(2).says("NAME=VALUE");
    assert!(!refused.text().contains(KEY));
}

#[test]
fn the_workflow_stores_no_token_and_requires_the_sandbox() {
    let checkout = example_step("uses", "actions/checkout@v4");
    assert_eq!(checkout["with"]["persist-credentials"].as_bool(), Some(false));
    let project = Project::new();
    let step = example_step("name", "Require the sandbox");
    project.sh(&format!("RUNNER_TEMP=$NOTES; {}", step["run"].as_str().unwrap()));
    let agents: toml::Table = project.note("agents.toml").join("\n").parse().unwrap();
    for agent in ["claude", "codex"] {
        assert_eq!(agents["agents"][agent]["sandbox"].as_str(), Some("required"));
    }
}
