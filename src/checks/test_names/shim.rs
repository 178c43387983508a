//! Wraps `cargo`, `go` and `node`. `collect` links this program under those names, first on a check's `PATH`, and `cli`
//! calls `run_if_named` before it parses any argument.
//!
//! The shim starts the real program. If that runs tests, the shim makes it print their names, and writes a report for
//! `collect`. So the names are known even behind `npm test` or `make`, with `-q`, and when the check discards the
//! output.

use std::env;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, ExitStatus, Stdio};

use anyhow::{Context, Result};

use super::{OutputParser, TestRun, cargo, go, tap};
use crate::checks::command_analysis::known_tools::TestRunner;
use crate::text;

/// Names the folder for the reports. A runner does not inherit it, so that a run inside a test is not counted.
pub(super) const REPORTS_VARIABLE: &str = "ORCHESTRATE_TEST_REPORTS";
/// Holds the process id and the program that the shim last executed. If that is a version manager that starts the shim
/// again, the shim tries the next program on `PATH`.
const LAST_PROGRAM_VARIABLE: &str = "ORCHESTRATE_SHIM_CHOICE";
pub(super) const FOLDER: &str = "orchestrate-shims";
const MAX_LINE_BYTES: u64 = 1 << 20;

/// Each runner, its program, and the file whose presence shows that a project uses it.
pub(super) const SHIMS: [(TestRunner, &str, &str); 3] = [
    (TestRunner::Cargo, "cargo", "Cargo.toml"),
    (TestRunner::Go, "go", "go.mod"),
    (TestRunner::Node, "node", "package.json"),
];

/// Acts as the shim and returns its exit code, if this process was started under the name of a runner.
pub fn run_if_named() -> Option<ExitCode> {
    let mut arguments = env::args_os();
    let name = PathBuf::from(arguments.next()?);
    let (runner, name, _) = SHIMS.into_iter().find(|(_, it, _)| name.ends_with(it))?;
    Some(run(runner, name, arguments.collect()).unwrap_or_else(|error| {
        let _ = writeln!(io::stderr(), "{name}: {error:#}");
        ExitCode::from(127)
    }))
}

fn run(runner: TestRunner, name: &str, arguments: Vec<OsString>) -> Result<ExitCode> {
    let program = real_program(name).context("command not found")?;
    let mut command = Command::new(&program);
    let words: Option<Vec<_>> = arguments.iter().map(|it| Some(it.to_str()?.to_owned())).collect();
    let words = words.filter(|words| runs_tests(runner, words));
    let Some((words, reports)) = words.zip(env::var_os(REPORTS_VARIABLE)) else {
        let choice = format!("{} {}", std::process::id(), program.display());
        return Err(command.args(arguments).env(LAST_PROGRAM_VARIABLE, choice).exec().into());
    };
    command.env_remove(REPORTS_VARIABLE);
    let report = Path::new(&reports).join(format!("{:016x}", fastrand::u64(..)));
    let (status, tests) = match runner {
        TestRunner::Cargo => {
            let is_workspace =
                fs::read_to_string("Cargo.toml").map_or(true, |it| it.contains("[workspace"));
            command.args(words.iter().filter(|word| *word != "-q" && *word != "--quiet"));
            read_stdout(command, Box::new(cargo::CargoParser::new(&words, is_workspace)), |_| true)?
        }
        TestRunner::Go => {
            let is_verbose = words.iter().any(|word| word == "-v" || word == "-json");
            let (start, rest) =
                words.split_at(1 + words.iter().take_while(|it| *it != "test").count());
            command.args(start).args((!is_verbose).then_some("-v")).args(rest);
            let should_print = |line: &str| is_verbose || !go::is_verbose(line);
            read_stdout(command, Box::new(go::GoParser::new(&words)), should_print)?
        }
        _ => run_node(command, &words, &report.with_extension("tap"))?,
    };
    // The check's result must not depend on us.
    let _ = fs::write(report.with_extension("json"), serde_json::to_vec(&tests)?);
    let code = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1);
    Ok(ExitCode::from(u8::try_from(code).unwrap_or(1)))
}

fn real_program(name: &str) -> Option<PathBuf> {
    let is_shim = |path: &PathBuf| path.parent().is_some_and(|folder| folder.ends_with(FOLDER));
    let found: Vec<_> = which::which_all(name).ok()?.filter(|path| !is_shim(path)).collect();
    let choice = env::var(LAST_PROGRAM_VARIABLE).unwrap_or_default();
    let tried = choice.strip_prefix(&format!("{} ", std::process::id())).map(Path::new);
    let next = found.iter().position(|path| Some(path.as_path()) == tried).map_or(0, |at| at + 1);
    found.get(next).cloned()
}

fn runs_tests(runner: TestRunner, words: &[String]) -> bool {
    let has = |options: &[&str]| words.iter().any(|word| options.contains(&word.as_str()));
    let subcommand = words.iter().find(|word| !word.starts_with(['-', '+'])).map(String::as_str);
    match runner {
        TestRunner::Cargo => {
            matches!(subcommand, Some("test" | "t")) && !has(&["--no-run", "--list"])
        }
        TestRunner::Go => subcommand == Some("test") && !has(&["-c", "-list"]),
        _ => {
            // After a script's name, `--test` is that script's own option.
            let takes_value = |option: &str| {
                ["-r", "--require", "--import", "-C", "--conditions", "--env-file"]
                    .contains(&option)
                    || option.ends_with("loader")
                    || option.starts_with("--test-")
            };
            let is_node_option =
                |at: usize| words[at].starts_with('-') || (at > 0 && takes_value(&words[at - 1]));
            (0..words.len()).take_while(|&at| is_node_option(at)).any(|at| words[at] == "--test")
        }
    }
}

/// Runs `command` and parses its output. Prints the lines that `should_print` accepts.
fn read_stdout(
    mut command: Command,
    mut parser: Box<dyn OutputParser>,
    should_print: impl Fn(&str) -> bool,
) -> Result<(ExitStatus, TestRun)> {
    let mut child = command.stdout(Stdio::piped()).spawn()?;
    for_each_line(child.stdout.take().expect("stdout is piped"), |bytes, line| {
        parser.read(line);
        if should_print(line) {
            // The tests go on when nobody reads their output any more.
            let _ = io::stdout().write_all(bytes);
        }
    })?;
    let _ = io::stdout().flush();
    let status = child.wait()?;
    Ok((status, parser.finish(status.success())))
}

/// Adds a reporter that writes to `report`. Node then needs a destination for each of its reporters.
fn run_node(
    mut command: Command,
    words: &[String],
    report: &Path,
) -> Result<(ExitStatus, TestRun)> {
    let version = Command::new(command.get_program()).arg("--version").output()?.stdout;
    let version = String::from_utf8_lossy(&version);
    let major: u32 = version.split(['v', '.']).nth(1).and_then(|it| it.parse().ok()).unwrap_or(0);
    let has_reporters = major >= 20;
    let inherits_one = env::var("NODE_OPTIONS").is_ok_and(|it| it.contains("--test-reporter"));
    if !has_reporters || inherits_one {
        return Ok((command.args(words).status()?, TestRun::default()));
    }
    let has = |option: &str| words.iter().any(|word| word.split('=').next() == Some(option));
    command.args(["--test-reporter=tap", "--test-reporter-destination"]).arg(report);
    if !has("--test-reporter") {
        command.arg(if major >= 23 { "--test-reporter=spec" } else { "--test-reporter=tap" });
    }
    if !has("--test-reporter-destination") {
        command.arg("--test-reporter-destination=stdout");
    }
    let status = command.args(words).status()?;
    let mut parser = Box::new(tap::TapParser::new());
    if let Ok(file) = File::open(report) {
        for_each_line(file, |_, line| parser.read(line))?;
    }
    let mut run = parser.finish(status.success());
    // Node reports a file with no tests in it as one test. That is right only for a plain script.
    let uses_node_test =
        |name: &str| fs::read_to_string(name).is_ok_and(|it| it.contains("node:test"));
    run.tests.retain(|test| {
        test.has_failed() || !(test.name.ends_with("js") && uses_node_test(&test.name))
    });
    Ok((status, run))
}

/// Calls `on_line` with each line, both as raw bytes and as printable text.
fn for_each_line(from: impl Read, mut on_line: impl FnMut(&[u8], &str)) -> io::Result<()> {
    let (mut from, mut bytes) = (BufReader::new(from), Vec::new());
    while from.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes)? > 0 {
        on_line(&bytes, text::printable(&String::from_utf8_lossy(&bytes)).trim_end_matches('\n'));
        bytes.clear();
    }
    Ok(())
}
