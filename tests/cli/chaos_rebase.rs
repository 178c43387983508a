//! Kills a rebase at seeded random moments. `CHAOS_ROUNDS` and `CHAOS_SEED` choose the rounds.

#![cfg(target_os = "linux")]

use std::time::Duration;

use fastrand::Rng;

use crate::interruptions::*;
use crate::support::*;

const PLAN: &str = "
deliver.on_task = 'echo $ORCHESTRATE_TASK $ORCHESTRATE_COMMIT >> $NOTES/delivered'
tasks.a = { prompt = 'First.', verify = 'test -f a.txt' }
tasks.b = { prompt = 'Second.', needs = 'a', verify = 'cmp b.txt README.md' }
tasks.c = { prompt = 'Third.', needs = 'b' }
";

/// `a` will conflict with the new base, and `b` will fail its check there. Each turn can be played again.
const SCRIPT: &str = "
[[turn]]
task = 'b'
steps = [{ shell = 'cp README.md b.txt' }, { say = 'Done.' }]
[[turn]]
steps = [{ shell = 'echo $TASK > $TASK.txt' }, { say = 'Done.' }]
";

/// About as many events as a rebase of this plan has.
const EVENTS: usize = 40;

#[test]
fn a_rebase_that_is_killed_at_any_moment_ends_the_same() {
    let first = number_from_env("CHAOS_SEED", 1);
    let fails = |&seed: &u64| std::panic::catch_unwind(|| round(seed)).is_err();
    let failed: Vec<_> =
        (first..first + number_from_env("CHAOS_ROUNDS", 2)).filter(fails).collect();
    assert!(failed.is_empty(), "these values of CHAOS_SEED failed: {failed:?}");
}

fn round(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let (branches, last) =
        [("one", "orchestrate/r"), ("per-task", "orchestrate-task/r/c")][seed as usize % 2];
    let project = Project::new();
    project.add_origin().plan(&format!("deliver.branches = '{branches}'{PLAN}")).script(SCRIPT);
    project.run(&["--remote", "origin"]).expect(0);
    let old_tip = project.tip(last);
    project.commit("a.txt", "theirs\n").commit("README.md", "Changed\n");

    let mut running = project.spawn(project.command(BINARY).args(["rebase", "r", "--json"]));
    let moment = rng.usize(1..EVENTS);
    wait_until("the moment", || running.has_ended() || running.stdout().lines().count() >= moment);
    std::thread::sleep(Duration::from_micros(rng.u64(..60_000)));
    let story = format!("seed {seed}\n{}", running.stdout());
    project.crash(running);
    let is_whole = || {
        project.git(&["show", &format!("{last}:b.txt"), &format!("{last}:c.txt")]) == "Changed\nc"
    };
    assert!(project.tip(last) == old_tip || is_whole(), "{story}");

    let second = project.orchestrate(&["rebase", "r"]);
    let story = format!("{story}\n{}", second.text());
    assert!(second.status.success() && is_whole(), "{story}");
    assert_eq!(project.tip(&format!("{last}~3")), project.tip("main"), "{story}");
    assert_eq!(project.git(&["-C", "../origin", "rev-parse", last]), project.tip(last), "{story}");
    assert!(project.note("delivered").contains(&format!("c {}", project.tip(last))), "{story}");
    assert_eq!(project.git(&["branch", "--list", "orchestrate-rebase/*"]), "", "{story}");
    project.assert_nothing_is_left();
}
