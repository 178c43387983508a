//! Reads and writes a file for an agent.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};

use rustix::fs::{Mode, OFlags, mkdirat, openat};

use super::Place;
use crate::acp::Refusal;

/// Even when JSON escapes much of it, the answer fits in a frame.
const LARGEST_READ: u64 = 16 << 20;

/// `line` counts from 1, and 0 is taken for 1.
pub fn read(place: &Place, line: Option<u32>, limit: Option<u32>) -> Result<String, Refusal> {
    let read = || {
        let mut file = BufReader::new(open(place, OFlags::RDONLY)?);
        for _ in 1..line.unwrap_or(1) {
            if file.skip_until(b'\n')? == 0 {
                break;
            }
        }
        let (mut file, mut text) = (file.take(LARGEST_READ + 1), String::new());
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

/// Follows no link. We are not confined, and the agent could swap one in after its path was judged.
fn open(place: &Place, access: OFlags) -> io::Result<File> {
    #[cfg(target_os = "linux")]
    const WALK: OFlags = OFlags::PATH;
    #[cfg(not(target_os = "linux"))]
    const WALK: OFlags = OFlags::RDONLY;
    let careful = OFlags::NOFOLLOW | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;

    let mut names = place.real.strip_prefix("/").map_err(io::Error::other)?.iter();
    let file_name = names.next_back().unwrap_or(".".as_ref());
    let mut folder = rustix::fs::open("/", careful | WALK, Mode::empty())?;
    for name in names {
        if access.contains(OFlags::CREATE) {
            // If this matters, the next step says so.
            let _ = mkdirat(&folder, name, Mode::from_raw_mode(0o777));
        }
        folder = openat(&folder, name, careful | WALK | OFlags::DIRECTORY, Mode::empty())?;
    }
    let file =
        File::from(openat(&folder, file_name, careful | access, Mode::from_raw_mode(0o666))?);
    if file.metadata()?.is_file() {
        Ok(file)
    } else {
        Err(io::Error::other("it is not a regular file"))
    }
}

fn refusal(place: &Place, error: &io::Error) -> Refusal {
    let path = place.real.display();
    match error.kind() {
        io::ErrorKind::NotFound => Refusal::NotFound(path.to_string()),
        _ => Refusal::Failed(format!("{path}: {error}")),
    }
}
