//! Subscribes a caller to one of the daemon's live feeds. `server` calls it for its WebSocket clients.

use super::context::OpContext;
use crate::daemon::{Subscription, run_on_own_thread};
use crate::ipc::OpResult;

impl OpContext {
    /// `topic` is `events`, `status`, `transcript` or `changes`.
    pub async fn subscribe(
        &self,
        topic: &'static str,
        run: Option<String>,
        task: Option<String>,
        since: u64,
    ) -> OpResult<Subscription> {
        let (context, host) = (self.clone(), self.require_daemon()?.clone());
        run_on_own_thread(move || async move {
            if topic == "changes" {
                return Ok(host.feeds.subscribe_to_changes());
            }
            let run = context.find_run(run.as_deref())?;
            match topic {
                "events" => Ok(host.feeds.subscribe_to_events(run, since)),
                "status" => Ok(host.feeds.subscribe_to_status(&run)),
                _ => Ok(Subscription::for_transcript(run, task)?),
            }
        })
        .await
    }
}
