//! Running a plan again after an edit: what is repeated, and what is not paid for twice.

use std::fs;

use crate::interruptions::*;
use crate::support::*;

/// A task adds a line to its file, unless its prompt says "Idle."
const SCRIPT: &str = "turn = [
  { when = 'Idle.', steps = [{ shell = 'echo $TASK >> $NOTES/turns' }, { say = 'Nothing to do.' }] },
  { steps = [{ shell = 'echo $TASK >> $NOTES/turns; echo line >> $TASK.txt' }, { say = 'Done.' }] },
]";

const CHAIN: &str = "b.needs = 'a'\nc.needs = 'b'\nother = {}";

/// The tasks that have had a turn since the last call, sorted.
pub fn take_turns(project: &Project) -> String {
    let turns = sorted(project.note("turns")).join(" ");
    project.beside("notes/turns", "");
    turns
}

/// Leaves nothing of the run but its branch.
pub fn lose_store(project: &Project) {
    for folder in [".git/orchestrate", ".orchestrate"] {
        fs::remove_dir_all(project.repo.join(folder)).unwrap();
    }
    project.sh(
        "git for-each-ref --format='delete %(refname)' refs/orchestrate | git update-ref --stdin",
    );
}

fn edit<'a>(project: &'a Project, tasks: &str) -> &'a Project {
    project.plan(&format!("defaults.prompt = 'Make it.'\n[tasks]\n{tasks}"))
}

/// A project whose run has landed these tasks.
fn landed(tasks: &str) -> Project {
    let project = Project::new();
    edit(project.script(SCRIPT), tasks).run(&[]).expect(0);
    take_turns(&project);
    project
}

/// Gives the tasks that had a turn.
#[track_caller]
fn rerun(project: &Project, tasks: &str, flags: &[&str]) -> String {
    edit(project, tasks).run(flags).expect(0);
    take_turns(project)
}

#[test]
fn an_edited_task_reruns_and_its_dependants_only_if_it_changed_something() {
    let project = landed(&format!("a = {{}}\n{CHAIN}"));
    for (a, expected) in [
        ("{}", ""),
        ("{ title = 'New', retries = 5, timeout = '5m', locks = 'db' }", ""),
        ("{ prompt = 'Idle.' }", "a"),
        ("{ prompt = 'Idle.' }", ""),
        ("{ prompt = 'Idle.', verify = 'true' }", ""),
        ("{ prompt = 'More.' }", "a b c"),
        ("{ prompt = 'More.' }\nnew.needs = 'c'", "new"),
    ] {
        assert_eq!(rerun(&project, &format!("a = {a}\n{CHAIN}"), &[]), expected, "{a}");
    }
    assert_eq!(project.landed_tasks().len(), 8);
}

#[test]
fn a_rerun_starts_from_the_tip_and_sees_its_earlier_diff() {
    let project = landed("a = {}\nb.needs = 'a'");
    rerun(&project, "a = { prompt = 'Idle.', verify = 'test -e b.txt' }\nb.needs = 'a'", &[]);
    let brief = project.prompts("a").pop().unwrap();
    assert!(
        brief.contains("+line") && brief.contains("a.txt") && !brief.contains("b/b.txt"),
        "{brief}"
    );
}

#[test]
fn a_changed_variable_or_prompt_file_is_an_edit() {
    let tasks = "a.prompt = '{{vars.x}}'\nb.prompt_file = 'b.md'\nc = {}\n[vars]\nx = 'one'";
    let project = Project::new();
    project.script(SCRIPT).beside("b.md", "One.");
    assert_eq!(rerun(&project, tasks, &[]), "a b c");
    assert_eq!(rerun(&project, tasks, &["--var", "x=two"]), "a");
    assert_eq!(rerun(project.beside("b.md", "Two."), tasks, &["--var", "x=two"]), "b");
}

#[test]
fn a_rerun_that_fails_fails_the_run_and_its_mending_repeats_no_dependant() {
    let project = landed("a = {}\nb.needs = 'a'");
    let broken = "a = { prompt = 'Idle.', verify = 'false', retries = 0 }\nb.needs = 'a'";
    edit(&project, broken).run(&[]).expect(1);
    assert_eq!(take_turns(&project), "a");
    assert_eq!(rerun(&project, "a.prompt = 'Idle.'\nb.needs = 'a'", &[]), "");
}

#[test]
fn dependants_still_rerun_after_a_kill_that_follows_the_changed_landing() {
    let project = landed("a = {}\nb.needs = 'a'");
    edit(&project, "a.prompt = 'More.'\nb.needs = 'a'")
        .script(&(turn("b", "", &hold()) + WRITE_OWN_FILE));
    project.crash(project.start_and_hold(&[]));
    project.script(SCRIPT).orchestrate(&["resume", "r"]).expect(0);
    assert_eq!(take_turns(&project), "a b");
}

#[test]
fn resume_keeps_the_old_plan_and_says_so() {
    let project = landed("a = {}");
    edit(&project, "a.prompt = 'More.'").orchestrate(&["resume", "r"]).expect(0).says("changed");
    assert_eq!(take_turns(&project), "");
}

#[test]
fn landed_items_are_only_checked_again_and_reopened_if_they_now_fail() {
    let plan =
        |keys: &str| format!("after.needs = 'each'\n[tasks.each]\nfor_each = [1, 2]\n{keys}");
    let project = landed(&plan(""));
    let noted =
        "prompt = 'More.'\nverify = 'echo {{item}} >> $NOTES/checks'\n[merge]\nfinal = 'true'";
    assert_eq!(rerun(&project, &plan(noted), &[]), "");
    assert_eq!(sorted(project.note("checks")), ["1", "2"]);

    let stricter = "verify = 'test $(wc -l < \"each[{{item}}].txt\") -ge {{item}}'";
    assert_eq!(rerun(&project, &plan(stricter), &[]), "after each[2]");
    assert_contains(project.prompts("each[2]").pop().unwrap(), "Finding:");

    edit(&project, &plan("retries = 0\noutputs = 'absent'")).run(&[]).expect(1);
    project.run(&[]).expect(1);
}

#[test]
fn an_item_added_to_the_list_is_the_only_one_to_run() {
    let project = landed("each.for_each = [1, 2]\nafter.needs = 'each'");
    assert_eq!(rerun(&project, "each.for_each = [2, 1]\nafter.needs = 'each'", &[]), "");
    let longer = "each.for_each = [1, 3, 2]\nafter.needs = 'each'";
    assert_eq!(rerun(&project, longer, &[]), "after each[3]");
}

#[test]
fn redo_forces_a_task_an_item_or_a_group() {
    let tasks = "a = {}\nb.needs = 'a'\neach.for_each = [1, 2]\nafter.needs = 'each'";
    let project = landed(tasks);
    for (task, expected) in
        [("b", "b"), ("a", "a b"), ("each[2]", "after each[2]"), ("each", "after each[1] each[2]")]
    {
        assert_eq!(rerun(&project, tasks, &["--redo", task]), expected);
    }
    assert_eq!(rerun(&project, tasks, &["--refresh", "--redo", "each[1]"]), "after each[1]");
    for task in ["absent", "each[3]"] {
        project.run(&["--redo", task]).expect(2).says(task);
    }
    project.orchestrate(&["run", "../plan.toml", "--redo", "b"]).expect(0);
    assert_eq!(take_turns(&project), "b");
}

#[test]
fn redo_of_an_item_that_limit_leaves_out_is_not_silently_dropped() {
    let project = landed("each.for_each = [1, 2]");
    let output = project.run(&["--limit", "1", "--redo", "each[2]"]);
    assert!(
        take_turns(&project) == "each[2]" || output.text().contains("--redo"),
        "{}",
        output.text()
    );
}

#[test]
fn commits_of_removed_tasks_are_reported_and_count_again_when_they_return() {
    let project = landed("a = {}\ngone.verify = 'test -e gone.txt'");
    let commit = project.task("gone")["commit"].as_str().unwrap()[..7].to_owned();
    edit(&project, "a = {}").run(&[]).expect(0).says("no longer in the plan: gone").says(&commit);
    assert_eq!(project.landed("gone.txt"), "line");
    assert_eq!(rerun(&project, "a = {}\ngone.verify = 'test -e gone.txt'", &[]), "");
}

#[test]
fn with_only_the_branch_left_the_trailers_tell_what_has_landed() {
    let plan = |a: &str, each: &str| {
        format!(
            "a.prompt = '{a}'\nb.needs = 'a'\nafter.needs = 'each'\n\
             each = {{ for_each = [1, 2], prompt = '{each}' }}"
        )
    };
    let project = landed(&plan("One.", "One."));
    for (a, each, flags, expected) in [
        ("One.", "One.", &[][..], ""),
        ("Two.", "One.", &[], "a b"),
        ("Two.", "One.", &[], ""),
        ("Two.", "One.", &["--redo", "b"], "b"),
        ("Two.", "Two.", &[], ""),
    ] {
        lose_store(&project);
        assert_eq!(rerun(&project, &plan(a, each), flags), expected, "{a} {each} {flags:?}");
    }
}

#[test]
fn with_only_the_branch_left_a_dependant_that_is_out_of_date_still_reruns() {
    for need in ["a = {}", "a.for_each = [1]"] {
        let project = landed(&format!("{need}\nb.needs = 'a'"));
        edit(&project, &format!("{need}\nb = {{ needs = 'a', wait_for = 'ci' }}"));
        project.run(&["--redo", "a"]).expect(3);
        take_turns(&project);
        lose_store(&project);
        assert_eq!(rerun(&project, &format!("{need}\nb.needs = 'a'"), &[]), "b", "{need}");
    }
}
