//! `on_fail`, `on_wait` and the bell: being told when a run needs someone.

use crate::interruptions::*;
use crate::pty::Pty;
use crate::support::*;

fn project(plan: &str, script: &str) -> Project {
    let hook = |key: &str| {
        format!(
            "deliver.{key} = '''echo \"$ORCHESTRATE_TASK|$ORCHESTRATE_STATUS|$ORCHESTRATE_NEXT_STEP|\
             $(echo \"$ORCHESTRATE_REASON\" | head -n 1)\" >> $NOTES/{key}'''\n"
        )
    };
    let project = Project::new();
    project.plan(&(hook("on_fail") + &hook("on_wait") + plan)).script(script);
    project
}

#[test]
fn a_failure_and_a_question_are_told_with_the_command_that_helps() {
    let plan = "tasks.bad = { run = 'exit 7', retries = 1 }\ntasks.asks.prompt = 'Ask.'\ntasks.after = { run = 'true', needs = 'bad' }";
    let project = project(plan, &steps("{ say = 'BLOCKED: which $(one)?' }"));
    project.run(&[]).expect(3);
    project.orchestrate(&["resume", "r"]).expect(3);
    let told = sorted(project.note("on_fail"));
    assert_eq!((told.len(), project.note("on_wait")), (2, told[..1].to_vec()));
    assert!(
        told[0].starts_with("asks|blocked|orchestrate answer r asks --request ")
            && told[0].ends_with("|which $(one)?"),
        "{told:?}"
    );
    assert!(told[1].starts_with("bad|failed|orchestrate retry r bad|`exit 7`"), "{told:?}");
}

#[test]
fn a_wait_is_told_once_and_its_command_releases_it() {
    let project = project(
        "tasks.a = { run = 'true', approve = true }\ntasks.b = { run = 'true', wait_for = 'go' }",
        "",
    );
    project.run(&[]).expect(3);
    project.orchestrate(&["resume", "r"]).expect(3);
    let [told] = &project.note("on_wait")[..] else { panic!("{:?}", project.note("on_wait")) };
    let step: Vec<_> = told.split('|').nth(2).unwrap().split(' ').skip(1).collect();
    project.orchestrate(&step).expect(0);
    project.orchestrate(&["resume", "r"]).expect(3);
    assert_eq!(project.task("a")["status"], "done");
}

#[test]
fn a_pause_of_the_run_is_told_unless_it_was_asked_for() {
    let plan =
        "budget.tokens = 10\ntasks.a.prompt = 'A.'\ntasks.b = { prompt = 'B.', needs = 'a' }";
    let spent = project(plan, &steps("{ write = 'a.txt', text = '' }, { tokens = 20 }"));
    spent.run(&[]).expect(3);
    assert_contains(
        spent.note("on_wait").concat(),
        "|paused|orchestrate resume r|the budget is used up",
    );

    let stopped = project(&format!("tasks.a.run = '{}'", hold()), "");
    stopped.run(&["--stop-after", "1s"]).expect(3);
    assert_eq!(stopped.note("on_wait"), [""; 0]);
}

#[test]
fn a_hook_that_fails_is_only_a_warning() {
    let project = Project::new();
    project.plan("deliver.on_wait = 'exit 9'\ntasks.a = { run = 'true', approve = true }");
    project.run(&[]).expect(3).says("`on_wait` failed for a");
    project.orchestrate(&["approve", "r", "a"]).expect(0);
    project.orchestrate(&["resume", "r"]).expect(0);
}

#[test]
fn the_bell_rings_only_at_a_terminal_and_only_for_trouble() {
    for (command, code) in [("true", 0), ("false", 1)] {
        let project = Project::new();
        project.plan(&format!("tasks.a = {{ run = '{command}', retries = 0 }}"));
        assert_eq!(Pty::start(&project).finish(code).contains('\u{7}'), code == 1);
        assert!(!project.run(&[]).expect(code).text().contains('\u{7}'));
    }
}
