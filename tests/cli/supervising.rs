//! What a supervisor at a terminal asks: what needs me, why did that fail, and what is it costing?

use serde_json::{Value, json};

use crate::api::served;
use crate::support::*;

fn json_of(project: &Project, args: &[&str]) -> Value {
    serde_json::from_str(&project.orchestrate(args).expect(0).stdout).unwrap()
}

#[test]
fn view_blocked_looks_into_every_unfinished_run() {
    let project = Project::new();
    project.plan("tasks.gate = { run = 'true', approve = true }").run(&[]).expect(3);
    project.plan("tasks.a.run = 'true'");
    project.orchestrate(&["run", "../plan.toml", "--id", "newer"]).expect(0);
    project.orchestrate(&["view", "blocked"]).says("orchestrate approve r gate");
    assert_eq!(json_of(&project, &["view", "blocked", "--json"])["tasks"][0]["run"], "r");
    project.orchestrate(&["view", "blocked", "--run", "newer"]).says("No task is blocked");

    let path = format!("{}file.js", "folder/".repeat(12));
    project.plan(&format!(
        "tasks.each = {{ for_each = ['{path}'], run = 'touch a', review = 'user' }}"
    ));
    project.orchestrate(&["run", "../plan.toml", "--id", "long"]).expect(3);
    project
        .orchestrate(&["view", "blocked"])
        .says(&format!("approve long 'each[{path}]' --request"));
}

#[test]
fn view_blocked_names_a_run_that_is_paused_with_no_question() {
    let project = Project::new();
    project.script(
        "turn = [{ steps = [{ write = '{task}', text = '.' }, { tokens = 1, usd = 1.0 }] }]",
    );
    project.plan("budget.usd = 1\ntasks.a.prompt = '.'\ntasks.b = { prompt = '.', needs = 'a' }");
    project.run(&[]).expect(3);
    let blocked = project.orchestrate(&["view", "blocked"]).expect(0);
    blocked.says("paused: the budget is used up").says("orchestrate resume r");
    project.orchestrate(&["logs", "b"]).expect(0).says("has not started");
    project.orchestrate(&["logs"]).expect(0).says("Name a task");
}

#[test]
fn a_failure_in_the_middle_of_long_output_reaches_the_report_and_the_author() {
    let project = Project::new();
    let check = "test -f a.txt || exit 0
        seq -f 'test op_error::case_%g ... ok' 400
        echo \"not ok - adds $((1+1))\"
        seq -f 'test later_%g ... ok' 900
        exit 1";
    project
        .commit("check.sh", check)
        .script("turn = [{ steps = [{ write = 'a.txt', text = '.' }] }]");
    project.plan("tasks.a = { prompt = '.', verify = 'sh check.sh', retries = 1 }");
    project.run(&[]).expect(1);
    project.orchestrate(&["status"]).says("exit status 1\n  | not ok - adds 2");
    assert_contains(&project.prompts("a")[1], "not ok - adds 2");
}

#[test]
fn deny_says_whether_the_task_goes_on() {
    let project = Project::new();
    project.script("turn = [{ steps = [{ write = 'a.txt', text = '.' }] }]");
    project
        .plan("defaults.review = 'user'\ntasks.command.run = 'touch made'\ntasks.a.prompt = '.'");
    project.run(&[]).expect(3);
    project.orchestrate(&["deny", "r", "a", "Again"]).expect(0).says("and goes on");
    project.orchestrate(&["deny", "r", "command", "Again"]).expect(0).says("It has failed");
}

#[test]
fn merge_and_final_checks_are_busy_and_have_a_log() {
    let project = Project::new();
    let held =
        |name| format!("echo in $((1+1)) {name}; until test -e $NOTES/{name}; do sleep 0.05; done");
    project.plan(&format!(
        "tasks.a.run = 'touch a'
        workspace.setup = 'echo set $((1+1)) up'
        merge = {{ verify = '{}', final = '{}' }}
        deliver.on_finish = 'echo sent $((1+1))'",
        held("merge"),
        held("final")
    ));
    let run = project.start(&[]);
    let says =
        |args: &[&str], text| wait_until(text, || project.orchestrate(args).stdout.contains(text));
    says(&["view", "busy"], "landing; see `orchestrate logs r --follow`");
    let mut follower = project.spawn(project.command(BINARY).args(["logs", "--follow"]));
    follower.await_text("in 2 merge");
    project.leave_note("merge");
    says(&["view", "busy"], "the final check");
    says(&["view", "stalled", "--after", "1ms"], "the final check");
    follower.await_text("in 2 final");
    project.leave_note("final");
    run.finish().expect(0);
    follower.finish().expect(0).says("set 2 up");
    project.orchestrate(&["logs", "r", "a"]).says("set 2 up");
    project.orchestrate(&["logs", "r", "--deliver"]).says("sent 2");
    project.orchestrate(&["logs", "r", "--transcript"]).expect(2).says("needs a task");
}

#[test]
fn planning_says_what_it_cost() {
    let project = Project::new();
    let reply = r#"{ say = "```toml\n[tasks.one]\nprompt = 'One.'\n```" }"#;
    project.script(&format!("turn = [{{ steps = [{{ tokens = 900, usd = 0.75 }}, {reply}] }}]"));
    let planned = project.orchestrate(&["plan", "Count", "--agents", "../agents.toml"]);
    planned.expect(0).says("Planning took 900 tokens, for $0.75.");
}

#[test]
fn runs_says_why_each_stopped_what_it_cost_and_whether_it_is_merged() {
    let project = Project::new();
    project.script(
        "turn = [{ steps = [{ write = '{task}', text = '.' }, { tokens = 1, usd = 1.5 }] }]",
    );
    let run = |id: &str, more: &str, code| {
        project.plan(&format!("tasks.{id}.prompt = '.'\n{more}"));
        project.orchestrate(&["run", "../plan.toml", "--id", id]).expect(code);
    };
    run("merged", "", 0);
    run("squashed", "", 0);
    run("split", "tasks.other.run = 'touch other'\ndeliver.branches = 'per-task'", 0);
    run("failed", "tasks.red = { run = 'false', retries = 0 }", 1);
    project.git(&["merge", "--quiet", "orchestrate/merged"]);
    project.git(&["branch", "--delete", "orchestrate/merged"]);
    project.git(&["merge", "--quiet", "--no-edit", "orchestrate-task/split/other"]);
    project.git(&["merge", "--quiet", "--squash", "orchestrate/squashed"]);
    project.git(&["commit", "--quiet", "--message=Squashed"]);

    let runs = json_of(&project, &["runs", "--json"]);
    let merged: Vec<_> = runs.as_array().unwrap().iter().map(|run| &run["merged"]).collect();
    assert_eq!(merged, ["yes", "yes", "partly", "no"]);
    let table = project.orchestrate(&["runs"]).stdout;
    let last: Vec<_> = table.lines().last().unwrap().split_whitespace().collect();
    assert_eq!(last[5..].join(" "), "1/2 $1.50 no 1 task failed");
}

#[test]
fn the_failures_of_a_large_group_come_first_and_are_retried_by_cause() {
    let project = Project::new();
    let script = r#"
        case $1 in
            *7.js) test -e $NOTES/mended || { seq -f 'ok %g' 20; echo "not ok 21 - parses $1"; seq -f 'ok %g' 22 50; exit 1; } ;;
            *00.js) echo "error: $1:$$: no such import"; exit 1 ;;
        esac"#;
    project.commit("migrate.sh", script).plan(
        "[tasks.migrate]
        for_each = { command = 'seq -f src/components/widgets/forms/inputs/generated/file%g.js 300' }
        run = 'sh migrate.sh {{item}}'
        retries = 0",
    );
    let report = project.run(&[]).expect(1).stdout;
    assert!(report.lines().nth(1).unwrap().starts_with("migrate[…/file7.js] "), "{report}");
    assert_contains(&report, "30 tasks failed with the same cause");
    assert_contains(&report, "3 tasks failed with the same cause");
    assert_eq!(report.matches("| not ok 21 - parses").count(), 1, "{report}");

    let command = report.lines().find_map(|line| line.strip_prefix("  retry them: orchestrate"));
    let retry = format!("\"$0\"{}", command.unwrap());
    let retried = project.spawn(project.command("sh").args(["-c", &retry, BINARY])).finish();
    retried.expect(0).says("Fresh attempts for 30 tasks");
    project.leave_note("mended");
    project.orchestrate(&["resume"]).expect(1).says("297 of 300");
    assert_eq!(
        project.task("migrate[src/components/widgets/forms/inputs/generated/file100.js]")["attempts"],
        1
    );
}

#[test]
fn a_cause_names_its_failing_tests() {
    let project = Project::new();
    project.commit(
        "test.sh",
        r#"echo '<testsuite><testcase name="adds"><failure/></testcase></testsuite>' > junit.xml; ! test -f $1"#,
    );
    project.commit(".gitignore", "junit.xml").plan(
        "[tasks.each]
        for_each = ['one', 'two']
        run = 'touch {{item}}'
        verify = 'sh test.sh {{item}}'
        test_report = 'junit.xml'
        retries = 0",
    );
    project
        .run(&[])
        .expect(1)
        .says("2 tasks failed with the same cause")
        .says("failing tests: adds");
}

#[test]
fn after_a_follow_up_the_diff_has_each_file_once_and_the_results_name_the_branch() {
    let (project, daemon) = served("tasks.a.prompt = 'Work.'\ndeliver.branches = 'per-task'");
    project.script(
        "turn = [
            { when = 'More', steps = [{ write = 'both.txt', text = 'second' }] },
            { steps = [{ write = 'both.txt', text = 'first' }, { write = 'early.txt', text = '.' }] },
        ]",
    );
    daemon.start("r", "plan.toml");
    daemon.await_end("r", "done");
    daemon.call("send", json!({"task": "a", "text": "More", "follow_up": true}));
    daemon.await_end("r", "done");

    let patch = project.orchestrate(&["diff", "r", "a"]).expect(0).stdout;
    assert_eq!(patch.matches("diff --git").count(), 2, "{patch}");
    assert!(patch.contains("+second") && !patch.contains("first"), "{patch}");
    let results = daemon.call("results", json!({}));
    let branch = project.task("a")["branch"].clone();
    assert_eq!(results["task_branches"], json!([{"task": "a", "branch": branch}]));
    assert_contains(&results["summary"], branch.as_str().unwrap());
}

#[test]
fn a_request_for_changes_needs_an_author_and_words_and_never_fails_the_task() {
    let (project, daemon) = served(
        "defaults.review = 'user'\ntasks.command.run = 'touch made'\ntasks.a.prompt = 'Work.'",
    );
    project.script(
        "turn = [
            { when = 'Say please', steps = [{ write = 'new.txt', text = 'please' }] },
            { steps = [{ write = 'old.txt', text = 'old' }] },
        ]",
    );
    daemon.start("r", "plan.toml");
    let await_both =
        || daemon.await_result("attention", json!({}), |it| it["items"][1].is_object());
    await_both();
    let request = |task, message: &str| {
        daemon.rpc("request_changes", json!({"task": task, "message": message})).json
    };
    assert_contains(request("command", "Again"), "no author to ask");
    assert_contains(request("a", " "), "say what must change");
    assert_contains(request("a", &"long ".repeat(2000)), "longer than the 8 KiB");
    project.orchestrate(&["deny", "r", "a", " "]).expect(2).says("the message is blank");
    project.orchestrate(&["diff", "r", "a", "--since-review"]).expect(2).says("no request");

    assert_contains(request("a", "Say please"), "goes back to its author");
    await_both();
    let since = project.orchestrate(&["diff", "r", "a", "--since-review"]).expect(0).stdout;
    assert!(since.contains("new.txt") && !since.contains("old.txt"), "{since}");
    project.orchestrate(&["diff", "r", "a"]).says("old.txt");
}

#[test]
fn a_chat_that_is_cut_short_says_so() {
    let project = Project::new();
    for text in ["one", "two", "three"] {
        project.orchestrate(&["chat", "post", text]).expect(0);
    }
    project.orchestrate(&["chat", "history", "--limit", "2"]).says("the last 2 of 3");
}
