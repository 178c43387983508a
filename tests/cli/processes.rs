//! No process outlives its task or its run, and none writes where it should not.

#![cfg(target_os = "linux")]

use std::fs;
use std::path::Path;

use landlock::{ABI, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr};
use rustix::process::Signal;

use crate::interruptions::*;
use crate::support::*;

const TASK: &str = "[tasks.a]\nprompt = 'Go.'\nretries = 0\n";

/// Leaves three processes that hold its pipes: in a new session, deaf to hangups, and deaf to SIGTERM.
const STRAYS: &str = r#"
setsid sleep 600 &
echo $! >> $NOTES/pids
(nohup sleep 600 & echo $! >> $NOTES/pids)
trap '' TERM
setsid sleep 600 &
echo $! >> $NOTES/pids
"#;

const NO_STRAY_LIVES: &str = "for pid in $(cat $NOTES/pids); do ! kill -0 $pid || exit 1; done";

/// A project for each place that can start a process, where it runs `command`.
fn in_each_place(command: &str, task_keys: &str) -> [(&'static str, Project); 6] {
    let step = |kind| {
        format!("[[turn]]\nsteps = [{{ {kind} = '{command}' }}, {{ write = 'a', text = '' }}]")
    };
    let plain = || WRITE_OWN_FILE.to_owned();
    [
        ("agent", format!("{TASK}{task_keys}"), step("shell")),
        ("terminal", format!("{TASK}{task_keys}"), step("run")),
        ("run", format!("[tasks.a]\nrun = '{command}'\n{task_keys}"), plain()),
        ("setup", format!("{TASK}{task_keys}\n[workspace]\nsetup = '{command}'"), plain()),
        ("verify", format!("{TASK}verify = '{command}'"), plain()),
        ("final", format!("{TASK}[merge]\nfinal = '{command}'"), plain()),
    ]
    .map(|(place, plan, script)| {
        let project = Project::new();
        project.plan(&plan).script(&script).agents("[permissions]\notherwise = 'allow'");
        project.beside("notes/strays.sh", STRAYS).beside("notes/hold.sh", &hold());
        (place, project)
    })
}

fn has_landlock() -> bool {
    let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    ruleset.handle_access(AccessFs::from_write(ABI::V2)).and_then(Ruleset::create).is_ok()
}

#[test]
fn what_a_task_leaves_running_ends_before_its_checks() {
    let verify = format!("verify = '{NO_STRAY_LIVES}'");
    std::thread::scope(|scope| {
        for (place, project) in in_each_place("sh $NOTES/strays.sh", &verify) {
            scope.spawn(move || {
                project.run(&[]).expect(0);
                assert!(project.note("pids").len() >= 3, "{place}");
                project.assert_nothing_is_left();
            });
        }
    });
}

#[test]
fn no_process_survives_our_sigkill() {
    std::thread::scope(|scope| {
        for (place, project) in in_each_place("sh $NOTES/strays.sh; sh $NOTES/hold.sh", "") {
            scope.spawn(move || {
                let running = project.start_and_hold(&[]);
                // `setup` also runs on the base, beside the task's.
                assert!(project.note("pids").len() >= 3, "{place}");
                project.crash(running);
            });
        }
    });
}

#[test]
fn a_resume_ends_what_survived_the_death_of_us_and_our_supervisors() {
    let project = Project::new();
    let command = format!("[ -e $NOTES/go ] || sh $NOTES/strays.sh; {}; touch a.txt", hold());
    project.script(&turn("a", "", &command));
    project.plan(TASK).beside("notes/strays.sh", STRAYS);
    let running = project.start_and_hold(&[]);
    running.signal(Signal::STOP);
    for (pid, command) in project.processes() {
        if command.contains("__supervise") {
            signal(pid, Signal::KILL);
        }
    }
    running.signal(Signal::KILL);
    running.finish();

    project.leave_note("go");
    project.orchestrate(&["resume"]).expect(0);
    project.assert_nothing_is_left();
}

#[test]
fn a_background_writer_cannot_change_what_is_checked() {
    for resumable in [true, false] {
        let project = Project::new();
        let writer = "(while :; do echo x >> grows.txt; done) & until [ -s grows.txt ]; do :; done";
        project.script(&format!("resumable = {resumable}\n{}", turn("a", "", writer)));
        project.plan(&format!("{TASK}verify = 'wc -c < grows.txt >> $NOTES/sizes'"));
        project.run(&[]).expect(0);
        let sizes = project.note("sizes");
        assert_eq!(sizes[0], sizes[1], "its own check and the final one saw different files");
    }
}

#[test]
fn an_agent_and_its_commands_write_only_where_they_may() {
    assert!(has_landlock(), "this test needs a kernel with Landlock (Linux 5.19 or later)");
    let probe = r#"
        for folder in "$TEST_PROJECT/repo" "$TEST_PROJECT/repo/.git" "$TEST_PROJECT/tmp" "$TEST_PROJECT/home" ..; do
            (echo x > "$folder/intruder") && echo "wrote in $folder" >> $NOTES/escapes
        done
        # In a check, the checkout's path may lead to the worktree's own file.
        ! test "$TEST_PROJECT/repo/README.md" -ef README.md &&
            (: > "$TEST_PROJECT/repo/README.md") && echo truncated >> $NOTES/escapes
        rm "$TEST_PROJECT/repo/README.md" && echo removed >> $NOTES/escapes
        # `setup` has a git directory of its own, so only the project's shows whether this escaped.
        git branch intruder
        echo x > /dev/null && echo x > "$TMPDIR/x" && mv "$TMPDIR/x" x && rm x && touch $NOTES/ran
    "#;
    for (place, project) in in_each_place("sh $NOTES/probe.sh", "") {
        // In a plan with no agent, a `run` task runs as the user.
        if place != "run" {
            project.beside("notes/probe.sh", probe).run(&[]).expect(0).says("are confined");
            assert_eq!(project.note("escapes"), [""; 0], "{place}");
            assert_eq!(project.git(&["branch", "--list", "intruder"]), "", "{place}");
            assert!(project.notes.join("ran").exists(), "{place}");
        }
    }
}

#[test]
fn with_the_sandbox_off_the_run_says_so_and_reports_a_changed_checkout() {
    let project = Project::new();
    project.plan(TASK).agents("sandbox = 'off'");
    project.script(&turn("a", "", "echo x >> $TEST_PROJECT/repo/README.md; touch a.txt"));
    let output = project.run(&[]).expect(0).says("not confined").says("will be denied");
    assert_contains(&output.stdout, "checkout changed during the run");
    assert_contains(&output.stdout, "README.md");
}

#[test]
fn a_required_sandbox_is_used_or_the_run_is_refused() {
    let project = Project::new();
    project.plan(TASK).agents("sandbox = 'required'").script(WRITE_OWN_FILE);
    let has_gaps = project.orchestrate(&["sandbox"]).expect(0).stdout.contains("cannot confine");
    let output = project.run(&[]).expect(if has_gaps { 2 } else { 0 }).says("confine");
    assert!(!output.text().contains("checkout changed"));
}

#[test]
fn a_cargo_build_works_in_the_sandbox() {
    let project = Project::new();
    project.commit("Cargo.toml", "[package]\nname = 'app'\nversion = '0.1.0'\nedition = '2021'\n");
    project.commit(".gitignore", "target\nCargo.lock\n");
    project.plan(&format!("{TASK}verify = 'cargo run --offline'"));
    project.script(&turn("a", "", "mkdir src; echo 'fn main() {}' > src/main.rs; cargo build"));
    // The toolchain's own folder, as a rustup proxy would not find it from another home.
    let toolchain = Path::new(env!("CARGO")).parent().unwrap().display();
    let path = format!("{toolchain}:{}", std::env::var("PATH").unwrap());
    let mut command = project.command(BINARY);
    command.args(["run", "../plan.toml", "--id", "r"]).env("PATH", path);
    project.spawn(&mut command).finish().expect(0);
    assert!(!project.orchestrate(&["logs", "r", "a"]).text().contains("Permission denied"));
}

/// `FLOOD_MIB` sets the size.
#[test]
fn a_flood_leaves_memory_and_disk_bounded() {
    let mebibytes = number_from_env("FLOOD_MIB", 64);
    let project = Project::new();
    let chunk = format!("{{ type = 'text', text = '{}' }}", "x".repeat(8 << 10));
    project.script(&format!(
        "[[turn]]\nsteps = [
            {{ update = {{ sessionUpdate = 'agent_message_chunk', content = {chunk} }}, times = {} }},
            {{ shell = 'head -c {mebibytes}M /dev/zero; touch a.txt' }},
        ]",
        mebibytes * 128
    ));
    project.plan(&format!("{TASK}[merge]\nfinal = '{}'", hold()));
    let mut running = project.start(&[]);
    let first_number = |text: &str| text.split_whitespace().next().unwrap().parse::<u64>().unwrap();
    // The kernel's own peak includes the program's code, whose pages it may drop at any time. So the data is sampled.
    let (status, mut memory) = (format!("/proc/{}/status", running.pid()), 0);
    // A large flood takes longer than the harness waits.
    while !running.has_ended() && !project.notes.join("held").exists() {
        if let Some((_, rest)) = fs::read_to_string(&status).unwrap().split_once("RssAnon:") {
            memory = memory.max(first_number(rest));
        }
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    project.leave_note("go");
    running.finish().expect(0);

    let disk = first_number(&project.sh("du -sk .git/orchestrate"));
    println!("{mebibytes} MiB of updates: {memory} KiB of memory, {disk} KiB on disk");
    assert!((1..16 << 10).contains(&memory), "{memory} KiB of memory");
    assert!(disk < 32 << 10, "{disk} KiB on disk");
}
