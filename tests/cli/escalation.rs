//! `escalate`, the report's row for each agent, and a task's own `model` and `effort`.

use serde_json::{Value, json};

use crate::interruptions::*;
use crate::support::*;

const VERIFY: &str =
    "verify = 'grep -q good $ORCHESTRATE_TASK.txt || { echo not-good-enough; false; }'";

/// Each agent runs its command in every turn, and reports the same tokens. A turn of `cheap` costs $0.01, and one of
/// `strong` $0.50.
fn with_agents(cheap: &str, strong: &str) -> Project {
    let project = Project::new();
    let mut agents = String::new();
    for (name, command, input_price) in [("cheap", cheap, 5), ("strong", strong, 495)] {
        agents += &format!(
            "[agents.{name}]\npreset = 'scripted'\nscript = '{name}.toml'\nwritable = 'notes'
            price = {{ input = {input_price}, cached_input = 1, output = 20 }}\n"
        );
        let script = format!(
            "models = ['small', 'large']\nefforts = ['low', 'high']
            [[turn]]\nsteps = [
                {{ shell = '''echo {name} >> $NOTES/turns; {command} ''' }},
                {{ say = 'Done.' }},
                {{ input = 1000, cached_input = 3000, output = 100 }},
            ]"
        );
        project.beside(&format!("{name}.toml"), &script);
    }
    project.agents(&agents);
    project
}

fn escalating_task(keys: &str) -> String {
    format!("[tasks.a]\nprompt = 'Go.'\nagent = 'cheap'\nescalate = 'strong'\n{VERIFY}\n{keys}")
}

fn row(project: &Project, agent: &str) -> Value {
    let status = project.status();
    status["agents"].as_array().unwrap().iter().find(|row| row["agent"] == agent).unwrap().clone()
}

#[test]
fn of_20_items_the_3_that_the_cheap_agent_fails_are_escalated_and_the_costs_add_up() {
    let write = |text| format!("echo {text} > $(echo $TASK | tr -cd 0-9).txt");
    let cheap = format!(
        "case $TASK in *[[]3]|*[[]11]|*[[]17]) {};; *) {};; esac",
        write("bad"),
        write("good")
    );
    let project = with_agents(&cheap, &write("good"));
    project.plan(&format!(
        "[tasks.m]\nfor_each = {:?}\nprompt = 'Do {{{{item}}}}.'\nagent = 'cheap'\nescalate = 'strong'
        retries = 1\nverify = 'grep -q good {{{{item}}}}.txt'",
        Vec::from_iter(1..=20)
    ));
    let output = project.run(&["--json"]).expect(0);
    assert_eq!(project.landed_tasks().len(), 20);
    let escalated = output.events("task_escalated").into_iter();
    let escalated = escalated.map(|event| event["task"].as_str().unwrap().to_owned()).collect();
    assert_eq!(sorted(escalated), ["m[11]", "m[17]", "m[3]"]);

    let fields =
        ["tasks", "landed", "first_time_share", "tokens", "cost_usd", "cost_per_landed_usd"];
    let [cheap, strong] = ["cheap", "strong"].map(|agent| row(&project, agent));
    assert_eq!(
        json!(fields.map(|name| &cheap[name])),
        json!([20, 17, 0.85, 23 * 4100, 0.23, 0.013529412])
    );
    assert_eq!(json!(fields.map(|name| &strong[name])), json!([3, 3, 1.0, 3 * 4100, 1.5, 0.5]));
    let status = project.status();
    let cents = |spender: &Value| (spender["cost_usd"].as_f64().unwrap() * 100.0).round();
    assert_eq!(cents(&status), 173.0);
    assert_eq!(status["tasks"].as_array().unwrap().iter().map(cents).sum::<f64>(), 173.0);
    assert_eq!(
        status["token_split"],
        json!({"input": 26_000, "cached_input": 78_000, "output": 2600})
    );
    project
        .orchestrate(&["status"])
        .expect(0)
        .says("85%")
        .says("~$1.73")
        .says("m[11], from cheap to strong");
}

#[test]
fn the_next_agent_starts_from_the_tip_in_a_new_session_and_is_told_what_failed() {
    let project = with_agents("echo bad > a.txt; touch litter.txt", "echo good > a.txt");
    project.plan(&escalating_task("retries = 1")).run(&[]).expect(0).says("escalated");
    assert_eq!(project.note("turns"), ["cheap", "cheap", "strong"]);
    assert_eq!(project.landed_files(), ["README.md", "a.txt"]);
    assert_eq!(project.calls("a", "session/new").len(), 2);
    let prompt = project.prompts("a").pop().unwrap();
    for part in ["# Task: a", "What failed before", "not-good-enough"] {
        assert_contains(&prompt, part);
    }
    let kept = project.task("a")["escalations"][0]["ref"].as_str().unwrap().to_owned();
    assert_eq!(project.git(&["show", &format!("{kept}:a.txt")]), "bad");
}

#[test]
fn a_task_fails_once_its_last_agent_has_no_retry_left_and_a_retry_starts_with_the_first() {
    let project = with_agents("echo bad > a.txt", "echo bad > a.txt");
    project.plan(&escalating_task("retries = 1")).run(&[]).expect(1);
    assert_eq!(project.note("turns"), ["cheap", "cheap", "strong", "strong"]);
    project.orchestrate(&["resume", "--retry"]).expect(1);
    assert_eq!(project.note("turns")[4..], ["cheap", "cheap", "strong", "strong"]);
}

#[test]
fn an_escalation_outlasts_a_kill() {
    let project = with_agents("echo bad > a.txt", &format!("{}; echo good > a.txt", hold()));
    project.plan(&escalating_task("retries = 0"));
    project.crash(project.start_and_hold(&[]));
    project.leave_note("go");
    project.orchestrate(&["resume"]).expect(0);
    assert_eq!(project.note("turns"), ["cheap", "strong", "strong"]);
}

#[test]
fn a_mistyped_check_or_a_spent_budget_is_not_escalated() {
    let mistyped = escalating_task("").replace(
        "grep -q good $ORCHESTRATE_TASK.txt || { echo not-good-enough; false; }",
        "no-such-program",
    );
    for (plan, code) in [(mistyped, 3), (escalating_task("retries = 0\nbudget.tokens = 4000"), 1)] {
        let project = with_agents("echo bad > a.txt", "echo good > a.txt");
        project.plan(&plan).run(&[]).expect(code);
        assert_eq!(project.note("turns"), ["cheap"], "{plan}");
    }
}

#[test]
fn a_tasks_model_and_effort_are_for_its_own_agent_and_for_that_task_alone() {
    let note = "echo $TASK $MODEL $EFFORT >> $NOTES/choices";
    let project = with_agents(
        &format!("{note}; echo bad > $TASK.txt"),
        &format!("{note}; echo good > a.txt"),
    );
    let next = "[tasks.b]\nprompt = 'Go.'\nagent = 'cheap'\nneeds = 'a'";
    project
        .plan(&escalating_task(&format!("retries = 0\nmodel = 'large'\neffort = 'high'\n{next}")));
    project.run(&["--jobs", "1"]).expect(0);
    assert_eq!(project.note("choices"), ["a large high", "a small low", "b small low"]);
}

#[test]
fn a_tasks_unknown_model_or_effort_fails_that_task_alone() {
    for key in ["model", "effort"] {
        let project = with_agents("touch $TASK.txt", "");
        project.plan(&format!(
            "defaults.agent = 'cheap'\ntasks.a = {{ prompt = 'Go.', {key} = 'huge' }}\ntasks.b.prompt = 'Go.'"
        ));
        project.run(&["--jobs", "1"]).expect(1).says(&format!("no {key} `huge`"));
        assert_eq!(project.landed_tasks(), ["b"]);
    }
}

#[test]
fn a_model_must_say_which_of_several_agents_it_is_for() {
    let project = with_agents("", "");
    let check = |model: &str| {
        project.plan(&format!(
            "tasks.a = {{ prompt = 'Go.', agent = ['cheap', 'strong'], model = {model} }}"
        ));
        project.orchestrate(&["check", "../plan.toml"])
    };
    check("'large'").expect(2).says("model = { cheap = \"large\" }");
    check("{ scripted = 'large' }").expect(2).says("not in the task's `agent`");
    check("{ strong = 'large' }").expect(0);
}
