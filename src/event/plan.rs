//! A plan as it is recorded: checked, with defaults applied and prompt files read.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Access, AgentName, Check, CheckChangePolicy, CheckKey, KnownFailures, Secrets, TaskId,
    TestOptions, digest, text,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub name: String,
    pub goal: Option<String>,
    /// Every task comes after those that it needs.
    pub tasks: Vec<Arc<Task>>,
    /// What a task that is added during the run starts from.
    pub defaults: Option<Arc<Task>>,
    pub merge: Merge,
    pub workspace: Workspace,
    pub budget: Budget,
    pub deliver: Deliver,
    /// Kept for the tasks with `for_each`, which are filled in as their items become known.
    pub vars: BTreeMap<String, String>,
    /// The agents that split a goal. If empty, those of the task do.
    pub planner: Vec<AgentName>,
    /// With `--limit`: how many items of each group to run.
    pub sample: Option<usize>,
    /// Permission rules that tighten those of `agents.toml`.
    pub deny: Vec<String>,
    pub ask: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub id: TaskId,
    pub title: Option<String>,
    pub action: Action,
    pub needs: Vec<TaskId>,
    /// In order of preference, with pods expanded. Empty for a `run` task.
    pub agents: Vec<AgentName>,
    pub outputs: Vec<String>,
    pub verify: Vec<String>,
    /// The folder that its commands run in, if that is not the project's root.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dir: Option<String>,
    #[serde(default)]
    pub tests: TestOptions,
    #[serde(default)]
    pub check_changes: CheckChangePolicy,
    pub changes: Changes,
    /// `None` lets the task change anything that is not protected.
    pub writes: Option<Vec<String>>,
    pub protect: Vec<String>,
    /// Globs of the files that may hold secrets, such as test fixtures.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allow_secrets: Vec<String>,
    pub read_first: Vec<String>,
    pub retries: u32,
    pub timeout: Duration,
    pub idle_timeout: Duration,
    pub review: Option<Reviewer>,
    pub race: bool,
    pub prove: Option<Prove>,
    pub for_each: Option<ForEach>,
    pub locks: Vec<String>,
    pub approve: bool,
    pub wait_for: Vec<String>,
    /// Those of its checks whose text an agent wrote, or could choose through an item.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub agents_checks: Vec<String>,
    /// `sandbox = "off"`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub runs_as_user: bool,
    /// For a planned task: the `writes` of its goal, which hold beside its own.
    pub within: Option<Vec<String>>,
    /// Absent for a task that stands in the plan itself.
    pub parent: Option<Parent>,
}

/// The task that another one came from, and how.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Parent {
    Group(TaskId),
    Goal(TaskId),
    Race(TaskId),
    /// That task put it in the queue.
    Queue(TaskId),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reviewer {
    User,
    Agents(Vec<AgentName>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Prove {
    pub tests: Vec<String>,
    pub run: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ForEach {
    pub source: ItemSource,
    /// The field that identifies an item that is an object.
    pub key: Option<String>,
    pub allow_empty: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ItemSource {
    List(Vec<Value>),
    Glob(Vec<String>),
    Command(String),
}

/// What a task with `for_each` or `goal` turned out to consist of.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Parts {
    Items(Vec<Value>),
    /// The planner's tasks, and the TOML in which it gave them.
    Planned {
        tasks: Vec<Task>,
        toml: String,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Deliver {
    pub per_task: bool,
    pub on_task: Vec<String>,
    pub on_finish: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Prompt(String),
    Run(String),
    /// `verify` is the plan's default, which every part must pass beside its own.
    Goal {
        goal: String,
        verify: Vec<String>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Changes {
    Required,
    Optional,
    None,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Merge {
    pub verify: Option<Vec<String>>,
    pub r#final: Option<Vec<String>>,
    pub reruns: u32,
    pub timeout: Duration,
    #[serde(default)]
    pub tests: TestOptions,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Workspace {
    pub copy: Vec<String>,
    pub setup: Vec<String>,
    pub setup_when: Vec<String>,
    pub submodules: bool,
    /// Tasks run in the project's own folder, and git plays no part.
    pub shared: bool,
    /// Its paths may start with `~`, or from the project's root.
    #[serde(default, skip_serializing_if = "Access::is_empty")]
    pub access: Access,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Budget {
    pub usd: Option<f64>,
    pub tokens: Option<u64>,
    pub time: Option<Duration>,
}

impl Parent {
    pub fn task(&self) -> &TaskId {
        let (Self::Group(task) | Self::Goal(task) | Self::Race(task) | Self::Queue(task)) = self;
        task
    }
}

impl Action {
    pub fn text(&self) -> &str {
        let (Self::Prompt(text) | Self::Run(text) | Self::Goal { goal: text, .. }) = self;
        text
    }
}

impl Task {
    /// With every other key at its default.
    pub fn new(id: TaskId, action: Action) -> Self {
        Self {
            id,
            title: None,
            changes: if matches!(action, Action::Run(_)) {
                Changes::Optional
            } else {
                Changes::Required
            },
            action,
            needs: Vec::new(),
            agents: Vec::new(),
            outputs: Vec::new(),
            verify: Vec::new(),
            dir: None,
            tests: TestOptions::default(),
            check_changes: CheckChangePolicy::default(),
            writes: None,
            protect: Vec::new(),
            allow_secrets: Vec::new(),
            read_first: Vec::new(),
            retries: 2,
            timeout: Duration::from_secs(3600),
            idle_timeout: Duration::from_secs(600),
            review: None,
            race: false,
            prove: None,
            for_each: None,
            locks: Vec::new(),
            approve: false,
            wait_for: Vec::new(),
            agents_checks: Vec::new(),
            runs_as_user: false,
            within: None,
            parent: None,
        }
    }

    /// A hash of what decides the task's result.
    ///
    /// Its title, agents, reviewer, limits and waits are left out, so that changing them repeats
    /// no landed work.
    pub fn spec(&self) -> String {
        let Self {
            action,
            needs,
            outputs,
            verify,
            changes,
            writes,
            protect,
            read_first,
            prove,
            ..
        } = self;
        let spec = serde_json::json!([
            action, needs, outputs, verify, changes, writes, protect, read_first, prove
        ]);
        // `dir` counts only where it is set, so that a task without one has the hash that it always had.
        digest(format!("{spec}{}", self.dir.as_deref().unwrap_or_default()).as_bytes())
    }

    /// Whether `other` asks for the same work, and judges it differently.
    pub fn differs_only_in_checks(&self, other: &Self) -> bool {
        // A `run` command does its work in `dir`.
        let dir = if self.is_command() { &self.dir } else { &other.dir };
        let with_its_checks = Self {
            verify: other.verify.clone(),
            prove: other.prove.clone(),
            dir: dir.clone(),
            ..self.clone()
        };
        with_its_checks.spec() == other.spec()
            && (self.spec() != other.spec()
                || (&self.tests, self.check_changes) != (&other.tests, other.check_changes)
                || self.allow_secrets != other.allow_secrets)
    }

    /// A hash of what decides its parts: they are stored for as long as this stays the same.
    pub fn parts_spec(&self) -> String {
        let source = self.for_each.as_ref().map(|for_each| &for_each.source);
        let goal = self.is_goal().then(|| self.action.text());
        let lists_by_command = matches!(source, Some(ItemSource::Command(_)));
        let dir = self.dir.as_deref().filter(|_| lists_by_command).unwrap_or_default();
        digest(format!("{}{dir}", serde_json::json!([source, goal])).as_bytes())
    }

    /// One line that says what the task does: the subject of its commit.
    pub fn subject(&self) -> String {
        self.subject_with(&Secrets::default())
    }

    /// Redacted before it is shortened, or a part of a secret could remain.
    pub fn subject_with(&self, secrets: &Secrets) -> String {
        if let Some(title) = &self.title {
            return text::line(&secrets.redact(title), 200);
        }
        let first_line = self.action.text().trim_start().lines().next().unwrap_or_default();
        text::line(&secrets.redact(&format!("{}: {first_line}", self.id)), 72)
    }

    /// The id that agents, commands and refs see: each entrant of a race works as the task itself.
    pub fn public_id(&self) -> &TaskId {
        self.races_for().unwrap_or(&self.id)
    }

    pub fn races_for(&self) -> Option<&TaskId> {
        match &self.parent {
            Some(Parent::Race(task)) => Some(task),
            _ => None,
        }
    }

    pub fn group(&self) -> Option<&TaskId> {
        match &self.parent {
            Some(Parent::Group(task)) => Some(task),
            _ => None,
        }
    }

    pub fn is_command(&self) -> bool {
        matches!(self.action, Action::Run(_))
    }

    pub fn is_goal(&self) -> bool {
        matches!(self.action, Action::Goal { .. })
    }

    pub fn verify_of_parts(&self) -> &[String] {
        if let Action::Goal { verify, .. } = &self.action { verify } else { &[] }
    }

    /// Whether its work is done by other tasks, which it is split into.
    pub fn has_parts(&self) -> bool {
        self.for_each.is_some() || self.is_goal()
    }

    /// Whether it is a command that the user wrote, not a planner.
    pub fn is_users_command(&self) -> bool {
        self.is_command() && !self.is_planned()
    }

    pub fn is_unconfined(&self) -> bool {
        self.runs_as_user && self.is_users_command()
    }

    pub fn is_planned(&self) -> bool {
        matches!(self.parent, Some(Parent::Goal(_)))
    }

    /// Its `verify`, and the run of `prove` that must pass.
    pub fn check_commands(&self) -> impl Iterator<Item = &String> {
        let proof =
            self.prove.iter().map(|prove| &prove.run).filter(|run| !self.verify.contains(run));
        self.verify.iter().chain(proof)
    }

    pub fn checks(&self) -> impl Iterator<Item = Check> {
        self.check_commands().map(|command| {
            let mut tests = self.tests.clone();
            if self.prove.as_ref().is_some_and(|prove| prove.run == *command) {
                tests.known_failures = KnownFailures::Deny;
            }
            Check {
                command: command.clone(),
                owner: Some(self.public_id().clone()),
                is_unconfined: self.is_unconfined(),
                is_from_user: !self.agents_checks.contains(command),
                timeout: self.timeout,
                dir: self.dir.clone(),
                tests,
            }
        })
    }

    pub fn check_keys(&self) -> impl Iterator<Item = CheckKey> {
        self.check_commands().map(|command| CheckKey::new(self.dir.as_deref(), command))
    }

    /// Its authors and its reviewers.
    pub fn all_agents(&self) -> impl Iterator<Item = &AgentName> + Clone {
        self.agents.iter().chain(self.reviewers())
    }

    pub fn reviewers(&self) -> &[AgentName] {
        match &self.review {
            Some(Reviewer::Agents(agents)) => agents,
            _ => &[],
        }
    }
}

impl Merge {
    /// `commands` are those of `verify` or of `final`.
    pub fn checks<'a>(&self, commands: impl IntoIterator<Item = &'a String>) -> Vec<Check> {
        let check = |command: &String| Check {
            command: command.clone(),
            owner: None,
            is_unconfined: false,
            is_from_user: true,
            timeout: self.timeout,
            dir: None,
            tests: self.tests.clone(),
        };
        commands.into_iter().map(check).collect()
    }
}

impl Plan {
    /// Whether nothing that we run can tell if `task` did its job.
    pub fn leaves_unchecked(&self, task: &Task) -> bool {
        let merge_checks = self.merge.verify.iter().chain(&self.merge.r#final).flatten();
        matches!(task.action, Action::Prompt(_))
            && task.check_commands().chain(merge_checks).next().is_none()
    }

    /// The agents that may split the goal of `task`.
    pub fn planners_of<'a>(&'a self, task: &'a Task) -> &'a [AgentName] {
        if self.planner.is_empty() { &task.agents } else { &self.planner }
    }
}
