//! New files that an ignore rule matches.

use crate::interruptions::*;
use crate::landed_files::*;

const IGNORES: &str = "printf 'lib/\\n*.log\\n__pycache__/\\n' > .gitignore";
const WRITE_LIB: &str = "touch a; mkdir -p lib; echo precious > lib/util.py";
const UNIGNORE: &str = "echo '!lib/' >> .gitignore";
const KEPT: &str = "refs/orchestrate/_left-out/r/a";

#[test]
fn ignored_outputs_are_committed_without_the_caches_in_them() {
    let command = "mkdir -p lib/sub/__pycache__ logs; touch a.log b.log logs/c.log lib/sub/x lib/sub/__pycache__/x.pyc";
    let project =
        project_with(IGNORES, "outputs = ['a.log', 'lib', 'logs/c.log']\nretries = 0", command);
    project.run(&[]).expect(0);
    assert_eq!(
        project.landed_files(),
        [".gitignore", "README.md", "a.log", "lib/sub/x", "logs/c.log"]
    );
}

#[test]
fn an_ignored_output_holds_nothing_that_an_earlier_check_left_there() {
    let keys = "verify = 'mkdir -p lib; touch lib/stale'\n[tasks.b]\nneeds = 'a'\nprompt = 'Go.'\noutputs = 'lib'";
    let project = project_with(IGNORES, keys, "true");
    project.script(&(turn("a", "", "touch a") + &turn("b", "", "mkdir -p lib; touch lib/new")));
    project.run(&["-j", "1"]).expect(0);
    assert_eq!(project.landed_files(), [".gitignore", "README.md", "a", "lib/new"]);
}

#[test]
fn the_author_is_told_which_ignored_file_a_check_depends_on() {
    let personal = "mkdir -p ~/.config/git; echo lib/ > ~/.config/git/ignore";
    for prepare in [IGNORES, personal, "echo lib/ > .git/info/exclude"] {
        let project = project_with(prepare, "verify = 'cat lib/util.py'", "true");
        project.script(
            &(turn("a", "passes only with new files that git ignores: lib/util.py", UNIGNORE)
                + &turn("a", "", WRITE_LIB)),
        );
        project.run(&[]).expect(0);
        assert_eq!(project.landed("lib/util.py"), "precious");
        assert_eq!(project.landed_tasks(), ["a"]);
        assert_eq!(project.git(&["for-each-ref", KEPT]), "");
    }
}

#[test]
fn an_ignored_source_file_outlives_a_failed_run_and_is_not_pushed() {
    let project = project_with(IGNORES, "verify = 'cat lib/util.py'\nretries = 0", WRITE_LIB);
    let remote = add_remote(&project);
    project.run(&["--remote", "origin"]).expect(1).says("lib/util.py").says(KEPT).says("`outputs`");
    assert_eq!(project.git(&["show", &format!("{KEPT}:lib/util.py")]), "precious");
    assert_eq!(
        paths_ever_committed(&project, remote),
        [".gitignore", "README.md", "a", "events.jsonl"]
    );
    project.orchestrate(&["clean", "r", "--force"]).expect(0);
    assert_eq!(project.git(&["for-each-ref", "refs/orchestrate"]), "");
}

#[test]
fn an_author_that_is_blamed_for_a_merge_or_final_check_gets_its_ignored_files_back() {
    for merge in
        ["verify = 'test ! -e a || cat lib/util.py'", "final = 'test ! -e a || cat lib/util.py'"]
    {
        let project = project_with(IGNORES, &format!("[merge]\n{merge}"), "true");
        project
            .script(&(turn("a", "too large: lib/util.py", UNIGNORE) + &turn("a", "", WRITE_LIB)));
        project.run(&[]).expect(0);
        assert_eq!(project.landed("lib/util.py"), "precious");
    }
}

#[test]
fn an_ignored_file_is_noticed_beside_tracked_ones_and_on_a_commands_second_try() {
    let prepare = format!("{IGNORES}; mkdir lib; touch lib/old.py; git add --force lib");
    let project = project_with(&prepare, "", "true");
    project.plan(
        "[tasks.a]\nrun = 'test -e lib/new.py || touch lib/new.py'\nretries = 1
        verify = 'cat lib/new.py'\n[merge]\nfinal = []",
    );
    project.run(&[]).expect(1).says("git ignores: lib/new.py");
}

#[test]
fn an_ignored_source_file_survives_a_kill() {
    let project = project_with(IGNORES, "", "true");
    project.script(
        &(turn("a", "lib/util.py", UNIGNORE) + &turn("a", "", &format!("{WRITE_LIB}; {}", hold()))),
    );
    project.crash(project.start_and_hold(&[]));
    project.orchestrate(&["resume"]).expect(0);
    assert_eq!(project.landed("lib/util.py"), "precious");
}

#[test]
fn an_ignored_file_of_one_task_is_not_there_for_the_next() {
    for workspace in ["", "[workspace]\nsetup = 'mkdir -p lib; touch lib/generated'"] {
        let keys = format!(
            "[tasks.b]\nprompt = 'Go.'\nneeds = 'a'\nretries = 0\nverify = 'cat lib/util.py'\n[merge]\nfinal = []\n{workspace}"
        );
        let project = project_with(IGNORES, &keys, "true");
        project.script(&(turn("a", "", WRITE_LIB) + WRITE_OWN_FILE));
        project.run(&["-j", "1"]).expect(1).says(KEPT);
        assert_eq!(project.landed_tasks(), ["a"]);
    }
}

#[test]
fn build_output_costs_no_second_run_of_a_check_and_a_stray_log_no_turn() {
    let prepare = format!("{IGNORES}; echo dist >> .gitignore; touch package.json");
    let keys = "verify = 'echo ran >> $NOTES/checks; touch check.log'\n[merge]\nfinal = []";
    let project = project_with(
        &prepare,
        keys,
        "touch a; mkdir dist __pycache__; cp /bin/sh dist/x; touch __pycache__/x.pyc",
    );
    let output = project.run(&[]).expect(0);
    assert_eq!(project.note("checks").len(), 1);
    assert!(!output.text().contains("did not land"), "{}", output.text());

    let project = project_with(&prepare, keys, "touch a debug.log");
    project.run(&[]).expect(0).says("did not land: debug.log");
    assert_eq!(project.prompts("a").len(), 1);
}

#[test]
fn an_output_folder_takes_ignored_and_large_files_only_if_it_is_ignored_itself() {
    let prepare = format!("{IGNORES}; mkdir app lib; touch app/old lib/old; git add --force lib");
    let keys = "retries = 0\noutputs = ['app', 'lib']";
    let project = project_with(&prepare, keys, "touch app/new app/debug.log lib/new");
    project.run(&[]).expect(0).says("did not land: app/debug.log");
    assert_eq!(project.git(&["diff", "--name-only", "main", "orchestrate/r"]), "app/new\nlib/new");

    let command = "dd if=/dev/null of=app/db bs=1048576 seek=101";
    project_with(&prepare, keys, command).run(&[]).expect(1).says("over 100 MiB").says("app/db");
}

#[test]
fn a_source_file_in_a_build_folder_is_named_if_a_check_needs_it() {
    let prepare = "touch Makefile; echo build/ > .gitignore";
    let command = "touch a; mkdir build; echo precious > build/notes.txt";
    let project = project_with(prepare, "retries = 0\nverify = 'cat build/notes.txt'", command);
    project.run(&[]).expect(1).says("git ignores: build/notes.txt");
    assert_eq!(project.git(&["show", &format!("{KEPT}:build/notes.txt")]), "precious");

    let output = project_with(prepare, "verify = 'cat a'", command).run(&[]).expect(0);
    assert!(!output.text().contains("did not land"), "{}", output.text());
}
