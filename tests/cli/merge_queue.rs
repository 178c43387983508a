//! The merge queue and the final check: the branch moves only to commits that were checked.

use crate::interruptions::*;
use crate::support::*;

/// Adds the task's name to the one line of `line.txt`, and so also resolves a conflict there.
const SIGN: &str = "echo $( (grep -v '^[<=>]' line.txt | tr ' ' '\\n'; echo $TASK) | sort -u) \
                    > line.new; mv line.new line.txt";

/// Tasks with no retry to spend. `more` may start with further defaults.
fn plan_of(tasks: &[impl AsRef<str>], more: &str) -> String {
    let tasks = tasks.iter().map(|id| format!("[tasks.{}]\nprompt = 'Go.'\n", id.as_ref()));
    format!("[defaults]\nretries = 0\n{more}\n{}", tasks.collect::<String>())
}

/// `a` and `b` start from one commit. `a` lands, and only then does `b` end its first turn.
fn one_after_the_other(project: &Project, more: &str, [a, b, repair]: [&str; 3]) -> Output {
    let landed = "until git log --format=%B orchestrate/r | grep -q 'Task: a'; do sleep 0.02; done";
    let script = [
        turn("a", "", &format!("{}; {a}", until("begun"))),
        turn("b", "Finding:", repair),
        turn("b", "", &format!("touch $NOTES/begun; {landed}; {b}")),
    ];
    project.plan(&plan_of(&["a", "b"], more)).script(&script.concat()).run(&["--json"])
}

/// `first` is held in its merge check until the `others` wait behind it.
fn run_as_batch(project: &Project, others: &[&str], check: &str) -> Output {
    let check = format!("echo $(ls | grep txt) >> $NOTES/checks; {}; {check}", hold());
    let plan = plan_of(&[&["first"], others].concat(), &format!("[merge]\nverify = '{check}'"));
    let rest = format!(
        "[[turn]]\nsteps = [{{ shell = '{}; touch $TASK.txt' }}, {{ say = '.' }}]",
        until("held")
    );
    project.plan(&plan).script(&(turn("first", "", "touch first.txt") + &rest));
    let mut running = project.start(&["--json", "-j", "9"]);
    running.await_events("task_checked", 1 + others.len());
    project.leave_note("go");
    running.finish()
}

#[test]
fn tasks_that_are_ready_together_share_one_check() {
    let project = Project::new();
    run_as_batch(&project, &["a", "b", "c"], "true").expect(0);
    let all = "a.txt b.txt c.txt first.txt";
    assert_eq!(project.note("checks"), ["first.txt", all, all], "the last is the final check");
    assert_eq!(sorted(project.landed_tasks()), ["a", "b", "c", "first"]);
    assert_eq!(project.git(&["rev-list", "--merges", "orchestrate/r"]), "");
}

#[test]
fn a_red_batch_is_bisected_and_only_the_bad_task_is_held_back() {
    let project = Project::new();
    let others = ["a", "b", "bad", "c", "d", "e", "f"];
    let output = run_as_batch(&project, &others, "test ! -e bad.txt").expect(1);
    assert_eq!(sorted(project.landed_tasks()), ["a", "b", "c", "d", "e", "f", "first"]);
    assert!(output.events("task_returned").iter().all(|event| event["task"] == "bad"));
    assert_contains(&project.task("bad")["error"], "test ! -e bad.txt");
    assert_eq!(project.git(&["log", "orchestrate/r", "--", "bad.txt"]), "");
    assert_eq!(project.saved("bad", "bad.txt"), "");
}

#[test]
fn a_conflict_goes_back_to_its_authors_session_at_no_retry() {
    let project = Project::new();
    project.commit("line.txt", "0\n");
    let repair = format!("cp line.txt $NOTES/merge; {SIGN}");
    one_after_the_other(&project, "", [SIGN, SIGN, &repair]).expect(0);
    assert_eq!(project.landed("line.txt"), "0 a b");
    assert_eq!(project.landed_tasks(), ["a", "b"]);
    assert_eq!(project.task("b")["attempts"], 1);
    assert_contains(project.note("merge").join("\n"), "0 a\n=======\n0 b");
    let prompts = project.calls("b", "session/prompt");
    assert_eq!(prompts[0]["sessionId"], prompts[1]["sessionId"]);
    assert_contains(&prompts[1], "line.txt");
}

#[test]
fn a_conflict_that_is_not_resolved_never_lands_and_its_repairs_end() {
    for [a, b, repair] in [
        [SIGN, SIGN, "true"],
        [SIGN, SIGN, "echo more >> line.txt"],
        [SIGN, SIGN, "grep -v '^<' line.txt > new; mv new line.txt"],
        ["rm line.txt", SIGN, "true"],
        ["printf '\\0a' > line.txt", "printf '\\0b' > line.txt", "true"],
        [SIGN, SIGN, "grep -v '^[<>]' line.txt > new; mv new line.txt"],
    ] {
        let project = Project::new();
        project.commit("line.txt", "0\n");
        let output = one_after_the_other(&project, "", [a, b, repair]);
        assert_eq!(project.landed_tasks(), ["a"], "{a}, then {repair}");
        output.expect(1);
        assert_contains(&project.task("b")["error"], "line.txt");
        assert!((2..=10).contains(&project.prompts("b").len()));
    }
}

#[test]
fn a_file_that_only_looks_like_a_conflict_lands() {
    let project = Project::new();
    project.commit("sample.txt", "<<<<<<< a\n1\n=======\n2\n>>>>>>> b\n");
    let command = "echo more >> sample.txt; printf 'Title\\n=======\\n' > title.md";
    project.plan(&plan_of(&["a"], "")).script(&turn("a", "", command)).run(&[]).expect(0);
}

#[test]
fn twelve_tasks_that_edit_one_line_all_land_and_every_commit_is_good() {
    let project = Project::new();
    let tasks: Vec<_> = ('a'..='l').map(String::from).collect();
    let verify = "verify = 'grep -qw $ORCHESTRATE_TASK line.txt && test $(wc -l < line.txt) = 1'";
    let all_begun = "touch $NOTES/$TASK; until [ $(ls $NOTES | wc -l) = 12 ]; do sleep 0.1; done";
    let sign = |task: &String| turn(task, "", &format!("{all_begun}; {SIGN}"));
    project.commit("line.txt", "0\n").plan(&plan_of(&tasks, verify));
    project.script(&tasks.iter().map(sign).collect::<String>()).run(&["-j", "12"]).expect(0);

    let landed = project.landed_tasks();
    assert_eq!(sorted(landed.clone()), tasks);
    for count in 1..=12 {
        let line = project.git(&["show", &format!("orchestrate/r~{}:line.txt", 12 - count)]);
        assert_eq!(line, format!("0 {}", sorted(landed[..count].to_vec()).join(" ")));
    }
    project.assert_nothing_is_left();
}

#[test]
fn work_that_passes_alone_and_fails_on_the_new_tip_is_repaired() {
    let check = "verify = 'for name in $(cat uses*); do ls $name || exit 1; done'";
    for more in [check.to_owned(), format!("[merge]\n{check}")] {
        let project = Project::new();
        project.commit("old", "A library\n").commit("uses", "");
        let turns = ["mv old new", "echo old > uses-b", "test -e new && echo new > uses-b"];
        let output = one_after_the_other(&project, &more, turns).expect(0);
        assert_eq!(output.events("task_returned").len(), 1);
        assert_eq!(project.landed_tasks(), ["a", "b"]);
        assert_eq!(project.landed("uses-b"), "new");
        assert_eq!(project.task("b")["attempts"], 1);
        assert_contains(&project.prompts("b")[1], "No such file");
    }
}

#[test]
fn a_command_that_conflicts_runs_again_on_the_new_tip() {
    let project = Project::new();
    let command = "touch $NOTES/$ORCHESTRATE_TASK; echo $ORCHESTRATE_TASK >> list.txt";
    let command = format!("run = '{command}; {}; {}'\nretries = 0", until("a"), until("b"));
    project.plan(&format!("[tasks.a]\n{command}\n[tasks.b]\n{command}")).run(&[]).expect(0);
    assert_eq!(project.landed("list.txt"), project.landed_tasks().join("\n"));
}

const BROKEN_BY_B: &str = "
[tasks.a]
prompt = 'Go.'
verify = 'grep -qx a a.txt'
[tasks.b]
needs = 'a'
prompt = 'Go.'
retries = 1
[tasks.c]
needs = 'b'
prompt = 'Go.'
";

#[test]
fn a_red_final_check_goes_back_to_the_task_that_broke_it() {
    for (mend, code) in [("echo a > a.txt", 0), ("true", 1)] {
        let project = Project::new();
        let b = turn("b", "Finding:", mend) + &turn("b", "", "echo broken > a.txt; touch b.txt");
        project.plan(BROKEN_BY_B).script(&(b + WRITE_OWN_FILE)).run(&[]).expect(code);
        assert_contains(&project.prompts("b")[1], "grep -qx a a.txt");
        assert_eq!(project.note("turns"), ["a", "c"], "no other task is asked again");
        assert_eq!(project.task("b")["status"], if code == 0 { "done" } else { "failed" });
        project.orchestrate(&["resume"]).expect(code);
    }
}

#[test]
fn a_check_that_passes_on_a_rerun_is_reported_as_flaky() {
    let flaky = "test -e $NOTES/once || { touch $NOTES/once; false; }";
    for place in ["verify", "[merge]\nverify", "[merge]\nfinal"] {
        let project = Project::new();
        let table = if place == "verify" { "[merge]" } else { "" };
        project.plan(&plan_of(&["a"], &format!("{place} = '{flaky}'\n{table}\nreruns = 1")));
        let output = project.script(WRITE_OWN_FILE).run(&[]).expect(0);
        assert_contains(output.stdout, "is flaky");
        assert_eq!(project.note("turns"), ["a"]);
    }
}

#[test]
fn a_red_base_blames_no_task_and_exits_0_only_once_it_is_green() {
    for (wanted, last, code) in
        [("b.txt", "", 0), ("never.txt", "", 1), ("never.txt", "final = 'true'", 1)]
    {
        let project = Project::new();
        let plan = plan_of(&["a", "b"], &format!("[merge]\nverify = 'test -e {wanted}'\n{last}"));
        project.plan(&format!("{plan}needs = 'a'")).script(WRITE_OWN_FILE);
        project.run(&[]).expect(code).says("fails on the base");
        assert_eq!(project.landed_tasks(), ["a", "b"]);
        assert_eq!(project.note("turns"), ["a", "b"]);
        assert_eq!(project.task("a")["status"], "done");
    }
}

#[test]
fn a_base_that_has_turned_green_must_stay_green() {
    let project = Project::new();
    let plan = plan_of(&["a", "b"], "[merge]\nverify = 'test -e a.txt'") + "needs = 'a'";
    project.plan(&plan).script(&(turn("b", "", "rm -f a.txt") + WRITE_OWN_FILE));
    project.run(&[]).expect(1);
    assert_eq!(project.landed_tasks(), ["a"]);
}

#[test]
fn landings_wait_while_the_user_has_the_branch_and_keep_what_they_commit() {
    for (take, release) in [
        ("git switch -q orchestrate/r", "git switch -q main"),
        ("git worktree add -q ../mine orchestrate/r", "git worktree remove ../mine"),
    ] {
        let project = Project::new();
        project.plan(&plan_of(&["a"], "[merge]\nverify = 'ls >> $NOTES/seen'"));
        project.script(&turn("a", "", &format!("{}; touch a.txt", hold())));
        let mut running = project.start_and_hold(&[]);
        project.sh(&format!("{take}; touch $NOTES/go"));
        running.await_text("checked out");
        assert_eq!(project.landed_tasks(), [""; 0]);
        project.sh("[ ! -d ../mine ] || cd ../mine; touch mine; git add mine; git commit -qm Mine");
        let theirs = project.git(&["rev-parse", "orchestrate/r"]);
        project.sh(release);

        running.finish().expect(0);
        assert_eq!(project.git(&["rev-parse", "orchestrate/r^"]), theirs);
        assert_eq!(project.landed_files(), ["README.md", "a.txt", "mine"]);
        assert_eq!(project.note("seen").iter().filter(|file| *file == "mine").count(), 2);
    }
}

#[test]
fn a_commit_of_the_users_that_breaks_the_tip_fails_the_run_and_no_task() {
    let project = Project::new();
    let more = format!("verify = 'test -e a.txt'\n[merge]\nfinal = '{}; test ! -e bad'", hold());
    let running = project.plan(&plan_of(&["a"], &more)).script(WRITE_OWN_FILE).start_and_hold(&[]);
    project.sh("git switch -q orchestrate/r; touch bad; git add bad; git commit -qm Bad");
    project.sh("git switch -q main; touch $NOTES/go");
    running.finish().expect(1).says("final check failed");
    assert_eq!(project.task("a")["status"], "done");
}

#[test]
fn a_branch_that_is_wound_back_during_the_run_is_never_called_done() {
    let project = Project::new();
    project.plan(&(plan_of(&["a", "b"], "") + "needs = 'a'"));
    project.script(&(turn("b", "", &format!("{}; touch b.txt", hold())) + WRITE_OWN_FILE));
    let running = project.start_and_hold(&[]);
    project.sh("git branch -f orchestrate/r main; touch $NOTES/go");
    running.finish().expect(3);
    project.orchestrate(&["resume"]).expect(0);
    assert_eq!(project.landed_tasks(), ["a", "b"]);
}

#[test]
fn a_task_that_alone_breaks_the_merge_check_pays_with_its_retries() {
    let project = Project::new();
    project
        .script(WRITE_OWN_FILE)
        .plan("merge.verify = 'test ! -e a.txt'\ntasks.a = { prompt = 'Go.', retries = 1 }");
    project.run(&[]).expect(1);
    assert_eq!((project.note("turns").len(), project.task("a")["attempts"].as_u64()), (2, Some(2)));
}

#[test]
fn on_branches_of_their_own_tasks_are_not_blamed_for_checks_of_the_whole() {
    for (merge, code) in [("final = 'test -e a.txt -a -e b.txt'", 0), ("verify = 'false'", 1)] {
        let project = Project::new();
        let tasks = "tasks.a.prompt = 'Go.'\ntasks.b = { prompt = 'Go.', needs = 'a' }";
        project
            .script(WRITE_OWN_FILE)
            .plan(&format!("deliver.branches = 'per-task'\nmerge.{merge}\n{tasks}"));
        project.run(&[]).expect(code);
        assert_eq!(project.note("turns"), ["a", "b"]);
    }
}
