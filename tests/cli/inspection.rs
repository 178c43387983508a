//! Looking at agents without disturbing them, and following a run from outside.

use std::os::unix::process::CommandExt;

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::json;

use crate::interruptions::*;
use crate::mail_helpers::*;
use crate::pty::Pty;
use crate::support::*;

/// `a` and `b` have finished, and said where they keep things.
fn finished(more: &[String]) -> Project {
    let says = |task, text| {
        format!(
            "[[turn]]\ntask = '{task}'\nsteps = [{{ write = '{task}.txt', text = '{task}' }}, {{ say = \"{text}\" }}]\n"
        )
    };
    let turns = [
        says("a", "Passwords are hashed with Argon2.\\nThe table holds passwords."),
        says("b", "我们决定把会话保存在数据库里。\\n登录页面还没有完成。"),
    ];
    let project =
        team("a = {}\nb.needs = 'a'\nc.run = 'echo argon2 is built'", &[more, &turns].concat());
    project.run(&[]).expect(0);
    project
}

#[test]
fn capture_and_view_show_a_live_run() {
    let works = format!(
        "[[turn]]\ntask = 'a'\nsteps = [{{ say = 'Building now.' }}, {{ run = 'touch a.txt; {}' }}]\n",
        hold()
    );
    let asks = "[[turn]]\ntask = 'b'\nsteps = [{ say = 'BLOCKED: Which port?' }]\n";
    let project = team("a = {}\nb = {}\nc.needs = 'a'", &[works, asks.into()]);
    project.agents("[permissions]\notherwise = 'allow'");
    let mut running = project.start_and_hold(&["--json"]);
    running.await_events("task_blocked", 1);
    let captured = |field: &str| project.reply("capture a")[field].take();
    wait_until("its activity", || captured("activity").to_string().contains("touch a.txt"));
    assert_eq!(column(&captured("remarks"), "kind"), ["reply", "tool"]);
    project.typed("capture a").expect(0).says("a is running on scripted").says("Building now.");
    project.typed("capture c").expect(0).says("c is pending");
    project.typed("capture d").expect(2).says("its tasks are a, b, c");

    let view = |which| column(&project.reply(&format!("view {which}"))["tasks"], "id");
    assert_eq!([view("busy"), view("blocked")], [["a"], ["b"]]);
    assert_eq!(view("stalled --after 1h"), [""; 0]);
    wait_until("a stall", || view("stalled --after 50ms") == ["a"]);
    project.typed("view blocked").expect(0).says("Which port?").says("orchestrate answer r b");
    project.release(running).expect(3);
    assert_eq!(view("busy"), [""; 0]);
    assert_eq!(project.prompts("a").len(), 1);
}

#[test]
fn a_transcript_is_searched_across_the_run() {
    let project = finished(&[]);
    let found = project.reply("transcript --search ARGON2");
    let lines = found["lines"].as_array().unwrap();
    let has =
        |task: &str, kind: &str| lines.iter().any(|it| it["task"] == task && it["kind"] == kind);
    assert!(has("a", "reply") && has("b", "prompt") && has("c", "output"), "{found}");
    assert_eq!(
        column(&project.reply("transcript a")["lines"], "kind"),
        ["prompt", "tool", "reply"]
    );
    project.typed("transcript a --limit 1").expect(0).says("the last 1 of 3");
    project.typed("transcript --search bcrypt").expect(0).says("Nothing was found");
}

#[test]
fn ask_ranks_lines_in_english_and_chinese_and_calls_no_model() {
    let project = finished(&[]);
    let ask =
        |question: &str| column(&project.reply(&format!("ask '{question}'"))["matches"], "text");
    assert_eq!(
        ask("How do we hash a password?"),
        ["Passwords are hashed with Argon2.", "The table holds passwords."]
    );
    assert_eq!(ask("会话保存在哪里？"), ["我们决定把会话保存在数据库里。"]);
    assert_eq!(ask("登录"), ["登录页面还没有完成。"]);
    assert_eq!(ask("库"), ["我们决定把会话保存在数据库里。"]);
    assert_eq!(ask("\"zebra\" NEAR( * OR -"), [""; 0]);
    project.typed("ask '?'").expect(2).says("no words");
    assert_eq!(project.note("turns").len() + project.prompts("a").len(), 1);
}

#[test]
fn a_woken_task_answers_in_its_session_and_changes_nothing() {
    let answers = "[[turn]]\nwhen = 'Why?'\nsteps = [
        { shell = 'cat a.txt > $NOTES/seen; touch more.txt; orchestrate chat post x; true' },
        { write = 'a.txt', text = 'x' }, { say = 'It is slow to crack.' }, { tokens = 7 }]\n";
    let project = finished(&[answers.into()]);
    let state =
        || (project.status(), project.git(&["for-each-ref"]), project.reply("chat history"));
    let before = state();
    let found = project.reply("ask Why? --wake a");
    assert_eq!([&found["answer"], &found["tokens"]], [&json!("It is slow to crack."), &json!(7)]);
    assert_eq!(project.note("seen"), ["a"]);
    assert_eq!(state(), before);
    project.assert_nothing_is_left();
    project.typed("ask Why? --wake c").expect(2).says("no agent has worked");
}

#[test]
fn a_question_that_is_cut_short_leaves_nothing_and_disturbs_no_other() {
    let lingers = format!("touch $NOTES/held; {}; cat a.txt > $NOTES/seen", until("go"));
    let project = finished(&[turn("a", "Why?", &lingers)]);
    let ask = || {
        let asking = project
            .spawn(project.command(BINARY).args(["ask", "Why?", "--wake", "a"]).process_group(0));
        project.await_note("held");
        project.sh("rm $NOTES/held");
        asking
    };
    let patient = ask();
    for signal in [Signal::TERM, Signal::KILL] {
        let asking = ask();
        // To the whole group, as a terminal sends Ctrl-C.
        kill_process_group(Pid::from_raw(asking.pid()).unwrap(), signal).unwrap();
        assert!(!asking.finish().status.success());
    }
    wait_until("one worktree to stay", || project.git(&["worktree", "list"]).lines().count() == 2);
    wait_until("one janitor to stay", || {
        project.processes().iter().filter(|(_, line)| line.contains("__tidy")).count() == 1
    });
    project.release(patient).expect(0);
    assert_eq!(project.note("seen"), ["a"]);
    wait_until("every process to end", || project.processes().is_empty());
    project.assert_nothing_is_left();
}

#[test]
fn attach_joins_a_run_where_it_stands_and_exits_as_it_does() {
    let tasks = "early = {}\nheld.needs = 'early'\nlast = { needs = 'held', run = 'false' }";
    let project = team(tasks, &[first_turn("held", &hold())]);
    let running = project.start_and_hold(&["--json"]);
    let [mut text, mut events, mut leaver] =
        ["attach r", "attach --json", "attach"].map(|line| project.begin(line));
    text.await_text("held on scripted");
    assert!(!text.stderr().contains("early"), "{}", text.stderr());
    events.await_events("turn_started", 2);
    leaver.await_text("Run r");
    leaver.signal(Signal::TERM);
    leaver.finish();
    project.typed("ask Why? --wake held").expect(2).says("send --wait");

    let owners = project.release(running).expect(1);
    text.finish().expect(1).says("landed held").says("failed last");
    let seen = events.finish().expect(1).stdout;
    let all = json_lines(&owners.stdout);
    assert_eq!(json_lines(&seen), all);
    assert!(!project.typed("attach").expect(1).says("last").text().contains("on scripted"));
}

#[test]
fn attach_shows_at_a_terminal_what_each_task_is_doing() {
    let works = format!("[[turn]]\nsteps = [{{ run = 'touch a.txt; {}' }}]\n", hold());
    let project = team("a = {}", &[works]);
    project.agents("[permissions]\notherwise = 'allow'");
    let running = project.start_and_hold(&[]);
    let mut terminal = Pty::running(&project, &["attach"]);
    terminal.await_text("touch a.txt", 1);
    project.release(running).expect(0);
    terminal.finish(0);
}

#[test]
fn attach_and_logs_end_when_the_owner_dies() {
    let project = team("a = {}", &[first_turn("a", &hold())]);
    let running = project.start_and_hold(&[]);
    let [mut attached, mut logs] = ["attach", "logs r a --follow"].map(|line| project.begin(line));
    attached.await_text("a on scripted");
    logs.await_text("Make it.");
    running.signal(Signal::KILL);
    running.finish();
    attached.finish().expect(3).says("paused");
    logs.finish().expect(0);
}
