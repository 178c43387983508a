//! `--junit`, `--summary`, `graph` and `diff`; and what receipts say of pointers and questions.

use std::fs;

use crate::interruptions::*;
use crate::support::*;

/// Markup of XML, Markdown, Mermaid and DOT, as a TOML string.
const HOSTILE: &str =
    r#""\"]; </testcase><img src=x> ]]> &amp; | ![a](b) @all \\ \u001b[31m\n```\n# Title\n--> n9""#;

const MIXED: &str = "
defaults.retries = 0
tasks.after = { prompt = 'Never.', needs = 'bad' }
tasks.good = { prompt = 'Pass.', verify = 'test -f good.txt' }
tasks.bad = { prompt = 'Fail.', needs = 'good', verify = 'echo expected 3, got 4; false' }
";

fn project(plan: &str, script: &str) -> Project {
    let project = Project::new();
    project.plan(plan).script(script);
    project
}

/// Runs the plan, and gives its JUnit and Markdown reports.
#[track_caller]
fn reports(project: &Project, code: i32) -> [String; 2] {
    project.run(&["--junit", "../out/junit.xml", "--summary", "../out/summary.md"]).expect(code);
    let read = |name| fs::read_to_string(project.top.join("out").join(name)).unwrap();
    let [junit, summary] = ["junit.xml", "summary.md"].map(read);
    assert_well_formed(&junit);
    [junit, summary]
}

/// For XML with no comment or CDATA, and with `>` escaped.
#[track_caller]
fn assert_well_formed(xml: &str) {
    assert!(xml.chars().all(|it| it >= ' ' || "\t\r\n".contains(it)), "{xml:?}");
    let entities = ["lt;", "gt;", "amp;", "quot;", "apos;", "#10;", "#13;", "#9;"];
    assert!(xml.split('&').skip(1).all(|it| entities.iter().any(|name| it.starts_with(name))));
    let mut open = Vec::new();
    for piece in xml.split('<').skip(2) {
        let (tag, text) = piece.split_once('>').expect(xml);
        assert!(!text.contains('>') && tag.matches('"').count() % 2 == 0, "{xml}");
        match tag.strip_prefix('/') {
            Some(name) => assert_eq!(open.pop(), Some(name), "{xml}"),
            None if tag.ends_with('/') => {}
            None => open.extend(tag.split(' ').next()),
        }
    }
    assert!(open.is_empty(), "{xml}");
}

fn case<'a>(junit: &'a str, name: &str) -> &'a str {
    junit.split("<testcase ").find(|it| it.starts_with(&format!("name=\"{name}\""))).expect(junit)
}

#[test]
fn the_reports_give_each_tasks_result_evidence_and_cost() {
    let script =
        "[[turn]]\nsteps = [{ tokens = 720, usd = 0.25 }, { write = '{task}.txt', text = '' },
        { say = \"Summary: Wrote it.\\nVerified: I ran everything\" }]";
    let [junit, summary] = reports(&project(MIXED, script), 1);
    assert_contains(&junit, r#"tests="3""#);
    assert_contains(&junit, r#"failures="1""#);
    assert!(!case(&junit, "good").contains("<failure"));
    assert_contains(case(&junit, "bad"), "expected 3, got 4");
    assert_contains(case(&junit, "after"), "<skipped");
    for part in [
        "# plan: failed",
        "```mermaid\nflowchart",
        "| good | done | scripted | 1 |",
        "| 720 | \\$0.25 |",
        "> Wrote it.",
        "- passed: test -f good.txt",
        "- claim, not confirmed: I ran everything",
        "> expected 3, got 4",
    ] {
        assert_contains(&summary, part);
    }
}

#[test]
fn a_run_that_did_not_succeed_never_reads_as_all_green() {
    for (keys, code) in [
        ("merge.final = 'false'", 1),
        ("tasks.t.approve = true", 3),
        ("deliver.on_finish = 'false'", 1),
    ] {
        let [junit, summary] =
            reports(&project(&format!("tasks.t.run = 'true'\n{keys}"), ""), code);
        assert_contains(junit, "<failure");
        assert!(!summary.starts_with("# plan: done"), "{summary}");
    }
}

#[test]
fn a_report_that_cannot_be_written_is_refused_before_any_agent_is_paid() {
    let project = project(MIXED, WRITE_OWN_FILE);
    project.run(&["--junit", "README.md/junit.xml"]).expect(2);
    project.run(&["--summary", "."]).expect(2);
    assert_eq!(project.note("turns"), [""; 0]);
}

#[test]
fn hostile_text_stays_text() {
    let plan = format!(
        "name = {HOSTILE}
        tasks.good = {{ prompt = 'Pass.', for_each = [{HOSTILE}] }}
        tasks.bad = {{ run = 'printf %s {{{{item}}}}; false', for_each = [{HOSTILE}], needs = 'good' }}"
    );
    let script =
        format!("[[turn]]\nsteps = [{{ write = '<b>|`', text = '' }}, {{ say = {HOSTILE} }}]");
    let project = project(&plan, &script);
    let [junit, summary] = reports(&project, 1);
    assert_eq!(junit.matches("<testcase ").count(), 2);
    assert_contains(&junit, "&lt;/testcase&gt;&lt;img src=x&gt; ]]&gt; &amp;amp;");

    assert_eq!(summary.matches("```").count(), 2, "{summary}");
    for markup in ["<", "](", "@all", "\u{1b}", "\n# Title", "> # Title"] {
        assert!(!summary.contains(markup), "{markup:?} is in:\n{summary}");
    }
    for row in summary.lines().filter(|line| line.starts_with('|')) {
        assert_eq!(row.replace("\\\\", "").replace("\\|", "").matches('|').count(), 8, "{row}");
    }

    for (format, arrow) in [("mermaid", "-->"), ("dot", "->")] {
        let graph = project.orchestrate(&["graph", "r", "--format", format]).expect(0).stdout;
        let bare = graph.replace("\\\\", "").replace("\\\"", "");
        assert!(bare.lines().all(|line| line.matches('"').count() % 2 == 0), "{graph}");
        let outside_labels: String = bare.split('"').step_by(2).collect();
        assert_eq!(outside_labels.matches(arrow).count(), 1, "{graph}");
        assert!(!outside_labels.contains("img") && !graph.contains('\u{1b}'), "{graph}");
    }
}

#[test]
fn a_summary_fits_in_a_pull_request() {
    let question = format!("- Should {} stay?\\n", "Vec<Option<&T>> ".repeat(22));
    let script = format!(
        "[[turn]]\nsteps = [{{ say = \"Summary: {}\\nOpen questions:\\n{}\" }}]",
        "word ".repeat(1000),
        question.repeat(5)
    );
    let items = Vec::from_iter(1..=15);
    let plan = format!("tasks.t = {{ prompt = 'Look.', changes = 'none', for_each = {items:?} }}");
    let [_, summary] = reports(&project(&plan, &script), 0);
    assert!(summary.chars().count() <= 65_536, "{}", summary.len());
}

#[test]
fn a_graph_has_every_edge_whatever_the_order_of_the_plan() {
    let project = project(MIXED, WRITE_OWN_FILE);
    project.run(&[]).expect(1);
    for of in ["../plan.toml", "r"] {
        for (format, start, arrow) in [("mermaid", "flowchart", "-->"), ("dot", "digraph", "->")] {
            let graph = project.orchestrate(&["graph", of, "--format", format]).expect(0).stdout;
            let node = |task: &str| {
                let line = graph.lines().find(|line| line.contains(&format!("\"{task}\"")));
                line.expect(&graph).split('[').next().unwrap().trim()
            };
            assert!(graph.starts_with(start) && graph.matches(arrow).count() == 2, "{graph}");
            assert_contains(&graph, &format!("{} {arrow} {}", node("good"), node("bad")));
            assert_contains(&graph, &format!("{} {arrow} {}", node("bad"), node("after")));
        }
    }
    project.orchestrate(&["graph", "missing.toml"]).expect(2).says("missing.toml");
}

#[test]
fn diff_shows_what_landed_or_a_tasks_own_work() {
    let project = project(MIXED, WRITE_OWN_FILE);
    project.run(&[]).expect(1);
    let added = |args: &[&str]| {
        let patch = project.orchestrate(&[&["diff"], args].concat()).expect(0).stdout;
        patch.lines().filter_map(|line| line.strip_prefix("+++ b/")).collect::<String>()
    };
    assert_eq!([added(&[]), added(&["r"]), added(&["r", "good"])], ["good.txt"; 3]);
    assert_eq!([added(&["r", "bad"]), added(&["r", "after"])], ["bad.txt", ""]);
    project.orchestrate(&["diff", "r", "nobody"]).expect(2).says("nobody");
}

#[test]
fn a_diff_applies_whatever_it_holds_and_however_git_is_set_up() {
    let plan = r#"tasks.t.run = '''printf '\0\377' > binary; printf '\033[31m\351\r\n' > '中 "文"'; rm README.md'''"#;
    let project = project(plan, "");
    project.sh(
        "git config diff.noprefix true; git config color.ui always; git config diff.external false",
    );
    project.run(&[]).expect(0);
    project.sh(&format!("'{BINARY}' diff r | git apply --index"));
    assert_eq!(project.git(&["write-tree"]), project.git(&["rev-parse", "orchestrate/r^{tree}"]));
}

#[test]
fn open_questions_reach_the_final_report_even_after_a_rerun() {
    let script = r#"[[turn]]
        steps = [{ write = "{task}.txt", text = "" }, { say = "Summary: Done.\nOpen questions:\n- Is {task} right?" }]"#;
    let project = project("tasks.a.prompt = 'One.'\ntasks.b.prompt = 'Two.'", script);
    project.run(&[]).expect(0).says("a: Is a right?").says("b: Is b right?");
    let [_, summary] = reports(&project, 0);
    assert_contains(summary, "## Open questions\n\n- a: Is a right?\n- b: Is b right?");
}

#[test]
fn a_pointer_that_leads_nowhere_is_an_error_before_any_agent_starts() {
    let plan = "tasks.a.prompt = 'One.'\ntasks.b = { prompt = 'Two.', needs = 'a', read_first = 'GUIDE.md' }";
    let project = project(plan, WRITE_OWN_FILE);
    project.orchestrate(&["check", "../plan.toml"]).expect(2).says("GUIDE.md");
    project.run(&[]).expect(2).says("GUIDE.md, which does not exist");
    project.write("GUIDE.md", "").run(&[]).expect(2).says("GUIDE.md, which is not committed");
    assert_eq!(project.note("turns"), [""; 0]);
    assert_eq!(project.git(&["branch", "--list", "orchestrate/*"]), "");
    project.run(&["--include-dirty"]).expect(0);
}

#[test]
fn a_pointer_or_artifact_that_is_missing_later_fails_its_task_unpaid() {
    let plan = "
        tasks.make = { run = 'touch made.md', outputs = 'made.md' }
        tasks.lose = { run = 'rm made.md', needs = 'make', writes = '*.md' }
        tasks.artifact = { prompt = 'Use it.', needs = ['make', 'lose'] }
        tasks.pointer = { prompt = 'Use it.', needs = 'lose', read_first = 'promised.md' }
        tasks.each = { prompt = 'Use it.', for_each = ['README', 'absent'], read_first = '{{item}}.md' }";
    let project = project(plan, WRITE_OWN_FILE);
    project.run(&[]).expect(1);
    assert_eq!(project.note("turns"), ["each[README]"]);
    for (task, file) in
        [("artifact", "made.md"), ("pointer", "promised.md"), ("each[absent]", "absent.md")]
    {
        assert_contains(&project.task(task)["error"], file);
    }
}

#[test]
fn the_receipt_says_which_pointers_were_seen_read() {
    let plan = "tasks.t = { prompt = 'Work.', read_first = ['read.md', 'cat.md', 'listed.md', 'claimed.md'] }";
    let script =
        "[[turn]]\nsteps = [{ read = 'read.md' }, { run = 'cat cat.md' }, { run = 'ls listed.md' },
        { write = 't.txt', text = '' }, { say = 'I have read claimed.md.' }]";
    let project = project(plan, script);
    project.agents("[permissions]\notherwise = 'allow'");
    project.sh("touch read.md cat.md listed.md claimed.md; git add .; git commit -qm Guides");
    project.run(&[]).expect(0);
    assert_contains(
        project.git(&["log", "-1", "--format=%b", "orchestrate/r"]),
        "- seen read: read.md\n- seen read: cat.md\n- not seen read: listed.md\n- not seen read: claimed.md",
    );
}
