//! Limits reads, writes and signals with Landlock. The supervisor calls it before it starts a program.

use std::path::{Path, PathBuf};
use std::{fs, io};

use landlock::{
    ABI, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, RulesetError, Scope, path_beneath_rules,
};
use rustix::fs::Access;
use rustix::process::geteuid;

use super::super::confinement::{Confinement, ConnectionMode};

/// An empty ruleset that requires version 2 (Linux 5.19), the first that lets a build move a file between folders.
fn base_ruleset() -> Result<Ruleset, RulesetError> {
    let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    Ok(ruleset.handle_access(AccessFs::Refer)?.set_compatibility(CompatLevel::BestEffort))
}

pub fn is_available() -> bool {
    base_ruleset().and_then(Ruleset::create).is_ok()
}

pub fn has_scopes() -> bool {
    let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    ruleset.scope(Scope::Signal).is_ok()
}

pub fn ruleset(confinement: &Confinement) -> io::Result<RulesetCreated> {
    let Confinement { readable, unreadable, writable, connections } = confinement;
    let write = AccessFs::from_write(ABI::V3) | AccessFs::ResolveUnix;
    let opened = readable.iter().chain(writable).map(PathBuf::as_path).chain([Path::new("/")]);
    let create = || {
        let mut ruleset = base_ruleset()?
            .handle_access(write | AccessFs::ReadFile)?
            .scope(Scope::Signal | Scope::AbstractUnixSocket)?;
        if matches!(connections, ConnectionMode::Gateway(_)) {
            // The supervisor connects and sends in the program's place. This stops a call that swaps
            // its socket after the supervisor has let it through.
            ruleset = ruleset.handle_access(AccessNet::ConnectTcp | AccessNet::ConnectSendUdp)?;
        }
        ruleset
            .create()?
            .add_rules(path_beneath_rules(writable, write))?
            .add_rules(path_beneath_rules(writable_proc_folder(), AccessFs::WriteFile))?
            .add_rules(path_beneath_rules(paths_excluding(opened, unreadable), AccessFs::ReadFile))
    };
    create().map_err(io::Error::other)
}

/// A browser writes its `uid_map` to start a sandbox of its own. No rule can name the files of a
/// process that does not exist yet, so this is all of `/proc`, where Landlock still guards the memory
/// of other processes. Root does not get it, because the kernel's settings are there too.
fn writable_proc_folder() -> Option<&'static str> {
    let owns_kernel_settings =
        rustix::fs::access("/proc/sys/kernel/core_pattern", Access::WRITE_OK).is_ok();
    (!geteuid().is_root() && !owns_kernel_settings).then_some("/proc")
}

/// Confines this thread, and all that it starts, permanently.
pub fn enforce(ruleset: RulesetCreated) -> io::Result<()> {
    ruleset.restrict_self().map(drop).map_err(|_| io::Error::last_os_error())
}

/// Limits the supervisor to the abstract sockets of its own descendants, since it connects in the program's place.
pub fn limit_own_sockets() -> io::Result<()> {
    add_layer(BitFlags::EMPTY, Scope::AbstractUnixSocket.into(), Vec::new())
}

/// Lets this thread, and all that it starts, read no file in `closed` unless it is in `opened`.
pub fn forbid_reads(closed: &[PathBuf], opened: &[PathBuf]) -> io::Result<()> {
    let opened = opened.iter().map(PathBuf::as_path).chain([Path::new("/")]);
    add_layer(AccessFs::ReadFile.into(), BitFlags::EMPTY, paths_excluding(opened, closed))
}

/// Adds a Landlock layer. Every layer forbids moving a file to another folder unless it allows that, so this one does.
fn add_layer(
    access: BitFlags<AccessFs>,
    scopes: BitFlags<Scope>,
    allowed: Vec<PathBuf>,
) -> io::Result<()> {
    let create = || {
        let mut ruleset = base_ruleset()?.handle_access(access | AccessFs::Refer)?;
        if !scopes.is_empty() {
            ruleset = ruleset.scope(scopes)?;
        }
        ruleset
            .create()?
            .add_rules(path_beneath_rules(["/"], AccessFs::Refer))?
            .add_rules(path_beneath_rules(allowed, access))
    };
    enforce(create().map_err(io::Error::other)?)
}

/// Paths that together hold all of `opened` and nothing of `closed`. Landlock can only allow, so a
/// folder that holds a closed path is replaced by its entries, level by level.
fn paths_excluding<'a>(opened: impl Iterator<Item = &'a Path>, closed: &[PathBuf]) -> Vec<PathBuf> {
    fn collect(path: PathBuf, closed: &[&Path], allowed: &mut Vec<PathBuf>) {
        let inside: Vec<_> = closed.iter().copied().filter(|it| it.starts_with(&path)).collect();
        if inside.is_empty() {
            allowed.push(path);
        } else if !inside.contains(&&*path) {
            // A rule follows a link, which may lead to a closed path.
            let entries = fs::read_dir(path).into_iter().flatten().flatten();
            for entry in entries.filter(|entry| entry.file_type().is_ok_and(|it| !it.is_symlink()))
            {
                collect(entry.path(), &inside, allowed);
            }
        }
    }
    let closed: Vec<_> = closed.iter().map(PathBuf::as_path).collect();
    let mut allowed = Vec::new();
    for path in opened.filter(|path| !path.is_symlink()) {
        collect(path.into(), &closed, &mut allowed);
    }
    allowed
}
