//! The budgets of a run and of a task, and the prices that let them count tokens as money.

use serde_json::Value;

use crate::interruptions::*;
use crate::support::*;

const TASK: &str = "[tasks.a]\nprompt = 'Go.'\nretries = 0\n";
const PRICE: &str = "price = { input = 1000, cached_input = 100, output = 5000 }";

/// A turn that costs $2 at [`PRICE`].
const TOKENS_ONLY: &str = "{ shell = 'echo $TASK | tee -a $NOTES/turns >> $TASK.txt' }, { say = 'Done.' }, \
    { input = 1000, cached_input = 5000, output = 100 }";

const CHAIN: &str = "tasks.a.prompt = 'Go.'\ntasks.b = { prompt = 'Go.', needs = 'a' }\n";

#[test]
fn a_budget_pauses_the_run_and_counts_across_resumes() {
    let chain = "[tasks.a]\nprompt = 'Go.'\n[tasks.b]\nneeds = 'a'\nprompt = 'Go.'
        [tasks.c]\nneeds = 'b'\nprompt = 'Go.'";
    for (key, limits) in [("tokens", [100, 200, 1000]), ("usd", [2, 4, 20])] {
        let project = Project::new();
        let set = |limit| project.plan(&format!("{chain}\n[budget]\n{key} = {limit}"));
        project.script(&steps(
            "{ shell = 'touch $TASK' }, { say = '.' }, { tokens = 100, usd = 2.0 }",
        ));
        set(limits[0]).run(&[]).expect(3).says(key);
        project.orchestrate(&["resume"]).expect(3).says("budget");
        assert_eq!(project.landed_tasks(), ["a"]);
        set(limits[1]).orchestrate(&["resume"]).expect(3);
        assert_eq!(project.landed_tasks(), ["a", "b"]);
        set(limits[2]).run(&[]).expect(0);
        assert_eq!(project.task("c")["cost_usd"], 2.0);
    }
}

#[test]
fn a_cost_that_rises_within_a_turn_stops_that_turn() {
    let project = Project::new();
    project.plan(&format!("{TASK}[budget]\nusd = 1"));
    project.script(&steps("{ shell = 'touch part' }, { tokens = 1, usd = 5.0 }, { sleep = 600 }"));
    project.run(&[]).expect(3).says("budget");
    assert_eq!(project.saved("a", "part"), "");
}

#[test]
fn a_time_budget_stays_spent_and_stop_after_does_not() {
    for (budget, flags, resumed) in
        [("[budget]\ntime = '1s'", &[][..], 3), ("", &["--stop-after", "1s"][..], 0)]
    {
        let project = Project::new();
        project.plan(&format!("{TASK}{budget}"));
        project.script(&steps("{ shell = 'touch part $NOTES/wrote' }, { sleep = 600 }"));
        project.run(flags).expect(3);
        project.assert_nothing_is_left();
        // On a slow machine the time may be up before the turn begins.
        if project.notes.join("wrote").exists() {
            assert_eq!(project.saved("a", "part"), "");
        }
        project.script(WRITE_OWN_FILE).orchestrate(&["resume"]).expect(resumed);
    }
}

#[test]
fn an_agent_whose_cost_is_unknown_takes_no_second_turn_until_it_has_a_price() {
    let project = Project::new();
    project.plan(&format!("{CHAIN}budget.usd = 10")).script(&steps(TOKENS_ONLY));
    project.run(&[]).expect(3).says("add `price = ").says("[agents.scripted]");
    project.orchestrate(&["resume"]).expect(3).says("add `price = ");
    assert_eq!(project.note("turns"), ["a"]);
    assert_eq!(project.task("a")["cost_usd"], Value::Null);

    project.agents(PRICE).orchestrate(&["resume"]).expect(0).says("~$2.00");
    assert_eq!(project.task("b")["cost_is_estimate"], true);
}

#[test]
fn an_agent_that_reports_nothing_stops_a_usd_budget_unless_it_is_free() {
    let project = Project::new();
    let script = project.top.join("script.toml");
    let custom = format!(
        "[agents.custom]\ncommand = '{BINARY}'\nargs = ['scripted', {script:?}]\nwritable = 'notes'"
    );
    project.agents(&custom).script(WRITE_OWN_FILE);
    project.plan(&format!("{CHAIN}budget.usd = 1\ndefaults.agent = 'custom'"));
    project.run(&[]).expect(3).says("reported no cost");
    assert_eq!(project.landed_tasks(), ["a"]);
    project.agents(&format!("{custom}\nprice = {{ input = 0, cached_input = 0, output = 0 }}"));
    project.run(&[]).expect(0);
}

#[test]
fn the_scripted_agent_tries_a_plan_with_a_usd_budget_for_free() {
    let project = Project::new();
    project.plan(&format!("{CHAIN}budget.usd = 1")).script(WRITE_OWN_FILE).run(&[]).expect(0);
}

#[test]
fn a_tokens_budget_beside_usd_needs_no_price() {
    let project = Project::new();
    project.plan(&format!("{CHAIN}budget = {{ usd = 1, tokens = 100_000 }}"));
    project.script(&steps(TOKENS_ONLY)).run(&[]).expect(0).says("reports tokens but no cost");
}

#[test]
fn a_price_makes_a_usd_budget_bind_and_the_agents_own_cost_comes_first() {
    let project = Project::new();
    project.agents(PRICE).plan(&format!("{CHAIN}budget.usd = 2")).script(&steps(TOKENS_ONLY));
    project.run(&[]).expect(3).says("an estimated $2 of $2");
    assert_eq!(project.landed_tasks(), ["a"]);

    project.script(&steps(&TOKENS_ONLY.replace("output = 100", "output = 100, usd = 0.25")));
    project.plan(&format!("{CHAIN}budget.usd = 3")).run(&[]).expect(0);
    let task = project.task("b");
    assert_eq!((&task["cost_usd"], &task["cost_is_estimate"]), (&0.25.into(), &false.into()));
}

#[test]
fn a_tasks_budget_fails_it_alone_and_a_higher_one_lets_it_go_on() {
    for (key, low, high) in [("usd", 3, 100), ("tokens", 7000, 100_000)] {
        let project = Project::new();
        let set = |limit| {
            project.plan(&format!(
                "tasks.b.prompt = 'Go.'\n[tasks.a]\nprompt = 'Go.'\nretries = 9
                verify = 'test $(wc -l < a.txt) = 3'\nbudget.{key} = {limit}"
            ))
        };
        project.agents(PRICE).script(&steps(TOKENS_ONLY));
        set(low).run(&[]).expect(1).says(&format!("raise `{key}` in the task's `budget`"));
        assert_eq!(sorted(project.note("turns")), ["a", "a", "b"]);
        assert_eq!(project.task("a")["error_kind"], "budget");
        assert_eq!(project.landed_tasks(), ["b"]);

        set(high).orchestrate(&["resume", "--retry"]).expect(0);
        assert_eq!(project.task("a")["cost_usd"], 6.0);
    }
}

#[test]
fn a_tasks_budget_stops_a_turn_whose_cost_rises() {
    let project = Project::new();
    project.plan(&format!("{TASK}budget.usd = 1"));
    project.script(&steps("{ shell = 'touch part' }, { tokens = 1, usd = 5.0 }, { sleep = 600 }"));
    project.run(&[]).expect(1).says("$5 of $1");
    assert_eq!(project.saved("a", "part"), "");
}

#[test]
fn planning_reviews_and_failed_turns_all_count() {
    let project = Project::new();
    let spend = "{ tokens = 10, usd = 1.0 }";
    let turn =
        |when: &str, step: &str| format!("[[turn]]\nwhen = '{when}'\nsteps = [{spend}, {step}]\n");
    project.plan("tasks.g = { goal = 'Plan.', review = 'scripted' }").script(
        &[
            turn("Split this goal", r#"{ say = "```toml\n[tasks.p]\nprompt = 'Go.'\n```" }"#),
            turn("VERDICT", "{ say = 'VERDICT: approve' }"),
            turn("not accepted", "{ write = 'p.txt', text = '' }"),
            turn("", "{ stop = 'max_tokens' }"),
        ]
        .concat(),
    );
    project.run(&[]).expect(0);
    let status = project.status();
    assert_eq!((&status["tokens"], &status["cost_usd"]), (&40.into(), &4.0.into()));
    assert_eq!(status["agents"][0]["cost_usd"], 4.0);
}

#[test]
fn a_cost_of_nothing_for_many_tokens_is_an_unknown_cost() {
    let project = Project::new();
    project.script(&steps(&TOKENS_ONLY.replace("output = 100", "output = 100, usd = 0.0")));
    project.plan(&format!("{CHAIN}budget.usd = 1")).run(&[]).expect(3).says("add `price = ");
    project.orchestrate(&["resume"]).expect(3);
    assert_eq!(project.note("turns"), ["a"]);
}

#[test]
fn a_tokens_budget_says_when_an_agent_reports_none() {
    let project = Project::new();
    project.plan(&format!("{TASK}budget.tokens = 10")).script(WRITE_OWN_FILE);
    project.run(&[]).expect(0).says("no `tokens` budget can count its work");
}
