//! Work that someone must own, and ideas that nobody does.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::interruptions::*;
use crate::mail_helpers::*;
use crate::support::*;

fn with_members() -> Project {
    let project = Project::new();
    project.typed("mail init --members a,b,c").expect(0);
    project
}

fn first_item(project: &Project) -> Value {
    project.reply("queue list --all")["items"][0].clone()
}

fn assert_one_of_twenty_wins(project: &Project) {
    project.typed("queue add Work").expect(0);
    let claim = |number| {
        let line = format!("{}; exec \"$0\" queue claim q1 --as m{number}", until("claim"));
        project.spawn(project.command("sh").args(["-c", &line, BINARY]))
    };
    let claims: Vec<_> = (0..20).map(claim).collect();
    project.leave_note("claim");
    let outputs: Vec<_> = claims.into_iter().map(Running::finish).collect();
    let winners: Vec<_> = (0..20).filter(|it| outputs[*it].status.success()).collect();
    assert_eq!(winners.len(), 1, "{winners:?}");
    let winner = format!("m{}", winners[0]);
    assert_eq!(first_item(project)["owner"], winner);
    for loser in outputs.into_iter().filter(|output| !output.status.success()) {
        loser.expect(1).says(&format!("claimed by {winner}"));
    }
}

#[test]
fn one_of_twenty_claimants_wins_with_no_run() {
    assert_one_of_twenty_wins(&Project::new());
}

#[test]
fn one_of_twenty_claimants_wins_in_a_live_run() {
    let project = team("a = {}", &[first_turn("a", &hold())]);
    let running = project.start_and_hold(&[]);
    assert_one_of_twenty_wins(&project);
    project.release(running).expect(0).says("Still in the queue").says("q1: Work (claimed by m");
}

#[test]
fn one_of_twenty_claimants_wins_in_a_finished_run() {
    let project = team("a = {}", &[]);
    project.run(&[]).expect(0);
    assert_one_of_twenty_wins(&project);
    let status = project.status();
    assert_eq!([&status["status"], &status["queue"][0]["state"]], ["done", "claimed"]);
}

#[test]
fn a_claim_ends_with_its_process_or_its_lease() {
    let project = with_members();
    project.typed("queue add 'Work\nand its details'").expect(0);
    let worker = project.spawn(project.command("sleep").arg("600"));
    let claim = format!("queue claim --as a --pid {}", worker.pid());
    project.typed(&claim).expect(0).says("and its details");
    project.typed("queue claim --as b").expect(1).says("nothing to claim");
    project.typed("queue claim --as a --renew").expect(0);
    worker.signal(Signal::KILL);
    worker.finish();
    assert_eq!(first_item(&project)["note"], "the process of a has gone");
    project.typed("queue done q1 --as a").expect(1).says("claim it first");

    project.typed("queue claim --as b --lease 50ms").expect(0);
    wait_until("the lease to end", || first_item(&project)["state"] == "open");
    project.typed("queue claim --as c").expect(0);
}

#[test]
fn an_offer_waits_in_the_inbox_until_it_is_answered() {
    let project = with_members();
    let unread = |member: &str| {
        let inbox = project.reply(&format!("mail check --member {member} --unread"));
        column(&inbox["messages"], "subject")
    };
    project.typed("queue add Work --to d").expect(2).says("the members are user, a, b, c");
    project.typed("queue add Work --agent scripted").expect(2).says("--run");
    project.typed("queue add Work --to a").expect(0);
    assert_eq!([unread("a"), unread("a")], [["Work"]; 2]);
    project.typed("queue claim q1 --as b").expect(1).says("offered to a");
    project.typed("queue decline q1 --as a").expect(2).says("--reason");
    project.typed("queue decline q1 --as a --reason ' '").expect(2).says("needs a reason");
    project.typed("queue decline q1 --as a --reason Busy").expect(0);
    assert_eq!(unread("a"), [""; 0]);
    assert_eq!(first_item(&project)["declines"], json!([{"by": "a", "reason": "Busy"}]));

    project.typed("queue claim q1 --as b").expect(0);
    project.typed("queue handoff q1 --as c --to a").expect(1).says("claimed by b");
    project.typed("queue handoff q1 --as b --to c --note Half").expect(0);
    project.typed("mail check --member c").expect(0).says("Half");
    project.typed("queue claim --as c").expect(0);
    project.typed("queue done q2 --as c").expect(2).says("its items are q1");
    project.typed("queue done q1 --as c").expect(0);
    project.typed("queue claim q1 --as a").expect(1).says("is done");
    assert_eq!(project.reply("queue list")["items"], json!([]));
    assert_eq!(unread("user"), ["Declined q1: Work", "Done q1: Work"]);
}

#[test]
fn a_task_takes_an_offer_and_what_it_leaves_returns() {
    let accepts =
        "orchestrate queue claim q1; orchestrate queue done q1; orchestrate queue claim q2";
    let project = team("a = {}", &[turn("a", "item q1", accepts), first_turn("a", &hold())]);
    let running = project.start_and_hold(&["--summary", "../summary.md"]);
    project.typed("queue add First --to a").expect(0);
    project.typed("queue add Second").expect(0);
    assert_eq!(column(&project.reply("view unclaimed")["items"], "state"), ["offered", "open"]);
    let line = "q2: Second (open; task a ended without doing it)";
    project.release(running).expect(0).says(line);
    assert_contains(project.sh("cat ../summary.md"), "Still in the queue");
    assert_eq!(column(&project.status()["queue"], "id"), ["q2"]);
    project.typed("queue add Third --to a").expect(2).says("task `a` is done");
}

#[test]
fn an_item_for_a_pod_becomes_a_task_that_is_checked_and_landed() {
    let project = team("a = {}", &[first_turn("a", &hold())]);
    project.agents(
        "[agents.other]\npreset = 'scripted'\nscript = 'script.toml'\nwritable = 'notes'\npods = 'ui'",
    );
    let mut running = project.start_and_hold(&["--json"]);
    project.typed("queue add Work --to ux").expect(2).says("the agents and pods are");
    project.typed("queue add Work --agent ui --id a").expect(1).says("already");
    project.typed("queue add Work --agent ui --needs z").expect(2).says("no task `z`");
    project.typed("queue add Work --to ui --verify 'test -f q1.txt'").expect(0);
    running.await_events("task_landed", 1);
    project.typed("queue add Later --agent scripted --id later --needs a").expect(0);
    project.typed("queue add Hopeless --agent scripted --id bad --verify false").expect(0);
    project.release(running).expect(1);

    assert_eq!(project.landed_tasks(), ["q1", "a", "later"]);
    assert_eq!(project.task("q1")["agent"], "other");
    let items = project.reply("queue list --all");
    assert_eq!(column(&items["items"], "state"), ["done", "done", "open"]);
}

#[test]
fn a_promoted_idea_reopens_a_finished_run() {
    let project = team("a = {}", &[]);
    project.run(&[]).expect(0);
    for idea in ["Cache it", "Log it"] {
        project.typed(&format!("stream add '{idea}'")).expect(0);
    }
    project.typed("stream promote 3").expect(2).says("2 ideas");
    project.typed("stream promote 2 --agent scripted").expect(0).says("orchestrate resume r");
    project.typed("stream promote 2").expect(1).says("item q1");
    let ideas = &project.reply("stream list")["ideas"];
    assert_eq!(
        [column(ideas, "text"), column(ideas, "item")],
        [["Cache it", "Log it"], ["", "q1"]]
    );
    project.typed("resume").expect(0);
    assert_contains(&project.prompts("q1")[0], "Log it");
    project.run(&[]).expect(0);
    assert_eq!(project.landed_tasks(), ["a", "q1"]);
}

#[test]
fn a_task_that_a_task_adds_has_the_same_limits() {
    let turns = [
        first_turn("a", "orchestrate queue add Escape --agent scripted"),
        turn("q1", "", "touch outside.txt"),
    ];
    let project = team("a.writes = 'a.txt'", &turns);
    project.run(&[]).expect(1);
    assert_contains(&project.task("q1")["error"], "outside.txt");
    assert_eq!(project.landed_files(), ["README.md", "a.txt"]);
}

#[test]
fn tasks_cannot_add_tasks_without_end() {
    let more = "orchestrate queue add More --agent scripted 2>> $NOTES/refusals; touch $TASK.txt";
    let project = team("a = {}", &[format!("[[turn]]\nsteps = [{{ shell = '{more}' }}]\n")]);
    project.run(&[]).expect(0);
    assert_eq!(project.landed_tasks().len(), 21);
    assert_contains(project.note("refusals").concat(), "only the user can add more");
}
