//! The `--junit` report, which `cli` writes. It has a test case for each task, so that a CI page
//! shows what failed and why.

use std::time::Duration;

use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use super::status::StatusReport;
use super::task_status::TaskState;
use crate::event::RunStatus;
use crate::text;

pub fn junit(status: &StatusReport) -> String {
    let mut suite = TestSuite::new(xml_safe(&status.name));
    for task in &status.tasks {
        let reason =
            task.error.as_deref().or(task.waiting_for.as_deref()).unwrap_or(task.status.name());
        let outcome = match task.status {
            TaskState::Done => TestCaseStatus::success(),
            TaskState::Failed | TaskState::Cancelled => {
                with_reason(TestCaseStatus::non_success(NonSuccessKind::Failure), reason)
            }
            TaskState::Blocked => with_reason(
                TestCaseStatus::non_success(NonSuccessKind::Error),
                &format!("blocked: {reason}"),
            ),
            _ => with_reason(TestCaseStatus::skipped(), reason),
        };
        let mut case =
            TestCase::new(xml_safe(&text::escape_unprintable(task.id.as_str())), outcome);
        case.set_classname(xml_safe(&status.name)).set_time(Duration::from_secs_f64(task.seconds));
        if let Some(receipt) = &task.receipt {
            case.set_system_out(xml_safe(&receipt.to_string()));
        }
        suite.add_test_case(case);
    }
    // A run that did not succeed must not look all green, so add a failing case where no task explains it.
    let final_failure = status.final_check.as_ref().and_then(|check| check.failure.as_ref());
    let is_explained = suite.failures + suite.errors > 0 || status.status == RunStatus::Done;
    let extra = final_failure.map(|failure| ("final check", failure.to_string()));
    if let Some((name, reason)) =
        extra.or(status.reason.clone().filter(|_| !is_explained).map(|reason| ("run", reason)))
    {
        let mut case = TestCase::new(
            name,
            with_reason(TestCaseStatus::non_success(NonSuccessKind::Failure), &reason),
        );
        case.set_classname(xml_safe(&status.name));
        suite.add_test_case(case);
    }
    let mut report = Report::new(status.id.as_str());
    report.set_time(Duration::from_secs_f64(status.seconds)).add_test_suite(suite);
    report.to_string().expect("writing to a string cannot fail")
}

fn with_reason(mut outcome: TestCaseStatus, reason: &str) -> TestCaseStatus {
    outcome
        .set_message(xml_safe(reason.lines().next().unwrap_or_default()))
        .set_description(xml_safe(reason));
    outcome
}

/// Removes what XML cannot hold: control characters, U+FFFE and U+FFFF.
fn xml_safe(text: &str) -> String {
    text::printable(text).replace(['\u{fffe}', '\u{ffff}'], "")
}
