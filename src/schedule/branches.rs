//! Says which branch a task lands on and which it starts from, and follows what becomes of a task's own branch.
//! The `dispatcher` and `report` ask it, and `apply` and `graph` keep it current.

use std::collections::HashSet;

use petgraph::graph::NodeIndex;

use super::task_entry::OnTaskState;
use super::{Schedule, TaskEntry};
use crate::event::{GitOrigin, TaskEvent};
use crate::ids::{Oid, TaskId, without_remote};

impl Schedule {
    /// `None` in a shared folder.
    pub fn git_origin(&self) -> Option<&GitOrigin> {
        self.origin.as_ref()?.git.as_ref()
    }

    /// The commit that all work builds on. During a rebase, that is the new base already.
    pub fn working_base(&self) -> Option<&Oid> {
        self.rebase.as_ref().map(|it| &it.plan.onto).or(self.git_origin().map(|git| &git.base))
    }

    /// The branch that a task's work is for. `None` in a shared folder.
    pub fn branch_of(&self, task: &TaskId) -> Option<String> {
        let (run, git) = (&self.origin.as_ref()?.run, self.git_origin()?);
        if !self.plan.deliver.per_task {
            return Some(git.branch.clone());
        }
        let named = self.entry_or_removed(task).and_then(|it| it.delivery.branch.clone());
        Some(named.unwrap_or_else(|| run.task_branch(task)))
    }

    /// The branch that a task lands on, or with `None` the run's own. During a rebase, that is a staging branch.
    pub fn landing_branch(&self, task: Option<&TaskId>) -> Option<String> {
        match task {
            _ if self.rebase.is_some() => {
                let owner = task.filter(|_| self.plan.deliver.per_task);
                Some(self.origin.as_ref()?.run.staging_branch(owner))
            }
            Some(task) => self.branch_of(task),
            None => Some(self.git_origin()?.branch.clone()),
        }
    }

    /// The branches that a task's work starts from, merged. Empty in a shared folder.
    pub fn starting_branches(&self, entry: &TaskEntry) -> Vec<String> {
        let entry = self.entry(entry.task.public_id()).unwrap_or(entry);
        let run_branch = self.landing_branch(None);
        if !self.plan.deliver.per_task {
            return Vec::from_iter(run_branch);
        }
        let needs = self.ancestors(entry, |need| self.has_own_branch(need));
        let built_on = [entry].into_iter().chain(needs.iter().copied());
        let built_on = built_on.filter(|it| self.has_own_branch(it));
        let built_on: Vec<_> =
            built_on.filter_map(|it| self.landing_branch(Some(&it.task.id))).collect();
        // The run's branch moves with each round, and must not bring today's base into an older pull request.
        let lacks_merged_need =
            !self.has_own_branch(entry) && needs.iter().any(|need| need.delivery.is_closed);
        let keeps_its_base = self.plan.recurring && !built_on.is_empty() && !lacks_merged_need;
        run_branch.filter(|_| !keeps_its_base).into_iter().chain(built_on).collect()
    }

    /// The branch that a pull request for the task should target: that of the last task that it is stacked on, or else
    /// the one that the run started from. Empty if there is none.
    pub fn target_branch(&self, entry: &TaskEntry) -> String {
        let is_stacked_on =
            |need: &TaskEntry| self.plan.deliver.per_task && self.has_own_branch(need);
        let needs = self.ancestors(entry, is_stacked_on).into_iter().filter(|it| is_stacked_on(it));
        let nearest = needs.max_by_key(|need| self.nodes[&need.task.id]);
        nearest
            .and_then(|need| self.branch_of(&need.task.id))
            .unwrap_or_else(|| self.git_origin().map_or("", GitOrigin::target_branch).into())
    }

    /// The tasks whose own branch exists or is about to, each with that branch.
    pub fn task_branches(&self) -> impl Iterator<Item = (&TaskEntry, String)> {
        let has_branch = |entry: &&TaskEntry| {
            self.plan.deliver.per_task && entry.task.parent_race().is_none() && entry.owns_branch()
        };
        let entries = self.entries_including_removed().filter(has_branch);
        entries.filter_map(|entry| Some((entry, self.branch_of(&entry.task.id)?)))
    }

    /// Whether `branch`, which may be a remote's, is one that holds the run's work. As a base, such a branch would make
    /// that work look merged.
    pub fn has_work_on(&self, branch: &str) -> bool {
        let branch = without_remote(branch);
        let is_run_branch = self.git_origin().is_some_and(|git| git.branch == branch);
        (is_run_branch && !self.plan.deliver.per_task)
            || self.task_branches().any(|(_, name)| name == branch)
    }

    /// Those of [`Self::task_branches`] that `[deliver] branch` has named.
    pub fn named_branches(&self) -> Vec<String> {
        // A rebase has taken the commits off the tasks that it has yet to replay.
        let rebased = self.rebase.iter().flat_map(|it| &it.plan.branches).flat_map(|it| &it.owner);
        let rebased = rebased.filter_map(|task| self.entry_or_removed(task));
        let entries = self.task_branches().map(|(entry, _)| entry).chain(rebased);
        entries.filter_map(|entry| entry.delivery.branch.clone()).collect()
    }

    /// All tasks that a task builds on. The search does not go past a task for which `stops_at` is true.
    pub fn ancestors<'a>(
        &'a self,
        entry: &'a TaskEntry,
        stops_at: impl Fn(&TaskEntry) -> bool,
    ) -> Vec<&'a TaskEntry> {
        let mut found = Vec::new();
        let mut seen = HashSet::new();
        let mut unvisited = vec![entry];
        while let Some(entry) = unvisited.pop() {
            let needs = entry.task.spec.needs.iter().chain(entry.parts.iter().flatten());
            for need in needs.filter(|need| seen.insert(*need)).filter_map(|need| self.entry(need))
            {
                found.push(need);
                unvisited.extend((!stops_at(need)).then_some(need));
            }
        }
        found
    }

    /// Notes the base of a task's own branch if `event` makes that branch. Call it before the event changes the task.
    pub(super) fn note_branch_base(&mut self, node: NodeIndex, event: &TaskEvent) {
        let is_first_commit = matches!(event, TaskEvent::TaskLanded { commit: Some(_), .. })
            && self.graph[node].progress.commits.is_empty();
        // A rebase may yet be given up, so it notes the base when it ends.
        if is_first_commit && self.plan.deliver.per_task && self.rebase.is_none() {
            self.graph[node].delivery.base = self.working_base().cloned();
        }
    }

    fn has_own_branch(&self, entry: &TaskEntry) -> bool {
        !entry.progress.commits.is_empty()
            || self.rebase.as_ref().is_some_and(|rebase| rebase.has_staged(&entry.task.id))
    }
}

impl TaskEntry {
    /// Whether work of the task is on its own branch, or may be because it was about to land.
    pub fn owns_branch(&self) -> bool {
        !self.progress.commits.is_empty()
            || (self.progress.is_checked()
                && self.progress.may_have_changes()
                && !self.delivery.is_closed)
    }

    /// Whether the task has landed a commit that people may have seen.
    pub(super) fn is_delivered(&self) -> bool {
        !self.progress.commits.is_empty() || self.delivery.is_closed
    }

    /// Applies what an event says about the task's delivery.
    pub(super) fn update_delivery(&mut self, event: &TaskEvent) {
        let delivery = &mut self.delivery;
        match event {
            TaskEvent::BranchPushed { commit } => delivery.pushed = Some(commit.clone()),
            TaskEvent::DeliveryFinished { failure: None } => delivery.has_run_on_task = true,
            TaskEvent::TaskLanded { commit: Some(_), .. } => delivery.is_closed = false,
            TaskEvent::BranchClosed { .. } => self.close_branch(),
            TaskEvent::FeedbackReceived { ids } => {
                delivery.feedback_ids.extend(ids.iter().cloned());
                delivery.feedback_rounds += 1;
            }
            _ => {}
        }
    }

    pub(super) fn close_branch(&mut self) {
        (self.delivery.is_closed, self.delivery.pushed) = (true, None);
        self.on_task = OnTaskState::NotDue;
    }
}
