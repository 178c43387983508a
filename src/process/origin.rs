//! Finds out which workspace a process was started in, from its ancestry. `ipc` uses it to identify who is calling on
//! the run's socket.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Mutex;

use super::tree;

/// Who started a process. The run's socket uses it to identify a caller.
#[derive(Clone, Debug, Default)]
pub enum ProcessOrigin {
    /// We did not start it, or it is one of the user's own commands.
    External,
    Workspace {
        name: PathBuf,
        folder: PathBuf,
    },
    /// We started it outside any workspace, or it has already exited.
    #[default]
    Unknown,
}

/// The origin of each running process tree, by the process id of its supervisor.
pub(super) static ORIGINS: Mutex<BTreeMap<i32, ProcessOrigin>> = Mutex::new(BTreeMap::new());

pub fn origin_of(pid: i32) -> ProcessOrigin {
    let ancestors = tree::ancestry(pid);
    let own = rustix::process::getpid().as_raw_pid();
    let supervisor = match ancestors.iter().position(|&ancestor| ancestor == own) {
        _ if ancestors.is_empty() => return ProcessOrigin::Unknown,
        None | Some(0) => return ProcessOrigin::External,
        Some(position) => ancestors[position - 1],
    };
    ORIGINS.lock().expect("no panic while noting").get(&supervisor).cloned().unwrap_or_default()
}
