//! Keeps a check from importing the copy of a module that `pip install .` once made.
//!
//! Python would fall back on that copy if the work renames or deletes the module. So a stub of the
//! same name goes on `PYTHONPATH` after the worktree, and fails with the reason. Work that no
//! longer imports the old name still passes. `isolate_check` has the stubs written before each check.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::python_installs::PythonInstall;

const STUB: &str = include_str!("stale_install_stub.py");

/// Writes the stubs into a folder in `temp`, and returns that folder. Returns `None` if no install copied a module.
pub fn write_stubs(installs: &[PythonInstall], temp: &Path) -> io::Result<Option<PathBuf>> {
    let mut sites = BTreeMap::<_, BTreeSet<_>>::new();
    for install in installs {
        for module in install.copied_modules() {
            let site = install.record.parent().map(Path::to_string_lossy);
            sites.entry(module).or_default().extend(site);
        }
    }
    if sites.is_empty() {
        return Ok(None);
    }
    let folder = temp.join("old-copies");
    // Whatever the task has put there, a link included, must not be written through.
    let _ = fs::remove_dir_all(&folder);
    fs_err::create_dir_all(temp)?;
    fs_err::create_dir(&folder)?;
    for (module, sites) in sites {
        let stub = STUB.replace(r#"[""]"#, &serde_json::to_string(&sites)?);
        fs_err::write(folder.join(format!("{module}.py")), stub)?;
    }
    Ok(Some(folder))
}
