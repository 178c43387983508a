//! Decides whether a sandbox may reach a host, and keeps a record of each decision.
//! `proxy` and `dns` ask it, and it passes an agent's unknown hosts on to `broker`.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use crate::sandbox::{LearnedHosts, SandboxPolicy};
use crate::text;

/// How long an unknown host waits to be learned. It is less than most programs wait for a proxy's answer.
const LEARNING_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HOSTS_LOGGED: usize = 100;
const MAX_ADDRESSES: usize = 4096;

#[derive(Debug)]
pub struct HostFilter {
    policy: SandboxPolicy,
    learned: Arc<LearnedHosts>,
    unknown: UnknownHosts,
    /// This filter's own log, and that of its worktree.
    logs: [Arc<HostLog>; 2],
    /// Where questions about unknown hosts go. It has a receiver only during a turn.
    requests: Mutex<Option<mpsc::Sender<HostRequest>>>,
    /// The name behind each address that the resolver has given out.
    names: Mutex<HashMap<IpAddr, String>>,
}

/// What happens to a host that the policy does not open.
#[derive(Clone, Debug)]
pub enum UnknownHosts {
    Refuse,
    /// Allow it and remember it. This is for the user's own code.
    Learn,
    /// Ask the rules or the user. This is for an agent. The hosts that match `telemetry_hosts` are refused unrecorded.
    Ask {
        telemetry_hosts: Vec<String>,
    },
}

pub struct HostRequest {
    pub host: String,
    pub allow: oneshot::Sender<bool>,
}

/// Each host, and whether it was last allowed.
#[derive(Debug, Default)]
pub struct HostLog(Mutex<BTreeMap<String, bool>>);

impl HostFilter {
    pub fn new(
        policy: SandboxPolicy,
        learned: Arc<LearnedHosts>,
        unknown: UnknownHosts,
        worktree_log: Arc<HostLog>,
    ) -> Self {
        let logs = [Arc::default(), worktree_log];
        Self { policy, learned, unknown, logs, requests: Mutex::default(), names: Mutex::default() }
    }

    pub fn log(&self) -> &HostLog {
        &self.logs[0]
    }

    /// Sends the questions about unknown hosts to `sender`, until its receiver is dropped.
    pub fn send_requests_to(&self, sender: mpsc::Sender<HostRequest>) {
        *lock(&self.requests) = Some(sender);
    }

    /// Decides whether `host` may be reached, and logs that. `host` must come from [`normalize_host`].
    pub(super) async fn allows(&self, host: &str) -> bool {
        // Programs look up this machine's own name, and tests look up names that cannot exist.
        if host == machine_hostname() || host.ends_with(".invalid") {
            return host == machine_hostname();
        }
        let allowed = match &self.unknown {
            _ if self.policy.opens_host(host) => true,
            UnknownHosts::Learn => true,
            UnknownHosts::Refuse => self.is_learned(host).await,
            UnknownHosts::Ask { telemetry_hosts } => {
                let is_telemetry =
                    telemetry_hosts.iter().any(|pattern| text::matches_wildcard(pattern, host));
                if is_telemetry && !self.learned.contains(host) {
                    return false;
                }
                self.is_learned(host).await || self.ask(host).await
            }
        };
        self.logs.iter().for_each(|log| log.record(host, allowed));
        allowed
    }

    /// Learns `host` once it has been reached or resolved, so that names that a test makes up are not learned.
    pub(super) fn record_reached(&self, host: &str) {
        let is_open_anyway = self.policy.opens_host(host) || host == machine_hostname();
        if matches!(self.unknown, UnknownHosts::Learn) && !is_open_anyway {
            self.learned.add(host);
        }
    }

    pub(super) fn record_resolved(&self, host: &str, addresses: &[IpAddr]) {
        let mut names = lock(&self.names);
        if names.len() > MAX_ADDRESSES {
            names.clear();
        }
        names.extend(addresses.iter().map(|&address| (address, host.to_owned())));
    }

    /// The name that the process looked up to get `address`, or else the address itself.
    pub(super) fn name_of(&self, address: IpAddr) -> String {
        lock(&self.names).get(&address).cloned().unwrap_or_else(|| address.to_string())
    }

    async fn is_learned(&self, host: &str) -> bool {
        let _ = timeout(LEARNING_TIMEOUT, self.learned.wait_for_learning(Some(host))).await;
        self.learned.contains(host)
    }

    async fn ask(&self, host: &str) -> bool {
        let Some(requests) = lock(&self.requests).clone() else { return false };
        let (allow, answer) = oneshot::channel();
        let _ = requests.send(HostRequest { host: host.into(), allow }).await;
        answer.await.unwrap_or(false)
    }
}

fn machine_hostname() -> String {
    rustix::system::uname().nodename().to_string_lossy().to_ascii_lowercase()
}

/// Spells `host` as policies and logs do. Returns `None` if it is neither a host name nor an address.
pub(super) fn normalize_host(host: &str) -> Option<String> {
    let host = host.trim_start_matches('[').trim_end_matches([']', '.']);
    if let Ok(address) = host.parse::<IpAddr>() {
        return Some(address.to_canonical().to_string());
    }
    let is_plain = host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
    (is_plain && (1..=253).contains(&host.len())).then(|| host.to_ascii_lowercase())
}

impl HostLog {
    pub fn allowed(&self) -> Vec<String> {
        self.with_outcome(true)
    }

    pub fn refused(&self) -> Vec<String> {
        self.with_outcome(false)
    }

    pub fn clear(&self) {
        lock(&self.0).clear();
    }

    fn with_outcome(&self, allowed: bool) -> Vec<String> {
        let log = lock(&self.0);
        log.iter().filter(|(_, it)| **it == allowed).map(|(host, _)| host.clone()).collect()
    }

    fn record(&self, host: &str, allowed: bool) {
        let mut log = lock(&self.0);
        if log.len() < MAX_HOSTS_LOGGED || log.contains_key(host) {
            log.insert(host.into(), allowed);
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no panic while it is held")
}
