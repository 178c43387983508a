//! Finds this program's own executable, even after an upgrade has replaced it. `launch` starts supervisors from it,
//! and `daemon` and `workspace` give its path to other processes.

use std::path::{Path, PathBuf};
use std::{env, io};

/// The file that this program was started from, which another process can start too.
pub fn installed_program() -> io::Result<PathBuf> {
    let path = env::current_exe()?;
    // Linux appends this suffix when an upgrade has replaced the file.
    Ok(path
        .to_str()
        .and_then(|path| path.strip_suffix(" (deleted)"))
        .map_or(path.clone(), Into::into))
}

/// The path by which this process starts a copy of itself.
pub fn own_program() -> io::Result<PathBuf> {
    if cfg!(test) {
        // The test binary would read the arguments as filters, and rerun the test that started it, without end.
        return Err(io::Error::other("a unit test's binary cannot be a supervisor"));
    }
    // This name outlasts an upgrade that replaces the file during a run.
    let link = Path::new("/proc/self/exe");
    if cfg!(target_os = "linux") && link.exists() { Ok(link.into()) } else { env::current_exe() }
}
