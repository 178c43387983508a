//! Reads git's index file, as `man gitformat-index` describes it. `database` writes trees from it, and `worktree`
//! compares it with the files.

use std::fs::Metadata;
use std::iter;
use std::os::unix::fs::MetadataExt;

/// An entry starts with ten numbers of four bytes each: see [`StatField`].
const STAT_BYTES: usize = 40;
const STAGE_AND_EXTENDED_BITS: u8 = 0x70;

const FILE_MODE: u32 = 0o100644;
const EXECUTABLE_MODE: u32 = 0o100755;
const LINK_MODE: u32 = 0o120000;

/// The place of each number at the start of an entry. Git keeps the low 32 bits of each.
/// The fifth is the device, which git does not compare, since a network file system may renumber it.
#[derive(Clone, Copy)]
enum StatField {
    CtimeSeconds,
    CtimeNanoseconds,
    MtimeSeconds,
    MtimeNanoseconds,
    Inode = 5,
    Mode,
    Owner,
    Group,
    Size,
}

/// A file, link or submodule in an index.
pub(super) struct IndexEntry<'a> {
    stat: &'a [u8; STAT_BYTES],
    pub hash: &'a [u8],
    pub path: &'a [u8],
}

/// A folder that an index has files in.
#[derive(Clone, Copy)]
pub(super) struct IndexFolder<'a> {
    /// Empty for the top folder.
    pub path: &'a [u8],
    entries: &'a [IndexEntry<'a>],
}

pub(super) enum IndexChild<'a> {
    Entry(&'a IndexEntry<'a>),
    Folder(IndexFolder<'a>),
}

/// Returns `None` unless the index is of version 2 and has no conflict.
pub(super) fn parse(index: &[u8], hash_length: usize) -> Option<Vec<IndexEntry<'_>>> {
    let (count, mut rest) = index.strip_prefix(b"DIRC\0\0\0\x02")?.split_first_chunk()?;
    let mut entries = Vec::new();
    for _ in 0..u32::from_be_bytes(*count) {
        let (stat, tail) = rest.split_first_chunk()?;
        let (hash, tail) = tail.split_at_checked(hash_length)?;
        let (flags, tail) = tail.split_first_chunk::<2>()?;
        if flags[0] & STAGE_AND_EXTENDED_BITS != 0 {
            return None;
        }
        let path = &tail[..memchr::memchr(0, tail)?];
        entries.push(IndexEntry { stat, hash, path });
        let length = STAT_BYTES + hash.len() + flags.len() + path.len() + 1;
        rest = rest.get(length.next_multiple_of(8)..)?;
    }
    Some(entries)
}

impl IndexEntry<'_> {
    pub fn mode(&self) -> u32 {
        self.field(StatField::Mode)
    }

    /// Whether `file` is a file or link that has the entry's mode.
    pub fn has_mode_of(&self, file: &Metadata) -> bool {
        let mode = match file.file_type() {
            kind if kind.is_symlink() => LINK_MODE,
            kind if !kind.is_file() => return false,
            _ if file.mode() & 0o100 == 0 => FILE_MODE,
            _ => EXECUTABLE_MODE,
        };
        self.mode() == mode
    }

    /// Whether `file` has the inode, owner and size that git noted, and the same times in whole seconds. Apart from the mode,
    /// git compares no more than that.
    pub fn has_coarse_stat_of(&self, file: &Metadata) -> bool {
        self.has([
            (StatField::CtimeSeconds, file.ctime() as u32),
            (StatField::MtimeSeconds, file.mtime() as u32),
            (StatField::Inode, file.ino() as u32),
            (StatField::Owner, file.uid()),
            (StatField::Group, file.gid()),
            (StatField::Size, file.size() as u32),
        ])
    }

    pub fn has_nanoseconds_of(&self, file: &Metadata) -> bool {
        self.has([
            (StatField::CtimeNanoseconds, file.ctime_nsec() as u32),
            (StatField::MtimeNanoseconds, file.mtime_nsec() as u32),
        ])
    }

    fn has(&self, values: impl IntoIterator<Item = (StatField, u32)>) -> bool {
        values.into_iter().all(|(field, value)| self.field(field) == value)
    }

    fn field(&self, field: StatField) -> u32 {
        u32::from_be_bytes(self.stat.as_chunks().0[field as usize])
    }
}

impl<'a> IndexFolder<'a> {
    pub fn top(entries: &'a [IndexEntry<'a>]) -> Self {
        Self { path: b"", entries }
    }

    /// This folder and all that are in it, those nearest the top first.
    pub fn with_descendants(self) -> Vec<Self> {
        let (mut folders, mut next) = (vec![self], 0);
        while let Some(folder) = folders.get(next) {
            folders.extend(folder.children().filter_map(|(_, child)| match child {
                IndexChild::Folder(inner) => Some(inner),
                IndexChild::Entry(_) => None,
            }));
            next += 1;
        }
        folders
    }

    /// What lies directly in the folder, with its name. The order is that of a tree, in which a folder sorts as if its
    /// name ended in a slash.
    pub fn children(self) -> impl Iterator<Item = (&'a [u8], IndexChild<'a>)> {
        let start = if self.path.is_empty() { 0 } else { self.path.len() + 1 };
        let mut rest = self.entries;
        iter::from_fn(move || {
            let first = rest.first()?;
            let Some(end) = memchr::memchr(b'/', &first.path[start..]).map(|at| start + at) else {
                rest = &rest[1..];
                return Some((&first.path[start..], IndexChild::Entry(first)));
            };
            let count = rest.partition_point(|it| it.path.starts_with(&first.path[..=end]));
            let entries = rest.split_off(..count)?;
            let folder = Self { path: &first.path[..end], entries };
            Some((&first.path[start..end], IndexChild::Folder(folder)))
        })
    }
}
