//! Builds the inputs of an attempt and of a landing from the scheduler's state. It does no I/O.
//! `jobs` and `workers` call it when they start one.

use std::collections::HashSet;
use std::sync::Arc;

use crate::attempt::{Assignment, Handoff};
use crate::event::SeatPurpose;
use crate::ids::TaskId;
use crate::merge_queue::MergeCandidate;
use crate::plan::{SpendLimit, Task};
use crate::schedule::{Schedule, TaskEntry, TaskPhase};

const MAX_NEIGHBOURS: usize = 10;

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
    let mut starts_from = Vec::from_iter(origin.git.as_ref().map(|git| git.branch.clone()));
    if plan.deliver.per_task {
        let has_branch = |entry: &TaskEntry| !entry.progress.commits.is_empty();
        let built_on = [entry]
            .into_iter()
            .chain(ancestors(schedule, entry, has_branch))
            .filter(|entry| has_branch(entry));
        starts_from.extend(built_on.map(|entry| origin.run.task_branch(entry.task.public_id())));
    }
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
        starts_from,
        base: None,
        untouched_base: origin.git.as_ref().map(|git| git.base.clone()),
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
        ancestors(schedule, entry, |_| false)
    } else {
        Vec::new()
    };
    let inherited = held
        .into_iter()
        .filter(|need| need.task.for_each.is_none())
        .flat_map(|need| need.task.checks());
    MergeCandidate {
        task: entry.task.clone(),
        progress: entry.progress.clone(),
        inherited_checks: inherited.collect(),
    }
}

/// All tasks that a task builds on. The search does not go past a task for which `stops_at` is true.
fn ancestors<'a>(
    schedule: &'a Schedule,
    entry: &'a TaskEntry,
    stops_at: impl Fn(&TaskEntry) -> bool,
) -> Vec<&'a TaskEntry> {
    let mut found = Vec::new();
    let mut seen = HashSet::new();
    let mut unvisited = vec![entry];
    while let Some(entry) = unvisited.pop() {
        let needs = entry.task.spec.needs.iter().chain(entry.parts.iter().flatten());
        for need in needs.filter(|need| seen.insert(*need)).filter_map(|need| schedule.entry(need))
        {
            found.push(need);
            unvisited.extend((!stops_at(need)).then_some(need));
        }
    }
    found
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
