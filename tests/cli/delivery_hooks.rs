//! `[deliver]`: a branch for each task, `on_task` and `on_finish`.

use rustix::process::Signal;

use crate::interruptions::*;
use crate::support::*;

const PER_TASK: &str = "deliver.branches = 'per-task'\n";
const ON_TASK: &str = "deliver.on_task = 'echo $ORCHESTRATE_TASK >> $NOTES/delivered'\n";
const ON_FINISH: &str = "deliver.on_finish = 'echo $ORCHESTRATE_STATUS >> $NOTES/finished'\n";

const CHAIN: &str = "
tasks.a = { prompt = 'First.', verify = 'test -f a.txt' }
tasks.b = { prompt = 'Second.', needs = 'a' }
";

fn project(plan: &[&str], turns: &[String]) -> Project {
    let project = Project::new();
    project.plan(&plan.concat()).script(&(turns.concat() + WRITE_OWN_FILE));
    project
}

/// The files in which a task's branch differs from `main`.
fn changes(project: &Project, task: &str) -> String {
    let branch = format!("orchestrate-task/r/{task}");
    project.git(&["diff", "--name-only", "main", &branch]).replace('\n', " ")
}

#[test]
fn each_branch_holds_the_base_and_its_own_needs_only() {
    let more = "
        tasks.c = { prompt = 'Third.', needs = 'a' }
        tasks.d = { prompt = 'Last.', needs = ['b', 'c'], verify = 'test -f b.txt -a -f c.txt' }
        tasks.alone = { prompt = 'Apart.' }
        tasks.look = { run = 'true', needs = 'b' }
        tasks.after = { prompt = 'After one that changed nothing.', needs = 'look' }";
    let project = project(&[PER_TASK, CHAIN, more], &[]);
    assert!(!project.run(&["-j", "1"]).expect(0).text().contains("overlap"));
    for (task, files) in [
        ("a", "a.txt"),
        ("b", "a.txt b.txt"),
        ("c", "a.txt c.txt"),
        ("d", "a.txt b.txt c.txt d.txt"),
        ("alone", "alone.txt"),
        ("after", "a.txt after.txt b.txt"),
    ] {
        assert_eq!(changes(&project, task), files);
    }
    assert_eq!(project.task("d")["commit"], project.git(&["rev-parse", "orchestrate-task/r/d"]));
    project.assert_nothing_is_left();
}

#[test]
fn any_item_gets_a_branch_of_its_own() {
    let plan = "tasks.t = { run = 'echo {{item}} > f', for_each = ['a', 'a/b', 'A', '../x.lock', '中 文'] }";
    let project = project(&[PER_TASK, plan], &[]);
    project.run(&[]).expect(0);
    for item in ["a", "a/b", "A", "../x.lock", "中 文"] {
        let task = project.task(&format!("t[{item}]"));
        assert_eq!(
            project.git(&["show", &format!("{}:f", task["branch"].as_str().unwrap())]),
            item
        );
    }
}

#[test]
fn branches_that_overlap_are_named_unless_one_holds_the_other() {
    let plan = "
        tasks.after = { run = 'echo after >> one', needs = 'before' }
        tasks.before = { run = 'echo before > one' }
        tasks.left = { run = 'echo left > two' }
        tasks.right = { run = 'echo right > two' }";
    let project = project(&[PER_TASK, plan], &[]);
    project.run(&[]).expect(0).says("`left` and `right` overlap in two");
    assert_eq!(project.status()["warnings"].to_string().matches("overlap").count(), 1);
}

#[test]
fn needs_that_conflict_are_never_joined_silently() {
    let plan = "
        tasks.left = { run = 'echo left > same' }
        tasks.right = { run = 'echo right > same' }
        tasks.both = { prompt = 'Join.', needs = ['left', 'right'] }";
    let project = project(&[PER_TASK, plan], &[]);
    project.run(&[]).expect(1);
    assert_contains(&project.task("both")["error"], "same");
    assert_eq!(project.git(&["branch", "--list", "orchestrate-task/r/both"]), "");
}

#[test]
fn a_branch_must_pass_in_a_clean_worktree_with_the_checks_of_its_needs() {
    let more = "
        defaults.retries = 0
        merge.verify = '! test -f banned.txt'
        tasks.banned = { prompt = 'Break the shared check.' }
        tasks.lucky = { prompt = 'Pass on an ignored file.', verify = 'test -f built' }";
    let turns = [turn("b", "", "rm a.txt"), turn("lucky", "", "touch built lucky.txt")];
    let project = project(&[PER_TASK, ON_TASK, CHAIN, more], &turns);
    project.commit(".gitignore", "built\n").run(&[]).expect(1);
    assert_eq!(
        project.git(&["branch", "--list", "orchestrate-task/*"]).trim(),
        "orchestrate-task/r/a"
    );
    assert_eq!(project.note("delivered"), ["a"]);
}

#[test]
fn a_check_that_is_added_later_is_run_on_the_branches() {
    let project = project(&[PER_TASK, CHAIN], &[]);
    project.run(&[]).expect(0);
    project.plan(&[PER_TASK, "merge.final = 'false'", CHAIN].concat()).run(&[]).expect(1);
}

#[test]
fn a_rerun_moves_a_branch_forward_and_its_dependants_follow() {
    let turns = [turn("a", "Again.", "echo again > a.txt")];
    let project = project(&[PER_TASK, ON_TASK, CHAIN], &turns);
    project.run(&[]).expect(0);
    project.run(&[]).expect(0);
    assert_eq!([project.note("turns"), project.note("delivered")], [["a", "b"]; 2]);
    let before = project.git(&["rev-parse", "orchestrate-task/r/b"]);

    project.plan(&[PER_TASK, ON_TASK, &CHAIN.replace("First.", "Again.")].concat());
    assert!(!project.run(&[]).expect(0).text().contains("overlap"));
    assert_eq!(project.git(&["show", "orchestrate-task/r/b:a.txt"]), "again");
    project.git(&["merge-base", "--is-ancestor", &before, "orchestrate-task/r/b"]);
    assert_eq!(changes(&project, "a"), "a.txt");
}

#[test]
fn a_branch_that_was_merged_and_deleted_is_not_built_or_delivered_again() {
    let project = project(&[PER_TASK, ON_TASK, CHAIN], &[turn("b", "", "true")]);
    project.run(&[]).expect(1);
    project.sh("git merge -q orchestrate-task/r/a; git branch -d orchestrate-task/r/a");
    project.script(WRITE_OWN_FILE).run(&[]).expect(0);
    assert_eq!([project.note("turns"), project.note("delivered")], [["a", "b"]; 2]);
}

#[test]
fn a_persons_commit_on_a_tasks_branch_survives_a_rerun() {
    let project = project(&[PER_TASK, CHAIN], &[turn("a", "Again.", "echo again > a.txt")]);
    project.run(&[]).expect(0);
    project.git(&["switch", "--quiet", "orchestrate-task/r/a"]);
    project.commit("mine.txt", "").git(&["switch", "--quiet", "main"]);
    project.plan(&[PER_TASK, &CHAIN.replace("First.", "Again.")].concat()).run(&[]).expect(0);
    assert_eq!(changes(&project, "b"), "a.txt b.txt mine.txt");
}

#[test]
fn after_a_kill_no_branch_is_built_or_delivered_twice() {
    let turns = [turn("b", "", &format!("{}; touch b.txt", hold()))];
    let project = project(&[PER_TASK, ON_TASK, CHAIN], &turns);
    let mut running = project.start_and_hold(&["--json"]);
    running.await_events("delivery_finished", 1);
    project.crash(running);
    project.leave_note("go");
    project.orchestrate(&["resume"]).expect(0);
    assert_eq!(project.note("turns"), ["a"]);
    assert_eq!(project.note("delivered"), ["a", "b"]);
    assert_eq!(changes(&project, "b"), "a.txt b.txt");
}

#[test]
fn on_task_runs_once_for_each_landing_with_that_tasks_receipt() {
    let plan = r#"
        tasks.t = { prompt = 'Do {{item}}.', title = 'Add $(x) {{item}}', for_each = [1, 2, 3, 4] }
        [deliver]
        on_task = '''
            git merge-base --is-ancestor $ORCHESTRATE_COMMIT $ORCHESTRATE_BRANCH &&
            { echo "$ORCHESTRATE_TITLE"; cat "$ORCHESTRATE_RECEIPT"; } >> "$NOTES/$ORCHESTRATE_TASK"'''"#;
    let project = project(&[plan], &[]);
    project.run(&[]).expect(0);
    for item in 1..=4 {
        let note = project.note(&format!("t[{item}]"));
        assert_eq!(note[0], format!("Add $(x) {item}"));
        assert_eq!(
            Vec::from_iter(note.iter().filter(|line| line.ends_with(".txt"))),
            [&format!("- t[{item}].txt")]
        );
    }
}

#[test]
fn on_task_is_not_given_a_branch_that_does_not_exist() {
    let plan = "
        deliver.on_task = 'git rev-parse --verify $ORCHESTRATE_BRANCH'
        tasks.look = { run = 'true' }";
    project(&[PER_TASK, plan], &[]).run(&[]).expect(0);
}

#[test]
fn a_failed_on_task_fails_the_run_and_alone_is_tried_again() {
    let hook = "deliver.on_task = '''
        test $ORCHESTRATE_TASK = b -o -e $NOTES/mended || { echo no token; exit 1; }
        echo $ORCHESTRATE_TASK >> $NOTES/delivered'''";
    let project = project(&[hook, CHAIN], &[]);
    project.run(&["--junit", "../notes/junit"]).expect(1).says("on_task").says("no token");
    assert_contains(project.note("junit").concat(), "<failure");
    assert_eq!(project.landed_tasks(), ["a", "b"]);
    project.leave_note("mended");
    project.orchestrate(&["resume"]).expect(0);
    assert_eq!(project.note("delivered"), ["b", "a"]);
    assert_eq!(project.note("turns"), ["a", "b"]);
}

#[test]
fn a_hook_that_was_cut_short_runs_again() {
    for key in ["on_task", "on_finish"] {
        let hook = format!("deliver.{key} = '{}; echo ran >> $NOTES/hook'\n", hold());
        let project = project(&[&hook, "tasks.a.prompt = 'Work.'"], &[]);
        project.crash(project.start_and_hold(&[]));
        assert_eq!(project.status()["status"], "paused");
        project.leave_note("go");
        project.orchestrate(&["resume"]).expect(0);
        assert_eq!([project.note("hook"), project.note("turns")], [["ran"], ["a"]]);
    }
}

#[test]
fn a_signal_stops_a_hook_that_hangs() {
    for key in ["on_task", "on_finish"] {
        let hook = format!("deliver.{key} = '{}'\n", hold());
        let project = project(&[&hook, "tasks.a.prompt = 'Work.'"], &[]);
        let running = project.start_and_hold(&[]);
        running.signal(Signal::INT);
        running.finish().expect(130);
        project.assert_nothing_is_left();
    }
}

#[test]
fn on_finish_runs_once_for_each_result_and_not_for_a_pause() {
    let gated = CHAIN.replace("needs = 'a'", "needs = 'a', approve = true");
    let project = project(&[ON_FINISH, &gated], &[turn("b", "", "true")]);
    project.run(&[]).expect(3);
    project.orchestrate(&["approve", "r", "b"]).expect(0);
    project.run(&[]).expect(1);
    project.script(WRITE_OWN_FILE).run(&[]).expect(0);
    project.run(&[]).expect(0);
    assert_eq!(project.note("finished"), ["failed", "done"]);
    project.plan(&[ON_FINISH, &gated, "tasks.c.prompt = 'More.'"].concat()).run(&[]).expect(0);
    assert_eq!(project.note("finished"), ["failed", "done", "done"]);
}

#[test]
fn a_failed_on_finish_fails_the_run_and_is_tried_again() {
    let hook = "deliver.on_finish = 'ls $NOTES/mended && cp $ORCHESTRATE_SUMMARY $NOTES/summary'";
    let project = project(&[hook, CHAIN], &[]);
    project.run(&[]).expect(1).says("on_finish");
    assert_eq!(project.status()["status"], "failed");
    project.leave_note("mended");
    project.orchestrate(&["resume"]).expect(0);
    assert_eq!(project.note("summary")[0], "# plan: done");
    assert_eq!(project.note("turns"), ["a", "b"]);
}

#[test]
fn a_hook_runs_the_users_script_and_not_an_agents_version_of_it() {
    let turns = [turn("a", "", "touch a.txt; echo \"echo theirs\" > hook.sh")];
    let project = project(&["deliver.on_task = 'sh hook.sh >> $NOTES/hook'", CHAIN], &turns);
    project.commit("hook.sh", "echo mine\n").run(&[]).expect(0);
    assert_eq!(project.note("hook"), ["mine", "mine"]);
}
