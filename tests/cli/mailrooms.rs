//! Mail in a plain folder or a project, with no run.

use std::collections::HashMap;
use std::fs;
use std::process::Stdio;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::interruptions::number_from_env;
use crate::mail_helpers::*;
use crate::support::*;

fn room() -> Project {
    let project = Project::new();
    project.typed("mail init --dir room --members a,b,c --name Login").expect(0);
    project
}

fn files_in(project: &Project, folder: &str) -> Vec<String> {
    project.sh(&format!("cd {folder}; find . -type f | sort")).lines().map(Into::into).collect()
}

#[test]
fn a_message_is_queued_then_delivered_then_acknowledged() {
    let project = Project::new();
    let dir = "--dir ../tasks/active/TASK-1/babel-tower";
    project.typed(&format!("mail init {dir} --members a,b --name 登录")).expect(0);
    let sent = project.reply(&format!(
        "mail send {dir} --from a --to b --type handoff --subject S --body B --artifact x.sql"
    ));
    let id = sent["id"].as_str().unwrap();
    let line = project.sh("cat ../tasks/active/TASK-1/babel-tower/inbox/b.jsonl");
    let expected = json!({
        "id": id, "from": "a", "to": "b", "type": "handoff", "priority": "P1", "subject": "S",
        "body": "B", "task_id": "TASK-1", "artifacts": ["x.sql"], "created_at": sent["created_at"],
    });
    assert_eq!(json_lines(&line), [expected]);

    let states =
        || column(&project.reply(&format!("mail outbox {dir} --from a"))["messages"], "state");
    let unread = |flags: &str| {
        column(&project.reply(&format!("mail check {dir} --unread {flags}"))["messages"], "id")
    };
    assert_eq!([unread("--all"), unread("--member b --peek")], [[id], [id]]);
    assert_eq!(states(), ["queued"]);
    assert_eq!(unread("--member b"), [id]);
    assert_eq!(unread("--member b"), [""; 0]);
    assert_eq!(states(), ["delivered"]);
    project.typed(&format!("mail ack {id} {dir} --from b")).expect(0);
    assert_eq!(states(), ["acknowledged"]);
}

#[test]
fn global_mail_is_ignored_by_git_and_a_reader_can_wait_for_it() {
    let project = Project::new();
    project.typed("mail init --members a,b").expect(0);
    let waiting = project.begin("mail check --global --member b --wait 2m");
    project.typed("mail send --global --to all --body Hello").expect(0);
    waiting.finish().expect(0).says("Hello");
    let everyones = project.reply("mail check --global --all");
    assert_eq!(column(&everyones["messages"], "inbox"), ["a", "b"]);
    assert_eq!(project.git(&["status", "--porcelain"]), "");
}

#[test]
fn a_typo_lists_the_valid_names_and_creates_nothing() {
    let project = room();
    let before = files_in(&project, "room");
    for (arguments, hint) in [
        ("send --dir room --to d --body x", "a, b, c; `orchestrate mail init --dir room"),
        ("send --dir room --to ../a --body x", "the members are a, b, c"),
        ("send --dir room --to a --type quary --body x", "task_assign, task_report, handoff"),
        ("send --dir room --to a", "needs a subject or a body"),
        ("send --dir rooom --to a --body x", "rooom has no manifest.yaml"),
        ("check --dir room", "--member with one of a, b, c"),
        ("check --dir room --member d", "the members are a, b, c"),
        ("check --dir room --member a --wait soon", "`soon` is no duration"),
        ("ack msg_1 --dir room --from a", "has no message `msg_1`"),
        ("init --dir room --members ../d", "cannot be the name of a member"),
        ("init --dir room --members _queue", "cannot be the name of a member"),
    ] {
        project.typed(&format!("mail {arguments}")).expect(2).says(hint);
    }
    project.sh("head -c 1048577 /dev/zero | tr '\\0' x > ../large");
    project.typed("mail send --dir room --to a --body - < ../large").expect(2).says("1 MiB");
    assert_eq!(files_in(&project, "room"), before);
    assert_eq!(project.sh("ls; cat room/inbox/*"), "README.md\nroom\n");
}

#[test]
fn no_name_or_link_leads_out_of_the_inbox_folder() {
    let project = Project::new();
    project.write("room/manifest.yaml", "members: ['../../out', linked]\n");
    project.sh("mkdir room/inbox; ln -s ../../README.md room/inbox/linked.jsonl");
    project.typed("mail send --dir room --to ../../out --body x").expect(0);
    project.typed("mail check --dir room --member ../../out --peek").expect(0).says("[query] x");
    project.typed("mail send --dir room --to linked --body x").expect(2).says("not a regular file");
    assert_eq!(project.git(&["status", "--porcelain"]), "?? room/");
    assert_eq!(files_in(&project, "room/inbox").len(), 1);
}

#[test]
fn another_tools_room_is_read_and_keeps_its_fields() {
    let project = Project::new();
    let manifest =
        "\u{feff}task_id: T-7\r\nowner: them\r\nmembers:\r\n  - name: lead\r\n    role: boss\r\n";
    project.write("room/manifest.yaml", manifest).write("room/inbox/dev.jsonl", "");
    project.append("room/inbox/dev.jsonl", "{\"from\":\"lead\",\"body\":\"x\",\"ticket\":[7]}\n");
    assert_eq!(project.reply("mail check --dir room --member dev")["messages"][0]["ticket"][0], 7);
    assert_eq!(project.reply("mail send --dir room --to lead --body y")["task_id"], "T-7");
    assert_eq!(
        project.reply("mail init --dir room --members qa")["members"],
        json!(["lead", "qa"])
    );
    let manifest = project.sh("cat room/manifest.yaml");
    ["owner: them", "role: boss", "name: qa"]
        .iter()
        .for_each(|part| assert_contains(&manifest, part));

    project.write("room/manifest.yaml", "members: [a\n");
    project.typed("mail summary --dir room").expect(2).says("manifest.yaml is not valid YAML");
}

#[test]
fn a_bad_line_is_reported_by_number_and_costs_no_good_message() {
    let project = room();
    let lines = [
        "\u{feff}{\"id\":\"1\",\"body\":\"second\",\"created_at\":\"2026-01-01T03:00:00\"}\r\n",
        "\r\n",
        "not JSON\n",
        "{\"id\":\"2\",\"body\":\"first\",\"created_at\":\"2026-01-01 10:00:00+0800\"}\n",
        "{\"id\":\"3\",\"body\":\"to",
    ];
    project.append("room/inbox/a.jsonl", lines.concat());
    project.typed("mail send --dir room --to a --body third").expect(0);
    let inbox = project.reply("mail check --dir room --all");
    assert_eq!(column(&inbox["messages"], "body"), ["first", "second", "third"]);
    let numbers: Vec<_> =
        inbox["bad_lines"].as_array().unwrap().iter().map(|it| &it["line"]).collect();
    assert_eq!(numbers, [3, 5]);
    project
        .typed("mail check --dir room --member a")
        .expect(0)
        .says("line 3 of room/inbox/a.jsonl");
    assert!(project.sh("cat room/inbox/a.jsonl").starts_with(&lines.concat()));
}

#[test]
fn read_marks_hold_for_a_long_inbox() {
    let project = room();
    let line = |number| format!("{}\n", json!({"id": format!("m{number}"), "body": "x"}));
    project.append("room/inbox/a.jsonl", (0..300).map(line).collect::<String>());
    let unread = |flags: &str| {
        let inbox = project.reply(&format!("mail check --dir room --member a --unread {flags}"));
        column(&inbox["messages"], "id")
    };
    assert_eq!(unread("--id m299"), ["m299"]);
    assert_eq!(unread("--limit 297").len(), 297);
    assert_eq!(unread(""), ["m297", "m298"]);
    project.write("room/inbox/a.jsonl", &line(300));
    assert_eq!(unread(""), ["m300"]);
}

#[test]
fn the_summary_keeps_a_query_or_block_open_until_it_is_settled() {
    let project = room();
    let send = |arguments: &str| {
        project.reply(&format!("mail send --dir room {arguments}"))["id"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    let open = || {
        let summary = project.reply("mail summary --dir room");
        ["open_queries", "open_blocks"].map(|list| column(&summary[list], "body").join(" "))
    };
    let first = send("--from a --to b --body first");
    let second = send("--from a --to b --body second");
    send("--from b --to all --body anyone");
    send("--from c --to a --type block --body stuck");
    project.typed(&format!("mail ack {second} --dir room --from b")).expect(0);
    assert_eq!(open(), ["first second anyone", "stuck"]);
    send(&format!("--from b --to a --reply-to {first} --body answer"));
    send("--from c --to b --type task_report --body me");
    assert_eq!(open(), ["second", "stuck"]);
    send("--from a --to c --type unblock --body go");
    assert_eq!(open(), ["second", ""]);

    let summary = project.reply("mail summary --dir room --limit 2");
    assert_eq!((&summary["total"], &summary["by_type"]["query"]), (&json!(8), &json!(4)));
    assert_eq!(summary["members"][1], json!({"name": "b", "sent": 3, "received": 3, "unread": 2}));
    assert_eq!(column(&summary["timeline"], "body"), ["me", "go"]);
}

/// Gives the subjects of the sends that succeeded, and how many further ones were killed.
fn send_many(project: &Project, sender: u64, count: u64) -> (Vec<String>, u64) {
    let mut sent = Vec::new();
    let mut killed = 0;
    let mut usual = Duration::ZERO;
    for number in 0.. {
        let subject = format!("{sender}-{number}");
        // Some are too long for one page of memory.
        let body = "é".repeat(if number % 7 == 0 { 20_000 } else { 20 });
        let mut command = project.command(BINARY);
        command.args(["mail", "send", "--dir", "room", "--to", "a", "--subject", &subject]);
        command.args(["--body", &body]).env("PATH", "/nowhere").stdout(Stdio::null());
        let began = Instant::now();
        let mut child = command.spawn().unwrap();
        let is_victim = number % 10 == 5;
        if is_victim {
            std::thread::sleep(usual.mul_f64(fastrand::f64()));
            child.kill().unwrap();
        }
        if child.wait().unwrap().success() {
            usual = began.elapsed();
            sent.push(subject);
        } else {
            assert!(is_victim, "{subject} failed");
            killed += 1;
        }
        if sent.len() as u64 == count {
            break;
        }
    }
    (sent, killed)
}

#[test]
fn a_flood_of_senders_loses_and_repeats_nothing() {
    let project = room();
    let count = number_from_env("SENDS_EACH", 50);
    let appending = r#"n=0; until [ -e $NOTES/stop ]; do
        n=$((n + 1)); echo "{\"subject\":\"shell-$n\"}" >> room/inbox/a.jsonl; sleep 0.01
    done; echo $n"#;
    let shell = project.spawn(project.command("sh").args(["-c", appending]));
    let (sent, killed): (Vec<_>, Vec<_>) = std::thread::scope(|scope| {
        let project = &project;
        let senders: Vec<_> =
            (0..8).map(|sender| scope.spawn(move || send_many(project, sender, count))).collect();
        senders.into_iter().map(|sender| sender.join().unwrap()).unzip()
    });
    project.leave_note("stop");
    let appended: u64 = shell.finish().expect(0).stdout.trim().parse().unwrap();
    let killed: u64 = killed.iter().sum();
    assert!(killed > 0 && appended > 0);

    let inbox = project.reply("mail check --dir room --member a");
    for field in ["id", "subject"] {
        let mut times: HashMap<String, u32> = HashMap::new();
        column(&inbox["messages"], field)
            .into_iter()
            .for_each(|it| *times.entry(it).or_default() += 1);
        assert!(times.values().all(|times| *times == 1), "a {field} is repeated");
        let from_shell = (1..=appended).map(|number| format!("shell-{number}"));
        for subject in sent.concat().into_iter().chain(from_shell).filter(|_| field == "subject") {
            assert!(times.contains_key(&subject), "{subject} is lost");
        }
    }
    assert!(inbox["bad_lines"].as_array().map_or(0, Vec::<Value>::len) as u64 <= killed);
    assert_eq!(fs::read_dir(project.repo.join("room/inbox")).unwrap().count(), 4);
}
