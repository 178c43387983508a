//! Limits a process's writes with Landlock. Reads and the network stay open.

use std::io;
use std::path::PathBuf;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Confinement {
    /// Files, and folders with all that lies beneath them. A missing one is passed over.
    pub writable: Vec<PathBuf>,
}

#[cfg(target_os = "linux")]
mod linux {
    use landlock::{
        ABI, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreated,
        RulesetCreatedAttr, RulesetError, path_beneath_rules,
    };

    /// Version 2 (Linux 5.19) is the first that lets a build move a file between folders.
    /// Version 3 also guards against truncation.
    pub fn ruleset() -> Result<RulesetCreated, RulesetError> {
        Ruleset::default()
            .set_compatibility(CompatLevel::HardRequirement)
            .handle_access(AccessFs::from_write(ABI::V2))?
            .set_compatibility(CompatLevel::BestEffort)
            .handle_access(AccessFs::from_write(ABI::V3))?
            .create()
    }

    pub fn enforce(writable: &[std::path::PathBuf]) -> Result<(), RulesetError> {
        let rules = path_beneath_rules(writable, AccessFs::from_write(ABI::V3));
        ruleset()?.add_rules(rules)?.restrict_self().map(drop)
    }
}

pub fn can_confine() -> bool {
    #[cfg(target_os = "linux")]
    return linux::ruleset().is_ok();
    #[cfg(not(target_os = "linux"))]
    false
}

impl Confinement {
    /// Confines this thread, and all that it starts, for good.
    pub(super) fn enforce(&self) -> io::Result<()> {
        #[cfg(target_os = "linux")]
        return linux::enforce(&self.writable).map_err(io::Error::other);
        #[cfg(not(target_os = "linux"))]
        Err(io::Error::new(io::ErrorKind::Unsupported, "only Linux can confine a process"))
    }
}
