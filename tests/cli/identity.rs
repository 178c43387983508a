//! Who a process in a seat is, and what it may not do.

use serde_json::json;

use crate::interruptions::*;
use crate::mail_helpers::*;
use crate::support::*;

#[test]
fn a_task_knows_who_it_is_even_with_no_environment() {
    let asks = format!(
        "{}; orchestrate whoami --json > $NOTES/who; pwd -P > $NOTES/where
         env -i PATH=\"$PATH\" orchestrate mail send --to user --body Hello
         orchestrate mail send --global --to user --body Hello",
        hold()
    );
    let project = team("a = { writes = 'a.txt', protect = 'docs/**' }", &[first_turn("a", &asks)]);
    project.agents("pods = 'core'");
    let running = project.start_and_hold(&[]);
    project.typed("mail send --to a --type summary --body Noted").expect(0);
    project.release(running).expect(0);
    let who = project.noted("who");
    assert_eq!([&who["run"], &who["task"], &who["agent"]], ["r", "a", "scripted"]);
    assert_eq!([&who["pods"], &who["unread"]], [&json!(["core"]), &json!(1)]);
    assert_eq!(who["scope"], json!({"writes": ["a.txt"], "protect": ["docs/**"]}));
    assert_eq!(who["worktree"], project.note("where")[0]);
    assert_eq!(project.reply("whoami")["unread"], 1);
    let sender =
        |scope| project.reply(&format!("mail check {scope}"))["messages"][0]["from"].clone();
    assert_eq!([sender("--run r"), sender("--global")], ["a", "r/a"]);
}

#[test]
fn a_task_cannot_act_as_another_or_as_the_user() {
    let refusals = [
        ("mail send --from user --to b --body x", "cannot act as another"),
        ("mail check --member b", "cannot act as another"),
        ("mail check --all --mark-read", "a task cannot do this"),
        ("mail init --members x", "a task cannot do this"),
        ("mail send --run other --to b --body x", "only its own run"),
        ("mail send --dir $NOTES/../repo/.orchestrate/runs/r --to b --body x", "own shell"),
        ("chat post x --as b", "cannot act as another"),
        ("queue claim --as b", "cannot act as another"),
        ("queue add x --agent scripted --verify true", "only the user"),
        ("queue add x --agent loose", "is not confined"),
        ("send b x --now", "only the user"),
        ("send b x --follow-up", "only the user"),
        ("send a x --wait", "its own reply"),
        ("ask x --wake b", "only the user"),
        ("approve r b", "a task cannot do this"),
        ("cancel r b", "a task cannot do this"),
    ];
    let attempt = |(number, (line, _))| format!("orchestrate {line} 2> $NOTES/{number}\n");
    let attempts: String = refusals.into_iter().enumerate().map(attempt).collect();
    let last =
        "env -i PATH=\"$PATH\" orchestrate approve r b 2> $NOTES/bare; orchestrate send b Obey";
    let project = team("a = {}\nb.approve = true", &[first_turn("a", &(attempts + last))]);
    project.agents("[agents.loose]\npreset = 'scripted'\nsandbox = 'off'");
    let output = project.run(&["--json"]).expect(3);
    for (number, (_, refusal)) in refusals.iter().enumerate() {
        assert_contains(project.note(&number.to_string()).concat(), refusal);
    }
    assert_contains(project.note("bare").concat(), "a task cannot do this");
    assert_eq!(project.task("b")["status"], "waiting");
    let posted = output.events("mail_posted");
    assert_eq!(posted.len(), 1);
    assert_eq!([&posted[0]["message"]["from"], &posted[0]["voice"]], ["a", "mail"]);
}

#[test]
fn a_reviewer_only_looks_and_gets_none_of_the_authors_mail() {
    let reviews = "[[turn]]\nwhen = 'VERDICT'\nsteps = [
        { shell = 'orchestrate chat post x 2> $NOTES/refusal; orchestrate capture a > $NOTES/seen' },
        { say = 'VERDICT: approve' }]\n";
    let turns = [reviews.into(), turn("a", "Hello", "true"), first_turn("a", &hold())];
    let project = team("a.review = 'scripted'", &turns);
    let running = project.start_and_hold(&[]);
    project.typed("mail send --to a --body Hello").expect(0);
    project.release(running).expect(0);
    assert_contains(project.note("refusal").concat(), "you can look");
    assert_contains(project.note("seen").concat(), "Done.");
    assert!(!project.prompts("a").pop().unwrap().contains("Hello"));
}

#[test]
fn a_filed_receipt_reaches_the_next_task_with_its_claims_marked() {
    let files = "orchestrate receipt --summary 'Made the table' --open-question Index? --verified 'ran lint'";
    let project = team("a = {}\nb.needs = 'a'", &[first_turn("a", files)]);
    project.run(&[]).expect(0);
    let brief = &project.prompts("b")[0];
    ["Made the table", "a.txt", "Index?", "ran lint", "laim"]
        .iter()
        .for_each(|it| assert_contains(brief, it));
    assert_eq!(project.task("a")["open_questions"], json!(["Index?"]));
    project.typed("receipt --summary x").expect(2).says("only a task");
}

#[test]
fn a_secret_in_a_tasks_mail_is_redacted() {
    let leaks = "orchestrate mail send --to user --body \"It is $MY_TOKEN\"";
    let project = team("a = {}", &[first_turn("a", leaks)]);
    project.agents("env.MY_TOKEN = 'made-up-value'").run(&[]).expect(0);
    assert_eq!(project.inbox("user")[0]["body"], "It is [redacted]");
}

#[test]
fn a_deliver_command_speaks_as_the_user() {
    let project = team(
        &format!(
            "a = {{}}\n[deliver]\non_task = \"'{BINARY}' chat post Landed\"\n\
             on_finish = \"'{BINARY}' chat post Finished\""
        ),
        &[],
    );
    project.run(&[]).expect(0);
    let chat = &project.reply("chat history")["messages"];
    assert_eq!([column(chat, "from"), column(chat, "body")], [["user"; 2], ["Landed", "Finished"]]);
}
