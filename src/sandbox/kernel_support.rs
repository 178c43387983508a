//! Says which parts of a policy this machine can enforce.
//! The start of a run, `doctor` and `orchestrate sandbox` name the parts that it cannot.

#[derive(Clone, Copy, Debug, Default)]
pub struct KernelSupport {
    /// Landlock limits reads and writes. Nothing else is enforced without it.
    pub limits_files: bool,
    /// The supervisor can decide each connection.
    pub limits_connections: bool,
    /// Landlock keeps signals and abstract sockets inside the sandbox.
    pub limits_signals: bool,
}

impl KernelSupport {
    /// Names each part that is not enforced, and what the machine would need to enforce it.
    pub fn unenforced_parts(self) -> Vec<&'static str> {
        if !self.limits_files {
            return vec![
                "reads, writes, sockets and hosts (that takes Linux 5.19 or later, with Landlock)",
            ];
        }
        let gaps = [
            (
                self.limits_connections,
                "hosts and sockets (that takes seccomp notifications and ptrace; in a container, \
                 add the capability SYS_PTRACE)",
            ),
            (self.limits_signals, "signals and abstract sockets (that takes Linux 6.12 or later)"),
        ];
        gaps.into_iter().filter(|(is_enforced, _)| !is_enforced).map(|(_, gap)| gap).collect()
    }
}
