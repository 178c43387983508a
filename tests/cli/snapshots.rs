//! All that a user sees of the help, the errors and the reports, compared with the files in `snapshots/`.
//!
//! After an intended change, run these tests with `INSTA_UPDATE=always` and read the diff.

use std::fs;

use crate::support::*;

/// A task that lands, one that fails its check, and one that therefore never starts.
const MIXED_PLAN: &str = "name = 'example'
defaults.retries = 0

[tasks.good]
prompt = 'Write good.txt.'
verify = 'test -f good.txt'

[tasks.bad]
prompt = 'Write bad.txt.'
needs = 'good'
verify = 'test ! -f bad.txt || { echo expected 3, got 4; false; }'

[tasks.after]
prompt = 'Write after.txt.'
needs = 'bad'
";

const SCRIPT: &str = "[[turn]]
steps = [{ tokens = 720, usd = 0.25 }, { write = '{task}.txt', text = 'text' }, { say = 'Summary: Wrote it.' }]
";

/// Compares `text` with its snapshot, apart from what differs from run to run.
fn assert_snapshot(name: &str, project: &Project, text: &str) {
    let text = text.replace(project.top.to_str().unwrap(), "[FOLDER]");
    let mut settings = settings();
    for (pattern, replacement) in [
        (r"\d{4}-\d\d-\d\d[T ][\d:.]+(Z|\+00:00)?", "[TIME]"),
        (r#"time="[\d.]+""#, r#"time="[SECONDS]""#),
        (r" +(\d+m ?)?\d+(\.\d+)? ?(ms|s)\b", " [DURATION]"),
        (r"\b[0-9a-f]{7,40}\b", "[HASH]"),
    ] {
        settings.add_filter(pattern, replacement);
    }
    settings.bind(|| insta::assert_snapshot!(name, text));
}

fn settings() -> insta::Settings {
    let mut settings = insta::Settings::clone_current();
    settings.set_omit_expression(true);
    settings.set_prepend_module_to_snapshot(false);
    settings
}

/// Each command with its output and exit code, as a terminal would show them.
fn session(project: &Project, commands: &[&str]) -> String {
    let show = |command: &&str| {
        let output = project.orchestrate(&command.split(' ').collect::<Vec<_>>());
        let code = output.status.code().unwrap();
        format!("$ orchestrate {command}\n{}[exit {code}]\n\n", output.text())
    };
    commands.iter().map(show).collect()
}

/// The help of `command`, followed by that of each command which it lists.
fn help_with_subcommands(project: &Project, command: &[&str]) -> String {
    let args =
        if command.is_empty() { vec!["help", "--all"] } else { [command, &["--help"]].concat() };
    let help = project.orchestrate(&args).expect(0).stdout;
    let is_command_list = |section: &&str| {
        let heading = section.lines().next().unwrap_or_default();
        let is_overview = command.is_empty() && !["Options:", "Exit codes:"].contains(&heading);
        heading == "Commands:" || (is_overview && heading.ends_with(':'))
    };
    let rows = help.split("\n\n").filter(is_command_list).flat_map(|section| section.lines());
    let names = rows.filter_map(|row| row.strip_prefix("  ")?.split(' ').next());
    let subcommands: String = names
        .filter(|name| !name.is_empty())
        .map(|name| help_with_subcommands(project, &[command, &[name]].concat()))
        .collect();
    format!("$ orchestrate {}\n{help}\n{subcommands}", args.join(" "))
}

#[test]
fn the_help_of_every_command() {
    let project = Project::new();
    let help = session(&project, &["--help"]) + &help_with_subcommands(&project, &[]);
    settings().bind(|| insta::assert_snapshot!("help", help));
}

#[test]
fn the_errors_of_a_plan() {
    let project = Project::new();
    let plans = [
        ("syntax", "[tasks.a]\nprompt = \"Work.\n"),
        ("empty", "name = 'nothing'\n"),
        ("keys", "[tasks.a]\npromt = 'Work.'\nretries = 'two'\ntimeout = '5 moons'\n"),
        ("needs", "[tasks.build]\nrun = 'true'\n\n[tasks.test]\nrun = 'true'\nneeds = 'biuld'\n"),
        (
            "cycle",
            "tasks.a = { run = 'true', needs = 'b' }\ntasks.b = { run = 'true', needs = 'a' }\n",
        ),
        ("agent", "[tasks.a]\nprompt = 'Work.'\nagent = 'claud'\n"),
        ("paths", "[tasks.a]\nprompt = 'Work.'\nwrites = ['../outside', '/etc']\n"),
        ("variable", "[tasks.a]\nprompt = 'Fix {{vars.issue}}.'\n"),
    ];
    let mut text = session(&project, &["check ../missing.toml"]);
    for (name, plan) in plans {
        project.beside(&format!("{name}.toml"), plan);
        text += &session(&project, &[&format!("check ../{name}.toml")]);
    }
    assert_snapshot("plan_errors", &project, &text);
}

#[test]
fn the_errors_of_commands() {
    let project = Project::new();
    let mut text = session(&project, &["status", "resume", "stauts", "run", "run --jobs many"]);
    project.plan("tasks.build.run = 'true'").run(&[]).expect(0);
    text += &session(
        &project,
        &[
            "status other",
            "logs r biuld",
            "approve r build",
            "answer r build yes",
            "retry r build",
            "cancel r",
            "run ../plan.toml --id ../r",
        ],
    );
    assert_snapshot("command_errors", &project, &text);
}

#[test]
fn the_reports_of_a_run() {
    let project = Project::new();
    project.plan(MIXED_PLAN).script(SCRIPT);
    let outline = session(&project, &["check ../plan.toml"]);
    assert_snapshot("plan_outline", &project, &outline);

    // Only stdout, because the notices on stderr depend on what this machine's kernel can enforce.
    let report = project.run(&["--junit", "../junit.xml", "--summary", "../summary.md"]).expect(1);
    // The widths of the table's columns depend on the times in it.
    insta::with_settings!({ filters => vec![(" {3,}", "  ")] }, {
        assert_snapshot("final_report", &project, &report.stdout);
    });
    for (name, file) in [("junit", "junit.xml"), ("markdown_summary", "summary.md")] {
        assert_snapshot(name, &project, &fs::read_to_string(project.top.join(file)).unwrap());
    }
    let views = session(&project, &["graph r", "diff r good"]);
    assert_snapshot("run_views", &project, &views);
}
