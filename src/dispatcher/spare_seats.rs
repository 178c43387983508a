//! Prepares seats while agents work, for the tasks that will be ready once theirs have landed. The event loop calls it.

use std::collections::BTreeMap;

use futures_util::future::OptionFuture;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::Dispatcher;
use super::assignment::build_assignment;
use crate::attempt;
use crate::event::SeatPurpose;
use crate::job_channel::SLOW_STEP;
use crate::pool::Seat;

/// One seat is prepared at a time, so that the agents' own builds keep most of the machine.
#[derive(Default)]
pub(super) enum SparePreparation {
    #[default]
    Idle,
    /// A turn has started. If it is still going at this time, it is worth looking for a seat to prepare.
    DueAt(Instant),
    /// The job returns the seat, unless it could not be prepared.
    Running(JoinHandle<Option<Box<Seat>>>),
    /// A task will meet the same failure, and report it.
    Failed,
}

impl SparePreparation {
    pub fn note_turn(&mut self) {
        if matches!(self, Self::Idle) {
            *self = Self::DueAt(Instant::now() + SLOW_STEP);
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        if let Self::DueAt(moment) = self { Some(*moment) } else { None }
    }

    /// Waits for the job. Returns `None` at once if there is none. It is cancel-safe.
    pub async fn finished(&mut self) -> Option<Option<Box<Seat>>> {
        let job = if let Self::Running(job) = self { Some(job) } else { None };
        OptionFuture::from(job).await.map(|joined| joined.ok().flatten())
    }
}

impl Dispatcher<'_> {
    pub(super) fn prepare_spare_seat_if_due(&mut self) {
        if self.spare_seat.deadline().is_some_and(|due| due <= Instant::now()) {
            self.spare_seat = self.start_spare_seat().unwrap_or_default();
        }
    }

    pub(super) fn finish_spare_seat(&mut self, prepared: Option<Box<Seat>>) {
        self.spare_seat = match prepared {
            Some(seat) => {
                self.pool.add_spare_seat(*seat);
                SparePreparation::DueAt(Instant::now())
            }
            None => SparePreparation::Failed,
        };
    }

    fn start_spare_seat(&self) -> Option<SparePreparation> {
        let schedule = self.journal.schedule();
        let settings = &schedule.plan().workspace;
        if settings.setup.is_empty() || schedule.halt().is_some() {
            return None;
        }
        let branch = schedule.landing_branch(None)?;
        let mut by_agent: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for entry in schedule.upcoming() {
            if let Some(agent) = schedule.agents_for(entry).first() {
                by_agent.entry(agent.clone()).or_default().push(&entry.task.id);
            }
        }
        let (task, mut seat) = by_agent.iter().find_map(|(agent, tasks)| {
            Some((*tasks.last()?, Box::new(self.pool.spare_seat(agent, tasks.len())?)))
        })?;

        let mut assignment = build_assignment(schedule, task, SeatPurpose::Work);
        assignment.starts_from = vec![branch];
        let (_, mailbox) = watch::channel(assignment.progress.mailbox.clone());
        let context = self.attempt_context(&assignment, self.stop.1.clone(), mailbox);
        Some(SparePreparation::Running(tokio::task::spawn_local(async move {
            if attempt::prepare_seat(&assignment, &mut seat, &context).await {
                return Some(seat);
            }
            // The removal of the run's worktrees meets any error again.
            let _ = seat.workspace.remove().await;
            None
        })))
    }
}
