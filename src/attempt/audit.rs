//! Audits the diff of a task's work: write scope, outputs, conflict markers, secrets and files that cannot be
//! committed. `verify` calls it before the checks. It applies to every agent, even one that never asks the broker.

use std::path::Path;

use super::{Attempt, Footing, Miss, reply};
use crate::config::WriteScope;
use crate::event::{Changes, Failure, FailureKind, Oid, text};
use crate::git::{Leak, Refused};

/// All that the audit's rules need to know, gathered in advance so that the rules do no I/O.
struct Facts<'a> {
    changes: Changes,
    files: &'a [String],
    scope: &'a WriteScope,
    /// Files with new conflict markers.
    marked: &'a [String],
    /// Conflicted files that the author left unchanged. They are listed apart, as not all conflicts have markers.
    untouched_conflicts: &'a [String],
    /// Outputs that do not exist.
    missing: &'a [String],
    /// Outputs that exist on disk but not in the commit.
    uncommitted: &'a [String],
    /// Outputs that are not in the commit because `copy` or `setup` made them.
    provisioned: &'a [String],
    /// The files that the snapshot refused to include.
    refused: &'a [Refused],
    leaks: &'a [Leak],
    /// Whether a turn that changed nothing still has a result: a reply, a check, or a command that succeeded.
    has_other_evidence: bool,
}

impl Attempt<'_> {
    /// Audits the changed `files`. `commit` holds the work, and is `None` in a shared folder.
    pub(super) async fn audit(&self, commit: Option<&Oid>, files: &[String]) -> Result<(), Miss> {
        let (task, progress) = (self.task, &self.progress);
        let ((missing, uncommitted), (marked, left_as_merged)) =
            tokio::try_join!(self.missing_outputs(commit), self.unresolved_conflicts(commit))?;
        let (provisioned, uncommitted): (Vec<_>, _) = uncommitted.into_iter().partition(|path| {
            self.has_files && self.seat.workplace.worktree().has_provisioned(path.as_ref())
        });
        let (refused, leaks) = match self.footing.as_ref().zip(commit) {
            Some((Footing { repo, base }, commit)) => (
                repo.refused_in(commit).await?,
                repo.leaks(base, commit, self.here.log.secrets(), &task.allow_secrets).await?,
            ),
            None => Default::default(),
        };
        let is_error = !task.is_command() && reply::is_only_an_error(&progress.reply);
        let facts = Facts {
            changes: match task.changes {
                // Its earlier work has landed already.
                Changes::Required if progress.has_landed => Changes::Optional,
                changes => changes,
            },
            files,
            scope: &self.scope,
            marked: &marked,
            untouched_conflicts: if left_as_merged { &progress.conflicts } else { &[] },
            missing: &missing,
            uncommitted: &uncommitted,
            provisioned: &provisioned,
            refused: &refused,
            leaks: &leaks,
            // An error in place of a reply is no result, whatever passes on the untouched base.
            has_other_evidence: !is_error
                && (task.is_command() || !progress.replies().is_empty() || !task.verify.is_empty()),
        };
        match audit(&facts) {
            None => Ok(()),
            // In a shared folder there is no earlier version to put back.
            Some(failure)
                if commit.is_none()
                    && files.iter().any(|path| self.scope.objection(path).is_some()) =>
            {
                Err(Miss::Fatal(failure))
            }
            Some(failure) => Err(Miss::Finding(failure)),
        }
    }

    /// The outputs that do not exist, and those that exist only outside `commit`.
    pub(super) async fn missing_outputs(
        &self,
        commit: Option<&Oid>,
    ) -> anyhow::Result<(Vec<String>, Vec<String>)> {
        let (on_disk, missing): (Vec<_>, _) =
            self.task.outputs.iter().cloned().partition(|path| self.is_on_disk(path));
        match self.footing.as_ref().zip(commit) {
            Some((footing, commit)) => {
                Ok((missing, footing.repo.missing_from(commit, &on_disk).await?))
            }
            None => Ok((missing, Vec::new())),
        }
    }

    /// The files with conflict markers, and whether the author left a conflicted merge as it was.
    async fn unresolved_conflicts(
        &self,
        commit: Option<&Oid>,
    ) -> anyhow::Result<(Vec<String>, bool)> {
        let Some((Footing { repo, base }, commit)) = self.footing.as_ref().zip(commit) else {
            return Ok((Vec::new(), false));
        };
        let progress = &self.progress;
        let mut marked = repo.files_with_new_markers(base, commit).await?;
        // An output may hold markers on purpose, as a test's input does.
        marked
            .retain(|path| progress.conflicts.contains(path) || !self.task.outputs.contains(path));
        let Some(merge) = &progress.conflicted_merge else { return Ok((marked, false)) };
        let mut separated = repo.files_with_stray_separators(merge, commit).await?;
        separated.retain(|path| progress.conflicts.contains(path) && !marked.contains(path));
        marked.extend(separated);
        Ok((
            marked,
            !reply::says_resolved(&progress.replies())
                && repo.changed_files(merge, commit).await?.is_empty(),
        ))
    }
}

/// Reports all problems in one failure, so that one more attempt can fix them all.
fn audit(facts: &Facts) -> Option<Failure> {
    let objected = |objection: fn(&str) -> bool| -> Vec<String> {
        facts
            .files
            .iter()
            .filter(|path| facts.scope.objection(path).is_some_and(objection))
            .cloned()
            .collect()
    };
    let protected = objected(|objection| objection == WriteScope::PROTECTED);
    let outside = objected(|objection| objection != WriteScope::PROTECTED);
    let forbidden = if facts.changes == Changes::None { facts.files } else { &[] };
    let unresolved = if facts.marked.is_empty() { facts.untouched_conflicts } else { &[] };
    let (mut large, mut dependencies, mut copies) = (Vec::new(), Vec::new(), Vec::new());
    let (mut secrets, mut submodules, mut links) = (Vec::new(), Vec::new(), Vec::new());
    for refused in facts.refused {
        let paths = match refused {
            Refused::TooLarge(_) => &mut large,
            Refused::Dependencies(_) => &mut dependencies,
            Refused::ProjectCopy(_) => &mut copies,
            Refused::Provisioned(_) => &mut secrets,
            Refused::Submodule(_) => &mut submodules,
            Refused::WorktreeLink(_) => &mut links,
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
    let leaks: Vec<_> = facts.leaks.iter().map(Leak::to_string).collect();
    let listed = [
        (
            "secrets are never committed, so read them from the environment or use an obvious \
             placeholder, unless the plan should name these files in `allow_secrets`",
            &leaks[..],
        ),
        ("it changed protected files", &protected),
        ("it changed files outside the task's `writes`", &outside),
        ("it changed files, though the task has `changes = \"none\"`", forbidden),
        ("conflict markers remain in", facts.marked),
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
    let mut problems: Vec<_> =
        listed.map(|(problem, paths)| format!("{problem}: {}", text::list(*paths, 10))).collect();

    let is_idle = facts.files.is_empty() && facts.refused.is_empty();
    if is_idle && facts.changes == Changes::Required {
        problems.insert(0, "it made no changes, and the task requires some".into());
    } else if is_idle && !facts.has_other_evidence {
        problems.insert(0, "it made no changes and gave no reply".into());
    }
    let is_conflict = !facts.marked.is_empty() || !unresolved.is_empty();
    let kind = if is_conflict { FailureKind::Merge } else { FailureKind::Check };
    (!problems.is_empty()).then(|| Failure::new(kind, problems.join("; ")))
}
