//! The open tasks of a list, in a form that is the same for every format.

use std::collections::HashMap;

use super::problems::LineProblem;
use crate::ids::validate_task_id;
use crate::plan::{MAX_TASKS, NeedsOrder, format_cycle};
use crate::text;

/// A few lines can ask for many more needs than they have words, as when each of many parallel tasks follows many.
const MAX_NEEDS: usize = 1_000_000;

/// A task whose first word is one of these may find that all is well.
const CHECKING_WORDS: [&str; 8] =
    ["check", "checkpoint", "confirm", "ensure", "review", "run", "validate", "verify"];

#[derive(Default)]
pub struct TaskList {
    pub title: Option<String>,
    /// The tag of a Task Master file that the tasks have.
    pub tag: Option<String>,
    pub tasks: Vec<ListedTask>,
    pub phases: Vec<Phase>,
    /// Whether each phase follows the one before it. Otherwise only the needs of its tasks say what it follows.
    pub phases_are_in_order: bool,
    pub done_count: usize,
    pub warnings: Vec<LineProblem>,
}

#[derive(Default)]
pub struct ListedTask {
    pub id: String,
    pub line: usize,
    /// Its first line is its title.
    pub text: String,
    /// Positions in the list's tasks.
    pub needs: Vec<usize>,
    /// A position in the list's phases.
    pub phase: usize,
    pub work_left: WorkLeft,
    /// Whether the list says that it can be skipped.
    pub is_optional: bool,
    /// Why a person must approve its start.
    pub hold: Option<String>,
    /// The paths of specs that it alone names.
    pub specs: Vec<String>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum WorkLeft {
    #[default]
    All,
    /// It is marked as in progress.
    Some,
    /// It is written, and marked as waiting for a review.
    Review,
    /// It comes after its subtasks, which may have done all of it.
    AfterSubtasks,
    /// It is a phase in which no task has to change a file.
    MaybeNone,
}

/// A section of a list, a top-level task or an epic. A task that is in none of those is a phase by itself.
pub struct Phase {
    pub id: String,
    /// Its first line is its title. It is empty if the list has no sections.
    pub text: String,
}

impl TaskList {
    /// The positions of the tasks, each after its needs. `remedy` says what to do about a cycle.
    pub fn order(&self, remedy: &str) -> Result<Vec<usize>, Vec<LineProblem>> {
        let needs: Vec<_> = self.tasks.iter().map(|task| &task.needs).collect();
        let NeedsOrder { order, cycles } = NeedsOrder::of(&needs);
        let problem = |cycle: &Vec<usize>| {
            let ids = format_cycle(cycle, |position| &self.tasks[position].id);
            let message = format!("tasks need each other in a cycle: {ids}; {remedy}");
            LineProblem::at(self.tasks[cycle[0]].line, message)
        };
        if cycles.is_empty() { Ok(order) } else { Err(cycles.iter().map(problem).collect()) }
    }
}

impl ListedTask {
    /// Whether it can be done well with no change to any file.
    pub fn may_change_nothing(&self) -> bool {
        let title = first_line(&self.text).to_lowercase();
        let words = title.split_whitespace().filter(|word| !word.starts_with('['));
        let mut words = words.map(|word| word.trim_matches(|it: char| !it.is_alphanumeric()));
        !matches!(self.work_left, WorkLeft::All | WorkLeft::Some)
            || words.find(|word| *word != "final").is_some_and(|it| CHECKING_WORDS.contains(&it))
    }
}

pub fn first_line(text: &str) -> &str {
    text.lines().next().unwrap_or_default()
}

/// Makes ids that a plan accepts, and that differ from each other in more than case.
#[derive(Default)]
pub struct UniqueIds {
    /// For each id that is taken, in lower case, the last number that was put after it.
    taken: HashMap<String, usize>,
}

impl UniqueIds {
    /// `wanted` itself if it is allowed and free, or else `wanted` with a number after it.
    pub fn take(&mut self, wanted: &str) -> String {
        let wanted = text::one_line(wanted, 200);
        let mut id = wanted.clone();
        while validate_task_id(&id).is_err() || self.taken.contains_key(&id.to_lowercase()) {
            let number = self.taken.entry(wanted.to_lowercase()).or_insert(1);
            *number += 1;
            id = format!("{wanted}-{number}");
        }
        self.taken.insert(id.to_lowercase(), 1);
        id
    }

    /// Like `take`, with a warning if the task's id had to change.
    pub fn take_for_task(
        &mut self,
        wanted: &str,
        line: usize,
        warnings: &mut Vec<LineProblem>,
    ) -> String {
        let id = self.take(wanted);
        if id != wanted {
            let message = format!("the id `{wanted}` is not free, so this task is `{id}`");
            warnings.push(LineProblem::at(line, message));
        }
        id
    }
}

/// Counts the needs that a reader looks at, so that it stops before they take much time or memory.
#[derive(Default)]
pub struct NeedsCount(usize);

impl NeedsCount {
    pub fn add(&mut self, count: usize) -> Result<(), Vec<LineProblem>> {
        self.0 += count;
        refuse_if(self.0 > MAX_NEEDS, "its tasks have more than a million needs")
    }
}

pub fn check_item_count(count: usize) -> Result<(), Vec<LineProblem>> {
    refuse_if(count > MAX_TASKS, "it has more than 100,000 items")
}

pub fn refuse_if(is_past_limit: bool, what: &str) -> Result<(), Vec<LineProblem>> {
    match is_past_limit {
        true => Err(vec![LineProblem::of_file(format!("{what}, which is the limit; split it"))]),
        false => Ok(()),
    }
}
