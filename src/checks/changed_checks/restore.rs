//! Works out which of a diff's changes are changes to a check, and how to undo just those. The parent module applies
//! the result and runs the check on it. Does no I/O.

use std::collections::BTreeSet;

use super::test_files::{self, is_within};
use super::{manifests, rust_inline_tests};
use crate::checks::command_analysis::known_tools::base_name;
use crate::checks::command_analysis::makefile::{self, Makefile};
use crate::checks::command_analysis::{CommandAnalysis, is_check_like_name};
use crate::config::Globs;

/// A changed file. `old` or `new` is `None` if that side lacks the file, and empty if its text was not read.
pub struct FileChange {
    pub path: String,
    pub old: Option<String>,
    pub new: Option<String>,
}

impl FileChange {
    pub fn is_manifest(&self) -> bool {
        manifests::is_manifest(&self.path)
    }
}

/// What is known of one check, as it was on the base.
pub struct CheckFacts<'a> {
    pub analysis: &'a CommandAnalysis,
    /// The files that its runner found tests in.
    pub test_files: BTreeSet<&'a str>,
    /// The paths that the check names, and the folders of new packages, that do not exist on the base.
    /// New files there are kept, as they were never part of the check.
    pub expected_paths: Vec<String>,
    /// If this is not empty, only the test files under these paths belong to the check.
    pub selected_paths: Vec<String>,
    /// Whether test files count as a part of it.
    pub runs_tests: bool,
    pub project_has_tests: bool,
}

/// The edits that undo the work's changes to one check.
#[derive(Default)]
pub struct Restoration {
    /// The files that are reset to the base, or deleted if they are new.
    pub whole: BTreeSet<String>,
    /// The files that are restored in part, each with its resulting text.
    pub partial: Vec<(String, String)>,
    /// The files whose change calls for a second run. With none, nothing needs to be restored.
    pub causes: BTreeSet<String>,
    /// Whether a script or a setting is among them, and not only tests.
    pub has_settings: bool,
    /// The tests that have changed, and cannot run as they were.
    pub orphaned_tests: Vec<String>,
}

pub fn plan(changes: &[FileChange], facts: &CheckFacts) -> Restoration {
    let analysis = facts.analysis;
    let runs_tests = facts.runs_tests;
    let linter_files =
        Globs::new(&analysis.tools().flat_map(|tool| tool.files).collect::<Vec<_>>());
    let is_expected = |path: &str| facts.expected_paths.iter().any(|it| is_within(path, it));
    let has_same_packages =
        !changes.iter().any(|it| it.is_manifest() && (it.old.is_none() || it.new.is_none()));
    let scope = manifests::RestoreScope {
        has_tests: runs_tests && facts.project_has_tests,
        has_same_packages,
    };
    // The check may call it in a way that we cannot follow, as in `for script in checks/*.sh`.
    let may_be_called = |path: &str| {
        runs_tests
            && analysis.has_unknown_calls()
            && path.ends_with(".sh")
            && is_check_like_name(path)
    };

    let (mut plan, mut rust_sources) = (Restoration::default(), Vec::new());
    for FileChange { path, old, new } in changes {
        let [old_text, new_text] = [old, new].map(|text| text.as_deref().unwrap_or_default());
        if old.is_none() && is_expected(path) {
            continue;
        }
        let is_setting = analysis.check_scripts.contains(path)
            || (old.is_some() && may_be_called(path))
            || changes_make_targets(path, old.as_deref(), new_text, analysis)
            || linter_files.matches_exactly(base_name(path))
            || (runs_tests && facts.project_has_tests && test_files::is_runner_configuration(path));
        let is_test = test_files::is_test_file(path, old.is_none())
            || facts.test_files.iter().any(|it| path.ends_with(it));
        if is_setting {
            plan.whole.insert(path.clone());
            plan.add_setting(path);
        } else if manifests::is_manifest(path) {
            let is_python = path.ends_with("pyproject.toml") || path.ends_with(".cfg");
            let restored = manifests::restore(path, old_text, new_text, analysis, scope);
            if let Some(text) = restored.filter(|_| new.is_some() || is_python) {
                plan.partial.push((path.clone(), text));
                plan.add_setting(path);
            }
        } else if runs_tests && is_test {
            let is_selected = facts.selected_paths.is_empty()
                || !test_files::is_named_as_test(path)
                || facts.selected_paths.iter().any(|it| is_within(path, it));
            let matters = old.is_some() || test_files::may_affect_other_tests(path, new_text);
            plan.whole.insert(path.clone());
            plan.causes
                .extend((is_selected && matters && facts.project_has_tests).then(|| path.clone()));
        }
        // Under `src`, a file of tests that has moved is no longer built when it is put back.
        let has_moved = path.contains("src/") && (old.is_none() || new.is_none());
        if runs_tests && path.ends_with(".rs") && (!is_test || has_moved) {
            rust_sources.push(rust_inline_tests::RustSource { path, old: old_text, new: new_text });
        }
    }
    let rust_inline_tests::RestoredRustTests { changed, mut texts, orphaned } =
        rust_inline_tests::restore(&rust_sources);
    texts.retain(|(path, _)| !plan.whole.contains(path));
    plan.causes.extend(changed.into_iter().filter(|path| !plan.whole.contains(path)));
    plan.partial.extend(texts);
    plan.orphaned_tests = orphaned;
    plan
}

impl Restoration {
    fn add_setting(&mut self, path: &str) {
        self.causes.insert(path.into());
        self.has_settings = true;
    }
}

fn changes_make_targets(
    path: &str,
    old: Option<&str>,
    new: &str,
    analysis: &CommandAnalysis,
) -> bool {
    let folder = |path: &str| path.len() - base_name(path).len();
    match (old, analysis.makefiles.get(path)) {
        (Some(old), Some(uses)) => {
            let [old, new] = [old, new].map(Makefile::parse);
            uses.iter().any(|targets| !old.has_same_checks(&new, targets))
        }
        // Make prefers some names to others.
        (None, _) if makefile::FILE_NAMES.contains(&base_name(path)) => {
            analysis.makefiles.keys().any(|used| used[..folder(used)] == path[..folder(path)])
        }
        _ => false,
    }
}
