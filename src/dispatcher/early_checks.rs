//! Has the next batch checked while the merge queue is still checking this one. The event loop calls it.
//!
//! An early check lands nothing and blames nobody. If it passes, the landing of the same tasks on the same tip finds
//! its checks passed. In any other case that landing runs them as usual.

use anyhow::Result;
use tokio::sync::watch;

use super::assignment::build_candidate;
use super::{Dispatcher, JobResult};
use crate::ids::{Oid, TaskId};
use crate::job_channel::{StopLevel, StopSignal};
use crate::merge_queue::{EarlyResult, MergeQueue};
use crate::schedule::{Schedule, TaskPhase};

pub(super) struct EarlyChecks {
    /// The head of the batch that the merge queue is checking, once that has turned out slow.
    pub slow_stack: watch::Receiver<Option<Oid>>,
    /// `None` while a job is using it.
    pub merge_queue: Option<Box<MergeQueue>>,
    /// Stops that job.
    pub stop: watch::Sender<StopLevel>,
    /// The latest early check, until a landing adopts it or it is given up.
    latest: Option<EarlyCheck>,
}

struct EarlyCheck {
    /// The commit that the branch is expected to move to.
    on_top_of: Oid,
    tasks: Vec<TaskId>,
    result: EarlyResult,
}

impl EarlyChecks {
    pub fn beside(merge_queue: &MergeQueue) -> Self {
        Self {
            slow_stack: merge_queue.slow_stack.subscribe(),
            merge_queue: Some(Box::new(merge_queue.for_early_checks())),
            stop: StopSignal::channel().0,
            latest: None,
        }
    }

    pub fn is_running(&self) -> bool {
        self.merge_queue.is_none()
    }

    /// Gives up an early check that counted on another tip than the one that a landing has left.
    pub fn note_tip(&mut self, tip: Option<&Oid>) {
        self.give_up_if(|latest| Some(&latest.on_top_of) != tip);
    }

    /// Gives up an early check of a task that no longer waits to land, as after a cancel.
    pub fn note_phases(&mut self, schedule: &Schedule) {
        let is_to_land = |task| {
            let phase = schedule.entry(task).map(|entry| entry.phase());
            matches!(phase, Some(TaskPhase::Checked | TaskPhase::Landing))
        };
        let has_lost_task = self.latest.as_ref().is_some_and(|it| !it.tasks.iter().all(is_to_land));
        self.give_up_if(|_| has_lost_task);
    }

    /// Narrows `batch` to the tasks of the early check. If it lacks one of them, that check is given up.
    pub fn narrow_batch(&mut self, batch: &mut Vec<TaskId>) {
        self.give_up_if(|latest| !latest.tasks.iter().all(|task| batch.contains(task)));
        if let Some(latest) = &self.latest {
            batch.clone_from(&latest.tasks);
        }
    }

    /// The result for the landing of the batch that has just been narrowed.
    pub fn take_result(&mut self) -> Option<EarlyResult> {
        self.latest.take().map(|latest| latest.result)
    }

    fn give_up_if(&mut self, is_useless: impl FnOnce(&EarlyCheck) -> bool) {
        if self.latest.take_if(|latest| is_useless(latest)).is_some() {
            self.stop.send_replace(StopLevel::Everything);
        }
    }

    pub async fn close(&mut self) -> Result<()> {
        match &mut self.merge_queue {
            Some(merge_queue) => merge_queue.workspace.get_mut().release().await,
            None => Ok(()),
        }
    }
}

impl Dispatcher<'_> {
    /// Starts an early check, if the merge queue's own check is slow and other tasks wait to land.
    pub(super) fn start_early_check(&mut self) {
        let Some(head) = self.early_checks.slow_stack.borrow().clone() else { return };
        let schedule = self.journal.schedule();
        if self.early_checks.latest.is_some() || schedule.halt().is_some() {
            return;
        }
        let entries: Vec<_> = schedule.next_batch().collect();
        if entries.is_empty() {
            return;
        }
        let Some(mut merge_queue) = self.early_checks.merge_queue.take() else { return };
        (self.early_checks.stop, merge_queue.stop) = StopSignal::channel();
        merge_queue.profile = self.profile_for_all();
        let tasks = entries.iter().map(|entry| entry.task.id.clone()).collect();
        let batch = entries.iter().map(|entry| build_candidate(schedule, entry)).collect();
        let (job, result) = merge_queue.check_early(head.clone(), batch);
        self.early_checks.latest = Some(EarlyCheck { on_top_of: head, tasks, result });
        self.jobs.spawn_local(async move { JobResult::EarlyCheck(job.await) });
    }
}
