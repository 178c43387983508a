//! Lets a task lend its place to another while only its checks are going. `attempt` lends and reclaims, and `run_pool`
//! ends the loan when it takes the seat back.
//!
//! A place is what a seat takes of `--jobs`. The lender keeps its worktree and its session, so it still counts as one of
//! its agent's `seats`.

use std::cell::RefCell;
use std::rc::Weak;

use tokio::sync::oneshot;

use super::shared_pool::{Loan, SharedPool};

/// The place of a seat that has been granted.
#[derive(Clone)]
pub struct Place {
    pub(super) shared_pool: Weak<RefCell<SharedPool>>,
    pub(super) member: u64,
    pub(super) grant: u64,
}

impl Place {
    /// Frees the place for another task. No more places are lent than there are, which bounds the processes and worktrees.
    pub fn lend(&self) {
        let Some(shared_pool) = self.shared_pool.upgrade() else { return };
        let pool = &mut *shared_pool.borrow_mut();
        let Some(member) = pool.members.get_mut(&self.member) else { return };
        let is_lent = pool.loans.iter().any(|loan| loan.grant == self.grant);
        if !is_lent && pool.loans.len() < pool.jobs && member.share.lent < member.jobs {
            member.share.lent += 1;
            pool.loans.push(Loan { member: self.member, grant: self.grant, reclaimed: None });
            pool.return_places();
            pool.wake_all();
        }
    }

    /// Waits until the task has a place again. It comes before every task that has yet to start.
    pub async fn reclaim(&self) {
        if let Some(returned) = self.ask_for_return() {
            let _ = returned.await;
        }
    }

    /// Ends the loan, if there is one, even if that exceeds `--jobs` for a while.
    pub fn reclaim_now(&self) {
        if let Some(shared_pool) = self.shared_pool.upgrade() {
            shared_pool.borrow_mut().end_loan(self.grant);
        }
    }

    /// Returns `None` if the place is not lent.
    fn ask_for_return(&self) -> Option<oneshot::Receiver<()>> {
        let shared_pool = self.shared_pool.upgrade()?;
        let mut pool = shared_pool.borrow_mut();
        let (reclaimed, returned) = oneshot::channel();
        pool.loans.iter_mut().find(|loan| loan.grant == self.grant)?.reclaimed = Some(reclaimed);
        pool.return_places();
        Some(returned)
    }
}
