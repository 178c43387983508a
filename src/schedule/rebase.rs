//! Follows a rebase, and decides its next step. `apply` feeds it, and `next_command` asks it.
//!
//! The run's commits are replayed in order on staging branches. One that does not fit goes back to its author, and the
//! replay goes on when that repair has landed. Meanwhile no other task starts or lands. The real branches move last.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use petgraph::graph::NodeIndex;
use serde::{Deserialize, Serialize};

use super::task_entry::OnTaskState;
use super::task_phase::PhaseState;
use super::{FinalCheck, Schedule, TaskEntry, TaskPhase};
use crate::event::{CommitCopy, Failure, RebasePlan, ReplayStep, TaskEvent};
use crate::ids::{Oid, TaskId};
use crate::progress::{LandingHistory, TaskProgress};

/// A rebase that has begun, and has neither finished nor been abandoned.
#[derive(Serialize, Deserialize)]
pub struct Rebase {
    pub plan: Arc<RebasePlan>,
    /// How many of the plan's steps have been replayed, or handed to their author.
    pub replayed: usize,
    /// Why it cannot go on, until the run is resumed.
    pub failure: Option<Failure>,
    /// The tips of the staging branches.
    run_tip: Oid,
    task_tips: BTreeMap<TaskId, Oid>,
    /// How each task with commits stood when the rebase began.
    before: BTreeMap<TaskId, TaskProgress>,
    /// The tasks that were done, and that the rebase has reopened.
    reopened: BTreeSet<TaskId>,
}

/// What a rebase needs next, when no job is running.
pub(super) enum RebaseStep {
    Replay,
    CheckTips,
    MoveBranches,
    /// It cannot go on until a person acts.
    Stuck,
}

impl Rebase {
    pub fn remaining_steps(&self) -> &[ReplayStep] {
        self.plan.steps.get(self.replayed..).unwrap_or_default()
    }

    /// The tip of the staging branch for a task's own branch, or with `None` for the run's.
    pub fn staged_tip(&self, owner: Option<&TaskId>) -> Option<&Oid> {
        owner.map_or(Some(&self.run_tip), |task| self.task_tips.get(task))
    }

    /// Each staging branch, given as its owner, with its tip.
    pub fn staged_tips(&self) -> impl Iterator<Item = (Option<&TaskId>, &Oid)> {
        let of_tasks = self.task_tips.iter().map(|(task, tip)| (Some(task), tip));
        [(None, &self.run_tip)].into_iter().chain(of_tasks)
    }

    /// The commit that a task is fitting to the new base, if it is.
    pub fn commit_in_repair(&self, entry: &TaskEntry) -> Option<&Oid> {
        let step = self.plan.steps.get(self.replayed.checked_sub(1)?)?;
        (entry.progress.landing == LandingHistory::Rebasing).then_some(&step.commit)
    }

    pub(super) fn has_staged(&self, task: &TaskId) -> bool {
        self.task_tips.contains_key(task)
    }

    fn set_tip(&mut self, owner: Option<&TaskId>, tip: &Oid) {
        match owner {
            Some(task) => _ = self.task_tips.insert(task.clone(), tip.clone()),
            None => self.run_tip = tip.clone(),
        }
    }
}

impl Schedule {
    pub fn rebase(&self) -> Option<&Rebase> {
        self.rebase.as_ref()
    }

    /// Keeps this owner from starting or landing any task that a rebase has not reopened, also after the rebase.
    pub fn restrict_to_rebase(&mut self) {
        self.is_rebase_only = true;
    }

    /// The tasks that the rebase has reopened, and that are not done again.
    pub fn open_repairs(&self) -> impl Iterator<Item = &TaskEntry> {
        let reopened = self.rebase.iter().flat_map(|rebase| &rebase.reopened);
        reopened.filter_map(|task| self.entry(task)).filter(|it| it.phase() != TaskPhase::Done)
    }

    pub(super) fn is_held_by_rebase(&self, entry: &TaskEntry) -> bool {
        match &self.rebase {
            Some(rebase) => !rebase.reopened.contains(entry.task.public_id()),
            None => self.is_rebase_only,
        }
    }

    /// Whether the task is the only one at work. It needs no locks then, and a task that is held up may have them.
    pub(super) fn is_in_rebase_repair(&self, entry: &TaskEntry) -> bool {
        self.rebase.is_some() && !self.is_held_by_rebase(entry)
    }

    pub(super) fn next_rebase_step(&self) -> Option<RebaseStep> {
        let rebase = self.rebase.as_ref()?;
        // `[merge] final` is for whole work, so it cannot judge the rebase of a run that has tasks left.
        let is_whole = || {
            let mut tasks = self.entries().filter(|entry| self.is_in_this_round(entry));
            tasks.all(|it| {
                !it.is_visible() || matches!(it.phase(), TaskPhase::Done | TaskPhase::Dropped)
            })
        };
        Some(match &self.final_check {
            _ if rebase.failure.is_some() || self.open_repairs().next().is_some() => {
                RebaseStep::Stuck
            }
            _ if !rebase.remaining_steps().is_empty() => RebaseStep::Replay,
            FinalCheck::Due if self.plan.merge.r#final.is_none() || is_whole() => {
                RebaseStep::CheckTips
            }
            FinalCheck::Due | FinalCheck::Finished { failure: None, .. } => {
                RebaseStep::MoveBranches
            }
            _ => RebaseStep::Stuck,
        })
    }

    pub(super) fn start_rebase(&mut self, plan: &Arc<RebasePlan>) {
        let is_per_task = self.plan.deliver.per_task;
        let owners: BTreeSet<_> = plan.branches.iter().flat_map(|it| &it.owner).collect();
        let mut before = BTreeMap::new();
        for entry in self.graph.node_weights_mut().chain(self.removed.values_mut()) {
            if !entry.progress.commits.is_empty()
                && (!is_per_task || owners.contains(&entry.task.id))
            {
                before.insert(entry.task.id.clone(), entry.progress.clone());
                entry.progress.start_rebase(entry.phase() == TaskPhase::Done);
                entry.join_round();
            }
        }
        self.final_check = FinalCheck::Due;
        self.rebase = Some(Rebase {
            plan: plan.clone(),
            replayed: 0,
            failure: None,
            run_tip: plan.onto.clone(),
            task_tips: BTreeMap::new(),
            before,
            reopened: BTreeSet::new(),
        });
    }

    pub(super) fn add_copies(&mut self, copies: &[Option<CommitCopy>]) {
        let Some(mut rebase) = self.rebase.take() else { return };
        let plan = rebase.plan.clone();
        for (step, copy) in plan.steps.iter().skip(rebase.replayed).zip(copies) {
            let Some(copy) = copy else { continue };
            rebase.set_tip(step.owner.as_ref(), &copy.commit);
            let task = step.task.as_ref().filter(|task| rebase.before.contains_key(*task));
            if let Some(entry) = task.and_then(|task| self.entry_or_removed_mut(task)) {
                entry.progress.add_copy(copy, entry.phase() == TaskPhase::Done);
            }
        }
        rebase.replayed += copies.len();
        self.rebase = Some(rebase);
    }

    /// Notes what a task's event means for the rebase. Call it before the event changes the task.
    pub(super) fn update_rebase(&mut self, node: NodeIndex, event: &TaskEvent) {
        let (Some(rebase), entry) = (&mut self.rebase, &self.graph[node]) else { return };
        let task = &entry.task.id;
        match event {
            TaskEvent::TaskLanded { commit: Some(commit), .. } => {
                rebase.set_tip(self.plan.deliver.per_task.then_some(task), commit)
            }
            TaskEvent::ReplayReturned { .. }
            | TaskEvent::TaskBlamed { .. }
            | TaskEvent::TaskEscalated(_)
            | TaskEvent::TaskFailed { .. }
                if entry.phase() == TaskPhase::Done =>
            {
                rebase.replayed += usize::from(matches!(event, TaskEvent::ReplayReturned { .. }));
                rebase.before.entry(task.clone()).or_insert_with(|| entry.progress.clone());
                rebase.reopened.insert(task.clone());
            }
            _ => {}
        }
    }

    pub(super) fn finish_rebase(&mut self) {
        let Some(Rebase { plan, before, task_tips, .. }) = self.rebase.take() else { return };
        if let Some(git) = self.origin.as_mut().and_then(|origin| origin.git.as_mut()) {
            (git.base, git.source_commit) = (plan.onto.clone(), plan.onto.clone());
            git.source_branch.clone_from(&plan.source_branch);
        }
        let (is_per_task, has_hook) =
            (self.plan.deliver.per_task, !self.plan.deliver.on_task.is_empty());
        for (task, before) in before {
            let Some(entry) = self.entry_or_removed_mut(&task) else { continue };
            if entry.progress.commits == before.commits {
                continue;
            }
            entry.delivery.base = is_per_task.then(|| plan.onto.clone());
            if is_per_task && !task_tips.contains_key(&task) {
                entry.close_branch();
            } else if has_hook && !entry.progress.commits.is_empty() {
                entry.on_task = OnTaskState::Due;
            }
            self.delivered = None;
        }
        self.rebuild();
    }

    pub(super) fn abandon_rebase(&mut self, seq: u64) {
        let Some(Rebase { before, reopened, .. }) = self.rebase.take() else { return };
        let clock = self.clock();
        for (task, before) in before {
            let Some(entry) = self.entry_or_removed_mut(&task) else { continue };
            let is_reopened = reopened.contains(&task);
            entry.progress.undo_rebase(before, is_reopened || entry.landed_at().is_some());
            if is_reopened {
                entry.mark_landed((seq, 0));
                entry.enter(PhaseState::Done, clock);
            }
        }
        self.final_check = FinalCheck::Due;
        self.rebuild();
    }
}
