//! Estimates what a run's unfinished tasks will take, from those that are done. The status holds the result.

use std::collections::HashMap;

use serde::Serialize;

use super::task_status::{TaskState, TaskStatus};
use crate::ids::TaskId;

#[derive(Clone, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Estimate {
    pub tasks_left: usize,
    /// How many tasks it is based on.
    pub tasks_done: usize,
    /// It leaves out waits for a person, and the final check.
    pub seconds: f64,
    /// Absent if the tasks that are done have not reported it.
    pub cost_usd: Option<f64>,
    pub tokens: Option<u64>,
}

/// The tasks that one task is compared with, if one of them is done.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Peers<'a> {
    Group(&'a TaskId),
    WithAgent,
    Commands,
    All,
}

impl Estimate {
    /// `busy_seconds` is how long the run has been at work. `None` if no task is left, or none is done.
    pub(super) fn of(tasks: &[TaskStatus], busy_seconds: f64) -> Option<Self> {
        // A task that was found on the branch took no time in this run.
        let is_sample = |task: &&TaskStatus| task.status == TaskState::Done && task.seconds > 0.0;
        let done: Vec<_> = tasks.iter().filter(is_sample).collect();
        let left: Vec<_> = tasks.iter().filter(|task| is_left(task.status)).collect();
        if done.is_empty() || left.is_empty() {
            return None;
        }
        let seconds = remaining(&done, &left, |task| Some(task.seconds))?;
        let seats_in_use = tasks.iter().map(|task| task.seconds).sum::<f64>() / busy_seconds;
        let at_this_pace = seconds.iter().sum::<f64>() / seats_in_use.max(0.1);
        // A command spends nothing, and says nothing of what an agent will.
        let paid: Vec<_> = left.iter().copied().filter(|task| task.can_hear).collect();
        let total = |amount| remaining(&done, &paid, amount).map(|it| it.iter().sum::<f64>().abs());
        Some(Self {
            tasks_left: left.len(),
            tasks_done: done.len(),
            seconds: at_this_pace.max(longest_chain(&left, &seconds)),
            cost_usd: total(|task| task.usage.cost_usd),
            tokens: total(|task| task.usage.tokens.map(|it| it as f64)).map(|it| it as u64),
        })
    }
}

fn is_left(state: TaskState) -> bool {
    matches!(
        state,
        TaskState::Pending | TaskState::Running | TaskState::Waiting | TaskState::Blocked
    )
}

/// The most alike first.
fn peers_of(task: &TaskStatus) -> impl Iterator<Item = Peers<'_>> {
    let kind = if task.can_hear { Peers::WithAgent } else { Peers::Commands };
    task.group.iter().map(Peers::Group).chain([kind, Peers::All])
}

/// For each task that is left, the mean `amount` of its peers less what it has taken so far.
fn remaining(
    done: &[&TaskStatus],
    left: &[&TaskStatus],
    amount: fn(&TaskStatus) -> Option<f64>,
) -> Option<Vec<f64>> {
    let mut sums = HashMap::<_, (f64, f64)>::new();
    for (task, amount) in done.iter().filter_map(|task| Some((task, amount(task)?))) {
        for peers in peers_of(task) {
            let (sum, count) = sums.entry(peers).or_default();
            (*sum, *count) = (*sum + amount, *count + 1.0);
        }
    }
    let of_task = |task: &&TaskStatus| {
        let (sum, count) = peers_of(task).find_map(|peers| sums.get(&peers))?;
        Some((sum / count - amount(task).unwrap_or(0.0)).max(0.0))
    };
    left.iter().map(of_task).collect::<Option<_>>().filter(|_| !sums.is_empty())
}

/// How long the longest chain of needs takes. Each task comes after those that it needs.
fn longest_chain(left: &[&TaskStatus], seconds: &[f64]) -> f64 {
    let mut ends = HashMap::<&TaskId, f64>::new();
    for (task, seconds) in left.iter().zip(seconds) {
        let start =
            task.needs.iter().filter_map(|need| ends.get(need)).copied().fold(0.0, f64::max);
        ends.insert(&task.id, start + seconds);
    }
    ends.into_values().fold(0.0, f64::max)
}
