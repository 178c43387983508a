//! A check that is the plan's fault costs no retry, and fixing it costs no turn.

use crate::support::*;

const TASKS: [&str; 8] = ["a", "b", "c", "d", "e", "f", "g", "h"];

fn project() -> Project {
    let project = Project::new();
    project.script("[[turn]]\nsteps = [{ shell = 'echo $TASK >> $NOTES/turns; touch $TASK.txt' }]");
    project
}

fn sharing(tasks: &[&str], keys: &str) -> String {
    let tasks: String = tasks.iter().map(|task| format!("[tasks.{task}]\n")).collect();
    format!("[defaults]\nprompt = 'p'\n{keys}\n{tasks}")
}

fn turns(project: &Project) -> usize {
    project.note("turns").len()
}

#[test]
fn eight_tasks_with_a_mistyped_check_cost_eight_turns_in_all() {
    for (typo, cause) in [
        ("ture", "there is no `ture`"),
        ("git stauts", "just as it does without their work"),
        ("source .venv/bin/activate && true", "there is no `.venv/bin/activate`"),
        ("timeout 60 ture install.txt", "there is no `ture`"),
        ("test -z \"$(gofmtx -l .)\"", "there is no `gofmtx`"),
        ("sh scripts/chek.sh", "but there is `scripts/check.sh`"),
        ("sh scripts/check.sh", "there is no `no-such-tool`"),
        ("cat $(mktemp -d)/nothing", "just as it does without their work"),
        ("! ripgrep TODO", "there is no `ripgrep`"),
    ] {
        let project = project();
        project.commit("scripts/check.sh", "no-such-tool\n");
        let plan = |verify| sharing(&TASKS, &format!("verify = '{verify}'"));
        let output =
            project.plan(&plan(typo)).run(&["-j", "2", "--var", "x=a b"]).expect(3).says(cause);
        assert!(turns(&project) <= 4, "{:?}", project.note("turns"));
        assert!(!output.text().contains("orchestrate resume"), "{}", output.text());

        project.plan(&plan("true"));
        let hint = output.stdout.lines().find_map(|line| line.split_once("then:")).unwrap().1;
        let command = hint.trim().replacen("orchestrate", BINARY, 1);
        assert_contains(&command, "'--var=x=a b'");
        project.spawn(project.command("sh").args(["-c", &command])).finish().expect(0);
        assert_eq!((turns(&project), project.landed_tasks().len()), (8, 8));
    }
}

#[test]
fn tasks_with_another_check_go_on() {
    let project = project();
    project.plan(&(sharing(&["a", "b", "c"], "verify = 'ture'") + "[tasks.z]\nverify = 'true'"));
    project.run(&["-j", "1"]).expect(3);
    assert_eq!(
        (project.note("turns"), project.landed_tasks()),
        (vec!["a".into(), "z".into()], vec!["z".into()])
    );
}

#[test]
fn a_check_that_was_mended_outside_the_plan_needs_only_a_resume() {
    let project = project();
    project
        .plan(&sharing(&["a", "b", "c"], "verify = 'test -e $NOTES/up'"))
        .run(&["-j", "1"])
        .expect(3);
    project.leave_note("up");
    project.orchestrate(&["resume", "r"]).expect(0);
    assert_eq!(turns(&project), 3);
}

#[test]
fn a_person_can_insist_that_the_tasks_mend_a_red_check() {
    let project = project();
    project.plan(&sharing(&["a", "b"], "verify = 'test -e mended'")).run(&["-j", "1"]).expect(3);
    project.script("[[turn]]\nsteps = [{ shell = 'touch mended' }]");
    project.orchestrate(&["resume", "r", "--retry"]).expect(0);
}

#[test]
fn a_red_check_that_the_work_could_mend_keeps_its_retries() {
    for (tasks, keys) in [
        (&["a"][..], "verify = 'test -e never'"),
        (&["a", "b"], "verify = 'test -e $ORCHESTRATE_TASK.never'"),
        (&["a", "b"], "verify = './new-script.sh'"),
        (&["a", "b"], "prove = { tests = '*.txt', run = 'test -e never' }"),
        (&["a", "b"], "verify = 'test ! -e a.txt -a ! -e b.txt'"),
    ] {
        let project = project();
        project.plan(&sharing(tasks, keys)).run(&[]).expect(1);
        assert_eq!(turns(&project), 3 * tasks.len(), "{keys}");
    }
}

#[test]
fn a_script_that_no_task_may_write_is_the_plans_fault() {
    let project = project();
    project.plan(&sharing(&["a"], "verify = './new-script.sh'\nwrites = '*.txt'"));
    project.run(&[]).expect(3).says("there is no `new-script.sh`");
    assert_eq!(turns(&project), 1);
}

#[test]
fn a_task_gets_its_retries_once_another_has_passed_the_check() {
    let project = project();
    project.script(
        "[[turn]]\ntask = 'b'\nsteps = [{ shell = 'touch mended' }]\n\
         [[turn]]\nwhen = 'Finding:'\nsteps = [{ shell = 'touch mended' }]\n\
         [[turn]]\nsteps = [{ shell = 'touch a.txt' }]",
    );
    project.plan(&sharing(&["a", "b"], "verify = 'test -e mended'")).run(&["-j", "1"]).expect(0);
}

#[test]
fn work_is_checked_on_the_tip_once_another_task_has_mended_the_check() {
    let project = project();
    let waits = "until git cat-file -e orchestrate/r:mended; do sleep 0.02; done";
    project.script(&format!(
        "[[turn]]\ntask = 'b'\nsteps = [{{ shell = 'touch mended' }}]\n\
         [[turn]]\ntask = 'c'\nsteps = [{{ shell = '{waits}; touch c.txt' }}]\n\
         [[turn]]\nsteps = [{{ shell = 'touch a.txt' }}]"
    ));
    project
        .plan(&sharing(&["a", "c", "b"], "verify = 'test -e mended'"))
        .run(&["-j", "2"])
        .expect(0);
    assert_eq!(["a", "b", "c"].map(|task| project.prompts(task).len()), [1, 1, 1]);
}

#[test]
fn a_program_that_only_the_work_calls_is_the_authors_mistake() {
    let project = project();
    project
        .commit("build.sh", "true\n")
        .script("[[turn]]\nsteps = [{ shell = 'echo ture > build.sh' }]");
    project.plan(&sharing(&["a"], "verify = 'sh build.sh'")).run(&[]).expect(1);
    assert_eq!(project.prompts("a").len(), 3);
}

#[test]
fn work_that_failed_or_landed_is_checked_again_after_an_edit_of_its_check() {
    let project = project();
    project.plan(&sharing(&["a"], "verify = 'test -e a.text'")).run(&[]).expect(1).says("--id r");
    for verify in ["test -e a.txt", "test -f a.txt"] {
        project.plan(&sharing(&["a"], &format!("verify = '{verify}'"))).run(&[]).expect(0);
        assert_eq!((turns(&project), project.landed_tasks().len()), (3, 1));
    }
    project.plan(&sharing(&["a"], "verify = 'test -s a.txt'\nretries = 0")).run(&[]).expect(1);
    assert_eq!(turns(&project), 4);
}

#[test]
fn a_command_that_failed_is_not_taken_for_finished_after_an_edit_of_its_check() {
    let project = project();
    for verify in ["false", "true"] {
        project.plan(&format!("tasks.a = {{ run = 'touch half; false', verify = '{verify}' }}"));
        project.run(&[]).expect(1);
    }
}

#[test]
fn a_mistyped_command_of_the_merge_table_pauses_the_run() {
    for key in ["verify", "final"] {
        let project = project();
        let plan = |command| format!("{}[merge]\n{key} = '{command}'", sharing(&["a", "b"], ""));
        project.plan(&plan("ture")).run(&[]).expect(3).says("there is no `ture`");
        project.plan(&plan("true")).run(&[]).expect(0);
        assert_eq!(turns(&project), 2);
    }
}
