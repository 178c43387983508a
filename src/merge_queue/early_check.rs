//! Checks a batch on top of one that has not landed yet, and hands the result to that batch's landing. `dispatcher`
//! runs the check on a copy of the merge queue.

use std::sync::Arc;

use tokio::sync::{Notify, oneshot};

use super::batch::CommitStack;
use super::{CheckTarget, MergeCandidate, MergeQueue};
use crate::ids::Oid;
use crate::process::{Log, StepError};
use crate::workspace::Reuse;

/// What a landing gets of an early check, which may still be running.
pub struct EarlyResult {
    /// The output is held in memory, so that it is not mixed into that of the batch before.
    output: Log,
    output_written: Arc<Notify>,
    /// The digests of the lists that have passed.
    passed: oneshot::Receiver<Vec<String>>,
}

impl MergeQueue {
    pub fn for_early_checks(&self) -> Self {
        self.copy_for_checks(Reuse::TasksWork)
    }

    /// Returns a job that runs the checks which the landing of `batch` on `tip` would, and then gives the queue back.
    pub fn check_early(
        mut self: Box<Self>,
        tip: Oid,
        batch: Vec<MergeCandidate>,
    ) -> (impl Future<Output = Box<Self>>, EarlyResult) {
        let (output_written, (sender, passed)) = (Arc::<Notify>::default(), oneshot::channel());
        self.log = Log::in_memory(self.log.secrets().clone(), output_written.clone());
        let result = EarlyResult { output: self.log.clone(), output_written, passed };
        let job = async move {
            // A failure or an error is left for the landing to meet and judge.
            let _ = sender.send(self.run_early_checks(&tip, &batch).await.unwrap_or_default());
            self
        };
        (job, result)
    }

    async fn run_early_checks(
        &mut self,
        tip: &Oid,
        batch: &[MergeCandidate],
    ) -> Result<Vec<String>, StepError> {
        self.set_compares_tests(batch);
        let (mut stack, mut passed) = (CommitStack::on(tip), Vec::new());
        for candidate in batch {
            // The landing too leaves out a task that conflicts.
            self.add_to_stack(&mut stack, candidate).await?;
        }
        if stack.head == *tip {
            return Ok(passed);
        }
        let target = CheckTarget::warm(&stack.head, tip);
        for checks in self.stack_checks(tip, &stack).await? {
            if self.check(target, &checks).await?.is_some() {
                return Ok(Vec::new());
            }
            passed.push(self.digest(target, &checks).await?);
        }
        Ok(passed)
    }

    /// Waits for an early check of the batch that is about to land, and shows its output meanwhile.
    pub async fn adopt(&mut self, mut early: EarlyResult) {
        let passed = loop {
            tokio::select! {
                passed = &mut early.passed => break passed.unwrap_or_default(),
                () = early.output_written.notified() => self.log.append(&early.output),
            }
        };
        self.log.append(&early.output);
        for digest in passed {
            self.passed_lists.insert(digest);
        }
    }
}
