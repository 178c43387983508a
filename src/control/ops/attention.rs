//! What waits for a person.

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::entry_of;
use crate::control::follow::schedule_of;
use crate::control::{Access, Desk, Operation, Refusal};
use crate::event::{RunId, TaskId, Wait};
use crate::schedule::{Entry, Phase};
use crate::store::Owner;

const MOST_LISTED: usize = 1000;

/// What waits for a person, in every unfinished run: permissions, approvals, reviews, signals and blocked tasks
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct GetAttention {}

#[derive(Serialize)]
pub struct Attention {
    pub items: Vec<Need>,
}

#[derive(Serialize)]
pub struct Need {
    pub run: RunId,
    pub task: TaskId,
    pub kind: &'static str,
    pub text: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signal: Option<String>,
}

impl Operation for GetAttention {
    const NAME: &str = "attention";
    const ACCESS: Access = Access::Look;
    type Output = Attention;

    async fn perform(self, desk: &Desk) -> Result<Attention> {
        let mut items = Vec::new();
        for run in desk
            .project
            .unfinished_runs()
            .into_iter()
            .filter(|run| desk.caller.own_run().is_none_or(|own| *own == run.id))
        {
            let (is_owned, Ok(schedule)) = (Owner::of(&run).is_some(), schedule_of(&run)) else {
                continue;
            };
            items.extend(
                schedule
                    .entries()
                    .filter_map(|entry| need_of(&run.id, entry, is_owned))
                    .take(MOST_LISTED),
            );
        }
        Ok(Attention { items })
    }
}

/// A question can time out and be followed by another while a person reads the first.
pub(super) fn ensure_still_asks(
    desk: &Desk,
    run: Option<&str>,
    task: &str,
    expected: Option<&str>,
) -> Result<()> {
    let Some(expected) = expected else { return Ok(()) };
    let run = desk.run(run)?;
    match need_of(&run.id, entry_of(&schedule_of(&run)?, task)?, true)
        .is_some_and(|need| need.text == expected)
    {
        true => Ok(()),
        false => Err(Refusal::Conflict.because(format!("task `{task}` no longer asks that"))),
    }
}

fn need_of(run: &RunId, entry: &Entry, is_owned: bool) -> Option<Need> {
    let (kind, text) = match (entry.phase, &entry.waits_for) {
        (Phase::Working, _) if is_owned => ("permission", entry.open_request.clone()?),
        (Phase::Blocked, _) => (
            "blocked",
            entry
                .progress
                .questions
                .last()
                .map(|(question, _)| question.clone())
                .or(entry.error.clone())?,
        ),
        (Phase::Waiting, Some(Wait::Approval)) => ("approval", entry.task.subject()),
        (Phase::Waiting, Some(Wait::Review)) => {
            // Each round has a text of its own, so that `expect` tells them apart.
            let round = match &entry.progress.work {
                Some(work) => format!("at {}", work.commit.short()),
                None => format!("attempt {}", entry.progress.attempts),
            };
            let changed =
                entry.progress.changed_checks.as_ref().filter(|_| entry.asks_to_change_checks());
            let changes =
                changed.map(|it| format!("\nIt changes its checks:\n{}", it.lines().join("\n")));
            ("review", format!("{} ({round}){}", entry.task.subject(), changes.unwrap_or_default()))
        }
        (Phase::Waiting, Some(Wait::Signal(name))) => ("signal", name.clone()),
        _ => return None,
    };
    Some(Need {
        run: run.clone(),
        task: entry.task.id.clone(),
        kind,
        signal: (kind == "signal").then(|| text.clone()),
        text,
    })
}
