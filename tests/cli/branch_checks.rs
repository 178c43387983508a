//! Every check counts until the end of the run, and nobody is blamed for a flaky one.

use crate::support::*;

const WRITES_A_FILE: &str = "[[turn]]\nsteps = [{ write = '{task}.txt', text = 'done' }]";

#[test]
fn a_merge_check_adds_to_the_tasks_own() {
    let project = Project::new();
    project.script(&format!(
        "[[turn]]\ntask = 'b'\nsteps = [{{ shell = 'rm -f a.txt; touch b.txt' }}]\n{WRITES_A_FILE}"
    ));
    let plan = "[tasks.a]\nprompt = 'p'\nverify = 'test -f a.txt'\n\
                [tasks.b]\nprompt = 'p'\nneeds = 'a'\nretries = 0\n[merge]\nverify = 'true'\n";
    project
        .plan(plan)
        .run(&[])
        .expect(1)
        .says("`test -f a.txt` failed")
        .says("since task `b` landed");
}

#[test]
fn a_tasks_own_check_runs_on_the_merged_work_beside_the_merge_check() {
    let project = Project::new();
    let turn = "touch $NOTES/$TASK; until test -e $NOTES/a -a -e $NOTES/b; do sleep 0.02; done; touch $TASK.txt";
    project.script(&format!("[[turn]]\nsteps = [{{ shell = '{turn}' }}]")).plan(
        "[defaults]\nprompt = 'p'\n[tasks.a]\nverify = 'test ! -e b.txt'\n\
         [tasks.b]\nverify = 'test ! -e a.txt'\n[merge]\nverify = 'true'\nfinal = 'true'",
    );
    project.run(&[]).expect(1);
    assert_eq!(project.landed_tasks().len(), 1);
}

#[test]
fn a_check_that_can_tell_tasks_apart_runs_for_each_and_another_once() {
    let project = Project::new();
    project.commit("each.sh", "sh \"$(dirname \"$0\")/lib/note.sh\"\n");
    project.commit("lib/note.sh", "echo $ORCHESTRATE_TASK >> $NOTES/each\n");
    project.commit("once.sh", "echo ran >> $NOTES/once\n").script(WRITES_A_FILE);
    project.plan("defaults = { prompt = 'p', verify = ['sh each.sh', 'sh once.sh'] }\ntasks.a = {}\ntasks.b.needs = 'a'");
    project.run(&[]).expect(0);
    assert_eq!(project.note("each"), ["a", "b", "a", "b"]);
    assert_eq!(project.note("once").len(), 3);
}

#[test]
fn a_failure_that_does_not_come_again_is_blamed_on_nobody() {
    for key in ["verify", "final"] {
        let project = Project::new();
        let flaky = "test ! -e a.txt -o -e $NOTES/once || { touch $NOTES/once; false; }";
        project
            .script(WRITES_A_FILE)
            .plan(&format!("tasks.a.prompt = 'p'\nmerge.{key} = '{flaky}'"));
        project.run(&[]).expect(0).says("is flaky");
        assert_eq!(project.prompts("a").len(), 1);
    }
}

#[test]
fn a_commit_is_not_blamed_when_the_one_before_it_passed_by_luck() {
    let project = Project::new();
    // It fails every time but the third, which is the first on the base.
    let flaky = "echo >> $NOTES/runs; test $(wc -l < $NOTES/runs) -eq 3";
    project.script(WRITES_A_FILE).plan(&format!("tasks.a.prompt = 'p'\nmerge.final = '{flaky}'"));
    project.run(&[]).expect(1).says("is flaky");
    assert_eq!(project.prompts("a").len(), 1);
}
