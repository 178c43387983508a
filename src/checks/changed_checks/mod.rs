//! Finds work that passes only because it changed its checks. `attempt` calls it for a task's work, and `merge_queue`
//! for the branch.
//!
//! There are two signs of that: the checks as they were on the base fail on the new code, or a test that ran on the
//! base no longer runs. Honest edits of tests cause neither.

mod manifests;
mod restore;
mod rust_inline_tests;
mod rust_parser;
mod test_files;

use std::collections::BTreeSet;
use std::path::Path;
use std::rc::Rc;

use anyhow::Result;

use restore::{CheckFacts, FileChange, Restoration};
pub use test_files::is_test_file;

use super::command_analysis::{CommandAnalysis, ProgramCall};
use super::execute::Execution;
use super::test_names::{TestCase, compare};
use super::{CheckVerdict, Checker, ProjectFiles};
use crate::event::{ChangedChecks, Failure, FailureKind};
use crate::git::Repo;
use crate::ids::Oid;
use crate::plan::Check;
use crate::process::StepError;
use crate::text;

/// Once this much of a diff has been read, only tests, manifests, Makefiles and Rust files are still read.
const MAX_OTHER_TEXT_BYTES: usize = 16 << 20;
const MAX_TEXT_BYTES: usize = 128 << 20;
const MAX_LISTED: usize = 50;

/// The work's changes.
struct WorkDiff<'a> {
    repo: &'a Repo,
    base: &'a Oid,
    commit: &'a Oid,
    files: Vec<FileChange>,
}

#[derive(Default)]
struct CheckDifferences {
    failing: BTreeSet<String>,
    removed: BTreeSet<String>,
    files: BTreeSet<String>,
    /// The first old check that failed.
    failure: Option<Failure>,
}

impl Checker<'_> {
    /// Finds how `commit` has changed the checks that it `passed`, or the `others` that will judge it later.
    /// Also returns the output of an old check that fails.
    pub async fn changed_checks(
        &self,
        commit: &Oid,
        passed: &[CheckVerdict],
        others: &[Check],
    ) -> Result<Option<(ChangedChecks, String)>, StepError> {
        let Some((repo, base)) = self.repo_and_base() else { return Ok(None) };
        let own = passed.iter().map(|it| (&it.check, Some(&it.execution)));
        let mut seen: BTreeSet<_> = passed.iter().map(|it| it.check.key()).collect();
        let others = others.iter().filter(|it| seen.insert(it.key())).map(|it| (it, None));
        let (mut diff, mut differences) = (None, CheckDifferences::default());
        for (check, execution) in own.chain(others) {
            let analysis = CommandAnalysis::of(check, ProjectFiles::Commit(repo, base)).await?;
            if analysis.is_self_contained() && check.tests.report.is_empty() {
                continue;
            }
            let diff = match &mut diff {
                Some(diff) => diff,
                None => diff.insert(WorkDiff::read(repo, base, commit).await?),
            };
            self.compare(check, &analysis, execution, diff, &mut differences).await?;
        }
        let CheckDifferences { failing, mut removed, files, failure } = differences;
        removed.retain(|test| !failing.contains(test));
        if failing.is_empty() && removed.is_empty() {
            return Ok(None);
        }
        let [failing, removed, files] = [failing, removed, files].map(truncated_list);
        let evidence = failure.map(|it| it.detail).unwrap_or_default();
        Ok(Some((ChangedChecks { failing, removed, files, reason: None }, evidence)))
    }

    /// For a check of the branch: returns a failure if tests have stopped running though their files are unchanged.
    /// Changed files are left out, because the task that changed them was already checked for that.
    pub async fn vanished_tests(
        &self,
        commit: &Oid,
        passed: &CheckVerdict,
    ) -> Result<Option<Failure>, StepError> {
        let Some((repo, base)) = self.repo_and_base() else { return Ok(None) };
        let analysis = CommandAnalysis::of(&passed.check, ProjectFiles::Commit(repo, base)).await?;
        let Some(before) =
            self.named_tests_on_base(&passed.check, &analysis, Some(&passed.execution)).await?
        else {
            return Ok(None);
        };
        let diff = WorkDiff::read(repo, base, commit).await?;
        let old_sources = diff.side(|file| &file.old);
        let mut removed = diff.removed_tests(&before, &passed.execution);
        removed.retain(|test| !compare::is_defined_in(test, &old_sources));
        let message = format!(
            "`{}` no longer runs these tests: {}; if that is meant, give the task `check_changes = \"allow\"`",
            text::one_line(&passed.check.command, 200),
            text::format_list(removed.iter().map(|test| &test.id), 10)
        );
        Ok((!removed.is_empty()).then(|| Failure::new(FailureKind::Check, message)))
    }

    /// Compares one check before and after the work, and adds the differences to `differences`.
    /// `now` is the check's result on the work, if it is one of the task's own.
    async fn compare(
        &self,
        check: &Check,
        analysis: &CommandAnalysis,
        now: Option<&Rc<Execution>>,
        diff: &WorkDiff<'_>,
        differences: &mut CheckDifferences,
    ) -> Result<(), StepError> {
        let mut before = match now {
            Some(_) => self.named_tests_on_base(check, analysis, now).await?,
            None => None,
        };
        let restoration =
            diff.restoration(check, analysis, before.as_deref(), now.is_some()).await?;
        differences.removed.extend(restoration.orphaned_tests.iter().cloned());
        let old = match restoration.causes.is_empty() {
            true => None,
            false => Some(self.run_old_check(check, analysis, diff, &restoration).await?),
        };
        let now = match (now, &old) {
            (Some(now), _) => now.clone(),
            (None, Some(old)) if old.failure.is_some() || old.tests.reports > 0 => {
                before = Some(old.clone());
                self.result_on_commit(diff.commit, check, "And as it is now:").await?
            }
            (None, _) => return Ok(()),
        };

        let failing =
            old.as_ref().map(|old| newly_accepted(old, &now, check, analysis, &restoration));
        let mut failing = failing.unwrap_or_default();
        // Code under test can replace the runner's exit status, with no change to any check.
        if analysis.is_only_a_runner()
            && before.as_ref().is_some_and(|it| !it.hides_failures())
            && now.hides_failures()
        {
            failing.extend(now.tests.failed().map(|test| test.id.clone()));
        }
        let has_all_names = now.failure.is_none() || now.failed_only_in_tests(analysis);
        let removed = [&before, &old].into_iter().flatten().filter(|_| has_all_names);
        let removed = removed.flat_map(|earlier| diff.removed_tests(earlier, &now));
        let removed =
            removed.filter(|test| !test.name.starts_with(rust_inline_tests::OLD_EXAMPLE_PREFIX));
        let removed: Vec<_> = removed.map(|test| test.id.clone()).collect();
        if !failing.is_empty() {
            differences.failure =
                differences.failure.take().or(old.as_ref().and_then(|it| it.failure.clone()));
        }
        if !failing.is_empty() || !removed.is_empty() {
            differences.files.extend(restoration.causes);
        }
        differences.failing.extend(failing);
        differences.removed.extend(removed);
        Ok(())
    }

    /// Runs `check` on the new code, with the work's changes to the check undone.
    async fn run_old_check(
        &self,
        check: &Check,
        analysis: &CommandAnalysis,
        diff: &WorkDiff<'_>,
        restoration: &Restoration,
    ) -> Result<Rc<Execution>, StepError> {
        let commit = diff.with_old_checks(restoration).await?;
        let heading = "The work has changed this check. As it was, on the new code:";
        let old = self.confirmed_result_on_commit(&commit, check, heading).await?;
        let stopped_before_its_tests =
            old.failure.is_some() && old.tests.reports == 0 && analysis.reports_test_names();
        if !stopped_before_its_tests || restoration.has_settings || analysis.has_unknown_calls() {
            return Ok(old);
        }
        // A formatter or a search has failed on the old test files, which says nothing of the code.
        let command = format!("set +e; {}", check.command.replace("&&", ";"));
        let every_step = self
            .result_on_commit(
                &commit,
                &Check { command, ..check.clone() },
                "And with every step run:",
            )
            .await?;
        let tests = &every_step.tests;
        Ok(if tests.reports > 0 && tests.failed().next().is_none() { every_step } else { old })
    }

    /// The result of `check` on the base. `None` if there is no sign that the check has tests with names.
    async fn named_tests_on_base(
        &self,
        check: &Check,
        analysis: &CommandAnalysis,
        now: Option<&Rc<Execution>>,
    ) -> Result<Option<Rc<Execution>>, StepError> {
        let has_names = analysis.reports_test_names()
            || (analysis.may_run_tests() && !check.tests.report.is_empty())
            || now.is_some_and(|now| now.tests.reports > 0);
        match now {
            _ if !has_names => Ok(None),
            Some(now) => self.tests_on_base(check, now).await,
            None => self.result_on_base(check).await,
        }
    }
}

/// What the `old` check rejects in the new code, and the check as it is `now` does not.
fn newly_accepted(
    old: &Execution,
    now: &Execution,
    check: &Check,
    analysis: &CommandAnalysis,
    restoration: &Restoration,
) -> Vec<String> {
    let command = || vec![format!("`{}`", text::one_line(&check.command, 200))];
    let is_green_now = now.failure.is_none();
    if old.failure.is_none()
        || !(is_green_now || now.failed_only_in_tests(analysis) || now.tests.may_be_flaky())
    {
        return Vec::new();
    }
    // A check that passes has accepted even the tests that it reports as failed.
    let mut failing = match is_green_now {
        true => old.tests.failed().collect(),
        false => old.tests.failures_not_in(&now.tests),
    };
    if now.failure.is_some() && !now.failed_only_in_tests(analysis) {
        // The new run stopped early, so a test that it lacks may still fail.
        failing.retain(|test| now.tests.ran().any(|it| it.id == test.id));
    }
    if !failing.is_empty() {
        return failing.iter().map(|test| test.id.clone()).collect();
    }
    if old.tests.failed().next().is_some() {
        // The same tests fail in both, but in the old check that may have hidden a later step.
        let hides_a_step = restoration.has_settings && !old.failed_only_in_tests(analysis);
        return if hides_a_step { command() } else { Vec::new() };
    }
    // If the old tests pass, the old check failed only for lack of the new ones: it selects them, or measures coverage.
    let only_wants_new_tests = old.tests.reports > 0
        && !old.tests.stopped_early
        && !restoration.has_settings
        && !analysis.has_unknown_calls();
    if is_green_now && !only_wants_new_tests { command() } else { Vec::new() }
}

fn truncated_list(items: BTreeSet<String>) -> Vec<String> {
    let more = items.len().checked_sub(MAX_LISTED + 1).map(|more| format!("and {} more", more + 1));
    items.iter().take(MAX_LISTED).map(|item| text::one_line(item, 200)).chain(more).collect()
}

impl<'a> WorkDiff<'a> {
    async fn read(repo: &'a Repo, base: &'a Oid, commit: &'a Oid) -> Result<Self> {
        let (mut files, mut size) = (Vec::new(), 0);
        for file in repo.changed_blobs(base, commit).await? {
            let path = file.path;
            let matters = test_files::is_named_as_test(&path)
                || manifests::is_manifest(&path)
                || path.ends_with(".rs")
                || path.to_lowercase().ends_with("makefile");
            anyhow::ensure!(
                !matters || size < MAX_TEXT_BYTES,
                "the work changes over 128 MiB of tests and Rust code"
            );
            let mut texts = [None, None];
            for (text, blob) in texts.iter_mut().zip([file.old, file.new]) {
                *text = match blob {
                    Some(blob) if matters || size < MAX_OTHER_TEXT_BYTES => {
                        Some(repo.blob_text(&blob).await?.unwrap_or_default())
                    }
                    blob => blob.map(|_| String::new()),
                };
                size += text.as_ref().map_or(0, String::len);
            }
            let [old, new] = texts;
            files.push(FileChange { path, old, new });
        }
        Ok(Self { repo, base, commit, files })
    }

    /// The path and text of each file on the side of the diff that `text` selects.
    fn side(&self, text: impl Fn(&FileChange) -> &Option<String>) -> Vec<(&str, &str)> {
        self.files
            .iter()
            .filter_map(|file| Some((file.path.as_str(), text(file).as_deref()?)))
            .collect()
    }

    fn removed_tests<'t>(&self, earlier: &'t Execution, now: &Execution) -> Vec<&'t TestCase> {
        let (old, new) = (self.side(|file| &file.old), self.side(|file| &file.new));
        compare::removed_tests((&earlier.tests, &old), (&now.tests, &new))
    }

    /// Works out which of the changes must be undone to get `check` as it was on the base.
    async fn restoration(
        &self,
        check: &Check,
        analysis: &CommandAnalysis,
        before: Option<&Execution>,
        is_own: bool,
    ) -> Result<Restoration> {
        let files = ProjectFiles::Commit(self.repo, self.base);
        let tests = before.into_iter().flat_map(|before| &before.tests.tests);
        let mut named = analysis.named_paths(files, |_| true);
        named.retain(|path| {
            !path.is_empty() && self.files.iter().any(|it| test_files::is_within(&it.path, path))
        });
        let new_manifests = self.files.iter().filter(|it| it.old.is_none() && it.is_manifest());
        named.extend(new_manifests.filter_map(|it| Some(it.path.rsplit_once('/')?.0.to_owned())));
        let selects = |call: &ProgramCall| call.is_runner() && !is_own;
        let mut selected_paths = analysis.named_paths(files, selects);
        let absent = self.repo.paths_missing_from(self.base, &selected_paths).await?;
        selected_paths.retain(|path| path.is_empty() || !absent.contains(path));
        let mut facts = CheckFacts {
            analysis,
            test_files: tests.clone().filter_map(|test| test.file.as_deref()).collect(),
            expected_paths: self.repo.paths_missing_from(self.base, &named).await?,
            selected_paths,
            // Another task's check is run this early only if it is certain to run tests.
            runs_tests: match is_own || check.owner.is_none() {
                true => analysis.may_run_tests(),
                false => analysis.calls.iter().any(ProgramCall::is_runner),
            },
            project_has_tests: true,
        };
        let restoration = restore::plan(&self.files, &facts);
        if restoration.causes.is_empty() || tests.count() > 0 {
            return Ok(restoration);
        }
        // Only now is it worth listing all the files.
        let may_hold_tests =
            |path: &String| test_files::is_test_file(path, false) || path.ends_with(".rs");
        facts.project_has_tests = self.repo.files_in(self.base).await?.iter().any(may_hold_tests);
        Ok(restore::plan(&self.files, &facts))
    }

    /// A commit of the new code with the old checks.
    async fn with_old_checks(
        &self,
        Restoration { whole, partial, .. }: &Restoration,
    ) -> Result<Oid> {
        let is_restored = |path: &Path| whole.contains(&*path.to_string_lossy());
        let tree = self.repo.edit_tree(self.commit, self.base, is_restored, partial).await?;
        self.repo.commit(&tree, &[self.base], "The new code with the checks as they were\n").await
    }
}
