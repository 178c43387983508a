//! Reads and writes files for an agent's `fs/*` requests. The broker calls it with a path that it has already allowed.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};

use std::os::fd::OwnedFd;

use rustix::fs::{Mode, OFlags, mkdirat, openat};

use super::resolve_path::ResolvedPath;
use crate::acp::RequestError;

/// At this size, the answer fits in an ACP frame even when JSON escapes much of it.
const MAX_READ_BYTES: u64 = 16 << 20;

/// Reads up to `limit` lines, starting at `line`. Lines count from 1, and 0 is treated as 1.
pub fn read(
    resolved: &ResolvedPath,
    line: Option<u32>,
    limit: Option<u32>,
) -> Result<String, RequestError> {
    let read = || {
        let mut file = BufReader::new(open(resolved, OFlags::RDONLY)?);
        for _ in 1..line.unwrap_or(1) {
            if file.skip_until(b'\n')? == 0 {
                break;
            }
        }
        let mut file = file.take(MAX_READ_BYTES + 1);
        let mut text = String::new();
        for _ in 0..limit.unwrap_or(u32::MAX) {
            if file.read_line(&mut text)? == 0 {
                break;
            }
        }
        match file.limit() {
            0 => Err(io::Error::other(
                "it is larger than 16 MiB; read it in parts, with `line` and `limit`",
            )),
            _ => Ok(text),
        }
    };
    read().map_err(|error| to_refusal(resolved, &error))
}

/// Creates the file and its folders if they are missing.
pub fn write(resolved: &ResolvedPath, content: &str) -> Result<(), RequestError> {
    let write = || {
        let mut file = open(resolved, OFlags::WRONLY | OFlags::CREATE)?;
        file.set_len(0)?;
        file.write_all(content.as_bytes())
    };
    write().map_err(|error| to_refusal(resolved, &error))
}

/// Creates the parent folders of a file. An agent's own sandbox may let it write the file but not create them.
pub fn create_folders(resolved: &ResolvedPath) {
    let _ = open_folder(resolved, true);
}

/// These flags follow no symlink. We are not confined, and the agent could swap a link in after its path was judged.
const SAFE_FLAGS: OFlags =
    OFlags::NOFOLLOW.union(OFlags::CLOEXEC).union(OFlags::NONBLOCK).union(OFlags::NOCTTY);

fn open(resolved: &ResolvedPath, access: OFlags) -> io::Result<File> {
    let folder = open_folder(resolved, access.contains(OFlags::CREATE))?;
    let name = resolved.real.file_name().unwrap_or(".".as_ref());
    let file = File::from(openat(&folder, name, SAFE_FLAGS | access, Mode::from_raw_mode(0o666))?);
    if file.metadata()?.is_file() {
        Ok(file)
    } else {
        Err(io::Error::other("it is not a regular file"))
    }
}

/// Opens the parent folder of `resolved`, one component at a time.
fn open_folder(resolved: &ResolvedPath, create: bool) -> io::Result<OwnedFd> {
    #[cfg(target_os = "linux")]
    const FOLDER_ACCESS: OFlags = OFlags::PATH;
    #[cfg(not(target_os = "linux"))]
    const FOLDER_ACCESS: OFlags = OFlags::RDONLY;

    let mut folder = rustix::fs::open("/", SAFE_FLAGS | FOLDER_ACCESS, Mode::empty())?;
    for name in resolved.real.parent().into_iter().flatten().skip(1) {
        if create {
            // If the folder is still missing, the `openat` below reports the error.
            let _ = mkdirat(&folder, name, Mode::from_raw_mode(0o777));
        }
        folder =
            openat(&folder, name, SAFE_FLAGS | FOLDER_ACCESS | OFlags::DIRECTORY, Mode::empty())?;
    }
    Ok(folder)
}

fn to_refusal(resolved: &ResolvedPath, error: &io::Error) -> RequestError {
    let path = resolved.real.display();
    match error.kind() {
        io::ErrorKind::NotFound => RequestError::NotFound(path.to_string()),
        _ => RequestError::Failed(format!("{path}: {error}")),
    }
}
