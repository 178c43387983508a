//! The plans in `examples/`, as they are, with scripted agents and small fakes of the other tools.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::interruptions::*;
use crate::support::*;

const APPROVE: &str = "[[turn]]\nwhen = '# Review'\nsteps = [{ say = 'VERDICT: approve' }]\n";

fn example(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("examples").join(path)
}

/// A project with the plan of the example `name` beside it, and `tools` on its `PATH`.
fn project(name: &str, script: &str, tools: &[(&str, &str)]) -> Project {
    let project = Project::new();
    let plan = fs::read_to_string(example(name).join("plan.toml")).unwrap();
    assert!(plan.lines().count() < 60);
    let agent = |name| format!("[agents.{name}]\npreset = 'scripted'\nscript = 'script.toml'\n");
    project
        .plan(&plan)
        .script(script)
        .beside("agents.toml", &["claude", "codex"].map(agent).concat());
    for (tool, script) in tools {
        project.beside(&format!("bin/{tool}"), &format!("#!/bin/sh\n{script}"));
        project.sh(&format!("chmod +x ../bin/{tool}"));
    }
    project.beside("bin/orchestrate", &format!("#!/bin/sh\nexec '{BINARY}' \"$@\""));
    project.sh("chmod +x ../bin/orchestrate; git init -q --bare ../origin; git remote add origin ../origin");
    project
}

fn shell(project: &Project, command: &str) -> Output {
    let command = format!("PATH=${{PWD%/*}}/bin:$PATH; {command}");
    project.spawn(project.command("sh").args(["-ec", &command])).finish()
}

fn run(project: &Project) -> Output {
    shell(project, "orchestrate run ../plan.toml --id r --agents ../agents.toml")
}

#[test]
fn the_workflow_migrates_each_file_and_reports_the_one_that_fails() {
    let convert =
        r#"test -z "$PUSH_TOKEN" && file=${TASK#*[}; echo "def test(): pass" > "${file%]}""#;
    let script = turn("convert[tests/test_hard.py]", "", "echo >> tests/test_hard.py")
        + &format!("[[turn]]\nsteps = [{{ shell = '{convert}' }}]");
    let project = project("migrate", &script, &[("pytest", "test -z $PUSH_TOKEN")]);
    for file in ["test_a.py", "api/test_b c.py", "test_hard.py", "helpers.py"] {
        project.commit(&format!("tests/{file}"), "import unittest\n");
    }
    let workflow = fs::read_to_string(example("github-actions.yml")).unwrap();
    let step = workflow.split_once("run: >-").unwrap().1.split_once("\n\n").unwrap().0;
    let job = format!(
        "cp ../plan.toml .; cp ../agents.toml ../script.toml $NOTES
        export PUSH_TOKEN=made-up-4f9c1a77
        RUNNER_TEMP=$NOTES GITHUB_STEP_SUMMARY=$NOTES/summary; {}",
        step.replace('\n', " ")
    );
    shell(&project, &job).expect(1).says("2 of 3 tasks done");
    let pushed = project.git(&["-C", "../origin", "grep", "-l", "def test", "orchestrate/migrate"]);
    assert_eq!(pushed.lines().count(), 2);
    assert_contains(project.note("junit.xml").concat(), "1:import unittest");
    assert_eq!(project.note("summary")[0], "# migrate: failed");
}

#[test]
fn the_workflow_gives_git_its_token_without_storing_it() {
    let project = project("migrate", "", &[]);
    let workflow = fs::read_to_string(example("github-actions.yml")).unwrap();
    assert_contains(&workflow, "persist-credentials: false");
    let step = workflow.split_once("name: Configure\n        run: |").unwrap().1;
    let step = step.split_once("\n\n").unwrap().0;
    let job = format!(
        "export RUNNER_TEMP=$NOTES PUSH_TOKEN=made-up-4f9c1a77; {step}
        echo url=https://forge.test | git credential fill"
    );
    shell(&project, &job).expect(0).says("password=made-up-4f9c1a77");
    assert_eq!(project.sh("grep -rl made-up-4f9c1a77 . ~ $NOTES || true"), "");
    let agents: toml::Table = project.note("agents.toml").join("\n").parse().unwrap();
    for agent in ["claude", "codex"] {
        assert_eq!(agents["agents"][agent]["sandbox"].as_str(), Some("required"));
    }
}

#[test]
fn a_feature_is_built_on_both_sides_once_its_contract_is_approved() {
    let script = [
        APPROVE,
        &turn("contract", "", "echo /orders/search >> openapi.yaml"),
        &turn("backend", "", "mkdir server; cp openapi.yaml server/search.js"),
        &turn("frontend", "", "mkdir web; cp openapi.yaml web/search.js"),
    ];
    let npm = r#"case "$*" in
        ci) mkdir -p node_modules ;;
        "test --workspace "*) test -d node_modules && grep search "$3/search.js" ;;
        "run test:e2e") cmp server/search.js web/search.js ;;
        esac"#;
    let project = project("feature", &script.concat(), &[("npm", npm)]);
    project.commit("AGENTS.md", "").commit("openapi.yaml", "").commit(".gitignore", "node_modules");
    run(&project).expect(3).says("orchestrate approve r contract");
    assert_eq!(project.task("backend")["status"], "pending");
    shell(&project, "orchestrate approve r contract; orchestrate resume r").expect(0);
    assert_eq!(sorted(project.landed_tasks()), ["backend", "contract", "frontend"]);
    assert_contains(project.git(&["log", "orchestrate/r"]), "approved in review by codex");
}

#[test]
fn each_issue_whose_fix_is_proved_gets_one_pull_request() {
    let fix =
        |number| format!("touch fixed-{number}; echo test -f fixed-{number} > tests/{number}.sh");
    let script = [
        APPROVE,
        &turn("fix[7]", "It crashes.", &fix(7)),
        &turn("fix[8]", "", &fix(8)),
        &turn("fix[9]", "", "touch fixed-9; echo true > tests/9.sh"),
    ];
    let gh = r#"case "$1 $2" in
        "issue list") cat "$NOTES/issues" ;;
        "api "*state=all*) echo 0 ;;
        "pr create") git -C ../origin rev-parse --verify "$5" && test "$7" = main && grep "failed without the fix" "${11}" &&
            echo "$9" >> "$NOTES/pulls" ;;
        esac"#;
    let pytest = "for test in tests/*.sh; do sh $test || exit 1; done";
    let project = project("issues", &script.concat(), &[("gh", gh), ("pytest", pytest)]);
    let issues = json!([
        {"number": 7, "title": "Crash on start", "body": "It crashes."},
        {"number": 8, "title": "`$(exit 1)` in \"names\"", "body": ""},
        {"number": 9, "title": "Not a bug", "body": "{{item}}"},
    ]);
    project.commit("tests/old.sh", "true").beside("notes/issues", &issues.to_string());
    run(&project).expect(1).says("passes without the fix");
    run(&project).expect(0).says("Failed in an earlier round");
    let pulls = ["Fix #7: Crash on start", "Fix #8: `$(exit 1)` in \"names\""];
    assert_eq!(sorted(project.note("pulls")), pulls);
    assert_eq!(project.git(&["diff", "--name-only", "main", "fix/issue-8"]), "fixed-8\ntests/8.sh");
}

#[test]
fn a_video_is_prepared_in_a_plain_folder() {
    let script = [
        turn("选题", "天空", "echo 受众 钩子 要点 > 选题卡.md"),
        turn("脚本", "选题卡.md", "echo 抬头看看天。 > 脚本.md"),
        turn(
            "字幕",
            "脚本.md",
            r#"printf "WEBVTT\n\n00:00.000 --> 00:02.000\n" | cat - 脚本.md > 字幕.vtt"#,
        ),
        turn(
            "预览",
            "Artifacts: 字幕.vtt",
            "echo '<a href=字幕.vtt>' | cat - 字幕.vtt > 预览.html",
        ),
    ];
    let project = project("video", &script.concat(), &[]);
    project.sh("rm -rf .git");
    run(&project).expect(0).says("4 of 4 tasks done");
    assert_contains(project.sh("cat 预览.html"), "抬头看看天。");
}
