//! `import`: turns a task list of Spec Kit, Kiro, Task Master or Beads into the text of a plan. Only `cli` calls it.
//!
//! A reader for each format makes a `TaskList`, and `plan_text` writes that as TOML. They do no I/O. This file reads
//! the list, and `specs` finds the files beside it.

mod beads;
mod by_phase;
mod json_text;
mod list_format;
mod markdown;
mod plan_text;
mod problems;
mod specs;
mod task_list;
mod task_master;
mod tracker;

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::config::{MAX_FILE_BYTES, read_text};
use crate::ipc::InputContext;
use crate::project::Project;
use list_format::ListFormat;
use plan_text::PlanSettings;
use problems::{LineProblem, describe};
use task_list::TaskList;
use task_master::TagChoice;

/// What becomes one task of the plan.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Grouping {
    /// Each item of the list
    Item,
    /// Each phase, or else each top-level task or epic, with all that is in it
    Phase,
}

pub struct ImportRequest<'a> {
    pub file: &'a Path,
    pub grouping: Grouping,
    /// The tag of a Task Master file.
    pub tag: Option<&'a str>,
    pub verify: &'a [String],
}

pub struct ImportedPlan {
    pub toml: String,
    pub task_count: usize,
    /// How many items were left out because they are done.
    pub done_count: usize,
    pub warnings: Vec<String>,
}

pub async fn import(project: &Project, request: &ImportRequest<'_>) -> Result<ImportedPlan> {
    let ImportRequest { file, grouping, tag, verify } = *request;
    let shown = file.display().to_string();
    let source = read_text(file).with_context(|| format!("cannot read {shown}")).invalid_input()?;
    let format = ListFormat::of(file)?;
    ensure!(
        tag.is_none() || format == ListFormat::TaskMaster,
        "--tag is only for Task Master's tasks.json"
    );
    ensure!(verify.iter().all(|command| !command.trim().is_empty()), "--verify is empty");
    let file = specs::with_real_folder(file).invalid_input()?;
    let current_tag =
        (format == ListFormat::TaskMaster).then(|| specs::current_tag(&file)).flatten();
    let tag = tag.map_or(TagChoice::Preferred(current_tag.as_deref()), TagChoice::Required);
    let mut list = read_list(&source, format, tag, grouping)
        .map_err(|problems| anyhow!("{}", describe(&shown, &problems).join("\n")))?;

    let mut warnings = describe(&shown, &list.warnings);
    if list.tasks.is_empty() {
        let found = match list.done_count {
            0 => "has no open task".to_owned(),
            done => format!("has no open task, and {done} done"),
        };
        bail!("{shown} {found}{}", warnings.iter().map(|it| format!("\n{it}")).collect::<String>());
    }
    let specs = specs::find(project, &file, format, &mut list).await?;
    warnings.extend(specs.warnings());
    let settings = PlanSettings {
        name: &specs::plan_name(project, &file, format, &list),
        verify,
        dir: project.check_source(request.verify).dir(project.subfolder()),
        specs: &specs,
        warnings: &warnings,
    };
    let toml = plan_text::write(&list, &settings);
    ensure!(
        toml.len() as u64 <= MAX_FILE_BYTES,
        "the plan would be larger than the limit of 32 MiB\nhint: split {shown}"
    );
    Ok(ImportedPlan { toml, task_count: list.tasks.len(), done_count: list.done_count, warnings })
}

fn read_list(
    source: &str,
    format: ListFormat,
    tag: TagChoice,
    grouping: Grouping,
) -> Result<TaskList, Vec<LineProblem>> {
    let list = match format {
        ListFormat::Markdown => markdown::read(source),
        ListFormat::TaskMaster => task_master::read(source, tag),
        ListFormat::Beads => beads::read(source, jiff::Timestamp::now()),
    }?;
    let order = list.order("remove one of these dependencies")?;
    match grouping {
        Grouping::Item => Ok(list),
        Grouping::Phase => by_phase::one_task_for_each_phase(list, &order),
    }
}

/// The plans that `source` gives when it is read as each format, by item and by phase.
#[cfg(any(test, feature = "fuzz"))]
pub fn plans_in_every_format(source: &str) -> Vec<String> {
    let mut plans = Vec::new();
    for format in [ListFormat::Markdown, ListFormat::TaskMaster, ListFormat::Beads] {
        for grouping in [Grouping::Item, Grouping::Phase] {
            let list = read_list(source, format, TagChoice::Preferred(None), grouping);
            let Some(mut list) = list.ok().filter(|list| !list.tasks.is_empty()) else { continue };
            list.tasks.iter_mut().for_each(|task| task.specs.clear());
            let (specs, warnings) = (&specs::Specs::default(), &describe("list", &list.warnings));
            let settings = PlanSettings { name: "list", verify: &[], dir: None, specs, warnings };
            plans.push(plan_text::write(&list, &settings));
        }
    }
    plans
}
