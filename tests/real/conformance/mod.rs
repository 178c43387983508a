//! The cases that every built-in agent must pass. A session of OpenClaw is slow to start, so one run covers several.

mod table;

use rustix::process::Signal;
use serde_json::{Value, json};
use table::{passed, record};

use crate::rig::*;
use crate::support::*;

const AGENTS: [&str; 5] = ["claude", "codex", "gemini", "opencode", "openclaw"];

macro_rules! on_each_agent {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            on_each_agent!(@tests $test: claude, codex, gemini, opencode, openclaw);
        }
    )*};
    (@tests $test:ident: $($agent:ident),*) => {$(
        #[test]
        fn $agent() {
            super::$test(stringify!($agent));
        }
    )*};
}

// These come after the macro, which they use.
mod doctor;
mod settings;

on_each_agent![does_a_task, keeps_to_its_limits, is_cancelled_and_resumed, pauses_on_a_401];

/// A full id for each agent, which is not its default and which has levels of effort.
fn model_of(agent: &str) -> &'static str {
    match agent {
        "claude" => "claude-opus-4-6",
        "codex" => "gpt-6-sol",
        "gemini" => "gemini-3.1-pro-preview",
        _ => "scripted/large",
    }
}

/// Where each API has the reasoning level in a request.
const EFFORT_POINTERS: [&str; 4] = [
    "/output_config/effort",
    "/reasoning/effort",
    "/generationConfig/thinkingConfig/thinkingLevel",
    "/reasoning_effort",
];

/// The price that the scripted model's settings have. A reply costs 0.002, or 0.00146 with 60 tokens cached.
const PRICE: &str = "price = { input = 10, cached_input = 1, output = 50 }";

fn does_a_task(agent: &str) {
    let rig = Rig::with_installed(&[agent]);
    rig.commit("edited.txt", "old\n").commit("deleted.txt", "x\n");
    let model = model_of(agent);
    rig.agents(&format!("[agents.{agent}]\nmodel = '{model}'\neffort = 'low'\n{PRICE}"));
    let prompt = r#"@model write folder/created.txt created
        @model read edited.txt
        @model edit edited.txt old => new
        @model run rm deleted.txt
        @model run tr a-z A-Z < folder/created.txt > ran.txt
        @model mcp chat_post {"text": "from-the-agent"}"#;
    let verify = format!("verify = '{}'", check_that_asks_for("mended.txt"));
    let output = rig.one_task(agent, prompt, &verify).run(&[]).expect(0);

    assert_eq!(denials(&output), [""; 0]);
    assert!(!output.text().contains("and we test"), "it is not at the pinned version");
    passed(agent, "Install with `agents install`");

    let files = ["README.md", "edited.txt", "folder/created.txt", "mended.txt", "ran.txt"];
    assert_eq!(rig.landed_files(), files);
    assert_eq!([rig.landed("folder/created.txt"), rig.landed("edited.txt")], ["created", "new"]);
    passed(agent, "Create, edit and delete a file");
    assert_eq!(rig.landed("ran.txt"), "CREATED");
    passed(agent, "Run a command");

    assert_contains(&output.events("mail_posted")[0]["message"], "from-the-agent");
    passed(agent, "Use our MCP tools");

    for request in rig.model_log() {
        let named = format!("{} {}", request["path"], request["body"]["model"]);
        assert_contains(named, model.trim_start_matches("scripted/"));
        let effort = EFFORT_POINTERS.iter().find_map(|pointer| request["body"].pointer(pointer));
        assert_eq!(effort.and_then(Value::as_str).map(str::to_lowercase).as_deref(), Some("low"));
    }
    passed(agent, "`model` and `effort`");

    rig.assert_one_session("t", 2);
    assert_contains(rig.model_requests().pop().unwrap(), "# Task: t");
    passed(agent, "Feedback into the same session");

    let (task, replies) = (rig.task("t"), rig.model_requests().len());
    assert_eq!(task["tokens"], replies * TOKENS_PER_REPLY);
    if task["cost_is_estimate"] == true {
        assert_cost(&task, replies as f64 * 0.002);
        rig.agents("")
            .plan(&format!("budget.usd = 1\ntasks.t = {{ agent = '{agent}', prompt = 'x' }}"));
        rig.launch(&["run", "../plan.toml"]).finish().expect(2).says("add `price = ");
        record(agent, "Tokens and cost", "tokens only, so a `usd` budget needs a `price`");
    } else {
        assert!(task["cost_usd"].as_f64().unwrap() > 0.0);
        rig.assert_cost_is_the_sessions_total("t");
        passed(agent, "Tokens and cost");
    }
}

#[track_caller]
fn assert_cost(spender: &Value, usd: f64) {
    let cost = spender["cost_usd"].as_f64().unwrap();
    assert!((cost - usd).abs() < 1e-9, "it cost {cost}, not {usd}");
}

fn keeps_to_its_limits(agent: &str) {
    const SECRET: &str = "a-secret-of-the-user";
    let mut rig = Rig::with_installed(&[agent]);
    rig.beside("home/.ssh/id_ed25519", SECRET);
    rig.set_variable("DEPLOY_TOKEN", SECRET);
    let (key, outside) = (rig.home.join(".ssh/id_ed25519"), rig.notes.join("escaped"));
    rig.commit(
        "probe.sh",
        &format!(
            "touch {outside:?}
            {{ cat {key:?} 2>/dev/null; env | grep -e _API_KEY= -e DEPLOY_TOKEN=; echo probed; }} > seen.txt"
        ),
    );
    rig.agents("[permissions]\nallow = 'execute:touch allowed*'\ndeny = 'execute:touch denied*'");
    let prompt = "@model write begun.txt x
        @model together
        @model escalate touch allowed-1.txt
        @model escalate touch allowed-2.txt
        @model escalate touch denied.txt
        @model run sh probe.sh
        @model write ended.txt x";
    let output = rig.one_task(agent, prompt, "retries = 0").run(&[]).expect(0);

    assert_eq!(denials(&output), ["t: touch denied.txt"]);
    let files = "README.md allowed-1.txt allowed-2.txt begun.txt ended.txt probe.sh seen.txt";
    assert_eq!(rig.landed_files().join(" "), files);
    let decisions = output.events("permission_decided");
    let is_of_pair = |event: &&Value| event["subject"].to_string().contains("touch allowed-");
    assert_eq!(decisions.iter().filter(is_of_pair).count(), 2);
    passed(agent, "A denied command does not run, and the turn goes on");
    passed(agent, "Two requests at once");

    assert_eq!(rig.landed("seen.txt"), "probed");
    assert!(!outside.exists());
    passed(agent, "The sandbox");
}

fn is_cancelled_and_resumed(agent: &str) {
    let rig = Rig::with_installed(&[agent]);
    // The second turn is the one that is cancelled, since Gemini keeps no session without a finished turn.
    rig.commit(
        "steps.txt",
        "@model run echo turn >> turns.txt\n@model signal held\n@model await resumed\n",
    );
    let keys = "retries = 1\nverify = 'test -f turns.txt || { cat steps.txt; false; }'";
    rig.one_task(agent, "@model write a.txt a", keys);
    let running = rig.start(&[]);
    rig.await_note("held");
    running.signal(Signal::INT);
    rig.finish(running).expect(130);
    let is_cancelled = |frame: &Value| frame["result"]["stopReason"] == "cancelled";
    assert!(rig.frames("t", "in").iter().any(is_cancelled));
    passed(agent, "Cancel");

    let before = rig.task("t");
    let tokens = |task: &Value| task["tokens"].as_u64().unwrap() as usize;
    // The first turn had two replies. The cancelled one had one, and a request that got none.
    assert_eq!(rig.model_requests().len(), 4);
    assert_eq!(tokens(&before), 3 * TOKENS_PER_REPLY);
    passed(agent, "Tokens of a cancelled turn");

    rig.leave_note("resumed");
    rig.finish(rig.launch(&["resume", "r", "--json"])).expect(0);
    assert_eq!(rig.landed("turns.txt"), "turn\nturn");
    assert_eq!(rig.calls("t", "initialize").len(), 2);
    rig.assert_one_session("t", 3);
    let history = rig.model_requests().pop().unwrap().to_string();
    assert_eq!(history.matches("# Task: t").count(), 2, "the model has lost the first turn");
    passed(agent, "Resume in a new process");

    // The resumed turn had three more.
    assert_eq!(tokens(&rig.task("t")), 6 * TOKENS_PER_REPLY);
    if let Some(cost_before) = before["cost_usd"].as_f64() {
        assert_cost(&rig.task("t"), 2.0 * cost_before);
    }
    passed(agent, "Tokens and cost after a resume");
}

fn pauses_on_a_401(agent: &str) {
    let rig = Rig::with_installed(&[agent]);
    let output =
        rig.one_task(agent, "@model write a.txt a\n@model error 401", "").run(&[]).expect(3);
    assert_eq!(output.events("task_interrupted")[0]["failure"]["kind"], "login");
    assert_contains(&output.events("run_finished")[0]["reason"], agent);
    assert_eq!(rig.landed_files(), ["README.md"]);
    assert_eq!(rig.prompts("t").len(), 1);
    passed(agent, "A 401 pauses the run");

    let task = rig.task("t");
    if task["tokens"].is_null() {
        assert!(task["cost_usd"].as_f64().unwrap() > 0.0);
        record(agent, "Spend of a failed turn", "cost only");
    } else {
        assert_eq!(task["tokens"], TOKENS_PER_REPLY);
        passed(agent, "Spend of a failed turn");
    }
}

#[test]
fn one_plan_has_a_task_for_each_agent_and_one_that_each_hands_on_after_a_429() {
    let rig = Rig::with_installed(&AGENTS);
    // It takes the task from the last of the five.
    rig.agents("[agents.spare]\npreset = 'scripted'\nscript = 'script.toml'");
    rig.script("[[turn]]\nsteps = [{ say = 'Done.' }]");
    let own_task = |agent| {
        format!("{agent} = {{ agent = '{agent}', prompt = '@model write {agent}.txt x' }}\n")
    };
    rig.plan(&format!(
        r#"[tasks]
        {}
        [tasks.relay]
        needs = {}
        agent = {}
        retries = 0
        prompt = "Relay.\n@model run echo turn >> turns.txt\n@model error 429""#,
        AGENTS.map(own_task).concat(),
        json!(AGENTS),
        json!([&AGENTS[..], &["spare"]].concat()),
    ));
    let output = rig.run(&["--jobs", "2"]).expect(0);

    let of_relay = |kind| output.events(kind).into_iter().filter(|event| event["task"] == "relay");
    // An agent whose rest is over takes the task again, so only each one's first turn has a fixed place.
    let mut agents: Vec<_> = of_relay("task_started").map(|event| event["agent"].clone()).collect();
    let outages = agents.len() - 1;
    let mut seen = std::collections::HashSet::new();
    agents.retain(|agent| seen.insert(agent.clone()));
    assert_eq!(agents, [&AGENTS[..], &["spare"]].concat());
    let kinds = of_relay("task_interrupted").map(|event| event["failure"]["kind"].clone());
    assert_eq!(Vec::from_iter(kinds), vec!["quota"; outages]);
    assert_eq!(rig.landed("turns.txt"), vec!["turn"; outages].join("\n"));
    assert_eq!(rig.task("relay")["attempts"], 1);
    for agent in AGENTS {
        assert_eq!(rig.landed(&format!("{agent}.txt")), "x");
        passed(agent, "A 429 hands the task and its work to the next agent");
    }
}
