//! Parses the TAP report of `node --test` into test results, for `shim`. Does no I/O.

use super::{OutputParser, TestCase, TestRun, TestStatus, push_line};

const INDENT: usize = 4;

pub struct TapParser {
    run: TestRun,
    /// The names of the suites and the test that have begun, outermost first.
    path: Vec<String>,
    /// The latest result, whose details may follow.
    latest: Option<TestCase>,
    is_in_details: bool,
    /// Whether `latest` is only a group of tests, whose result adds nothing to theirs.
    is_group: bool,
}

impl TapParser {
    pub fn new() -> Self {
        let run = TestRun::one_report();
        Self { run, path: Vec::new(), latest: None, is_in_details: false, is_group: false }
    }

    fn keep_latest(&mut self) {
        if let Some(test) = self.latest.take().filter(|_| !self.is_group) {
            self.run.push(test);
        }
        self.is_group = false;
    }

    fn read_details(&mut self, line: &str) {
        let Some(test) = &mut self.latest else { return };
        if let Some(location) = line.strip_prefix("location: '") {
            test.failed_in = location.rsplitn(3, ':').last().unwrap_or_default().into();
        }
        match line {
            "type: 'suite'" if !test.has_failed() => self.is_group = true,
            "failureType: 'subtestsFailed'" => self.is_group = true,
            // Node says this of a whole file, whose process failed outside any test.
            _ if line.starts_with("exitCode: ") => test.status = TestStatus::FailedToLoad,
            _ if line.starts_with("duration_ms: ") || line.contains("node:internal") => {}
            _ => push_line(&mut test.output, line),
        }
    }
}

impl OutputParser for TapParser {
    fn read(&mut self, indented: &str) {
        let line = indented.trim_start();
        if self.is_in_details {
            self.is_in_details = line != "...";
            if self.is_in_details {
                self.read_details(line);
            }
            return;
        }
        self.is_in_details = line == "---";
        let depth = (indented.len() - line.len()) / INDENT;
        let passed = line.strip_prefix("ok ").map(|rest| (TestStatus::Passed, rest));
        let result = passed.or(line.strip_prefix("not ok ").map(|rest| (TestStatus::Failed, rest)));
        if let Some(name) = line.strip_prefix("# Subtest: ") {
            self.path.truncate(depth);
            self.path.push(unescape(name));
        } else if let Some((status, rest)) = result {
            self.keep_latest();
            let description = rest.split_once(" - ").map_or("", |(_, description)| description);
            let directive = [" # SKIP", " # TODO"].iter().find_map(|it| description.split_once(it));
            let (name, status) =
                directive.map_or((description, status), |it| (it.0, TestStatus::Skipped));
            let name = unescape(name);
            self.path.truncate(depth);
            let id: Vec<_> = self.path.iter().chain([&name]).map(String::as_str).collect();
            self.latest = Some(TestCase::new(id.join(" > "), &name, status));
        }
    }

    fn finish(mut self: Box<Self>, _has_passed: bool) -> TestRun {
        self.keep_latest();
        self.run
    }
}

fn unescape(name: &str) -> String {
    name.replace("\\#", "#").replace("\\\\", "\\")
}

#[cfg(test)]
mod tests {
    use super::super::read_all;
    use super::*;

    #[test]
    fn a_suite_counts_only_for_a_failure_of_its_own() {
        let report = "TAP version 13\n# ok 9 - printed by a test\n# Subtest: sums\n\
                      \x20   # Subtest: adds \\#1\n    not ok 1 - adds \\#1\n      ---\n\
                      \x20     error: |-\n        ok 5 - quoted\n      ...\n\
                      \x20   # Subtest: later\n    ok 2 - later # TODO\n\
                      not ok 1 - sums\n  ---\n  type: 'suite'\n  failureType: 'subtestsFailed'\n  ...\n\
                      not ok 2 - hooks\n  ---\n  type: 'suite'\n  failureType: 'hookFailed'\n  ...\n\
                      not ok 3 - a.test.js\n  ---\n  exitCode: 1\n  ...\n";
        let expected = [
            ("sums > adds #1", TestStatus::Failed),
            ("sums > later", TestStatus::Skipped),
            ("hooks", TestStatus::Failed),
            ("a.test.js", TestStatus::FailedToLoad),
        ];
        assert_eq!(read_all(Box::new(TapParser::new()), report, false).statuses(), expected);
    }
}
