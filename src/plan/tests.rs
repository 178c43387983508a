//! Reads plans from text and from files, and checks what is accepted and how each mistake is reported.

use std::fs;

use super::read_plan::read_plan;
use super::*;
use crate::agents::{AgentRegistry, load_agents};
use crate::config::{ConfigFile, Diagnostics};
use crate::ids::TaskId;

fn agents(toml: &str) -> AgentRegistry {
    load_agents(Some(&ConfigFile::new("agents.toml".as_ref(), toml.into()))).unwrap()
}

fn read(toml: &str, agents: &AgentRegistry) -> Result<Plan, String> {
    let source = ConfigFile::new("plan.toml".as_ref(), toml.into());
    let plan = read_plan(&source, None, Some(agents), &[]);
    let unstyled =
        |problems: Diagnostics| anstream::adapter::strip_str(&problems.to_string()).to_string();
    Diagnostics::check([&source]).map_err(unstyled)?;
    Ok(plan.unwrap())
}

#[track_caller]
fn assert_refused(toml: &str, parts: &[&str]) {
    let problems = read(toml, &agents("")).expect_err("the plan is refused");
    for part in parts {
        assert!(problems.contains(part), "no {part:?} in:\n{problems}");
    }
}

#[test]
fn a_bad_plan_key_is_refused_with_its_cause_and_line() {
    for (line, cause) in [
        ("verify = 'unclosed", "string"),
        ("prompt = 'again'", "duplicate"),
        ("verify = “true”", "smart"),
        ("verify\u{a0}= 'true'", "non-breaking"),
        ("verify = \"C:\\dir\"", "backslash"),
        ("Needs = []", "did you mean `needs`"),
        ("read-first = 'a'", "did you mean `read_first`"),
        ("needs = 'a'", "a -> a"),
        ("needs = [1]", "list of strings"),
        ("run = 'true'", "both"),
        ("verify = ' '", "empty"),
        ("agent = []", "empty"),
        ("retries = -1", "0 or more"),
        ("retries = '2'", "whole number"),
        ("timeout = 30", "90s"),
        ("timeout = '0s'", "above 0"),
        ("changes = 'maybe'", "\"optional\""),
        ("outputs = '/etc/passwd'", "leaves the project"),
        ("writes = 'a/../../**'", "leaves the project"),
        ("protect = '../**'", "leaves the project"),
        ("read_first = '~/notes'", "leaves the project"),
        ("protect = 'src/{a'", "glob"),
        ("writes = '!docs'", "negated"),
        ("[tasks.b]", "nothing to do"),
        ("[tasks.b.prompt]", "string"),
        ("[task.b]", "did you mean `tasks`"),
        ("[tasks.user]\nprompt = 'p'", "reserved"),
        ("[tasks.\"two\\nlines\"]\nprompt = 'p'", "one line"),
        ("[permissions.allow]", "only tighten"),
    ] {
        assert_refused(&format!("[tasks.a]\nprompt = 'p'\n{line}\n"), &[cause, "plan.toml:3:"]);
    }
}

#[test]
fn an_empty_plan_or_a_missing_prompt_file_is_named() {
    assert_refused("", &["no tasks"]);
    assert_refused("tasks.a.prompt_file = 'gone.md'", &["gone.md"]);
}

#[test]
fn a_plan_with_only_a_goal_cannot_need_an_unknown_task() {
    assert_refused(
        "goal = 'g'\ndefaults.needs = 'absent'",
        &["unknown task `absent`", "plan.toml:2:"],
    );
}

#[test]
fn bad_items_are_named() {
    for (keys, named) in [
        ("for_each = [12, '12']", "12"),
        ("for_each = [{ n = 41, x = 1 }, { n = 41, x = 2 }]\nkey = 'n'", "41"),
        ("for_each = [{ n = 1 }]\nkey = 'number'", "number"),
        ("for_each = [{ n = 1 }]\nverify = 'test {{item.size}}'", "size"),
        ("for_each = ['a']\nverify = 'test {{vars.unset}}'", "unset"),
        ("for_each = { command = 'echo {{vars.unset}}' }", "unset"),
        ("verify = 'test {{item}}'", "for_each"),
        ("for_each = []", "empty"),
    ] {
        assert_refused(&format!("[tasks.each]\nprompt = 'Do it.'\n{keys}"), &[named]);
    }
}

#[test]
fn a_plan_past_a_limit_is_refused() {
    let tasks: String = (0..=100_000).map(|number| format!("t{number}={{}}\n")).collect();
    assert_refused(&format!("[tasks]\n{tasks}"), &["100,000"]);
    assert_refused(&format!("goal = {}", "[".repeat(100_000)), &[]);
    assert_refused(&format!("goal = [{}]", "1,".repeat(3_000_001)), &["3 million"]);
}

#[test]
fn files_read_the_same_however_they_were_saved() {
    let folder = tempfile::tempdir().unwrap();
    let load = |plan: &[u8], agents: &[u8]| {
        let plan_file = folder.path().join("plan.toml");
        fs::write(&plan_file, plan).unwrap();
        fs::write(folder.path().join("agents.toml"), agents).unwrap();
        load_plan(&plan_file, None, &[], folder.path(), None).map(|loaded| loaded.plan)
    };
    let plan = "name = 'Café'\n[tasks.\"登录\"]\nprompt = '''\na\nb'''\nverify = 'true'\n";
    let agents = "[agents.\"é\"]\npreset = 'scripted'\n";
    let clean = load(plan.as_bytes(), agents.as_bytes()).unwrap();
    let savers: [fn(&str) -> Vec<u8>; 5] = [
        |text| format!("\u{feff}{text}").into(),
        |text| text.replace('\n', "\r\n").into(),
        |text| text.trim_end().into(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ];
    for save in savers {
        assert_eq!(load(&save(plan), &save(agents)).unwrap(), clean);
    }
    let error = format!("{:#}", load(b"[tasks.a]\nprompt = 'caf\xe9'", b"").unwrap_err());
    assert!(error.contains("line 2") && error.contains("UTF-8"), "{error}");
    let unmarked: Vec<_> = plan.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let error = format!("{:#}", load(&unmarked, b"").unwrap_err());
    assert!(error.contains("line 1 is not UTF-8 text"), "{error}");
}

#[test]
fn a_pod_stands_for_its_members_in_order() {
    let agents = agents(
        "[agents.one]\npreset = 'scripted'\npods = 'review'
        [agents.two]\npreset = 'scripted'\npods = ['other', 'review']",
    );
    let plan = read("tasks.a = { prompt = 'p', agent = ['review', 'scripted', 'two'] }", &agents);
    let task = plan.unwrap().tasks.remove(0);
    assert_eq!(
        Vec::from_iter(task.agents.iter().map(|it| it.as_str())),
        ["one", "two", "scripted"]
    );
}

#[test]
fn a_hint_names_a_pod_once() {
    let agents = agents("agents.claude.pods = 'pair'\nagents.codex.pods = 'pair'");
    let problems = read("tasks.a = { prompt = 'p', agent = 'zzzzzz' }", &agents).unwrap_err();
    assert_eq!(problems.matches("pair").count(), 1, "{problems}");
}

#[test]
fn a_queued_task_has_the_defaults_that_a_prompt_of_the_plan_has() {
    let toml = "vars.x = 'a b'
        tasks.first = { run = 'true' }
        tasks.a.prompt = 'p'
        [defaults]
        title = '{{vars.x}}'
        needs = 'first'
        outputs = '{{vars.x}}'
        verify = 'echo {{vars.x}}'
        dir = 'sub'
        protect = ['p', 'p']
        read_first = 'r'
        retries = 7
        review = 'user'
        race = true
        prove = { tests = 't', run = 'false' }
        locks = 'l'
        approve = true
        wait_for = 's'
        sandbox = 'off'";
    let plan = read(toml, &agents("")).unwrap();
    let mut expected = Task { id: TaskId::new(""), agents: Vec::new(), ..(*plan.tasks[1]).clone() };
    expected.spec.action = TaskAction::Prompt(String::new().into());
    assert_eq!(*plan.defaults.unwrap(), expected);
}

#[test]
fn a_queued_task_lacks_a_proof_that_mentions_an_item() {
    for prove in ["{ tests = '{{item}}', run = 'false' }", "{ tests = 't', run = 'test {{item}}' }"]
    {
        let toml =
            format!("defaults = {{ prove = {prove}, for_each = ['x'] }}\ntasks.a.prompt = 'p'");
        let queued = read(&toml, &agents("")).unwrap().defaults.unwrap();
        assert_eq!((&queued.spec.prove, &queued.for_each), (&None, &None));
    }
}

#[test]
fn a_planner_may_set_only_these_keys() {
    let schema: serde_json::Value = serde_json::from_str(&PLAN_SCHEMA).unwrap();
    let is_open = |key: &&String| {
        let reply = read_planner_reply(&format!("tasks.a.{key} = 1"), &agents(""));
        !reply.unwrap_err().contains("a planner cannot set")
    };
    let keys = schema["properties"]["defaults"]["properties"].as_object().unwrap().keys();
    // `key` and `allow_empty` are refused too, because they need `for_each`.
    let expected = "prompt run agent title needs outputs verify changes writes protect read_first \
                    review race prove key allow_empty locks approve wait_for";
    assert_eq!(Vec::from_iter(keys.filter(is_open)), Vec::from_iter(expected.split(' ')));
}

/// A branch says by this hash which tasks have landed, so a different one would repeat them all.
#[test]
fn the_hash_of_a_task_is_fixed() {
    let toml = "tasks.a.prompt = 'p'\ntasks.b = { run = 'true', dir = 'sub', needs = 'a' }";
    let hashed = [
        r#"[{"prompt":"p"},[],[],[],"required",null,[],[],null]"#,
        r#"[{"run":"true"},["a"],[],[],"optional",null,[],[],null]sub"#,
    ];
    for (task, hashed) in read(toml, &agents("")).unwrap().tasks.iter().zip(hashed) {
        assert_eq!(task.spec.hash(), crate::ids::short_hash(hashed.as_bytes()));
    }
}

#[test]
fn an_item_that_a_run_has_stored_is_not_held_to_the_limits_on_input() {
    let plan = read("[tasks.each]\nrun = 'true'\nfor_each.command = 'list'", &agents("")).unwrap();
    let items = [serde_json::from_str(&("[".repeat(110) + &"]".repeat(110))).unwrap()];
    assert!(item_tasks(&plan.tasks[0], &items, &plan.vars).is_err());
    assert_eq!(stored_item_tasks(&plan.tasks[0], &items, &plan.vars).unwrap().len(), 1);
}
