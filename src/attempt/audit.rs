//! Judges a diff. Pure, and it holds for every agent, whether or not that agent ever asked us.

use crate::config::WriteScope;
use crate::event::{Changes, Failure, FailureKind, text};

pub struct Facts<'a> {
    pub changes: Changes,
    pub files: &'a [String],
    pub scope: &'a WriteScope,
    /// Files with new conflict markers.
    pub marked: &'a [String],
    /// Conflicts that the author was given and did nothing about. Not all conflicts have markers.
    pub untouched_conflicts: &'a [String],
    /// Outputs that do not exist, and those that exist on disk but not in the commit.
    pub missing: &'a [String],
    pub ignored: &'a [String],
    /// A reply, a check or a command's success: something to show for a turn that changed nothing.
    pub has_other_evidence: bool,
}

/// Every problem at once, so that one more attempt can mend them all.
pub fn audit(facts: &Facts) -> Option<Failure> {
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
    let listed = [
        ("it changed protected files", &protected[..]),
        ("it changed files outside the task's `writes`", &outside),
        ("it changed files, though the task has `changes = \"none\"`", forbidden),
        ("conflict markers remain in", facts.marked),
        ("it left the merge conflict unresolved in", unresolved),
        ("outputs are missing", facts.missing),
        ("outputs are not in the commit, being ignored by git or empty folders", facts.ignored),
    ];
    let listed = listed.iter().filter(|(_, paths)| !paths.is_empty());
    let mut problems: Vec<_> =
        listed.map(|(problem, paths)| format!("{problem}: {}", text::list(*paths, 10))).collect();

    if facts.files.is_empty() && facts.changes == Changes::Required {
        problems.insert(0, "it made no changes, and the task requires some".into());
    } else if facts.files.is_empty() && !facts.has_other_evidence {
        problems.insert(0, "it made no changes and gave no reply".into());
    }
    let is_conflict = !facts.marked.is_empty() || !unresolved.is_empty();
    let kind = if is_conflict { FailureKind::Merge } else { FailureKind::Check };
    (!problems.is_empty()).then(|| Failure::new(kind, problems.join("; ")))
}
