//! Suites that are red already, flaky tests, and what an author is told of a failure.

use crate::samples::*;
use crate::support::*;

const ALL: [(&Sample, &str); 4] = [
    (&PYTHON, "python3 -m pytest --color=yes | tee $TMPDIR/log"),
    (&NODE, "FORCE_COLOR=1 npm test"),
    (&RUST, "cargo test --no-fail-fast --color=always"),
    (&GO, "go test ./..."),
];
const BREAKS_MUL: &str = "sed -i 's/a \\* b/a * b + 1/' $(git grep -l 'a \\* b')";

fn touching(ids: &[&'static str]) -> Vec<(&'static str, String)> {
    ids.iter().map(|id| (*id, format!("touch {id}.txt"))).collect()
}

#[test]
fn feedback_starts_with_the_failing_tests() {
    for (sample, verify) in ALL {
        let rig = sample.commit_after("");
        plan_tasks(
            &rig,
            &format!("verify = '{verify}'\nretries = 1"),
            &[("a", sample.breaks_add.into())],
        );
        rig.run(&[]).expect(1);
        let feedback = &rig.prompts("a")[1];
        assert_contains(
            feedback,
            &format!("```\nFailing tests: {0}\n\n--- {0}\n", sample.add_test),
        );
        assert!(!feedback.contains('\x1b') && !feedback.contains("[0m"), "{feedback}");
    }
}

#[test]
fn a_red_suite_pauses_the_run_until_its_failures_are_allowed() {
    for (sample, verify) in ALL {
        let rig = sample.commit_after(sample.breaks_add);
        let tasks = touching(&["a", "b", "c"]);
        plan_tasks(&rig, &format!("verify = '{verify}'"), &tasks);
        rig.run(&["-j", "1"]).expect(3).says("known_failures = \"allow\"");
        assert_eq!(rig.task("c")["attempts"], 0);

        plan_tasks(&rig, &format!("verify = '{verify}'\nknown_failures = 'allow'"), &tasks);
        rig.run(&["-j", "1"]).expect(0).says("did not count").says(sample.add_test);
        assert_eq!(["a", "b", "c"].map(|id| rig.prompts(id).len()), [1, 1, 1]);
        let message = rig.git(&["log", "-1", "--format=%B", "orchestrate/r"]);
        assert_contains(message, &format!("fails, as it did before: {}", sample.add_test));
    }
}

#[test]
fn a_known_failure_does_not_hide_a_new_one() {
    for (sample, verify) in ALL {
        let rig = sample.commit_after(sample.breaks_add);
        let head = format!("verify = '{verify}'\nknown_failures = 'allow'\nretries = 0");
        plan_tasks(&rig, &head, &[("a", BREAKS_MUL.into())]);
        rig.run(&[]).expect(1).says("did not fail before");
    }
}

#[test]
fn a_known_failure_excuses_only_a_check_that_ran_to_its_end() {
    for (sample, before, check) in [
        (&RUST, "", "verify = 'cargo test'"),
        (&PYTHON, "", "verify = 'python3 -m pytest && test -f calc.py'"),
        (&PYTHON, "", "verify = 'python3 -m pytest -xq | tail -1'"),
        (&PYTHON, "printf '\\tfalse\\n' >> Makefile", "verify = 'make test'"),
        (
            &NODE,
            "sed -i 's/node --test/& \\&\\& node --check calc.js/' package.json",
            "verify = 'npm test'",
        ),
        (&GO, "", "verify = 'go test -failfast ./...'"),
    ] {
        let rig = sample.commit_after(&format!("{}\n{before}", sample.breaks_add));
        plan_tasks(
            &rig,
            &format!("{check}\nknown_failures = 'allow'\nretries = 0"),
            &touching(&["a"]),
        );
        rig.run(&[]).expect(1).says("only a check that ran to its end");
    }
}

#[test]
fn a_known_failure_never_excuses_a_proof() {
    let rig = PYTHON.commit_after(PYTHON.breaks_add);
    let head = "prove = { tests = '*.txt', run = 'python3 -m pytest' }\nknown_failures = 'allow'\nretries = 0";
    plan_tasks(&rig, head, &touching(&["a"]));
    rig.run(&[]).expect(1).says(PYTHON.add_test);
}

#[test]
fn a_flaky_test_costs_no_turn() {
    // The check also runs on the base, which must not use up the one failure.
    let flaky = "import os\ndef test_flaky():\n    mark = os.environ['NOTES'] + '/once'\n    \
                 assert not os.path.exists('a.txt') or os.path.exists(mark) or os.mkdir(mark)\n";
    let rig = PYTHON.commit_after("");
    rig.commit("tests/test_flaky.py", flaky);
    plan_tasks(&rig, &format!("verify = '{}'", PYTHON.verify), &touching(&["a"]));
    rig.run(&[]).expect(0).says("is flaky");
    assert_eq!(rig.prompts("a").len(), 1);
}

#[test]
fn a_failure_that_every_new_checkout_has_is_not_flaky() {
    let rig = PYTHON.commit_after("echo cache >> .gitignore");
    let needs_a_cache = "sed -i 's/return a + b/import os; return a + b if os.path.isdir(\"cache\") else os.mkdir(\"cache\")/' calc.py";
    plan_tasks(
        &rig,
        &format!("verify = '{}'\nretries = 1", PYTHON.verify),
        &[("a", needs_a_cache.into())],
    );
    rig.run(&[]).expect(1).says(PYTHON.add_test);
}

#[test]
fn a_known_failure_does_not_excuse_a_test_of_the_same_name_in_another_file() {
    let rig = NODE.commit_after("echo exports.n = 1 > n.js");
    for (file, number) in [("one", 1), ("two", 2)] {
        let body = format!("require('assert').equal(require('../n.js').n, {number})");
        rig.commit(
            &format!("test/{file}.js"),
            &format!("require('node:test')('works', () => {body});"),
        );
    }
    let head = "verify = 'npm test'\nknown_failures = 'allow'\nretries = 0";
    plan_tasks(&rig, head, &[("a", "echo exports.n = 2 > n.js".into())]);
    rig.run(&[]).expect(1).says("did not fail before: works");
}

#[test]
fn a_mistyped_or_missing_runner_costs_no_retry() {
    for (sample, before, verify) in [
        (&RUST, "", "cargo tset"),
        (&PYTHON, "", "python3 -m pytets"),
        (&PYTHON, "", "python3 -m pytest tets/"),
        (&NODE, "", "npm run tset"),
        (&NODE, "sed -i 's/node --test/jest/' package.json", "npm test"),
        (&GO, "", "go tset ./..."),
    ] {
        let rig = sample.commit_after(before);
        plan_tasks(&rig, &format!("verify = '{verify}'"), &touching(&["a", "b", "c"]));
        rig.run(&["-j", "1"]).expect(3);
        assert_eq!([&rig.task("a")["attempts"], &rig.task("c")["attempts"]], [1, 0], "{verify}");
    }
}
