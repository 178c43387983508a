//! Pushes a run's new events to its git remote, in the background. Landings push by themselves, so this is for the
//! spend, the plans and the unfinished work. The event loop starts it, and tells it of each event.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use crate::store::GitRemote;

/// The minimum time between two pushes that nobody waits for.
const PUSH_INTERVAL: Duration = Duration::from_secs(2);
/// A remote that is slower than this does not hold up the work.
const MAX_WAIT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct RemotePusher {
    has_new_events: Notify,
    is_awaited: Notify,
    /// How many waits have begun.
    waits: Cell<u64>,
    /// How many had begun before the latest push that has ended.
    served_waits: watch::Sender<u64>,
}

impl RemotePusher {
    pub fn note_new_events(&self) {
        self.has_new_events.notify_one();
    }

    /// Asks for a push at once, and waits until it has been tried. Those who wait together share one push.
    pub async fn push_now(&self) {
        let wait = self.waits.get() + 1;
        self.waits.set(wait);
        self.has_new_events.notify_one();
        self.is_awaited.notify_one();
        let mut served = self.served_waits.subscribe();
        let _ = timeout(MAX_WAIT, served.wait_for(|served| *served >= wait)).await;
    }

    pub async fn run(self: Rc<Self>, remote: Rc<GitRemote>) {
        loop {
            self.has_new_events.notified().await;
            let waits = self.waits.get();
            if let Err(error) = remote.push(&[]).await {
                tracing::warn!("{error:#}");
            }
            self.served_waits.send_replace(waits);
            tokio::select! {
                () = sleep(PUSH_INTERVAL) => {}
                () = self.is_awaited.notified() => {}
            }
        }
    }
}
