//! Remembers the answers to agents' requests for hosts, so that a run asks about each host only once.
//! Each run's `WorkspaceFactory` has one, which `broker` uses.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use tokio::sync::OnceCell;

/// Further hosts are refused, and nobody is asked.
const MAX_HOSTS: usize = 1000;

#[derive(Default)]
pub struct HostAnswers(Mutex<HashMap<String, Arc<OnceCell<bool>>>>);

impl HostAnswers {
    /// Returns the stored answer, or calls `decide`. Callers that arrive meanwhile share its answer.
    pub async fn get_or_decide(&self, host: &str, decide: impl AsyncFnOnce() -> bool) -> bool {
        let answer = {
            let mut answers = self.0.lock().expect("no panic while it is held");
            if answers.len() >= MAX_HOSTS && !answers.contains_key(host) {
                return false;
            }
            answers.entry(host.into()).or_default().clone()
        };
        *answer.get_or_init(|| decide()).await
    }

    pub fn allow(&self, host: &str) {
        let mut answers = self.0.lock().expect("no panic while it is held");
        if answers.len() < MAX_HOSTS {
            answers.insert(host.into(), Arc::new(true.into()));
        }
    }
}
