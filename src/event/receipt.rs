//! A task's receipt, and its text. `attempt` makes it, and it is shown in commit messages, in reports and in the
//! prompts of later tasks.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::check::ChangedChecks;
use crate::text;

/// The record of what a task did. Only `summary`, `open_questions` and `claims` come from the agent: we observed
/// the rest ourselves.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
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
    /// The command of `skip_if`, if it passed and the task had no turn.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[cfg_attr(test, ts(optional))]
    pub skipped_by: Option<String>,
    /// Each path of the task's `read_first`, and whether we saw the agent read it.
    pub pointers: Vec<(String, bool)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[cfg_attr(test, ts(optional))]
    pub changed_checks: Option<Box<ChangedChecks>>,
    /// The failing tests that did not count.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub known_failures: Vec<String>,
    /// `None` for a command that ran outside the sandbox.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[cfg_attr(test, ts(optional))]
    pub sandbox: Option<SandboxRecord>,
}

/// What a receipt records about the sandbox that the task ran in.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct SandboxRecord {
    /// The hash that `orchestrate sandbox` prints for the same policy.
    pub policy: String,
    pub allowed_hosts: Vec<String>,
    pub refused_hosts: Vec<String>,
}

impl Receipt {
    pub const MAX_FILES: usize = 100;
    const MAX_JOINED_SUMMARY_BYTES: usize = 8000;
    const MAX_JOINED_ITEMS: usize = 20;

    /// The receipt for this work together with `later` work. What was verified is said of the work as it is now.
    pub fn followed_by(&self, later: &Self) -> Self {
        let union = |first: &[String], second: &[String]| -> Vec<String> {
            first.iter().chain(second.iter().filter(|it| !first.contains(it))).cloned().collect()
        };
        let latest = |mut items: Vec<String>| {
            items.split_off(items.len().saturating_sub(Self::MAX_JOINED_ITEMS))
        };
        let summary =
            match format!("\n\n{}", self.summary).ends_with(&format!("\n\n{}", later.summary)) {
                true => self.summary.clone(),
                false => format!("{}\n\n{}", self.summary, later.summary),
            };
        let mut files = union(&self.files, &later.files);
        files.sort();
        let unlisted = files.split_off(files.len().min(Self::MAX_FILES)).len();
        let still_approved = self.approved_by.clone().filter(|_| later.files.is_empty());
        Self {
            summary: text::truncate_middle(summary.trim(), Self::MAX_JOINED_SUMMARY_BYTES),
            files,
            more_files: unlisted + self.more_files.max(later.more_files),
            open_questions: latest(union(&self.open_questions, &later.open_questions)),
            claims: latest(union(&self.claims, &later.claims)),
            proved_by: later.proved_by.clone().or_else(|| self.proved_by.clone()),
            approved_by: later.approved_by.clone().or(still_approved),
            changed_checks: later.changed_checks.clone().or_else(|| self.changed_checks.clone()),
            ..later.clone()
        }
    }

    /// One line for each piece of evidence: first what we observed, then what the agent claims.
    pub fn evidence(&self) -> Vec<String> {
        let claims = self.claims.iter().map(|claim| format!("claim, not confirmed: {claim}"));
        let passed = self.verified.iter().map(|command| format!("passed: {command}"));
        let unchecked = match &self.skipped_by {
            Some(command) => Some(format!("needed no work, as `skip_if` passed: {command}")),
            None => self.verified.is_empty().then(|| "unchecked: it has no `verify`".to_owned()),
        };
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
        let changed_checks = self.changed_checks.as_deref().map(ChangedChecks::lines);
        let sections =
            [("Files", &files), ("Open questions", &self.open_questions), ("Verified", &verified)];
        let changed_checks = changed_checks.as_ref().map(|lines| ("Changed checks", lines));
        for (heading, items) in sections.into_iter().chain(changed_checks) {
            writeln!(out, "\n{heading}:{}", if items.is_empty() { " none" } else { "" })?;
            for item in items {
                writeln!(out, "- {}", text::one_line(item, 400))?;
            }
        }
        Ok(())
    }
}
