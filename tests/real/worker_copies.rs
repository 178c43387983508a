//! A task finds on a worker what it would find in the project's own repository.

use crate::cluster::*;
use crate::support::*;

#[test]
fn tags_branches_and_local_ignores_reach_the_worker_and_follow_changes() {
    let cluster = Cluster::new();
    cluster.git(&["tag", "--annotate", "v1", "--message", "One"]);
    cluster.git(&["branch", "topic"]);
    cluster.commit("more.txt", "more").write(".git/info/exclude", "build/\n");
    cluster.beside("ignore", "*.log\n").git(&["config", "core.excludesFile", "../ignore"]);
    let look = "git describe > seen.txt; git branch --list topic* >> seen.txt";
    cluster.script(&shell(&format!("mkdir -p build; touch build/o a.log; {look}")));
    cluster.plan(&far("a", "verify = 'git diff --check main'"));
    let _worker = cluster.worker("one", &[]);
    cluster.run(&[]).expect(0);
    assert_eq!(cluster.landed_files(), ["README.md", "more.txt", "seen.txt"]);
    assert_contains(cluster.landed("seen.txt"), "v1-1-g");

    cluster.git(&["tag", "--annotate", "v2", "--message", "Two"]);
    cluster.git(&["branch", "--move", "topic", "topic/renamed"]);
    cluster.orchestrate(&["run", "../plan.toml", "--id", "s", "--nats", &cluster.url]).expect(0);
    assert_eq!(cluster.git(&["show", "orchestrate/s:seen.txt"]), "v2\n  topic/renamed");
}

#[test]
fn a_shallow_clone_that_is_deepened_is_deepened_on_the_worker() {
    let cluster = Cluster::new();
    cluster.commit("second.txt", "2").commit("third.txt", "3");
    cluster.write(".git/shallow", &(cluster.git(&["rev-parse", "HEAD"]) + "\n"));
    cluster.script(&shell("git rev-list --count HEAD > count.txt")).plan(&far("a", ""));
    let _worker = cluster.worker("one", &[]);
    cluster.run(&[]).expect(0);
    assert_eq!(cluster.landed("count.txt"), "1");

    std::fs::remove_file(cluster.repo.join(".git/shallow")).unwrap();
    cluster.orchestrate(&["run", "../plan.toml", "--id", "s", "--nats", &cluster.url]).expect(0);
    assert_eq!(cluster.git(&["show", "orchestrate/s:count.txt"]), "3");
}

#[test]
fn a_command_that_needs_the_record_says_that_it_is_elsewhere() {
    let cluster = Cluster::new();
    cluster.script(&shell("orchestrate status 2> said.txt; true")).plan(&far("a", ""));
    let _worker = cluster.worker("one", &[]);
    cluster.run(&[]).expect(0);
    assert_contains(cluster.landed("said.txt"), "not on this worker");
}

#[test]
fn a_second_run_leaves_the_tags_of_one_that_is_still_going() {
    let cluster = Cluster::new();
    cluster.commit("more.txt", "more").git(&["tag", "v1"]);
    cluster.script(&shell(&format!("test $TASK = b || {{ {GATE}; }}; git tag > $TASK.txt")));
    cluster.plan(&far("a", "")).beside("older.toml", &far("b", ""));
    let _worker = cluster.worker("one", &[]);
    let first = cluster.start(&[]);
    cluster.await_note("started");
    let second = ["run", "../older.toml", "--base", "HEAD~", "--nats", &cluster.url];
    cluster.orchestrate(&second).expect(0);
    cluster.leave_note("go");
    first.finish().expect(0);
    assert_eq!(cluster.landed("a.txt"), "v1");
}
