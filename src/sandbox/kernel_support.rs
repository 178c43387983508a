//! Says which parts of a policy this machine can enforce.
//! The start of a run, `doctor` and `orchestrate sandbox` name the parts that it cannot.

#[derive(Clone, Copy, Debug, Default)]
pub struct Support {
    /// Landlock limits reads and writes. Nothing else is enforced without it.
    pub files: bool,
    /// The supervisor can decide each connection.
    pub connections: bool,
    /// Landlock keeps signals and abstract sockets inside the sandbox.
    pub scopes: bool,
}

impl Support {
    /// Names each part that is not enforced, and what the machine would need to enforce it.
    pub fn gaps(self) -> Vec<&'static str> {
        if !self.files {
            return vec![
                "reads, writes, sockets and hosts (that takes Linux 5.19 or later, with Landlock)",
            ];
        }
        let gaps = [
            (
                self.connections,
                "hosts and sockets (that takes seccomp notifications and ptrace; in a container, \
                 add the capability SYS_PTRACE)",
            ),
            (self.scopes, "signals and abstract sockets (that takes Linux 6.12 or later)"),
        ];
        gaps.into_iter().filter(|(is_enforced, _)| !is_enforced).map(|(_, gap)| gap).collect()
    }
}
