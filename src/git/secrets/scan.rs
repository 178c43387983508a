//! Finds the secrets that a commit adds. The audit in `attempt` calls it, and so does `mask`.
//!
//! A value may be known only where the work was done: on a worker, or in an earlier shell. So the
//! message of a work commit says where in its files the known values are, never what they are, and
//! whoever reads the commit later learns them from there.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::process::Stdio;

use anyhow::{Result, ensure};
use memchr::memmem;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;

use crate::config::Globs;
use crate::git::command::with_git_timeout;
use crate::git::database::TreeChange;
use crate::git::{Repo, lossy};
use crate::ids::Oid;
use crate::secrets::{Secret, SecretKind, SecretMatch, Secrets};

pub(super) const SECRETS_TRAILER: &str = "Orchestrate-Secrets: ";

/// A larger file is read in windows of this size, which overlap by more than the longest secret.
const WINDOW_BYTES: usize = 1 << 20;
const OVERLAP_BYTES: usize = 32 << 10;
/// In a file with more matches, only the first occurrence of each value is kept, and the whole file is masked.
const MAX_MATCHES_IN_FILE: usize = 10_000;
const MAX_RECORDED_VALUES: usize = 100;

/// A secret that a commit adds. It displays without the value.
pub struct SecretLeak {
    path: String,
    location: MatchLocation,
    kind: SecretKind,
}

#[derive(Clone, Copy, PartialEq)]
enum MatchLocation {
    Name,
    Line(usize),
}

/// The trailer in which a work commit records where its secrets are.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub(super) struct SecretsTrailer {
    /// The task's `allow_secrets`.
    pub(super) allowed: Vec<String>,
    pub(super) values: Vec<RecordedValue>,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct RecordedValue {
    name: String,
    blob: Oid,
    range: Range<usize>,
}

/// A changed file that has secrets.
pub(super) struct LeakingFile {
    pub(super) change: TreeChange,
    pub(super) hits: Vec<SecretHit>,
    /// False if the file has more than [`MAX_MATCHES_IN_FILE`] matches.
    pub(super) is_complete: bool,
}

pub(super) struct SecretHit {
    pub(super) found: SecretMatch,
    location: MatchLocation,
    value: Vec<u8>,
}

impl Repo {
    /// The secrets in the commit `work` that `base` does not hold, outside the `allowed` globs.
    pub async fn find_leaks(
        &self,
        base: &Oid,
        work: &Oid,
        secrets: &Secrets,
        allowed: &[String],
    ) -> Result<Vec<SecretLeak>> {
        let secrets = self.with_recorded_values(secrets, work).await?;
        let mut leaks = Vec::new();
        for LeakingFile { change, mut hits, .. } in self.scan(base, work, &secrets, allowed).await?
        {
            // Report a private key once, not once for each of its lines.
            hits.dedup_by(|next, first| {
                next.location == first.location
                    || (next.found.kind == first.found.kind && next.location != MatchLocation::Name)
                        && first.found.kind == SecretKind::PrivateKey
            });
            let path = secrets.redact(&change.path.to_string_lossy()).into_owned();
            let leak = |hit: SecretHit| SecretLeak {
                path: path.clone(),
                location: hit.location,
                kind: hit.found.kind,
            };
            leaks.extend(hits.into_iter().map(leak));
        }
        Ok(leaks)
    }

    /// Builds the secrets trailer for a commit of `tree`, or an empty string if there is nothing to record.
    /// `earlier` is the task's previous work commit.
    pub async fn secrets_trailer(
        &self,
        base: &Oid,
        tree: &Oid,
        earlier: Option<&Oid>,
        secrets: &Secrets,
        allowed: &[String],
    ) -> Result<String> {
        let secrets = match earlier {
            Some(earlier) => self.with_recorded_values(secrets, earlier).await?,
            None => secrets.clone(),
        };
        let mut record = SecretsTrailer { allowed: allowed.into(), values: Vec::new() };
        if secrets.has_values() {
            let mut seen = BTreeSet::new();
            for LeakingFile { change, hits, .. } in self.scan(base, tree, &secrets, allowed).await?
            {
                for SecretHit { found, location, value } in hits {
                    if let (SecretKind::Known(name), MatchLocation::Line(_)) =
                        (found.kind, location)
                        && seen.len() < MAX_RECORDED_VALUES
                        && seen.insert(value)
                    {
                        let blob = Oid::new(&change.new_blob);
                        record.values.push(RecordedValue { name, blob, range: found.range });
                    }
                }
            }
        }
        Ok(if record == SecretsTrailer::default() { String::new() } else { record.trailer() })
    }

    /// Reads the secrets trailer of the commit `work`. It is empty if this repository lacks the commit.
    pub(super) async fn read_secrets_trailer(&self, work: &Oid) -> Result<SecretsTrailer> {
        let database = self.database();
        if database.size_of(work.as_str()).await?.is_none() {
            return Ok(SecretsTrailer::default());
        }
        let commit = lossy(&database.read(work.as_str()).await?.contents);
        let line = commit.lines().find_map(|line| line.strip_prefix(SECRETS_TRAILER));
        Ok(line.and_then(|line| serde_json::from_str(line).ok()).unwrap_or_default())
    }

    pub(super) async fn with_recorded_values(
        &self,
        secrets: &Secrets,
        work: &Oid,
    ) -> Result<Secrets> {
        let mut recorded = Vec::new();
        let values =
            self.read_secrets_trailer(work).await?.values.into_iter().take(MAX_RECORDED_VALUES);
        for RecordedValue { name, blob, range } in values.filter(|it| it.blob.is_hash()) {
            let mut value = None;
            self.read_windows(blob.as_str(), |offset, window, _| {
                let start = range.start.checked_sub(offset);
                let within = start.map(|start| start..start.saturating_add(range.len()));
                value = within.and_then(|within| window.get(within)).map(lossy);
                value.is_none()
            })
            .await?;
            recorded.extend(value.map(|value| Secret { name, value }));
        }
        Ok(secrets.extended_with(recorded))
    }

    /// Finds the files with secrets that `base` does not already have. `work` is a commit or a tree.
    pub(super) async fn scan(
        &self,
        base: &Oid,
        work: &Oid,
        secrets: &Secrets,
        allowed: &[String],
    ) -> Result<Vec<LeakingFile>> {
        let allowed = (!allowed.is_empty()).then(|| Globs::new(allowed));
        let mut files = Vec::new();
        for change in self.database().changes(base, work).await? {
            if ["000000", "160000"].contains(&change.new_mode.as_str()) {
                continue;
            }
            let mut file = self.scan_file(change, secrets).await?;
            if allowed.as_ref().is_some_and(|globs| globs.matches(&file.change.path)) {
                file.hits.retain(|hit| hit.found.kind == SecretKind::Mask);
            }
            files.extend((!file.hits.is_empty()).then_some(file));
        }
        if !files.is_empty() {
            let values = files.iter().flat_map(|file| &file.hits).map(|hit| &hit.value[..]);
            let public = self.values_present_in(base, values.collect()).await?;
            files.iter_mut().for_each(|file| file.hits.retain(|hit| !public.contains(&hit.value)));
            files.retain(|file| !file.hits.is_empty());
        }
        Ok(files)
    }

    async fn scan_file(&self, change: TreeChange, secrets: &Secrets) -> Result<LeakingFile> {
        let name = change.path.as_os_str().as_bytes();
        let in_name = |found: SecretMatch| SecretHit {
            value: name[found.range.clone()].into(),
            found,
            location: MatchLocation::Name,
        };
        let mut hits: Vec<_> = secrets.find(name).into_iter().map(in_name).collect();
        // `line` is the number of the line at the position `counted`.
        let (mut line, mut counted) = (1, 0);
        let (mut distinct, mut is_complete) = (BTreeSet::new(), true);
        self.read_windows(&change.new_blob, |offset, window, own| {
            let mut line_at = |position: usize| {
                line += memchr::memchr_iter(b'\n', &window[counted - offset..position]).count();
                counted = offset + position;
                line
            };
            for SecretMatch { range, kind } in secrets.find(window) {
                if !own.contains(&range.start) {
                    continue;
                }
                let value = window[range.clone()].to_vec();
                let is_new = distinct.len() < MAX_MATCHES_IN_FILE && distinct.insert(value.clone());
                if !is_new && hits.len() >= MAX_MATCHES_IN_FILE {
                    is_complete = false;
                    continue;
                }
                let location = MatchLocation::Line(line_at(range.start));
                let range = offset + range.start..offset + range.end;
                hits.push(SecretHit { found: SecretMatch { range, kind }, location, value });
            }
            line_at(own.end);
            true
        })
        .await?;
        Ok(LeakingFile { change, hits, is_complete })
    }

    /// Reads a blob in windows, and calls `visit` for each until it returns false. The arguments are the window's
    /// offset, its bytes, and the range in it that belongs to no other window. A missing blob has no windows.
    async fn read_windows(
        &self,
        blob: &str,
        mut visit: impl FnMut(usize, &[u8], Range<usize>) -> bool,
    ) -> Result<()> {
        let database = self.database();
        let Some(size) = database.size_of(blob).await? else { return Ok(()) };
        if size <= WINDOW_BYTES {
            visit(0, &database.read(blob).await?.contents, 0..size);
            return Ok(());
        }
        let mut command = self.git(["cat-file", "blob", blob]).command();
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        let reading = async {
            let mut child = command.kill_on_drop(true).spawn()?;
            let mut output = child.stdout.take().expect("it is piped");
            let (mut window, mut offset) = (Vec::with_capacity(WINDOW_BYTES), 0);
            loop {
                let wanted = WINDOW_BYTES.min(size - offset);
                (&mut output).take((wanted - window.len()) as u64).read_to_end(&mut window).await?;
                ensure!(window.len() == wanted, "it gave only a part of {blob}");
                let is_last = offset + wanted == size;
                let start = if offset == 0 { 0 } else { OVERLAP_BYTES };
                let end = if is_last { wanted } else { wanted - OVERLAP_BYTES };
                if !visit(offset, &window, start..end) || is_last {
                    return Ok(());
                }
                window.drain(..end - OVERLAP_BYTES);
                offset += end - OVERLAP_BYTES;
            }
        };
        with_git_timeout("cat-file", reading).await
    }

    /// Those of `values` that are in a file of `commit`, or in the name of one.
    async fn values_present_in(
        &self,
        commit: &Oid,
        values: BTreeSet<&[u8]>,
    ) -> Result<BTreeSet<Vec<u8>>> {
        // The values go on standard input, because any process can read a command line.
        let patterns = values.iter().flat_map(|value| [value, &b"\n"[..]]).collect::<Vec<_>>();
        let grep = self.git(["grep", "-F", "-a", "-o", "-h", "--no-color", "-f", "-"]);
        let grep = grep.args([commit.as_str(), "--"]).input(patterns.concat());
        let (found, names) = tokio::try_join!(grep.output_allowing(&[1]), self.files_in(commit))?;
        let haystacks = [found.stdout, names.join("\n").into_bytes()];
        let is_present =
            |value: &&[u8]| haystacks.iter().any(|text| memmem::find(text, value).is_some());
        Ok(values.into_iter().filter(is_present).map(Vec::from).collect())
    }
}

impl SecretsTrailer {
    pub(super) fn trailer(&self) -> String {
        format!("\n{SECRETS_TRAILER}{}\n", serde_json::json!(self))
    }
}

impl LeakingFile {
    pub(super) fn ranges(&self, in_name: bool) -> impl Iterator<Item = Range<usize>> {
        let hits =
            self.hits.iter().filter(move |hit| (hit.location == MatchLocation::Name) == in_name);
        hits.map(|hit| hit.found.range.clone())
    }
}

impl fmt::Display for SecretLeak {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { path, location, kind } = self;
        match location {
            MatchLocation::Name => write!(formatter, "the name of {path} ({kind})"),
            MatchLocation::Line(line) => write!(formatter, "{path}:{line} ({kind})"),
        }
    }
}
