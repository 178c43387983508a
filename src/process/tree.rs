//! Finds processes by ancestry or by our marker variable, and kills them. `child` and the supervisor use it to end a
//! process tree, and `store` to end what a dead owner left running.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, getpid, kill_process};

use super::environment::{MARKER_VARIABLE, owner_token};

const MAX_ANCESTORS: usize = 10_000;

/// Identifies a process. The start time distinguishes it from a later one with the same id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ProcessId {
    pid: Pid,
    started: u64,
}

impl ProcessId {
    /// Whether its program has one of `names`, or is Node with a script that has.
    pub(super) fn runs_one_of(&self, names: &[&str]) -> bool {
        let program = std::fs::read_link(format!("/proc/{}/exe", self.pid.as_raw_nonzero()));
        let is_named = |path: &std::path::Path| names.iter().any(|name| path.ends_with(name));
        let runs_script = || self.command_line().split('\0').any(|word| is_named(word.as_ref()));
        program.is_ok_and(|it| is_named(&it) || (it.ends_with("node") && runs_script()))
    }

    pub(super) fn is_mcp_server(&self) -> bool {
        self.command_line().ends_with("/bin/orchestrate\0mcp\0")
    }

    fn command_line(&self) -> String {
        std::fs::read_to_string(format!("/proc/{}/cmdline", self.pid.as_raw_nonzero()))
            .unwrap_or_default()
    }
}

/// A process that is not a zombie, and its parent.
type ProcessAndParent = (ProcessId, Option<Pid>);

/// Lists the descendants of `root`, parents before their children.
pub(super) fn descendants(root: Pid) -> Vec<ProcessId> {
    // The kernel's list of children can skip one while another exits, so it counts only if two readings agree.
    match descendants_from_child_lists(root)
        .filter(|first| descendants_from_child_lists(root).as_ref() == Some(first))
    {
        Some(pids) => {
            pids.into_iter().filter_map(process_lookup()).map(|(process, _)| process).collect()
        }
        None => search_for_descendants(root),
    }
}

/// Lists descendants by reading only their own entries in `/proc`. Returns `None` if the system does not list children,
/// or one has just exited.
#[cfg(target_os = "linux")]
fn descendants_from_child_lists(root: Pid) -> Option<Vec<Pid>> {
    let (mut found, mut next) = (vec![root], 0);
    while let Some(parent) = found.get(next) {
        for thread in std::fs::read_dir(format!("/proc/{}/task", parent.as_raw_nonzero())).ok()? {
            let children = std::fs::read_to_string(thread.ok()?.path().join("children")).ok()?;
            for child in children.split_whitespace() {
                found.push(Pid::from_raw(child.parse().ok()?)?);
            }
        }
        next += 1;
    }
    Some(found.split_off(1))
}

#[cfg(not(target_os = "linux"))]
fn descendants_from_child_lists(_root: Pid) -> Option<Vec<Pid>> {
    None
}

/// Lists descendants by reading every process of the machine.
fn search_for_descendants(root: Pid) -> Vec<ProcessId> {
    let mut children: HashMap<_, Vec<_>> = HashMap::new();
    for (process, parent) in process_table() {
        children.entry(parent).or_default().push(process);
    }
    let mut found = children.remove(&Some(root)).unwrap_or_default();
    let mut next = 0;
    while let Some(process) = found.get(next) {
        found.extend(children.remove(&Some(process.pid)).unwrap_or_default());
        next += 1;
    }
    found
}

/// The process, its parent, and so on. Empty if it has gone.
pub(super) fn ancestry(pid: i32) -> Vec<i32> {
    let mut next = Pid::from_raw(pid.max(0));
    let mut find = process_lookup();
    let step = || {
        let pid = next?;
        next = find(pid)?.1;
        Some(pid.as_raw_pid())
    };
    std::iter::from_fn(step).take(MAX_ANCESTORS).collect()
}

pub fn descends_from(ancestor: u32) -> bool {
    ancestry(getpid().as_raw_pid()).iter().skip(1).any(|pid| pid.cast_unsigned() == ancestor)
}

/// A variable of the nearest ancestor that has it, among those whose environment we may read.
pub fn variable_of_ancestor(name: &str) -> Option<OsString> {
    let prefix = format!("{name}=");
    ancestry(getpid().as_raw_pid()).into_iter().skip(1).find_map(|pid| {
        let environment = std::fs::read(format!("/proc/{pid}/environ")).ok()?;
        let mut variables = environment.split(|&byte| byte == 0);
        let value = variables.find_map(|variable| variable.strip_prefix(prefix.as_bytes()))?;
        Some(OsString::from_vec(value.into()))
    })
}

pub fn is_alive(pid: u32) -> bool {
    pid.try_into().ok().and_then(Pid::from_raw).and_then(process_lookup()).is_some()
}

pub fn kill_our_descendants() {
    kill_until_gone(|| descendants(getpid()));
    kill_marked(owner_token());
}

/// Ends the processes that the process with this owner token left behind.
pub fn kill_leftovers_of(owner_token: &str) {
    // SIGTERM comes first, so that git removes its lock files.
    signal_until_gone(
        || processes_with_marker(owner_token),
        Signal::TERM,
        Duration::from_millis(300),
    );
    kill_marked(owner_token);
}

pub(super) fn kill_marked(marker: &str) {
    kill_until_gone(|| processes_with_marker(marker));
}

/// Kills what `find` returns until nothing is left, because a process may fork between the search and the signal.
pub(super) fn kill_until_gone(find: impl Fn() -> Vec<ProcessId>) {
    signal_until_gone(find, Signal::KILL, Duration::from_secs(2));
}

fn signal_until_gone(find: impl Fn() -> Vec<ProcessId>, kind: Signal, limit: Duration) {
    let deadline = Instant::now() + limit;
    loop {
        let processes = find();
        if processes.is_empty() || Instant::now() > deadline {
            return;
        }
        signal(&processes, kind);
        sleep(Duration::from_millis(2));
    }
}

pub(super) fn signal(processes: &[ProcessId], signal: Signal) {
    for process in processes {
        let _ = kill_process(process.pid, signal);
    }
}

fn processes_with_marker(marker: &str) -> Vec<ProcessId> {
    let wanted = format!("{MARKER_VARIABLE}={marker}");
    let is_marked = |process: &ProcessId| {
        let environment = std::fs::read(format!("/proc/{}/environ", process.pid.as_raw_nonzero()));
        environment.is_ok_and(|all| {
            all.split(|&byte| byte == 0).any(|one| one.starts_with(wanted.as_bytes()))
        })
    };
    let processes = process_table().into_iter().map(|(process, _)| process);
    processes.filter(|process| process.pid != getpid() && is_marked(process)).collect()
}

#[cfg(target_os = "linux")]
fn process_table() -> Vec<ProcessAndParent> {
    let pid = |entry: std::fs::DirEntry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?);
    std::fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(pid)
        .filter_map(process_lookup())
        .collect()
}

/// Returns a function that looks up a live process and its parent by process id.
#[cfg(target_os = "linux")]
fn process_lookup() -> impl FnMut(Pid) -> Option<ProcessAndParent> {
    |pid| {
        let stat = std::fs::read(format!("/proc/{}/stat", pid.as_raw_nonzero())).ok()?;
        // The name before these fields is in brackets, and may hold anything.
        let fields = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
        let fields: Vec<_> = fields.split_whitespace().collect();
        let state = *fields.first()?;
        let parent = fields.get(1)?;
        let threads = *fields.get(17)?;
        let process = ProcessId { pid, started: fields.get(19)?.parse().ok()? };
        // A process whose first thread has exited reads as a zombie while its others run.
        (state != "Z" || threads != "1").then_some((process, Pid::from_raw(parent.parse().ok()?)))
    }
}

#[cfg(not(target_os = "linux"))]
fn process_lookup() -> impl FnMut(Pid) -> Option<ProcessAndParent> {
    let rows: HashMap<_, _> = process_table().into_iter().map(|row| (row.0.pid, row)).collect();
    move |pid| rows.get(&pid).copied()
}

#[cfg(not(target_os = "linux"))]
fn process_table() -> Vec<ProcessAndParent> {
    use std::process::{Command, Stdio};
    let mut ps = Command::new("/bin/ps");
    let Ok(ps) = ps.args(["-axo", "pid=,ppid=,state="]).stdout(Stdio::piped()).spawn() else {
        return Vec::new();
    };
    let ps_itself = Pid::from_child(&ps);
    // In a supervisor, the reaper may take the exit status first; the output is what matters.
    let listing = ps.stdout.and_then(|output| std::io::read_to_string(output).ok());
    let _ = rustix::process::waitpid(Some(ps_itself), rustix::process::WaitOptions::empty());
    let row = |line: &str| {
        let mut fields = line.split_whitespace();
        let pid = Pid::from_raw(fields.next()?.parse().ok()?)?;
        let parent = Pid::from_raw(fields.next()?.parse().ok()?);
        let alive = !fields.next()?.starts_with('Z') && pid != ps_itself;
        alive.then_some((ProcessId { pid, started: 0 }, parent))
    };
    listing.unwrap_or_default().lines().filter_map(row).collect()
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn walking_down_finds_what_a_search_of_the_machine_does() {
        let mut shell = Command::new("sh");
        shell.args(["-c", "sleep 60 & sh -c 'sleep 60 & echo ready; wait' & wait"]);
        let mut shell = shell.stdout(Stdio::piped()).spawn().unwrap();
        BufReader::new(shell.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
        let root = Pid::from_child(&shell);
        let walked = descendants(root);
        let searched = search_for_descendants(root);
        signal(&searched, Signal::KILL);
        shell.wait().unwrap();
        assert_eq!((walked.len(), searched.len()), (3, 3));
        assert!(walked.iter().all(|process| searched.contains(process)));
    }
}
