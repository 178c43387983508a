//! `mode = "shared"`: tasks work in place, in a plain folder.

use std::fs;

use crate::interruptions::*;
use crate::support::*;

const CHAIN: &str = "
tasks.a = { prompt = 'First.', outputs = 'a.txt' }
tasks.b = { prompt = 'Second.', needs = 'a', outputs = 'b.txt', verify = 'test -s b.txt' }
";

fn folder(plan: &str, script: &str) -> Project {
    let project = Project::new();
    fs::remove_dir_all(project.repo.join(".git")).unwrap();
    project.plan(&format!("workspace.mode = 'shared'\n{plan}")).script(script);
    project
}

fn read(project: &Project, path: &str) -> Option<String> {
    fs::read_to_string(project.repo.join(path)).ok()
}

#[test]
fn outputs_are_handed_on_by_path_with_no_git_installed() {
    let project =
        folder(CHAIN, &(turn("b", "", "read a < a.txt; echo $a b > b.txt") + WRITE_OWN_FILE));
    project.sh("mkdir ../bin; ln -s \"$(command -v sh)\" ../bin");
    let run = |args: &[&str]| {
        let mut command = project.command(BINARY);
        project.spawn(command.env("PATH", project.top.join("bin")).args(args)).finish()
    };
    run(&["check", "../plan.toml"]).expect(0);
    run(&["run", "../plan.toml", "--id", "r"]).expect(0);
    run(&["status"]).expect(0).says("2 of 2");
    assert_eq!(read(&project, "b.txt").unwrap(), "a b\n");
    assert_contains(&project.prompts("b")[0], "Artifacts: a.txt");
    assert!(!project.prompts("b")[0].contains("worktree"), "{}", project.prompts("b")[0]);
    assert_eq!(project.inbox("b")[0]["artifacts"][0], "a.txt");
    assert!(project.status()["branch"].is_null() && project.task("a")["commit"].is_null());
    assert_eq!(project.sh("ls -A").lines().count(), 4);

    run(&["diff", "r"]).expect(2).says("shared");
    run(&["clean"]).expect(0);
    assert!(read(&project, "b.txt").is_some());
}

#[test]
fn a_plain_folder_without_the_mode_gets_a_hint() {
    let project = folder("", "");
    project.plan(CHAIN).run(&[]).expect(2).says("shared");
}

#[test]
fn the_broker_still_applies() {
    let plan = "permissions.deny = 'execute:touch *'
        tasks.t = { prompt = 'Work.', writes = 'out/**', protect = 'out/kept' }";
    let script = "[[turn]]\nsteps = [
        { write = 'README.md', text = 'lost' }, { write = 'out/kept', text = 'lost' },
        { write = '../outside', text = 'lost' }, { run = 'touch out/denied' },
        { write = 'out/fine', text = 'fine' }]";
    let project = folder(plan, script);
    project.write("out/kept", "kept").run(&[]).expect(0);
    assert_eq!(project.sh("ls out; cat out/kept README.md"), "fine\nkept\nkeptA project\n");
    assert_eq!(read(&project, "../outside"), None);
}

#[test]
fn an_agent_cannot_write_to_the_record_of_the_run() {
    let script = "[[turn]]
        steps = [{ write = '.orchestrate/runs/r/x', text = 'x' }, { write = 'a', text = 'a' }]";
    let project = folder("tasks.t.prompt = 'Work.'", script);
    project.run(&[]).expect(0);
    assert_eq!(read(&project, ".orchestrate/runs/r/x"), None);
}

#[test]
fn rewriting_a_protected_check_is_no_success() {
    let plan = "tasks.t = { prompt = 'Work.', protect = 'check.sh', verify = 'sh check.sh' }";
    let project = folder(plan, &turn("t", "", "echo true > check.sh; touch t.txt"));
    project.write("check.sh", "false\n").run(&[]).expect(1).says("check.sh");
}

#[test]
fn doing_nothing_fails_even_if_the_output_was_there_before() {
    let project =
        folder("tasks.t = { prompt = 'Work.', outputs = 'README.md' }", &turn("t", "", "true"));
    project.run(&[]).expect(1);
    assert_eq!(project.task("t")["attempts"], 3);
}

#[test]
fn doing_nothing_fails_while_another_task_does_something() {
    let plan = "defaults.retries = 0
        tasks.idle = { prompt = 'Work.', outputs = 'README.md' }
        tasks.busy = { prompt = 'Work.', outputs = 'busy.txt' }";
    let busy = format!("{}; touch busy.txt $NOTES/go", until("held"));
    let project = folder(plan, &(turn("idle", "", &hold()) + &turn("busy", "", &busy)));
    project.run(&[]).expect(1);
    assert_eq!(
        [&project.task("idle")["status"], &project.task("busy")["status"]],
        ["failed", "done"]
    );
}

#[test]
fn deleting_a_file_is_work() {
    for file in ["old.txt", "drafts/old.txt"] {
        let project = folder("tasks.t.prompt = 'Tidy.'", &turn("t", "", &format!("rm -f {file}")));
        project.write(file, "").run(&[]).expect(0);
    }
}

#[test]
fn after_a_kill_work_from_before_it_still_counts() {
    let b = turn("b", "", &format!("[ -e b.txt ] || echo b > b.txt; {}", hold()));
    let project = folder(CHAIN, &(b + WRITE_OWN_FILE));
    project.crash(project.start_and_hold(&[]));
    assert_eq!(project.status()["status"], "paused");
    project.leave_note("go");
    project.orchestrate(&["resume"]).expect(0);
    assert_eq!(project.note("turns"), ["a"]);
    assert_eq!(project.task("b")["attempts"], 1);
}

#[test]
fn a_run_whose_output_has_gone_is_not_called_done() {
    let project = folder(CHAIN, WRITE_OWN_FILE);
    project.run(&[]).expect(0);
    project.sh("rm a.txt");
    let output = project.run(&[]);
    let is_told = output.text().contains("a.txt");
    assert!(read(&project, "a.txt").is_some() || is_told, "{}", output.text());
}

#[test]
fn an_edited_task_is_done_again_and_so_are_its_dependants() {
    let script = turn("a", "Again.", "echo again > a.txt") + &turn("b", "", "cp a.txt b.txt");
    let project = folder(CHAIN, &(script + WRITE_OWN_FILE));
    project.run(&[]).expect(0);
    project.plan(&format!("workspace.mode = 'shared'{}", CHAIN.replace("First.", "Again.")));
    project.run(&[]).expect(0);
    assert_eq!(read(&project, "b.txt").unwrap(), "again\n");
}

#[test]
fn the_final_check_sees_what_a_later_task_broke() {
    let plan = "
        tasks.a = { run = 'touch a.txt', verify = 'test -f a.txt' }
        tasks.b = { run = 'rm a.txt', needs = 'a' }";
    folder(plan, "").run(&[]).expect(1).says("final check");
}

#[test]
fn keys_and_flags_that_need_git_are_refused() {
    for (keys, name) in [
        ("tasks.t.prove = { tests = 't/**', run = 'true' }", "`prove`"),
        ("tasks.t.review = 'scripted'", "`review`"),
        ("tasks.t.race = true\ntasks.t.agent = ['scripted', 'claude']", "`race`"),
        ("deliver.branches = 'per-task'", "`branches`"),
        ("merge.verify = 'true'", "`verify`"),
        ("workspace.setup = 'true'", "`setup`"),
    ] {
        let project = folder(&format!("tasks.t.prompt = 'Work.'\n{keys}"), WRITE_OWN_FILE);
        project.run(&[]).expect(2).says(name).says("needs git");
    }
    let project = folder(CHAIN, WRITE_OWN_FILE);
    for flag in ["--remote=origin", "--base=main", "--include-dirty"] {
        project.run(&[flag]).expect(2).says("need git");
    }
}
