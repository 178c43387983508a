//! What a person is told when a run goes on: that its plan or base has changed, or that a budget will stop it.

use serde_json::json;

use crate::api::served;
use crate::support::*;

const RED: &str = "[tasks.a]\nprompt = 'Work.'\nretries = 0\nverify = 'test -f {{vars.file}}'\n";
const SPENDS: &str =
    "turn = [{ steps = [{ write = '{task}.txt', text = '.' }, { tokens = 100, usd = 2.0 }] }]";

#[test]
fn retry_and_resume_say_that_the_plan_or_the_base_has_changed() {
    let project = Project::new();
    project.script(SPENDS).plan(&format!("{RED}[vars]\nfile = 'missing'")).run(&[]).expect(1);
    let unchanged = project.orchestrate(&["resume", "--retry"]).expect(1).text();
    assert!(!unchanged.contains("has changed") && !unchanged.contains("new commits"));

    project.plan(&format!("{RED}[vars]\nfile = 'a.txt'")).commit("check.sh", "true");
    for (command, code) in [("retry", 0), ("resume", 1)] {
        project
            .orchestrate(&[command])
            .expect(code)
            .says("the plan file has changed")
            .says("plan.toml --id r")
            .says("main has new commits");
    }
    project.plan("tasks = 1").orchestrate(&["retry"]).expect(0).says("orchestrate check");
}

#[test]
fn a_run_that_starts_over_names_the_unfinished_one() {
    let project = Project::new();
    project.plan("tasks.a = { run = 'false', retries = 0 }");
    project.orchestrate(&["run", "../plan.toml"]).expect(1);
    project.commit("more.txt", "more");
    let again = project.orchestrate(&["run", "../plan.toml"]).expect(1);
    again.says("starting over").says("plan.toml --id plan-1");

    project.plan("tasks.a = { run = 'true', approve = true }");
    project.orchestrate(&["run", "../plan.toml"]).expect(3);
    project.orchestrate(&["cancel"]).expect(0);
    let after_cancel = project.orchestrate(&["run", "../plan.toml"]).expect(3);
    after_cancel.says("the last run was cancelled").says("plan.toml --id plan-2");
}

#[test]
fn a_live_run_takes_its_edited_plan_and_keeps_its_flags() {
    let gate = "[tasks.gate]\nrun = 'touch {{vars.file}}'\napprove = true\n";
    let (project, daemon) = served(&format!("{RED}{gate}"));
    daemon.call("run_start", json!({"id": "r", "plan": "plan.toml", "vars": {"file": "flag"}}));
    wait_until("the failure", || project.task("a")["status"] == "failed");
    assert_eq!(daemon.call("resume_check", json!({}))["plan"], "same");
    assert_contains(daemon.rpc("run_reload", json!({})).json, "with that plan already");

    project.write("plan.toml", "[tasks.a]\npromt = 'Work.'");
    assert_contains(daemon.rpc("run_reload", json!({})).json, "promt");
    assert_eq!(project.status()["status"], "running");

    project.commit("plan.toml", &format!("{}{gate}", RED.replace("{{vars.file}}", "a.txt")));
    let check = daemon.call("resume_check", json!({}));
    assert_eq!((&check["plan"], &check["moved_base"]), (&json!("edited"), &json!(null)));
    daemon.call("run_reload", json!({}));
    daemon.call("approve", json!({"task": "gate"}));
    daemon.await_end("r", "done");
    assert_eq!(project.landed_files(), ["README.md", "a.txt", "flag"]);
}

#[test]
fn going_on_with_a_spent_budget_gives_the_reason_and_the_key() {
    let plan = |usd| {
        format!(
            "tasks.a.prompt = '.'\ntasks.b = {{ prompt = '.', needs = 'a' }}\nbudget.usd = {usd}"
        )
    };
    let (project, daemon) = served(&plan(2));
    project.script(SPENDS);
    daemon.start("r", "plan.toml");
    daemon.await_end("r", "paused");
    project.orchestrate(&["status"]).says("Budget: $2.00 of $2.00").says("and $2.00 for 1 task");

    let warnings = &daemon.call("run_resume", json!({}))["warnings"];
    assert_contains(warnings, "$2 of $2; raise `usd` under [budget]");
    daemon.await_end("r", "paused");

    project.write("plan.toml", &plan(9));
    let check = daemon.await_result("resume_check", json!({}), |it| it["plan"] == "same");
    assert_eq!(check["used_up_budget"], json!(null));
}

#[test]
fn a_retry_of_a_task_that_is_over_its_own_budget_says_so() {
    let project = Project::new();
    project.plan("tasks.a = { prompt = '.', verify = 'false', budget.usd = 1 }").script(SPENDS);
    project.run(&[]).expect(1);
    project.orchestrate(&["retry", "r", "a"]).expect(0).says("a will fail again at once");
}

#[test]
fn an_item_that_is_added_to_a_cancelled_run_is_all_that_runs() {
    let (project, daemon) = served("tasks.gate = { run = 'true', approve = true }");
    daemon.start("r", "plan.toml");
    daemon.call("cancel", json!({}));
    daemon.call("queue_add", json!({"text": "More.", "agent": "scripted"}));
    wait_until("the item", || project.task("q1")["status"] == "done");
    assert_eq!(project.task("gate")["status"], "cancelled");
    daemon.await_end("r", "failed");
}
