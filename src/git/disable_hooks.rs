//! Turns off the hooks that git's configuration defines, which `core.hooksPath` does not affect. `Repo` reports the
//! hooks that it finds, and `command` adds the options to every git command.
//!
//! Git 2.54 has such hooks, and can turn one off only by its name. Later versions can also turn off
//! a whole event, which every command of ours does.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::nul_separated;

/// An environment variable that holds `false`, for `--config-env`. We cannot use `-c`, because a hook's name may
/// contain `=`, which `-c` would take for the start of the value.
pub const FALSE_VARIABLE: &str = "ORCHESTRATE_GIT_FALSE";

/// One list serves every repository, because turning off a hook that a repository lacks does no harm.
static OPTIONS: Mutex<BTreeSet<OsString>> = Mutex::new(BTreeSet::new());

/// The command-line options that turn off every hook found so far.
pub fn options() -> BTreeSet<OsString> {
    lock_options().clone()
}

fn lock_options() -> MutexGuard<'static, BTreeSet<OsString>> {
    OPTIONS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Turns off the hooks whose `hook.NAME.event` keys are in `keys`, the output of `git config -z --name-only`.
pub fn add_from_config_keys(keys: &[u8]) {
    for hook in nul_separated(keys).filter_map(|key| key.strip_suffix(b".event")) {
        let mut option = OsString::from("--config-env=");
        option.extend([OsStr::from_bytes(hook), ".enabled=".as_ref(), FALSE_VARIABLE.as_ref()]);
        lock_options().insert(option);
    }
}
