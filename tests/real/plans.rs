//! Whole plans.

use std::fs;

use crate::rig::*;
use crate::support::*;

#[test]
fn a_diamond_runs_on_both_wrappers_at_once() {
    let rig = Rig::new();
    rig.agents("[permissions]\ndeny = 'execute:touch *'");
    // Neither side can end before the other has begun.
    rig.plan(&format!(
        r#"
        [tasks.top]
        agent = "claude"
        prompt = "@model write top.txt top\\n\n@model say Summary: laid the top"
        verify = "test -f top.txt"

        [tasks.left]
        agent = "claude"
        needs = "top"
        prompt = """
        @model signal left
        @model await right
        @model run touch denied-left.txt
        @model run cp top.txt left.txt"""
        verify = "{}"

        [tasks.right]
        agent = "codex"
        needs = "top"
        prompt = """
        @model signal right
        @model await left
        @model escalate touch denied-right.txt
        @model write new/right.txt right"""
        verify = "test -f new/right.txt"

        [tasks.bottom]
        agent = "codex"
        needs = ["left", "right"]
        prompt = "@model run cat left.txt mended.txt new/right.txt > bottom.txt"
        verify = "test -s bottom.txt"
        "#,
        check_that_asks_for("mended.txt")
    ));
    rig.write("README.md", "Stashed\n").git(&["stash"]);
    rig.write("README.md", "Staged\n").git(&["add", "README.md"]);
    rig.write("README.md", "Edited\n").write("untracked.txt", "Mine\n");
    let before = checkout(&rig);

    let output = rig.run(&[]).expect(0);

    let mut denied = denials(&output);
    denied.sort();
    assert_eq!(denied, ["left: touch denied-left.txt", "right: touch denied-right.txt"]);

    let attempts = ["top", "left", "right", "bottom"].map(|id| rig.task(id)["attempts"].clone());
    assert_eq!(attempts, [1, 2, 1, 1]);
    rig.assert_one_session("left", 2);

    let files = ["README.md", "bottom.txt", "left.txt", "mended.txt", "new/right.txt", "top.txt"];
    assert_eq!(rig.landed_files(), files);
    assert_eq!(rig.landed("bottom.txt"), "top\nA project\nright");
    let mut commits = rig.landed_tasks();
    commits[1..3].sort();
    assert_eq!(commits, ["top", "left", "right", "bottom"]);

    assert_eq!(handoffs(&rig, "left"), ["top"]);
    assert_eq!(handoffs(&rig, "right"), ["top"]);
    assert_eq!(handoffs(&rig, "bottom"), ["left", "right"]);
    assert_contains(&rig.prompts("right")[0], "laid the top");

    assert_eq!(checkout(&rig), before);
}

#[test]
fn the_demo_gives_its_plan_to_claude() {
    let rig = Rig::new();
    // The demo's prompts hold no directives, so the model only ever says that it is done.
    let output = rig.launch(&["demo", "../demo", "--agent", "claude", "--json"]).finish().expect(1);
    assert_eq!(output.events("task_started")[0]["agent"], "claude");
    assert_eq!(output.events("turn_ended")[0]["reply"], "Done.");
    assert_eq!(output.events("task_failed")[0]["failure"]["kind"], "check");
    assert_contains(&rig.model_requests()[0], "Design the users table");
    assert!(!output.text().contains("calls no model"));
    assert_eq!(rig.processes(), []);
}

fn handoffs(rig: &Rig, task: &str) -> Vec<String> {
    let mail = rig.inbox(task).into_iter().filter(|message| message["type"] == "handoff");
    let mut senders: Vec<_> = mail.map(|it| it["from"].as_str().unwrap().to_owned()).collect();
    senders.sort();
    senders
}

/// The user's files, index, `HEAD`, stash and config.
fn checkout(rig: &Rig) -> Vec<String> {
    let views = [
        "status --porcelain=v2 --branch --untracked-files=all",
        "diff",
        "rev-parse stash",
        "config --local --list",
    ];
    let views = views.map(|view| rig.git(&view.split(' ').collect::<Vec<_>>()));
    views.into_iter().chain(fs::read_to_string(rig.repo.join("untracked.txt"))).collect()
}
