//! Decides whether an agent may connect to a host that its sandbox does not allow yet, by treating the connection as
//! a `fetch` request. `attempt` serves these requests during a turn.

use futures_util::StreamExt;
use futures_util::stream::poll_fn;
use tokio::sync::mpsc;

use super::Broker;
use super::approval::RequestPhase;
use crate::acp::ToolUse;
use crate::sandbox::{HostFilter, HostRequest};

const MAX_OPEN_REQUESTS: usize = 64;

impl Broker<'_> {
    /// Serves the agent's process, and its terminals, for as long as this is polled.
    pub async fn serve_hosts(&self, process: Option<&HostFilter>) {
        let (sender, mut requests) = mpsc::channel(MAX_OPEN_REQUESTS);
        let terminals =
            self.launch.sandbox.as_ref().and_then(|sandbox| sandbox.host_filter.as_deref());
        for filter in process.into_iter().chain(terminals) {
            filter.send_requests_to(sender.clone());
        }
        let answer = async |HostRequest { host, allow }| {
            let decide = async || {
                let target = Some(host.clone());
                let fetch = ToolUse { kind: "fetch".into(), target, ..ToolUse::default() };
                self.apply_verdict(&fetch, self.policy.judge_host(&host), RequestPhase::Action)
                    .await
                    .is_ok()
            };
            let _ = allow.send(self.host_answers.get_or_decide(&host, decide).await);
        };
        poll_fn(|context| requests.poll_recv(context))
            .for_each_concurrent(MAX_OPEN_REQUESTS, answer)
            .await;
    }

    /// Allows the host of a URL that the agent may fetch, since the agent is about to connect to it.
    pub(super) fn allow_host_of(&self, fetch: &ToolUse) {
        let url = fetch.target.as_ref().and_then(|url| url.parse::<hyper::Uri>().ok());
        if let Some(host) = url.as_ref().and_then(hyper::Uri::host) {
            self.host_answers.allow(&host.to_ascii_lowercase());
        }
    }
}
