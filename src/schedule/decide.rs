//! What to do next.

use petgraph::graph::NodeIndex;

use super::{FinalCheck, Phase, Schedule};
use crate::event::{AgentName, Event, Halt, RunEvent, RunStatus, TaskEvent, TaskId, text};

/// Bounds how many good tasks wait while a red batch is bisected.
const LARGEST_BATCH: usize = 64;

#[derive(Debug)]
pub enum Command {
    Start {
        task: TaskId,
        agent: Option<AgentName>,
    },
    Land {
        tasks: Vec<TaskId>,
    },
    CheckTip,
    /// Something follows from the state, and there is nothing to do but record it.
    Record(Event),
    /// Tasks are ready and nothing is running, yet none of their agents has a seat to give.
    AwaitAgents,
}

impl Schedule {
    /// The next command, or `None` until another event comes.
    ///
    /// `has_seat` is the pool's word on an agent; asked of `None`, on a worktree with no agent.
    pub fn next(&self, has_seat: impl Fn(Option<&AgentName>) -> bool) -> Option<Command> {
        if self.ending.is_some() {
            return None;
        }
        if let Some(&node) = self.queues.settled.first() {
            return Some(self.settle(node));
        }
        let busy = !self.queues.working.is_empty()
            || !self.queues.landing.is_empty()
            || matches!(self.final_check, FinalCheck::Running);
        if let Some(halt) = &self.halt {
            return (!busy).then(|| self.wind_down(halt));
        }
        let spent = self.spent_budget();
        let start = || spent.is_none().then(|| self.start(has_seat)).flatten();
        if let Some(command) = start().or_else(|| self.land()) {
            return Some(command);
        }
        if busy {
            None
        } else if self.ready().next().is_some() {
            Some(spent.map_or(Command::AwaitAgents, |reason| finish(RunStatus::Paused, reason)))
        } else if self.tip_is_unchecked() {
            Some(Command::CheckTip)
        } else {
            Some(self.conclude())
        }
    }

    /// Says which budget for money or tokens is used up, if one is.
    pub fn spent_budget(&self) -> Option<String> {
        let budget = &self.plan.budget;
        let usd = budget.usd.zip(self.usage.cost_usd).filter(|(limit, spent)| spent >= limit);
        let tokens = budget.tokens.zip(self.usage.tokens).filter(|(limit, spent)| spent >= limit);
        let usd = usd.map(|(limit, spent)| (format!("${spent} of ${limit}"), "usd"));
        let tokens = tokens.map(|(limit, spent)| (format!("{spent} of {limit} tokens"), "tokens"));
        let (spent, key) = usd.or(tokens)?;
        Some(format!("the budget is used up: {spent}; raise `{key}` under [budget] in the plan"))
    }

    fn settle(&self, node: NodeIndex) -> Command {
        let event = match self.needs_of(node).find(|need| need.phase.is_dead_end()) {
            Some(need) => TaskEvent::TaskSkipped { need: need.task.id.clone() },
            None => TaskEvent::TaskKept,
        };
        Command::Record(Event::task(&self.graph[node].task.id, event))
    }

    fn start(&self, has_seat: impl Fn(Option<&AgentName>) -> bool) -> Option<Command> {
        let candidates = self.queues.ready.iter().filter_map(|(agents, queue)| {
            let free = agents.iter().find(|agent| has_seat(Some(agent)));
            if free.is_none() && !(agents.is_empty() && has_seat(None)) {
                return None;
            }
            let unclaimed =
                |&&(_, node): &&(_, NodeIndex)| !self.claimed(&self.graph[node].progress.conflicts);
            Some((*queue.iter().find(unclaimed)?, free))
        });
        let ((_, node), free) = candidates.min()?;
        let entry = &self.graph[node];
        // The author, who has the session, comes before the order of preference.
        let author = entry.progress.session.as_ref().map(|session| &session.agent);
        let author =
            author.filter(|author| entry.task.agents.contains(author) && has_seat(Some(author)));
        Some(Command::Start { task: entry.task.id.clone(), agent: author.or(free).cloned() })
    }

    fn land(&self) -> Option<Command> {
        if !self.queues.landing.is_empty() {
            return None;
        }
        let may_land = |node: &&NodeIndex| {
            let receipt = self.graph[**node].progress.receipt.as_ref();
            self.queues.resolving.contains(node)
                || !receipt.is_some_and(|receipt| self.claimed(&receipt.files))
        };
        let batch = self.queues.checked.iter().filter(may_land).take(LARGEST_BATCH);
        let tasks: Vec<_> = batch.map(|&node| self.graph[node].task.id.clone()).collect();
        (!tasks.is_empty()).then_some(Command::Land { tasks })
    }

    /// Whether a task is resolving a conflict in one of `files`.
    fn claimed(&self, files: &[String]) -> bool {
        let mut claims =
            self.queues.resolving.iter().flat_map(|&node| &self.graph[node].progress.conflicts);
        claims.any(|claim| files.contains(claim))
    }

    fn tip_is_unchecked(&self) -> bool {
        matches!(self.final_check, FinalCheck::Due)
            && self.entries().any(|entry| entry.phase == Phase::Done)
    }

    fn wind_down(&self, halt: &Halt) -> Command {
        let unfinished = || self.entries().filter(|entry| !entry.phase.is_over());
        match halt {
            Halt::Cancel => {
                // Last first, so that dependants read as cancelled rather than skipped.
                let mut entries = self.graph.raw_nodes().iter().rev().map(|node| &node.weight);
                match entries.find(|entry| !entry.phase.is_over()) {
                    Some(entry) => {
                        Command::Record(Event::task(&entry.task.id, TaskEvent::TaskCancelled))
                    }
                    None => finish(RunStatus::Cancelled, "the run was cancelled".into()),
                }
            }
            _ if unfinished().next().is_none() && !self.tip_is_unchecked() => self.conclude(),
            Halt::Pause { reason } => finish(RunStatus::Paused, reason.clone()),
            Halt::Signal { .. } => finish(RunStatus::Paused, "the run was interrupted".into()),
        }
    }

    fn conclude(&self) -> Command {
        let in_phase = |phase, verb: &str| {
            let count = self.entries().filter(|entry| entry.phase == phase).count();
            (count > 0).then(|| format!("{} {verb}", text::count(count, "task")))
        };
        let tip_is_red = matches!(self.final_check, FinalCheck::Finished { failure: Some(_), .. });
        if let Some(reason) = in_phase(Phase::Blocked, "blocked on a question") {
            finish(RunStatus::Paused, reason)
        } else if let Some(reason) = in_phase(Phase::Failed, "failed")
            .or_else(|| in_phase(Phase::Cancelled, "cancelled"))
            .or_else(|| tip_is_red.then(|| "the final check failed".to_owned()))
        {
            finish(RunStatus::Failed, reason)
        } else {
            assert!(
                self.entries().all(|entry| entry.phase == Phase::Done),
                "a task was left behind"
            );
            Command::Record(RunEvent::RunFinished { status: RunStatus::Done, reason: None }.into())
        }
    }
}

fn finish(status: RunStatus, reason: String) -> Command {
    Command::Record(RunEvent::RunFinished { status, reason: Some(reason) }.into())
}

impl Command {
    /// The event that must be stored before the command runs.
    pub fn event(&self) -> Option<Event> {
        Some(match self {
            Self::Start { task, agent } => {
                Event::task(task, TaskEvent::TaskStarted { agent: agent.clone() })
            }
            Self::Land { tasks } => RunEvent::LandingStarted { tasks: tasks.clone() }.into(),
            Self::CheckTip => RunEvent::FinalCheckStarted.into(),
            Self::Record(event) => event.clone(),
            Self::AwaitAgents => return None,
        })
    }
}
