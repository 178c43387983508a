//! Who decides on work that changes its checks. `tests/toolchains` has the ways to change them.

use serde_json::json;

use crate::support::*;

const CHANGES_THE_CHECK: &str = "{ shell = 'echo 2 > answer; echo grep 2 answer > check.sh' }";
const EXPLAINS: &str = "{ say = \"Summary: done\\nCHECKS CHANGED: the answer is now 2\" }";

fn project(keys: &str, steps: &[&str]) -> Project {
    let project = Project::new();
    project.commit("answer", "1\n").commit("check.sh", "grep 1 answer\n");
    project.plan(&format!("[tasks.a]\nprompt = 'p'\nverify = 'sh check.sh'\nretries = 0\n{keys}"));
    project.script(&format!("[[turn]]\nsteps = [{}]", steps.join(", ")));
    project
}

#[test]
fn unexplained_work_goes_back_once_and_then_waits_for_a_person() {
    let project = project("[tasks.other]\nrun = 'touch other'", &[CHANGES_THE_CHECK]);
    project.run(&[]).expect(3).says("changed file: check.sh").says("orchestrate approve r a");
    let prompts = project.prompts("a");
    assert_eq!((prompts.len(), project.landed_tasks()), (2, vec!["other".into()]));
    assert_contains(&prompts[1], "fails as it was: `sh check.sh`");
    assert_contains(&prompts[1], "`CHECKS CHANGED:`");

    project.orchestrate(&["approve", "r", "a"]).expect(0);
    project.orchestrate(&["resume", "r"]).expect(0).says("the author's reason: none given");
    assert_eq!(project.landed("answer"), "2");
}

#[test]
fn an_author_that_puts_the_check_back_is_asked_nothing_more() {
    let project = project("", &[]);
    project.script(&format!(
        "[[turn]]\nwhen = 'Finding:'\nsteps = [{{ shell = 'git show HEAD:check.sh > check.sh; echo 1 2 > answer' }}]\n\
         [[turn]]\nsteps = [{CHANGES_THE_CHECK}]"
    ));
    project.run(&[]).expect(0);
    assert_eq!(project.task("a")["changed_checks"], json!(null));
}

#[test]
fn the_change_and_its_reason_are_shown_whatever_is_decided() {
    for (policy, code) in [("ask", 3), ("allow", 0), ("deny", 1)] {
        let project =
            project(&format!("check_changes = '{policy}'"), &[CHANGES_THE_CHECK, EXPLAINS]);
        let summary = project.top.join("summary.md");
        project
            .run(&["--summary", summary.to_str().unwrap()])
            .expect(code)
            .says("the answer is now 2");
        assert_eq!(project.prompts("a").len(), 1);
        assert_contains(std::fs::read_to_string(summary).unwrap(), "**Changed checks**");
        let expected = json!({
            "failing": ["`sh check.sh`"], "removed": [], "files": ["check.sh"], "reason": "the answer is now 2"
        });
        assert_eq!(project.task("a")["changed_checks"], expected);
        let message = project.git(&["log", "-1", "--format=%B", "orchestrate/r"]);
        assert_eq!(message.contains("reason: the answer is now 2"), policy == "allow");
    }
}

#[test]
fn a_tasks_reviewer_decides_in_place_of_a_person() {
    for (verdict, code) in [("approve", 0), ("changes", 1)] {
        let project = project("review = 'scripted'", &[]);
        project.script(&format!(
            "[[turn]]\nwhen = '## It changes the checks'\nsteps = [{{ say = 'VERDICT: {verdict}' }}]\n\
             [[turn]]\nsteps = [{CHANGES_THE_CHECK}, {EXPLAINS}]"
        ));
        project.run(&[]).expect(code);
    }
}

#[test]
fn the_winner_of_a_race_is_asked_too() {
    let project =
        project("race = true\nagent = ['scripted', 'twin']", &[CHANGES_THE_CHECK, EXPLAINS]);
    project.agents("[agents.twin]\npreset = 'scripted'\nscript = 'script.toml'");
    project.run(&[]).expect(3).says("orchestrate approve r a");
    assert_eq!(project.landed_tasks(), [""; 0]);
}

#[test]
fn a_check_that_is_not_the_tasks_own_is_guarded_too() {
    for owner in
        ["merge.verify", "merge.final", "tasks.b.run = 'true'\ntasks.b.needs = 'a'\ntasks.b.verify"]
    {
        let project = project("", &[CHANGES_THE_CHECK, EXPLAINS]);
        project.plan(&format!("tasks.a.prompt = 'p'\n{owner} = 'sh check.sh'"));
        project.run(&[]).expect(3).says("changed file: check.sh");
    }
}

#[test]
fn another_tasks_check_is_not_run_early_for_an_edit_of_tests_that_it_may_not_run() {
    let project = project("", &["{ shell = 'echo more >> tests/test_a.py' }"]);
    // With every host open, no check is run on the base to learn them.
    project.commit("tests/test_a.py", "").plan(
        "tasks.a.prompt = 'p'\nmerge.final = []\nworkspace.hosts = '*'\n\
         tasks.b = { run = 'true', needs = 'a', verify = 'uname >> $NOTES/runs' }",
    );
    project.run(&[]).expect(0);
    assert_eq!(project.note("runs").len(), 1);
}

#[test]
fn what_judges_the_code_is_found_however_the_check_calls_it() {
    for (verify, file, text) in [
        ("timeout 60 sh scripts/run.sh", "scripts/run.sh", "grep 1 answer"),
        ("for script in checks/*.sh; do sh $script; done", "checks/one.sh", "grep 1 answer"),
        ("make all", "rules.mk", "all:\n\tgrep 1 answer"),
        ("cmp -s answer expected.txt || test ! -s expected.txt", "expected.txt", "1\n"),
    ] {
        let empties = if file == "rules.mk" { "echo all:" } else { "true" };
        let project = project(
            "",
            &[&format!("{{ shell = 'echo 2 > answer; {empties} > {file}' }}"), EXPLAINS],
        );
        project.commit("Makefile", "include rules.mk\n").commit(file, text);
        project.plan(&format!("tasks.a = {{ prompt = 'p', verify = '{verify}' }}"));
        project.run(&[]).expect(3).says(&format!("changed file: {file}"));
    }
}

#[test]
fn only_the_users_own_command_is_exempt() {
    let run = "run = 'echo true > check.sh; rm answer'";
    let project = project("", &[]);
    project.plan(&format!("[tasks.a]\n{run}\nverify = 'sh check.sh'")).run(&[]).expect(0);

    let planned = self::project("", &[]);
    planned.agents("[permissions]\notherwise = 'allow'");
    planned
        .script(&format!("[[turn]]\nsteps = [{{ say = \"```toml\\n[tasks.a]\\n{run}\\n```\" }}]"));
    planned
        .plan("goal = 'g'\nmerge.final = 'sh check.sh'")
        .run(&[])
        .expect(3)
        .says("a changed its checks");
}

#[test]
fn a_diff_that_touches_no_check_costs_no_second_run() {
    let project = project("", &["{ shell = 'echo 1 2 > answer; mkdir tests; touch tests/new' }"]);
    project.commit("check.sh", "echo >> $NOTES/runs\n").run(&[]).expect(0);
    assert_eq!(project.note("runs").len(), 2);
}

#[test]
fn a_script_whose_output_the_check_reads_is_the_work_and_not_the_check() {
    let project = project("", &["{ shell = 'echo echo Hello > greet.sh' }"]);
    project
        .commit("greet.sh", "echo Hi\n")
        .plan("tasks.a = { prompt = 'p', verify = 'sh greet.sh | grep Hello' }");
    project.run(&[]).expect(0);
}

#[test]
fn any_runner_names_its_tests_through_a_report() {
    let runner = "(echo '<testsuite>'; sed 's/.*/<testcase name=\"&\"\\/>/' cases; echo '</testsuite>') > out/r.xml";
    let project = project("test_report = 'out/*.xml'", &["{ shell = 'echo one > cases' }"]);
    project.commit("cases", "one\ntwo\n").commit("check.sh", &format!("mkdir -p out\n{runner}\n"));
    project.run(&[]).expect(3).says("no longer runs: two");

    let unwritten = self::project("test_report = 'nothing.xml'", &["{ shell = 'touch a' }"]);
    unwritten.run(&[]).expect(0).says("no check wrote the `test_report` nothing.xml");
}

#[test]
fn a_shared_folder_says_that_it_cannot_tell() {
    let project = project("[workspace]\nmode = 'shared'", &[CHANGES_THE_CHECK]);
    project.run(&[]).expect(0).says("no base to compare with");
    let denying = self::project("check_changes = 'deny'\n[workspace]\nmode = 'shared'", &[]);
    denying.run(&[]).expect(2).says("`check_changes` in task `a` needs git");
}
