//! Reads and writes files for an agent's `fs/*` requests. The broker calls it with a path that it has already allowed.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};

use std::os::fd::OwnedFd;

use rustix::fs::{Mode, OFlags, mkdirat, openat};

use super::resolve_path::Place;
use crate::acp::Refusal;

/// At this size, the answer fits in an ACP frame even when JSON escapes much of it.
const LARGEST_READ: u64 = 16 << 20;

/// Reads up to `limit` lines, starting at `line`. Lines count from 1, and 0 is treated as 1.
pub fn read(place: &Place, line: Option<u32>, limit: Option<u32>) -> Result<String, Refusal> {
    let read = || {
        let mut file = BufReader::new(open(place, OFlags::RDONLY)?);
        for _ in 1..line.unwrap_or(1) {
            if file.skip_until(b'\n')? == 0 {
                break;
            }
        }
        let mut file = file.take(LARGEST_READ + 1);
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
    read().map_err(|error| refusal(place, &error))
}

/// Creates the file and its folders if they are missing.
pub fn write(place: &Place, content: &str) -> Result<(), Refusal> {
    let write = || {
        let mut file = open(place, OFlags::WRONLY | OFlags::CREATE)?;
        file.set_len(0)?;
        file.write_all(content.as_bytes())
    };
    write().map_err(|error| refusal(place, &error))
}

/// Creates the parent folders of a file. An agent's own sandbox may let it write the file but not create them.
pub fn create_folders(place: &Place) {
    let _ = open_folder(place, true);
}

/// These flags follow no symlink. We are not confined, and the agent could swap a link in after its path was judged.
const CAREFUL: OFlags =
    OFlags::NOFOLLOW.union(OFlags::CLOEXEC).union(OFlags::NONBLOCK).union(OFlags::NOCTTY);

fn open(place: &Place, access: OFlags) -> io::Result<File> {
    let folder = open_folder(place, access.contains(OFlags::CREATE))?;
    let name = place.real.file_name().unwrap_or(".".as_ref());
    let file = File::from(openat(&folder, name, CAREFUL | access, Mode::from_raw_mode(0o666))?);
    if file.metadata()?.is_file() {
        Ok(file)
    } else {
        Err(io::Error::other("it is not a regular file"))
    }
}

/// Opens the parent folder of `resolved`, one component at a time.
fn open_folder(place: &Place, create: bool) -> io::Result<OwnedFd> {
    #[cfg(target_os = "linux")]
    const WALK: OFlags = OFlags::PATH;
    #[cfg(not(target_os = "linux"))]
    const WALK: OFlags = OFlags::RDONLY;

    let mut folder = rustix::fs::open("/", CAREFUL | WALK, Mode::empty())?;
    for name in place.real.parent().into_iter().flatten().skip(1) {
        if create {
            // If the folder is still missing, the `openat` below reports the error.
            let _ = mkdirat(&folder, name, Mode::from_raw_mode(0o777));
        }
        folder = openat(&folder, name, CAREFUL | WALK | OFlags::DIRECTORY, Mode::empty())?;
    }
    Ok(folder)
}

fn refusal(place: &Place, error: &io::Error) -> Refusal {
    let path = place.real.display();
    match error.kind() {
        io::ErrorKind::NotFound => Refusal::NotFound(path.to_string()),
        _ => Refusal::Failed(format!("{path}: {error}")),
    }
}
