//! A task that has failed, blocked or been cancelled goes on, and so does what was skipped for it.

use serde_json::json;

use crate::api::served;
use crate::support::*;

const FLAKY: &str = "
    [tasks]
    flaky = { run = 'test -e $NOTES/mended', retries = 0 }
    next = { run = 'touch next.txt', needs = 'flaky' }
    last = { run = 'touch last.txt', needs = 'next' }
";

#[test]
fn a_failed_task_is_retried_while_the_rest_of_its_run_waits() {
    let (project, daemon) = served(&format!("{FLAKY}gate = {{ run = 'true', approve = true }}"));
    daemon.start("r", "plan.toml");
    wait_until("the skip", || project.task("last")["status"] == "skipped");
    project.orchestrate(&["status"]).says("orchestrate retry r");
    project.orchestrate(&["retry", "r", "gate"]).expect(2).says("is not failed");
    project.orchestrate(&["retry", "r", "last"]).expect(2).says("it needs `next`");

    project.leave_note("mended");
    assert_eq!(daemon.call("retry", json!({"task": "flaky"}))["status"], "running");
    wait_until("the last task", || project.task("last")["status"] == "done");
    daemon.call("approve", json!({"task": "gate"}));
    daemon.await_end("r", "done");
    project.orchestrate(&["retry"]).expect(2).says("no task is failed");
}

#[test]
fn one_task_of_an_ended_run_is_retried_and_the_other_stays_failed() {
    let project = Project::new();
    project.plan(&format!("{FLAKY}other = {{ run = 'test -e $NOTES/mended', retries = 0 }}"));
    project.run(&[]).expect(1);
    project.leave_note("mended");
    project.orchestrate(&["retry", "r", "flaky"]).expect(0).says("orchestrate resume r");
    project.orchestrate(&["resume"]).expect(1);
    assert_eq!(project.landed_files(), ["README.md", "last.txt", "next.txt"]);
    assert_eq!(project.task("other")["status"], "failed");
}

#[test]
fn a_group_is_retried_with_its_failed_items() {
    let (project, daemon) = served(
        "[tasks]
        gate = { run = 'true', approve = true }
        each = { for_each = ['a', 'b'], retries = 0, run = 'test {{item}} = a -o -e $NOTES/mended' }
        after = { run = 'touch after.txt', needs = 'each' }",
    );
    daemon.start("r", "plan.toml");
    wait_until("the skip", || project.task("after")["status"] == "skipped");
    project.leave_note("mended");
    daemon.call("retry", json!({"task": "each"}));
    daemon.call("approve", json!({"task": "gate"}));
    daemon.await_end("r", "done");
    assert_eq!(project.task("each[a]")["attempts"], 1);
}

#[test]
fn a_failed_task_that_lands_after_a_follow_up_releases_what_was_skipped() {
    let (project, daemon) = served(
        "[tasks]
        a = { prompt = 'Work.', verify = 'test -e $NOTES/mended', retries = 0 }
        b = { run = 'touch b.txt', needs = 'a' }
        gate = { run = 'true', approve = true }",
    );
    daemon.start("r", "plan.toml");
    wait_until("the skip", || project.task("b")["status"] == "skipped");
    project.leave_note("mended");
    daemon.call("send", json!({"task": "a", "text": "Again.", "follow_up": true}));
    daemon.call("approve", json!({"task": "gate"}));
    daemon.await_end("r", "done");
    assert_eq!(project.landed_files(), ["README.md", "a.txt", "b.txt"]);
}
