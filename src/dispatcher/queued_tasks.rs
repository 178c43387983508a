//! Turns the items of a run's queue into tasks. `mail` calls it when the queue has new lines, and `ops` checks an
//! item with it before adding the item.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};

use super::Dispatcher;
use crate::agents::{AgentRegistry, SandboxMode};
use crate::event::{Message, RunEvent};
use crate::ids;
use crate::ids::{ORCHESTRATOR, QUEUE_INBOX, TaskId};
use crate::plan::{Task, TaskAction, inherit_from_requester, key_that_needs_git};
use crate::schedule::Schedule;
use crate::work_queue::{QueueItem, QueueItemState};

/// Bounds how many tasks a run's tasks may add, since tasks that add tasks could go on without end.
const MAX_ADDED_BY_TASKS: usize = 20;

impl Dispatcher<'_> {
    /// Makes a task of each new item that is addressed to an agent or pod, or declines it.
    /// Returns whether there were any such items.
    pub(super) fn add_queued_tasks(&mut self) -> Result<bool> {
        let schedule = self.journal.schedule();
        let is_new = |item: &&QueueItem| {
            item.state == QueueItemState::Task
                && !schedule.added_tasks().iter().any(|it| it.id.as_str() == item.id)
        };
        let items: Vec<_> = schedule.queue().items().iter().filter(is_new).cloned().collect();
        for item in &items {
            match task_from_queue_item(item, self.journal.schedule(), &self.settings.agents) {
                Ok(task) => self.record([RunEvent::TaskAdded { added: Arc::new(task) }.into()])?,
                Err(error) => {
                    let decline =
                        Message::from_text("block", ORCHESTRATOR, QUEUE_INBOX, &error.to_string());
                    self.send_mail(decline.with_field("item", &item.id))?;
                }
            }
        }
        if !items.is_empty() {
            self.prepare_new_tasks()?;
        }
        Ok(!items.is_empty())
    }
}

/// The task that a queue item becomes: the item's text with the plan's defaults. If another task asked for it, it
/// inherits that task's restrictions.
pub fn task_from_queue_item(
    item: &QueueItem,
    schedule: &Schedule,
    agents: &AgentRegistry,
) -> Result<Task> {
    let id = TaskId::new(&item.id);
    let name = item.owner.as_deref().unwrap_or_default();
    ids::validate_task_id(&item.id).map_err(anyhow::Error::msg)?;
    ensure!(
        schedule.entry(&id).is_none() && schedule.removed_entry(&id).is_none(),
        "the run has a task `{id}` already\n\
         hint: `orchestrate send --follow-up {id}` gives it more to do"
    );
    let named = agents.resolve(name);
    ensure!(agents.has_name(name), "there is no agent or pod `{name}`");
    let problems: Vec<_> =
        named.iter().filter_map(|it| agents.get(it)?.executable().err()).collect();
    ensure!(problems.len() < named.len() || agents.allows_worker_agents(), "{}", problems[0]);

    let action = TaskAction::Prompt(item.body.as_str().into());
    let defaults = schedule.plan().defaults.as_deref().cloned();
    let defaults = defaults.unwrap_or_else(|| Task::new(id.clone(), action.clone()));
    let mut task = Task { id, agents: named, ..defaults };
    task.spec.action = action;
    if !item.subject.is_empty() {
        task.title = Some(item.subject.clone());
    }
    if !item.needs.is_empty() {
        task.spec.needs = item.needs.iter().map(|need| TaskId::new(need)).collect();
    }
    for need in &task.spec.needs {
        ensure!(schedule.entry(need).is_some(), "the run has no task `{need}`");
    }
    // The plan's reader checks only the plan's own tasks for this, and they may all have replaced the default.
    if let Some(key) = key_that_needs_git(&task).filter(|_| schedule.plan().workspace.shared) {
        bail!("{key} in [defaults] needs git and worktrees, which a shared folder does without");
    }

    let requesters = [Some(&item.from), item.assigned_by.as_ref()].into_iter().flatten();
    let requesters: Vec<_> =
        requesters.filter_map(|name| schedule.entry(&TaskId::new(name))).collect();
    let Some(requester) = requesters.last().map(|entry| &entry.task) else {
        task.spec.verify.extend(item.verify.iter().cloned());
        return Ok(task);
    };

    let by_tasks = schedule.added_tasks().iter().filter(|added| added.parent.is_some()).count();
    ensure!(
        by_tasks < MAX_ADDED_BY_TASKS,
        "tasks have added {MAX_ADDED_BY_TASKS} tasks to this run, and only the user can add more"
    );
    ensure!(item.verify.is_empty(), "only the user can give an item its own `verify`");
    for agent in task.agents.iter().filter_map(|name| agents.get(name)) {
        ensure!(
            agent.sandbox != SandboxMode::Off || requester.agents.contains(&agent.name),
            "agent `{}` is not confined, so only the user can give it a task",
            agent.name
        );
    }
    Ok(inherit_from_requester(task, requester))
}
