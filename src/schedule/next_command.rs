//! Decides what a run does next: start a task, land a batch, run the final check, or end. The `dispatcher` calls
//! [`Schedule::next`] until it has no more commands.

use petgraph::graph::NodeIndex;

use super::priority::MAX_COMPARED_TASKS;
use super::{FinalCheck, OnTaskState, Schedule, TaskPhase};
use crate::event::{Event, HaltReason, RunEvent, RunStatus, SeatPurpose, TaskEvent};
use crate::ids::{AgentName, TaskId};
use crate::text;

/// Bounds how many good tasks wait while a red batch is bisected.
const MAX_LANDING_BATCH: usize = 64;
/// A group pauses when this many of its items in a row fail for the first time.
pub(super) const MAX_FAILURE_STREAK: u32 = 10;

/// What the scheduler tells the dispatcher to do.
#[derive(Debug)]
pub enum ScheduleCommand {
    Start {
        task: TaskId,
        agent: Option<AgentName>,
        duty: SeatPurpose,
    },
    Land {
        tasks: Vec<TaskId>,
    },
    /// Run the `on_task` hook.
    RunOnTaskHook {
        task: TaskId,
    },
    /// Run the final check.
    RunFinalCheck,
    /// Something follows from the state, and there is nothing to do but record it.
    Record(Event),
    /// Tasks are ready and nothing is running, yet none of their agents has a seat to give.
    AwaitAgents,
}

impl Schedule {
    /// The next command, or `None` until another event comes.
    ///
    /// `has_seat` says whether an agent has a free seat. Given `None`, it says whether there is a worktree for a job
    /// that needs no agent. `is_attached` means that a person can answer, so a run that only waits does not pause.
    pub fn next(
        &self,
        has_seat: impl Fn(Option<&AgentName>) -> bool,
        is_attached: bool,
    ) -> Option<ScheduleCommand> {
        if self.ending.is_some() {
            return None;
        }
        if let Some(event) = self
            .next_event_without_seat()
            .or_else(|| self.next_race_event())
            .or_else(|| self.next_returned_mail())
        {
            return Some(ScheduleCommand::Record(event));
        }
        let mut deliveries = self.queues.deliveries.iter().map(|&node| &self.graph[node]);
        let is_delivering = deliveries.clone().any(|entry| entry.on_task == OnTaskState::Running);
        let busy = !self.queues.working.is_empty()
            || !self.queues.landing.is_empty()
            || is_delivering
            || matches!(self.final_check, FinalCheck::Running);
        if let Some(halt) = &self.halt {
            return (!busy).then(|| self.next_while_halting(halt));
        }
        let spent = self.spent_budget();
        let start = || spent.is_none().then(|| self.next_start(has_seat)).flatten();
        let deliver = || {
            Some(ScheduleCommand::RunOnTaskHook {
                task: deliveries.next().filter(|_| !is_delivering)?.task.id.clone(),
            })
        };
        if let Some(command) = start().or_else(|| self.next_landing()).or_else(deliver) {
            return Some(command);
        }
        if busy {
            None
        } else if self.next_start(|_| true).is_some() {
            Some(spent.map_or(ScheduleCommand::AwaitAgents, |reason| {
                finish_with(RunStatus::Paused, reason)
            }))
        } else if is_attached && !self.queues.waiting.is_empty() {
            None
        } else if self.tip_is_unchecked() {
            Some(ScheduleCommand::RunFinalCheck)
        } else {
            Some(self.finish_run())
        }
    }

    fn next_event_without_seat(&self) -> Option<Event> {
        let &node = self.queues.seatless.first()?;
        let event =
            self.event_without_seat(node).unwrap_or(TaskEvent::TaskInterrupted { failure: None });
        Some(Event::task(&self.graph[node].task.id, event))
    }

    /// The command that starts the ready task with the highest priority, among those that can have a seat.
    fn next_start(&self, has_seat: impl Fn(Option<&AgentName>) -> bool) -> Option<ScheduleCommand> {
        let candidates = self.queues.ready.iter().filter_map(|(agents, queue)| {
            // The pool counts each refusal as demand for a seat, so it is asked only if a task is ready.
            queue.first()?;
            let free_agent = agents.iter().find(|agent| has_seat(Some(agent)));
            if free_agent.is_none() && !(agents.is_empty() && has_seat(None)) {
                return None;
            }
            let mut startable = queue.iter().filter(|&&(_, node)| self.needs_only_a_seat(node));
            let first = startable.next()?;
            // A likely conflict changes the order, and never leaves a seat idle.
            let mut top_ranked = [first].into_iter().chain(startable).take(MAX_COMPARED_TASKS);
            let non_overlapping = top_ranked.find(|&&(_, node)| !self.overlaps_unlanded_work(node));
            Some((non_overlapping.is_none(), *non_overlapping.unwrap_or(first), free_agent))
        });
        let (_, (_, node), free_agent) = candidates.min()?;
        let entry = &self.graph[node];
        if entry.should_race() {
            return Some(ScheduleCommand::Record(Event::task(
                &entry.task.id,
                TaskEvent::RaceStarted,
            )));
        }
        // The agent that has the task's session is chosen over the plan's order of preference.
        let author = entry
            .progress
            .session
            .as_ref()
            .map(|session| &session.agent)
            .filter(|_| entry.duty != SeatPurpose::Review);
        let author = author
            .filter(|author| self.agents_for(entry).contains(author) && has_seat(Some(author)));
        Some(ScheduleCommand::Start {
            task: entry.task.id.clone(),
            agent: author.or(free_agent).cloned(),
            duty: entry.duty,
        })
    }

    /// Whether a ready task lacks nothing but a seat.
    pub(super) fn needs_only_a_seat(&self, node: NodeIndex) -> bool {
        self.is_free_to_start(node) && !self.is_held_by_a_check(&self.graph[node])
    }

    /// Whether no repair, lock or paused group holds a ready task back.
    pub(super) fn is_free_to_start(&self, node: NodeIndex) -> bool {
        let entry = &self.graph[node];
        let is_locked = |lock: &String| {
            let holders = self
                .queues
                .locks
                .range((lock.clone(), NodeIndex::new(0))..=(lock.clone(), NodeIndex::end()));
            holders.into_iter().any(|&(_, holder)| holder != node)
        };
        let progress = &entry.progress;
        let needs_locks = !matches!(entry.duty, SeatPurpose::List | SeatPurpose::Plan);
        let obstacles = [
            progress.tries.is_repairing() && self.is_claimed_by_repair(&progress.conflicts.files),
            // The tip must not move once such a repair has started.
            progress.tries.must_repair_alone() && !self.queues.landing.is_empty(),
            needs_locks && entry.task.gates.locks.iter().any(is_locked),
            entry
                .task
                .parent_group()
                .is_some_and(|group| self.paused_groups().any(|paused| paused == group)),
        ];
        !obstacles.contains(&true)
    }

    fn paused_groups(&self) -> impl Iterator<Item = &TaskId> {
        self.failure_streaks
            .iter()
            .filter(|(_, streak)| **streak >= MAX_FAILURE_STREAK)
            .map(|(group, _)| group)
    }

    fn next_landing(&self) -> Option<ScheduleCommand> {
        if !self.queues.landing.is_empty() || matches!(self.final_check, FinalCheck::Running) {
            return None;
        }
        let may_land = |node: &&NodeIndex| {
            let receipt = self.graph[**node].progress.receipt.as_ref();
            self.queues.resolving.contains(node)
                || !receipt.is_some_and(|receipt| self.is_claimed_by_repair(&receipt.files))
        };
        let batch = self.queues.checked.iter().filter(may_land).take(MAX_LANDING_BATCH);
        let tasks: Vec<_> = batch.map(|&node| self.graph[node].task.id.clone()).collect();
        (!tasks.is_empty()).then_some(ScheduleCommand::Land { tasks })
    }

    /// Whether a repair that is under way has a claim on one of `files`, or on everything.
    fn is_claimed_by_repair(&self, files: &[String]) -> bool {
        let mut repairs = self.queues.resolving.iter().map(|&node| &self.graph[node].progress);
        repairs.any(|repair| {
            repair.tries.must_repair_alone()
                || repair.conflicts.files.iter().any(|claim| files.contains(claim))
        })
    }

    fn tip_is_unchecked(&self) -> bool {
        matches!(self.final_check, FinalCheck::Due)
            && self.entries().any(|entry| entry.phase() == TaskPhase::Done)
    }

    /// The next step of a run that has been told to halt, and has no job running.
    fn next_while_halting(&self, halt: &HaltReason) -> ScheduleCommand {
        let unfinished = || self.entries().filter(|entry| !entry.phase().has_ended());
        match halt {
            HaltReason::Cancel => {
                // In reverse order, so that dependants end as cancelled rather than skipped.
                let mut entries = self.graph.raw_nodes().iter().rev().map(|node| &node.weight);
                match entries.find(|entry| !entry.phase().has_ended()) {
                    Some(entry) => ScheduleCommand::Record(Event::task(
                        &entry.task.id,
                        TaskEvent::TaskCancelled,
                    )),
                    None => finish_with(RunStatus::Cancelled, "the run was cancelled".into()),
                }
            }
            _ if unfinished().next().is_none()
                && !self.tip_is_unchecked()
                && self.queues.deliveries.is_empty() =>
            {
                self.finish_run()
            }
            HaltReason::Pause { reason } => finish_with(RunStatus::Paused, reason.clone()),
            HaltReason::Signal { .. } => {
                finish_with(RunStatus::Paused, "the run was interrupted".into())
            }
        }
    }

    /// Chooses the status and the reason with which a run ends when it has nothing left to do.
    fn finish_run(&self) -> ScheduleCommand {
        let tasks = || self.entries().filter(|entry| entry.task.parent_race().is_none());
        let in_phase = |phase, verb: &str| {
            let count = tasks().filter(|entry| entry.phase() == phase).count();
            (count > 0).then(|| format!("{} {verb}", text::count_noun(count, "task")))
        };
        let holds_items =
            |group: &&TaskId| self.ready().any(|entry| entry.task.parent_group() == Some(group));
        let groups = self.paused_groups().filter(holds_items).map(|group| {
            format!(
                "{MAX_FAILURE_STREAK} items of `{group}` failed in a row, \
                 so the rest were not started; check its prompt and `verify`"
            )
        });
        let waiting_on_people = [
            in_phase(TaskPhase::Blocked, "blocked on a question"),
            in_phase(TaskPhase::Waiting, "waiting"),
        ];
        let pauses: Vec<_> = self
            .broken_checks()
            .into_iter()
            .chain(groups)
            .chain(waiting_on_people.into_iter().flatten())
            .collect();
        let tip_is_red = matches!(self.final_check, FinalCheck::Finished { failure: Some(_), .. });
        let is_undelivered = tasks().any(|entry| entry.on_task == OnTaskState::Failed);
        if !pauses.is_empty() {
            finish_with(RunStatus::Paused, pauses.join("\n"))
        } else if let Some(reason) = in_phase(TaskPhase::Failed, "failed")
            .or_else(|| in_phase(TaskPhase::Cancelled, "cancelled"))
            .or_else(|| tip_is_red.then(|| "the final check failed".to_owned()))
            .or_else(|| is_undelivered.then(|| "`on_task` failed".to_owned()))
        {
            finish_with(RunStatus::Failed, reason)
        } else {
            assert!(
                tasks().all(|entry| entry.phase() == TaskPhase::Done),
                "a task was left behind"
            );
            ScheduleCommand::Record(
                RunEvent::RunFinished { status: RunStatus::Done, reason: None }.into(),
            )
        }
    }
}

fn finish_with(status: RunStatus, reason: String) -> ScheduleCommand {
    ScheduleCommand::Record(RunEvent::RunFinished { status, reason: Some(reason) }.into())
}

impl ScheduleCommand {
    /// The event that must be stored before the command runs.
    pub fn event(&self) -> Option<Event> {
        Some(match self {
            Self::RunOnTaskHook { task } => Event::task(task, TaskEvent::DeliveryStarted),
            Self::Start { task, agent, duty } => {
                Event::task(task, TaskEvent::TaskStarted { agent: agent.clone(), duty: *duty })
            }
            Self::Land { tasks } => RunEvent::LandingStarted { tasks: tasks.clone() }.into(),
            Self::RunFinalCheck => RunEvent::FinalCheckStarted.into(),
            Self::Record(event) => event.clone(),
            Self::AwaitAgents => return None,
        })
    }
}
