//! Limits a process's writes with Landlock, and can close the checkout to its reads.
//! Other reads and the network stay open.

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

    /// Every ruleset forbids moving a file to another folder, unless it allows that itself.
    pub fn allow_reads(readable: &[std::path::PathBuf]) -> Result<(), RulesetError> {
        Ruleset::default()
            .set_compatibility(CompatLevel::HardRequirement)
            .handle_access(AccessFs::ReadFile | AccessFs::Refer)?
            .create()?
            .add_rules(path_beneath_rules(["/"], AccessFs::Refer))?
            .add_rules(path_beneath_rules(readable, AccessFs::ReadFile))?
            .restrict_self()
            .map(drop)
    }
}

pub fn can_confine() -> bool {
    #[cfg(target_os = "linux")]
    return linux::ruleset().is_ok();
    #[cfg(not(target_os = "linux"))]
    false
}

/// Forbids reading the checkouts' files, though not listing its folders. Landlock can only allow,
/// so this allows whatever lies beside each checkout and beside each folder above it.
#[cfg(target_os = "linux")]
pub(super) fn close(views: &[super::View]) -> io::Result<()> {
    use std::collections::BTreeSet;

    let entries = |folder| std::fs::read_dir(folder).into_iter().flatten().flatten();
    let visible = |view: &super::View| -> Vec<_> {
        view.visible.iter().map(|part| view.checkout.join(part)).collect()
    };
    let above: BTreeSet<_> = views.iter().flat_map(|it| it.checkout.ancestors().skip(1)).collect();
    let beside = above.into_iter().flat_map(entries).map(|entry| entry.path());
    let exposes = |path: &PathBuf, view: &super::View| match path.strip_prefix(&view.checkout) {
        Ok(inside) => !view.visible.iter().any(|part| inside.starts_with(part)),
        Err(_) => view.checkout.starts_with(path),
    };
    // A rule follows a link, which may lead to a checkout.
    let readable: Vec<_> = beside
        .chain(views.iter().flat_map(visible))
        .filter(|path| !path.is_symlink() && !views.iter().any(|view| exposes(path, view)))
        .chain(views.iter().map(|view| view.worktree.clone()))
        .collect();
    linux::allow_reads(&readable).map_err(io::Error::other)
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
