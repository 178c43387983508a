//! Decides what a run does next: start a task, land a batch, run the final check, or end. The `dispatcher` calls
//! [`Schedule::next`] until it has no more commands.

use petgraph::graph::NodeIndex;

use super::ending::{MAX_FAILURE_STREAK, finish_with};
use super::priority::MAX_COMPARED_TASKS;
use super::rebase::RebaseStep;
use super::{FinalCheck, HookCall, OnTaskState, Schedule, TaskEntry, TaskPhase};
use crate::event::{Event, HaltReason, RunEvent, RunStatus, SeatPurpose, TaskEvent};
use crate::ids::{AgentName, TaskId};

/// Bounds how many good tasks wait while a red batch is bisected.
const MAX_LANDING_BATCH: usize = 64;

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
    RunHook(HookCall),
    /// Run the final check.
    RunFinalCheck,
    /// Replay the next commits of the rebase.
    Replay,
    /// End the rebase, by moving the branches to the tips of their staging branches.
    MoveBranches,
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
            || self.hooks.is_running()
            || matches!(self.final_check, FinalCheck::Running);
        if let Some(halt) = &self.halt {
            return (!busy).then(|| self.next_while_halting(halt));
        }
        let spent = self.spent_budget();
        let start = || spent.is_none().then(|| self.next_start(has_seat)).flatten();
        let deliver = || {
            let due = deliveries.next().filter(|_| !is_delivering && self.rebase.is_none());
            due.map(|entry| ScheduleCommand::RunOnTaskHook { task: entry.task.id.clone() })
                .or_else(|| self.next_hook().cloned().map(ScheduleCommand::RunHook))
        };
        if let Some(command) = start().or_else(|| self.next_landing()).or_else(deliver) {
            return Some(command);
        }
        if busy {
            None
        } else if self.next_start(|_| true).is_some() {
            Some(spent.map_or(ScheduleCommand::AwaitAgents, |reason| {
                finish_with(RunStatus::Paused, reason).into()
            }))
        } else if is_attached && self.has_wait_that_matters() {
            None
        } else if let Some(step) = self.next_rebase_step() {
            Some(match step {
                RebaseStep::Replay => ScheduleCommand::Replay,
                RebaseStep::CheckTips => ScheduleCommand::RunFinalCheck,
                RebaseStep::MoveBranches => ScheduleCommand::MoveBranches,
                RebaseStep::Stuck => self.finish_run().into(),
            })
        } else if self.tip_is_unchecked() {
            Some(ScheduleCommand::RunFinalCheck)
        } else {
            Some(self.finish_run().into())
        }
    }

    /// Whether a task waits that could go on with an answer.
    fn has_wait_that_matters(&self) -> bool {
        self.queues.waiting.iter().any(|&node| !self.is_held_by_rebase(&self.graph[node]))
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

    /// Whether no rebase, repair, lock or paused group holds a ready task back.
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
            self.is_held_by_rebase(entry),
            progress.tries.is_repairing() && self.is_claimed_by_repair(&progress.conflicts.files),
            // The tip must not move once such a repair has started.
            progress.tries.must_repair_alone() && !self.queues.landing.is_empty(),
            needs_locks
                && !self.is_in_rebase_repair(entry)
                && entry.task.gates.locks.iter().any(is_locked),
            entry
                .task
                .parent_group()
                .is_some_and(|group| self.paused_groups().any(|paused| paused == group)),
        ];
        !obstacles.contains(&true)
    }

    pub(super) fn paused_groups(&self) -> impl Iterator<Item = &TaskId> {
        self.failure_streaks
            .iter()
            .filter(|(_, streak)| **streak >= MAX_FAILURE_STREAK)
            .map(|(group, _)| group)
    }

    fn next_landing(&self) -> Option<ScheduleCommand> {
        if !self.queues.landing.is_empty() || matches!(self.final_check, FinalCheck::Running) {
            return None;
        }
        let tasks: Vec<_> = self.next_batch().map(|entry| entry.task.id.clone()).collect();
        (!tasks.is_empty()).then_some(ScheduleCommand::Land { tasks })
    }

    /// The checked tasks that are to land next.
    pub fn next_batch(&self) -> impl Iterator<Item = &TaskEntry> {
        let may_land = |node: &&NodeIndex| {
            let entry = &self.graph[**node];
            let receipt = entry.progress.receipt.as_ref();
            !self.is_held_by_rebase(entry)
                && (self.queues.resolving.contains(node)
                    || !receipt.is_some_and(|receipt| self.is_claimed_by_repair(&receipt.files)))
        };
        let batch = self.queues.checked.iter().filter(may_land).take(MAX_LANDING_BATCH);
        batch.map(|&node| &self.graph[node])
    }

    /// Whether a repair that is under way has a claim on one of `files`, or on everything.
    fn is_claimed_by_repair(&self, files: &[String]) -> bool {
        let repairs = self.queues.resolving.iter().map(|&node| &self.graph[node]);
        repairs.filter(|it| !self.is_held_by_rebase(it)).map(|it| &it.progress).any(|repair| {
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
                    None => {
                        finish_with(RunStatus::Cancelled, "the run was cancelled".into()).into()
                    }
                }
            }
            _ if unfinished().next().is_none()
                && !self.tip_is_unchecked()
                && self.queues.deliveries.is_empty() =>
            {
                self.finish_run().into()
            }
            HaltReason::Pause { reason } => finish_with(RunStatus::Paused, reason.clone()).into(),
            HaltReason::Signal { .. } => {
                finish_with(RunStatus::Paused, "the run was interrupted".into()).into()
            }
        }
    }
}

impl From<RunEvent> for ScheduleCommand {
    fn from(event: RunEvent) -> Self {
        Self::Record(event.into())
    }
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
            Self::RunHook(HookCall { task, hook, .. }) => {
                Event::task(task, TaskEvent::HookStarted { hook: *hook })
            }
            // A rebase is recorded as it goes, and its steps are safe to repeat.
            Self::AwaitAgents | Self::Replay | Self::MoveBranches => return None,
        })
    }
}
