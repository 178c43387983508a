//! Finds the commits of a run that someone has picked onto the new base and edited there, so that only their trailers
//! tell. `rebase_plan` calls it. It does no I/O.

use crate::git::BranchCommit;

/// Sets `is_upstream` for each of the `own` commits that has a copy among the `upstream` ones.
///
/// A wrong match loses work, and a missed one costs at most a repair. So a copy must have the same task and spec, since
/// another person's run may have the same name. If the task has several commits, it must have the subject too.
pub(super) fn mark_picked(
    own: &[BranchCommit],
    mut upstream: Vec<BranchCommit>,
    is_upstream: &mut [bool],
) {
    // Each copy stands for one commit, and those whose change is known to be there have the first claim.
    let mut positions: Vec<_> = (0..own.len()).filter(|&it| own[it].landing.is_some()).collect();
    positions.sort_by_key(|&position| !is_upstream[position]);
    for position in positions {
        let BranchCommit { landing, subject, .. } = &own[position];
        let is_only_commit = || own.iter().filter(|it| it.landing == *landing).count() == 1;
        // A forge adds the number of the pull request to the subject.
        let is_copy = |it: &BranchCommit| {
            it.landing == *landing && (it.subject.starts_with(subject) || is_only_commit())
        };
        if let Some(copy) = upstream.iter().position(is_copy) {
            upstream.swap_remove(copy);
            is_upstream[position] = true;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::git::LandingTrailers;
    use crate::ids::{Oid, TaskId};

    /// Commits of one task, each given as its spec and its subject.
    fn commits(all: &[(&str, &str)]) -> Vec<BranchCommit> {
        let commit = |&(spec, subject): &(&str, &str)| BranchCommit {
            commit: Oid::new("0"),
            subject: subject.into(),
            landing: Some(LandingTrailers { task: TaskId::new("a"), spec: spec.into() }),
        };
        all.iter().map(commit).collect()
    }

    fn picked(own: &[(&str, &str)], upstream: &[(&str, &str)], known: &[bool]) -> Vec<bool> {
        let mut is_upstream = known.to_vec();
        mark_picked(&commits(own), commits(upstream), &mut is_upstream);
        is_upstream
    }

    #[test]
    fn a_copy_stands_only_for_the_commit_that_it_was_made_from() {
        let (first, more) = (("1", "Add it"), ("1", "Mend it"));
        assert_eq!(picked(&[first], &[("1", "Reworded")], &[false]), [true]);
        assert_eq!(picked(&[first], &[("2", "Add it")], &[false]), [false]);
        assert_eq!(picked(&[first, more], &[("1", "Mend it (#7)")], &[false; 2]), [false, true]);
        assert_eq!(picked(&[first, more], &[("1", "Reworded")], &[false; 2]), [false; 2]);
        assert_eq!(picked(&[more, more], &[more], &[false, true]), [false, true]);
    }
}
