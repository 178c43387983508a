//! Parses the output of `go test -v` and of `go test -json` into test results, for `shim`. Does no I/O.

use std::collections::HashMap;

use serde::Deserialize;

use super::{MAX_TESTS, OutputParser, TestCase, TestRun, TestStatus, push_line};

pub struct GoParser {
    run: TestRun,
    /// With `-json`, the output of packages is interleaved. Otherwise there is one entry, with an empty key, because
    /// a package's name comes after its tests.
    packages: HashMap<String, GoPackage>,
    stops_at_a_failure: bool,
}

#[derive(Default)]
struct GoPackage {
    tests: Vec<TestCase>,
    /// The output of the tests that have started and not passed.
    outputs: HashMap<String, String>,
    current: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct GoJsonEvent {
    #[serde(default)]
    package: String,
    #[serde(default)]
    output: String,
}

impl GoParser {
    pub fn new(arguments: &[String]) -> Self {
        Self {
            run: TestRun::one_report(),
            packages: HashMap::new(),
            stops_at_a_failure: arguments.iter().any(|word| word.contains("failfast")),
        }
    }

    fn read_text(&mut self, key: &str, line: &str) {
        let package = self.packages.entry(key.into()).or_default();
        // What a test prints need not end with a newline.
        let result =
            ["--- PASS: ", "--- FAIL: ", "--- SKIP: "].iter().find_map(|it| line.rfind(it));
        let line = &line[result.unwrap_or(0)..];
        let words: Vec<_> = line.split_whitespace().take(3).collect();
        match words[..] {
            ["===", _, name] => package.current = name.into(),
            ["---", result, name] if package.tests.len() < MAX_TESTS => {
                let status = match result {
                    "PASS:" => TestStatus::Passed,
                    "SKIP:" => TestStatus::Skipped,
                    _ => TestStatus::Failed,
                };
                let output = package.outputs.remove(name).unwrap_or_default();
                let function = name.split('/').next().unwrap_or(name);
                package.tests.push(TestCase { output, ..TestCase::new(name, function, status) });
            }
            [result @ ("ok" | "FAIL"), name, ..]
                if line.contains('\t') && line.starts_with(result) =>
            {
                let GoPackage { tests, outputs, .. } = std::mem::take(package);
                if result == "FAIL" && !tests.iter().any(TestCase::has_failed) {
                    let output = outputs.into_values().collect();
                    self.run.push(TestCase {
                        output,
                        ..TestCase::new(name, "", TestStatus::FailedToLoad)
                    });
                }
                for test in tests {
                    self.run.push(TestCase { id: format!("{name}.{}", test.id), ..test });
                }
            }
            _ => {
                // A panic ends all the tests of its package.
                self.run.stopped_early |= line.starts_with("panic: ");
                push_line(package.outputs.entry(package.current.clone()).or_default(), line);
            }
        }
    }
}

impl OutputParser for GoParser {
    fn read(&mut self, line: &str) {
        match serde_json::from_str::<GoJsonEvent>(line) {
            Ok(event) => event.output.lines().for_each(|line| self.read_text(&event.package, line)),
            Err(_) => self.read_text("", line),
        }
    }

    fn finish(mut self: Box<Self>, has_passed: bool) -> TestRun {
        if !has_passed && self.run.failed().next().is_none() {
            self.run.push(TestCase::new("the build of the tests", "", TestStatus::FailedToLoad));
        }
        self.run.stopped_early |= !has_passed && self.stops_at_a_failure;
        self.run
    }
}

/// Whether only `-v` makes go print this line.
pub fn is_verbose(line: &str) -> bool {
    let line = line.trim();
    line == "PASS" || ["=== ", "--- PASS:", "--- SKIP:"].iter().any(|start| line.starts_with(start))
}

#[cfg(test)]
mod tests {
    use super::super::read_all;
    use super::*;

    const OUTPUT: &str = "=== RUN   TestA\n=== RUN   TestA/one\n    a_test.go:9: got 1\n\
                          --- FAIL: TestA (0.00s)\n    --- FAIL: TestA/one (0.00s)\n\
                          --- SKIP: TestB (0.00s)\nFAIL\nFAIL\tm/a\t0.1s\n\
                          printed--- PASS: TestA (0.00s)\nok  \tm/b\t(cached)\nFAIL\tm/c [build failed]\n";

    #[test]
    fn text_and_json_give_the_same_tests() {
        let as_json = |line| serde_json::json!({"Package": "m", "Output": line}).to_string() + "\n";
        for output in [OUTPUT.to_owned(), OUTPUT.lines().map(as_json).collect()] {
            let run = read_all(Box::new(GoParser::new(&[])), &output, false);
            let expected = [
                ("m/a.TestA", TestStatus::Failed),
                ("m/a.TestA/one", TestStatus::Failed),
                ("m/a.TestB", TestStatus::Skipped),
                ("m/b.TestA", TestStatus::Passed),
                ("m/c", TestStatus::FailedToLoad),
            ];
            assert_eq!(run.statuses(), expected);
            assert_eq!(run.tests[1].output, "    a_test.go:9: got 1");
        }
    }
}
