//! The `run_start`, `run_resume` and `plans` operations. The run goes on without its caller, in the daemon or in a
//! process of its own.

use std::path::{Path, PathBuf};

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::daemon::{Resume, Start, StartRun, run_id};
use crate::ipc::{Access, Refusal};
use crate::ops::context::Desk;
use crate::ops::operation::Operation;

#[derive(Serialize, Deserialize)]
pub struct Accepted {
    pub id: String,
    pub status: String,
}

impl Accepted {
    fn new(id: impl ToString) -> Self {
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
            desk.start(Start::Run(Box::new(self))).await.map(Accepted::new)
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
        desk.start(Start::Resume(Self { run, ..self })).await.map(Accepted::new)
    }
}

impl Desk {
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
