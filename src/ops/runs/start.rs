//! The `run_start`, `run_resume`, `run_rebase` and `plans` operations. The run goes on without its caller, in the daemon or in a
//! process of its own.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::daemon::{RebaseRun, ResumeRun, StartRequest, StartRun, parse_run_id};
use crate::event::MAX_MESSAGE_BYTES;
use crate::ipc::{InputContext, OpAccess, OpErrorKind, OpResult};
use crate::ops::context::OpContext;
use crate::ops::operation::{McpListing, Operation};
use crate::project::load_schedule;

#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct RunAccepted {
    pub id: String,
    pub status: String,
    /// What the run goes on without, or what will stop it again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

impl RunAccepted {
    pub(super) fn new(id: impl ToString) -> Self {
        Self { id: id.to_string(), status: "accepted".into(), warnings: Vec::new() }
    }
}

impl Operation for StartRun {
    const NAME: &str = "run_start";
    const ACCESS: OpAccess = OpAccess::Control;
    type Output = RunAccepted;

    async fn perform(mut self, context: &OpContext) -> OpResult<RunAccepted> {
        let id = self.id.as_deref().map(parse_run_id).transpose()?.filter(|_| !self.again);
        if [&self.prompt, &self.goal].into_iter().flatten().any(|it| it.len() > MAX_MESSAGE_BYTES) {
            let message = "the prompt or goal is larger than the limit of 1 MiB\n\
                           hint: put long text in a file, and name that";
            return Err(OpErrorKind::TooLarge.with_message(message));
        }
        let starting = async {
            if let Some(id) = id.as_ref().filter(|id| context.project.find_run(Some(id)).is_ok()) {
                return Ok(RunAccepted::new(id));
            }
            for file in [&mut self.plan, &mut self.agents_file].into_iter().flatten() {
                *file = context.resolve_allowed_path(file)?;
            }
            self.agents_file = self
                .agents_file
                .take()
                .or(context.host.as_ref().and_then(|host| host.agents_file.clone()));
            context
                .start_in_background(StartRequest::Run(Box::new(self)))
                .await
                .map(RunAccepted::new)
        };
        match context.host.as_ref().zip(id.as_ref()) {
            Some((host, id)) => host.run_once("run", id.as_str(), starting).await,
            None => starting.await,
        }
    }
}

impl Operation for ResumeRun {
    const NAME: &str = "run_resume";
    const ACCESS: OpAccess = OpAccess::Control;
    type Output = RunAccepted;

    async fn perform(self, context: &OpContext) -> OpResult<RunAccepted> {
        let dir = context.find_run(self.run.as_deref())?;
        let check = context.resume_check(&dir, &load_schedule(&dir)?).await?;
        let warnings = [check.budget_warnings(|_| self.retry), check.changes()].concat();
        let request = StartRequest::Resume(Self { run: Some(dir.id.to_string()), ..self });
        Ok(RunAccepted {
            warnings,
            ..RunAccepted::new(context.start_in_background(request).await?)
        })
    }
}

impl Operation for RebaseRun {
    const NAME: &str = "run_rebase";
    const ACCESS: OpAccess = OpAccess::Control;
    type Output = RunAccepted;

    async fn perform(self, context: &OpContext) -> OpResult<RunAccepted> {
        let run = Some(context.find_run(self.run.as_deref())?.id.to_string());
        context
            .start_in_background(StartRequest::Rebase(Self { run, ..self }))
            .await
            .map(RunAccepted::new)
    }
}

impl OpContext {
    /// Resolves a path against the project's root. A caller with a token may not reach a file outside the project, even
    /// through a symlink.
    fn resolve_allowed_path(&self, path: &Path) -> OpResult<PathBuf> {
        let root = &self.project.root;
        let file = self.project.root.join(path);
        if self.caller.token().is_none() {
            return Ok(file);
        }
        // For a file that is not there, the answer must not tell which folders outside exist.
        let real = file.canonicalize().ok().or_else(|| {
            let is_plain = !file.components().any(|part| part == std::path::Component::ParentDir);
            file.ancestors().find_map(|part| part.canonicalize().ok()).filter(|_| is_plain)
        });
        match real.is_some_and(|real| real.starts_with(root)) {
            true => Ok(file),
            false => Err(OpErrorKind::Forbidden
                .with_message(format!("{} is not in the project", path.display()))),
        }
    }
}

/// The plan files that the project has
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ListPlans {}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct PlanList {
    pub plans: Vec<String>,
}

impl Operation for ListPlans {
    const NAME: &str = "plans";
    const ACCESS: OpAccess = OpAccess::Read;
    const MCP_LISTING: McpListing = McpListing::Never;
    type Output = PlanList;

    async fn perform(self, context: &OpContext) -> OpResult<PlanList> {
        let root = &context.project.root;
        let in_root = root
            .read_dir()
            .invalid_input()?
            .flatten()
            .filter_map(|file| file.file_name().into_string().ok());
        let mut plans: Vec<_> = in_root.collect();
        if let Ok(repo) = &context.project.repo {
            plans.extend(repo.checkout_files("*.toml").await?);
        }
        plans.sort();
        plans.dedup();
        let is_plan = |path: &String| {
            let text = context
                .resolve_allowed_path(path.as_ref())
                .ok()
                .and_then(|file| crate::config::ConfigFile::read(&file).ok());
            let table = text.and_then(|source| source.text.parse::<toml::Table>().ok());
            table.is_some_and(|table| table.contains_key("tasks") || table.contains_key("goal"))
        };
        Ok(PlanList {
            plans: plans
                .into_iter()
                .filter(|path| path.ends_with(".toml"))
                .take(2000)
                .filter(is_plan)
                .collect(),
        })
    }
}
