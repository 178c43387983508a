//! Puts a task's receipt together from all its turns and landings. `apply` calls it.

use std::sync::Arc;

use super::stage::Acceptance;
use super::state::ProgressState;
use crate::event::Receipt;

impl ProgressState {
    /// Keeps what the agent has said so far, before a new attempt or a repair goes on from the same work.
    pub(super) fn keep_replies(&mut self) {
        let filed = self.receipt_notes.filed.take();
        // A command starts from clean files each time, so only its last output describes its work.
        let goes_on = self.agent.is_some() && (self.work.is_some() || self.watched_since.is_some());
        if goes_on && self.turn.is_finished {
            let said = filed.unwrap_or_else(|| Arc::new(Receipt::from_reply(&self.replies())));
            self.receipt_notes.earlier_turns = Some(join(&self.receipt_notes.earlier_turns, said));
        }
        self.turn.earlier_replies.clear();
    }

    /// Takes the receipt of work that has passed its checks.
    pub(super) fn set_checked_receipt(&mut self, checked: &Receipt) {
        let notes = &self.receipt_notes;
        let approved =
            notes.latest_work.as_ref().filter(|_| self.checks.acceptance == Acceptance::Approved);
        let Receipt { summary, open_questions, claims, .. } =
            notes.filed.as_deref().unwrap_or(checked).clone();
        let approved_by = approved.and_then(|it| it.approved_by.clone());
        let latest = Receipt { summary, open_questions, claims, approved_by, ..checked.clone() };
        self.set_work_receipt(join(&notes.earlier_turns, Arc::new(latest)));
    }

    pub(super) fn note_approval(&mut self, reviewer: &str) {
        if let Some(receipt) = self.receipt_notes.latest_work.as_deref() {
            let approved_by = Some(reviewer.to_owned());
            self.set_work_receipt(Arc::new(Receipt { approved_by, ..receipt.clone() }));
        }
    }

    pub(super) fn set_work_receipt(&mut self, receipt: Arc<Receipt>) {
        self.receipt = Some(join(&self.receipt_notes.landed, receipt.clone()));
        self.receipt_notes.latest_work = Some(receipt);
    }
}

fn join(earlier: &Option<Arc<Receipt>>, later: Arc<Receipt>) -> Arc<Receipt> {
    earlier.as_ref().map_or(later.clone(), |earlier| Arc::new(earlier.followed_by(&later)))
}
