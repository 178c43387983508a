//! Gathers the failed tasks that have the same cause, so that 300 failures read as the few problems that they are.
//! The status holds the result, and `retry --like` retries one cause.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use serde::Serialize;

use super::task_status::TaskStatus;
use crate::event::FailureKind;
use crate::ids::TaskId;
use crate::process::reports_failure;
use crate::text::without_numbers;

const MAX_TESTS_NAMED: usize = 30;
/// Stands for a task's own name, where the failures of two tasks are compared.
const OWN_NAME: &str = "\0";

#[derive(Clone, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct FailureCause {
    pub kind: FailureKind,
    /// The message and the excerpt are those of the first task.
    pub message: String,
    pub excerpt: String,
    /// The first of the tests that fail in any of the tasks.
    pub failing_tests: Vec<String>,
    pub tasks: Vec<TaskId>,
}

/// What two failures of one kind must share to have the same cause, without the tasks' own names.
#[derive(PartialEq, Eq, Hash)]
enum Evidence {
    Tests(BTreeSet<String>),
    /// The first line of the output that reports a failure.
    FailureLine(String),
    MessageAndLastLine(String, String),
}

/// The causes, the commonest first.
pub fn failure_causes(tasks: &[TaskStatus]) -> Vec<FailureCause> {
    let (mut causes, mut positions) = (Vec::new(), HashMap::new());
    for task in tasks {
        let Some(kind) = task.error_kind else { continue };
        let message = task.error.as_deref().and_then(|it| it.lines().next()).unwrap_or_default();
        let excerpt = task.error_excerpt.as_deref().unwrap_or_default();
        let evidence = Evidence::of(&own_names(task), message, excerpt, &task.failing_tests);
        let position = *positions.entry((kind, evidence)).or_insert_with(|| {
            let (message, excerpt) = (message.into(), excerpt.into());
            let (failing_tests, tasks) = (Vec::new(), Vec::new());
            causes.push(FailureCause { kind, message, excerpt, failing_tests, tasks });
            causes.len() - 1
        });
        let cause: &mut FailureCause = &mut causes[position];
        cause.tasks.push(task.id.clone());
        for test in &task.failing_tests {
            if cause.failing_tests.len() < MAX_TESTS_NAMED && !cause.failing_tests.contains(test) {
                cause.failing_tests.push(test.clone());
            }
        }
    }
    causes.sort_by_key(|cause| Reverse(cause.tasks.len()));
    causes
}

/// The ways in which output may name an item, the longest first. Tasks outside a group are different work, so their
/// names stay in what is compared.
fn own_names(task: &TaskStatus) -> Vec<&str> {
    let Some(item) = task.item() else { return Vec::new() };
    let file = [Path::new(item).file_name(), Path::new(item).file_stem()];
    let file = file.into_iter().filter_map(|name| name?.to_str());
    [task.id.as_str(), item].into_iter().chain(file).filter(|name| !name.is_empty()).collect()
}

impl Evidence {
    fn of(own_names: &[&str], message: &str, excerpt: &str, tests: &[String]) -> Self {
        let anonymous = |text: &str| own_names.iter().fold(text.into(), without_word);
        let general = |text: &str| without_numbers(&anonymous(text));
        match excerpt.lines().next().filter(|line| reports_failure(line)) {
            _ if !tests.is_empty() => Self::Tests(tests.iter().map(|it| anonymous(it)).collect()),
            Some(line) => Self::FailureLine(general(line)),
            None => {
                let last_line = excerpt.lines().last().unwrap_or_default();
                Self::MessageAndLastLine(general(message), general(last_line))
            }
        }
    }
}

/// Replaces `word` wherever it is not part of a longer word.
fn without_word(text: String, word: &&str) -> String {
    let (mut replaced, mut copied_to) = (String::new(), 0);
    for (start, _) in text.match_indices(word) {
        let end = start + word.len();
        let is_in_word = text[..start].ends_with(char::is_alphanumeric)
            || text[end..].starts_with(char::is_alphanumeric);
        if !is_in_word {
            replaced.extend([&text[copied_to..start], OWN_NAME]);
            copied_to = end;
        }
    }
    replaced + &text[copied_to..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_items_name_and_numbers_make_no_new_cause_but_another_error_does() {
        let of = |item, excerpt| Evidence::of(&[item], "it failed", excerpt, &[]);
        assert!(of("a", "error: a:12: a name is bad") != of("a", "error: a:12: no such file"));
        assert!(of("a", "error: a:12: bad name") == of("b", "error: b:7: bad name"));
        assert!(of("a", "error: no w-1fa02c9e/x") == of("b", "error: no w-d4b7ee30/x"));
        assert!(of("a", "took 3s\nno luck") == of("b", "took 41s\nno luck"));

        let with_test = |item, test: &str| Evidence::of(&[item], "", "", &[test.into()]);
        assert!(with_test("a", "a::parses") == with_test("b", "b::parses"));
        assert!(with_test("a", "case_1") != with_test("b", "case_2"));
    }
}
