//! Works out what a check runs from its text alone, for the rest of `checks`. `npm test`, `make test` and shell scripts
//! are followed down to the programs that they call. Nothing is run.

mod analyzer;
pub mod known_tools;
pub mod makefile;
mod project_files;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use known_tools::{KnownTool, TestRunner, ToolRole};
pub use project_files::ProjectFiles;

use crate::plan::Check;

const TASK_VARIABLE: &str = "ORCHESTRATE_TASK";

/// What one check's command calls, directly or through scripts.
#[derive(Default)]
pub struct CommandAnalysis {
    /// The calls, in the order of the text.
    pub calls: Vec<ProgramCall>,
    /// The scripts that judge the code, as against programs that are being judged.
    pub check_scripts: BTreeSet<String>,
    /// The names of the `package.json` scripts that it runs.
    pub package_scripts: BTreeSet<String>,
    /// Each Makefile that it uses, with the targets.
    pub makefiles: BTreeMap<String, BTreeSet<Vec<String>>>,
    /// The command, and every script and recipe that was followed.
    pub texts: Vec<String>,
}

/// One simple command that a check runs.
pub struct ProgramCall {
    /// The program and its arguments, without launchers such as `uv run`.
    pub words: Vec<String>,
    /// The folder that it runs in, from the project's root.
    pub dir: String,
    pub kind: CallKind,
}

#[derive(Debug, PartialEq)]
pub enum CallKind {
    /// A utility that runs none of the project's code, such as `grep` or `echo`.
    Passive,
    Tool(&'static KnownTool),
    /// A script whose calls follow this one.
    Followed,
    /// A script or program, by its path, that the project does not have.
    Absent(String),
    Unknown,
}

impl CommandAnalysis {
    pub async fn of(check: &Check, files: ProjectFiles<'_>) -> Result<Self> {
        analyzer::read(&check.command, check.dir.as_deref().unwrap_or_default(), files).await
    }

    pub fn tools(&self) -> impl Iterator<Item = &'static KnownTool> {
        self.calls.iter().filter_map(|call| match call.kind {
            CallKind::Tool(tool) => Some(tool),
            _ => None,
        })
    }

    pub fn runs(&self, runner: TestRunner) -> bool {
        self.tools().any(|tool| tool.role == ToolRole::TestRunner(runner))
    }

    /// Whether it calls a runner whose tests we can name.
    pub fn reports_test_names(&self) -> bool {
        self.tools().any(|tool| matches!(tool.role, ToolRole::TestRunner(_)))
    }

    pub fn has_unknown_calls(&self) -> bool {
        self.calls.iter().any(|call| matches!(call.kind, CallKind::Unknown | CallKind::Absent(_)))
    }

    pub fn may_run_tests(&self) -> bool {
        self.has_unknown_calls() || self.calls.iter().any(ProgramCall::is_runner)
    }

    /// Whether it starts a program that could use the network.
    pub fn runs_programs(&self) -> bool {
        self.calls.iter().any(|call| matches!(call.kind, CallKind::Tool(_) | CallKind::Unknown))
    }

    /// Whether all that judges the code is in the command itself, as with `grep -q word file`.
    pub fn is_self_contained(&self) -> bool {
        self.calls.iter().all(|call| call.kind == CallKind::Passive)
    }

    /// Whether its exit status is that of one test runner, which nothing in its text negates or ignores.
    pub fn is_only_a_runner(&self) -> bool {
        let calls: Vec<_> =
            self.calls.iter().filter(|call| call.kind != CallKind::Followed).collect();
        matches!(calls[..], [only] if only.is_runner())
            && self.makefiles.is_empty()
            && !self.texts.iter().any(|text| text.contains("! "))
    }

    /// Whether nothing that could fail comes after its tests. `reports` is the number of reports that they wrote.
    pub fn ends_with_its_tests(&self, reports: usize) -> bool {
        let only_prints =
            |call: &ProgramCall| ["tee", "cat", "tail", "echo"].contains(&&*call.words[0]);
        let matters = |call: &&ProgramCall| call.kind != CallKind::Followed && !only_prints(call);
        let calls: Vec<_> = self.calls.iter().filter(matters).collect();
        let runners = calls.iter().filter(|call| call.is_runner()).count();
        if runners == 0 {
            // Then what wrote the report is a program that we do not know, and must be the only one.
            return calls.iter().filter(|call| call.kind != CallKind::Passive).count() <= 1
                && self.texts[0]
                    .split(['\n', ';', '&'])
                    .filter(|it| !it.trim().is_empty())
                    .count()
                    == 1;
        }
        let is_loop = |word: &str| ["for", "while", "until", "xargs"].contains(&word);
        let has_loop = self.texts.iter().flat_map(|text| text.lines()).any(|line| {
            line.split([';', '|', '&']).filter_map(|it| it.split_whitespace().next()).any(is_loop)
        });
        !has_loop && reports >= runners && calls.iter().rev().take(runners).all(|it| it.is_runner())
    }

    /// The files and folders that its commands name, from the project's root.
    pub fn named_paths(
        &self,
        files: ProjectFiles,
        is_chosen: impl Fn(&ProgramCall) -> bool,
    ) -> Vec<String> {
        let paths = self.calls.iter().filter(|call| is_chosen(call)).flat_map(|call| {
            let words = call.words.iter().filter(|word| !word.starts_with('-'));
            // A test's name or a wildcard may follow a path.
            let start = |word: &'_ String| {
                let path = word.split([':', '*']).next().unwrap_or_default();
                files.locate(&call.dir, path.trim_end_matches("..."))
            };
            words
                .filter(|word| word.contains(['/', '.']) || word.contains("test"))
                .filter_map(start)
        });
        paths.collect()
    }

    /// Whether it may read `ORCHESTRATE_TASK`, and so may give another result for each task.
    pub async fn depends_on_task(&self, files: ProjectFiles<'_>) -> Result<bool> {
        if self.texts.iter().any(|text| text.contains(TASK_VARIABLE)) {
            return Ok(true);
        }
        let ProjectFiles::Commit(repo, commit) = files else { return Ok(false) };
        if !self.may_run_tests() {
            return Ok(false);
        }
        // A runner may load any source file. A script or a page counts only if something names it.
        let may_be_loaded = |path: &String| {
            let name = known_tools::base_name(path);
            let extension = name.rsplit_once('.').map_or("", |(_, extension)| extension);
            !["", "sh", "bash", "md", "rst", "txt", "toml", "yml", "yaml", "json"]
                .contains(&extension)
                || self.texts.iter().any(|text| text.contains(name))
        };
        Ok(repo.files_containing(commit, TASK_VARIABLE).await?.iter().any(may_be_loaded))
    }
}

impl ProgramCall {
    pub fn is_runner(&self) -> bool {
        matches!(self.kind, CallKind::Tool(tool) if tool.role != ToolRole::Linter)
    }
}

pub fn is_check_like_name(name: &str) -> bool {
    let starts = ["check", "test", "verif", "lint", "validat", "smoke", "accept", "runtest"];
    let is_sign = |word: &str| {
        ["ci", "e2e", "qa", "spec", "gate"].contains(&word)
            || (word != "checkout"
                && word != "checksum"
                && starts.iter().any(|it| word.starts_with(it)))
    };
    name.to_lowercase().split(|character: char| !character.is_alphanumeric()).any(is_sign)
}
