//! Builds the inputs of an attempt and of a landing from the scheduler's state. It does no I/O.
//! `jobs` and `workers` call it when they start one.

use std::collections::HashSet;
use std::sync::Arc;

use crate::attempt::{Assignment, Handoff};
use crate::event::{ReplayStep, SeatPurpose};
use crate::ids::{Oid, TaskId};
use crate::merge_queue::{BranchMove, CandidateBranch, MergeCandidate, ReplayBatch, ReplayCommit};
use crate::plan::{SpendLimit, Task};
use crate::schedule::{Rebase, Schedule, TaskEntry, TaskPhase};

const MAX_NEIGHBOURS: usize = 10;
const MAX_REPLAY_BATCH: usize = 64;

/// The assignment of `ask --wake`: the task's agent answers `question`, and changes nothing.
pub fn build_question(schedule: &Schedule, task: &TaskId, question: &str) -> Assignment {
    let mut assignment = build_assignment(schedule, task, SeatPurpose::Consult);
    assignment.question = Some(question.into());
    assignment.run_budget = SpendLimit::default();
    // Work that has landed is read from the branch.
    if schedule.entry(task).is_some_and(|entry| entry.phase() == TaskPhase::Done) {
        assignment.progress = assignment.progress.without_work();
    }
    assignment
}

/// All that an attempt needs to know about its task and the run.
pub fn build_assignment(schedule: &Schedule, task: &TaskId, duty: SeatPurpose) -> Assignment {
    let entry = schedule.entry(task).expect("the scheduler starts only its own tasks");
    let plan = schedule.plan();
    let origin = schedule.origin().expect("the run has started");
    let handoff = |need: &TaskEntry| Handoff {
        from: need.task.id.clone(),
        artifacts: if need.task.for_each.is_some() {
            Vec::new()
        } else {
            need.task.spec.outputs.clone()
        },
        receipt: need.progress.receipt.clone(),
    };
    let is_neighbour = |other: &&TaskEntry| {
        other.task.public_id() != entry.task.public_id() && !other.task.has_parts()
    };
    let merge_checks =
        plan.merge.checks(plan.merge.verify.iter().chain(&plan.merge.r#final).flatten());
    let agent = match duty {
        SeatPurpose::Consult => entry.progress.agent.as_ref(),
        _ => entry.seated_agent(),
    };
    let choice = agent.map(|agent| schedule.task_choice(entry, agent, duty)).unwrap_or_default();
    Assignment {
        run: origin.run.clone(),
        task: entry.task.clone(),
        duty,
        branch: schedule.branch_of(entry.task.public_id()).unwrap_or_default(),
        starts_from: schedule.starting_branches(entry),
        base: None,
        untouched_base: schedule.working_base().cloned(),
        guarded: Vec::new(),
        sharers: if plan.workspace.shared {
            possible_neighbours(schedule, task)
        } else {
            Vec::new()
        },
        signals: (entry.task.gates.wait_for.iter())
            .filter_map(|name| Some((name.clone(), schedule.signal_body(name)?.into())))
            .collect(),
        chat: schedule.recent_chat().to_vec(),
        question: None,
        goal: plan.goal.clone(),
        vars: if duty == SeatPurpose::List { plan.vars.clone() } else { Default::default() },
        workspace: plan.workspace.clone(),
        reruns: plan.merge.reruns,
        is_recurring: plan.recurring,
        check_states: schedule.check_states(&entry.task),
        guarded_checks: merge_checks
            .into_iter()
            .chain(schedule.guarded_checks().cloned())
            .collect(),
        model: choice.model.map(str::to_owned),
        effort: choice.effort.map(str::to_owned),
        run_budget: plan.budget.spend,
        cost_gap: agent.and_then(|agent| schedule.cost_gap(agent, choice.model)),
        progress: entry.progress.clone(),
        handoffs: entry
            .task
            .spec
            .needs
            .iter()
            .flat_map(|need| schedule.parts_or_self(need))
            .map(handoff)
            .collect(),
        neighbours: schedule
            .working_and_ready()
            .filter(is_neighbour)
            .take(MAX_NEIGHBOURS)
            .map(|other| other.task.clone())
            .collect(),
    }
}

/// All that the merge queue needs to know about a task.
pub fn build_candidate(schedule: &Schedule, entry: &TaskEntry) -> MergeCandidate {
    let held = if schedule.plan().deliver.per_task {
        schedule.ancestors(entry, |_| false)
    } else {
        Vec::new()
    };
    let inherited = held
        .into_iter()
        .filter(|need| need.task.for_each.is_none())
        .flat_map(|need| need.task.checks_for(need.progress.may_have_changes()));
    let (task, rebase) = (&entry.task.id, schedule.rebase());
    MergeCandidate {
        task: entry.task.clone(),
        progress: entry.progress.clone(),
        branch: CandidateBranch {
            name: schedule.branch_of(task).unwrap_or_default(),
            landing: schedule.landing_branch(Some(task)).unwrap_or_default(),
            starts_from: schedule.starting_branches(entry),
            is_named: entry.delivery.branch.is_some(),
            is_closed: entry.delivery.is_closed,
        },
        inherited_checks: inherited.collect(),
        is_in_rebase: rebase.is_some(),
        replaces: rebase.and_then(|rebase| rebase.commit_in_repair(entry)).cloned(),
    }
}

/// The next commits of `rebase`, as far as they are of one branch.
pub fn build_replay_batch(schedule: &Schedule, rebase: &Rebase) -> ReplayBatch {
    let steps = rebase.remaining_steps();
    let owner = steps.first().and_then(|step| step.owner.as_ref());
    let with_author = |step: &ReplayStep| {
        let author = step.task.as_ref().and_then(|task| schedule.entry(task));
        let in_charge = author.or(owner.and_then(|task| schedule.entry(task)));
        let unfinished = in_charge.filter(|entry| entry.phase() != TaskPhase::Done);
        ReplayCommit {
            original: step.commit.clone(),
            author: author.map(|entry| build_candidate(schedule, entry)),
            unfinished_task: unfinished.map(|entry| entry.task.id.clone()),
        }
    };
    let of_branch = steps.iter().take(MAX_REPLAY_BATCH).take_while(|it| it.owner.as_ref() == owner);
    ReplayBatch {
        owner: owner
            .and_then(|it| schedule.entry_or_removed(it))
            .map(|it| build_candidate(schedule, it)),
        commits: of_branch.map(with_author).collect(),
    }
}

/// A move for each staging branch of `rebase`. A task's branch with none has nothing that the new base lacks, and stays
/// where it is.
pub fn build_branch_moves(schedule: &Schedule, rebase: &Rebase) -> Vec<BranchMove> {
    let to_move = |(owner, tip): (Option<&TaskId>, &Oid)| {
        let old = rebase.plan.branches.iter().find(|it| it.owner.as_ref() == owner);
        Some(BranchMove {
            owner: owner.cloned(),
            name: old.map(|it| it.name.clone()).or_else(|| schedule.branch_of(owner?))?,
            old_tip: old.map(|it| it.old_tip.clone()),
            new_tip: tip.clone(),
        })
    };
    rebase.staged_tips().filter_map(to_move).collect()
}

/// The tasks that can be at work while this one is: all that are not done, and do not wait for it.
fn possible_neighbours(schedule: &Schedule, task: &TaskId) -> Vec<Arc<Task>> {
    let mut later = HashSet::from([task]);
    let others = schedule
        .entries()
        .filter(|entry| entry.phase() != TaskPhase::Done && entry.is_visible())
        .filter(|entry| {
            let waits = entry.task.spec.needs.iter().any(|need| {
                later.contains(need)
                    || schedule.parts_or_self(need).any(|it| later.contains(&it.task.id))
            });
            later.extend(waits.then_some(&entry.task.id));
            !later.contains(&entry.task.id) && entry.parts.is_none()
        });
    others.map(|entry| entry.task.clone()).collect()
}
