//! Calls `linux` on Linux. Other systems have no sandbox, so there nothing is enforced.
//! The supervisor starts its program through this, and other modules ask it what the machine supports.

use std::io;
use std::process::{Child, Command};
use std::sync::LazyLock;

use super::{Confinement, KernelSupport};

impl KernelSupport {
    /// What this machine can enforce. It is probed once.
    pub fn detect() -> Self {
        #[cfg(target_os = "linux")]
        static HERE: LazyLock<KernelSupport> = LazyLock::new(super::linux::probe);
        #[cfg(not(target_os = "linux"))]
        static HERE: LazyLock<KernelSupport> = LazyLock::new(KernelSupport::default);
        *HERE
    }
}

impl Confinement {
    /// Starts `command` confined, and decides its connections for as long as this process lives.
    /// This process must still have one thread.
    pub fn spawn(self, command: Command) -> io::Result<Child> {
        #[cfg(target_os = "linux")]
        return super::linux::spawn(self, command);
        #[cfg(not(target_os = "linux"))]
        Err(io::Error::other(format!("only Linux can confine {:?}", command.get_program())))
    }
}

/// Whether a sandbox that uses namespaces, such as Codex's, can start here. Outside Linux, Codex's needs none.
pub fn can_make_namespaces() -> bool {
    #[cfg(target_os = "linux")]
    static CAN: LazyLock<bool> = LazyLock::new(super::linux::can_make_namespaces);
    #[cfg(not(target_os = "linux"))]
    static CAN: LazyLock<bool> = LazyLock::new(|| true);
    *CAN
}
