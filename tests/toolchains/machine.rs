//! Runs the binary as root or an ordinary user, with or without the kernel's means of isolation.
//! Each setting is made in a user namespace of its own, so nothing outside the test changes.

use std::process::Command;

use crate::rig::Rig;
use crate::support::BINARY;

/// Takes a system call's number and a command, and runs that with a seccomp filter which fails the call.
const WITHOUT_CALL: &str = r#"
import ctypes, errno, os, struct, sys
LOAD_CALL, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
steps = [(LOAD_CALL, 0, 0, 0), (JUMP_IF_EQUAL, 0, 1, int(sys.argv[1])), (RETURN, 0, 0, 0x50000 | errno.ENOSYS), (RETURN, 0, 0, 0x7FFF0000)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
program = struct.pack("HP", len(steps), ctypes.addressof(code))
PR_SET_SECCOMP, FILTER = 22, 2
assert ctypes.CDLL(None).prctl(PR_SET_SECCOMP, ctypes.c_ulong(FILTER), program) == 0
os.execvp(sys.argv[2], sys.argv[2:])
"#;

const LANDLOCK_CREATE_RULESET: &str = "444";
const MOUNT: &str = if cfg!(target_arch = "x86_64") { "165" } else { "40" };

const WITHOUT_NAMESPACES: &str = "echo 0 >/proc/sys/user/max_mnt_namespaces && exec \"$@\"";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Machine {
    Root,
    User,
    RootWithoutNamespaces,
    UserWithoutNamespaces,
    /// It gets a namespace and may mount nothing there, as on Ubuntu 24.04.
    UserWithoutMounts,
    /// No namespaces and no Landlock, as on macOS.
    UserWithNeither,
}

impl Machine {
    pub fn has_namespaces(self) -> bool {
        matches!(self, Self::Root | Self::User)
    }

    /// The binary, still without arguments.
    pub fn orchestrate(self, rig: &Rig) -> Command {
        let mut command = rig.command("unshare");
        command.arg("--map-root-user");
        if self == Self::UserWithoutMounts {
            command.args(["python3", "-c", WITHOUT_CALL, MOUNT]);
        } else if !self.has_namespaces() {
            command.args(["sh", "-c", WITHOUT_NAMESPACES, "sh"]);
        }
        if self == Self::UserWithNeither {
            command.args(["python3", "-c", WITHOUT_CALL, LANDLOCK_CREATE_RULESET]);
        }
        if !matches!(self, Self::Root | Self::RootWithoutNamespaces) {
            command.args(["unshare", "--map-user=1000", "--map-group=1000"]);
        }
        command.arg(BINARY);
        command
    }
}
