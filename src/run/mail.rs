//! Handles a live run's mail for the event loop: records what others have appended to the inboxes, passes it to the
//! tasks in seats, and tells senders about mail that cannot be delivered.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::Run;
use crate::config::{self, Agents, SandboxMode};
use crate::event::{
    Action, Changes, Event, Item, ItemState, Message, ORCHESTRATOR, Parent, QUEUE, RunEvent, Task,
    TaskEvent, TaskId, Voice, text,
};
use crate::schedule::Schedule;

/// Bounds how many tasks a run's tasks may add, since tasks that add tasks could go on without end.
const MOST_ADDED_BY_TASKS: usize = 20;

impl Run<'_> {
    /// Records the new lines of these inboxes. Returns whether there were any.
    pub(super) fn collect(&mut self, inboxes: impl IntoIterator<Item = String>) -> Result<bool> {
        let mut has_mail = false;
        for inbox in inboxes {
            loop {
                let events = self.journal.new_mail(&inbox);
                if events.is_empty() {
                    break;
                }
                has_mail = true;
                self.record(events)?;
            }
            if inbox == QUEUE {
                has_mail |= self.take_up_items()?;
            }
        }
        Ok(has_mail)
    }

    /// Records the new lines of these inbox files. `None` stands for every file.
    pub(super) fn collect_files(&mut self, files: Option<HashSet<PathBuf>>) -> Result<bool> {
        self.collect(self.journal.inboxes_among(files.as_ref()))
    }

    /// Records a task's new mail, so that its next step does not miss a line that was appended a moment ago.
    pub(super) fn collect_for(&mut self, task: &TaskId) -> Result<()> {
        let inbox = self.journal.schedule().entry(task).map(|it| it.task.public_id().to_string());
        self.collect(inbox).map(drop)
    }

    /// Sends each task in a seat the present state of its mailbox.
    pub(super) fn refresh_posts(&self) {
        for (task, seated) in &self.seated {
            if let Some(entry) = self.journal.schedule().entry(task) {
                seated.post.send_replace(entry.progress.post.clone());
            }
        }
    }

    /// Tells the senders that a task's mail will not arrive. Call it before `MailReturned` is recorded.
    pub(super) fn notify_senders(&mut self, task: &TaskId, reason: &str) -> Result<()> {
        let Some(entry) = self.journal.schedule().entry(task) else { return Ok(()) };
        let letters: Vec<_> =
            entry.progress.post.unanswered().map(|it| it.message.clone()).collect();
        let mut told = HashSet::from([ORCHESTRATOR]);
        for first in letters.iter().filter(|letter| told.insert(&letter.from)) {
            let ids = letters.iter().filter(|it| it.from == first.from).map(|it| &it.id);
            let body = format!("Not delivered, because {reason}: {}", text::list(ids, 20));
            let subject = format!("Undeliverable: {}", text::line(&first.subject, 100));
            if self.journal.has_inbox(&first.from) {
                let notice =
                    Message::new("task_report", ORCHESTRATOR, &first.from, &subject, &body);
                self.post(notice.with("returned", &first.id))?;
            }
        }
        Ok(())
    }

    /// Makes a task of each new item that is addressed to an agent or pod, or declines it. Returns whether there were any.
    fn take_up_items(&mut self) -> Result<bool> {
        let schedule = self.journal.schedule();
        let is_new = |item: &&Item| {
            item.state == ItemState::Task
                && !schedule.added().iter().any(|it| it.id.as_str() == item.id)
        };
        let items: Vec<_> = schedule.queue().items().iter().filter(is_new).cloned().collect();
        for item in &items {
            match task_for(item, self.journal.schedule(), &self.settings.agents) {
                Ok(task) => self.record([RunEvent::TaskAdded { added: Arc::new(task) }.into()])?,
                Err(refusal) => {
                    let decline =
                        Message::saying("block", ORCHESTRATOR, QUEUE, &refusal.to_string());
                    self.post(decline.with("item", &item.id))?;
                }
            }
        }
        if !items.is_empty() {
            self.welcome_tasks()?;
        }
        Ok(!items.is_empty())
    }

    fn post(&mut self, message: Message) -> Result<()> {
        let suffix = format!("{:06x}", fastrand::u32(..1 << 24));
        let message = Message { task_id: self.journal.dir().id.to_string(), ..message };
        let inbox = message.to.clone();
        let message = message.stamped(jiff::Timestamp::now(), &suffix);
        self.record([RunEvent::MailPosted {
            inbox,
            message: Arc::new(message),
            voice: Voice::Mail,
        }
        .into()])
    }
}

/// Whether recording `event` can change the mail of a task in a seat.
pub(super) fn concerns_mail(event: &Event) -> bool {
    matches!(
        event,
        Event::Run(RunEvent::MailPosted { .. })
            | Event::Task { event: TaskEvent::MailDelivered { .. }, .. }
    )
}

/// The task that a queue item becomes: the item's text with the plan's defaults. If another task asked for it, it
/// inherits that task's restrictions.
pub fn task_for(item: &Item, schedule: &Schedule, agents: &Agents) -> Result<Task> {
    let id = TaskId::new(&item.id);
    let name = item.owner.as_deref().unwrap_or_default();
    config::check_id(&item.id).map_err(anyhow::Error::msg)?;
    ensure!(
        schedule.entry(&id).is_none() && schedule.retired(&id).is_none(),
        "the run has a task `{id}` already\n\
         hint: `orchestrate send --follow-up {id}` gives it more to do"
    );
    let named = agents.resolve(name);
    ensure!(agents.knows(name), "there is no agent or pod `{name}`");
    let problems: Vec<_> =
        named.iter().filter_map(|it| agents.get(it)?.executable().err()).collect();
    ensure!(problems.len() < named.len() || agents.admits_others(), "{}", problems[0]);
    let needs: Vec<_> = item.needs.iter().map(|need| TaskId::new(need)).collect();
    for need in &needs {
        ensure!(schedule.entry(need).is_some(), "the run has no task `{need}`");
    }

    let action = Action::Prompt(item.body.clone());
    let defaults = schedule.plan().defaults.as_deref().cloned();
    let defaults = defaults.unwrap_or_else(|| Task::new(id.clone(), action.clone()));
    let title = Some(item.subject.clone()).filter(|subject| !subject.is_empty());
    let mut task = Task { id, action, title, needs, agents: named, ..defaults };
    let askers = [Some(&item.from), item.assigned_by.as_ref()].into_iter().flatten();
    let askers: Vec<_> = askers.filter_map(|name| schedule.entry(&TaskId::new(name))).collect();
    let Some(asker) = askers.last().map(|entry| &entry.task) else {
        task.verify.extend(item.verify.iter().cloned());
        return Ok(task);
    };

    let by_tasks = schedule.added().iter().filter(|added| added.parent.is_some()).count();
    ensure!(
        by_tasks < MOST_ADDED_BY_TASKS,
        "tasks have added {MOST_ADDED_BY_TASKS} tasks to this run, and only the user can add more"
    );
    ensure!(item.verify.is_empty(), "only the user can give an item its own `verify`");
    for agent in task.agents.iter().filter_map(|name| agents.get(name)) {
        ensure!(
            agent.sandbox != SandboxMode::Off || asker.agents.contains(&agent.name),
            "agent `{}` is not confined, so only the user can give it a task",
            agent.name
        );
    }
    for (own, inherited) in [(&mut task.protect, &asker.protect), (&mut task.locks, &asker.locks)] {
        own.retain(|it| !inherited.contains(it));
        own.extend(inherited.iter().cloned());
    }
    task.allow_secrets.retain(|glob| asker.allow_secrets.contains(glob));
    Ok(Task {
        writes: asker.writes.clone(),
        within: asker.within.clone(),
        changes: if asker.changes == Changes::None { Changes::None } else { task.changes },
        review: asker.review.clone().or(task.review.clone()),
        parent: Some(Parent::Queue(asker.id.clone())),
        ..task
    })
}
