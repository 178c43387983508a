//! What work comes to: saved commits, check results, receipts, failures and spend.

use std::fmt;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use super::{ChangedChecks, Oid, text};

/// A task's work, saved as a snapshot of its worktree. The task's change is the diff from `base` to `commit`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Work {
    pub base: Oid,
    pub commit: Oid,
    pub r#ref: String,
}

/// The record of what a task did. Only `summary`, `open_questions` and `claims` come from the agent: we observed
/// the rest ourselves.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Receipt {
    pub summary: String,
    /// The first few changed files, according to git. `more_files` counts the rest.
    pub files: Vec<String>,
    pub more_files: usize,
    pub open_questions: Vec<String>,
    /// The checks that we ran and saw pass.
    pub verified: Vec<String>,
    pub claims: Vec<String>,
    /// The command of `prove`, which we also saw fail without the fix.
    pub proved_by: Option<String>,
    pub approved_by: Option<String>,
    /// Each path of the task's `read_first`, and whether we saw the agent read it.
    pub pointers: Vec<(String, bool)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub changed_checks: Option<ChangedChecks>,
    /// The failing tests that did not count.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub known_failures: Vec<String>,
    /// `None` for a command that ran outside the sandbox.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<super::SandboxRecord>,
}

/// Why a task, a check or one of our own steps failed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    pub kind: FailureKind,
    /// What failed, in one line.
    pub message: String,
    /// The evidence: a check's output, or the end of an agent's stderr.
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FailureKind {
    Login,
    Quota,
    Overload,
    Crash,
    Timeout,
    Refusal,
    /// The work failed the audit, `outputs` or `verify`, or the command of a `run` task failed.
    Check,
    Merge,
    /// A reviewing agent or a person rejected the work.
    Review,
    /// The agent cannot work as configured, for example with the model that was asked for.
    Config,
    /// Any other error that the agent reported.
    Agent,
    /// Git, the disk or the workspace's setup failed.
    System,
    /// The disk is full. No task is at fault, so the run pauses and can be resumed.
    FullDisk,
    /// A signal killed a git process that we started. The run pauses, as for a full disk.
    Killed,
    /// NATS has no room left. The run pauses, but unlike with a full disk, the turn before the failure still counts.
    FullNats,
}

impl FailureKind {
    /// Whether the work itself was rejected, by a check, the merge queue or a review.
    pub fn judges_the_work(self) -> bool {
        matches!(self, Self::Check | Self::Merge | Self::Review)
    }
}

/// The tokens and money that were spent. `None` means unknown, which is not the same as zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub tokens: Option<u64>,
    pub cost_usd: Option<f64>,
}

impl Failure {
    const LONGEST_DETAIL: usize = 8 << 10;

    pub fn new(kind: FailureKind, message: impl AsRef<str>) -> Self {
        Self { kind, message: text::line(message.as_ref(), 600), detail: String::new() }
    }

    pub fn with_detail(mut self, detail: &str) -> Self {
        self.detail = text::abridge(&text::printable(detail.trim_end()), Self::LONGEST_DETAIL);
        self
    }

    /// Whether the machine is at fault and no task is, so that the run should pause.
    pub fn is_machines_fault(&self) -> bool {
        matches!(self.kind, FailureKind::FullDisk | FailureKind::Killed | FailureKind::FullNats)
    }

    /// Whether it says nothing about the work, because our own step went wrong.
    pub fn is_ours(&self) -> bool {
        self.kind == FailureKind::System || self.is_machines_fault()
    }

    /// Whether the fault lies with the agent's account or service, not with the task.
    pub fn is_outage(&self) -> bool {
        matches!(self.kind, FailureKind::Login | FailureKind::Quota | FailureKind::Overload)
    }
}

/// An error whose message contains this text is classified as [`FailureKind::FullNats`].
pub const NO_ROOM_ON_NATS: &str = "NATS has no room";

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        let all = format!("{error:#}");
        let (message, detail) = all.split_once('\n').unwrap_or((&all, ""));
        let is_full = ["No space left on device", "Disk quota exceeded", "Out of diskspace"]
            .iter()
            .any(|sign| all.contains(sign));
        let kind = match error.downcast_ref::<Killed>() {
            Some(_) => FailureKind::Killed,
            None if all.contains(NO_ROOM_ON_NATS) => FailureKind::FullNats,
            None if is_full => FailureKind::FullDisk,
            None => FailureKind::System,
        };
        Self::new(kind, message).with_detail(detail)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}", self.message)?;
        if !self.detail.is_empty() {
            write!(out, "\n{}", self.detail)?;
        }
        Ok(())
    }
}

impl Receipt {
    /// One line for each piece of evidence: first what we observed, then what the agent claims.
    pub fn evidence(&self) -> Vec<String> {
        let claims = self.claims.iter().map(|claim| format!("claim, not confirmed: {claim}"));
        let passed = self.verified.iter().map(|command| format!("passed: {command}"));
        let unchecked =
            self.verified.is_empty().then(|| "unchecked: it has no `verify`".to_owned());
        let proof = self
            .proved_by
            .iter()
            .map(|command| format!("failed without the fix, as it must: {command}"));
        let approval =
            self.approved_by.iter().map(|reviewer| format!("approved in review by {reviewer}"));
        let pointers = self.pointers.iter().map(|(path, seen)| {
            format!("{}: {path}", if *seen { "seen read" } else { "not seen read" })
        });
        let known =
            self.known_failures.iter().map(|test| format!("fails, as it did before: {test}"));
        passed
            .chain(known)
            .chain(unchecked)
            .chain(proof)
            .chain(approval)
            .chain(pointers)
            .chain(claims)
            .collect()
    }
}

impl fmt::Display for Receipt {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        // The agent's lines are quoted, so none can pass for a heading, a trailer or our own words.
        let summary = if self.summary.is_empty() { "(none given)" } else { &self.summary };
        writeln!(out, "Summary:\n{}", text::prefix_lines("> ", summary))?;

        let mut files = self.files.clone();
        if self.more_files > 0 {
            files.push(format!("and {} more", self.more_files));
        }
        let verified = self.evidence();
        let changed_checks = self.changed_checks.as_ref().map(ChangedChecks::lines);
        let usual =
            [("Files", &files), ("Open questions", &self.open_questions), ("Verified", &verified)];
        let changed_checks = changed_checks.as_ref().map(|lines| ("Changed checks", lines));
        for (heading, items) in usual.into_iter().chain(changed_checks) {
            writeln!(out, "\n{heading}:{}", if items.is_empty() { " none" } else { "" })?;
            for item in items {
                writeln!(out, "- {}", text::line(item, 400))?;
            }
        }
        Ok(())
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, more: Self) {
        if let Some(tokens) = more.tokens {
            self.tokens = Some(self.tokens.unwrap_or(0).saturating_add(tokens));
        }
        if let Some(cost) = more.cost_usd {
            // Rounded to a billionth, so that a sum of decimal prices prints as one.
            self.cost_usd = Some(((self.cost_usd.unwrap_or(0.0) + cost) * 1e9).round() / 1e9);
        }
    }
}

/// The error for a program that we started and that a signal killed. It becomes [`FailureKind::Killed`].
#[derive(Debug)]
pub struct Killed(pub String);

impl fmt::Display for Killed {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for Killed {}
