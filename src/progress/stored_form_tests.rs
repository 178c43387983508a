//! Pins the form in which a recurring run stores a task between rounds. Serde ignores a name that it does not know, so a
//! renamed field would make a standing run forget what it has delivered, with no error.
//!
//! If a test here fails, keep the old name with `#[serde(rename)]`. Change the fixture only to add a new field.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::TaskProgress;
use super::stage::{Acceptance, AttemptStage, Finding, LandingHistory, SkipState};
use crate::event::{CarriedState, RunEvent};

const STORED: &str = include_str!("../../tests/fixtures/task_carried.json");

#[test]
fn a_carried_task_is_read_with_all_its_values() {
    let stored: Value = serde_json::from_str(STORED).unwrap();
    assert_survives::<TaskProgress>([stored["progress"].clone()]);
    assert_survives::<RunEvent>([stored]);
}

#[test]
fn every_state_keeps_its_name() {
    let failure = json!({ "kind": "check", "message": "It failed", "detail": "" });
    assert_survives::<AttemptStage>(["NewAttempt", "Repair", "Mail", "Turn", "Checks"]);
    assert_survives::<Acceptance>(["Unchecked", "Checked", "Approved"]);
    assert_survives::<LandingHistory>([
        "NeverLanded",
        "Landed",
        "FollowingUp",
        "Fixing",
        "Rebasing",
    ]);
    assert_survives::<SkipState>(["Untried", "Skipped", "NotSkipped"]);
    assert_survives::<Finding>(
        ["Rejected", "UnexplainedCheckChanges"].map(|it| json!({ it: failure })),
    );
    let plain = ["unfinished", "checked", "done", "needs_recheck", "cancelled", "dropped"];
    assert_survives::<CarriedState>(plain.map(|kind| json!({ "kind": kind })));
    assert_survives::<CarriedState>([
        json!({ "kind": "waiting", "reason": "review", "request": 7 }),
        json!({ "kind": "failed", "failure": failure }),
        json!({ "kind": "retried", "failure": failure }),
        json!({ "kind": "blocked", "question": "Which one?", "request": 7 }),
    ]);
}

/// Reads each of `values` as a `T`, and writes it again.
fn assert_survives<T: Serialize + DeserializeOwned>(values: impl IntoIterator<Item: Into<Value>>) {
    for stored in values.into_iter().map(Into::into) {
        let read: T = serde_json::from_value(stored.clone()).unwrap();
        assert_includes(&json!(read), &stored, "");
    }
}

/// `written` may have fields that have been added since.
fn assert_includes(written: &Value, stored: &Value, path: &str) {
    match (written, stored) {
        (Value::Object(written), Value::Object(stored)) => {
            for (key, stored) in stored {
                let written = written.get(key).unwrap_or_else(|| panic!("{path}.{key} is lost"));
                assert_includes(written, stored, &format!("{path}.{key}"));
            }
        }
        (Value::Array(written), Value::Array(stored)) if written.len() == stored.len() => {
            written.iter().zip(stored).for_each(|(new, old)| assert_includes(new, old, path));
        }
        _ => assert_eq!(written, stored, "at {path}"),
    }
}
