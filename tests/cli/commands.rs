//! How the plan's commands run: strictly, in bash, with `CI` set, and in their `dir`.

use crate::support::*;

const WRITES_A_FILE: &str = "[[turn]]\nsteps = [{ write = '{task}.txt', text = 'done' }]";

fn with_check(verify: &str) -> Project {
    let project = Project::new();
    project.plan(&format!("[tasks.a]\nprompt = 'p'\nretries = 0\nverify = '''{verify}'''"));
    project.script(WRITES_A_FILE);
    project
}

#[test]
fn a_check_fails_when_any_part_of_it_does() {
    for (verify, error) in [
        ("test -f nothing\ntrue", "at `test -f nothing`"),
        ("test -f nothing && true\ntrue", "at `test -f nothing && true`"),
        ("sh -c 'exit 3' | tee $TMPDIR/log", "exit status 3 at `sh -c 'exit 3'`"),
        ("! yes bad | grep -q bad", "failed"),
    ] {
        let project = with_check(verify);
        project.run(&[]).expect(1);
        assert_contains(project.task("a")["error"].as_str().unwrap(), error);
        assert_eq!(project.landed_tasks(), [""; 0]);
    }
}

#[test]
fn a_writer_that_loses_its_reader_is_no_failure() {
    let project = with_check("yes | head -1\nyes | grep -q y\necho ran >> $NOTES/later");
    project.run(&[]).expect(0);
    assert!(!project.note("later").is_empty());
    let log = project.orchestrate(&["logs", "r", "a"]).expect(0).stdout;
    assert!(!log.contains("__orchestrate"), "{log}");
}

#[test]
fn every_kind_of_command_is_strict_and_runs_in_bash() {
    let plans = [
        "tasks.a = { retries = 0, run = '''COMMAND''' }",
        "tasks.a.run = 'true'\nworkspace.setup = '''COMMAND'''",
        "tasks.a = { retries = 0, run = 'true', for_each.command = '''COMMAND''' }",
        "tasks.a.run = 'touch a'\ndeliver.on_task = '''COMMAND'''",
        "tasks.a.run = 'true'\ndeliver.on_finish = '''COMMAND'''",
    ];
    let commands = [
        ("false\necho item", 1),
        ("false | cat; echo item", 1),
        ("source /dev/null && [[ a == a ]]\ntest -f nothing && echo no\nyes item | head -1", 0),
    ];
    for (plan, (command, code)) in plans.iter().flat_map(|plan| commands.map(|it| (plan, it))) {
        Project::new().plan(&plan.replace("COMMAND", command)).run(&[]).expect(code);
    }
}

#[test]
fn a_check_is_told_that_nobody_is_watching() {
    with_check("test \"$CI\" = true").run(&[]).expect(0);
}

#[test]
fn what_a_check_rewrites_joins_the_work_and_is_checked_again() {
    let project = with_check(
        "sed -i.old s/done/tidy/ a.txt; rm a.txt.old; cat a.txt >> $NOTES/seen; echo >> $NOTES/seen",
    );
    let output = project.run(&[]).expect(0);
    assert_eq!(project.landed("a.txt"), "tidy");
    assert_eq!((project.prompts("a").len(), project.note("seen").len()), (1, 3));
    assert!(!output.text().contains("flaky"));
}

#[test]
fn a_hook_that_fixes_and_fails_costs_no_turn_and_is_not_flaky() {
    let project = with_check("grep -q tidy a.txt || { echo tidy > a.txt; false; }");
    assert!(!project.run(&[]).expect(0).text().contains("flaky"));
    assert_eq!(project.landed("a.txt"), "tidy");
}

#[test]
fn a_rewrite_is_audited_and_must_come_to_an_end() {
    let project = Project::new();
    project.script(WRITES_A_FILE).plan(
        "[defaults]\nprompt = 'p'\nretries = 0\n\
         [tasks.strays]\nprotect = 'README.md'\nverify = 'echo tidy > README.md'\n\
         [tasks.endless]\nverify = 'echo more >> README.md'",
    );
    project.run(&[]).expect(1);
    assert_contains(&project.task("strays")["error"], "README.md, so it changed protected files");
    assert_contains(&project.task("endless")["error"], "rewrote tracked files: README.md");
}

#[test]
fn a_rewrite_fails_a_merge_check_and_a_final_check() {
    for key in ["verify", "final"] {
        let project = Project::new();
        let merge = format!("merge.{key} = 'test ! -e a.txt || echo tidy > a.txt'");
        project
            .script(WRITES_A_FILE)
            .plan(&format!("tasks.a = {{ prompt = 'p', retries = 0 }}\n{merge}"));
        project.run(&[]).expect(1).says("rewrote tracked files: a.txt");
    }
}

#[test]
fn a_tasks_commands_run_in_its_dir() {
    let project = Project::new();
    project.commit("packages/a b/names", "x\n").plan(
        "[tasks.each]\ndir = 'packages/a b'\nfor_each.command = 'cat names'\n\
         run = 'touch {{item}}.out'\nverify = 'test -f names -a -f {{item}}.out'\n\
         [tasks.by_item]\nfor_each = ['a b']\ndir = 'packages/{{item}}'\nrun = 'test -f names'",
    );
    project.run(&[]).expect(0);
    assert!(project.landed_files().contains(&"packages/a b/x.out".into()));

    project.plan("tasks.lost = { run = 'true', dir = 'nowhere', retries = 0 }");
    project.run(&[]).expect(1).says("`dir` names nowhere");
    project
        .plan("tasks.out = { run = 'true', dir = '..' }")
        .run(&[])
        .expect(2)
        .says("leaves the project");
}

#[test]
fn a_check_on_the_command_line_runs_where_it_was_typed() {
    let project = Project::new();
    project
        .commit("Makefile", "test:\n\ttrue\n")
        .commit("packages/api/Makefile", "test:\n\ttest -f made\n");
    let run = |made: &str| {
        project.script(&format!("[[turn]]\nsteps = [{{ write = '{made}', text = 'x' }}]"));
        let mut command = project.command(BINARY);
        command.current_dir(project.repo.join("packages/api"));
        command.args(["run", "-p", made, "--verify", "make test", "--agents"]);
        project.spawn(command.arg(project.top.join("agents.toml"))).finish()
    };
    run("elsewhere").expect(1);
    run("packages/api/made").expect(0);
}

#[test]
fn init_above_several_packages_names_the_folder_that_holds_them() {
    let project = Project::new();
    project.commit("libs/a/Cargo.toml", "").commit("libs/ab/Cargo.toml", "");
    let libs = project.repo.join("libs");
    project.spawn(project.command(BINARY).current_dir(&libs).arg("init")).finish().expect(0);
    let settings = std::fs::read_to_string(project.repo.join("orchestrate.toml")).unwrap();
    assert_contains(&settings, "dir = \"libs\"");
    assert_contains(&settings, "[\"cd ./a && cargo test\", \"cd ./ab && cargo test\"]");
}

#[test]
fn init_in_a_subfolder_writes_settings_for_that_folder() {
    let project = Project::new();
    project.commit("Cargo.toml", "").commit("web/package-lock.json", "{}");
    project.commit("web/package.json", r#"{"scripts": {"test": "node --test"}}"#);
    let web = project.repo.join("web");
    project.spawn(project.command(BINARY).current_dir(&web).arg("init")).finish().expect(0);
    let plan = std::fs::read_to_string(project.repo.join("orchestrate.toml")).unwrap();
    for line in ["dir = \"web\"", "verify = \"npm test\"", "setup = \"cd ./web && npm ci\""] {
        assert_contains(&plan, line);
    }
}
