//! Finds out which tests a check ran, by name, and how each ended. The rest of `checks` compares those results.
//!
//! `collect` asks the runners for reports and gathers them. `shim` wraps the runners that cannot be asked through the
//! environment. `compare` finds the tests that no longer run.

mod cargo;
mod collect;
pub mod compare;
mod go;
mod junit;
pub mod shim;
mod tap;

use std::collections::HashMap;
use std::hash::Hash;

use serde::{Deserialize, Serialize};

pub use collect::TestReportCollector;

use crate::text;

const MAX_TESTS: usize = 200_000;
const MAX_OUTPUT_BYTES: usize = 3000;
const MAX_TESTS_WITH_OUTPUT: usize = 20;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TestCase {
    /// The id that its runner prints. Two tests may have the same one.
    pub id: String,
    /// The name in the source, without its module and its parameters.
    pub name: String,
    /// The file that defines it, if the runner says.
    pub file: Option<String>,
    pub status: TestStatus,
    /// The file in which it failed. This tells apart tests whose ids name no file and so may be equal.
    pub failed_in: String,
    /// What it printed, if it failed.
    pub output: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum TestStatus {
    #[default]
    Passed,
    Failed,
    Skipped,
    /// It stands for a file or package whose tests could not even be listed.
    FailedToLoad,
}

/// What the runners of one check have reported.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct TestRun {
    pub tests: Vec<TestCase>,
    /// The number of reports, which is one for each time that a runner ran.
    pub reports: usize,
    /// Whether a runner gave up before its last test.
    pub stopped_early: bool,
    /// The number of tests whose output has been kept.
    outputs: usize,
}

impl TestCase {
    pub fn new(id: impl Into<String>, name: &str, status: TestStatus) -> Self {
        Self { id: id.into(), name: name.into(), status, ..Self::default() }
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.status, TestStatus::Failed | TestStatus::FailedToLoad)
    }
}

impl TestRun {
    fn one_report() -> Self {
        Self { reports: 1, ..Self::default() }
    }

    /// Whether every test that ran in `earlier` has run here too.
    pub fn has_run_all_of(&self, earlier: &Self) -> bool {
        subtract_tests(earlier.ran(), self.ran(), |test| &test.id).is_empty()
    }

    fn push(&mut self, mut test: TestCase) {
        let keeps_output = test.has_failed() && self.outputs < MAX_TESTS_WITH_OUTPUT;
        test.output = match keeps_output {
            true => text::truncate_middle(test.output.trim_matches('\n'), MAX_OUTPUT_BYTES),
            false => String::new(),
        };
        self.outputs += usize::from(keeps_output);
        self.stopped_early |=
            test.status == TestStatus::FailedToLoad || self.tests.len() == MAX_TESTS;
        if self.tests.len() < MAX_TESTS {
            self.tests.push(test);
        }
    }

    fn append(&mut self, other: Self) {
        self.reports += other.reports;
        self.stopped_early |= other.stopped_early;
        other.tests.into_iter().for_each(|test| self.push(test));
    }

    pub fn failed(&self) -> impl Iterator<Item = &TestCase> + Clone {
        self.tests.iter().filter(|test| test.has_failed())
    }

    pub fn ran(&self) -> impl Iterator<Item = &TestCase> + Clone {
        self.tests.iter().filter(|test| test.status != TestStatus::Skipped)
    }

    /// Whether a test has run and failed. Code that does not build fails every time.
    pub fn may_be_flaky(&self) -> bool {
        self.tests.iter().any(|test| test.status == TestStatus::Failed)
    }

    /// The tests that fail here, and do not in `other`.
    pub fn failures_not_in(&self, other: &Self) -> Vec<&TestCase> {
        subtract_tests(self.failed(), other.failed(), |test| (&test.id, &test.failed_in))
    }
}

/// `tests`, less one with the same `key` for each of `others`.
fn subtract_tests<'a: 'k, 'k, K: Eq + Hash>(
    tests: impl Iterator<Item = &'a TestCase>,
    others: impl Iterator<Item = &'k TestCase>,
    key: impl Fn(&'k TestCase) -> K,
) -> Vec<&'a TestCase> {
    let mut counts: HashMap<K, usize> = HashMap::new();
    others.for_each(|test| *counts.entry(key(test)).or_default() += 1);
    let is_left = |test: &&'a TestCase| match counts.get_mut(&key(test)) {
        Some(count @ 1..) => {
            *count -= 1;
            false
        }
        _ => true,
    };
    tests.filter(is_left).collect()
}

/// Reads a runner's output as it comes.
trait OutputParser {
    fn read(&mut self, line: &str);
    fn finish(self: Box<Self>, has_passed: bool) -> TestRun;
}

/// Adds a line to a test's output, up to a limit. The start is kept, as it says why the test failed.
fn push_line(output: &mut String, line: &str) {
    if output.len() < MAX_OUTPUT_BYTES {
        output.push_str(text::head(line, MAX_OUTPUT_BYTES));
        output.push('\n');
    }
}

/// Reads `output` as the report of each runner, and compares the results with each other.
#[cfg(any(test, feature = "fuzz"))]
pub fn read_as_every_report(output: &str) {
    let mut all = junit::read(output).unwrap_or_default();
    for (arguments, has_passed) in [(&[][..], true), (&["-json".to_owned()], false)] {
        let parsers: [Box<dyn OutputParser>; 3] = [
            Box::new(cargo::CargoParser::new(&[], has_passed)),
            Box::new(go::GoParser::new(arguments)),
            Box::new(tap::TapParser::new()),
        ];
        parsers.into_iter().for_each(|parser| all.append(read_all(parser, output, has_passed)));
    }
    assert!(all.failures_not_in(&all).is_empty());
}

#[cfg(any(test, feature = "fuzz"))]
fn read_all(mut reader: Box<dyn OutputParser>, output: &str, has_passed: bool) -> TestRun {
    output.lines().for_each(|line| reader.read(line));
    reader.finish(has_passed)
}

#[cfg(test)]
impl TestRun {
    fn statuses(&self) -> Vec<(&str, TestStatus)> {
        self.tests.iter().map(|test| (test.id.as_str(), test.status)).collect()
    }
}
