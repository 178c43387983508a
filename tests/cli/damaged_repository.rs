//! A repository that is pruned or moved, and a state folder that is deleted, under a run.

use std::fs;

use crate::interruptions::*;
use crate::support::*;

fn held_turn() -> Project {
    let project = Project::new();
    let command = format!("echo work > a.txt; echo a >> $NOTES/turns; {}", hold());
    project.script(&turn("a", "", &command)).plan("[tasks.a]\nprompt = 'Go.'");
    project
}

fn move_repository(project: &mut Project) {
    let new_place = project.top.join("moved");
    fs::rename(&project.repo, &new_place).unwrap();
    project.repo = new_place;
}

#[test]
fn a_gc_that_prunes_at_once_harms_no_run() {
    for round in 0..number_from_env("GC_ROUNDS", 1) {
        let project = Project::new();
        let items = Vec::from_iter(0..8);
        let task = format!("prompt = 'Go.'\nfor_each = {items:?}\nretries = 0\nverify = 'true'");
        project.script(WRITE_OWN_FILE).plan(&format!("[tasks.each]\n{task}"));
        let gc = "until [ -e $NOTES/go ]; do git gc --quiet --prune=now || true; done";
        let pruning = project.spawn(project.command("sh").args(["-c", gc]));
        let output = project.run(&[]);
        project.leave_note("go");
        let gc_errors = pruning.finish().stderr;
        println!("round {round}: {gc_errors}");
        output.expect(0);
        assert_eq!((project.landed_tasks().len(), project.note("turns").len()), (8, 8));
        project.git(&["gc", "--quiet", "--prune=now"]);
        project.git(&["fsck", "--no-dangling"]);
    }
}

/// The filter runs a gc while the snapshot stores `b.txt`, when `a.txt` is stored and no ref leads to it yet.
#[test]
fn work_that_is_pruned_while_it_is_saved_is_saved_again() {
    let project = Project::new();
    project.commit(".gitattributes", "b.txt filter=prune\n");
    let prune = format!(
        "mkdir $NOTES/pruned && env -u GIT_DIR -u GIT_INDEX_FILE -u GIT_WORK_TREE git -C {} gc -q --prune=now; cat",
        project.repo.display()
    );
    project.git(&["config", "filter.prune.clean", &prune]);
    let command = "echo a > a.txt; echo b > b.txt; echo a >> $NOTES/turns";
    project.script(&turn("a", "", command)).plan("[tasks.a]\nprompt = 'Go.'");
    project.run(&[]).expect(0);
    assert!(project.notes.join("pruned").exists());
    assert_eq!((project.landed("a.txt"), project.note("turns").len()), ("a".into(), 1));
    project.git(&["fsck", "--no-dangling"]);
}

/// A gc removes the git directory of a new worktree if it finds that before git has locked it.
#[test]
fn a_final_checks_worktree_that_is_pruned_while_it_is_added_is_added_again() {
    let project = Project::new();
    let prune_once = "case $* in *'worktree add'*)
        if [ -e $NOTES/ran ] && mkdir $NOTES/pruned 2>/dev/null; then $real gc -q; exit 128; fi
    esac";
    project.plan("tasks.a = { run = 'touch a $NOTES/ran', verify = 'test -e a' }");
    project.run_with_git_wrapper(prune_once).expect(0);
    assert!(project.notes.join("pruned").exists());
}

#[test]
fn saved_work_that_has_lost_a_file_does_not_land_and_is_done_again() {
    let project = Project::new();
    let command = "echo a >> $NOTES/turns; cp $NOTES/turns a.txt";
    project.script(&turn("a", "", command)).plan("[tasks.a]\nprompt = 'Go.'\nreview = 'user'");
    project.run(&[]).expect(3);
    let blob = project.git(&["rev-parse", "refs/orchestrate/_work/r/a/1:a.txt"]);
    fs::remove_file(project.repo.join(".git/objects").join(&blob[..2]).join(&blob[2..])).unwrap();
    project.orchestrate(&["approve", "r", "a"]).expect(2);
    project.orchestrate(&["resume", "r"]).expect(3).says("review");
    assert_eq!(project.saved("a", "a.txt"), "a\na");
    project.git(&["gc", "--quiet", "--prune=now"]);
}

#[test]
fn a_run_whose_repository_moves_pauses_and_goes_on_in_the_new_place() {
    for ends_its_turn in [true, false] {
        let mut project = held_turn();
        let running = project.start_and_hold(&[]);
        move_repository(&mut project);
        if ends_its_turn {
            project.leave_note("go");
        }
        running.finish().expect(3).says("has been moved or removed");
        assert!(!project.top.join("repo").exists());
        project.leave_note("go");
        project.orchestrate(&["resume", "r"]).expect(0);
        assert_eq!(project.landed("a.txt"), "work");
        project.assert_nothing_is_left();
    }
}

#[test]
fn the_daemon_stops_when_its_repository_moves_and_clean_tidies_up_there() {
    let mut project = held_turn();
    let daemon = project.serve(&[]);
    project.sh("cp ../plan.toml .");
    daemon.start("r", "plan.toml");
    project.await_note("held");
    move_repository(&mut project);
    daemon.process.finish().says("so the daemon stops");
    assert!(!project.top.join("repo").exists());
    assert_eq!(project.status()["status"], "paused");
    project.orchestrate(&["clean", "r", "--force"]).expect(0);
    project.assert_nothing_is_left();
}

#[test]
fn a_copy_of_the_repository_leaves_the_worktrees_of_the_original_alone() {
    let project = held_turn();
    project.crash(project.start_and_hold(&[]));
    project.sh(&format!("cp -a . ../copy; cd ../copy; {BINARY} clean r --force"));
    project.leave_note("go");
    let output = project.orchestrate(&["resume", "r", "--json"]).expect(0);
    assert!(output.events("work_lost").is_empty());
}

#[test]
fn a_state_folder_that_is_deleted_during_a_turn_is_named() {
    let project = held_turn();
    let running = project.start_and_hold(&[]);
    project.sh(&format!("rm -rf {}", project.worktree_home().display()));
    project.leave_note("go");
    running.finish().expect(1).says("cannot save the work (its worktree").says("has been deleted");
    let error = project.task("a")["error"].as_str().unwrap().to_owned();
    let cause = error.split_once("has been deleted").unwrap().1;
    assert_contains(cause, project.worktree_home().to_str().unwrap());
    project.orchestrate(&["resume", "r", "--retry"]).expect(0);
}

#[test]
#[cfg(target_os = "linux")]
fn a_path_that_could_not_be_stored_is_named() {
    let project = Project::new();
    project.plan("tasks.a.run = 'touch a'");
    project.sh(r"folder=$(printf '../caf\351'); cp -a . $folder; cp ../plan.toml $folder");
    for (folder, plan, named) in
        [(".", "../caf*/plan.toml", "/plan.toml"), ("../caf*", "$top/plan.toml", "")]
    {
        let command = format!("top=$(dirname $PWD); cd {folder}; {BINARY} run {plan}");
        let output = project.spawn(project.command("sh").args(["-c", &command])).finish();
        output.expect(2).says(&format!("caf\u{fffd}{named} is not UTF-8"));
    }
}
