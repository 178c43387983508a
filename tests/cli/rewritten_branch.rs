//! A person rewrites the run's branch by hand. Work that is called done is on it all the same.

use crate::interruptions::*;
use crate::mail_helpers::*;
use crate::support::*;

const FOLLOW_UP: &str = "send a 'Add more' --follow-up";

/// Each runs with the run's branch checked out, which holds the commits of `a` and then `b`.
const REWRITES: [&str; 5] = [
    "git switch -q main; touch newer; git add newer; git commit -qm Newer; git rebase -q main orchestrate/r",
    "git reset -q --hard HEAD~; touch mine; git add mine; git commit -q --amend --no-edit; git cherry-pick ORIG_HEAD",
    "git reset -q --soft HEAD~; git commit -q --amend --no-edit",
    "git reset -q --soft main; git commit -qm 'All in one'",
    "git reset -q --hard main",
];

fn landed_chain(keys: &str) -> Project {
    let tasks = format!("a = {{ {keys} }}\nb.needs = 'a'");
    let project = team(&tasks, &[turn("a", "Add more", "echo more >> a.txt")]);
    project.run(&[]).expect(0);
    project
}

fn rewrite(project: &Project, how: &str) {
    println!("{how}");
    project.sh(&format!("git switch -q orchestrate/r; {how}; git switch -q main"));
}

#[track_caller]
fn assert_all_is_on_the_branch(project: &Project) {
    assert_eq!([project.landed("a.txt"), project.landed("b.txt")], ["a\nmore", "b"]);
    assert_eq!(["a", "b"].map(|task| project.prompts(task).len()), [2, 1]);
}

#[test]
fn a_follow_up_that_is_sent_after_a_rewrite_lands() {
    for how in REWRITES {
        let project = landed_chain("");
        rewrite(&project, how);
        project.typed(FOLLOW_UP).expect(0);
        project.typed("resume").expect(0);
        assert_all_is_on_the_branch(&project);
    }
}

#[test]
fn a_follow_up_that_is_sent_before_a_rewrite_lands() {
    for how in REWRITES {
        let project = landed_chain("");
        project.typed(FOLLOW_UP).expect(0);
        rewrite(&project, how);
        project.typed("resume").expect(0);
        assert_all_is_on_the_branch(&project);
    }
}

#[test]
fn a_follow_up_that_passed_its_checks_before_a_rewrite_lands() {
    for how in REWRITES {
        let project = landed_chain("verify = 'test -f a.txt'");
        project.typed(FOLLOW_UP).expect(0);
        // A branch that is checked out holds the landing up.
        project.git(&["switch", "--quiet", "orchestrate/r"]);
        let mut running = project.begin("resume");
        running.await_text("landings wait");
        project.crash(running);
        rewrite(&project, how);
        project.typed("resume").expect(0);
        assert_all_is_on_the_branch(&project);
    }
}

#[test]
fn a_follow_up_that_failed_is_not_called_done_after_a_rebase() {
    let project = landed_chain("verify = '! grep more a.txt', retries = 0");
    project.typed(FOLLOW_UP).expect(0);
    project.typed("resume").expect(1);
    rewrite(&project, REWRITES[0]);
    project.typed("resume").expect(1);
    assert_eq!(project.task("a")["status"], "failed");
}

#[test]
fn each_commit_of_a_task_that_the_branch_has_lost_lands_again() {
    let drop_the_last = format!("git reset -q --hard HEAD~; {}", REWRITES[0]);
    for how in ["git reset -q --hard main", &drop_the_last, REWRITES[3]] {
        let project = landed_chain("");
        project.typed(FOLLOW_UP).expect(0);
        project.typed("resume").expect(0);
        rewrite(&project, how);
        project.run(&[]).expect(0);
        assert_eq!([project.landed("a.txt"), project.landed("b.txt")], ["a\nmore", "b"]);
        assert_eq!(project.prompts("a").len(), 2);
    }
}
