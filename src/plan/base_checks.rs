//! Chooses the checks that can run on the base, before any task has. `dispatcher` runs them to learn their hosts, and
//! `setup` for `check --run`.

use std::collections::HashSet;

use super::check::Check;
use super::definition::Plan;
use super::task::{Reviewer, Task, TaskParent, TaskSpec};
use super::task_keys::TASK_KEYS;
use super::template::{TemplateFiller, TemplateValues, mentions_item};

impl Plan {
    /// Like [`Self::checks_safe_on_base`], when no group has been split. A group gives the checks that need no item.
    pub fn checks_without_a_run(&self) -> Vec<Check> {
        let values = TemplateValues::new(&self.vars, None);
        let filler = TemplateFiller { values, leaves_out_items: true };
        let without_items = |group: &Task| {
            let mut task = Task { for_each: None, ..group.clone() };
            let is_filled = TASK_KEYS.iter().all(|key| key.fill(&mut task, filler).is_ok());
            (is_filled && !group.spec.dir.as_deref().is_some_and(mentions_item)).then_some(task)
        };
        let tasks = self.tasks.iter().map(|task| {
            let filled = task.for_each.as_ref().and_then(|_| without_items(task));
            // The gates as written still hold the task back, also those that name an item.
            let spec = filled.as_ref().map_or(&task.spec, |filled| &filled.spec).clone();
            let for_each = task.for_each.clone().filter(|_| filled.is_none());
            Task { spec, for_each, ..Task::clone(task) }
        });
        self.checks_safe_on_base(tasks.collect::<Vec<_>>().iter())
    }

    /// The user's checks, of `tasks` and of `[merge]`, that are safe to run early. That excludes the checks of a task that waits for a person, a signal
    /// or a lock, or comes after one that does. Of a group, only one item's checks are taken.
    pub fn checks_safe_on_base<'a>(&self, tasks: impl Iterator<Item = &'a Task>) -> Vec<Check> {
        let (mut held, mut held_checks, mut groups) =
            (HashSet::new(), HashSet::new(), HashSet::new());
        let mut holds_others = HashSet::new();
        let mut checks = Vec::new();
        for task in tasks {
            let parent = task.parent.as_ref().map(TaskParent::task);
            let waits = task.gates.approve
                || !task.gates.wait_for.is_empty()
                || !task.gates.locks.is_empty()
                || task.is_unconfined()
                || task.spec.needs.iter().any(|need| holds_others.contains(need))
                || parent.is_some_and(|parent| held.contains(parent));
            if waits || task.gates.review == Some(Reviewer::User) {
                holds_others.insert(&task.id);
            }
            if waits {
                held.insert(&task.id);
                held_checks.extend(task.check_keys());
            } else if task.for_each.is_none()
                && task.parent_group().is_none_or(|group| groups.insert(group))
            {
                let of_parts = Task {
                    spec: TaskSpec { verify: task.verify_of_parts().into(), ..task.spec.clone() },
                    ..task.clone()
                };
                checks.extend(of_parts.checks().chain(task.checks()));
            }
        }
        let merge = &self.merge;
        let last = merge.r#final.iter().filter(|_| holds_others.is_empty());
        checks.extend(merge.checks(merge.verify.iter().chain(last).flatten()));
        checks.retain(|check| check.is_from_user && held_checks.insert(check.key()));
        checks
    }
}
