//! Recognises a file that `copy` or `setup` made after an agent has moved or copied it, by its inode or contents.
//! `provisioned_files` uses it to keep such files out of snapshots.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::ids::short_hash;

/// A shorter file, such as `{}`, can equal another by chance. A longer one is too slow to read.
const COMPARED_SIZES: std::ops::RangeInclusive<u64> = 8..=1 << 20;

#[derive(PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum FileMark {
    /// An inode and its time of modification. The time is needed because inodes are reused.
    Unedited(u64, SystemTime),
    /// An inode and its time of creation, which an edit does not change.
    Created(u64, SystemTime),
    /// A file size. It avoids reading a file that cannot match any `Contents`.
    Size(u64),
    Contents(String),
}

impl FileMark {
    /// The mark for a file that `setup` made. Once the file is moved and edited, it counts as the agent's work.
    pub fn of_setup_file(file: &Path) -> Option<Self> {
        Self::unedited(&file.symlink_metadata().ok().filter(|it| !it.is_dir())?)
    }

    /// The marks for a file that `copy` brought. It may be a secret, so they also match it after an edit or a copy.
    pub fn of_copied_file(file: &Path) -> Vec<Self> {
        let Ok(metadata) = file.symlink_metadata() else { return Vec::new() };
        let contents = Self::contents(file, &metadata);
        let size = contents.is_some().then_some(Self::Size(metadata.len()));
        let marks = [Self::unedited(&metadata), Self::created(&metadata), size, contents];
        marks.into_iter().flatten().collect()
    }

    fn unedited(metadata: &Metadata) -> Option<Self> {
        Some(Self::Unedited(metadata.ino(), metadata.modified().ok()?))
    }

    fn created(metadata: &Metadata) -> Option<Self> {
        Some(Self::Created(metadata.ino(), metadata.created().ok()?))
    }

    fn contents(file: &Path, metadata: &Metadata) -> Option<Self> {
        let is_compared = metadata.is_file() && COMPARED_SIZES.contains(&metadata.len());
        is_compared.then(|| Some(Self::Contents(short_hash(&fs::read(file).ok()?))))?
    }
}

#[derive(Default)]
pub(super) struct FileMarks(HashSet<FileMark>);

impl FileMarks {
    /// Reads a file of the lines that [`Self::add`] returned. A file that does not exist has no marks.
    pub fn read(file: &Path) -> io::Result<Self> {
        let lines = match fs_err::read_to_string(file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
            lines => lines?,
        };
        Ok(Self(lines.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()))
    }

    /// Adds `marks`, and returns the lines that record them on disk.
    pub fn add(&mut self, marks: impl Iterator<Item = FileMark>) -> String {
        let mut lines = String::new();
        for mark in marks {
            // A time before 1970 cannot be stored.
            lines.extend(serde_json::to_string(&mark).map(|line| line + "\n"));
            self.0.insert(mark);
        }
        lines
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether `file` is a marked one, under whatever name.
    pub fn has_inode_of(&self, file: &Path) -> bool {
        file.symlink_metadata().is_ok_and(|it| {
            [FileMark::unedited(&it), FileMark::created(&it)]
                .iter()
                .flatten()
                .any(|it| self.0.contains(it))
        })
    }

    /// Whether `file` holds the same as a file of `copy` did.
    pub fn has_contents_of(&self, file: &Path) -> bool {
        file.symlink_metadata().is_ok_and(|it| {
            self.0.contains(&FileMark::Size(it.len()))
                && FileMark::contents(file, &it).is_some_and(|mark| self.0.contains(&mark))
        })
    }
}
