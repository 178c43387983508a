//! `plan`: has an agent split a goal into tasks, and gives them as the text of a plan file for the user to read and
//! edit.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::Result;

use crate::daemon::{RunLimits, StartRun};
use crate::event::Usage;
use crate::plan;
use crate::project::{
    CheckSource, CleanOptions, Project, PromptRequest, plan_name_for, toml_string, toml_string_list,
};
use crate::report::RunView;
use crate::runner::{self, Invocation, RunOutcome};

const BRACES_VARIABLE: &str = r#"
# Keeps braces in the text above from being filled in.
[vars]
braces = "{{"
"#;

pub struct DraftPlan {
    /// The text of a plan file.
    pub text: String,
    /// What the planner spent. Its run is removed, so no other record of this stays.
    pub usage: Usage,
}

/// Has a planner split a goal, and returns the plan. If the planner fails, this returns how its run
/// ended instead, and keeps that run.
pub async fn draft_plan(
    project: &Project,
    request: &PromptRequest<'_>,
    agents_file: Option<PathBuf>,
    view: impl RunView + 'static,
) -> Result<Result<DraftPlan, Box<RunOutcome>>> {
    let options = StartRun {
        plan: Some(project.write_prompt_plan(request)?),
        agents_file,
        new: true,
        only_plans: true,
        limits: RunLimits { jobs: NonZeroUsize::new(1), ..RunLimits::default() },
        ..StartRun::default()
    };
    let ended = runner::run(project, &options, Invocation::local(view)).await?;
    let Some(tasks) = &ended.planned else { return Ok(Err(Box::new(ended))) };
    project.clean(Some(&ended.status.id), CleanOptions { force: true, dry_run: false }).await?;
    if let Some((branch, base)) = ended.status.branch.as_ref().zip(ended.status.base.as_ref()) {
        project.require_repo()?.delete_branch(branch, base).await?;
    }
    let agent = match request.agents {
        [] => "# agent = [\"claude\", \"codex\"]".to_owned(),
        agents => format!("agent = {}", toml_string_list(agents)),
    };
    let last = match request.verify {
        [] => "# final = \"make test\"".to_owned(),
        _ => format!("final = {}", toml_string_list(&request.final_commands())),
    };
    let check_source = project.check_source(request.verify);
    let dir = check_source.dir(request.dir).map(|dir| format!("dir = {}\n", toml_string(dir)));
    let dir = dir.unwrap_or_default();
    let verify = if check_source == CheckSource::OverProject { "verify = []\n" } else { "" };
    let (name, goal) = (toml_string(&plan_name_for(request.text)), toml_string(request.text));
    let plan = format!(
        r#"# An agent wrote the tasks below. Read them before you run this plan, above all their
# `verify` and `run` commands: from here on they count as your own.

name = {name}
goal = {goal}

# A task starts when its `needs` have landed, may change only its `writes`, and lands when `verify` passes.
{tasks}

# Any task key here holds for every task.
[defaults]
{dir}{verify}{agent}
# protect = [".github/**"]
# review = "user"

# What must pass once everything has landed. By default, every task's `verify`.
[merge]
{last}
"#,
        tasks = tasks.trim()
    );
    let escaped = plan::escape_placeholders(&plan);
    let text = if escaped == plan { plan } else { escaped + BRACES_VARIABLE };
    Ok(Ok(DraftPlan { text, usage: ended.status.usage }))
}
