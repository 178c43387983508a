//! Errors from the model's API, which each wrapper reports in its own way.

use crate::rig::*;
use crate::support::*;

on_each_wrapper![
    a_429_moves_the_task_and_its_work_to_the_other_agent,
    a_5xx_is_no_success,
    a_401_pauses_with_a_login_hint,
];

fn a_429_moves_the_task_and_its_work_to_the_other_agent(agent: &str) {
    let other = if agent == "claude" { "codex" } else { "claude" };
    let rig = Rig::new();
    rig.agents(&format!(
        r#"
        agents.{agent}.instructions = "@model write begun.txt begun\n@model error 429"
        agents.{other}.instructions = "@model run cp begun.txt ended.txt"
        "#
    ));
    rig.plan(&format!(
        "[tasks.t]\nagent = ['{agent}', '{other}']\nprompt = 'Work.'\nretries = 0\noutputs = 'ended.txt'"
    ));
    let output = rig.run(&[]).expect(0);
    assert_eq!(output.events("task_interrupted")[0]["failure"]["kind"], "quota");
    assert_eq!(rig.task("t")["agent"], other);
    assert_eq!(rig.task("t")["attempts"], 1);
    assert_eq!(rig.landed("ended.txt"), "begun");
}

/// Even though the work so far would pass, and Codex ends such a turn like any other.
fn a_5xx_is_no_success(agent: &str) {
    let rig = Rig::new();
    rig.one_task(agent, "@model write a.txt a\n@model error 500", "outputs = 'a.txt'");
    let output = rig.run(&["--wait-quota", "0s"]).expect(3);
    assert_eq!(output.events("task_interrupted")[0]["failure"]["kind"], "overload");
    assert_eq!(rig.landed_files(), ["README.md"]);
    let saved = format!("{}:a.txt", rig.task("t")["ref"].as_str().unwrap());
    assert_eq!(rig.git(&["show", &saved]), "a");
}

fn a_401_pauses_with_a_login_hint(agent: &str) {
    let rig = Rig::new();
    rig.one_task(agent, "@model error 401", "");
    let output = rig.run(&[]).expect(3);
    let hint = if agent == "claude" { "claude /login" } else { "codex login" };
    assert_contains(&output.events("run_finished")[0]["reason"], hint);
    assert_eq!(rig.status()["status"], "paused");
    assert_eq!(rig.prompts("t").len(), 1);
}
