//! Makes the task list from the items of a tracker, Task Master or Beads, which name their parents and dependencies.
//!
//! An item waits for what its parents depend on. A parent comes after its children, and an epic is only its children.

use std::collections::{BTreeSet, HashMap};

use super::problems::LineProblem;
use super::task_list::{
    ListedTask, NeedsCount, Phase, TaskList, UniqueIds, WorkLeft, check_item_count,
};

const MAX_NESTING: usize = 20;

#[derive(Default)]
pub struct TrackerItem {
    pub id: String,
    pub line: usize,
    pub text: String,
    pub state: ItemState,
    /// A position among the items.
    pub parent: Option<usize>,
    /// Whether its children, if it has any, are all of its work.
    pub is_epic: bool,
    pub dependencies: Vec<Dependency>,
    pub spec: Option<String>,
}

#[derive(Clone, Default, PartialEq)]
pub enum ItemState {
    #[default]
    Open,
    InProgress,
    InReview,
    Blocked,
    /// It is finished, cancelled or deleted, so nothing waits for it.
    Done,
    /// It is neither done nor work for now. The text says what it is, such as "deferred".
    Shelved(String),
}

pub enum Dependency {
    On(String),
    OnChildrenOf(String),
    /// The item is wanted only if the other one fails.
    OnFailureOf(String),
}

/// The items, with every id replaced by a position.
struct Tracker<'a> {
    items: &'a [TrackerItem],
    parents: Vec<Option<usize>>,
    children: Vec<Vec<usize>>,
    dependencies: Vec<Vec<usize>>,
}

pub fn task_list(items: &[TrackerItem]) -> Result<TaskList, Vec<LineProblem>> {
    check_item_count(items.len())?;
    let mut list = TaskList::default();
    let mut needs_count = NeedsCount::default();
    let tracker = Tracker::new(items, &mut needs_count, &mut list.warnings)?;
    let mut task_of = HashMap::new();
    for (position, item) in items.iter().enumerate() {
        if tracker.is_task(position) {
            task_of.insert(position, task_of.len());
        } else if let Some(what) = tracker.shelved_as(position) {
            list.warnings.push(LineProblem::at(item.line, format!("left out as {what}")));
        }
        list.done_count += usize::from(item.state == ItemState::Done);
    }
    let (mut ids, mut phase_of) = (UniqueIds::default(), HashMap::new());
    for (position, item) in items.iter().enumerate().filter(|(it, _)| task_of.contains_key(it)) {
        let awaited = tracker.awaited_by(position, &mut needs_count)?;
        let needs: Vec<_> = awaited.iter().filter_map(|it| task_of.get(it).copied()).collect();
        let top = tracker.ancestors(position).last().unwrap_or(position);
        let phase = *phase_of.entry(top).or_insert_with(|| {
            list.phases.push(Phase { id: items[top].id.clone(), text: items[top].text.clone() });
            list.phases.len() - 1
        });
        let hold = tracker.reason_to_hold(position, &awaited, needs.is_empty());
        let warning = hold.iter().map(|reason| format!("{reason}, so it waits for your approval"));
        list.warnings.extend(warning.map(|message| LineProblem::at(item.line, message)));
        list.tasks.push(ListedTask {
            id: ids.take_for_task(&item.id, item.line, &mut list.warnings),
            line: item.line,
            text: item.text.clone(),
            needs,
            phase,
            work_left: match item.state {
                _ if !tracker.children[position].is_empty() => WorkLeft::AfterSubtasks,
                ItemState::InProgress => WorkLeft::Some,
                ItemState::InReview => WorkLeft::Review,
                _ => WorkLeft::All,
            },
            is_optional: false,
            hold,
            specs: item.spec.iter().cloned().collect(),
        });
    }
    Ok(list)
}

impl<'a> Tracker<'a> {
    fn new(
        items: &'a [TrackerItem],
        needs_count: &mut NeedsCount,
        warnings: &mut Vec<LineProblem>,
    ) -> Result<Self, Vec<LineProblem>> {
        let mut parents: Vec<_> = items.iter().map(|item| item.parent).collect();
        let mut children = vec![Vec::new(); items.len()];
        for (position, item) in items.iter().enumerate() {
            let mut ancestors = std::iter::successors(parents[position], |&it| parents[it]);
            if ancestors.nth(MAX_NESTING).is_some() {
                parents[position] = None;
                let message =
                    "its parent is ignored: its parents form a cycle, or are more than 20";
                warnings.push(LineProblem::at(item.line, message));
            }
            parents[position].into_iter().for_each(|parent| children[parent].push(position));
        }
        // Of several items with one id, the first is meant.
        let positions: HashMap<_, _> =
            items.iter().enumerate().rev().map(|(position, item)| (&item.id, position)).collect();
        let mut dependencies = vec![Vec::new(); items.len()];
        for (item, own) in items.iter().zip(&mut dependencies) {
            for dependency in item.dependencies.iter().filter(|_| item.state != ItemState::Done) {
                let (Dependency::On(id)
                | Dependency::OnChildrenOf(id)
                | Dependency::OnFailureOf(id)) = dependency;
                let found = match (positions.get(id), dependency) {
                    (Some(&other), Dependency::OnChildrenOf(_)) => &children[other][..],
                    (Some(other), _) => std::slice::from_ref(other),
                    (None, _) => {
                        let message =
                            format!("it cannot wait for `{id}`, which is not in the list");
                        warnings.push(LineProblem::at(item.line, message));
                        &[]
                    }
                };
                needs_count.add(found.len())?;
                own.extend(found);
            }
        }
        Ok(Self { items, parents, children, dependencies })
    }

    /// The item's parent, then the parent of that, and so on.
    fn ancestors(&self, position: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(self.parents[position], |&parent| self.parents[parent])
    }

    fn is_within(&self, position: usize, ancestor: usize) -> bool {
        position == ancestor || self.ancestors(position).any(|it| it == ancestor)
    }

    fn is_only_its_children(&self, position: usize) -> bool {
        self.items[position].is_epic && !self.children[position].is_empty()
    }

    /// What keeps an item that is not done out of the plan, which may be the state of a parent.
    fn shelved_as(&self, position: usize) -> Option<&str> {
        let mut lineage = [position].into_iter().chain(self.ancestors(position));
        let what = lineage.find_map(|it| match &self.items[it].state {
            ItemState::Shelved(what) => Some(what.as_str()),
            _ => None,
        });
        what.filter(|_| self.items[position].state != ItemState::Done)
    }

    fn is_task(&self, position: usize) -> bool {
        self.items[position].state != ItemState::Done
            && self.shelved_as(position).is_none()
            && !self.is_only_its_children(position)
    }

    /// The items that a task waits for, which are tasks or shelved. It leaves out most of what it would wait for
    /// through a sibling or a child anyway, so that the plan is short.
    fn awaited_by(
        &self,
        task: usize,
        needs_count: &mut NeedsCount,
    ) -> Result<BTreeSet<usize>, Vec<LineProblem>> {
        let mut unvisited = self.last_children(task);
        let mut follows_relative = false;
        for holder in [task].into_iter().chain(self.ancestors(task)) {
            needs_count.add(unvisited.len() + self.dependencies[holder].len())?;
            let is_relative = |&other: &usize| {
                self.is_within(other, holder) && !self.is_within(task, other) && self.is_task(other)
            };
            // A task that comes after its children leaves it to them to wait for its parents' dependencies.
            follows_relative |= unvisited.iter().any(is_relative);
            let own = self.dependencies[holder].iter();
            if holder == task {
                unvisited.extend(own);
            } else if !follows_relative {
                unvisited.extend(own.filter(|&&other| !self.is_within(other, holder)));
            }
        }
        let (mut seen, mut awaited) = (BTreeSet::new(), BTreeSet::new());
        while let Some(other) = unvisited.pop() {
            let is_done = self.items[other].state == ItemState::Done;
            if is_done || self.is_within(task, other) || !seen.insert(other) {
                continue;
            }
            if self.is_only_its_children(other) && self.shelved_as(other).is_none() {
                needs_count.add(self.children[other].len() + self.dependencies[other].len())?;
                unvisited.extend(self.children[other].iter().chain(&self.dependencies[other]));
            } else {
                awaited.insert(other);
            }
        }
        Ok(awaited)
    }

    /// The children that are work, and that no other such child depends on.
    fn last_children(&self, parent: usize) -> Vec<usize> {
        let children = self.children[parent].iter().filter(|&&it| self.shelved_as(it).is_none());
        let tasks = children.clone().filter(|&&child| self.is_task(child));
        let earlier: BTreeSet<_> = tasks
            .flat_map(|&child| self.dependencies[child].iter().filter(move |&&it| it != child))
            .collect();
        children.filter(|child| !earlier.contains(child)).copied().collect()
    }

    /// Why the tracker itself would not let a task start once its needs are done.
    fn reason_to_hold(
        &self,
        task: usize,
        awaited: &BTreeSet<usize>,
        has_no_needs: bool,
    ) -> Option<String> {
        let item = &self.items[task];
        let shelved = awaited.iter().find_map(|&other| {
            let what = self.shelved_as(other)?;
            Some(format!("it depends on `{}`, which is {what}", self.items[other].id))
        });
        let conditional = item.dependencies.iter().find_map(|dependency| match dependency {
            Dependency::OnFailureOf(id) => Some(format!("it is wanted only if `{id}` fails")),
            _ => None,
        });
        let is_blocked = item.state == ItemState::Blocked && has_no_needs;
        shelved.or(conditional).or(is_blocked.then(|| "it is marked as blocked".into()))
    }
}
