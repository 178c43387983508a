//! Kills and interruptions, and what a turn leaves running.

use rustix::process::Signal;

use crate::rig::*;
use crate::support::*;

on_each_wrapper![
    a_session_is_restored_after_kill_9,
    a_session_is_restored_after_ctrl_c,
    nothing_is_left_when_we_are_killed_during_a_command,
    a_nohup_command_ends_with_its_turn,
    a_command_that_the_model_does_not_wait_for_ends_with_its_turn,
];

/// Leaves a process that holds `$NOTES/lock`, out of its parent's session.
const LINGER: &str = r#"
exec 9> "$NOTES/lock"
flock 9
nohup setsid sleep 600 > /dev/null 2>&1 &
touch "$NOTES/lingers"
"#;

fn a_session_is_restored_after_kill_9(agent: &str) {
    interrupt_and_resume(agent, Signal::KILL, None);
}

fn a_session_is_restored_after_ctrl_c(agent: &str) {
    interrupt_and_resume(agent, Signal::INT, Some(130));
}

fn interrupt_and_resume(agent: &str, signal: Signal, code: Option<i32>) {
    let rig = Rig::new();
    rig.agents("[permissions]\ndeny = 'execute:touch *'");
    let prompt = "@model run echo turn >> turns.txt
        @model signal held
        @model await resumed
        @model escalate touch denied.txt";
    rig.one_task(agent, prompt, "retries = 0");
    let running = rig.start(&[]);
    rig.await_note("held");
    running.signal(signal);
    assert_eq!(running.finish().status.code(), code);
    wait_until("the wrapper to end", || rig.processes().is_empty());
    assert_eq!(rig.status()["status"], "paused");

    rig.leave_note("resumed");
    let output = rig.finish(rig.launch(&["resume", "r", "--json"])).expect(0);
    assert_eq!(rig.landed("turns.txt"), "turn\nturn");
    assert_eq!(rig.task("t")["attempts"], 1);
    assert_eq!(rig.calls("t", "session/new").len(), 1);
    let history = rig.model_requests().pop().unwrap().to_string();
    assert_eq!(history.matches("# Task: t").count(), 2, "the model has lost the first turn");
    // In the wrapper's default mode we would not have been asked.
    assert_eq!(denials(&output), ["t: touch denied.txt"]);
}

fn nothing_is_left_when_we_are_killed_during_a_command(agent: &str) {
    let rig = lingering(agent);
    rig.one_task(agent, "@model run sh linger.sh && sh -c 'sleep 601'\n@model await never", "");
    let running = rig.start(&[]);
    wait_until("the command", || rig.processes().iter().any(|(_, line)| line == "sleep 601 "));
    running.signal(Signal::KILL);
    running.finish();
    wait_until("every process to end", || rig.processes().is_empty());
}

fn a_nohup_command_ends_with_its_turn(agent: &str) {
    // Escalated, as Codex's sandbox would end it anyway.
    leave_running(agent, "escalate sh linger.sh");
}

fn a_command_that_the_model_does_not_wait_for_ends_with_its_turn(agent: &str) {
    let line = "sh linger.sh; sh -c 'sleep 601'";
    let step = match agent {
        "claude" => format!(r#"tool Bash {{"command": "{line}", "run_in_background": true}}"#),
        _ => format!(r#"tool exec_command {{"cmd": "{line}", "yield_time_ms": 250}}"#),
    };
    leave_running(agent, &step);
}

/// The process must be gone before the checks, and the session must still take their finding.
fn leave_running(agent: &str, step: &str) {
    let rig = lingering(agent);
    let verify = format!(
        "verify = ['flock --nonblock $NOTES/lock true', '{}']",
        check_that_asks_for("mended.txt")
    );
    let prompt = format!("@model {step}\n@model await lingers\n@model write a.txt a");
    rig.one_task(agent, &prompt, &verify);
    let output = rig.run(&[]).expect(0);
    assert_eq!(output.events("check_finished")[0]["passed"], true, "the lock is still held");
    rig.assert_one_session("t", 2);
    assert_eq!(rig.calls("t", "initialize").len(), 1, "the wrapper did not survive");
    rig.assert_cost_is_the_sessions_total("t");
}

fn lingering(agent: &str) -> Rig {
    let rig = Rig::new();
    rig.commit("linger.sh", LINGER);
    rig.agents(&format!("agents.{agent}.writable = 'notes'\npermissions.allow = 'execute'"));
    rig
}
