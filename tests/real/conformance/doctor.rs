//! `doctor`, on agents that can work and on agents that only answer.

use super::table::passed;
use crate::rig::*;
use crate::support::*;

on_each_agent![finds_it_healthy];
on_each_wrapper![finds_what_it_left_undone];

const EDITS: &str = "@model read greeting.txt
@model edit greeting.txt Hello => Welcome
@model write farewell.txt Goodbye";
const COMMAND: &str = "@model run sh prove.sh";

/// The scripted model does what `steps` say, since it cannot read `doctor`'s prompt.
fn doctor(rig: &Rig, agent: &str, steps: &str, keys: &str) -> Output {
    rig.agents(&format!("[agents.{agent}]\ninstructions = '''\n{steps}'''\n{keys}"));
    let output = rig.launch(&["doctor", "--agents", "../agents.toml"]).finish();
    assert_eq!(rig.processes(), []);
    output
}

fn finds_it_healthy(agent: &str) {
    let rig = Rig::with_installed(&[agent]);
    doctor(&rig, agent, &format!("{EDITS}\n{COMMAND}"), "")
        .expect(0)
        .says("edits files and runs commands");
    passed(agent, "`doctor`");
}

fn finds_what_it_left_undone(agent: &str) {
    let rig = Rig::with_installed(&[agent]);
    doctor(&rig, agent, EDITS, "").expect(1).says("its command failed, or it ran none");
    doctor(&rig, agent, COMMAND, "").expect(1).says("it did not edit the files");
}

#[test]
fn a_rule_that_keeps_claude_from_editing_is_named() {
    let (rig, steps) = (Rig::with_installed(&["claude"]), format!("{EDITS}\n{COMMAND}"));
    let output = doctor(&rig, "claude", &steps, "[permissions]\ndeny = 'edit'");
    output.expect(1).says("cannot edit files").says("[permissions]");
}

#[test]
fn a_codex_whose_commands_all_fail_gets_the_remedy() {
    let rig = Rig::with_installed(&["codex"]);
    let steps = format!("{EDITS}\n{COMMAND}");
    let output = doctor(&rig, "codex", &steps, "mode = 'read-only'");
    output.expect(1).says("its command failed").says("without `mode = \"read-only\"`");
}

#[test]
fn a_claude_that_is_logged_out_gets_the_remedy() {
    let keys = "env = { ANTHROPIC_API_KEY = '', ANTHROPIC_AUTH_TOKEN = '' }";
    doctor(&Rig::with_installed(&["claude"]), "claude", "", keys).expect(1).says("claude /login");
}
