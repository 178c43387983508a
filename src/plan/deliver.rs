//! The plan's `[deliver]` table: how it is read, and how its commands are filled in for a task. `read_plan` reads it, and
//! `dispatcher` runs the commands. It is part of the stored format.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::{IntoStaticStr, VariantArray};

use super::task::Task;
use super::template::{TemplateValues, mentions_item, without_placeholders};
use crate::config::{TomlTable, not_blank};
use crate::ids::{RunId, TaskId, validate_branch_name};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DeliverSettings {
    pub per_task: bool,
    /// The template for the name of a task's own branch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub branch: Option<String>,
    pub on_task: Vec<DeliverCommand>,
    pub on_finish: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub on_fail: Vec<DeliverCommand>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub on_wait: Vec<DeliverCommand>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub feedback: Option<DeliverCommand>,
}

/// A command that is run for one task at a time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum DeliverCommand {
    /// Its variables have been filled in, so it is never read as a template again.
    Filled(String),
    /// It mentions an item, so it is filled in for each task.
    ForItem { template: String },
}

/// `[deliver] branches`.
#[derive(Clone, Copy, PartialEq, VariantArray, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
enum DeliverBranches {
    One,
    PerTask,
}

impl DeliverCommand {
    /// The command for a task with `item`. If it has none, the item's placeholders are empty.
    pub fn filled(
        &self,
        vars: &BTreeMap<String, String>,
        item: Option<&Value>,
    ) -> Result<String, String> {
        match self {
            Self::Filled(command) => Ok(command.clone()),
            Self::ForItem { template } => {
                TemplateValues::new(vars, item).command_allowing_no_item(template)
            }
        }
    }
}

pub(super) fn read_deliver(
    table: &mut TomlTable,
    values: TemplateValues,
    tasks: &[Arc<Task>],
) -> DeliverSettings {
    // A plan whose tasks could not be read gets no further error for its items.
    let has_items = tasks.is_empty() || tasks.iter().any(|task| task.for_each.is_some());
    // The project's settings are for plans with items and without.
    let of_project: Vec<_> = ["branch", "on_task", "on_fail", "on_wait", "feedback"]
        .into_iter()
        .filter(|key| table.inherits(key))
        .collect();
    let allows_item = |key: &str| has_items || of_project.contains(&key);
    let command = |key: &str, text: &str| {
        let template = not_blank(key, text)?;
        if allows_item(key) && mentions_item(&template) {
            values.command_allowing_no_item(&template)?;
            Ok(DeliverCommand::ForItem { template })
        } else {
            values.command(&template).map(DeliverCommand::Filled)
        }
    };
    let branches = table
        .key("branches", "One branch for the run, or one for each task.")
        .choice_or(DeliverBranches::One);
    let per_task = branches == DeliverBranches::PerTask;
    let branch = table.key("branch", "A template for the name of a task's own branch.").text();
    // A plan that goes back to one branch has no use for the project's names.
    let is_unused = !per_task
        && table.inherits("branch")
        && !table.inherits("branches")
        && table.find("branches").is_some();
    let branch = branch
        .filter(|_| !is_unused)
        .and_then(|text| text.parse(|template| read_branch(template, values, per_task, has_items)));
    let mut commands = |key: &'static str, description| {
        table.key(key, description).list(|text| command(key, text)).unwrap_or_default()
    };
    let on_task = commands("on_task", "Commands to run in the checkout when a task has landed.");
    let on_fail = commands("on_fail", "Commands to run when a task fails or is blocked.");
    let on_wait = commands("on_wait", "Commands to run when a task or the run needs a person.");
    let on_finish = table
        .key("on_finish", "Commands to run in the checkout when the run is done or has failed.")
        .list(|text| values.command(&not_blank("on_finish", text)?))
        .unwrap_or_default();
    let feedback = table.key(
        "feedback",
        "A command that prints the comments on a delivered task, as a JSON array of objects with \
         `id` and `text`.",
    );
    let feedback = feedback.text().and_then(|text| text.parse(|text| command("feedback", text)));
    DeliverSettings { per_task, branch, on_task, on_finish, on_fail, on_wait, feedback }
}

fn read_branch(
    template: &str,
    values: TemplateValues,
    per_task: bool,
    has_items: bool,
) -> Result<String, String> {
    if !per_task {
        return Err(
            "`branch` names a task's own branch, so it needs branches = \"per-task\"".into()
        );
    }
    if has_items {
        values.check(template)?;
    } else {
        values.text(template)?;
    }
    let (run, task) = (RunId::named("x"), TaskId::new("x"));
    validate_branch_name(&values.branch_name(&without_placeholders(template), &run, &task)?)
        .map_err(|problem| {
            problem
                + "; `branch` may use {{task}}, {{run}}, {{item}}, {{item.FIELD}} and {{vars.NAME}}"
        })?;
    Ok(template.into())
}
