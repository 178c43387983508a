//! The `Task` type, the values of its keys, and the hash that says whether it has changed. `read_task` builds it,
//! and `schedule` and `attempt` act on it. These types are part of the stored format, so a new field needs
//! `#[serde(default)]`. Each key also has a row in `task_keys`.

use std::borrow::Cow;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::{IntoStaticStr, VariantArray};

use super::check::{Check, CheckChangePolicy, CheckKey, KnownFailures, TestOptions};
use super::per_agent::PerAgent;
use super::prompt_text::PromptText;
use super::spend_limit::SpendLimit;
use super::template::TemplateValues;
use crate::ids::{AgentName, TaskId, short_hash};
use crate::secrets::Secrets;
use crate::text;

/// One task, with `[defaults]` applied. Most fields hold the key of the same name in `plan.toml`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub id: TaskId,
    pub title: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit_message: Option<String>,
    #[serde(flatten)]
    pub spec: TaskSpec,
    #[serde(flatten)]
    pub limits: TaskLimits,
    #[serde(flatten)]
    pub gates: TaskGates,
    /// The agents that may do the task, in order of preference and with pods expanded. Empty for a `run` task.
    pub agents: Vec<AgentName>,
    #[serde(default, skip_serializing_if = "PerAgent::is_empty")]
    pub model: PerAgent,
    #[serde(default, skip_serializing_if = "PerAgent::is_empty")]
    pub effort: PerAgent,
    /// The agents that take over, one step after another. A step has several agents if it was written as a pod.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub escalate: Vec<Vec<AgentName>>,
    pub race: bool,
    pub for_each: Option<ForEach>,
    /// The check commands that an agent wrote, or could influence through an item.
    #[serde(rename = "agents_checks", default, skip_serializing_if = "Vec::is_empty")]
    pub agent_written_checks: Vec<String>,
    /// Whether the task has `sandbox = "off"`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub runs_as_user: bool,
    /// For a task that a planner wrote: the `writes` of its goal, which apply in addition to its own.
    #[serde(rename = "within")]
    pub goal_writes: Option<Vec<String>>,
    /// `None` for a task that is written in the plan itself.
    pub parent: Option<TaskParent>,
}

/// The keys that define a task's work. They are hashed, and a landed task is repeated when the hash changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskSpec {
    pub action: TaskAction,
    pub needs: Vec<TaskId>,
    pub outputs: Vec<String>,
    pub verify: Vec<String>,
    /// The folder that its commands run in, if that is not the project's root.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dir: Option<String>,
    pub changes: ChangesPolicy,
    /// `None` lets the task change anything that is not protected.
    pub writes: Option<Vec<String>>,
    pub protect: Vec<String>,
    pub read_first: Vec<String>,
    pub prove: Option<ProveSettings>,
}

/// How often and how long a task may try, and what it may spend. Changing them repeats no landed work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskLimits {
    pub retries: u32,
    pub timeout: Duration,
    pub idle_timeout: Duration,
    #[serde(default, skip_serializing_if = "SpendLimit::is_unlimited")]
    pub budget: SpendLimit,
}

/// What a task waits for before it starts, and how its work is judged before it lands. Changing them repeats no
/// landed work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskGates {
    pub approve: bool,
    pub wait_for: Vec<String>,
    pub locks: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub skip_if: Option<String>,
    #[serde(default)]
    pub tests: TestOptions,
    #[serde(default)]
    pub check_changes: CheckChangePolicy,
    /// Globs of the files that may hold secrets, such as test fixtures.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allow_secrets: Vec<String>,
    pub review: Option<Reviewer>,
}

/// The task that another task was created from, and in what way.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TaskParent {
    Group(TaskId),
    Goal(TaskId),
    Race(TaskId),
    /// The parent added the task to the work queue.
    Queue(TaskId),
}

/// Who reviews a task's work before it lands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reviewer {
    User,
    Agents(Vec<AgentName>),
}

/// A task's `prove`: the command `run` must fail with only the changes to `tests`, and pass with the whole work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProveSettings {
    pub tests: Vec<String>,
    pub run: String,
}

/// A task's `for_each`, which makes it a group with one task for each item.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ForEach {
    pub source: ItemSource,
    /// The field that identifies an item that is an object.
    pub key: Option<String>,
    pub allow_empty: bool,
}

/// Where the items of `for_each` come from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ItemSource {
    List(Vec<Value>),
    Glob(Vec<String>),
    Command(String),
}

impl ItemSource {
    pub(super) fn filled(self, values: TemplateValues) -> Result<Self, String> {
        Ok(match self {
            Self::Glob(globs) => {
                Self::Glob(globs.iter().map(|glob| values.glob(glob)).collect::<Result<_, _>>()?)
            }
            Self::Command(command) => Self::Command(values.command(&command)?),
            list @ Self::List(_) => list,
        })
    }
}

/// What a task with `for_each` or `goal` was split into.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TaskParts {
    Items(Vec<Value>),
    /// The planner's tasks, and the TOML in which it gave them.
    Planned {
        tasks: Vec<Task>,
        toml: String,
    },
}

/// What a task does: it prompts an agent, runs a command, or has a planner split a goal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TaskAction {
    Prompt(PromptText),
    Run(String),
    /// `verify` is the one from `[defaults]`. Every part of the goal must pass it in addition to its own.
    Goal {
        goal: String,
        verify: Vec<String>,
    },
}

/// A task's `changes`: whether it must, may or must not change files.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, VariantArray, IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ChangesPolicy {
    Required,
    Optional,
    None,
}

impl TaskParent {
    pub fn task(&self) -> &TaskId {
        let (Self::Group(task) | Self::Goal(task) | Self::Race(task) | Self::Queue(task)) = self;
        task
    }
}

impl TaskAction {
    pub fn text(&self) -> Cow<'_, str> {
        match self {
            Self::Prompt(prompt) => prompt.text(),
            Self::Run(text) | Self::Goal { goal: text, .. } => text.into(),
        }
    }

    /// What `changes` is for a task that leaves it out.
    pub(super) fn default_changes(&self) -> ChangesPolicy {
        match self {
            Self::Run(_) => ChangesPolicy::Optional,
            Self::Prompt(_) | Self::Goal { .. } => ChangesPolicy::Required,
        }
    }
}

impl TaskSpec {
    /// The hash that is stored in events and in `Orchestrate-Spec`.
    ///
    /// It covers every field that is serialized. Give a new field `#[serde(default, skip_serializing_if = …)]`, so
    /// that a task which does not set it keeps its hash.
    pub fn hash(&self) -> String {
        /// The fields that are hashed as a list, in this order, whether or not they are set.
        const LISTED: [&str; 9] = [
            "action",
            "needs",
            "outputs",
            "verify",
            "changes",
            "writes",
            "protect",
            "read_first",
            "prove",
        ];
        let Ok(Value::Object(mut fields)) = serde_json::to_value(self) else {
            unreachable!("a struct is serialized as an object")
        };
        let listed = Value::from_iter(LISTED.map(|name| fields.remove(name)));
        fields.remove("dir");
        fields.sort_keys();
        let others =
            if fields.is_empty() { String::new() } else { Value::from(fields).to_string() };
        short_hash(
            format!("{listed}{}{others}", self.dir.as_deref().unwrap_or_default()).as_bytes(),
        )
    }
}

impl Task {
    /// Whether `other` asks for the same work as this task, but checks it differently.
    pub fn differs_only_in_checks(&self, other: &Self) -> bool {
        // A `run` command does its work in `dir`.
        let dir = if self.is_command() { &self.spec.dir } else { &other.spec.dir };
        let with_its_checks = TaskSpec {
            verify: other.spec.verify.clone(),
            prove: other.spec.prove.clone(),
            dir: dir.clone(),
            ..self.spec.clone()
        };
        with_its_checks.hash() == other.spec.hash()
            && (self.spec.hash() != other.spec.hash()
                || (&self.gates.tests, self.gates.check_changes)
                    != (&other.gates.tests, other.gates.check_changes)
                || self.gates.allow_secrets != other.gates.allow_secrets)
    }

    /// A hash of the keys that decide how the task is split. Its stored parts are kept while this stays the same.
    pub fn parts_hash(&self) -> String {
        let source = self.for_each.as_ref().map(|for_each| &for_each.source);
        let goal = self.is_goal().then(|| self.spec.action.text());
        let lists_by_command = matches!(source, Some(ItemSource::Command(_)));
        let dir = self.spec.dir.as_deref().filter(|_| lists_by_command).unwrap_or_default();
        short_hash(format!("{}{dir}", serde_json::json!([source, goal])).as_bytes())
    }

    /// One line that says what the task does: the subject of its commit.
    pub fn commit_subject(&self) -> String {
        self.redacted_commit_subject(&Secrets::default())
    }

    /// The commit subject with `secrets` redacted. Redaction comes before shortening, or part of a secret could remain.
    pub fn redacted_commit_subject(&self, secrets: &Secrets) -> String {
        let first_of_message = self.commit_message.as_ref().and_then(|it| it.trim().lines().next());
        if let Some(title) = self.title.as_deref().or(first_of_message) {
            return text::one_line(&secrets.redact(title), 200);
        }
        let action = self.spec.action.text();
        let first_line = action.trim_start().lines().next().unwrap_or_default();
        let id = text::shorten_middle(&secrets.redact(self.id.as_str()), 50);
        text::one_line(&format!("{id}: {}", secrets.redact(first_line)), 72)
    }

    /// The id that agents, commands and refs see: each entrant of a race works as the task itself.
    pub fn public_id(&self) -> &TaskId {
        self.parent_race().unwrap_or(&self.id)
    }

    /// The task that this one races for, if it is an entrant of a race.
    pub fn parent_race(&self) -> Option<&TaskId> {
        match &self.parent {
            Some(TaskParent::Race(task)) => Some(task),
            _ => None,
        }
    }

    /// The task with `for_each` that this one is an item of.
    pub fn parent_group(&self) -> Option<&TaskId> {
        match &self.parent {
            Some(TaskParent::Group(task)) => Some(task),
            _ => None,
        }
    }

    pub fn is_command(&self) -> bool {
        matches!(self.spec.action, TaskAction::Run(_))
    }

    pub fn is_goal(&self) -> bool {
        matches!(self.spec.action, TaskAction::Goal { .. })
    }

    /// For a goal, the commands that each of its parts must pass. Empty for any other task.
    pub fn verify_of_parts(&self) -> &[String] {
        if let TaskAction::Goal { verify, .. } = &self.spec.action { verify } else { &[] }
    }

    /// Whether its work is done by other tasks, which it is split into.
    pub fn has_parts(&self) -> bool {
        self.for_each.is_some() || self.is_goal()
    }

    /// Whether it is a `run` task that the user wrote, as opposed to one that a planner wrote.
    pub fn is_user_command(&self) -> bool {
        self.is_command() && !self.is_planned()
    }

    /// Whether its commands run outside the sandbox.
    pub fn is_unconfined(&self) -> bool {
        self.runs_as_user && self.is_user_command()
    }

    /// Whether a planner wrote it, as a part of a goal.
    pub fn is_planned(&self) -> bool {
        matches!(self.parent, Some(TaskParent::Goal(_)))
    }

    /// The commands that the work must pass: those of `verify`, then the `run` of `prove`.
    pub fn check_commands(&self) -> impl Iterator<Item = &String> {
        let proof = self
            .spec
            .prove
            .iter()
            .map(|prove| &prove.run)
            .filter(|run| !self.spec.verify.contains(run));
        self.spec.verify.iter().chain(proof)
    }

    pub fn checks(&self) -> impl Iterator<Item = Check> {
        self.check_commands().map(|command| {
            let mut tests = self.gates.tests.clone();
            if self.spec.prove.as_ref().is_some_and(|prove| prove.run == *command) {
                tests.known_failures = KnownFailures::Deny;
            }
            Check {
                command: command.clone(),
                owner: Some(self.public_id().clone()),
                is_unconfined: self.is_unconfined(),
                is_from_user: !self.agent_written_checks.contains(command),
                timeout: self.limits.timeout,
                dir: self.spec.dir.clone(),
                tests,
            }
        })
    }

    /// The checks that hold for the task's result. With no changes there is nothing to prove.
    pub fn checks_for(&self, has_changes: bool) -> impl Iterator<Item = Check> {
        self.checks().filter(move |check| has_changes || self.spec.verify.contains(&check.command))
    }

    pub fn check_keys(&self) -> impl Iterator<Item = CheckKey> {
        self.check_commands().map(|command| CheckKey::new(self.spec.dir.as_deref(), command))
    }

    /// The agents that may work on the task, followed by those that may review it.
    pub fn all_agents(&self) -> impl Iterator<Item = &AgentName> + Clone {
        self.authors().chain(self.reviewers())
    }

    /// The agents that may work on the task, before or after an escalation.
    pub fn authors(&self) -> impl Iterator<Item = &AgentName> + Clone {
        self.agents.iter().chain(self.escalate.iter().flatten())
    }

    /// The agents that have the task after this many escalations. `None` before the first. An edit may have shortened
    /// the list since, and then its last step has the task.
    pub fn escalated_to(&self, escalations: usize) -> Option<&[AgentName]> {
        self.escalate.iter().take(escalations).next_back().map(Vec::as_slice)
    }

    pub fn reviewers(&self) -> &[AgentName] {
        match &self.gates.review {
            Some(Reviewer::Agents(agents)) => agents,
            _ => &[],
        }
    }
}
