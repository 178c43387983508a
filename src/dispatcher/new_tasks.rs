//! Prepares tasks that are new in the graph. It is called when the run starts, when a group or goal is split, and when
//! a queue item becomes a task.

use anyhow::Result;

use super::{ControlRequest, Dispatcher, adopt_landings};
use crate::event::{Event, TaskEvent};
use crate::schedule::TaskPhase;
use crate::store::{EarlyWebhook, Ledger};

impl Dispatcher<'_> {
    /// Handles tasks that are new in the graph: adopts their landings from the branch, adds their agents to the pool,
    /// reopens those named by `--redo`, and delivers the webhooks that came early for them.
    pub(super) fn prepare_new_tasks(&mut self) -> Result<()> {
        adopt_landings(self.journal, &self.settings.history)?;
        let schedule = self.journal.schedule();
        let wanted = schedule.added_tasks().iter().flat_map(|task| task.all_agents());
        for agent in wanted.filter_map(|name| self.settings.agents.get(name)) {
            self.pool.add_agent(agent);
        }
        let mut events = Vec::new();
        self.settings.redo.retain(|task| {
            let is_known = schedule
                .entry(task)
                .is_some_and(|entry| entry.parts.is_some() || !entry.task.has_parts());
            let parts = schedule.parts_or_self(task).filter(|_| is_known);
            events.extend(parts.filter_map(|entry| {
                let event = match entry.phase() {
                    TaskPhase::Working => return None,
                    _ if entry.progress.has_landed() => TaskEvent::TaskReopened { failure: None },
                    _ => schedule.may_retry(entry).then_some(TaskEvent::TaskRetried)?,
                };
                Some(Event::task(&entry.task.id, event))
            }));
            !is_known
        });
        self.record(events)?;
        self.deliver_early_webhooks()
    }

    fn deliver_early_webhooks(&mut self) -> Result<()> {
        let Some(ledger) = Ledger::open_existing(self.journal.dir().data_dir())? else {
            return Ok(());
        };
        for EarlyWebhook { row_id: number, name, body, by, is_addressed } in
            ledger.early_webhooks_for(&self.journal.dir().id)?
        {
            let schedule = self.journal.schedule();
            if schedule.awaits_signal(&name) {
                let request = ControlRequest::Signal { name, body };
                self.record(
                    request.attribution_event(by).into_iter().chain(request.events(schedule)?),
                )?;
            } else if !(is_addressed && schedule.has_signal(&name)) {
                continue;
            }
            ledger.remove_early_webhook(number)?;
        }
        Ok(())
    }
}
