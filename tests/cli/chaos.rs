//! Kills a process at seeded random moments. `CHAOS_ROUNDS` and `CHAOS_SEED` choose the rounds.

#![cfg(target_os = "linux")]

use std::time::Duration;

use fastrand::Rng;
use rustix::process::Signal;

use crate::interruptions::*;
use crate::support::*;

/// A diamond whose sides conflict and whose end first fails its check, and then a command. The end also edits the script
/// of its check, so that runs a second time as it was. The files of the `setup` are copied from one workspace to the next.
const PLAN: &str = r#"
[workspace]
setup = "mkdir node_modules; cd node_modules; seq 300 | xargs touch; pwd > home"

[tasks.root]
prompt = "Start."
verify = "test -f root.txt -a -f node_modules/300 && grep -q $PWD node_modules/home"

[tasks.left]
needs = "root"
prompt = "Sign the list."
verify = "grep -qx left list.txt"

[tasks.right]
needs = "root"
prompt = "Sign the list."
verify = "grep -qx right list.txt"

[tasks.join]
needs = ["left", "right"]
prompt = "Join."
verify = "sh check.sh"

[tasks.pack]
needs = "join"
run = "cat root.txt list.txt join.txt >> pack.txt"
outputs = "pack.txt"
"#;

const EDGES: [(&str, &[&str]); 5] = [
    ("root", &[]),
    ("left", &["root"]),
    ("right", &["root"]),
    ("join", &["left", "right"]),
    ("pack", &["join"]),
];

/// Each turn comes to the same files, however much of it was played before. The agent runs its command twice, since a
/// kill of the first is only reported to it, and a script cannot react.
const SCRIPT: &str = r#"
[[turn]]
task = "root"
steps = [
  { write = "root.txt", text = "root\n" },
  { run = "echo more > more.txt" },
  { run = "echo more > more.txt" },
  { say = "Done." },
]

[[turn]]
task = "join"
when = "Finding:"
steps = [
  { write = "join.txt", text = "good\n" },
  { write = "check.sh", text = "grep -qx good join.txt # tidied\n" },
  { say = "Mended." },
]

[[turn]]
task = "join"
steps = [{ write = "join.txt", text = "bad\n" }, { say = "Done." }]

[[turn]]
steps = [
  { shell = "(grep -v '^[<=>]' list.txt; echo $TASK) | sort -u > list.new && mv list.new list.txt" },
  { say = "Signed." },
]
"#;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Victim {
    Orchestrator,
    Agent,
    Supervisor,
}

#[test]
fn a_kill_at_any_moment_changes_nothing_in_the_result() {
    let calm = project();
    let output = calm.run(&["--json"]).expect(0);
    assert_eq!(output.events("task_returned").len(), 1, "one conflict");
    assert_eq!(output.events("finding_raised").len(), 1, "one failed check");
    let tree = tree(&calm);
    let events = output.stdout.lines().count();

    let first = number_from_env("CHAOS_SEED", 1);
    let fails = |&seed: &u64| std::panic::catch_unwind(|| round(seed, events, &tree)).is_err();
    let failed: Vec<_> =
        (first..first + number_from_env("CHAOS_ROUNDS", 4)).filter(fails).collect();
    assert!(failed.is_empty(), "these values of CHAOS_SEED failed: {failed:?}");
}

#[test]
fn a_kill_during_the_second_run_of_the_checks_changes_nothing_in_the_result() {
    let project = project();
    // Only the old script waits, and only on the new code.
    project.commit("check.sh", &format!("grep -qx good join.txt || exit 1\n{}\n", hold()));
    project.crash(project.start_and_hold(&[]));
    std::fs::remove_file(project.notes.join("held")).unwrap();
    project.leave_note("go");
    let resumed = project.orchestrate(&["resume", "r", "--json"]).expect(0);
    assert!(project.notes.join("held").exists(), "the old check must run again");
    assert!(resumed.events("turn_started").iter().all(|turn| turn["task"] == "pack"));
    assert_contains(project.landed("check.sh"), "# tidied");
    project.assert_nothing_is_left();
}

#[test]
fn an_old_check_that_is_killed_is_not_taken_for_one_that_fails() {
    let project = project();
    let dies_once = "if mkdir $NOTES/killed; then kill -9 $$; fi";
    project.commit("check.sh", &format!("grep -qx good join.txt || exit 1\n{dies_once}\n"));
    let output = project.run(&["--json"]).expect(0);
    assert!(project.notes.join("killed").exists() && output.events("checks_changed").is_empty());
}

#[test]
fn a_setup_that_is_killed_pauses_the_run_and_fails_no_task() {
    let project = Project::new();
    project
        .plan("tasks.a.run = 'touch a'\nworkspace.setup = '! mkdir $NOTES/killed || kill -9 $$'");
    project.run(&[]).expect(3).says("the setup");
    project.orchestrate(&["resume", "r"]).expect(0);
}

fn round(seed: u64, events: usize, expected_tree: &str) {
    let mut rng = Rng::with_seed(seed);
    let victims = [Victim::Orchestrator, Victim::Agent, Victim::Orchestrator, Victim::Supervisor];
    let victim = victims[seed as usize % victims.len()];
    let project = project();

    let mut running = project.start(&["--json"]);
    let moment = rng.usize(1..events);
    wait_until("the moment", || running.has_ended() || running.stdout().lines().count() >= moment);
    std::thread::sleep(Duration::from_micros(rng.u64(..30_000)));
    let mut killed = None;
    wait_until("a victim", || {
        running.has_ended() || {
            killed = choose(victim, &project, &running, &mut rng);
            killed.iter().for_each(|(pid, _)| signal(*pid, Signal::KILL));
            killed.is_some()
        }
    });
    let first = running.finish();
    println!("seed {seed}: {victim:?} after event {moment}, {}", first.status);
    let story = format!("seed {seed}, killed {killed:?}\n{}", first.text());

    let story = if victim == Victim::Orchestrator && rng.bool() {
        // And once more, early in the recovery.
        let resuming = project.spawn(project.command(BINARY).args(["resume", "r", "--json"]));
        std::thread::sleep(Duration::from_micros(rng.u64(..300_000)));
        resuming.signal(Signal::KILL);
        format!("{story}\n{}", resuming.finish().text())
    } else {
        story
    };

    let second = project.orchestrate(&["resume", "r", "--json"]);
    let story = format!("{story}\n{}", second.text());
    assert_eq!(second.status.code(), Some(0), "{story}");
    assert_eq!(tree(&project), expected_tree, "{story}");
    assert_eq!(
        sorted(project.landed_tasks()),
        ["join", "left", "pack", "right", "root"],
        "{story}"
    );
    for (task, needs) in EDGES {
        let handoffs = project.inbox(task).into_iter().filter(|mail| mail["type"] == "handoff");
        let senders = handoffs.map(|mail| mail["from"].as_str().unwrap().to_owned());
        assert_eq!(sorted(senders.collect()), needs, "{story}");
    }
    for landed in first.stdout.lines().filter(|line| line.contains(r#""task_landed""#)) {
        let Ok(landed) = serde_json::from_str::<serde_json::Value>(landed) else { continue };
        let again = second.events("task_started").iter().any(|it| it["task"] == landed["task"]);
        assert!(!again, "{} ran again: {story}", landed["task"]);
    }
    project.assert_nothing_is_left();
    assert_eq!(project.git(&["status", "--porcelain"]), "");
}

fn choose(
    victim: Victim,
    project: &Project,
    run: &Running,
    rng: &mut Rng,
) -> Option<(i32, String)> {
    let argument = match victim {
        Victim::Orchestrator => return Some((run.pid(), "the orchestrator".into())),
        Victim::Agent => "scripted",
        Victim::Supervisor => "__supervise",
    };
    let mut processes = project.processes();
    processes.retain(|(_, command)| command.split(" -- ").next().unwrap().contains(argument));
    rng.choice(processes)
}

fn project() -> Project {
    let project = Project::new();
    project.commit("check.sh", "grep -qx good join.txt\n");
    project.commit("list.txt", "anne\n").plan(PLAN).script(SCRIPT);
    project
}

fn tree(project: &Project) -> String {
    project.git(&["ls-tree", "-r", "orchestrate/r"])
}
