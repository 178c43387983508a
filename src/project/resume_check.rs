//! What a person should know before a run goes on: whether its plan or its base has changed, and which budgets would
//! stop it again. `resume`, `retry` and the dashboard say so.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use serde::Serialize;

use super::Project;
use super::config_files::stored_workers;
use super::flag_values::parse_variable_flag;
use super::runs::open_store;
use crate::event::{Event, FailureKind, RunEvent};
use crate::ids::TaskId;
use crate::plan::{self, Plan};
use crate::schedule::{Schedule, TaskEntry};
use crate::store::RunDir;
use crate::text;

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct ResumeCheck {
    /// Relative to the project's root, if it is in the project.
    pub plan_file: String,
    pub plan: PlanFileState,
    /// The mistakes of an `invalid` plan.
    pub plan_problem: Option<String>,
    /// The branch that the run started from, if it has commits that the run lacks.
    pub moved_base: Option<String>,
    /// Why the run can take no more turns, and what to change.
    pub used_up_budget: Option<String>,
    /// The tasks that would fail again at once, on their own `budget`.
    pub tasks_over_budget: Vec<TaskId>,
    /// Whether the run is going. It cannot be rebased then.
    pub is_live: bool,
    #[serde(skip)]
    rerun_command: String,
    /// Whether the project has an `orchestrate.toml`, which is read as a part of the plan.
    #[serde(skip)]
    has_settings: bool,
}

/// How the plan's file compares with the plan that the run has.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "snake_case")]
pub enum PlanFileState {
    Same,
    Edited,
    Invalid,
    Missing,
}

impl Project {
    /// A run that `is_live` keeps its budgets, and any other takes those of the file when it is resumed.
    pub async fn resume_check(
        &self,
        dir: &RunDir,
        schedule: &Schedule,
        is_live: bool,
    ) -> Result<ResumeCheck> {
        let mut plan = Plan::clone(schedule.plan());
        let (state, plan_problem) = match self.read_plan_again(dir, schedule)? {
            _ if !schedule.plan_file().exists() => (PlanFileState::Missing, None),
            Err(problem) => (PlanFileState::Invalid, Some(problem)),
            Ok(current) => {
                if !is_live {
                    plan.take_budgets_from(&current);
                }
                // `defaults` is left out: the tasks show an edit of it, and version 0.1.0 stored fewer of its keys.
                let (item_limit, defaults) = (plan.item_limit, plan.defaults.clone());
                let is_same = plan == Plan { item_limit, defaults, ..current };
                (if is_same { PlanFileState::Same } else { PlanFileState::Edited }, None)
            }
        };
        Ok(ResumeCheck {
            plan_file: self.relative_path(schedule.plan_file()),
            plan: state,
            plan_problem,
            moved_base: self.moved_base(schedule).await?,
            used_up_budget: schedule.used_up_budget_of(&plan),
            tasks_over_budget: tasks_over_budget(schedule, &plan),
            rerun_command: schedule.rerun_command().unwrap_or_default(),
            has_settings: self.root.join(plan::SETTINGS_FILE).exists(),
            is_live,
        })
    }

    /// A path as seen from the project's root. One that is outside the project stays as it is.
    pub(super) fn relative_path(&self, path: &Path) -> String {
        path.strip_prefix(&self.root).unwrap_or(path).to_string_lossy().into()
    }

    /// The plan as its file now reads, or else its mistakes.
    fn read_plan_again(&self, dir: &RunDir, schedule: &Schedule) -> Result<Result<Plan, String>> {
        let (mut agents, mut has_options) = (None, false);
        open_store(dir)?.replay_type("plan_loaded", |record| {
            if let Event::Run(RunEvent::PlanLoaded { agents_file, options, .. }) = record.event {
                agents = agents_file.filter(|file| file.exists());
                has_options |= options.is_some();
            }
        })?;
        let flags = schedule.run_options().iter().filter_map(|flag| flag.strip_prefix("--var="));
        // Version 0.1.0 did not store which variables came from flags.
        let vars = match has_options {
            true => flags.flat_map(parse_variable_flag).collect(),
            false => Vec::from_iter(schedule.plan().vars.clone()),
        };
        let offered = stored_workers(dir).and_then(|stored| stored.offered_to_plan);
        let loaded =
            plan::load_plan(schedule.plan_file(), agents.as_deref(), &vars, &self.root, offered);
        Ok(loaded.map(|it| it.plan).map_err(|error| text::printable(&format!("{error:#}"))))
    }
}

fn tasks_over_budget(schedule: &Schedule, plan: &Plan) -> Vec<TaskId> {
    let limits: BTreeMap<_, _> = plan.tasks.iter().map(|it| (&it.id, &it.limits.budget)).collect();
    let is_over = |entry: &&TaskEntry| {
        let written = entry.task.parent.as_ref().map_or(&entry.task.id, |parent| parent.task());
        let limit = limits.get(written).copied().unwrap_or(&entry.task.limits.budget);
        entry.failure().is_some_and(|failure| failure.kind == FailureKind::Budget)
            && entry.progress.usage.reached(limit).is_some()
    };
    let visible = schedule.entries().filter(|entry| entry.is_visible());
    visible.filter(is_over).map(|entry| entry.task.id.clone()).collect()
}

impl ResumeCheck {
    /// A sentence for each change that the run goes on without.
    pub fn changes(&self) -> Vec<String> {
        let when = if self.is_live { " once the run has stopped" } else { "" };
        let file =
            if self.has_settings { "the plan file or orchestrate.toml" } else { "the plan file" };
        let plan = match self.plan {
            PlanFileState::Same | PlanFileState::Missing => None,
            PlanFileState::Edited => Some(format!(
                "{file} has changed, and the run keeps the old plan; to use the new{when}: {}",
                self.rerun_command
            )),
            PlanFileState::Invalid => Some(format!(
                "{file} cannot be read as a plan now, and the run keeps the old plan and its \
                 budgets; to see why: orchestrate check {}",
                text::shell_quote(&self.plan_file)
            )),
        };
        let base = self.moved_base.iter().map(|branch| {
            format!(
                "{branch} has new commits, which this run's tasks and checks do not see; \
                 `orchestrate rebase` moves the run there"
            )
        });
        plan.into_iter().chain(base).collect()
    }

    /// A sentence for each budget that will stop the run, or one of the tasks that `is_retried`, at once.
    pub fn budget_warnings(&self, is_retried: impl Fn(&TaskId) -> bool) -> Vec<String> {
        let run =
            self.used_up_budget.iter().map(|why| format!("the run can take no turn, as {why}"));
        let tasks = text::format_list(self.tasks_over_budget.iter().filter(|it| is_retried(it)), 5);
        let tasks = (!tasks.is_empty()).then(|| {
            format!("{tasks} will fail again at once; raise the task's `budget` in the plan")
        });
        run.chain(tasks).collect()
    }
}
