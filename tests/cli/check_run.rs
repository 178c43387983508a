//! `check --run`, and the offer of it by `init`.

use crate::pty::Pty;
use crate::support::*;

fn check_run(project: &Project, plan: &[&str]) -> Output {
    project.orchestrate(&[&["check", "--run", "--agents", "../agents.toml"], plan].concat())
}

fn project_with(settings: &str) -> Project {
    let project = Project::new();
    project.write("orchestrate.toml", settings);
    project
}

#[test]
fn setup_and_each_check_run_once_on_head_and_leave_nothing() {
    let project = project_with(
        "workspace.setup = 'touch installed; echo setup >> $NOTES/ran'
        defaults.verify = ['test -e installed; echo a >> $NOTES/ran', 'test ! -e uncommitted']
        merge.final = 'echo final >> $NOTES/ran'",
    );
    project.write("uncommitted", "");
    let output = check_run(&project, &[]).expect(0).says("Next: orchestrate run -p");
    assert_eq!(project.note("ran"), ["setup", "a", "final"]);
    let rows = output.stdout.lines().map(|line| Vec::from_iter(line.split_whitespace()));
    let rows: Vec<_> = rows.filter(|row| row.first() == Some(&"passed")).collect();
    assert_eq!(Vec::from_iter(rows.iter().map(|row| row[1])), ["setup", "check", "check", "check"]);
    assert!(rows.iter().all(|row| humantime::parse_duration(row[2]).is_ok()), "{rows:?}");
    assert!(!output.text().contains("would be committed"), "{}", output.text());
    project.assert_nothing_is_left();
    assert_eq!(project.git(&["for-each-ref", "--format=%(refname)"]), "refs/heads/main");
    assert!(!project.repo.join("installed").exists());
}

#[test]
fn a_failed_setup_shows_its_output_and_no_check_runs() {
    let project = project_with(
        "workspace.setup = 'echo no luck; false'\ndefaults.verify = 'touch $NOTES/ran'",
    );
    check_run(&project, &[])
        .expect(1)
        .says("failed  setup")
        .says("| no luck")
        .says("correct `setup` in orchestrate.toml");
    assert!(!project.notes.join("ran").exists());
    project.assert_nothing_is_left();
}

#[test]
fn each_failed_check_says_what_to_add() {
    let project = project_with(
        r#"defaults.verify = ['no-such-runner', 'echo more >> README.md', 'test -n "$DATABASE_URL"', 'touch report.xml']"#,
    );
    let mut command = project.command(BINARY);
    command.args(["check", "--run", "--agents", "../agents.toml"]).env("DATABASE_URL", "local");
    let output = project.spawn(&mut command).finish().expect(1);
    assert_eq!(output.stdout.matches("failed  check").count(), 3, "{}", output.stdout);
    assert!(!output.stdout.contains("a worktree has only"), "{}", output.stdout);
    output
        .says("there is no `no-such-runner`")
        .says("rewrote tracked files: README.md")
        .says("add `pass_env = [\"DATABASE_URL\"]`")
        .says("would be committed with a task's work: report.xml");
}

#[test]
fn a_plans_checks_run_unless_they_need_an_item_or_wait_for_someone() {
    let project = Project::new();
    project.plan(
        "vars.name = 'shared'
        [tasks.each]\nprompt = '{{item}}'\nfor_each = ['x']
        verify = ['echo {{item}} >> $NOTES/ran', 'echo {{vars.name}} >> $NOTES/ran']
        [tasks.deploy]\nprompt = 'Deploy.'\napprove = true\nverify = 'echo deploy >> $NOTES/ran'
        [tasks.after]\nprompt = 'Look.'\nneeds = 'deploy'\nverify = 'echo after >> $NOTES/ran'",
    );
    check_run(&project, &["../plan.toml"]).expect(0).says("Next: orchestrate run ../plan.toml");
    assert_eq!(project.note("ran"), ["shared"]);
}

#[test]
fn init_offers_it_only_at_a_terminal() {
    for (answer, tries) in [("\n", true), ("n\n", false)] {
        let project = Project::new();
        project.commit("package.json", r#"{"scripts": {"test": "jest"}}"#);
        // A stand-in, since npm may be missing.
        project.beside("bin/npm", "#!/bin/sh\n").sh("chmod +x ../bin/npm");
        let path = format!("{}/bin:{}", project.top.display(), std::env::var("PATH").unwrap());
        let mut command = project.command(BINARY);
        command.arg("init").env("PATH", path);
        let mut terminal = Pty::of(&project, command);
        terminal.await_text("[Y/n]", 1);
        terminal.press(answer);
        let screen = terminal.finish(0);
        assert_eq!(screen.contains("Everything passed"), tries, "{screen}");
    }
    let project = Project::new();
    project.commit("Makefile", "test:\n\tfalse\n");
    let text = project.orchestrate(&["init"]).expect(0).says("orchestrate check --run").text();
    assert!(!text.contains("[Y/n]") && !text.contains("Trying"), "{text}");
}
