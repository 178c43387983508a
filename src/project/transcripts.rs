//! Reads what a task's agent said and did from its transcript file. The transcript operations and the daemon's
//! transcript feed call it.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::Path;

use crate::acp::{TranscriptItem, TranscriptItemKind, TranscriptReader};
use crate::ids::TaskId;
use crate::process::Log;
use crate::store::RunDir;
use crate::text;

/// How many bytes at the end of a transcript `capture` and the live feed read.
pub const RECENT_BYTES: u64 = 1 << 20;
/// A tool call may still change while this many remarks follow it.
pub const MAX_PENDING_REMARKS: usize = 256;

/// The latest remarks of a task, shortened for the live feed.
pub fn latest_remarks(run: &RunDir, task: &TaskId, is_command: bool) -> VecDeque<TranscriptItem> {
    let mut remarks = VecDeque::new();
    read_remarks(run, task, is_command, RECENT_BYTES, &mut |remark: TranscriptItem| {
        remarks.push_back(TranscriptItem {
            text: text::truncate_middle(&remark.text, 32 << 10),
            ..remark
        });
        remarks.drain(..remarks.len().saturating_sub(300));
    });
    remarks
}

/// Reads the last `bytes` of a task's transcript. A command task has no transcript, so its output is read instead.
pub fn read_remarks(
    run: &RunDir,
    task: &TaskId,
    is_command: bool,
    bytes: u64,
    visit: &mut dyn FnMut(TranscriptItem),
) {
    if is_command {
        let path = run.task_log(task);
        let at = path
            .metadata()
            .and_then(|file| file.modified())
            .ok()
            .and_then(|time| time.try_into().ok());
        let lines =
            lines_of(&path, bytes).map(|line| text::printable(&String::from_utf8_lossy(&line)));
        let output = |text| TranscriptItem {
            at,
            kind: TranscriptItemKind::Output,
            text,
            call: None,
            status: None,
        };
        return lines.filter(|line| !line.trim().is_empty()).map(output).for_each(visit);
    }
    let mut transcript = TranscriptReader::default();
    let mut remarks = Vec::new();
    for line in lines_of(&run.transcript(task), bytes) {
        transcript.read(&line, &mut remarks);
        if remarks.len() > 2 * MAX_PENDING_REMARKS {
            remarks.drain(..MAX_PENDING_REMARKS).for_each(&mut *visit);
        }
    }
    remarks.into_iter().for_each(visit);
}

fn lines_of(log: &Path, bytes: u64) -> impl Iterator<Item = Vec<u8>> + use<> {
    let open = move |path: std::path::PathBuf| {
        let mut file = File::open(path).ok()?;
        let start = file.metadata().ok()?.len().saturating_sub(bytes);
        file.seek(SeekFrom::Start(start)).ok()?;
        Some(BufReader::new(file).split(b'\n').map_while(Result::ok).skip(usize::from(start > 0)))
    };
    [Log::older_part(log), log.into()].into_iter().filter_map(open).flatten()
}
