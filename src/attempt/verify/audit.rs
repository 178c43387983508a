//! Audits the diff of a task's work: write scope, outputs, conflict markers, secrets and files that cannot be
//! committed. `stages` calls it before the checks. It applies to every agent, even one that never asks the broker.

use std::collections::BTreeMap;
use std::path::Path;

use crate::attempt::outcome::AttemptError;
use crate::attempt::reply;
use crate::attempt::state::{Attempt, GitBase};
use crate::attempt::worktree_setup::is_on_disk;
use crate::event::{Failure, FailureKind};
use crate::git::{RefusedPath, SecretLeak};
use crate::ids::Oid;
use crate::plan::{ChangesPolicy, WriteScope};
use crate::text;

/// What can be wrong with a path, in the order in which problems are reported.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum PathProblem {
    Secret,
    Protected,
    OutsideWrites,
    ChangeForbidden,
    ConflictMarkers,
    /// The author left a conflicted file unchanged. Not every conflict has markers.
    UntouchedConflict,
    MissingOutput,
    /// The output exists on disk, but not in the commit.
    UncommittedOutput,
    ProvisionedOutput,
    TooLarge,
    Dependencies,
    ProjectCopy,
    ProvisionedFile,
    Submodule,
    WorktreeLink,
}

/// The problems that the audit has found, each with its paths.
#[derive(Default)]
struct AuditFindings(BTreeMap<PathProblem, Vec<String>>);

/// Audits the changed `files`. `commit` holds the work, and is `None` in a shared folder.
pub async fn audit(
    attempt: &Attempt<'_>,
    commit: Option<&Oid>,
    files: &[String],
) -> Result<(), AttemptError> {
    let (task, progress) = (attempt.task, &attempt.progress);
    let changes = match task.spec.changes {
        // Its earlier work has landed already.
        ChangesPolicy::Required if progress.has_landed() => ChangesPolicy::Optional,
        changes => changes,
    };
    let mut findings = AuditFindings::default();
    findings.add_scope_problems(files, &attempt.assignment.work_scope(), changes);
    let is_out_of_scope =
        findings.has(PathProblem::Protected) || findings.has(PathProblem::OutsideWrites);
    let (on_disk, missing): (Vec<_>, Vec<_>) =
        task.spec.outputs.iter().cloned().partition(|path| is_on_disk(attempt, path));
    findings.add(PathProblem::MissingOutput, missing);

    let mut changed_nothing = files.is_empty();
    if let Some((git_base @ GitBase { repo, base }, commit)) = attempt.git_base.as_ref().zip(commit)
    {
        let (uncommitted, (conflict, conflicted)) = tokio::try_join!(
            repo.paths_missing_from(commit, &on_disk),
            unresolved_conflicts(attempt, git_base, commit)
        )?;
        findings.add(conflict, conflicted);
        let (provisioned, uncommitted): (Vec<_>, _) = uncommitted.into_iter().partition(|path| {
            attempt.has_checkout && attempt.seat.workspace.worktree().has_provisioned(path.as_ref())
        });
        findings.add(PathProblem::ProvisionedOutput, provisioned);
        let refused = repo.refused_paths_in(commit).await?;
        changed_nothing &= refused.is_empty();
        findings.add_uncommitted(&refused, uncommitted);
        let secrets = attempt.context.log.secrets();
        let leaks = repo.find_leaks(base, commit, secrets, &task.gates.allow_secrets).await?;
        findings.add(PathProblem::Secret, leaks.iter().map(SecretLeak::to_string));
    }

    let has_other_result =
        task.is_command() || !progress.replies().is_empty() || !task.spec.verify.is_empty();
    let lack_of_work = match changes {
        _ if !changed_nothing => None,
        ChangesPolicy::Required => Some("it made no changes, and the task requires some"),
        _ => (!has_other_result).then_some("it made no changes and gave no reply"),
    };
    match findings.into_failure(lack_of_work) {
        None => Ok(()),
        // In a shared folder there is no earlier version to put back.
        Some(failure) if commit.is_none() && is_out_of_scope => Err(AttemptError::Fatal(failure)),
        Some(failure) => Err(AttemptError::Finding(failure)),
    }
}

/// The files with conflict markers. If there are none, the files of a conflicted merge that the author left as it was.
async fn unresolved_conflicts(
    attempt: &Attempt<'_>,
    GitBase { repo, base }: &GitBase,
    commit: &Oid,
) -> anyhow::Result<(PathProblem, Vec<String>)> {
    let progress = &attempt.progress;
    let conflicts = &progress.conflicts.files;
    let mut with_markers = repo.files_with_new_markers(base, commit).await?;
    // An output may hold markers on purpose, as a test's input does.
    with_markers
        .retain(|path| conflicts.contains(path) || !attempt.task.spec.outputs.contains(path));
    if let Some(merge) = &progress.conflicts.merge {
        let mut with_separators = repo.files_with_stray_separators(merge, commit).await?;
        with_separators.retain(|path| conflicts.contains(path) && !with_markers.contains(path));
        with_markers.extend(with_separators);
        if with_markers.is_empty()
            && !reply::says_resolved(&progress.replies())
            && repo.changed_files(merge, commit).await?.is_empty()
        {
            return Ok((PathProblem::UntouchedConflict, conflicts.clone()));
        }
    }
    Ok((PathProblem::ConflictMarkers, with_markers))
}

impl AuditFindings {
    fn add(&mut self, problem: PathProblem, paths: impl IntoIterator<Item = String>) {
        for path in paths {
            self.0.entry(problem).or_default().push(path);
        }
    }

    fn has(&self, problem: PathProblem) -> bool {
        self.0.contains_key(&problem)
    }

    fn add_scope_problems(&mut self, files: &[String], scope: &WriteScope, changes: ChangesPolicy) {
        for path in files {
            match scope.violation(path) {
                Some(WriteScope::PROTECTED) => self.add(PathProblem::Protected, [path.clone()]),
                Some(_) => self.add(PathProblem::OutsideWrites, [path.clone()]),
                None => {}
            }
        }
        if changes == ChangesPolicy::None {
            self.add(PathProblem::ChangeForbidden, files.to_vec());
        }
    }

    /// Adds the paths that the snapshot refused to include, and the `outputs` that the commit lacks.
    fn add_uncommitted(&mut self, refused: &[RefusedPath], mut outputs: Vec<String>) {
        for path in refused {
            let problem = match path {
                RefusedPath::TooLarge(_) => PathProblem::TooLarge,
                RefusedPath::Dependencies(_) => PathProblem::Dependencies,
                RefusedPath::ProjectCopy(_) => PathProblem::ProjectCopy,
                RefusedPath::Provisioned(_) => PathProblem::ProvisionedFile,
                RefusedPath::Submodule(_) => PathProblem::Submodule,
                RefusedPath::WorktreeLink(_) => PathProblem::WorktreeLink,
            };
            self.add(problem, [path.path().to_owned()]);
            // An output that was refused is reported once, with the reason for the refusal.
            let path = Path::new(path.path());
            outputs
                .retain(|output| !path.starts_with(output) && !Path::new(output).starts_with(path));
        }
        self.add(PathProblem::UncommittedOutput, outputs);
    }

    /// Reports all problems in one failure, so that one more attempt can fix them all.
    fn into_failure(self, lack_of_work: Option<&str>) -> Option<Failure> {
        let is_conflict =
            self.has(PathProblem::ConflictMarkers) || self.has(PathProblem::UntouchedConflict);
        let kind = if is_conflict { FailureKind::Merge } else { FailureKind::Check };
        let listed = self.0.iter().map(|(problem, paths)| {
            format!("{}: {}", problem.description(), text::format_list(paths, 10))
        });
        let problems: Vec<_> = lack_of_work.map(str::to_owned).into_iter().chain(listed).collect();
        (!problems.is_empty()).then(|| Failure::new(kind, problems.join("; ")))
    }
}

impl PathProblem {
    /// What the author is told. The paths follow it.
    fn description(self) -> &'static str {
        match self {
            Self::Secret => {
                "secrets are never committed, so read them from the environment or use an obvious \
                 placeholder, unless the plan should name these files in `allow_secrets`"
            }
            Self::Protected => "it changed protected files",
            Self::OutsideWrites => "it changed files outside the task's `writes`",
            Self::ChangeForbidden => "it changed files, though the task has `changes = \"none\"`",
            Self::ConflictMarkers => "conflict markers remain in",
            Self::UntouchedConflict => "it left the merge conflict unresolved in",
            Self::MissingOutput => "outputs are missing",
            Self::UncommittedOutput => {
                "outputs are not in the commit, being empty folders or behind a link, or holding \
                 only ignored files, which `outputs` must name one by one"
            }
            Self::ProvisionedOutput => {
                "outputs were made by `copy` or `setup`, whose files are never committed"
            }
            Self::TooLarge => {
                "files over 100 MiB cannot be pushed, so delete them, ignore them or track them \
                 with Git LFS, unless the plan should name them in `outputs`"
            }
            Self::Dependencies => {
                "installed dependencies are not committed, so add them to `.gitignore` or delete \
                 them, unless the plan should name exactly these paths in `outputs`"
            }
            Self::ProjectCopy => {
                "changes in a nested worktree or clone of the project do not land, so make them \
                 in the task's own files and delete that folder"
            }
            Self::ProvisionedFile => {
                "files of `copy` and `setup` are never committed, even under another name, so undo \
                 the move or copy to"
            }
            Self::Submodule => {
                "a task cannot add or move a submodule, and can remove one only together with its \
                 entry, so undo that; `.gitmodules` would list a path with no submodule"
            }
            Self::WorktreeLink => {
                "links point into a temporary worktree by an absolute path, so make them relative"
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn problems_are_reported_in_a_fixed_order_and_a_refused_output_only_once() {
        let mut findings = AuditFindings::default();
        let refused = [RefusedPath::WorktreeLink("out/link".into())];
        findings.add_uncommitted(&refused, vec!["out".into()]);
        findings.add(PathProblem::ConflictMarkers, ["a".into()]);
        findings.add(PathProblem::MissingOutput, []);
        let failure = findings.into_failure(None).unwrap();
        assert_eq!(failure.kind, FailureKind::Merge);
        assert_eq!(
            failure.message,
            "conflict markers remain in: a; links point into a temporary worktree by an absolute \
             path, so make them relative: out/link"
        );
    }
}
