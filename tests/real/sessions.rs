//! Ordinary turns: processes, models and spend.

use crate::rig::*;
use crate::support::*;

on_each_wrapper![
    one_process_serves_task_after_task,
    an_ordinary_turn_leaves_its_session_open_for_feedback,
    the_model_is_the_one_that_was_asked_for,
    an_unknown_model_is_refused_before_any_prompt,
    spend_is_counted_once,
    no_model_is_paid_to_name_a_session,
];

fn one_process_serves_task_after_task(agent: &str) {
    let rig = Rig::new();
    rig.plan(&format!(
        "defaults.agent = '{agent}'
        tasks.a = {{ prompt = '@model run echo a > a.txt' }}
        tasks.b = {{ prompt = '@model run cp a.txt b.txt', needs = 'a' }}"
    ));
    rig.run(&[]).expect(0);
    assert_eq!(rig.landed("b.txt"), "a");
    assert_eq!(["a", "b"].map(|task| rig.calls(task, "initialize").len()), [1, 0]);
    rig.assert_one_session("b", 1);
    assert!(!rig.model_requests().pop().unwrap().to_string().contains("# Task: a"));
}

fn no_model_is_paid_to_name_a_session(agent: &str) {
    let rig = Rig::new();
    // A wrapper names a session in the background, while the command sleeps.
    rig.one_task(agent, "@model run sleep 1 && echo a > a.txt", "");
    rig.run(&[]).expect(0);
    assert_eq!(rig.model_requests().len(), 2, "one for the command, and one for the reply");
    let frames = rig.frames("t", "in");
    let title = frames.iter().rev().find_map(|frame| {
        frame["params"]["update"]["title"]
            .as_str()
            .filter(|_| frame["params"]["update"]["sessionUpdate"] == "session_info_update")
    });
    assert_eq!(title, Some("orchestrate r: t"));
}

fn an_ordinary_turn_leaves_its_session_open_for_feedback(agent: &str) {
    assert_feedback_needs_no_restore(&Rig::new(), agent);
}

/// With its newer models, Codex starts a lasting process at the first tool call.
#[test]
fn codexs_own_helper_is_not_taken_for_a_leftover() {
    assert_feedback_needs_no_restore(
        Rig::new().agents("agents.codex.model = 'gpt-6-sol'"),
        "codex",
    );
}

fn assert_feedback_needs_no_restore(rig: &Rig, agent: &str) {
    let verify = format!("verify = '{}'", check_that_asks_for("mended.txt"));
    rig.one_task(agent, "@model write a.txt a\n@model run cat a.txt", &verify);
    rig.run(&[]).expect(0);
    rig.assert_one_session("t", 2);
    assert_eq!(rig.calls("t", "session/resume").len(), 0);
}

fn the_model_is_the_one_that_was_asked_for(agent: &str) {
    let model = if agent == "claude" { "haiku" } else { "gpt-6-sol" };
    let rig = Rig::new();
    rig.agents(&format!("agents.{agent}.model = '{model}'"));
    rig.one_task(agent, "@model write a.txt a", "").run(&[]).expect(0);
    let requests = rig.model_requests();
    assert_eq!(requests.len(), 2);
    requests.iter().for_each(|request| assert_contains(&request["model"], model));
}

fn an_unknown_model_is_refused_before_any_prompt(agent: &str) {
    let rig = Rig::new();
    rig.agents(&format!("agents.{agent}.model = 'nonesuch'"));
    let output = rig.one_task(agent, "Work.", "").run(&[]).says("no model `nonesuch`");
    assert!(!output.status.success());
    assert_eq!(rig.prompts("t").len(), 0);
}

/// Tokens come for each turn, and Claude's cost as a total for the session.
fn spend_is_counted_once(agent: &str) {
    let rig = Rig::new();
    let verify = format!("verify = '{}'", check_that_asks_for("mended.txt"));
    rig.one_task(agent, "@model write a.txt a", &verify).run(&[]).expect(0);
    let task = rig.task("t");
    assert_eq!(rig.model_requests().len(), 4);
    assert_eq!(task["tokens"], 4 * TOKENS_PER_REPLY);
    assert_eq!(task["cost_usd"].is_null(), agent == "codex");
    rig.assert_cost_is_the_sessions_total("t");
}
