//! Turns a start request into the options of `run` or `resume`, and executes it. `cli` and `host` call it.

use std::rc::Rc;

use anyhow::{Result, ensure};

use super::lifecycle::Ended;
use super::options::{HostHooks, Limits, ResumeOptions, RunOptions};
use crate::daemon::{Resume, Start, StartRun, parse_run_id};
use crate::ids::TaskId;
use crate::project::{Project, Request};
use crate::report::View;

impl StartRun {
    pub fn options(self, project: &Project) -> Result<RunOptions> {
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
        let request = Request {
            text: &text,
            is_goal,
            agents: &self.agent,
            verify: &self.verify,
            race: self.race,
            dir: self.dir.as_deref(),
        };
        Ok(RunOptions {
            plan_file: self.plan.map_or_else(|| project.plan_for(&request), Ok)?,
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

impl Start {
    /// Starts or resumes the run in this process, and returns when it ends.
    pub async fn carry_out(
        self,
        project: &Project,
        limits: Limits,
        view: Box<dyn View>,
        hooks: Option<Rc<dyn HostHooks>>,
    ) -> Result<Ended> {
        match self {
            Self::Run(run) => {
                project.run(&RunOptions { hooks, ..run.options(project)? }, limits, view).await
            }
            Self::Resume(Resume { run, retry, .. }) => {
                let run = run.as_deref().map(parse_run_id).transpose()?;
                project
                    .resume(
                        &ResumeOptions { run, retry, lodging: hooks, ..ResumeOptions::default() },
                        limits,
                        view,
                    )
                    .await
            }
        }
    }
}
