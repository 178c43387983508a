//! Tells whether a line of a command's output reports a failure. `output_excerpt` keeps the first such line, and
//! `report` starts what it shows of a failure there.

/// These are compared in lower case.
const FAILURE_STARTS: [&str; 10] =
    ["not ok", "fail", "--- fail", "error", "fatal", "panic", "assert", "✗", "✖", "×"];
const FAILURE_PHRASES: [&str; 3] = ["error:", ": error", "panicked at"];
const SUCCESS_STARTS: [&str; 6] = ["ok ", "pass", "--- pass", "# subtest", "✓", "✔"];
const SUCCESS_ENDS: [&str; 4] = ["... ok", "errors: 0", "failed: 0", "failures: 0"];

pub fn reports_failure(line: &str) -> bool {
    let lower = line.trim().to_lowercase();
    let starts_with = |starts: &[&str]| starts.iter().any(|start| lower.starts_with(start));
    // A test that passes may be named after an error.
    let reports_success = starts_with(&SUCCESS_STARTS)
        || SUCCESS_ENDS.iter().any(|end| lower.ends_with(end))
        || line.contains(" PASSED");
    let has_phrase =
        line.contains("FAILED") || FAILURE_PHRASES.iter().any(|phrase| lower.contains(phrase));
    !reports_success && (starts_with(&FAILURE_STARTS) || has_phrase)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pass_that_names_an_error_is_no_failure() {
        for line in [
            "ok 3 - shows an error: fine",
            "test op_error::tests::kinds ... ok",
            "tests/test_io.py::TestError::test_text PASSED [ 10%]",
            "Errors: 0",
        ] {
            assert!(!reports_failure(line), "{line}");
        }
        for line in ["not ok 4", "test sums::adds ... FAILED", "ValueError: 0", "Errors: 10"] {
            assert!(reports_failure(line), "{line}");
        }
    }
}
