//! Builds the graph of tasks from the plan, the queue, and the parts of groups, goals and races. `apply` rebuilds it
//! whenever one of those changes.

use std::collections::{HashMap, HashSet};
use std::mem;
use std::sync::Arc;

use petgraph::graph::NodeIndex;

use super::task_phase::PhaseState;
use super::{Schedule, TaskEntry, TaskPhase, TaskQueues};
use crate::ids::TaskId;
use crate::plan::{Task, TaskParts, inherit_from_goal, item_id, stored_item_tasks};

impl Schedule {
    /// Builds the graph and its queues anew. Tasks that were in it before keep their progress.
    pub(super) fn rebuild(&mut self) {
        let (earlier, _) = mem::take(&mut self.graph).into_nodes_edges();
        self.removed
            .extend(earlier.into_iter().map(|node| (node.weight.task.id.clone(), node.weight)));
        (self.queues, self.left_out) = (TaskQueues::default(), 0);
        self.nodes.clear();

        let plan = self.plan.clone();
        let planned_ids: HashSet<_> = plan.tasks.iter().map(|task| &task.id).collect();
        let mut incomplete = HashSet::new();
        let added_tasks = self.added_tasks.clone();
        let added_tasks = added_tasks.iter().filter(|task| !planned_ids.contains(&task.id));
        for (task, is_added) in
            plan.tasks.iter().map(|it| (it, false)).chain(added_tasks.map(|it| (it, true)))
        {
            // A task that needs a group cut short by `--limit` is left for the run that does the rest of the group.
            if task.spec.needs.iter().any(|need| incomplete.contains(need)) {
                incomplete.insert(&task.id);
                self.left_out += 1;
                continue;
            }
            // An edit of the plan may have removed a need of a queued task, or taken its id.
            let fits = || {
                !self.nodes.contains_key(&task.id)
                    && task.spec.needs.iter().all(|need| self.nodes.contains_key(need))
            };
            if is_added && !fits() {
                continue;
            }
            let is_free =
                |part: &Task| !planned_ids.contains(&part.id) && !self.nodes.contains_key(&part.id);
            let mut parts = self.parts_of(task).filter(|parts| parts.iter().all(is_free));
            if let Some((parts, sample)) =
                parts.as_mut().zip(plan.item_limit).filter(|_| task.for_each.is_some())
                && let left_out @ 1.. = self.apply_limit(parts, sample)
            {
                self.left_out += left_out;
                incomplete.insert(&task.id);
            }
            let parts = parts.map(|parts| {
                parts.into_iter().map(|part| self.add_with_entrants(Arc::new(part), None)).collect()
            });
            self.add_with_entrants(task.clone(), parts);
        }

        self.removed.shrink_to_fit();

        if plan.keeps_items() {
            self.assign_items_and_branches();
        }
        self.drop_hooks_of_removed_tasks();
        self.authors = self.entries().flat_map(|entry| entry.task.authors()).cloned().collect();
        self.index_checks();
        self.compute_remaining_paths();
        for node in self.graph.node_indices() {
            self.update_queues(node, true);
        }
        for node in self.graph.node_indices() {
            self.advance_if_pending(node);
        }
    }

    /// Removes all but the first `limit` new items. Returns how many it has removed.
    fn apply_limit(&self, items: &mut Vec<Task>, limit: usize) -> usize {
        let (listed, mut new) = (items.len(), 0);
        items.retain(|item| {
            self.is_from_earlier_round(&item.id) || {
                new += 1;
                new <= limit
            }
        });
        listed - items.len()
    }

    fn assign_items_and_branches(&mut self) {
        let mut items = HashMap::new();
        for group in self.plan.tasks.iter().filter(|task| task.for_each.is_some()) {
            if let Some((_, parts)) = self.splits.get(&group.id)
                && let TaskParts::Items(listed) = &**parts
            {
                items.extend(listed.iter().filter_map(|item| Some((item_id(group, item)?, item))));
            }
        }
        let run = self.origin.as_ref().map(|origin| &origin.run);
        for entry in self.graph.node_weights_mut() {
            entry.item = items.get(entry.task.public_id()).map(|&item| Arc::new(item.clone()));
            // A branch keeps its name once it has work, whatever becomes of the item or the template.
            if let Some(run) = run.filter(|_| !entry.owns_branch()) {
                let name = self.plan.named_branch(run, &entry.task.id, entry.item.as_deref());
                entry.delivery.branch = name.and_then(Result::ok);
            }
        }
    }

    /// The parts of a group or goal. `None` until it has been split, and again once an edit has outdated the split.
    fn parts_of(&self, task: &Task) -> Option<Vec<Task>> {
        let is_approved = |entry: &TaskEntry| {
            entry.is_start_approved && entry.task.spec.hash() == task.spec.hash()
        };
        if task.gates.approve && !self.removed.get(&task.id).is_some_and(is_approved) {
            return None;
        }
        let (_, parts) =
            self.splits.get(&task.id).filter(|(spec, _)| *spec == task.parts_hash())?;
        match &**parts {
            TaskParts::Items(items) => stored_item_tasks(task, items, &self.plan.vars).ok(),
            TaskParts::Planned { tasks, .. } => {
                Some(tasks.iter().map(|planned| inherit_from_goal(planned, task)).collect())
            }
        }
    }

    fn add_with_entrants(&mut self, task: Arc<Task>, parts: Option<Vec<TaskId>>) -> TaskId {
        let entrants = super::race::entrants(&task)
            .map(|entrant| self.add(Arc::new(entrant), None))
            .collect::<Vec<_>>();
        let entrants = entrants.into_iter().map(|node| self.graph[node].task.id.clone()).collect();
        let node = self.add(task.clone(), parts);
        self.graph[node].entrants = entrants;
        task.id.clone()
    }

    /// Adds a task to the graph. If it was there before, its entry is reused and checked for what has changed.
    fn add(&mut self, task: Arc<Task>, parts: Option<Vec<TaskId>>) -> NodeIndex {
        let mut entry =
            self.removed.remove(&task.id).unwrap_or_else(|| self.new_entry(task.clone()));
        let clock = self.clock();
        // An entrant is started by its race, not by its needs.
        let needs = task.spec.needs.iter().filter(|_| task.parent_race().is_none());
        // A group or goal goes on without a part that was dropped.
        let kept_parts = parts.iter().flatten().map(|part| self.nodes[part]);
        let kept_parts = kept_parts.filter(|&part| self.graph[part].phase() != TaskPhase::Dropped);
        let needs: Vec<_> = needs.map(|need| self.nodes[need]).chain(kept_parts).collect();
        entry.unmet_needs =
            needs.iter().filter(|&&need| self.graph[need].phase() != TaskPhase::Done).count();

        // An entrant gets its work from its race, and one that has failed stays out until the next race.
        let has_ended_its_race = task.parent_race().is_some() && entry.phase().has_ended();
        let apply_edit = match self.plan.recurring && task.parent_group().is_some() {
            true => TaskEntry::apply_edit_between_rounds,
            false => TaskEntry::apply_edit,
        };
        if entry.task != task && !has_ended_its_race && apply_edit(&mut entry, &task) {
            entry.is_start_approved &= entry.task.spec.hash() == task.spec.hash();
            entry.latest_wait = None;
            entry.enter(PhaseState::Pending, clock);
        }
        if entry.parts.is_some() && entry.parts != parts {
            entry.mark_outdated();
            entry.enter(PhaseState::Pending, clock);
        }
        let is_outdated = entry
            .landed_at()
            .is_some_and(|at| needs.iter().any(|&need| self.graph[need].changed_at > at));
        entry.holds_locks &= entry.task.gates.locks == task.gates.locks;
        let is_stale = (entry.unmet_needs > 0 || is_outdated)
            && matches!(entry.phase(), TaskPhase::Done | TaskPhase::Checked | TaskPhase::Racing);
        let has_other_entrants =
            entry.phase() == TaskPhase::Racing && (!task.race || entry.task.agents != task.agents);
        if is_stale
            || has_other_entrants
            || matches!(entry.phase(), TaskPhase::Ready | TaskPhase::Pending)
        {
            entry.enter(PhaseState::Pending, clock);
            entry.holds_locks &= entry.unmet_needs == 0;
        }
        (entry.task, entry.parts) = (task.clone(), parts);
        let node = self.graph.add_node(entry);
        self.nodes.insert(task.id.clone(), node);
        for need in needs {
            self.graph.add_edge(need, node, ());
        }
        node
    }
}
