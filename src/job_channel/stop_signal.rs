//! Tells a job to stop its turns, or everything. The dispatcher sends the signal, and `attempt`, `merge_queue`,
//! `checks` and `process` watch it while they wait.

use serde::{Deserialize, Serialize};
use tokio::sync::watch;

/// How much of a job must stop. A stronger request replaces a weaker one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum StopLevel {
    Nothing,
    /// Stop the agents' turns, which cost money. The work of finished turns is still checked.
    Turns,
    Everything,
}

/// The receiving end of a request to stop, which a job can poll or wait for.
#[derive(Clone)]
pub struct StopSignal(watch::Receiver<StopLevel>);

impl StopSignal {
    pub fn channel() -> (watch::Sender<StopLevel>, Self) {
        let (sender, receiver) = watch::channel(StopLevel::Nothing);
        (sender, Self(receiver))
    }

    pub fn subscribe(sender: &watch::Sender<StopLevel>) -> Self {
        Self(sender.subscribe())
    }

    pub fn has_reached(&self, level: StopLevel) -> bool {
        *self.0.borrow() >= level
    }

    pub async fn reached(&self, level: StopLevel) {
        let _ = self.0.clone().wait_for(|stop| *stop >= level).await;
    }

    /// Runs `work` to its end, unless the stop reaches `level` first. Then it drops `work` and returns `None`.
    pub fn run_until<T>(
        &self,
        level: StopLevel,
        work: impl Future<Output = T>,
    ) -> impl Future<Output = Option<T>> {
        // An `async fn` would hold `work` twice, and so would double in size at each level of nesting.
        let work = Box::pin(work);
        async move {
            tokio::select! {
                biased;
                () = self.reached(level) => None,
                result = work => Some(result),
            }
        }
    }
}
