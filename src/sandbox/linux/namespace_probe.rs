//! Finds out whether bubblewrap, which Codex's sandbox uses, can work here. `os_dispatch` calls it once.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use rustix::fs::{Mode, OFlags};
use rustix::mount::{MountPropagationFlags, mount_change};
use rustix::thread::{UnshareFlags, unshare_unsafe};

/// Takes bubblewrap's first steps in a child. Ubuntu 24.04 lets a program make the namespaces, and
/// then refuses the steps after that.
pub fn can_make_namespaces() -> bool {
    let map = format!("{0} {0} 1", rustix::process::geteuid().as_raw());
    let namespaces =
        UnshareFlags::NEWUSER | UnshareFlags::NEWNS | UnshareFlags::NEWPID | UnshareFlags::NEWNET;
    let enter = move || {
        // SAFETY: only `UnshareFlags::FILES` can invalidate a descriptor.
        unsafe { unshare_unsafe(namespaces) }?;
        let file = rustix::fs::open(c"/proc/self/uid_map", OFlags::WRONLY, Mode::empty())?;
        rustix::io::write(file, map.as_bytes())?;
        Ok(mount_change(c"/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?)
    };
    let mut command = Command::new("/bin/sh");
    command.args(["-c", ":"]).env_clear().stdin(Stdio::null());
    // SAFETY: between fork and exec this only makes system calls.
    unsafe { command.pre_exec(enter) };
    command.status().is_ok_and(|status| status.success())
}
