//! Keeps `inbox/.state.json`, which says what each member has read. `ops` and the `dispatcher` call it.
//!
//! The file lists the ids of read messages. When a list grows long, a cursor replaces its start, so that finding
//! the unread mail costs the same however much has been read.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::ControlFlow;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{BadLine, InboxCursor, MailDir, MailLock};
use crate::event::Message;
use crate::store::replace_file;

const VERSION: u32 = 1;
const MAX_LISTED_IDS: usize = 100;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ReadMarks {
    version: u32,
    read: BTreeMap<String, BTreeSet<String>>,
    cursors: BTreeMap<String, InboxCursor>,
    #[serde(flatten)]
    of_other_tools: Map<String, Value>,
}

impl MailDir {
    /// Loads the read marks. If the file cannot be parsed, all mail counts as unread.
    pub fn load_marks(&self) -> ReadMarks {
        let text = std::fs::read(self.inboxes_dir().join(".state.json")).unwrap_or_default();
        serde_json::from_slice(&text).unwrap_or_default()
    }

    /// Calls `visit` with each message, or each unread one, and whether it is read. Returns the bad lines among them.
    pub fn read_with_marks(
        &self,
        member: &str,
        marks: &ReadMarks,
        only_unread: bool,
        mut visit: impl FnMut(Message, bool),
    ) -> io::Result<Vec<BadLine>> {
        let Some(inbox) = self.open_inbox(member)? else { return Ok(Vec::new()) };
        let cursor = marks.cursors.get(member).filter(|cursor| cursor.is_valid_for(&inbox));
        let cursor = cursor.cloned().unwrap_or_default();
        let mut bad_lines = Vec::new();
        let start = if only_unread { cursor.clone() } else { InboxCursor::default() };
        self.scan(member, &start, |line| {
            for message in line.messages {
                let is_read = line.start < cursor.offset
                    || marks.read.get(member).is_some_and(|ids| ids.contains(&message.id));
                if !(is_read && only_unread) {
                    visit(message, is_read);
                }
            }
            bad_lines.extend(line.bad_line.filter(|_| bad_lines.len() < BadLine::MAX_REPORTED));
            ControlFlow::Continue(())
        })?;
        Ok(bad_lines)
    }

    /// Marks messages as read. `read` has the ids for each member.
    pub fn mark_read(&self, read: BTreeMap<String, Vec<String>>) -> io::Result<()> {
        self.write_marks(read, &self.lock()?)
    }

    /// Like [`Self::mark_read`], for a caller that holds the lock.
    pub fn write_marks(&self, read: BTreeMap<String, Vec<String>>, _: &MailLock) -> io::Result<()> {
        let mut marks = self.load_marks();
        if marks.version > VERSION {
            return Err(io::Error::other("a newer version of orchestrate wrote its read marks"));
        }
        for (member, ids) in read {
            let listed = marks.read.entry(member.clone()).or_default();
            listed.extend(ids);
            if listed.len() > MAX_LISTED_IDS {
                self.compact_marks(
                    &member,
                    listed,
                    marks.cursors.entry(member.clone()).or_default(),
                )?;
            }
        }
        marks.version = VERSION;
        replace_file(&self.inboxes_dir().join(".state.json"), &serde_json::to_vec(&marks)?)
    }

    /// Moves the cursor up to the first unread message, and lists only what is read beyond that.
    fn compact_marks(
        &self,
        member: &str,
        listed: &mut BTreeSet<String>,
        cursor: &mut InboxCursor,
    ) -> io::Result<()> {
        *cursor = self.scan(member, cursor, |line| {
            match line.messages.iter().all(|message| listed.contains(&message.id)) {
                true => ControlFlow::Continue(()),
                false => ControlFlow::Break(()),
            }
        })?;
        let mut beyond = BTreeSet::new();
        self.scan(member, cursor, |line| {
            beyond.extend(line.messages.iter().filter_map(|message| listed.take(&message.id)));
            ControlFlow::Continue(())
        })?;
        *listed = beyond;
        Ok(())
    }
}
