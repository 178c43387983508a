//! `rebase`: a run moves onto a newer base, and only what no longer fits costs a turn.

use crate::interruptions::*;
use crate::support::*;

const CHAIN: &str = "
deliver.on_task = 'echo $ORCHESTRATE_TASK $ORCHESTRATE_COMMIT >> $NOTES/delivered'
tasks.a = { prompt = 'First.', verify = 'test -f a.txt' }
tasks.b = { prompt = 'Second.', needs = 'a', verify = 'test -f b.txt' }
tasks.c = { prompt = 'Third.', needs = 'b' }
";
const PER_TASK: &str = "deliver.branches = 'per-task'\n";

/// A project whose run has finished, with no turn left in its notes.
fn finished(plan: &[&str], turns: &[String]) -> Project {
    let project = Project::new();
    project.plan(&plan.concat()).script(&(turns.concat() + WRITE_OWN_FILE));
    project.run(&[]).expect(0);
    project.take_turns();
    project.beside("notes/delivered", "");
    project
}

fn rebase(project: &Project, flags: &[&str]) -> Output {
    project.orchestrate(&[&["rebase", "r"], flags].concat())
}

fn subjects(project: &Project, range: &str) -> Vec<String> {
    project.git(&["log", "--reverse", "--format=%s", range]).lines().map(str::to_owned).collect()
}

/// Commits a file to a branch, as a person would who has it checked out for a moment.
fn commit_by_hand(project: &Project, branch: &str, file: &str, text: &str) {
    project.sh(&format!(
        "git switch -q {branch}; echo {text} > {file}; git add {file}
         git commit -qm 'By hand' --author 'Other <other@example.com>'; git switch -q main"
    ));
}

#[track_caller]
fn assert_no_staging_branch(project: &Project) {
    assert_eq!(project.git(&["branch", "--list", "orchestrate-rebase/*"]), "");
}

#[test]
fn twenty_tasks_move_over_fifty_commits_in_three_turns() {
    let task = |number| {
        let verify = if number == 12 { "cmp calls.txt api.txt" } else { "test -f log.txt" };
        format!("tasks.t{number:02} = {{ prompt = 'Work.', verify = '{verify}' }}\n")
    };
    // Each task adds a line to one file, so its commit fits only on the one before it.
    let work = |more| format!("echo $TASK >> log.txt; {more}");
    let turns = [
        noted_turn("t04", "Merge conflicts", "echo both > four.txt"),
        noted_turn("t17", "Merge conflicts", "echo both > seventeen.txt"),
        noted_turn("t12", "does not fit the new base", "cp api.txt calls.txt"),
        turn("t04", "", &work("echo ours > four.txt")),
        turn("t17", "", &work("echo ours > seventeen.txt")),
        turn("t12", "", &work("cp api.txt calls.txt")),
        steps("{ shell = 'echo $TASK >> log.txt; echo $TASK >> $NOTES/turns' }"),
    ];
    let project = Project::new();
    project.commit("api.txt", "old\n").commit("four.txt", "\n").commit("seventeen.txt", "\n");
    let plan: String = (1..=20).map(task).collect();
    project.plan(&format!("defaults.retries = 0\ndefaults.locks = 'log'\n{plan}"));
    project.script(&turns.concat()).run(&[]).expect(0);
    project.take_turns();
    let (old_tip, old_subjects) =
        (project.tip("orchestrate/r"), subjects(&project, "main..orchestrate/r"));
    project.sh("for n in $(seq 47); do echo $n > up-$n; git add .; git commit -qm Upstream; done");
    project
        .commit("four.txt", "theirs\n")
        .commit("seventeen.txt", "theirs\n")
        .commit("api.txt", "new\n");
    project.orchestrate(&["status", "r"]).expect(0).says("orchestrate rebase r");

    let output = rebase(&project, &[]).expect(0).says("the final check passed");
    assert_eq!(project.take_turns(), ["t04", "t12", "t17"]);
    assert!(!output.stdout.contains("orchestrate rebase"), "{}", output.stdout);
    assert_eq!(subjects(&project, "main..orchestrate/r"), old_subjects);
    assert_eq!(project.tip("orchestrate/r~20"), project.tip("main"));
    assert_eq!(project.landed("log.txt"), project.git(&["show", &format!("{old_tip}:log.txt")]));
    assert_eq!([project.landed("four.txt"), project.landed("calls.txt")], ["both", "new"]);
    assert_eq!(project.status()["base"], project.tip("main"));
    let kept = project.git(&[
        "for-each-ref",
        "--format=%(objectname)",
        "refs/orchestrate/_before-rebase/r",
    ]);
    assert_eq!(kept, old_tip);
    assert_no_staging_branch(&project);

    let tip = project.tip("orchestrate/r");
    project.run(&[]).expect(0);
    rebase(&project, &[]).expect(0);
    assert_eq!((project.tip("orchestrate/r"), project.take_turns().len()), (tip, 0));
    project.assert_nothing_is_left();
}

#[test]
fn work_that_is_upstream_drops_out_and_a_persons_commit_comes_along() {
    let project = finished(&[CHAIN], &[]);
    commit_by_hand(&project, "orchestrate/r", "mine.txt", "mine");
    project.sh("git checkout -q orchestrate/r -- a.txt b.txt; git commit -qm Squashed");
    // The squashed lines are changed again, so the new base does not hold them as they were.
    project.commit("a.txt", "changed again\n");
    rebase(&project, &[]).expect(0);
    assert_eq!(subjects(&project, "main..orchestrate/r"), ["c: Third.", "By hand"]);
    assert_eq!(project.git(&["log", "-1", "--format=%an", "orchestrate/r"]), "Other");
    assert_eq!(project.landed("a.txt"), "changed again");
    assert_eq!(project.take_turns(), [""; 0]);
    assert_eq!(project.note("delivered"), [format!("c {}", project.tip("orchestrate/r~"))]);
    project.run(&[]).expect(0);
    assert_eq!(project.take_turns(), [""; 0]);
}

#[test]
fn a_commit_that_undoes_an_earlier_one_is_not_taken_for_upstream() {
    let turns = [
        turn("a", "", "touch a.txt; sed -i 1s/1/one/ list"),
        turn("b", "", "touch b.txt"),
        turn("c", "", "sed -i 1s/one/1/ list"),
    ];
    let project = Project::new();
    project
        .commit("list", "1\n2\n3\n4\n5\n")
        .plan(CHAIN)
        .script(&turns.concat())
        .run(&[])
        .expect(0);
    project.commit("list", "1\n2\n3\n4\nfive\n");
    rebase(&project, &[]).expect(0);
    assert_eq!(project.landed("list"), "1\n2\n3\n4\nfive");
}

#[test]
fn a_failed_rebase_moves_nothing_and_can_be_continued_or_given_up() {
    let mend = "test ! -e $NOTES/able || echo both > b.txt";
    let project = finished(&[CHAIN], &[noted_turn("b", "Merge conflicts", mend)]);
    let (old_tip, before) = (project.tip("orchestrate/r"), project.task("b"));
    project.commit("b.txt", "theirs\n");
    rebase(&project, &[]).expect(1).says("no branch has moved").says("--abort");
    assert_eq!(
        (project.tip("orchestrate/r"), project.note("delivered").len()),
        (old_tip.clone(), 0)
    );

    for edited in [CHAIN.replace("Second.", "Other."), CHAIN.replace("tasks.c", "#")] {
        project.plan(&edited).run(&[]).expect(2).says("while a rebase is unfinished");
    }
    project.plan(CHAIN).run(&["--redo", "a"]).expect(2).says("orchestrate rebase r --abort");

    rebase(&project, &["--abort"]).expect(0);
    assert_eq!(project.tip("orchestrate/r"), old_tip);
    assert_eq!(
        (&project.task("b")["commit"], &project.task("b")["status"]),
        (&before["commit"], &before["status"])
    );
    assert_no_staging_branch(&project);
    rebase(&project, &["--abort"]).expect(2).says("no unfinished rebase");

    rebase(&project, &[]).expect(1);
    project.leave_note("able");
    project.take_turns();
    rebase(&project, &[]).expect(0);
    assert_eq!((project.take_turns(), project.landed("b.txt")), (vec!["b".into()], "both".into()));
    assert_eq!(project.landed_tasks(), ["a", "b", "c"]);
    assert_eq!(project.note("delivered").len(), 3);
}

#[test]
fn a_killed_rebase_goes_on_and_pays_for_no_repair_twice() {
    let turns = [
        noted_turn("a", "Merge conflicts", "echo both > a.txt"),
        turn("c", "Merge conflicts", &format!("echo both > c.txt; {}", hold())),
        turn("c", "was begun earlier", "true"),
    ];
    for command in ["rebase", "resume"] {
        let project = finished(&[CHAIN], &turns);
        let old_tip = project.tip("orchestrate/r");
        project.commit("a.txt", "theirs\n").commit("c.txt", "theirs\n");
        let running = project.spawn(project.command(BINARY).args(["rebase", "r"]));
        project.await_note("held");
        project.crash(running);
        assert_eq!(project.tip("orchestrate/r"), old_tip);
        project.leave_note("go");
        project.orchestrate(&[command, "r"]).expect(0);
        assert_eq!(project.take_turns(), ["a"]);
        assert_eq!(project.tip("orchestrate/r~3"), project.tip("main"));
        assert_eq!([project.landed("a.txt"), project.landed("c.txt")], ["both", "both"]);
        assert_no_staging_branch(&project);
    }
}

#[test]
fn a_break_that_only_the_final_check_sees_goes_back_to_its_author() {
    let plan = "defaults.retries = 0\nmerge.final = '! test -f b.txt || cmp b.txt README.md'\n";
    let turns = [noted_turn("b", "", "cp README.md b.txt")];
    let project = finished(&[plan, CHAIN], &turns);
    project.commit("README.md", "Changed\n");
    rebase(&project, &[]).expect(0);
    assert_eq!(
        (project.take_turns(), project.landed("b.txt")),
        (vec!["b".into()], "Changed".into())
    );
}

#[test]
fn a_persons_commit_that_conflicts_is_rebased_by_hand_and_adopted() {
    let project = finished(&[CHAIN], &[]);
    commit_by_hand(&project, "orchestrate/r", "mine.txt", "mine");
    let old_tip = project.tip("orchestrate/r");
    project.commit("mine.txt", "theirs\n");
    rebase(&project, &[]).expect(1).says("rebase its branch with git");
    assert_eq!(project.tip("orchestrate/r"), old_tip);

    project.sh("git rebase -q -X theirs main orchestrate/r");
    rebase(&project, &[]).expect(2).says("is checked out");
    project.sh("git switch -q main");
    let by_hand = project.tip("orchestrate/r");
    rebase(&project, &[]).expect(0).says("the final check passed");
    assert_eq!((project.tip("orchestrate/r"), project.take_turns().len()), (by_hand, 0));
    assert_eq!(project.status()["base"], project.tip("main"));
    assert_eq!(project.task("c")["commit"], project.tip("orchestrate/r~"));
}

#[test]
fn a_resume_takes_the_base_of_a_branch_that_was_rebased_by_hand() {
    let project = finished(&[CHAIN], &[]);
    project
        .commit("upstream.txt", "new\n")
        .sh("git rebase -q main orchestrate/r; git switch -q main");
    project.orchestrate(&["resume", "r"]).expect(0);
    assert_eq!(project.status()["base"], project.tip("main"));
    assert!(!project.orchestrate(&["diff", "r"]).stdout.contains("upstream.txt"));
}

#[test]
fn a_paused_run_moves_and_its_other_tasks_wait_for_a_resume() {
    let project = Project::new();
    let more =
        "tasks.d = { prompt = 'Last.', needs = 'c', approve = true, verify = 'test -f up.txt' }
        merge.final = 'test -f d.txt'";
    project.plan(&[CHAIN, more].concat()).script(WRITE_OWN_FILE).run(&[]).expect(3);
    project.take_turns();
    project.commit("up.txt", "").orchestrate(&["approve", "r", "d"]).expect(0);
    rebase(&project, &[]).expect(3).says("the run has tasks left");
    assert_eq!(
        (project.tip("orchestrate/r~3"), project.take_turns().len()),
        (project.tip("main"), 0)
    );
    project.orchestrate(&["resume", "r"]).expect(0);
    assert_eq!(project.landed_tasks(), ["a", "b", "c", "d"]);
}

#[test]
fn each_tasks_own_branch_moves_and_a_merged_one_is_left_alone() {
    let more = "
        deliver.branch = 'work/{{task}}'
        tasks.d = { prompt = 'Apart.' }
        tasks.e = { prompt = 'Join.', needs = ['c', 'd'] }";
    let project = finished(
        &[PER_TASK, CHAIN, more],
        &[noted_turn("b", "Merge conflicts", "echo both > b.txt")],
    );
    commit_by_hand(&project, "work/d", "mine.txt", "mine");
    let merged = project.tip("work/a");
    project.sh("git merge -q --squash work/a; git commit -qm Squashed");
    project.commit("b.txt", "theirs\n");
    rebase(&project, &[]).expect(0);
    assert_eq!((project.take_turns(), project.tip("work/a")), (vec!["b".into()], merged));
    assert_eq!(subjects(&project, "main..work/c"), ["b: Second.", "c: Third."]);
    assert_eq!(subjects(&project, "main..work/d"), ["d: Apart.", "By hand"]);
    assert_eq!(
        project.git(&["diff", "--name-only", "main", "work/e"]),
        "b.txt\nc.txt\nd.txt\ne.txt\nmine.txt"
    );
    let delivered: Vec<_> =
        sorted(project.note("delivered")).iter().map(|it| it[..1].to_owned()).collect();
    assert_eq!(delivered, ["b", "c", "d", "e"]);

    let tips = project.git(&["for-each-ref", "refs/heads"]);
    rebase(&project, &[]).expect(0);
    project.run(&[]).expect(0);
    assert_eq!(
        (project.git(&["for-each-ref", "refs/heads"]), project.note("delivered").len()),
        (tips, 4)
    );
}

#[test]
fn the_push_has_a_lease_so_that_a_commit_on_the_remote_is_never_lost() {
    let project = Project::new();
    let script =
        turn("b", "Merge conflicts", &format!("echo both > b.txt; {}", hold())) + WRITE_OWN_FILE;
    project.add_origin().plan(CHAIN).script(&script).run(&["--remote", "origin"]).expect(0);
    project.commit("b.txt", "theirs\n");
    let running = project.spawn(project.command(BINARY).args(["rebase", "r"]));
    project.await_note("held");
    project.sh("git clone -q -b orchestrate/r ../origin ../other; cd ../other
        touch late.txt; git add .; git commit -qm Late; git push -q");
    project.leave_note("go");
    running.finish().expect(1).says("stale info");
    let on_remote = || project.git(&["-C", "../origin", "rev-parse", "orchestrate/r"]);
    assert_eq!(on_remote(), project.git(&["-C", "../other", "rev-parse", "HEAD"]));

    rebase(&project, &[]).expect(0);
    assert_eq!(subjects(&project, "main..orchestrate/r").last().unwrap(), "Late");
    assert_eq!(on_remote(), project.tip("orchestrate/r"));
    // A clone that has the old branch, with a person's commit on it, takes the new one.
    project.sh(&format!("cd ../other; git switch -q --detach; '{BINARY}' resume r --remote origin --agents ../agents.toml"));
    assert_eq!(project.git(&["-C", "../other", "rev-parse", "orchestrate/r"]), on_remote());
}

#[test]
fn onto_names_the_base_and_uncommitted_changes_come_along() {
    let project = Project::new();
    project.write("dirty.txt", "uncommitted\n").plan(CHAIN).script(WRITE_OWN_FILE);
    project.sh("git switch -q --detach");
    project.run(&["--include-dirty"]).expect(0);
    project.sh("rm dirty.txt; git switch -q -c release");
    project.commit("release.txt", "");
    rebase(&project, &[]).expect(2).says("--onto");
    rebase(&project, &["--onto", "nowhere"]).expect(2).says("names no commit");
    rebase(&project, &["--onto", "orchestrate/r"]).expect(2).says("a branch of this run");
    assert_eq!(project.status()["status"], "done");
    rebase(&project, &["--onto", "release"]).expect(0);
    assert_eq!(
        project.landed_files(),
        ["README.md", "a.txt", "b.txt", "c.txt", "dirty.txt", "release.txt"]
    );
}

#[test]
fn trailers_on_the_new_base_drop_only_the_commit_that_was_picked() {
    let project = finished(&[CHAIN], &[turn("a", "More", "touch more.txt")]);
    project.orchestrate(&["send", "a", "More", "--follow-up", "--run", "r"]).expect(0);
    project.orchestrate(&["resume", "r"]).expect(0);
    // The follow-up is picked and edited, and someone else's run has the same names as ours.
    project.sh(
        "git cherry-pick orchestrate/r; echo edited > more.txt; git commit -qa --amend --no-edit
        git commit -q --allow-empty -m 'b: Second.' --trailer Orchestrate-Task:b \
          --trailer Orchestrate-Run:r --trailer Orchestrate-Spec:1234",
    );
    rebase(&project, &[]).expect(0);
    assert_eq!(subjects(&project, "main..orchestrate/r"), ["a: First.", "b: Second.", "c: Third."]);
    assert_eq!((project.landed("more.txt"), project.take_turns().len()), ("edited".into(), 0));
}

#[test]
fn nothing_that_a_person_has_put_on_a_branch_is_lost() {
    let plan = "deliver.branch = '{{task}}'\ntasks = { a.prompt = 'A.', b.prompt = 'B.', c.prompt = 'C.', d.prompt = 'D.' }";
    let project = finished(&[PER_TASK, plan], &[]);
    project.sh("git switch -q --detach; touch below; git add .; git commit -qm Below; git rebase -q HEAD a
        git switch -q b; git merge -q --no-edit c
        git switch -q main; touch up; git add .; git commit -qm Up
        git switch -q c; git merge -q --no-commit main; touch fitted; git add .; git commit -qm Fitted
        git commit -q --allow-empty -m Empty
        git switch -q d; git merge -q --no-edit main; git commit -q --allow-empty -m Empty
        git switch -q main; git merge -q --squash d; git commit -qm Squashed");
    let merged = project.tip("d");
    for file in ["later", "latest"] {
        rebase(project.commit(file, ""), &[]).expect(0);
        let files = |branch| project.git(&["diff", "--name-only", "main", branch]);
        assert_eq!(["a", "b", "c"].map(files), ["a.txt\nbelow", "b.txt\nc.txt", "c.txt\nfitted"]);
        assert_eq!(subjects(&project, "main..c"), ["c: C.", "Fitted", "Empty"]);
        assert_eq!(project.tip("d"), merged);
    }
}

#[test]
fn a_red_commit_of_a_task_with_unfinished_work_moves_no_branch() {
    let plan = "tasks.a = { prompt = 'Work.', verify = 'cmp a.txt README.md' }";
    for (keys, branch) in [("", "orchestrate/r"), (PER_TASK, "orchestrate-task/r/a")] {
        let project = finished(&[keys, plan], &[turn("a", "", "cp README.md a.txt")]);
        let old_tip = project.tip(branch);
        project.orchestrate(&["send", "a", "More", "--follow-up", "--run", "r"]).expect(0);
        project.commit("README.md", "Changed\n");
        rebase(&project, &[]).expect(1).says("`a` has unfinished work");
        assert_eq!(project.tip(branch), old_tip);

        rebase(&project, &["--abort"]).expect(3);
        project.orchestrate(&["resume", "r"]).expect(0);
        rebase(&project, &[]).expect(0);
        assert_eq!(project.git(&["show", &format!("{branch}:a.txt")]), "Changed");
    }
}

#[test]
fn a_task_with_no_branch_is_checked_on_the_new_base_and_can_get_one() {
    let plan = "deliver.branch = 'work/{{task}}'
        deliver.on_task = 'echo $ORCHESTRATE_BRANCH >> $NOTES/delivered'
        tasks.a = { prompt = 'Tidy.', skip_if = 'true', verify = 'test ! -e mess' }";
    let project = finished(&[PER_TASK, plan], &[noted_turn("a", "", "rm mess")]);
    rebase(project.commit("mess", ""), &[]).expect(0);
    assert_eq!(
        (project.take_turns(), project.tip("work/a~")),
        (vec!["a".into()], project.tip("main"))
    );
    assert_eq!(project.note("delivered"), ["work/a"]);
    assert_no_staging_branch(&project);
}

#[test]
fn one_of_several_stacked_branches_can_be_rebased_by_hand_at_no_cost() {
    for task in ["a", "c"] {
        let project = finished(&[PER_TASK, CHAIN], &[]);
        project
            .commit("up", "")
            .sh(&format!("git rebase -q main orchestrate-task/r/{task}; git switch -q main"));
        project.run(&[]).expect(0);
        rebase(&project, &[]).expect(0);
        assert_eq!(project.take_turns(), [""; 0]);
        assert_eq!(
            subjects(&project, "main..orchestrate-task/r/c"),
            ["a: First.", "b: Second.", "c: Third."]
        );
    }
}
