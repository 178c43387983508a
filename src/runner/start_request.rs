//! Turns a start request into the options of `run` or `resume`, and executes it. `cli` and `host` call it.

use std::rc::Rc;

use anyhow::{Result, ensure};

use super::lifecycle::RunOutcome;
use super::options::{HostHooks, ResumeOptions, RunLimits, RunOptions};
use crate::daemon::{ResumeRun, StartRequest, StartRun, parse_run_id};
use crate::ids::TaskId;
use crate::project::{Project, PromptRequest};
use crate::report::RunView;

impl StartRun {
    pub fn into_run_options(self, project: &Project) -> Result<RunOptions> {
        let given = [self.plan.is_some(), self.prompt.is_some(), self.goal.is_some()];
        ensure!(
            given.iter().filter(|it| **it).count() == 1,
            "a run needs exactly one of `plan`, `prompt` and `goal`"
        );
        let is_plain =
            self.agent.is_empty() && self.verify.is_empty() && self.dir.is_none() && !self.race;
        ensure!(
            self.plan.is_none() || is_plain,
            "`agent`, `verify`, `dir` and `race` are for a prompt or a goal; a plan has its own"
        );
        ensure!(
            self.base.is_none() || !self.include_dirty,
            "give only one of `base` and `include_dirty`"
        );
        let is_goal = self.goal.is_some();
        let text = self.prompt.or(self.goal).unwrap_or_default();
        let request = PromptRequest {
            text: &text,
            is_goal,
            agents: &self.agent,
            verify: &self.verify,
            race: self.race,
            dir: self.dir.as_deref(),
        };
        Ok(RunOptions {
            plan_file: self.plan.map_or_else(|| project.write_prompt_plan(&request), Ok)?,
            agents_file: self.agents_file,
            vars: self.vars.into_iter().collect(),
            id: self.id.as_deref().map(parse_run_id).transpose()?,
            new: self.new,
            base: self.base,
            include_dirty: self.include_dirty,
            sample: self.limit.map(Into::into),
            refresh: self.refresh,
            redo: self.redo.iter().map(|task| TaskId::new(task)).collect(),
            remote: self.remote,
            ..RunOptions::default()
        })
    }
}

impl StartRequest {
    /// Starts or resumes the run in this process, and returns when it ends.
    pub async fn execute(
        self,
        project: &Project,
        limits: RunLimits,
        view: Box<dyn RunView>,
        hooks: Option<Rc<dyn HostHooks>>,
    ) -> Result<RunOutcome> {
        match self {
            Self::Run(run) => {
                project
                    .run(&RunOptions { hooks, ..run.into_run_options(project)? }, limits, view)
                    .await
            }
            Self::Resume(ResumeRun { run, retry, .. }) => {
                let run = run.as_deref().map(parse_run_id).transpose()?;
                project
                    .resume(
                        &ResumeOptions { run, retry, hooks, ..ResumeOptions::default() },
                        limits,
                        view,
                    )
                    .await
            }
        }
    }
}
