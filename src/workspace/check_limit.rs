//! Limits how many checks run at once, so that many seats do not start more builds than the machine has cores.
//! The runs of a daemon or a worker share one limit, and `checks` waits for it.

use std::num::NonZeroUsize;
use std::sync::Arc;

use tokio::sync::{Semaphore, SemaphorePermit};

#[derive(Clone)]
pub struct CheckLimit {
    size: usize,
    permits: Arc<Semaphore>,
}

impl CheckLimit {
    /// A limit of `checks`, or else of one for each core. One core gets two, so that a check that hangs does not hold
    /// up all others.
    pub fn new(checks: Option<NonZeroUsize>) -> Self {
        let cores = || std::thread::available_parallelism().map_or(2, |it| it.get().max(2));
        let size = checks.map_or_else(cores, NonZeroUsize::get).min(Semaphore::MAX_PERMITS);
        Self { size, permits: Arc::new(Semaphore::new(size)) }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// Waits until a check may start. It counts until the result is dropped.
    pub async fn wait(&self) -> SemaphorePermit<'_> {
        self.permits.acquire().await.expect("the semaphore is never closed")
    }
}
