//! Reads Beads' `issues.jsonl`, which has one issue on each line.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use jiff::Timestamp;
use serde::Deserialize;

use super::json_text::{JsonText, check_size, item_text, parse};
use super::problems::LineProblem;
use super::task_list::{TaskList, check_item_count};
use super::tracker::{self, Dependency, ItemState, TrackerItem};
use crate::text;

/// The types of issue that only gather others.
const EPIC_TYPES: [&str; 3] = ["epic", "molecule", "milestone"];
/// The types of issue in which Beads and the tools around it keep their own records.
const RECORD_TYPES: [&str; 9] =
    ["agent", "convoy", "event", "gate", "merge-request", "message", "rig", "role", "slot"];

/// The types of link that hold no work up.
const LOOSE_LINK_TYPES: [&str; 15] = [
    "approved-by",
    "assigned-to",
    "attests",
    "authored-by",
    "caused-by",
    "delegated-from",
    "discovered-from",
    "duplicates",
    "related",
    "relates-to",
    "replies-to",
    "supersedes",
    "tracks",
    "until",
    "validates",
];

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an object")]
struct Issue {
    /// An export can also hold lines that are no issues, such as memories.
    #[serde(rename = "_type")]
    line_type: JsonText,
    id: JsonText,
    title: JsonText,
    description: JsonText,
    design: JsonText,
    acceptance_criteria: JsonText,
    notes: JsonText,
    spec_id: JsonText,
    status: JsonText,
    issue_type: JsonText,
    updated_at: JsonText,
    defer_until: JsonText,
    pinned: Option<bool>,
    ephemeral: Option<bool>,
    is_template: Option<bool>,
    dependencies: Option<Vec<Link>>,
    comments: Option<Vec<Comment>>,
}

#[derive(Deserialize)]
#[serde(expecting = "a dependency, which is an object")]
struct Link {
    depends_on_id: JsonText,
    #[serde(default, rename = "type")]
    kind: JsonText,
}

#[derive(Deserialize)]
#[serde(expecting = "a comment, which is an object")]
struct Comment {
    #[serde(default)]
    text: JsonText,
}

/// `now` says which issues are still deferred.
pub fn read(source: &str, now: Timestamp) -> Result<TaskList, Vec<LineProblem>> {
    check_size(source)?;
    let mut warnings = Vec::new();
    let issues = read_issues(source, &mut warnings)?;
    let positions: HashMap<_, _> = issues.iter().map(|(_, issue)| &issue.id.0).zip(0..).collect();
    let mut items = Vec::new();
    for (line, issue) in &issues {
        let state = issue.state(now).unwrap_or_else(|| {
            let message = format!("the status `{}` is unknown, and counts as open", issue.status.0);
            warnings.push(LineProblem::at(*line, message));
            ItemState::Open
        });
        let (mut parent, mut dependencies) = (None, Vec::new());
        for link in issue.dependencies.iter().flatten() {
            let id = link.depends_on_id.0.clone();
            match link.kind.0.to_lowercase().replace('_', "-").as_str() {
                "" | "blocks" => dependencies.push(Dependency::On(id)),
                "waits-for" => dependencies.push(Dependency::OnChildrenOf(id)),
                "conditional-blocks" => dependencies.push(Dependency::OnFailureOf(id)),
                "parent-child" => parent = parent.or(positions.get(&id).copied()),
                kind if LOOSE_LINK_TYPES.contains(&kind) || issue.is_done() => {}
                kind => {
                    let message =
                        format!("the dependency type `{kind}` is unknown, and is ignored");
                    warnings.push(LineProblem::at(*line, message));
                }
            }
        }
        items.push(TrackerItem {
            id: issue.id.0.clone(),
            line: *line,
            text: issue.text(),
            state,
            parent,
            is_epic: EPIC_TYPES.contains(&issue.issue_type.0.to_lowercase().as_str()),
            dependencies,
            spec: Some(issue.spec_id.0.clone()).filter(|spec| !spec.is_empty()),
        });
    }
    let mut list = tracker::task_list(&items)?;
    list.warnings.extend(warnings);
    Ok(list)
}

/// Each issue with its line. A merge can leave several versions of one, and then the newest counts.
fn read_issues(
    source: &str,
    warnings: &mut Vec<LineProblem>,
) -> Result<Vec<(usize, Issue)>, Vec<LineProblem>> {
    let lines = (1..).zip(source.lines()).filter(|(_, json)| !json.trim().is_empty());
    check_item_count(lines.clone().count())?;
    let (mut issues, mut errors) = (Vec::<(usize, Issue)>::new(), Vec::new());
    let mut positions = HashMap::new();
    for (line, json) in lines {
        match parse::<Issue>(json, line, "an issue") {
            Err(error) => errors.push(error),
            Ok(issue) if !["", "issue"].contains(&issue.line_type.0.as_str()) => {
                warnings
                    .push(LineProblem::at(line, format!("left out as a {}", issue.line_type.0)));
            }
            Ok(issue) if issue.id.0.is_empty() || (issue.text().is_empty() && !issue.is_done()) => {
                errors.push(LineProblem::at(line, "an issue needs an `id` and a `title`"));
            }
            Ok(issue) => match positions.entry(issue.id.0.clone()) {
                Entry::Vacant(free) => {
                    free.insert(issues.len());
                    issues.push((line, issue));
                }
                Entry::Occupied(taken) => {
                    let (kept, mut other) = (&mut issues[*taken.get()], (line, issue));
                    if other.1.updated_at() >= kept.1.updated_at() {
                        std::mem::swap(kept, &mut other);
                    }
                    let message = "left out as an older version of an issue on another line";
                    warnings.push(LineProblem::at(other.0, message));
                }
            },
        }
    }
    if errors.is_empty() { Ok(issues) } else { Err(errors) }
}

impl Issue {
    fn text(&self) -> String {
        let comments = self.comments.iter().flatten();
        let comments: Vec<_> = comments.map(|it| text::prefix_lines("> ", &it.text.0)).collect();
        let more = [
            ("Design", &self.design),
            ("Acceptance criteria", &self.acceptance_criteria),
            ("Notes", &self.notes),
            ("Spec", &self.spec_id),
            ("Comments", &JsonText(comments.join("\n\n").trim().into())),
        ];
        item_text(&self.title, &self.description, &more)
    }

    fn updated_at(&self) -> Option<Timestamp> {
        self.updated_at.0.parse().ok()
    }

    fn is_done(&self) -> bool {
        ["closed", "tombstone", "done"].contains(&self.status.0.to_lowercase().as_str())
    }

    /// `None` for a status that a project has added.
    fn state(&self, now: Timestamp) -> Option<ItemState> {
        let shelved = |what: &str| ItemState::Shelved(what.into());
        let kind = self.issue_type.0.as_str();
        Some(match self.status.0.to_lowercase().as_str() {
            _ if self.is_done() => ItemState::Done,
            _ if RECORD_TYPES.contains(&kind) => shelved(&format!("a record of the type `{kind}`")),
            _ if self.is_template == Some(true) => shelved("a template"),
            _ if self.ephemeral == Some(true) => shelved("ephemeral"),
            _ if self.pinned == Some(true) => shelved("pinned"),
            _ if self.defer_until.0.parse().is_ok_and(|it: Timestamp| it > now) => {
                shelved("deferred")
            }
            status @ ("deferred" | "pinned" | "draft") => shelved(status),
            "" | "open" => ItemState::Open,
            "in_progress" | "hooked" => ItemState::InProgress,
            "blocked" => ItemState::Blocked,
            _ => return None,
        })
    }
}
