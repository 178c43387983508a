//! Makes the test runners of one check write reports, and reads them when the check ends. `execute` calls it.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use tempfile::TempDir;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::task::JoinHandle;

use super::shim::{self, REPORTS_VARIABLE, SHIMS};
use super::{TestRun, junit};
use crate::checks::command_analysis::CommandAnalysis;
use crate::checks::command_analysis::known_tools::TestRunner;
use crate::config::Globs;
use crate::plan::Check;
use crate::process::{self, LaunchSpec, Log};
use crate::text;

const MAX_REPORT_BYTES: u64 = 64 << 20;
/// How long to wait for the rest of pytest's report. A process that escaped may hold the pipe open for ever.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);
const PYTEST_SETTINGS: [&str; 4] = ["pytest.ini", "pyproject.toml", "tox.ini", "setup.cfg"];

pub struct TestReportCollector {
    root: PathBuf,
    /// Holds the shims and their reports.
    folder: TempDir,
    /// The JUnit files that the check writes by itself, from `root`.
    report_globs: Vec<String>,
    /// The report files that existed before the check ran, with their modification times.
    old_reports: BTreeMap<PathBuf, SystemTime>,
    pytest: Option<PytestPipe>,
    /// Pytest's report does not tell when an option such as `-x` has stopped it.
    stops_at_a_failure: bool,
}

/// Pytest replaces its report each time, and a check may run it twice. A named pipe gets them all.
struct PytestPipe {
    /// Keeps the pipe from ending between two writers.
    held_open: pipe::Sender,
    reading: JoinHandle<Vec<u8>>,
}

impl TestReportCollector {
    /// Adds to `launch` what makes the runners report. `root` is the top of its worktree.
    pub fn start(
        check: &Check,
        analysis: &CommandAnalysis,
        launch: &mut LaunchSpec,
        root: &Path,
        temp: &Path,
    ) -> Result<Self> {
        let folder = tempfile::tempdir_in(temp)
            .with_context(|| format!("cannot create a folder in {}", temp.display()))?;
        link_shims(analysis, launch, root, folder.path())?;
        // Pytest writes one report. Its command line overrules our request, and we overrule its settings.
        let defaults = pytest_defaults(launch);
        let mut options = analysis.texts.iter().chain(&defaults);
        let is_refused = options.clone().any(|text| text.contains("no:junitxml"));
        let stops_at_a_failure = analysis.runs(TestRunner::Pytest) && {
            let calls = analysis.calls.iter().filter(|call| call.is_runner());
            let words = calls.flat_map(|call| &call.words).map(String::as_str);
            let settings = defaults.iter().flat_map(|text| text.split([' ', '"', '\'', '\n']));
            words.chain(settings).any(stops_pytest_early)
        };
        let mut globs = check.tests.report.clone();
        globs.extend(options.find_map(|text| pytest_report_in(text, temp)));
        let may_ask =
            !is_refused && defaults.iter().all(|text| pytest_report_in(text, temp).is_none());
        let pytest = may_ask.then(|| PytestPipe::open(launch, folder.path())).transpose()?;
        let in_dir = |glob: &String| Some(format!("{}/{glob}", check.dir.as_ref()?));
        let report_globs = [globs.iter().filter_map(in_dir).collect(), globs].concat();
        let old_reports = find_reports(root, &report_globs);
        Ok(Self {
            root: root.into(),
            folder,
            report_globs,
            old_reports,
            pytest,
            stops_at_a_failure,
        })
    }

    pub async fn finish(self, log: &Log) -> TestRun {
        let mut run = TestRun::default();
        let mut read_junit =
            |source: &str, xml: &[u8]| match junit::read(&String::from_utf8_lossy(xml)) {
                Ok(report) => run.append(report),
                Err(error) => {
                    log.write(&format!("{source} is not valid JUnit XML: {error}"));
                    run.stopped_early = true;
                }
            };
        let mut written = find_reports(&self.root, &self.report_globs);
        written.retain(|path, time| self.old_reports.get(path) != Some(time));
        for path in written.keys() {
            read_junit(&path.to_string_lossy(), &read(&self.root.join(path)));
        }
        if let Some(PytestPipe { held_open, mut reading }) = self.pytest {
            drop(held_open);
            if let Ok(Ok(xml)) = tokio::time::timeout(DRAIN_TIMEOUT, &mut reading).await {
                read_junit("pytest's report", &xml);
            }
            reading.abort();
        }
        // The user's own report may describe the same tests as a shim's.
        let shim_reports = fs::read_dir(self.folder.path()).into_iter().flatten().flatten();
        for path in shim_reports.map(|entry| entry.path()).filter(|_| written.is_empty()) {
            if path.extension() == Some("json".as_ref()) {
                run.append(serde_json::from_slice(&read(&path)).unwrap_or_default());
            }
        }
        run.stopped_early |= self.stops_at_a_failure && run.failed().next().is_some();
        let root = format!("{}/", self.root.display());
        for test in &mut run.tests {
            for text in [&mut test.id, &mut test.name, &mut test.failed_in]
                .into_iter()
                .chain(&mut test.file)
            {
                *text = log.secrets().redact(&text.replace(&root, "")).into_owned();
            }
        }
        run
    }
}

impl PytestPipe {
    fn open(launch: &mut LaunchSpec, folder: &Path) -> Result<Self> {
        let path = folder.join("pytest.xml");
        let open = || {
            make_fifo(&path)?;
            let reader = pipe::OpenOptions::new().open_receiver(&path)?;
            std::io::Result::Ok((reader, pipe::OpenOptions::new().open_sender(&path)?))
        };
        let (mut reader, held_open) =
            open().with_context(|| format!("cannot create the pipe {}", path.display()))?;
        let reading = tokio::spawn(async move {
            let mut xml = Vec::new();
            let _ = (&mut reader).take(MAX_REPORT_BYTES).read_to_end(&mut xml).await;
            let _ = tokio::io::copy(&mut reader, &mut tokio::io::sink()).await;
            xml
        });
        // Only the older family of reports names each test's file.
        let mut options = env_value(launch, "PYTEST_ADDOPTS");
        let option = text::shell_quote(&format!("--junitxml={}", path.display()));
        options.push(format!(" {option} -o junit_family=xunit1"));
        launch.env.push(("PYTEST_ADDOPTS".into(), options));
        Ok(Self { held_open, reading })
    }
}

#[cfg(target_os = "linux")]
fn make_fifo(path: &Path) -> std::io::Result<()> {
    use rustix::fs::{CWD, Mode, mkfifoat};
    Ok(mkfifoat(CWD, path, Mode::RUSR | Mode::WUSR)?)
}

#[cfg(not(target_os = "linux"))]
fn make_fifo(path: &Path) -> std::io::Result<()> {
    std::process::Command::new("mkfifo").arg(path).status().map(drop)
}

/// Puts a shim first on `PATH` for each runner that the check calls, or may call.
fn link_shims(
    analysis: &CommandAnalysis,
    launch: &mut LaunchSpec,
    root: &Path,
    folder: &Path,
) -> Result<()> {
    let (shims, path) = (folder.join(shim::FOLDER), env_value(launch, "PATH"));
    for (runner, program, manifest) in SHIMS {
        let is_used_by_project = [root, &launch.cwd].iter().any(|dir| dir.join(manifest).exists());
        let may_be_called =
            analysis.runs(runner) || (analysis.has_unknown_calls() && is_used_by_project);
        if may_be_called && which::which_in(program, Some(&path), root).is_ok() {
            fs_err::create_dir_all(&shims)?;
            fs_err::os::unix::fs::symlink(process::installed_program()?, shims.join(program))?;
        }
    }
    if shims.exists() {
        let folders = [shims].into_iter().chain(std::env::split_paths(&path));
        launch.env.push(("PATH".into(), std::env::join_paths(folders)?));
        launch.env.push((REPORTS_VARIABLE.into(), folder.into()));
    }
    Ok(())
}

/// The value that `launch` gives to a variable.
fn env_value(launch: &LaunchSpec, name: &str) -> OsString {
    let own = launch.env.iter().rfind(|(it, _)| it == name).map(|(_, value)| value.clone());
    own.or_else(|| std::env::var_os(name)).unwrap_or_default()
}

/// The texts from which pytest takes its default options: `addopts` in its settings files, and `PYTEST_ADDOPTS`.
fn pytest_defaults(launch: &LaunchSpec) -> Vec<String> {
    let in_file = |name: &&str| {
        let text = String::from_utf8_lossy(&read(&launch.cwd.join(name))).into_owned();
        Some(text.split_once("addopts")?.1.split("\n[").next()?.to_owned())
    };
    let inherited = env_value(launch, "PYTEST_ADDOPTS").to_string_lossy().into_owned();
    PYTEST_SETTINGS.iter().filter_map(in_file).chain([inherited]).collect()
}

fn stops_pytest_early(option: &str) -> bool {
    let letters = option.strip_prefix('-').filter(|it| it.chars().all(|it| "xvqsl".contains(it)));
    letters.is_some_and(|it| it.contains('x'))
        || ["--exitfirst", "--maxfail", "--sw", "--stepwise"]
            .iter()
            .any(|it| option.starts_with(it))
}

/// The report that some options ask pytest for, as a glob.
fn pytest_report_in(options: &str, temp: &Path) -> Option<String> {
    let (_, rest) = options.split_once("--junitxml").or(options.split_once("--junit-xml"))?;
    let path = rest.split([' ', '=', '"', '\'', ',', '\n']).find(|word| !word.is_empty())?;
    let path = path.trim_start_matches("./").replace("$TMPDIR", &temp.to_string_lossy());
    Some(globset::escape(&path))
}

/// The files that `globs` match, each with the time of its last change.
fn find_reports(root: &Path, globs: &[String]) -> BTreeMap<PathBuf, SystemTime> {
    let matcher = Globs::new(globs);
    let is_literal = |part: &&OsStr| !part.to_string_lossy().contains(['*', '?', '[', '{']);
    let start = |glob: &String| Path::new(glob).iter().take_while(is_literal).collect::<PathBuf>();
    let (mut unvisited, mut found): (Vec<_>, _) =
        (globs.iter().map(start).collect(), BTreeMap::new());
    while let Some(path) = unvisited.pop() {
        let Ok(metadata) = root.join(&path).symlink_metadata() else { continue };
        if metadata.is_dir() && !path.ends_with("node_modules") {
            let entries = fs::read_dir(root.join(&path)).into_iter().flatten().flatten();
            unvisited.extend(entries.map(|entry| path.join(entry.file_name())));
        } else if let Ok(time) = metadata.modified()
            && metadata.is_file()
            && matcher.matches(&path)
            // A folder of reports may hold other files too.
            && (path.extension() == Some("xml".as_ref()) || matcher.matches_exactly(&path.to_string_lossy()))
        {
            found.insert(path, time);
        }
    }
    found
}

/// Reads a file, up to the size limit of a report. The result is empty if there is no such regular file.
fn read(path: &Path) -> Vec<u8> {
    let mut bytes = Vec::new();
    if let Some(Ok(file)) = path.is_file().then(|| fs::File::open(path)) {
        let _ = file.take(MAX_REPORT_BYTES).read_to_end(&mut bytes);
    }
    bytes
}
