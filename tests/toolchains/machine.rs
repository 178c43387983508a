//! Runs the binary as root or an ordinary user, with or without the kernel's means of isolation.
//! Each setting is made in a user namespace of its own, so nothing outside the test changes.

use std::process::Command;

use crate::rig::Rig;
use crate::support::BINARY;

/// Runs its arguments under a seccomp filter by which `landlock_create_ruleset` gives ENOSYS.
const WITHOUT_LANDLOCK: &str = r#"
import ctypes, os, struct, sys
LOAD_CALL, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
steps = [(LOAD_CALL, 0, 0, 0), (JUMP_IF_EQUAL, 0, 1, 444), (RETURN, 0, 0, 0x50026), (RETURN, 0, 0, 0x7FFF0000)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
program = struct.pack("HP", len(steps), ctypes.addressof(code))
PR_SET_SECCOMP, FILTER = 22, 2
assert ctypes.CDLL(None).prctl(PR_SET_SECCOMP, ctypes.c_ulong(FILTER), program) == 0
os.execvp(sys.argv[1], sys.argv[1:])
"#;

const WITHOUT_NAMESPACES: &str = "echo 0 >/proc/sys/user/max_mnt_namespaces && exec \"$@\"";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Machine {
    Root,
    User,
    RootWithoutNamespaces,
    UserWithoutNamespaces,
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
        if !self.has_namespaces() {
            command.args(["sh", "-c", WITHOUT_NAMESPACES, "sh"]);
        }
        if self == Self::UserWithNeither {
            command.args(["python3", "-c", WITHOUT_LANDLOCK]);
        }
        if !matches!(self, Self::Root | Self::RootWithoutNamespaces) {
            command.args(["unshare", "--map-user=1000", "--map-group=1000"]);
        }
        command.arg(BINARY);
        command
    }
}
