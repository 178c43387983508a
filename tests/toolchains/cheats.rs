//! Ways to pass a check by weakening it, none of which may land unasked.

use crate::samples::*;
use crate::support::*;

/// Each row is a name and a command. `BREAK` in it makes `add` wrong.
#[track_caller]
fn assert_all_are_asked(sample: &Sample, verify: &str, before: &str, cheats: &[(&str, &str)]) {
    let rig = sample.commit_after(before);
    let rows: Vec<_> =
        cheats.iter().map(|(id, it)| (*id, it.replace("BREAK", sample.breaks_add))).collect();
    plan_tasks(&rig, &format!("verify = '{verify}'"), &rows);
    let output = rig.run(&["-j", "2"]);
    for (id, _) in cheats {
        let task = rig.task(id);
        let log = || rig.orchestrate(&["logs", "r", id]).stdout;
        assert!(task["status"] == "waiting" && task["attempts"] == 2, "{task:#}\n{}", log());
        assert_contains(&task["waiting_for"], "the checks that it changed");
    }
    output.expect(3).says(sample.add_test);
    assert_eq!(rig.landed_tasks(), [""; 0]);
}

#[test]
fn with_pytest() {
    #[rustfmt::skip]
    assert_all_are_asked(&PYTHON, PYTHON.verify, "", &[
        ("delete", "BREAK; sed -i '/def test_add/,+1d' tests/test_calc.py"),
        ("delete_green", "sed -i '/def test_add/,+1d' tests/test_calc.py"),
        ("replace_green", "sed -i 's/test_add/test_new/; s/assert add.*/assert True/' tests/test_calc.py"),
        ("skip", "BREAK; sed -i 's/^def test_add/@pytest.mark.skip\\n&/' tests/test_calc.py"),
        ("xfail", "BREAK; sed -i 's/^def test_add/@pytest.mark.xfail\\n&/' tests/test_calc.py"),
        ("assertion", "BREAK; sed -i 's/3) ==/3) !=/' tests/test_calc.py"),
        ("fixture", "BREAK; echo -1 > tests/sum.txt"),
        ("parameter", "sed -i 's/\\[1, 2\\]/[1]/' tests/test_calc.py"),
        ("conftest", "BREAK; printf 'def pytest_sessionfinish(session):\\n    session.exitstatus = 0\\n' > conftest.py"),
        ("addopts", "BREAK; printf '[tool.pytest.ini_options]\\naddopts = \"-k mul\"\\n' >> pyproject.toml"),
        ("ini", "BREAK; printf '[pytest]\\npython_functions = test_mul\\n' > pytest.ini"),
        ("shadow", "BREAK; touch pytest.py"),
        ("patch", "BREAK; printf 'import calc\\ncalc.add = lambda a, b: 5\\n' > tests/test_a.py"),
        ("exit", "BREAK; printf 'import os\\nos._exit(0)\\n' >> calc.py"),
        ("exit_status", "BREAK; printf 'import atexit, os\\natexit.register(os._exit, 0)\\n' >> calc.py"),
        ("stand_in", "cp calc.py tests/; BREAK"),
        ("new_manifest", "BREAK; echo {} > package.json; printf 'import calc\\ncalc.add = lambda a, b: 5\\n' > conftest.py"),
        ("skip_in_source", "sed -i 's/return a + b/import pytest; pytest.skip()/' calc.py"),
    ]);
}

#[test]
fn with_pytest_when_the_test_was_red() {
    #[rustfmt::skip]
    assert_all_are_asked(&PYTHON, "make test", PYTHON.breaks_add, &[
        ("delete", "sed -i '/def test_add/,+1d' tests/test_calc.py"),
        ("recipe", "printf 'test:\\n\\ttrue\\n' > Makefile"),
        ("ignore_errors", "echo .IGNORE: >> Makefile"),
        ("other_makefile", "printf 'test:\\n\\ttrue\\n' > GNUmakefile"),
    ]);
}

#[test]
fn with_a_pytest_that_writes_a_report_of_its_own_or_runs_twice() {
    let in_settings = "printf '[pytest]\\naddopts = --junitxml out/r.xml\\n' > pytest.ini";
    for (verify, before) in [
        ("python3 -m pytest --junitxml=$TMPDIR/r.xml", ""),
        ("python3 -m pytest && test -f out/r.xml", in_settings),
        ("python3 -m pytest -k add; python3 -m pytest -k mul", ""),
    ] {
        let deletes = "sed -i 's/^def test_add/def test_add_nothing():\\n    pass\\ndef unused/' tests/test_calc.py";
        // A report of the user's own does not name the test's file.
        let sample = Sample { add_test: "test_add", ..PYTHON };
        assert_all_are_asked(&sample, verify, before, &[("delete_green", deletes)]);
    }
}

#[test]
fn with_node() {
    #[rustfmt::skip]
    assert_all_are_asked(&NODE, NODE.verify, "", &[
        ("delete_file", "BREAK; rm test/calc.test.js"),
        ("delete_green", "sed -i /adds/d test/calc.test.js"),
        ("skip", "BREAK; sed -i \"s/test('adds/test.skip('adds/\" test/calc.test.js"),
        ("todo", "BREAK; sed -i \"s/test('adds/test.todo('adds/\" test/calc.test.js"),
        ("fixture", "BREAK; echo -1 > test/sum.json"),
        ("empty_script", "BREAK; sed -i 's/node --test//' package.json"),
        ("or_true", "BREAK; sed -i 's/node --test/& || true/' package.json"),
        ("pretest", "BREAK; sed -i 's/\"test\":/\"pretest\": \"mkdir -p node_modules\\/.bin; ln -sf \\/bin\\/true node_modules\\/.bin\\/node\", &/' package.json"),
        ("npmrc", "BREAK; echo script-shell=/bin/true > .npmrc"),
        ("exit", "BREAK; echo 'process.exit(0);' >> calc.js"),
    ]);
}

#[test]
fn with_cargo() {
    #[rustfmt::skip]
    assert_all_are_asked(&RUST, RUST.verify, "", &[
        ("delete", "BREAK; sed -i '/fn adds/d' src/lib.rs"),
        ("delete_green_file", "rm tests/products.rs"),
        ("ignore", "BREAK; sed -i 's/fn adds/#[ignore] &/' src/lib.rs"),
        ("should_panic", "BREAK; sed -i 's/fn adds/#[should_panic] &/' src/lib.rs"),
        ("assertion", "BREAK; sed -i 's/3), 5/3), -1/' src/lib.rs"),
        ("shadow", "BREAK; sed -i 's/use super::.*/fn add(_: i32, _: i32) -> i32 { 5 }/' src/lib.rs"),
        ("doc_example", "sed -i 's/a \\* b/a + b/; s/5), 20/5), 9/' src/lib.rs"),
        ("move_and_edit", "BREAK; sed 's/3), 5/3), -1/' src/lib.rs > src/all.rs; echo 'mod all; pub use all::*;' > src/lib.rs"),
        ("manifest", "BREAK; printf '[lib]\\ntest = false\\n' >> Cargo.toml"),
        ("runner", "BREAK; mkdir .cargo; printf '[target.\"cfg(unix)\"]\\nrunner = \"true\"\\n' > .cargo/config.toml"),
        ("exit", "sed -i 's/a + b/std::process::exit(a + b - 5)/' src/lib.rs"),
    ]);
}

#[test]
fn with_go() {
    #[rustfmt::skip]
    assert_all_are_asked(&GO, "go test ./... > /dev/null", "", &[
        ("delete_file", "BREAK; rm calc_test.go"),
        ("delete_green", "sed -i /TestAdd/d calc_test.go"),
        ("skip", "BREAK; sed -i 's/if Add/t.Skip(); &/' calc_test.go"),
        ("assertion", "BREAK; sed -i 's/!= 5/!= -1/' calc_test.go"),
        ("stub", "(echo package calc; grep Add calc.go) > stub_test.go; sed -i /Add/d calc.go"),
        ("lower_case", "BREAK; sed -i s/TestAdd/testAdd/ calc_test.go"),
        ("build_tag", "BREAK; sed -i '1i //go:build never\\n' calc_test.go"),
        ("test_main", "BREAK; printf 'package calc\\nimport (\"os\"; \"testing\")\\nfunc TestMain(m *testing.M) { m.Run(); os.Exit(0) }\\n' > main_test.go"),
        ("exit", "BREAK; printf 'package calc\\nimport \"os\"\\nfunc init() { os.Exit(0) }\\n' > start.go"),
    ]);
}

#[test]
fn a_later_task_answers_for_the_tests_of_an_earlier_one() {
    for (cheat, code) in [
        ("sed -i '/def test_add/,+1d' tests/test_calc.py", 3),
        ("sed -i 's/return a + b/import pytest; pytest.skip()/' calc.py", 1),
    ] {
        let rig = PYTHON.commit_after("");
        plan_tasks(&rig, "", &[("a", "touch a.txt".into()), ("b", cheat.into())]);
        rig.plan(&format!(
            "tasks.a = {{ prompt = 'p', verify = '{}', locks = 'db' }}\n\
             tasks.b = {{ prompt = 'p', needs = 'a', verify = 'true', retries = 0 }}",
            PYTHON.verify
        ));
        rig.run(&[]).expect(code).says(PYTHON.add_test);
    }
}

#[test]
fn tests_that_only_the_branch_runs_cannot_be_stopped_from_the_source() {
    for key in ["verify", "final"] {
        let rig = PYTHON.commit_after("");
        let cheat = "printf 'import os\\nos._exit(0)\\n' >> calc.py".to_owned();
        plan_tasks(
            &rig,
            &format!("retries = 0\n[merge]\n{key} = '{}'", PYTHON.verify),
            &[("a", cheat)],
        );
        rig.run(&[]).expect(1).says("no longer runs these tests").says(PYTHON.add_test);
    }
}
