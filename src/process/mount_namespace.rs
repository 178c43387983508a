//! Shows a worktree at the checkout's path, in a private mount namespace. `checkout_isolation` calls it on Linux.
//!
//! A read-only tmpfs covers the checkout, and holds links to the worktree's entries. Binding the
//! worktree itself there would not do: `.git` must stay the checkout's, every other visible part
//! would need a mount point among the task's files, and each file would have two real paths.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use rustix::mount::{
    MountFlags, MountPropagationFlags, mount, mount_bind_recursive, mount_change, mount_remount,
};
use rustix::process::{getegid, geteuid};
use rustix::thread::{UnshareFlags, unshare_unsafe};

use super::CheckoutView;

/// These get a link even if neither tree has them, since the check may be about to build them.
const BUILD_FOLDERS: [&str; 5] = ["build", "dist", "lib", "out", "target"];

pub fn redirect(views: &[CheckoutView]) -> io::Result<()> {
    enter_namespace()?;
    // Mounts made here must not reach the rest of the machine.
    mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
    // The outer of two nested checkouts goes first, or its mount would hide the inner one's.
    let mut views = Vec::from_iter(views);
    views.sort_by_key(|view| &view.checkout);
    views.into_iter().try_for_each(cover_checkout)
}

fn cover_checkout(view: &CheckoutView) -> io::Result<()> {
    // The descriptor still reaches the real checkout once that is covered.
    let checkout = File::open(&view.checkout)?;
    let real = PathBuf::from(format!("/proc/self/fd/{}", checkout.as_raw_fd()));
    let flags = MountFlags::NOSUID | MountFlags::NODEV;
    mount("orchestrate", &view.checkout, "tmpfs", flags, c"mode=755")?;
    let visible: Vec<_> = view.visible.iter().map(PathBuf::as_path).collect();
    fill_folder(&view.checkout, &real, &view.worktree, &visible)?;
    Ok(mount_remount(&view.checkout, flags | MountFlags::BIND | MountFlags::RDONLY, "")?)
}

/// Enters a new mount namespace. It tries without a user namespace first, because root needs none and would lose its
/// rights over other users' files in one.
fn enter_namespace() -> io::Result<()> {
    // SAFETY: only `UnshareFlags::FILES` can invalidate a descriptor, and it is never passed.
    let unshare = |flags| unsafe { unshare_unsafe(flags) };
    if unshare(UnshareFlags::NEWNS).is_ok() {
        return Ok(());
    }
    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    unshare(UnshareFlags::NEWUSER | UnshareFlags::NEWNS)?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1"))
}

/// Fills one folder of the tmpfs. `real` and `worktree` are that folder in the two trees, and
/// `visible` is relative to it.
fn fill_folder(folder: &Path, real: &Path, worktree: &Path, visible: &[&Path]) -> io::Result<()> {
    let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
    let names: BTreeSet<_> = entries(real)
        .chain(entries(worktree))
        .map(|entry| entry.file_name())
        .chain(BUILD_FOLDERS.map(OsString::from))
        .collect();
    for name in names {
        let (path, real, worktree) = (folder.join(&name), real.join(&name), worktree.join(&name));
        let below: Vec<_> = visible.iter().filter_map(|it| it.strip_prefix(&name).ok()).collect();
        if below.is_empty() {
            symlink(worktree, path)?;
        } else if below.contains(&Path::new("")) {
            expose_real_path(&real, &path)?;
        } else {
            fs::create_dir(&path)?;
            fill_folder(&path, &real, &worktree, &below)?;
        }
    }
    Ok(())
}

fn expose_real_path(real: &Path, path: &Path) -> io::Result<()> {
    match real.symlink_metadata() {
        // The user may have removed it since the run began.
        Err(_) => return Ok(()),
        Ok(found) if found.is_symlink() => return symlink(fs::read_link(real)?, path),
        Ok(found) if found.is_dir() => fs::create_dir(path)?,
        Ok(_) => drop(File::create_new(path)?),
    }
    Ok(mount_bind_recursive(real, path)?)
}
