//! Parses the output of `cargo test` into test results, for `shim`. Does no I/O.

use super::{MAX_TESTS, OutputParser, TestCase, TestRun, TestStatus, push_line};

pub struct CargoParser {
    run: TestRun,
    /// The tests of the binary that is running. Only its last line shows that they ran to their end.
    started: Vec<TestCase>,
    /// The index in `started` of the test whose captured output is being printed.
    printing_test: Option<usize>,
    /// Whether the lines that follow may be the names of failed tests.
    lists_failures: bool,
    /// Whether cargo was told to run every binary, or has only one to run.
    runs_every_binary: bool,
}

impl CargoParser {
    /// With `is_workspace`, each of its packages may have the target that the arguments name.
    pub fn new(arguments: &[String], is_workspace: bool) -> Self {
        let is_target =
            |word: &&String| ["--lib", "--doc", "--test", "--bin"].contains(&word.as_str());
        let widens =
            |word: &String| ["--workspace", "--all", "--tests", "--bins"].contains(&word.as_str());
        let has_one_target = arguments.iter().filter(is_target).count() == 1
            && !arguments.iter().any(widens)
            && !is_workspace;
        Self {
            run: TestRun::one_report(),
            started: Vec::new(),
            printing_test: None,
            lists_failures: false,
            runs_every_binary: has_one_target || arguments.iter().any(|it| it == "--no-fail-fast"),
        }
    }

    fn end_binary(&mut self, has_finished: bool) {
        self.run.stopped_early |= !has_finished && !self.started.is_empty();
        for mut test in self.started.drain(..).filter(|it| has_finished || it.has_failed()) {
            // A documentation test's line number changes with every line added above it, so it is dropped.
            if let Some((id, _)) = test.id.split_once(" (line ") {
                test.id = id.into();
            }
            let panic =
                test.output.split_once(" panicked at ").and_then(|(_, at)| at.split_once(':'));
            test.failed_in = panic.map(|(file, _)| file.to_owned()).unwrap_or_default();
            test.name = test.id.rsplit([':', ' ']).next().unwrap_or_default().into();
            self.run.push(test);
        }
        (self.printing_test, self.lists_failures) = (None, false);
    }

    fn position_of(&self, id: &str) -> Option<usize> {
        self.started.iter().position(|test| test.id == id)
    }
}

impl OutputParser for CargoParser {
    fn read(&mut self, line: &str) {
        let heading = line.strip_prefix("---- ").and_then(|it| it.strip_suffix(" stdout ----"));
        if line.starts_with("test result: ") {
            self.end_binary(true);
        } else if let Some(id) = heading {
            self.printing_test = self.position_of(id);
        } else if line == "failures:" {
            (self.printing_test, self.lists_failures) = (None, true);
        } else if let Some(printing_test) = self.printing_test {
            push_line(&mut self.started[printing_test].output, line);
        } else if self.lists_failures {
            // With `--nocapture`, a test's output can stand between its name and its result.
            if let Some(failed) = self.position_of(line.trim()) {
                self.started[failed].status = TestStatus::Failed;
            }
        } else if line.starts_with("running ") && line.ends_with(" tests") {
            self.end_binary(false);
        } else if let Some((start, result)) = line.split_once(" ... ")
            && let Some((_, id)) = start.split_once("test ")
            && self.started.len() < MAX_TESTS
        {
            let status = match result.split([',', ' ']).next() {
                Some("ignored") => TestStatus::Skipped,
                Some("FAILED") => TestStatus::Failed,
                _ => TestStatus::Passed,
            };
            let kinds = [" - should panic", " - compile fail", " - compile"];
            let id = kinds.iter().find_map(|kind| id.strip_suffix(kind)).unwrap_or(id);
            self.started.push(TestCase::new(id, "", status));
        }
    }

    fn finish(mut self: Box<Self>, has_passed: bool) -> TestRun {
        self.end_binary(false);
        if !has_passed && self.run.failed().next().is_none() {
            self.run.push(TestCase::new("the build of the tests", "", TestStatus::FailedToLoad));
        }
        self.run.stopped_early |= !has_passed && !self.runs_every_binary;
        self.run
    }
}

#[cfg(test)]
mod tests {
    use super::super::read_all;
    use super::*;

    const RED: &str = "\nrunning 3 tests\ntest a::slow ... ignored, takes long\n\
                       test a::panics - should panic ... ok\ntest b ... noise\nFAILED\n\nfailures:\n\n\
                       ---- b stdout ----\ntest fake ... ok\n\nfailures:\n    b\n\ntest result: FAILED.\n\
                       running 1 test\ntest src/lib.rs - add (line 3) ... ok\ntest result: ok.\n";

    #[test]
    fn each_test_has_its_status_and_a_failure_its_output() {
        let run =
            read_all(Box::new(CargoParser::new(&["--no-fail-fast".into()], false)), RED, false);
        let expected = [
            ("a::slow", TestStatus::Skipped),
            ("a::panics", TestStatus::Passed),
            ("b", TestStatus::Failed),
            ("src/lib.rs - add", TestStatus::Passed),
        ];
        assert_eq!((run.statuses(), run.stopped_early), (expected.into(), false));
        assert_eq!(run.tests[2].output, "test fake ... ok");
        assert!(read_all(Box::new(CargoParser::new(&[], false)), RED, false).stopped_early);
    }

    #[test]
    fn a_binary_that_exits_half_way_has_passed_no_test() {
        let run =
            read_all(Box::new(CargoParser::new(&[], false)), "running 2 tests\ntest a ... ", true);
        assert_eq!((run.statuses(), run.stopped_early), (vec![], true));
    }
}
