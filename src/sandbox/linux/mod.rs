//! Enforces a [`Confinement`] on Linux, with no root and no namespace, and probes what the kernel supports.
//! `os_dispatch` calls it.

mod calling_thread;
mod landlock;
mod namespace_probe;
mod seccomp;
mod socket_calls;

use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::{fs, io, thread};

pub use landlock::forbid_reads;
pub(super) use namespace_probe::can_make_namespaces;
use rustix::process::{PidfdFlags, PidfdGetfdFlags, geteuid, getpid, pidfd_getfd, pidfd_open};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};

use super::confinement::ConnectionMode;
use super::{Confinement, KernelSupport};

/// The capabilities that root needs to build, and to start a database as another user. The others, such as reading
/// any process's environment or sending raw packets, would get round the sandbox.
const KEPT_CAPABILITIES: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::NET_BIND_SERVICE)
    .union(CapabilitySet::AUDIT_WRITE);

/// Starts `command` confined. The supervisor stays outside the program's Landlock domain, so that the program can
/// neither signal nor trace it.
pub(super) fn spawn(confinement: Confinement, mut command: Command) -> io::Result<Child> {
    landlock::limit_own_sockets()?;
    let mut ruleset = Some(landlock::ruleset(&confinement)?);
    let confine = move || {
        ruleset.take().map(landlock::enforce).transpose()?;
        drop_capabilities()
    };
    // SAFETY: between fork and exec this only makes system calls.
    unsafe { command.pre_exec(confine) };
    if confinement.connections == ConnectionMode::Unchecked {
        return command.spawn();
    }
    // A filter holds for the thread that installs it, and for what that thread starts.
    let filter = seccomp::filter(&confinement.connections);
    let starter =
        thread::spawn(move || io::Result::Ok((seccomp::install(&filter)?, command.spawn()?)));
    let (listener, child) = starter.join().expect("starting a program does not panic")?;
    thread::spawn(move || socket_calls::serve(listener, confinement));
    Ok(child)
}

/// Drops all but [`KEPT_CAPABILITIES`]. Landlock has set `no_new_privs`, so no later program gets them back.
fn drop_capabilities() -> io::Result<()> {
    let mut sets = capabilities(None)?;
    for set in [&mut sets.effective, &mut sets.permitted, &mut sets.inheritable] {
        *set &= KEPT_CAPABILITIES;
    }
    Ok(set_capabilities(None, sets)?)
}

pub(super) fn probe() -> KernelSupport {
    let files = landlock::is_available();
    KernelSupport {
        limits_files: files,
        limits_connections: files && can_decide_connections(),
        limits_signals: landlock::has_scopes(),
    }
}

fn can_decide_connections() -> bool {
    let trial = || -> io::Result<()> {
        // This fails if another supervisor already decides this process's calls.
        let listener = seccomp::install(&seccomp::filter(&ConnectionMode::AnyHost))?;
        let own = pidfd_open(getpid(), PidfdFlags::empty())?;
        pidfd_getfd(own, listener.raw_fd(), PidfdGetfdFlags::empty())?;
        Ok(())
    };
    let may_trace_children = match fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope") {
        Ok(scope) if scope.trim() == "2" => geteuid().is_root(),
        Ok(scope) => scope.trim() != "3",
        Err(_) => true,
    };
    seccomp::ARCHITECTURE.is_some()
        && may_trace_children
        && thread::spawn(trial).join().is_ok_and(|outcome| outcome.is_ok())
}
