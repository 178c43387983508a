//! Warm workspaces: when the result of a `setup` is reused, and that nothing else comes along with it.

use crate::interruptions::*;
use crate::support::*;

/// Installs a package that names its worktree, as a virtualenv does.
const INSTALL: &str = "mkdir -p node_modules/x; cp package-lock.json node_modules/x/version
    echo $PWD > node_modules/x/home; ln -s $PWD/README.md node_modules/x/link";
const IS_INSTALLED: &str = "cmp package-lock.json node_modules/x/version
    test $(cat node_modules/x/home) = $PWD; test $(readlink node_modules/x/link) = $PWD/README.md";

fn project(setup: &str, rest: &str) -> Project {
    let project = Project::new();
    project.commit(".gitignore", "node_modules\nbuilt\n*.log\n.env\n");
    project.commit("package-lock.json", "1\n").commit("src/a", "old\n");
    write_plan(&project, setup, rest).script(WRITE_OWN_FILE);
    project
}

/// Every host is open, so no `setup` runs to learn them.
fn write_plan<'a>(project: &'a Project, setup: &str, rest: &str) -> &'a Project {
    project.plan(&format!(
        "[workspace]\nhosts = '*'\nsetup = '''echo >> $NOTES/setups; {setup}'''\n{rest}"
    ))
}

fn task(id: &str, verify: &str) -> String {
    format!("[tasks.{id}]\nprompt = 'Go.'\nretries = 0\nverify = '''{verify}'''\n")
}

/// Runs the plan as a new run, and returns how often its `setup` ran.
#[track_caller]
fn run(project: &Project, id: &str, exit_code: i32) -> usize {
    project.beside("notes/setups", "");
    project.orchestrate(&["run", "../plan.toml", "--id", id]).expect(exit_code);
    project.assert_nothing_is_left();
    project.note("setups").len()
}

#[test]
fn one_setup_serves_every_seat_the_final_check_and_the_next_run() {
    let tasks = ["a", "b", "c", "d"].map(|id| task(id, IS_INSTALLED)).concat();
    let project = project(INSTALL, &tasks);
    assert_eq!(run(&project, "first", 0), 1);
    project.commit("src/a", "new\n");
    assert_eq!(run(&project, "second", 0), 0);
    project.commit("package-lock.json", "2\n");
    assert_eq!(run(&project, "third", 0), 1);
    let files = project.git(&["ls-tree", "-r", "--name-only", "orchestrate/second"]);
    assert!(!files.contains("node_modules"), "{files}");
}

#[test]
fn no_file_that_a_task_left_makes_a_later_check_pass() {
    let leave = "touch left.log node_modules/left node_modules/x/left; mkdir -p node_modules/y";
    let change = "cp -p node_modules/x/version old.log; echo 7 > node_modules/x/version
        touch -r old.log node_modules/x/version";
    let traces = "test -e left.log -o -e node_modules/left -o -e node_modules/x/left \
        -o -e node_modules/y || grep -q 7 node_modules/x/version";
    for command in [leave, change] {
        // The first run's own checks leave the same, in the worktree of the final check too.
        let project = project(INSTALL, &task("a", command));
        project.script(&turn("a", "", &format!("touch a.txt; {command}")));
        run(&project, "first", 0);

        let log = format!("if {traces}; then echo found; else echo clean; fi >> $NOTES/seen");
        let rest = format!("{}[merge]\nfinal = '''{log}; {traces}'''", task("b", &log));
        write_plan(&project, INSTALL, &rest).script(WRITE_OWN_FILE);
        run(&project, "second", 1);
        let seen = project.note("seen");
        assert!(seen.len() >= 2 && seen.iter().all(|it| it == "clean"), "{seen:?}");
    }
}

#[test]
fn what_a_task_has_changed_is_not_copied_to_the_final_check() {
    let rest = format!("{}[merge]\nfinal = 'grep -qx 1 node_modules/x/version'", task("a", "true"));
    let project = project(INSTALL, &rest);
    project.script(&turn("a", "", "touch a.txt; echo 7 > node_modules/x/version"));
    let events = project.run(&["--json"]).expect(0);
    assert!(events.events("branch_checked").iter().all(|it| it["passed"] == true));
    assert_eq!(project.note("setups").len(), 2);
}

#[test]
fn a_setup_that_builds_runs_again_for_the_final_check_if_what_it_read_has_changed() {
    for edit in ["echo bad > src/a", "echo bad > src/b"] {
        let project = project("cat src/* > built", &task("a", "! grep -q bad built"));
        project.script(&turn("a", "", edit));
        project.run(&[]).expect(1).says("grep -q bad built");
    }
}

#[test]
fn the_final_check_notices_changes_that_leave_no_access_time() {
    for (setup, verify, edit) in [
        ("ln src/a built", "! grep -q new built", "sed -i s/old/new/ src/a"),
        ("test -f src/a; touch built", "true", "mv src/a src/b"),
        ("touch built", "test $(wc -c < src/a) = 4", "echo '* text eol=crlf' > .gitattributes"),
    ] {
        let project = project(setup, &task("a", verify));
        run(&project, "first", 0);
        project.script(&turn("a", "", edit));
        run(&project, "second", 1);
    }
}

#[test]
fn a_copy_of_the_setups_files_is_newer_than_the_checkout() {
    let project = project("touch built", &task("a", "! test package-lock.json -nt built"));
    let output = project.run(&["--json"]).expect(0);
    assert!(output.events("branch_checked").iter().all(|it| it["passed"] == true));
    assert_eq!(project.note("setups").len(), 1);
}

#[test]
fn a_setup_that_depends_on_its_worktree_or_works_elsewhere_runs_in_each() {
    let script = "#!/bin/sh\nmkdir node_modules; echo $PORT > node_modules/port\n";
    for (setup, keys, verify) in [
        ("echo $PORT > built", "", "grep -qx $PORT built"),
        ("sh prepare", "", "grep -qx $PORT node_modules/port"),
        ("cat package.json > built", "", "true"),
        ("ln -s $HOME built", "", "test -d built/"),
        ("true", "", "true"),
        ("touch built", "reuse = false\n", "true"),
    ] {
        let project = project(setup, &format!("{keys}{}", task("a", verify)));
        project.commit("prepare", script);
        project.commit("package.json", r#"{"scripts": {"postinstall": "git rev-parse HEAD"}}"#);
        assert_eq!([run(&project, "first", 0), run(&project, "second", 0)], [2, 2], "{setup}");
    }
}

#[test]
fn a_compiled_file_that_names_its_worktree_is_kept_there_and_not_copied() {
    let setup = r"printf '\0%s' $PWD > built";
    let project = project(setup, &task("a", "grep -aq $PWD built"));
    assert_eq!([run(&project, "first", 0), run(&project, "second", 0)], [2, 0]);
}

#[test]
fn the_files_of_copy_are_not_kept_and_a_change_to_them_repeats_the_setup() {
    let rest = format!("copy = '.env'\n{}", task("a", "wc -c < .env | cmp - built"));
    let project = project("wc -c < .env > built", &rest);
    project.write(".env", "KEY=one\n");
    assert_eq!([run(&project, "first", 0), run(&project, "second", 0)], [1, 0]);
    assert_eq!(project.sh("find ~/orchestrate-worktrees -name .env"), "");
    project.write(".env", "KEY=three\n");
    assert_eq!(run(&project, "third", 0), 1);
}

#[test]
fn a_changed_tool_variable_repeats_the_setup() {
    let project = project("printenv NODE_ENV > built || true", &task("a", "true"));
    run(&project, "first", 0);
    let mut command = project.command(BINARY);
    command.args(["run", "../plan.toml", "--id", "second"]).env("NODE_ENV", "production");
    project.spawn(&mut command).finish().expect(0);
    assert_eq!(project.note("setups").len(), 2);
}

#[test]
fn two_runs_at_once_never_share_a_worktree() {
    let project = project(INSTALL, &task("a", IS_INSTALLED));
    run(&project, "first", 0);
    let meet = "echo $PWD >> $NOTES/places; touch a.txt
        until [ $(wc -l < $NOTES/places) = 2 ]; do sleep 0.02; done";
    project.script(&turn("a", "", meet));
    let runs = ["left", "right"]
        .map(|id| project.spawn(project.command(BINARY).args(["run", "../plan.toml", "--id", id])));
    runs.into_iter().for_each(|running| drop(running.finish().expect(0)));
    let places = project.note("places");
    assert_ne!(places[0], places[1]);
    project.assert_nothing_is_left();
}

#[test]
fn the_worktree_of_a_killed_run_goes_to_no_other_run() {
    let project = project(INSTALL, &task("a", IS_INSTALLED));
    run(&project, "first", 0);
    project.script(&turn("a", "", &format!("test -e half || {{ touch half; {}; }}", hold())));
    project.crash(project.start_and_hold(&[]));
    project.script(&turn("a", "", "touch other"));
    project.orchestrate(&["run", "../plan.toml", "--id", "other"]).expect(0);
    assert!(!project.git(&["ls-tree", "orchestrate/other"]).contains("half"));
    project.orchestrate(&["resume", "r"]).expect(0);
    assert!(project.landed_files().contains(&"half".into()));
    project.assert_nothing_is_left();
}

#[test]
fn a_damaged_warm_workspace_is_replaced() {
    let project = project(INSTALL, &task("a", IS_INSTALLED));
    run(&project, "first", 0);
    let damages = [
        "rm files/node_modules/x/home",
        "echo 9 > files/package-lock.json",
        "echo junk > index",
        "echo '{' > setup.json",
        "echo '{' > label.json",
        "rm -r files",
    ];
    for (number, damage) in damages.iter().enumerate() {
        project
            .sh(&format!("for it in ~/orchestrate-worktrees/*/warm/*; do cd $it; {damage}; done"));
        run(&project, &format!("after-{number}"), 0);
    }
}

#[test]
fn doctor_shows_the_disk_space_and_clean_frees_it() {
    let project = project(INSTALL, &task("a", IS_INSTALLED));
    run(&project, "first", 0);
    project.orchestrate(&["doctor"]).says("removes this project's 2 warm workspaces of ");
    project.orchestrate(&["clean", "--dry-run"]).expect(0).says("would remove 2 warm workspaces");
    project.orchestrate(&["clean"]).expect(0).says("removed 2 warm workspaces of ");
    assert_eq!(project.sh("ls ~/orchestrate-worktrees"), "");
    assert_eq!(run(&project, "second", 0), 1);
}

#[test]
fn a_worktree_has_no_hidden_folder_in_its_path_and_what_lies_beside_it_is_closed() {
    let verify = "case ${PWD#$(dirname $NOTES)} in */.*) exit 1; esac; ! cat $PWD.owner";
    let project = project(INSTALL, &task("a", verify));
    run(&project, "first", 0);
}

#[test]
fn the_setup_has_its_own_share_of_the_time() {
    let project = project("sleep 0.3", &task("a", "true"));
    project.run(&[]).expect(0).says(", setup ");
    let status = project.status();
    assert!(status["time"]["setup"].as_f64().unwrap() >= 0.59, "{status}");
}
