//! The plans in `examples/`, as they are, with scripted agents and small fakes of the other tools.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::interruptions::*;
use crate::support::page::Page;
use crate::support::*;

const APPROVE: &str = "[[turn]]\nwhen = '# Review'\nsteps = [{ say = 'VERDICT: approve' }]\n";

pub fn example(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("examples").join(path)
}

/// A project with the plan of the example `name` beside it, and `tools` on its `PATH`.
pub fn project(name: &str, script: &str, tools: &[(&str, &str)]) -> Project {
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

pub fn shell(project: &Project, command: &str) -> Output {
    let command = format!("PATH=${{PWD%/*}}/bin:$PATH; {command}");
    project.spawn(project.command("sh").args(["-ec", &command])).finish()
}

fn run(project: &Project) -> Output {
    shell(project, "orchestrate run ../plan.toml --id r --agents ../agents.toml")
}

/// Follows a recipe in the checkout, with the scripted agents and the fake tools.
fn follow(project: &Project, recipe: &str) -> Output {
    project.sh("cp ../plan.toml ../agents.toml ../script.toml .");
    let mut bash = project.command("bash");
    bash.env("PATH", format!("{}/bin:{}", project.top.display(), std::env::var("PATH").unwrap()));
    Page::read(format!("docs/recipes/{recipe}.md")).follow(project, bash)
}

#[test]
fn the_migration_recipe_tries_three_files_and_then_does_the_rest() {
    let convert = r#"file=${TASK#*[}; echo "def test(): pass" > "${file%]}""#;
    let script = format!("[[turn]]\nsteps = [{{ shell = '{convert}' }}]");
    let project = project("migrate", &script, &[("pytest", "true")]);
    for name in ["a", "b", "c", "d"] {
        project.commit(&format!("tests/test_{name}.py"), "import unittest\n");
    }
    follow(&project, "migration").says("3 of 3 tasks done").says("4 of 4 tasks done");
    assert_eq!(project.git(&["grep", "-l", "def test", "main"]).lines().count(), 4);
}

#[test]
fn the_ci_recipes_command_pushes_the_branch_and_writes_both_reports() {
    let project = project("migrate", WRITE_OWN_FILE, &[]);
    project.plan("[tasks.a]\nprompt = 'Work.'\nverify = 'true'");
    follow(&project, "ci");
    assert_contains(project.git(&["-C", "../origin", "branch"]), "orchestrate/migrate");
    assert_contains(project.sh("cat junit.xml"), "<testcase name=\"a\"");
    assert_contains(project.sh("cat summary.md"), "done");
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
    // The recipe's trial takes only the first issue.
    follow(&project, "nightly-issues");
    assert_eq!(project.note("pulls"), ["Fix #7: Crash on start"]);
    let night = || shell(&project, "orchestrate run plan.toml --remote origin");
    night().expect(1).says("passes without the fix");
    night().expect(0).says("Failed in an earlier round");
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
