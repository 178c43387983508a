//! The limit on open files. We raise it for ourselves alone, since some programs are slow or fail with a high one, and
//! give clients only a share of it.

use std::sync::OnceLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// macOS refuses more, whatever its hard limit says.
const MAX_LIMIT: u64 = if cfg!(target_os = "macos") { 10_240 } else { 65_536 };

static ORIGINAL_LIMIT: OnceLock<u64> = OnceLock::new();

/// Raises this process's soft limit as far as is useful and allowed.
pub fn raise_limit() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(u64::MAX).min(MAX_LIMIT);
    if let Some(current) = current.filter(|&current| current < wanted)
        && set_limit(wanted).is_ok()
    {
        let _ = ORIGINAL_LIMIT.set(current);
    }
}

/// The limit for the programs that we start. `None` if ours has not been raised.
pub fn original_limit() -> Option<u64> {
    ORIGINAL_LIMIT.get().copied()
}

pub fn set_limit(limit: u64) -> std::io::Result<()> {
    Ok(setrlimit(Resource::Nofile, Rlimit { current: Some(limit), ..getrlimit(Resource::Nofile) })?)
}

/// How many of something clients may hold at once: one for every `files_each` of the limit, and at most `max`.
/// The shares are set so that, all together, they leave the runs about half of the limit.
pub fn client_share(files_each: u64, max: usize) -> usize {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    usize::try_from(limit / files_each).unwrap_or(max).clamp(max.min(4), max)
}
