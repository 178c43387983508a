//! What a run shows and leaves behind, and the commands that read, cancel and clean it.

use std::fs;

use serde_json::{Value, json};

use crate::pty::Pty;
use crate::support::*;

const SCRIPT: &str = "turn = [
  { task = 'slow', when = 'begun earlier', steps = [{ say = 'Finished.' }] },
  { task = 'slow', steps = [{ shell = 'touch partial \"$NOTES/slow\"' }, { sleep = 600 }] },
  { task = 'stuck', steps = [{ shell = 'touch stuck' }, { say = 'BLOCKED: Which one?' }] },
  { steps = [{ shell = 'touch {task}' }, { tokens = 720, usd = 0.25 }, { say = 'Made {task}.' }] },
]";

const AWAIT_GO: &str = r#"until [ -e "$NOTES/go" ]; do sleep 0.05; done"#;

fn project_with(tasks: &str) -> Project {
    let project = Project::new();
    project.script(SCRIPT).plan(&format!("defaults.prompt = 'Make it.'\n[tasks]\n{tasks}"));
    project
}

fn run_file(project: &Project, name: &str) -> String {
    fs::read_to_string(project.repo.join(".orchestrate/runs/r").join(name)).unwrap()
}

fn state_file(project: &Project) -> Value {
    serde_json::from_str(&run_file(project, "state.json")).unwrap()
}

fn states(project: &Project) -> Vec<Value> {
    project.status()["tasks"].as_array().unwrap().iter().map(|it| it["status"].clone()).collect()
}

/// The command that the report prints after `label`.
fn advice<'a>(report: &'a str, label: &str) -> &'a str {
    let command = report.lines().find_map(|line| line.trim().strip_prefix(label));
    command.unwrap_or_else(|| panic!("no {label} in:\n{report}")).trim()
}

fn follow_advice(project: &Project, report: &str, label: &str) -> Output {
    let words: Vec<_> = advice(report, label).split(' ').collect();
    let program = if words[0] == "orchestrate" { BINARY } else { words[0] };
    project.spawn(project.command(program).args(&words[1..])).finish()
}

#[test]
fn each_edge_has_one_handoff_and_each_task_an_assignment_and_a_report() {
    let project = project_with(
        "a.outputs = 'a'\nb.needs = 'a'\nc.needs = 'a'\nd = { needs = ['b', 'c'], verify = 'false' }",
    );
    project.run(&[]).expect(1);
    let marks: Value = serde_json::from_str(&run_file(&project, "inbox/.state.json")).unwrap();
    for (task, needs) in [("a", &[][..]), ("b", &["a"]), ("c", &["a"]), ("d", &["b", "c"])] {
        let inbox = project.inbox(task);
        let senders = |kind: &str| {
            let messages = inbox.iter().filter(|message| message["type"] == kind);
            let mut senders: Vec<_> = messages.map(|it| it["from"].as_str().unwrap()).collect();
            senders.sort();
            senders
        };
        assert_eq!(senders("handoff"), needs);
        assert_eq!(senders("task_assign"), ["orchestrator"]);
        inbox.iter().for_each(|it| assert_contains(&marks["read"][task], &it["id"].to_string()));
    }
    let reports = project.inbox("orchestrator");
    assert!(reports.len() == 4 && reports.iter().all(|report| report["type"] == "task_report"));
    assert_contains(&reports[3]["subject"], "failed");

    let handoff = &project.inbox("b")[0];
    let fixed = ["from", "to", "priority", "task_id", "artifacts"].map(|key| &handoff[key]);
    assert_eq!(json!(fixed), json!(["a", "b", "P1", "r", ["a"]]));
    assert_contains(&handoff["body"], "Made a.");
    let shape = |key: &str| handoff[key].as_str().unwrap().replace(char::is_numeric, "0");
    assert_eq!(shape("created_at"), "0000-00-00T00:00:00+00:00");
    assert!(shape("id").starts_with("msg_00000000_000000_") && shape("id").len() == 26);

    let manifest = run_file(&project, "manifest.yaml");
    let members = manifest.lines().filter_map(|line| line.trim().strip_prefix("- "));
    let members: Vec<_> = members.map(|member| member.trim_matches('"')).collect();
    assert_eq!(members, ["orchestrator", "user", "a", "b", "c", "d"]);
    assert_eq!(project.git(&["status", "--porcelain"]), "");
}

#[test]
fn status_and_the_state_file_give_the_same_documented_fields() {
    let project = project_with("a = { title = 'Add the file', verify = 'test -e a' }");
    project.run(&[]).expect(0);
    let (status, task) = (project.status(), project.task("a"));
    let run = ["id", "status", "branch"].map(|key| &status[key]);
    assert_eq!(json!(run), json!(["r", "done", "orchestrate/r"]));
    let expected = json!({"status": "done", "agent": "scripted", "attempts": 1, "error": null,
        "commit": project.git(&["rev-parse", "orchestrate/r"]),
        "ref": "refs/orchestrate/_work/r/a/1", "tokens": 720, "cost_usd": 0.25});
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(task.get(key), Some(value), "{key}");
    }
    assert_eq!(state_file(&project), status);

    let message = project.git(&["log", "-1", "--format=%B", "orchestrate/r"]);
    assert!(message.starts_with("Add the file\n\n"), "{message}");
    for part in ["Made a.", "test -e a", "\nOrchestrate-Run: r", "\nOrchestrate-Spec: "] {
        assert_contains(&message, part);
    }
}

#[test]
fn json_output_is_only_events_in_order() {
    let project = project_with("a = {}\nb = { needs = 'a', run = 'echo chatter' }");
    let events = json_lines(&project.run(&["--json"]).expect(0).stdout);
    for (position, event) in events.iter().enumerate() {
        assert_eq!(event["seq"], events[0]["seq"].as_u64().unwrap() + position as u64);
        event["at"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
        assert!(!event["type"].as_str().unwrap().starts_with("task_") || event["task"].is_string());
    }
    let at = |kind, task| events.iter().position(|it| it["type"] == kind && it["task"] == task);
    assert!(at("task_landed", "a").unwrap() < at("task_started", "b").unwrap());
    let last = events.last().unwrap();
    assert_eq!(json!([last["type"], last["status"]]), json!(["run_finished", "done"]));

    let again = project.run(&["--json"]).expect(0);
    assert!(json_lines(&again.stdout)[0]["seq"].as_u64() > last["seq"].as_u64());
    assert!(again.events("task_started").is_empty());
}

#[test]
fn the_report_explains_each_task_and_its_commands_work() {
    let project = project_with(
        r#"good.verify = 'true'
        blind = {}
        bad = { verify = 'echo the $((6 * 7)) reasons; test -e "$NOTES/go"', retries = 1 }"#,
    );
    let output = project.run(&[]).expect(1);
    assert!(!output.text().contains(['\x1b', '\r']));
    assert_contains(&output.stderr, "unchecked");
    let report = output.stdout;
    let cells = |task| advice(&report, task).split_whitespace().collect::<Vec<_>>();
    assert_eq!(cells("bad ")[..3], ["failed", "scripted", "2"]);
    assert!(cells("bad ").ends_with(&["1440", "$0.50"]) && cells("all ").ends_with(&["$1.00"]));
    assert!(cells("blind ").contains(&"unchecked") && !cells("good ").contains(&"unchecked"));
    assert_contains(&report, "the 42 reasons");
    let log = fs::read_to_string(project.repo.join(advice(&report, "log:"))).unwrap();
    assert_contains(log, "the 42 reasons");
    assert_eq!(project.orchestrate(&["status"]).expect(0).stdout, report);

    follow_advice(&project, &report, "inspect:").expect(0).says("Made good.");
    project.leave_note("go");
    project.orchestrate(&["resume"]).expect(1);
    follow_advice(&project, &report, "retry:").expect(0);
    follow_advice(&project, &report, "merge:").expect(0);
    assert!(project.repo.join("bad").exists());
}

#[test]
fn a_terminal_shows_each_running_task_s_agent_and_action() {
    let project = project_with("api = {}");
    project.agents("[permissions]\nallow = 'execute'").script(&format!(
        "[[turn]]\nsteps = [{{ run = '{AWAIT_GO}' }}, {{ shell = 'touch api' }}]"
    ));
    let mut pty = Pty::start(&project);
    pty.await_text("execute until", 1);
    let screen = pty.screen();
    let line = screen.split(['\r', '\n']).find(|line| line.contains("execute until")).unwrap();
    assert_contains(line, "api (scripted)");
    assert_eq!(project.status()["status"], "running");
    wait_until("state.json", || state_file(&project)["tasks"][0]["status"] == "running");
    project.leave_note("go");
    assert_contains(pty.finish(0), "git merge orchestrate/r");
}

#[test]
fn a_reader_that_goes_away_does_not_stop_the_run() {
    let project = project_with("a = {}");
    let line = "\"$0\" run ../plan.toml --id r --json 2>&1 | true";
    project.spawn(project.command("sh").args(["-c", line, BINARY])).finish();
    assert_eq!(project.status()["status"], "done");
}

#[test]
fn cancelling_a_live_run_keeps_its_work_and_it_can_go_on() {
    let project = project_with("slow = {}\nafter.needs = 'slow'");
    let run = project.start(&[]);
    project.await_note("slow");
    project.orchestrate(&["clean", "--force"]).says("running");
    project.orchestrate(&["cancel"]).expect(0).says("cancelled");
    let report = run.finish().expect(1).stdout;
    assert_eq!(project.status()["status"], "cancelled");
    assert_eq!(states(&project), ["cancelled", "cancelled"]);
    assert_eq!(project.calls("slow", "session/cancel").len(), 1);
    project.git(&["show", "refs/orchestrate/_work/r/slow/1:partial"]);
    assert_eq!(project.processes(), []);

    follow_advice(&project, &report, "continue:").expect(0);
    assert_eq!(project.landed_files(), ["README.md", "after", "partial"]);
}

#[test]
fn cancelling_a_task_lets_the_others_finish() {
    let project = project_with(&format!(
        "slow = {{}}\nafter.needs = 'slow'\nfree.run = '{AWAIT_GO}; touch free'\nlater.needs = 'free'"
    ));
    let run = project.start(&[]);
    project.await_note("slow");
    project.orchestrate(&["cancel", "r", "sloow"]).expect(2).says("sloow");
    for task in ["later", "slow"] {
        project.orchestrate(&["cancel", "r", task]).expect(0);
    }
    project.leave_note("go");
    run.finish().expect(1);
    assert_eq!(states(&project), ["cancelled", "skipped", "done", "cancelled"]);
    project.git(&["show", "refs/orchestrate/_work/r/slow/1:partial"]);
    assert_eq!(project.landed_tasks(), ["free"]);
}

#[test]
fn a_paused_run_and_its_tasks_can_be_cancelled() {
    let project = project_with("stuck = {}\nb.needs = 'stuck'\nc.needs = 'stuck'\nfree = {}");
    project.run(&[]).expect(3);
    project.orchestrate(&["cancel", "r", "free"]).expect(2).says("already ended");
    project.orchestrate(&["cancel", "r", "b"]).expect(0);
    assert_eq!(project.status()["status"], "paused");
    assert_eq!(states(&project), ["blocked", "cancelled", "pending", "done"]);
    for _ in 0..2 {
        project.orchestrate(&["cancel", "r"]).expect(0).says("cancelled");
    }
    assert_eq!(state_file(&project)["status"], "cancelled");
    assert_eq!(project.landed_tasks(), ["free"]);
    project.git(&["show", "refs/orchestrate/_work/r/stuck/1:stuck"]);
}

#[test]
fn a_blocked_task_can_be_given_up_by_cancelling_it() {
    let project = project_with("stuck = {}\nafter.needs = 'stuck'");
    project.run(&[]).expect(3);
    project.orchestrate(&["cancel", "r", "stuck"]).expect(0);
    project.orchestrate(&["resume"]).expect(1);
    assert_eq!(states(&project), ["cancelled", "skipped"]);
}

#[test]
fn runs_are_named_listed_and_continued_while_unfinished() {
    let project = project_with("a.run = 'test -e \"$NOTES/go\"'");
    assert_eq!(project.orchestrate(&["runs", "--json"]).expect(0).stdout.trim(), "[]");
    for command in ["status", "resume", "cancel"] {
        project.orchestrate(&[command]).expect(2).says("no runs");
    }
    let run = |flags: &[&str]| project.orchestrate(&[&["run", "../plan.toml"], flags].concat());
    run(&[]).expect(1).says("plan-1");
    run(&["--new"]).expect(1).says("plan-2");
    project.leave_note("go");
    run(&[]).expect(0).says("continuing").says("plan-2");
    run(&[]).expect(0).says("plan-3");

    let runs = json_lines(&project.orchestrate(&["runs", "--json"]).expect(0).stdout).remove(0);
    let runs: Vec<_> =
        runs.as_array().unwrap().iter().map(|it| [&it["id"], &it["status"]]).collect();
    assert_eq!(runs, [["plan-1", "failed"], ["plan-2", "done"], ["plan-3", "done"]]);
    project.orchestrate(&["runs"]).expect(0).says("plan-1").says("failed");
    project.orchestrate(&["status"]).expect(0).says("plan-3");
    project.orchestrate(&["status", "plan-9"]).expect(2).says("plan-1");
    project.orchestrate(&["cancel", "plan-3"]).expect(2).says("already ended");
}

#[test]
fn logs_show_a_task_s_story_and_follow_it_to_its_end() {
    let project = project_with(&format!(
        "a.verify = 'touch \"$NOTES/checking\"; echo $((1 + 1))nd line; {AWAIT_GO}; echo $((2 + 1))rd line'"
    ));
    let run = project.start(&[]);
    project.await_note("checking");
    let mut follower = project.spawn(project.command(BINARY).args(["logs", "r", "-f", "a"]));
    follower.await_text("2nd line");
    project.leave_note("go");
    let followed = follower.finish().expect(0).says("Make it.").says("Made a.").says("3rd line");
    run.finish().expect(0);
    assert_eq!(project.orchestrate(&["logs", "r", "a", "-f"]).expect(0).stdout, followed.stdout);
    project.orchestrate(&["logs", "r", "b"]).expect(2).says("no task `b`");
}

#[test]
fn clean_removes_only_what_is_ours_and_unlanded_work_only_by_force() {
    let project = project_with("a = {}");
    project.orchestrate(&["run", "../plan.toml", "--id", "r2"]).expect(0);
    project.plan("tasks.a = { prompt = 'p', verify = 'false', retries = 0 }").run(&[]).expect(1);
    project.git(&["worktree", "add", "--quiet", "--detach", "../mine"]);
    let refs = || project.git(&["for-each-ref", "--format=%(refname)"]);

    project.git(&["merge", "--quiet", "orchestrate/r2"]);
    project.orchestrate(&["clean"]).expect(0).says("removed r2").says("kept r").says("--force");
    assert!(refs().contains("_work/r/a/1") && !refs().contains("_work/r2"), "{}", refs());
    assert_eq!(project.status()["status"], "failed");
    project.orchestrate(&["clean", "r", "--force"]).expect(0);
    assert_eq!(refs(), "refs/heads/main\nrefs/heads/orchestrate/r\nrefs/heads/orchestrate/r2");
    assert_eq!(project.git(&["worktree", "list"]).lines().count(), 2);
    assert!(!project.repo.join(".orchestrate/runs/r").exists());
    project.orchestrate(&["clean"]).expect(0).says("nothing");
    project.orchestrate(&["clean", "r"]).expect(2);
}
