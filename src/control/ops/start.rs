//! Starting and resuming a run that goes on without its caller: in the daemon, or in a process of its own.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::control::launch::Lodging;
use crate::control::{
    Access, Desk, Ended, Limits, Operation, Project, Refusal, Request, ResumeOptions, RunOptions,
    detach,
};
use crate::event::{RunId, TaskId};
use crate::report::View;
use crate::store::{Taken, create_private_dir};

/// Start a run from a plan file, a goal or one prompt. It goes on by itself; `status` shows how it stands
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct StartRun {
    /// A plan file in the project
    pub plan: Option<PathBuf>,
    /// Instead: one task's prompt
    pub prompt: Option<String>,
    /// Instead: a goal for an agent to split into tasks
    pub goal: Option<String>,
    /// The run's name. If that run exists, nothing is done
    pub id: Option<String>,
    /// If the run `id` exists, continue it with the plan as it now reads
    pub again: bool,
    /// With no `id`: start over, even if the plan's last run is unfinished
    pub new: bool,
    /// For a prompt or goal: the agents, in order of preference
    pub agent: Vec<String>,
    /// For a prompt or goal: commands that must pass
    pub verify: Vec<String>,
    /// For a prompt or goal: the folder that its commands run in [default: the project's root]
    pub dir: Option<String>,
    pub race: bool,
    pub vars: BTreeMap<String, String>,
    /// The most tasks at once
    pub jobs: Option<NonZeroUsize>,
    pub agents_file: Option<PathBuf>,
    pub base: Option<String>,
    pub include_dirty: bool,
    pub limit: Option<NonZeroUsize>,
    pub refresh: bool,
    pub redo: Vec<String>,
    pub remote: Option<String>,
}

/// Continue a paused run
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Resume {
    pub run: Option<String>,
    /// Also give failed, blocked and cancelled tasks fresh attempts
    pub retry: bool,
    /// The most tasks at once [default: in the daemon, as many as before]
    pub jobs: Option<NonZeroUsize>,
}

#[derive(Serialize, Deserialize)]
pub enum Start {
    Run(Box<StartRun>),
    Resume(Resume),
}

#[derive(Serialize, Deserialize)]
pub struct Accepted {
    pub id: String,
    pub status: String,
}

impl Accepted {
    pub(super) fn new(id: impl ToString) -> Self {
        Self { id: id.to_string(), status: "accepted".into() }
    }
}

impl Operation for StartRun {
    const NAME: &str = "run_start";
    const ACCESS: Access = Access::Steer;
    type Output = Accepted;

    async fn perform(mut self, desk: &Desk) -> Result<Accepted> {
        let id = self.id.as_deref().map(run_id).transpose()?.filter(|_| !self.again);
        let starting = async {
            if let Some(id) = id.as_ref().filter(|id| desk.project.find(Some(id)).is_ok()) {
                return Ok(Accepted::new(id));
            }
            for file in [&mut self.plan, &mut self.agents_file].into_iter().flatten() {
                *file = desk.file_in_reach(file)?;
            }
            self.agents_file = self
                .agents_file
                .take()
                .or(desk.host.as_ref().and_then(|host| host.agents_file.clone()));
            desk.start(Start::Run(Box::new(self))).await
        };
        match desk.host.as_ref().zip(id.as_ref()) {
            Some((host, id)) => host.once("run", id.as_str(), starting).await,
            None => starting.await,
        }
    }
}

impl Operation for Resume {
    const NAME: &str = "run_resume";
    const ACCESS: Access = Access::Steer;
    type Output = Accepted;

    async fn perform(self, desk: &Desk) -> Result<Accepted> {
        let run = Some(desk.run(self.run.as_deref())?.id.to_string());
        desk.start(Start::Resume(Self { run, ..self })).await
    }
}

impl Desk {
    pub(in crate::control) async fn start(&self, start: Start) -> Result<Accepted> {
        let Project { root, data_dir, .. } = &self.project;
        let Some(host) = &self.host else {
            create_private_dir(data_dir)?;
            let input = serde_json::to_string(&start)?;
            let log = tempfile::NamedTempFile::new_in(data_dir)?;
            return detach::spawn(root, &["detached".into()], &input, log.path())
                .await
                .map(Accepted::new);
        };
        let by = self.caller.token().map(str::to_owned);
        match host.call(|hosting| hosting.start(start, by)).await {
            Err(error) if error.is::<Taken>() => Err(Refusal::Conflict.because(error.to_string())),
            started => started.map(Accepted::new),
        }
    }

    /// Whoever comes with a token reaches no file outside the project, by any link.
    fn file_in_reach(&self, path: &Path) -> Result<PathBuf> {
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
            false => {
                Err(Refusal::Forbidden.because(format!("{} is not in the project", path.display())))
            }
        }
    }
}

fn run_id(id: &str) -> Result<RunId> {
    id.parse().map_err(anyhow::Error::msg)
}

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
            id: self.id.as_deref().map(run_id).transpose()?,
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
    pub fn jobs(&self) -> Option<usize> {
        match self {
            Self::Run(run) => run.jobs.map(Into::into),
            Self::Resume(resume) => resume.jobs.map(Into::into),
        }
    }

    pub fn resumed_run(&self) -> Result<Option<RunId>> {
        match self {
            Self::Run(_) => Ok(None),
            Self::Resume(resume) => resume.run.as_deref().map(run_id).transpose(),
        }
    }

    /// In this process, to the run's end.
    pub async fn carry_out(
        self,
        project: &Project,
        limits: Limits,
        view: Box<dyn View>,
        lodging: Option<Rc<dyn Lodging>>,
    ) -> Result<Ended> {
        match self {
            Self::Run(run) => {
                project.run(&RunOptions { lodging, ..run.options(project)? }, limits, view).await
            }
            Self::Resume(Resume { run, retry, .. }) => {
                let run = run.as_deref().map(run_id).transpose()?;
                project
                    .resume(
                        &ResumeOptions { run, retry, lodging, ..ResumeOptions::default() },
                        limits,
                        view,
                    )
                    .await
            }
        }
    }
}

/// The plan files that the project has
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ListPlans {}

#[derive(Serialize)]
pub struct Plans {
    pub plans: Vec<String>,
}

impl Operation for ListPlans {
    const NAME: &str = "plans";
    const ACCESS: Access = Access::Look;
    type Output = Plans;

    async fn perform(self, desk: &Desk) -> Result<Plans> {
        let root = &desk.project.root;
        let on_top =
            root.read_dir()?.flatten().filter_map(|file| file.file_name().into_string().ok());
        let mut plans: Vec<_> = on_top.collect();
        if let Ok(repo) = &desk.project.repo {
            plans.extend(repo.checkout_files("*.toml").await?);
        }
        plans.sort();
        plans.dedup();
        let is_plan = |path: &String| {
            let text = desk
                .file_in_reach(path.as_ref())
                .ok()
                .and_then(|file| crate::config::Source::read(&file).ok());
            let table = text.and_then(|source| source.text.parse::<toml::Table>().ok());
            table.is_some_and(|table| table.contains_key("tasks") || table.contains_key("goal"))
        };
        Ok(Plans {
            plans: plans
                .into_iter()
                .filter(|path| path.ends_with(".toml"))
                .take(2000)
                .filter(is_plan)
                .collect(),
        })
    }
}
