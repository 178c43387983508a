//! Audits the diff of a task's work: write scope, outputs, conflict markers, secrets and files that cannot be
//! committed. `verify` calls it before the checks. It applies to every agent, even one that never asks the broker.

use std::path::Path;

use super::{Attempt, AttemptError, GitBase, reply};
use crate::event::{Failure, FailureKind};
use crate::git::{RefusedPath, SecretLeak};
use crate::ids::Oid;
use crate::plan::{ChangesPolicy, WriteScope};
use crate::text;

/// All that the audit's rules need to know, gathered in advance so that the rules do no I/O.
struct AuditFacts<'a> {
    changes: ChangesPolicy,
    files: &'a [String],
    scope: &'a WriteScope,
    /// Files with new conflict markers.
    with_markers: &'a [String],
    /// Conflicted files that the author left unchanged. They are listed apart, as not all conflicts have markers.
    untouched_conflicts: &'a [String],
    /// Outputs that do not exist.
    missing: &'a [String],
    /// Outputs that exist on disk but not in the commit.
    uncommitted: &'a [String],
    /// Outputs that are not in the commit because `copy` or `setup` made them.
    provisioned: &'a [String],
    /// The files that the snapshot refused to include.
    refused: &'a [RefusedPath],
    leaks: &'a [SecretLeak],
    /// Whether a turn that changed nothing still has a result: a reply, a check, or a command that succeeded.
    has_other_evidence: bool,
}

impl Attempt<'_> {
    /// Audits the changed `files`. `commit` holds the work, and is `None` in a shared folder.
    pub(super) async fn audit(
        &self,
        commit: Option<&Oid>,
        files: &[String],
    ) -> Result<(), AttemptError> {
        let (task, progress) = (self.task, &self.progress);
        let ((missing, uncommitted), (with_markers, left_as_merged)) =
            tokio::try_join!(self.missing_outputs(commit), self.unresolved_conflicts(commit))?;
        let (provisioned, uncommitted): (Vec<_>, _) = uncommitted.into_iter().partition(|path| {
            self.has_checkout && self.seat.workspace.worktree().has_provisioned(path.as_ref())
        });
        let (refused, leaks) = match self.git_base.as_ref().zip(commit) {
            Some((GitBase { repo, base }, commit)) => (
                repo.refused_paths_in(commit).await?,
                repo.find_leaks(
                    base,
                    commit,
                    self.context.log.secrets(),
                    &task.gates.allow_secrets,
                )
                .await?,
            ),
            None => Default::default(),
        };
        let is_error = !task.is_command() && reply::is_only_an_error(&progress.reply);
        let facts = AuditFacts {
            changes: match task.spec.changes {
                // Its earlier work has landed already.
                ChangesPolicy::Required if progress.has_landed => ChangesPolicy::Optional,
                changes => changes,
            },
            files,
            scope: &self.scope,
            with_markers: &with_markers,
            untouched_conflicts: if left_as_merged { &progress.conflicts } else { &[] },
            missing: &missing,
            uncommitted: &uncommitted,
            provisioned: &provisioned,
            refused: &refused,
            leaks: &leaks,
            // An error in place of a reply is no result, whatever passes on the untouched base.
            has_other_evidence: !is_error
                && (task.is_command()
                    || !progress.replies().is_empty()
                    || !task.spec.verify.is_empty()),
        };
        match find_problems(&facts) {
            None => Ok(()),
            // In a shared folder there is no earlier version to put back.
            Some(failure)
                if commit.is_none()
                    && files.iter().any(|path| self.scope.violation(path).is_some()) =>
            {
                Err(AttemptError::Fatal(failure))
            }
            Some(failure) => Err(AttemptError::Finding(failure)),
        }
    }

    /// The outputs that do not exist, and those that exist only outside `commit`.
    pub(super) async fn missing_outputs(
        &self,
        commit: Option<&Oid>,
    ) -> anyhow::Result<(Vec<String>, Vec<String>)> {
        let (on_disk, missing): (Vec<_>, _) =
            self.task.spec.outputs.iter().cloned().partition(|path| self.is_on_disk(path));
        match self.git_base.as_ref().zip(commit) {
            Some((git_base, commit)) => {
                Ok((missing, git_base.repo.paths_missing_from(commit, &on_disk).await?))
            }
            None => Ok((missing, Vec::new())),
        }
    }

    /// The files with conflict markers, and whether the author left a conflicted merge as it was.
    async fn unresolved_conflicts(
        &self,
        commit: Option<&Oid>,
    ) -> anyhow::Result<(Vec<String>, bool)> {
        let Some((GitBase { repo, base }, commit)) = self.git_base.as_ref().zip(commit) else {
            return Ok((Vec::new(), false));
        };
        let progress = &self.progress;
        let mut with_markers = repo.files_with_new_markers(base, commit).await?;
        // An output may hold markers on purpose, as a test's input does.
        with_markers.retain(|path| {
            progress.conflicts.contains(path) || !self.task.spec.outputs.contains(path)
        });
        let Some(merge) = &progress.conflicted_merge else { return Ok((with_markers, false)) };
        let mut with_separators = repo.files_with_stray_separators(merge, commit).await?;
        with_separators
            .retain(|path| progress.conflicts.contains(path) && !with_markers.contains(path));
        with_markers.extend(with_separators);
        Ok((
            with_markers,
            !reply::says_resolved(&progress.replies())
                && repo.changed_files(merge, commit).await?.is_empty(),
        ))
    }
}

/// Reports all problems in one failure, so that one more attempt can fix them all.
fn find_problems(facts: &AuditFacts) -> Option<Failure> {
    let files_with_objection = |objection: fn(&str) -> bool| -> Vec<String> {
        facts
            .files
            .iter()
            .filter(|path| facts.scope.violation(path).is_some_and(objection))
            .cloned()
            .collect()
    };
    let protected = files_with_objection(|objection| objection == WriteScope::PROTECTED);
    let outside = files_with_objection(|objection| objection != WriteScope::PROTECTED);
    let forbidden = if facts.changes == ChangesPolicy::None { facts.files } else { &[] };
    let unresolved = if facts.with_markers.is_empty() { facts.untouched_conflicts } else { &[] };
    let (mut large, mut dependencies, mut copies) = (Vec::new(), Vec::new(), Vec::new());
    let (mut secrets, mut submodules, mut links) = (Vec::new(), Vec::new(), Vec::new());
    for refused in facts.refused {
        let paths = match refused {
            RefusedPath::TooLarge(_) => &mut large,
            RefusedPath::Dependencies(_) => &mut dependencies,
            RefusedPath::ProjectCopy(_) => &mut copies,
            RefusedPath::Provisioned(_) => &mut secrets,
            RefusedPath::Submodule(_) => &mut submodules,
            RefusedPath::WorktreeLink(_) => &mut links,
        };
        paths.push(refused.path().to_owned());
    }
    // An output that was refused is reported once, with the reason for the refusal.
    let mut uncommitted = facts.uncommitted.to_vec();
    uncommitted.retain(|output| {
        !facts
            .refused
            .iter()
            .map(|it| Path::new(it.path()))
            .any(|refused| refused.starts_with(output) || Path::new(output).starts_with(refused))
    });
    let leaks: Vec<_> = facts.leaks.iter().map(SecretLeak::to_string).collect();
    let listed = [
        (
            "secrets are never committed, so read them from the environment or use an obvious \
             placeholder, unless the plan should name these files in `allow_secrets`",
            &leaks[..],
        ),
        ("it changed protected files", &protected),
        ("it changed files outside the task's `writes`", &outside),
        ("it changed files, though the task has `changes = \"none\"`", forbidden),
        ("conflict markers remain in", facts.with_markers),
        ("it left the merge conflict unresolved in", unresolved),
        ("outputs are missing", facts.missing),
        (
            "outputs are not in the commit, being empty folders or behind a link, or holding \
             only ignored files, which `outputs` must name one by one",
            &uncommitted,
        ),
        (
            "outputs were made by `copy` or `setup`, whose files are never committed",
            facts.provisioned,
        ),
        (
            "files over 100 MiB cannot be pushed, so delete them, ignore them or track them \
             with Git LFS, unless the plan should name them in `outputs`",
            &large,
        ),
        (
            "installed dependencies are not committed, so add them to `.gitignore` or delete \
             them, unless the plan should name exactly these paths in `outputs`",
            &dependencies,
        ),
        (
            "changes in a nested worktree or clone of the project do not land, so make them \
             in the task's own files and delete that folder",
            &copies,
        ),
        (
            "files of `copy` and `setup` are never committed, even under another name, so undo \
             the move or copy to",
            &secrets,
        ),
        (
            "a task cannot add or move a submodule, and can remove one only together with its \
             entry, so undo that; `.gitmodules` would list a path with no submodule",
            &submodules,
        ),
        (
            "links point into a temporary worktree by an absolute path, so make them relative",
            &links,
        ),
    ];
    let listed = listed.iter().filter(|(_, paths)| !paths.is_empty());
    let mut problems: Vec<_> = listed
        .map(|(problem, paths)| format!("{problem}: {}", text::format_list(*paths, 10)))
        .collect();

    let changed_nothing = facts.files.is_empty() && facts.refused.is_empty();
    if changed_nothing && facts.changes == ChangesPolicy::Required {
        problems.insert(0, "it made no changes, and the task requires some".into());
    } else if changed_nothing && !facts.has_other_evidence {
        problems.insert(0, "it made no changes and gave no reply".into());
    }
    let is_conflict = !facts.with_markers.is_empty() || !unresolved.is_empty();
    let kind = if is_conflict { FailureKind::Merge } else { FailureKind::Check };
    (!problems.is_empty()).then(|| Failure::new(kind, problems.join("; ")))
}
