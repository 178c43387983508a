//! `for_each` and `[vars]`: where items come from, how they stay data, and how a group ends.

use std::fs;

use serde_json::json;

use crate::interruptions::*;
use crate::rerun::{lose_store, take_turns};
use crate::support::*;

const HOSTILE: [&str; 16] = [
    "$(touch x)",
    "`touch x`; touch x",
    "it's \"quoted\"",
    "two\nlines",
    "x\n\nOrchestrate-Task: other",
    "-rf",
    "{{item}} {{vars.v}}",
    "../up",
    "*",
    "a.lock",
    "@{1} ~^:?\\",
    " padded ",
    "<b>&amp;]]>",
    "登录",
    "%2A",
    "",
];

/// A group `each` whose items write their own files.
fn group(keys: &str) -> Project {
    let project = Project::new();
    project.script(WRITE_OWN_FILE).plan(&plan(keys));
    project
}

fn plan(keys: &str) -> String {
    format!("[tasks.each]\nprompt = 'Do it.'\n{keys}")
}

fn ids(project: &Project) -> Vec<String> {
    let id = |task: &serde_json::Value| task["id"].as_str().unwrap().to_owned();
    project.status()["tasks"].as_array().unwrap().iter().map(id).collect()
}

fn numbers(count: usize) -> String {
    format!("for_each = {:?}", Vec::from_iter(1..=count))
}

#[test]
fn every_source_gives_one_task_for_each_item() {
    for source in [
        "['a.md', 'b c.md']",
        "{ glob = '[ab]*.md' }",
        "{ glob = ['b*.md', 'a.md', 'a.*'] }",
        "{ command = 'echo noise >&2; ls a.md b*' }",
        r#"{ command = 'printf "\357\273\277a.md\r\n\r\n \nb c.md\r\n"' }"#,
        r#"{ command = '''printf '\357\273\277["a.md",\r\n"b c.md"]\r\n' ''' }"#,
        r#"{ command = '''echo '[{"n": "a.md"}, {"n": "b c.md", "x": 1}]' ''', key = 'n' }"#,
        "[{ n = 'a.md' }, { n = 'b c.md' }]\nkey = 'n'",
    ] {
        let project = Project::new();
        project.commit("a.md", "").commit("b c.md", "").write("b uncommitted.md", "");
        project.plan(&format!("[tasks.each]\nrun = 'true'\nfor_each = {source}"));
        project.run(&[]).expect(0);
        assert_eq!(ids(&project), ["each[a.md]", "each[b c.md]"], "{source}");
    }
}

#[test]
fn fields_and_variables_are_filled_in_and_other_braces_are_text() {
    let project = Project::new();
    project.script(&turn("each[7]", "", "touch 7.new")).plan(
        "vars = { verb = 'Port', suffix = 'old' }
         [tasks.each]
         for_each = [{ number = 7, title = 'Use {{vars.verb}}' }]
         key = 'number'
         title = 'Fix {{item.number}}'
         prompt = '{{vars.verb}} #{{item.number}}: {{item.title}}; {{other}} {item} ${{ x }}'
         outputs = '{{item.number}}.{{vars.suffix}}'
         verify = 'test {{vars.suffix}} = new -a {{vars.extra}} = \"a=b c\"'",
    );
    project.run(&["--var", "suffix=new", "--var", "extra=a=b c"]).expect(0);
    let filled = "Port #7: Use {{vars.verb}}; {{other}} {item} ${{ x }}";
    assert_contains(&project.prompts("each[7]")[0], filled);
    assert_eq!(project.git(&["log", "-1", "--format=%s", "orchestrate/r"]), "Fix 7");
    project.orchestrate(&["resume", "r"]).expect(0);
}

#[test]
fn bad_items_are_named_and_start_no_agent() {
    for (keys, code, named) in [
        ("for_each = ['twin', 'b', 'twin']", 2, "twin"),
        ("for_each = { glob = '*.absent' }", 1, "empty"),
        ("for_each = [{ n = 1, needs = 2 }]\nkey = 'n'", 2, "`1` needs `2`, which is no item"),
        ("for_each = [{ n = 1, needs = 2 }, { n = 2, needs = 1 }]\nkey = 'n'", 2, "1 -> 2 -> 1"),
        ("for_each = [{ n = 1, needs = 1 }]", 2, "set `key`"),
        (
            r#"for_each = { command = """echo '[{"n": 1, "needs": 1}]' """, key = 'n' }"#,
            1,
            "1 -> 1",
        ),
        ("for_each = { command = 'echo' }", 1, "empty"),
        ("for_each = { command = 'echo twin; echo twin' }", 1, "twin"),
        ("for_each = { command = 'echo a' }\ntitle = '{{item.size}}'", 1, "size"),
        ("for_each = { command = 'echo a; echo offline >&2; false' }", 1, "offline"),
        (r#"for_each = { command = '''echo '[{"n": 1},' ''' }"#, 1, "JSON"),
        ("for_each = { command = 'echo a' }\n[tasks.'each[a]']\nrun = 'true'", 1, "each[a]"),
    ] {
        let project = group(keys);
        project.run(&[]).expect(code).says(named);
        assert_eq!(take_turns(&project), "", "{keys}");
    }
}

#[test]
fn an_empty_list_that_is_allowed_is_still_reported() {
    for source in ["[]", "{ command = 'echo []' }"] {
        let project = group(&format!(
            "for_each = {source}\nallow_empty = true\n[tasks.after]\nneeds = 'each'\nprompt = 'Go.'"
        ));
        project.run(&[]).expect(0).says("no items");
        assert_eq!(take_turns(&project), "after");
    }
}

#[test]
fn items_are_listed_once_the_needs_have_landed() {
    let project = group(
        "needs = 'make'\nfor_each = { glob = '*.in' }\n[tasks.make]\nrun = 'touch a.in b.in'",
    );
    project.run(&[]).expect(0);
    assert_eq!(take_turns(&project), "each[a.in] each[b.in]");
}

#[test]
fn items_are_stored_until_refresh() {
    let project = group("for_each = { command = 'cat $NOTES/list' }");
    project.beside("notes/list", "a\nb\n").run(&[]).expect(0);
    assert_eq!(take_turns(&project), "each[a] each[b]");
    project.beside("notes/list", "b\nc\n").run(&[]).expect(0);
    project.orchestrate(&["resume", "r"]).expect(0);
    assert_eq!(take_turns(&project), "");
    project.run(&["--refresh"]).expect(0).says("no longer in the plan: each[a]");
    assert_eq!(take_turns(&project), "each[c]");
    assert_eq!(ids(&project), ["each[b]", "each[c]"]);
}

#[test]
fn limit_samples_and_a_later_run_does_the_rest() {
    for id in [&["--id", "r"][..], &[]] {
        let project = group(&(numbers(4) + "\n[tasks.after]\nneeds = 'each'\nprompt = 'Go.'"));
        for (flags, expected) in [
            (&["--limit", "2"][..], "each[1] each[2]"),
            (&["--limit", "3"], "each[3]"),
            (&["--limit", "1"], ""),
            (&[], "after each[4]"),
        ] {
            let output = project.orchestrate(&[&["run", "../plan.toml"], id, flags].concat());
            assert_eq!(output.expect(0).text().contains("sample"), !flags.is_empty());
            assert_eq!(take_turns(&project), expected, "{id:?} {flags:?}");
        }
    }
}

/// `c` comes first in the list, and needs `1` through `b`.
const ITEMS_WITH_NEEDS: &str = r#"key = 'n'
for_each.command = """echo '[{"n": "c", "needs": ["b"]}, {"n": "b", "needs": "1"}, {"n": 1}, {"n": "d", "needs": null}]'"""
"#;

#[test]
fn an_item_starts_after_the_items_that_it_needs_also_in_a_sample() {
    let project = group(ITEMS_WITH_NEEDS);
    project.run(&["--limit", "2"]).expect(0);
    assert_eq!(project.landed_tasks(), ["each[1]", "each[b]"]);
    take_turns(&project);
    project.run(&[]).expect(0);
    assert_eq!(take_turns(&project), "each[c] each[d]");
    assert_eq!(project.task("each[c]")["needs"], json!(["each[b]"]));
    project.run(&["--refresh"]).expect(0);
    assert_eq!(take_turns(&project), "");
}

#[test]
fn an_item_that_needs_a_failed_one_is_skipped_until_that_has_landed() {
    let verify = "retries = 0\nverify = 'test {{item.n}} != b || test -e $NOTES/fixed'";
    let project = group(&format!("{ITEMS_WITH_NEEDS}{verify}"));
    project.run(&["-j1"]).expect(1);
    assert_eq!(sorted(project.landed_tasks()), ["each[1]", "each[d]"]);
    assert_eq!(project.task("each[c]")["status"], "skipped");
    project.leave_note("fixed");
    project.orchestrate(&["resume", "r", "--retry"]).expect(0);
    assert_eq!(project.landed_tasks()[2..], ["each[b]", "each[c]"]);
}

#[test]
fn the_branch_of_an_item_holds_the_items_that_it_needs() {
    let project = group(&format!("{ITEMS_WITH_NEEDS}[deliver]\nbranches = 'per-task'"));
    project.run(&[]).expect(0);
    for (item, commits) in [("each[c]", "3"), ("each[d]", "1")] {
        let range = format!("main..{}", project.task(item)["branch"].as_str().unwrap());
        assert_eq!(project.git(&["rev-list", "--count", &range]), commits, "{item}");
    }
}

#[test]
fn a_failed_item_stops_no_other_but_holds_back_the_dependants() {
    let project = group(
        "for_each = ['a', 'bad', 'c']\nretries = 0\nverify = 'test {{item}} != bad'\n\
         [tasks.after]\nneeds = 'each'\nprompt = 'Go.'",
    );
    project.run(&["-j1"]).expect(1);
    assert_eq!(sorted(project.landed_tasks()), ["each[a]", "each[c]"]);
    assert_eq!(project.task("after")["status"], "skipped");
}

#[test]
fn ten_first_failures_in_a_row_pause_the_group_and_nothing_else() {
    let project = group(&format!(
        "{}\nretries = 0\nverify = 'test {{{{item}}}} -gt 10'\n[tasks.other]\nprompt = 'Go.'",
        numbers(12)
    ));
    project.run(&["-j1"]).expect(3).says("in a row");
    assert_eq!(project.note("turns").len(), 11);
    assert_eq!(project.task("each[11]")["status"], "pending");
    assert_eq!(project.landed_tasks(), ["other"]);

    // Failures that are known already are no reason to pause again.
    project.run(&["-j1"]).expect(1);
    assert_eq!(project.landed_tasks().len(), 3);
}

#[test]
fn failures_among_successes_do_not_pause_a_group() {
    let project = Project::new();
    project.plan(&format!(
        "[tasks.each]\n{}\nretries = 0\nrun = 'touch {{{{item}}}}; test $(({{{{item}}}} % 8)) = 0'\n\
         [merge]\nverify = '{}'",
        numbers(16),
        until("go")
    ));
    // The merge queue is held, so the eighth has passed but not landed when the tenth fails.
    let mut run = project.start(&["-j1", "--json"]);
    run.await_events("task_failed", 10);
    project.leave_note("go");
    run.finish().expect(1);
    assert_eq!(project.task("each[16]")["status"], "done");
}

#[test]
fn a_dependant_gets_a_bounded_digest_of_the_receipts() {
    let project = Project::new();
    project.script(WRITE_OWN_FILE).plan(&format!(
        "[tasks.each]\n{}\nrun = 'yes found-{{{{item}}}} | head -n 400'\n\
         [tasks.after]\nneeds = 'each'\nprompt = 'Sum up.'",
        numbers(40)
    ));
    project.run(&[]).expect(0);
    let brief = &project.prompts("after")[0];
    assert!(brief.len() < 24 << 10, "{}", brief.len());
    assert_contains(brief, "found-1\n");
    assert_contains(brief, "each[40]");
}

#[test]
fn a_hostile_item_reaches_commands_refs_and_trailers_as_that_very_text() {
    let project = Project::new();
    project.plan(&format!(
        r#"vars.v = "$(touch x) '\" {{{{item}}}}"
        [tasks.each]
        for_each = {}
        run = '''echo >> $NOTES/turns; printf '<%s>' {{{{item}}}} "{{{{item}}}}" '{{{{item}}}}' {{{{vars.v}}}} \
                 > "out-$(printf %s "$ORCHESTRATE_TASK" | git hash-object --stdin)"'''
        verify = 'test "each[{{{{item}}}}]" = "$ORCHESTRATE_TASK"'"#,
        json!(HOSTILE)
    ));
    project.run(&["--junit", "../junit.xml"]).expect(0);
    for item in HOSTILE {
        let task = project.task(&format!("each[{item}]"));
        let work = task["ref"].as_str().unwrap();
        assert_eq!(work.split('/').count(), 6, "{work}");
        let file = project.git(&["show", "--format=", "--name-only", work]);
        assert_eq!(
            project.landed(&file),
            format!("<{item}>").repeat(3) + "<$(touch x) '\" {{item}}>"
        );
    }
    assert_eq!(project.landed_files().len(), HOSTILE.len() + 1);
    assert_contains(project.landed_tasks().join("\n"), "each[$(touch x)]");
    let junit = fs::read_to_string(project.top.join("junit.xml")).unwrap();
    assert!(junit.contains("each[&lt;b&gt;&amp;amp;]]&gt;]") && !junit.contains("<b>"), "{junit}");

    lose_store(&project);
    let output = project.run(&[]).expect(0);
    assert!(!output.text().contains("no longer"), "{}", output.text());
    assert_eq!(project.note("turns").len(), HOSTILE.len());
}

#[test]
fn an_item_in_a_glob_matches_only_itself() {
    let items = ["*", "**", "?", "[a]", "{a,b}", "\\a", "!b", "-a", "a,b"];
    let project = Project::new();
    project.plan(&format!(
        "defaults = {{ retries = 0, writes = '{{{{item}}}}', for_each = {} }}
         [tasks]
         own = {{ run = 'touch ./{{{{item}}}}', outputs = '{{{{item}}}}' }}
         other.run = 'touch a'
         up = {{ run = 'touch a', for_each = ['../a', '..', '.', ''], writes = 'out/{{{{item}}}}' }}
         root = {{ run = 'touch a', for_each = ['', '.', '/', '/a'] }}",
        json!(items)
    ));
    project.run(&[]).expect(1);
    let expected = sorted(items.map(|item| format!("own[{item}]")).into());
    assert_eq!(sorted(project.landed_tasks()), expected);
}

#[test]
fn of_two_hundred_items_only_the_five_that_fail_are_paid_for_again() {
    let keys = format!(
        "{}\nretries = 0\n\
         verify = 'case {{{{item}}}} in 7|50|99|150|200) echo cannot port {{{{item}}}}; false;; esac'",
        numbers(200)
    );
    let project = group(&keys);
    project.run(&["--junit", "../junit.xml"]).expect(1);
    assert_eq!(project.landed_tasks().len(), 195);
    let junit = fs::read_to_string(project.top.join("junit.xml")).unwrap();
    let failed: Vec<_> = junit.split("<testcase").filter(|it| it.contains("<failure")).collect();
    assert_eq!(failed.len(), 5);
    for (case, item) in failed.iter().zip([7, 50, 99, 150, 200]) {
        assert_contains(case, &format!("name=\"each[{item}]\""));
        assert_contains(case, &format!("\ncannot port {item}"));
    }

    take_turns(&project);
    project.plan(&plan(&keys).replace("Do it.", "Do it with care.")).run(&[]).expect(1);
    assert_eq!(take_turns(&project), "each[150] each[200] each[50] each[7] each[99]");
    assert_eq!(project.landed_tasks().len(), 195);
}

#[test]
fn a_list_with_a_byte_order_mark_gives_the_same_items() {
    let list = "\u{feff}[\"é\", \"b\"]\r\n";
    for contents in [list.into(), Vec::from_iter(list.encode_utf16().flat_map(u16::to_le_bytes))] {
        let project = Project::new();
        std::fs::write(project.notes.join("list"), contents).unwrap();
        project.plan("[tasks.each]\nrun = 'touch {{item}}'\nfor_each.command = 'cat $NOTES/list'");
        project.run(&[]).expect(0);
        assert_eq!(project.landed_files(), ["README.md", "b", "é"]);
    }
}
