//! `clean` with no run named keeps the records that a rebase, feedback or a next round needs.

use crate::interruptions::*;
use crate::support::*;

fn finished(keys: &str) -> Project {
    let project = Project::new();
    project
        .plan(&format!("{keys}\ntasks.a.prompt = 'A.'\ntasks.b.prompt = 'B.'"))
        .script(WRITE_OWN_FILE);
    project.run(&[]).expect(0);
    project
}

fn clean(project: &Project, args: &[&str]) -> Output {
    project.orchestrate(&[&["clean"], args].concat()).expect(0)
}

#[test]
fn a_run_is_kept_until_its_branch_is_merged_or_deleted() {
    for dealt_with in [
        "git merge -q orchestrate/r",
        "git merge -q --squash orchestrate/r; git commit -qm Squashed; echo more > a.txt; git commit -qam More",
        "git branch -qD orchestrate/r",
    ] {
        let project = finished("");
        project.sh("git switch -q orchestrate/r");
        clean(&project, &[]).says("kept r: orchestrate/r has not been merged");
        project.sh(&format!("git switch -q main; {dealt_with}"));
        clean(&project, &[]).says("removed r");
    }
}

#[test]
fn every_branch_of_a_task_counts_and_a_recurring_run_always_stays() {
    for (keys, outcome) in [("", "removed r"), ("recurring = true", "kept r: it is recurring")] {
        let project = finished(&format!("{keys}\ndeliver.branches = 'per-task'"));
        project.sh("git merge -q orchestrate-task/r/a");
        clean(&project, &[]).says("kept r");
        project.sh("git merge -q --no-edit orchestrate-task/r/b");
        clean(&project, &[]).says(outcome);
    }
}

#[test]
fn a_dry_run_changes_nothing_and_a_named_run_goes() {
    let project = finished("");
    let everything = || {
        project.sh("git for-each-ref; find .git/orchestrate/runs .orchestrate -name '*.json*' -o -name '*.db' | sort")
    };
    let before = everything();
    clean(&project, &["--dry-run"]).says("kept r");
    clean(&project, &["--dry-run", "--force"]).says("would remove r");
    clean(&project, &["r", "--dry-run"]).says("would remove r");
    assert_eq!(everything(), before);
    clean(&project, &["r"]).says("removed r");
}
