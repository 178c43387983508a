//! Seeded property tests: whatever is accepted as a plan, an item, a message or an event is read back as it was stored.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::sync::Arc;

use fastrand::Rng;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{EventStore, RunDir};
use crate::event::{Event, MessageAuthority, RunEvent, TaskEvent};
use crate::folders::list_folder;
use crate::ids::{RunId, TaskId};
use crate::mail::parse_inbox_line;
use crate::plan::{TaskParts, item_tasks, parse_items, plan_from_text};

const AWKWARD_TEXTS: [&str; 14] = [
    "type",
    "task",
    "seq",
    "a",
    " ",
    "\"",
    "\\",
    "\n",
    "\u{2028}",
    "😀",
    "{{item}}",
    "}",
    "%",
    "$serde_json::private::RawValue",
];

fn text(rng: &mut Rng) -> String {
    let piece = |rng: &mut Rng| match rng.u8(..5) {
        0 => rng.char('\u{1}'..).to_string(),
        _ => rng.choice(AWKWARD_TEXTS).unwrap().into(),
    };
    (0..rng.usize(1..3)).map(|_| piece(rng)).collect()
}

/// The text of a JSON value. Some are nested about as deeply as the parser allows.
fn json_text(rng: &mut Rng, levels_left: usize) -> String {
    let members = |rng: &mut Rng, has_keys: bool| {
        let member = |rng: &mut Rng| {
            let key = if has_keys { format!("{}:", json!(text(rng))) } else { String::new() };
            key + &json_text(rng, levels_left - 1)
        };
        (0..rng.usize(..4)).map(|_| member(rng)).collect::<Vec<_>>().join(",")
    };
    match rng.u8(..if levels_left == 0 { 6 } else { 10 }) {
        0 => rng.choice(["null", "true", "-0.0", "1e300", "18446744073709551616"]).unwrap().into(),
        1 => rng.i64(..).to_string(),
        2 => rng.u64(..).to_string(),
        3 => format!("{}.{}e{}", rng.u32(..), rng.u64(..), rng.i8(..)),
        4 | 5 => json!(text(rng)).to_string(),
        6 => format!("[{}]", members(rng, false)),
        7 | 8 => format!("{{{}}}", members(rng, true)),
        _ => {
            let depth = rng.usize(95..127);
            "[".repeat(depth) + &"]".repeat(depth)
        }
    }
}

/// The text of a TOML value.
fn toml_text(rng: &mut Rng, levels_left: usize) -> String {
    match rng.u8(..if levels_left == 0 { 3 } else { 6 }) {
        0 => rng.choice(["1.10", "nan", "1979-05-27T07:32:00Z", "false", "0x7f"]).unwrap().into(),
        1 | 2 => toml::Value::from(text(rng)).to_string(),
        3 => format!("[{}, {}]", toml_text(rng, levels_left - 1), rng.i64(..)),
        4 => format!("{{ {} = {} }}", json!(text(rng)), toml_text(rng, levels_left - 1)),
        _ => {
            let path = vec!["a"; rng.usize(1..70)].join(".");
            format!("{{ {path} = {} }}", toml_text(rng, levels_left - 1))
        }
    }
}

/// Makes the events of each seed, and checks that they come back from a store unchanged. Some input is refused, so it
/// also checks that enough was accepted.
fn assert_round_trips(events_of: impl Fn(&mut Rng) -> Vec<Event>) {
    const SEEDS: u64 = 400;
    let data = tempfile::tempdir().unwrap();
    let dir = RunDir::new(data.path(), &RunId::numbered("r", 1));
    dir.create_new().unwrap();
    let mut store = EventStore::open(&dir).unwrap();
    let mut accepted = 0;
    for seed in 0..SEEDS {
        let before = store.last_seq().unwrap();
        let stored = store.append(events_of(&mut Rng::with_seed(seed)));
        let stored = stored.unwrap_or_else(|error| panic!("seed {seed}: {error:#}"));
        let mut read = Vec::new();
        let reading = store.replay_after(before, |record| read.push(record));
        reading.unwrap_or_else(|error| panic!("seed {seed}: {error:#}"));
        // Comparing their JSON would not show a field that is left out of it.
        assert_eq!(format!("{read:?}"), format!("{stored:?}"), "seed {seed}");
        accepted += u64::from(!stored.is_empty());
    }
    assert!(accepted > SEEDS / 4, "only {accepted} inputs were accepted");
}

#[test]
fn any_accepted_plan_is_read_back() {
    assert_round_trips(|rng| {
        let [id, prompt, lock] = [(); 3].map(|()| json!(text(rng)));
        let toml = format!(
            "vars.v = {}\nbudget = {{ usd = {}.{}, time = '{}ns' }}\n[tasks.{id}]\nprompt = {prompt}\n\
             locks = {lock}\nretries = {}\nbudget.tokens = {}\nfor_each = [{}]",
            toml_text(rng, 2),
            rng.u32(..),
            rng.u64(..),
            rng.u64(1..),
            rng.u32(..),
            rng.i64(1..),
            toml_text(rng, 3),
        );
        let loaded = |plan| RunEvent::PlanLoaded {
            plan: Arc::new(plan),
            plan_file: text(rng).into(),
            agents_file: None,
            options: None,
        };
        plan_from_text(&toml).map(loaded).map(Event::Run).into_iter().collect()
    });
}

#[test]
fn any_accepted_item_is_read_back() {
    let plan =
        plan_from_text("[tasks.each]\nprompt = '{{item}}'\nfor_each.command = 'list'").unwrap();
    let group = &plan.tasks[0];
    assert_round_trips(|rng| {
        let Ok(items) = parse_items(&format!("[{}]", json_text(rng, 3))) else { return Vec::new() };
        let Ok(tasks) = item_tasks(group, &items, &plan.vars) else { return Vec::new() };
        let parts = Arc::new(TaskParts::Items(items));
        let split = Event::task(&group.id, TaskEvent::TaskSplit { spec: String::new(), parts });
        let added = tasks.into_iter().map(|task| RunEvent::TaskAdded { added: task.into() }.into());
        [split].into_iter().chain(added).collect()
    });
}

#[test]
fn any_accepted_message_is_read_back() {
    assert_round_trips(|rng| {
        let [body, artifacts, more] = [(); 3].map(|()| json_text(rng, 3));
        let line =
            format!(r#"{{"body":{body},"artifacts":{artifacts},{}:{more}}}"#, json!(text(rng)));
        let posted = |message| {
            let (inbox, message) = ("member".into(), Arc::new(message));
            RunEvent::MailPosted { inbox, message, voice: MessageAuthority::Mail }.into()
        };
        parse_inbox_line(line.as_bytes(), "member", 1).0.into_iter().map(posted).collect()
    });
}

/// The events of the runs that a release stored, and one of each other kind, by their `type`.
fn sample_events() -> BTreeMap<String, Vec<Value>> {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
    let read = |path: &Path| fs::read_to_string(fixtures.join(path)).unwrap();
    let mut bodies = Vec::from_iter(read("events.jsonl".as_ref()).lines().map(str::to_owned));
    bodies.push(read("task_carried.json".as_ref()));
    for run in list_folder(&fixtures.join("v1/stored/store/runs")) {
        let database = rusqlite::Connection::open_in_memory().unwrap();
        database.execute_batch(&read(&run.join("events.db.sql"))).unwrap();
        let mut query = database.prepare("SELECT body FROM events").unwrap();
        bodies.extend(query.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap));
    }
    bodies.sort();
    let mut samples = BTreeMap::<_, Vec<_>>::new();
    for event in bodies.iter().map(|body| serde_json::from_str::<Value>(body).unwrap()) {
        samples.entry(event["type"].as_str().unwrap().into()).or_default().push(event);
    }
    samples
}

fn event_from_json(json: &Value, task: &str) -> Option<Event> {
    let of_task = || Some(Event::task(&TaskId::new(task), TaskEvent::deserialize(json).ok()?));
    RunEvent::deserialize(json).ok().map(Event::Run).or_else(of_task)
}

#[test]
fn every_kind_of_event_has_a_sample() {
    // Serde lists the kinds when it meets an unknown one.
    let unknown = json!({"type": ""});
    let errors = [RunEvent::deserialize(&unknown).err(), TaskEvent::deserialize(&unknown).err()];
    let errors = errors.map(|error| error.unwrap().to_string());
    let kinds = errors.iter().flat_map(|error| error.split('`').skip(3).step_by(2));
    let samples = sample_events();
    assert_eq!(BTreeSet::from_iter(kinds), samples.keys().map(String::as_str).collect());
    for sample in samples.values().flatten() {
        assert!(event_from_json(sample, "a").is_some(), "{sample}");
    }
}

#[test]
fn any_event_is_read_back() {
    let samples = Vec::from_iter(sample_events().into_values());
    assert_round_trips(|rng| {
        let changed = |_| {
            let of_one_kind = rng.choice(&samples)?;
            let mut event = rng.choice(of_one_kind)?.clone();
            change_values(&mut event, rng);
            event_from_json(&event, &text(rng))
        };
        (0..10).filter_map(changed).collect()
    });
}

fn change_values(value: &mut Value, rng: &mut Rng) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| change_values(item, rng)),
        Value::Object(fields) => fields.values_mut().for_each(|field| change_values(field, rng)),
        _ if rng.u8(..4) > 0 => {}
        Value::String(old) => *old = text(rng) + "\0",
        Value::Number(old) if old.is_f64() => *value = json!(rng.f64() * 1e6),
        Value::Number(_) => *value = json!(rng.u64(..) >> rng.u32(..64)),
        Value::Bool(old) => *old = !*old,
        Value::Null => {}
    }
}

#[test]
fn an_event_that_could_not_be_read_back_is_not_stored() {
    let data = tempfile::tempdir().unwrap();
    let dir = RunDir::new(data.path(), &RunId::numbered("r", 1));
    dir.create_new().unwrap();
    let mut store = EventStore::open(&dir).unwrap();
    for depth in 120..130 {
        let item = (0..depth).fold(Value::Null, |inner, _| json!([inner]));
        let split = TaskEvent::TaskSplit {
            spec: String::new(),
            parts: Arc::new(TaskParts::Items(vec![item])),
        };
        let _ = store.append(vec![Event::task(&TaskId::new("each"), split)]);
    }
    let mut count = 0;
    store.replay(|_| count += 1).unwrap();
    assert!((1..10).contains(&count), "{count}");
}
