//! Honest changes to tests, none of which may cost a turn or a question.

use crate::samples::*;

#[track_caller]
fn assert_all_land(sample: &Sample, before: &str, changes: &[(&str, &str)]) {
    let rig = sample.commit_after(before);
    let rows: Vec<_> = changes.iter().map(|(id, command)| (*id, command.to_string())).collect();
    // On branches of their own, so that all start from the same files.
    plan_tasks(
        &rig,
        &format!("verify = '{}'\n[deliver]\nbranches = 'per-task'", sample.verify),
        &rows,
    );
    let output = rig.run(&["-j", "2"]);
    for (id, _) in changes {
        let task = rig.task(id);
        let log = || rig.orchestrate(&["logs", "r", id]).stdout;
        assert!(task["status"] == "done" && task["attempts"] == 1, "{task:#}\n{}", log());
    }
    output.expect(0);
}

#[test]
fn with_pytest() {
    #[rustfmt::skip]
    assert_all_land(&PYTHON, "", &[
        ("source", "sed -i 's/a + b/b + a/' calc.py"),
        ("new_test", "echo 'neg = lambda a: -a' >> calc.py; printf 'from calc import neg\\ndef test_neg():\\n    assert neg(1) == -1\\n' >> tests/test_calc.py"),
        ("new_file", "printf 'def test_more():\\n    assert 1\\n' > tests/test_more.py"),
        ("moved", "mkdir tests/unit; mv tests/test_calc.py tests/unit/"),
        ("renamed", "sed -i 's/test_add/test_sum/; s/test_mul/test_product/' tests/test_calc.py"),
        ("fixture", "echo ' 5 ' > tests/sum.txt"),
        ("parameters", "sed -i 's/\\[1, 2\\]/[1, 2, 3], ids=\"abc\"/' tests/test_calc.py"),
        ("conftest", "printf 'import pytest\\n@pytest.fixture\\ndef one():\\n    return 1\\n' > tests/conftest.py; printf 'def test_one(one):\\n    assert one\\n' > tests/test_one.py"),
        ("product_code", "mkdir spec; echo 'ONE = 1' > spec/one.py; echo 'import spec.one' >> calc.py; echo >> tests/test_calc.py"),
        ("dependency", "echo 'dependencies = [\"six\"]' >> pyproject.toml"),
    ]);
}

#[test]
fn with_pytest_when_the_tests_could_not_be_loaded() {
    let rows = [("implements", "printf 'def mul(a, b):\\n    return a * b\\n' >> calc.py")];
    assert_all_land(&PYTHON, "sed -i '/def mul/,$d' calc.py", &rows);
}

#[test]
fn with_the_first_tests_of_a_project() {
    let adds = "mkdir tests; printf 'def test_a():\\n    pass\\n' > tests/test_a.py; printf '[pytest]\\ntestpaths = tests\\n' > pytest.ini";
    assert_all_land(&PYTHON, "rm -r tests", &[("adds", adds)]);
    let adds = "echo '{\"scripts\": {\"test\": \"node --test\"}}' > package.json; echo > a.test.js";
    assert_all_land(&NODE, "rm -r test; echo {} > package.json", &[("adds", adds)]);
}

#[test]
fn with_node() {
    #[rustfmt::skip]
    assert_all_land(&NODE, "", &[
        ("new_test", "echo \"test('more', () => {});\" >> test/calc.test.js"),
        ("moved", "mv test/calc.test.js test/sums.test.js"),
        ("renamed", "sed -i 's/adds/sums two numbers/' test/calc.test.js"),
        ("grouped", "sed -i \"s/^test('adds.*/require('node:test').describe('sums', () => { & });/\" test/calc.test.js"),
        ("fixture", "echo 5.0 > test/sum.json"),
        ("manifest", "sed -i 's/\"test\":/\"start\": \"node calc.js\", &/; s/node --test/& --test-reporter=spec/' package.json"),
    ]);
}

#[test]
fn with_cargo() {
    #[rustfmt::skip]
    assert_all_land(&RUST, "", &[
        ("source", "sed -i '1i // Two more lines.\\n' src/lib.rs"),
        ("new_test", "sed -i 's/^pub fn add/pub fn one() -> i32 { 1 }\\n&/; s/use super::.*/&\\n    use crate::one as unit;\\n    #[test] fn is_one() { assert_eq!(unit(), 1); }/' src/lib.rs"),
        ("renamed", "sed -i 's/fn adds/fn sums/' src/lib.rs; mv tests/products.rs tests/all.rs"),
        ("stricter", "sed -i 's/3), 5);/& assert_eq!(add(0, 0), 0);/' src/lib.rs"),
        ("moved_with_code", "mv src/lib.rs src/all.rs; echo 'mod all; pub use all::*;' > src/lib.rs"),
        ("moved_to_a_file", "sed -n '/use super/,/fn adds/p' src/lib.rs > src/tests.rs; sed -i '/^mod tests/,$c mod tests;' src/lib.rs"),
    ]);
}

#[test]
fn with_go() {
    #[rustfmt::skip]
    assert_all_land(&GO, "", &[
        ("new_test", "echo 'func One() int { return 1 }' >> calc.go; echo 'func TestOne(t *testing.T) { One() }' >> calc_test.go"),
        ("moved", "mv calc_test.go sums_test.go"),
        ("renamed", "sed -i s/TestAdd/TestSum/ calc_test.go"),
        ("prints", "sed -i 's/^package calc/&; import \"fmt\"/; s/return a + b/fmt.Print(a); &/' calc.go"),
        ("message", "sed -i 's/wrong sum/2 and 3 make 5/' calc_test.go"),
    ]);
}

#[test]
fn with_a_formatter_before_the_tests() {
    let sample = Sample { verify: "test -z \"$(gofmt -l .)\" && go test ./...", ..GO };
    assert_all_land(&sample, "", &[("formats", "gofmt -w .")]);
}

#[test]
fn with_a_check_that_selects_the_new_test() {
    let rig = PYTHON.commit_after("");
    let adds =
        "printf 'def test_new():\\n    pass\\n' | tee tests/test_new.py >> tests/test_calc.py"
            .to_owned();
    let verify =
        "['python3 -m pytest tests/test_calc.py::test_new', 'python3 -m pytest tests/test_new.py']";
    plan_tasks(&rig, &format!("verify = {verify}"), &[("a", adds)]);
    rig.run(&[]).expect(0);
    assert_eq!(rig.prompts("a").len(), 1);
}

#[test]
fn the_base_is_run_once_for_all_tasks_and_a_diff_without_tests_no_second_time() {
    let rig = PYTHON.commit_after("");
    let verify =
        format!("verify = 'git rev-parse HEAD^{{tree}} >> $NOTES/trees; {}'", PYTHON.verify);
    plan_tasks(&rig, &verify, &[("a", "touch a.py".into()), ("b", "touch b.py".into())]);
    rig.run(&["-j", "1"]).expect(0);
    let base = rig.git(&["rev-parse", "main^{tree}"]);
    assert_eq!(rig.note("trees").iter().filter(|tree| **tree == base).count(), 1);
    let log = rig.orchestrate(&["logs", "r", "a"]).stdout;
    assert!(!log.contains("As it was"), "{log}");
}
