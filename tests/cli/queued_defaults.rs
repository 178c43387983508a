//! What a task that is added through the queue takes from the plan's `[defaults]`.

use crate::interruptions::*;
use crate::mail_helpers::*;
use crate::support::*;

/// A project whose run has finished its one task. `own_keys` keep that task from taking `defaults`.
fn finished_run(defaults: &str, own_keys: &str) -> Project {
    let project = Project::new();
    project.agents(
        "pods = 'pair'
        [agents.other]\npreset = 'scripted'\nscript = 'script.toml'\nwritable = 'notes'\npods = 'pair'",
    );
    project.script(WRITE_OWN_FILE);
    project.plan(&format!("[defaults]\n{defaults}\n[tasks.a]\nrun = 'touch a.txt'\n{own_keys}"));
    project.run(&[]).expect(0);
    project
}

#[test]
fn the_agents_of_its_pod_race() {
    let project = finished_run("race = true", "");
    project.typed("queue add Work --agent pair").expect(0);
    let output = project.typed("resume --json").expect(0);
    assert_eq!(output.events("race_won").len(), 1, "{}", output.text());
    assert_eq!(project.landed_tasks(), ["a", "q1"]);
    assert_eq!(column(&project.reply("queue list --all")["items"], "state"), ["done"]);
}

#[test]
fn it_must_write_the_outputs() {
    let project = finished_run("outputs = 'report.txt'\nretries = 0", "outputs = []");
    project.typed("queue add Work --agent scripted").expect(0);
    project.typed("resume").expect(1);
    assert_contains(&project.task("q1")["error"], "report.txt");
}

#[test]
fn it_waits_for_the_signals() {
    let project = finished_run("wait_for = 'ready'", "wait_for = []");
    project.typed("queue add Work --agent scripted").expect(0);
    project.typed("resume").expect(3);
    project.typed("signal r ready").expect(0);
    project.typed("resume").expect(0);
    assert_eq!(project.landed_tasks(), ["a", "q1"]);
}

#[test]
fn it_has_the_needs_unless_the_item_has_its_own() {
    let project = finished_run("needs = 'a'", "");
    project.typed("queue add Work --agent scripted").expect(0);
    project.typed("resume").expect(0);
    project.typed("queue add More --agent scripted --needs q1").expect(0);
    project.typed("resume").expect(0);
    assert_eq!(project.task("q1")["needs"], serde_json::json!(["a"]));
    assert_eq!(project.task("q2")["needs"], serde_json::json!(["q1"]));
}

#[test]
fn it_lacks_only_the_values_that_mention_an_item() {
    let defaults = "title = 'Do {{item}}'
        verify = ['test -f {{item}}', 'echo for-all']";
    let project = finished_run(defaults, "for_each = ['x']\nverify = []");
    project.typed("queue add Work --agent scripted").expect(0);
    project.typed("resume").expect(0);
    let prompt = &project.prompts("q1")[0];
    assert!(prompt.contains("echo for-all") && !prompt.contains("{{item}}"), "{prompt}");
}

#[test]
fn a_default_that_cannot_be_filled_in_is_refused_though_no_task_of_the_plan_takes_it() {
    let project = Project::new();
    let plan = "vars.n = 'a b'\ndefaults.verify = 'echo $(( {{vars.n}} ))'\ntasks.a.run = 'true'\n";
    project.plan(&format!("{plan}tasks.a.verify = 'true'"));
    project.typed("check ../plan.toml").expect(2).says("plan.toml:2:");

    let output = project.plan(plan).typed("check ../plan.toml").expect(2);
    assert_eq!(output.stderr.matches("error:").count(), 1, "{}", output.stderr);
}

#[test]
fn in_a_shared_folder_it_is_refused_if_a_default_needs_git() {
    let project = finished_run("race = true", "[workspace]\nmode = 'shared'");
    project.typed("queue add Work --agent pair").says("`race` in [defaults] needs git");
}
