//! The hosts that a project's own `setup` and checks have reached. They are open from then on.
//! `gateway` adds and looks up hosts, and `dispatcher` and `checks` start and finish the learning.
//!
//! The file has one host to a line. It is only ever appended to, so runs need no lock for it.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tokio::sync::watch;

const MAX_HOSTS: usize = 1000;

#[derive(Debug)]
pub struct LearnedHosts {
    file: PathBuf,
    had_no_file: bool,
    state: watch::Sender<LearnedHostsState>,
}

#[derive(Debug)]
struct LearnedHostsState {
    hosts: BTreeSet<String>,
    /// The hosts that have not been reported to the user yet.
    new: Vec<String>,
    /// How many [`HostLearningGuard`]s exist.
    active_learners: usize,
}

/// Marks that hosts are being learned. While one exists, a connection to an unknown host waits a little, in case
/// the host is about to be learned.
pub struct HostLearningGuard(watch::Sender<LearnedHostsState>);

impl LearnedHosts {
    pub fn load(file: PathBuf) -> Self {
        let parse = |bytes: Vec<u8>| {
            let hosts = crate::text::decode(&bytes);
            hosts.split_whitespace().map(str::to_ascii_lowercase).collect::<BTreeSet<_>>()
        };
        let stored = fs::read(&file).ok().map(parse);
        let had_no_file = stored.is_none();
        let state = LearnedHostsState {
            hosts: stored.unwrap_or_default(),
            new: Vec::new(),
            active_learners: 0,
        };
        Self { file, had_no_file, state: watch::Sender::new(state) }
    }

    pub fn file(&self) -> &Path {
        &self.file
    }

    /// Whether the project had no `hosts` file when this was loaded, which means that nothing has been learned yet.
    pub fn is_first_run(&self) -> bool {
        self.had_no_file
    }

    pub fn all(&self) -> BTreeSet<String> {
        self.state.borrow().hosts.clone()
    }

    /// Returns the hosts that have been learned since the last call.
    pub fn take_new(&self) -> Vec<String> {
        let mut new = Vec::new();
        self.state.send_if_modified(|state| {
            std::mem::swap(&mut new, &mut state.new);
            false
        });
        new
    }

    pub fn contains(&self, host: &str) -> bool {
        self.state.borrow().hosts.contains(host)
    }

    pub fn add(&self, host: &str) {
        let insert = |state: &mut LearnedHostsState| {
            let is_new = state.hosts.len() < MAX_HOSTS && state.hosts.insert(host.into());
            state.new.extend(is_new.then(|| host.into()));
            is_new
        };
        if self.state.send_if_modified(insert) {
            self.append(&format!("{host}\n"));
        }
    }

    /// Creates the file even if no host was reached, so that the next run does not count as a first run.
    pub fn ensure_file_exists(&self) {
        self.append("");
    }

    pub fn start_learning(&self) -> HostLearningGuard {
        self.state.send_modify(|state| state.active_learners += 1);
        HostLearningGuard(self.state.clone())
    }

    /// Returns when `host` is known, or nothing is being learned any more.
    pub async fn wait_for_learning(&self, host: Option<&str>) {
        let is_decided = |state: &LearnedHostsState| {
            state.active_learners == 0 || host.is_some_and(|host| state.hosts.contains(host))
        };
        let _ = self.state.subscribe().wait_for(is_decided).await;
    }

    /// Appends to the file. A failure is only logged, since the next run then learns again.
    fn append(&self, text: &str) {
        let append = || -> io::Result<()> {
            self.file.parent().map(fs::create_dir_all).transpose()?;
            fs::File::options()
                .create(true)
                .append(true)
                .open(&self.file)?
                .write_all(text.as_bytes())
        };
        if let Err(error) = append() {
            tracing::warn!("cannot write {}: {error}", self.file.display());
        }
    }
}

impl Drop for HostLearningGuard {
    fn drop(&mut self) {
        self.0.send_modify(|state| state.active_learners -= 1);
    }
}
