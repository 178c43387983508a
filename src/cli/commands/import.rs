//! The `import` command: writes a plan from another tool's task list. Called by `cli::dispatch`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use crate::cli::plan_output::PlanOutput;
use crate::import::{Grouping, ImportRequest, import};
use crate::project::{CheckSource, Project};
use crate::report::{format_warning, print_stderr};
use crate::text;

#[derive(Args)]
pub struct ImportArgs {
    /// A tasks.md, tasks.json or issues.jsonl
    file: PathBuf,
    /// A new file, the unedited starter plan of `init`, or - for stdout
    #[arg(short, long, value_name = "FILE", default_value = "plan.toml")]
    output: PathBuf,
    /// A command that must pass on each task's work
    #[arg(long, value_name = "COMMAND")]
    verify: Vec<String>,
    /// What becomes one task
    #[arg(long, value_name = "UNIT", default_value = "item")]
    by: Grouping,
    /// For Task Master: the tag whose tasks are imported [default: the current one]
    #[arg(long, value_name = "NAME")]
    tag: Option<String>,
}

pub async fn execute(project: &Project, arguments: ImportArgs) -> Result<()> {
    let ImportArgs { file, output, verify, by, tag } = &arguments;
    project.ensure_checks_cover(project.subfolder(), verify)?;
    let output = PlanOutput::new(output)?;
    let request = ImportRequest { file, grouping: *by, tag: tag.as_deref(), verify };
    let plan = import(project, &request).await?;
    plan.warnings.iter().for_each(|warning| print_stderr(&format_warning(warning)));
    if verify.is_empty() && project.check_source(verify) != CheckSource::Project {
        print_stderr(&format_warning("nothing checks the work until you set `verify` in the plan"));
    }
    let done = match plan.done_count {
        0 => String::new(),
        count => format!(", leaving out {} as done", text::count_noun(count, "item")),
    };
    output.write(&plan.toml, &format!(" with {}{done}", text::count_noun(plan.task_count, "task")))
}
