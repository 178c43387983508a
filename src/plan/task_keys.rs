//! The table of a task's keys. Everything that goes through all keys follows from it: reading, the built-in defaults,
//! `[defaults]`, templates, inheritance, what a planner may set, and the schema.
//!
//! To add a key, add its field to `TaskSpec`, `TaskLimits` or `TaskGates`, its row here, and its line to
//! `docs/plan.md`. The compiler asks for the row, and a test for the line. `task_key` explains a row's fields.

use std::time::Duration;

use super::check::{CheckChangePolicy, KnownFailures, TestOptions};
use super::key_forms;
use super::per_agent::PerAgent;
use super::spend_limit::SpendLimit;
use super::task::{ChangesPolicy, Task, TaskAction, TaskGates, TaskLimits, TaskSpec};
use super::task_key::Inherit::{Always, ForAgent, ForCommand, IfLeftOut, IfSet, Merge, Never};
use super::task_key::TaskCopy::{GroupItem, QueuedTask, RaceEntrant};
use super::task_key::{KeyRow, KeyRules, TaskKey};
use crate::ids::TaskId;

/// Takes rows of the form `PART.FIELD = BUILT_IN_DEFAULT => RULES;`, where `PART` says which struct has the field.
///
/// It defines `TASK_KEYS` and `built_in_task`. The latter builds each struct from the rows alone, so a field that has
/// no row is a "missing field" error.
macro_rules! task_keys {
    ($(
        $(task.$task:ident)? $(spec.$spec:ident)? $(limits.$limit:ident)?
        $(gates.$gate:ident)? $(tests.$test:ident)? = $default:expr => $rules:expr;
    )*) => {
        /// The keys in the order in which they are read, and in which a hint lists them.
        pub(super) static TASK_KEYS: &[&dyn TaskKey] = &[$(&KeyRow {
            field: |it| &it $(.$task)? $(.spec.$spec)? $(.limits.$limit)? $(.gates.$gate)? $(.gates.tests.$test)?,
            field_mut: |it| &mut it $(.$task)? $(.spec.$spec)? $(.limits.$limit)? $(.gates.$gate)? $(.gates.tests.$test)?,
            built_in: || $default,
            rules: $rules,
        }),*];

        fn built_in_task(id: TaskId, action: TaskAction) -> Task {
            let tests = TestOptions { $($($test: $default,)?)* };
            Task {
                id,
                $($($task: $default,)?)*
                spec: TaskSpec { action, $($($spec: $default,)?)* },
                limits: TaskLimits { $($($limit: $default,)?)* },
                gates: TaskGates { tests, $($($gate: $default,)?)* },
                agent_written_checks: Vec::new(),
                goal_writes: None,
                parent: None,
            }
        }
    };
}

task_keys! {
    task.agents = Vec::new() => KeyRules {
        name: "agent",
        description: "Agents or pods, in order of preference.",
        form: key_forms::AGENTS,
        planner_may_set: true,
        from_defaults: ForAgent(&IfLeftOut),
        from_goal: ForAgent(&IfLeftOut),
        from_requester: Never,
        left_out_of: &[QueuedTask],
    };

    task.model = PerAgent::default() => KeyRules {
        name: "model",
        description: "The model for its agent. With several agents, a table by their names.",
        form: key_forms::PER_AGENT,
        planner_may_set: false,
        from_defaults: ForAgent(&Merge(PerAgent::over)),
        from_goal: ForAgent(&Always),
        from_requester: Never,
        left_out_of: &[],
    };

    task.effort = PerAgent::default() => KeyRules {
        name: "effort",
        description: "The reasoning level for its agent. With several agents, a table by their \
                      names.",
        form: key_forms::PER_AGENT,
        planner_may_set: false,
        from_defaults: ForAgent(&Merge(PerAgent::over)),
        from_goal: ForAgent(&Always),
        from_requester: Never,
        left_out_of: &[],
    };

    task.escalate = Vec::new() => KeyRules {
        name: "escalate",
        description: "Agents or pods. When its retries are spent, the next of these gets fresh \
                      attempts. false turns off a default.",
        form: key_forms::AGENT_STEPS,
        planner_may_set: false,
        from_defaults: ForAgent(&IfLeftOut),
        from_goal: ForAgent(&Always),
        from_requester: Never,
        // A race escalates as a whole, once every entrant has failed.
        left_out_of: &[RaceEntrant],
    };

    task.title = None => KeyRules {
        name: "title",
        description: "The subject of its commit.",
        form: key_forms::TEXT,
        planner_may_set: true,
        from_defaults: IfLeftOut,
        from_goal: Never,
        from_requester: Never,
        left_out_of: &[],
    };

    task.commit_message = None => KeyRules {
        name: "commit_message",
        description: "The whole message of its commit, in place of the subject and the receipt. Our \
                      trailers follow it.",
        form: key_forms::TEXT,
        planner_may_set: false,
        from_defaults: IfLeftOut,
        from_goal: Always,
        from_requester: Never,
        left_out_of: &[],
    };

    spec.needs = Vec::new() => KeyRules {
        name: "needs",
        description: "Tasks that must land first.",
        form: key_forms::TASK_IDS,
        planner_may_set: true,
        from_defaults: IfLeftOut,
        // A part that needs a sibling already waits for the goal's needs, through that sibling.
        from_goal: IfLeftOut,
        from_requester: Never,
        left_out_of: &[],
    };

    spec.outputs = Vec::new() => KeyRules {
        name: "outputs",
        description: "Paths that must be in its commit.",
        form: key_forms::PATHS,
        planner_may_set: true,
        from_defaults: IfLeftOut,
        from_goal: Never,
        from_requester: Never,
        left_out_of: &[],
    };

    spec.verify = Vec::new() => KeyRules {
        name: "verify",
        description: "Shell commands that must pass on the work.",
        form: key_forms::COMMANDS,
        planner_may_set: true,
        from_defaults: IfLeftOut,
        from_goal: Merge(inherited_first),
        from_requester: Never,
        left_out_of: &[],
    };

    spec.dir = None => KeyRules {
        name: "dir",
        description: "The folder that its commands run in. By default, the project's root.",
        form: key_forms::FOLDER,
        planner_may_set: false,
        from_defaults: IfLeftOut,
        from_goal: Always,
        from_requester: Never,
        left_out_of: &[],
    };

    tests.report = Vec::new() => KeyRules {
        name: "test_report",
        description: "Globs of the JUnit XML files that its checks write. Not needed for cargo \
                      test, pytest, go test or node --test.",
        form: key_forms::GLOBS,
        planner_may_set: false,
        from_defaults: IfLeftOut,
        from_goal: Always,
        from_requester: Never,
        left_out_of: &[],
    };

    tests.known_failures = KnownFailures::Deny => KeyRules {
        name: "known_failures",
        description: "Whether a test that also fails on the base may fail.",
        form: key_forms::choice(),
        planner_may_set: false,
        from_defaults: IfLeftOut,
        from_goal: Always,
        from_requester: Never,
        left_out_of: &[],
    };

    gates.check_changes = CheckChangePolicy::Ask => KeyRules {
        name: "check_changes",
        description: "What becomes of work that the checks, as they were, do not accept. With ask, \
                      its `review` decides, or else a person.",
        form: key_forms::choice(),
        planner_may_set: false,
        from_defaults: IfLeftOut,
        from_goal: Always,
        from_requester: Never,
        left_out_of: &[],
    };

    spec.changes = ChangesPolicy::Required => KeyRules {
        name: "changes",
        description: "Whether it must, may or must not change a file. The default is \"required\", \
                      and \"optional\" for `run`.",
        form: key_forms::CHANGES,
        planner_may_set: true,
        from_defaults: IfLeftOut,
        from_goal: IfSet,
        from_requester: Merge(none_if_inherited),
        left_out_of: &[],
    };

    spec.writes = None => KeyRules {
        name: "writes",
        description: "Globs that it may change. By default, everything.",
        form: key_forms::OPTIONAL_GLOBS,
        planner_may_set: true,
        from_defaults: IfLeftOut,
        // Both lists must hold, so the goal's is kept apart, in `goal_writes`.
        from_goal: Never,
        from_requester: Always,
        left_out_of: &[],
    };

    spec.protect = Vec::new() => KeyRules {
        name: "protect",
        description: "Globs that it may not change. Adds to those of [defaults].",
        form: key_forms::DISTINCT_GLOBS,
        planner_may_set: true,
        from_defaults: Merge(inherited_first),
        from_goal: Merge(inherited_first),
        from_requester: Merge(inherited_last),
        left_out_of: &[],
    };

    gates.allow_secrets = Vec::new() => KeyRules {
        name: "allow_secrets",
        description: "Globs of the files in which its work may add a secret, such as test \
                      fixtures.",
        form: key_forms::GLOBS,
        planner_may_set: false,
        from_defaults: IfLeftOut,
        from_goal: Always,
        from_requester: Merge(in_both),
        left_out_of: &[],
    };

    spec.read_first = Vec::new() => KeyRules {
        name: "read_first",
        description: "Paths that the agent is told to read. Adds to those of [defaults].",
        form: key_forms::DISTINCT_PATHS,
        planner_may_set: true,
        from_defaults: ForAgent(&Merge(inherited_first)),
        from_goal: ForAgent(&Merge(inherited_first)),
        from_requester: Never,
        left_out_of: &[],
    };

    limits.retries = 2 => KeyRules {
        name: "retries",
        description: "Further attempts after a failed one.",
        form: key_forms::COUNT,
        planner_may_set: false,
        from_defaults: IfLeftOut,
        from_goal: Always,
        from_requester: Never,
        left_out_of: &[],
    };

    limits.timeout = Duration::from_secs(3600) => KeyRules {
        name: "timeout",
        description: "The limit for each turn, and for each of its commands.",
        form: key_forms::DURATION,
        planner_may_set: false,
        from_defaults: IfLeftOut,
        from_goal: Always,
        from_requester: Never,
        left_out_of: &[],
    };

    limits.idle_timeout = Duration::from_secs(600) => KeyRules {
        name: "idle_timeout",
        description: "How long the agent may be silent; six times that during a tool call.",
        form: key_forms::DURATION,
        planner_may_set: false,
        from_defaults: IfLeftOut,
        from_goal: Always,
        from_requester: Never,
        left_out_of: &[],
    };

    limits.budget = SpendLimit::default() => KeyRules {
        name: "budget",
        description: "What it may spend, with its reviews and escalations. At the limit it fails.",
        form: key_forms::SPEND_LIMIT,
        planner_may_set: false,
        from_defaults: IfLeftOut,
        from_goal: Always,
        from_requester: Merge(SpendLimit::lower),
        left_out_of: &[],
    };

    gates.review = None => KeyRules {
        name: "review",
        description: "Who must approve the diff: agents, or \"user\". false turns off a default.",
        form: key_forms::REVIEWER,
        planner_may_set: true,
        from_defaults: IfLeftOut,
        from_goal: IfSet,
        from_requester: IfSet,
        left_out_of: &[RaceEntrant],
    };

    task.race = false => KeyRules {
        name: "race",
        description: "Every agent of the list tries at once, and the first to pass lands.",
        form: key_forms::FLAG,
        planner_may_set: true,
        from_defaults: ForAgent(&IfLeftOut),
        from_goal: ForAgent(&IfSet),
        from_requester: Never,
        left_out_of: &[RaceEntrant],
    };

    spec.prove = None => KeyRules {
        name: "prove",
        description: "Shows that the new tests fail without the fix.",
        form: key_forms::PROVE,
        planner_may_set: true,
        from_defaults: IfLeftOut,
        from_goal: ForAgent(&IfSet),
        from_requester: Never,
        left_out_of: &[],
    };

    task.for_each = None => KeyRules {
        name: "for_each",
        description: "One task for each item: a list, { glob = … } or { command = … }.",
        form: key_forms::FOR_EACH,
        planner_may_set: false,
        from_defaults: IfLeftOut,
        from_goal: Never,
        from_requester: Never,
        left_out_of: &[QueuedTask, GroupItem],
    };

    gates.skip_if = None => KeyRules {
        name: "skip_if",
        description: "A shell command. If it passes, the task is done with no turn.",
        form: key_forms::COMMAND,
        planner_may_set: false,
        from_defaults: IfLeftOut,
        from_goal: Never,
        from_requester: Never,
        // Someone has asked for a queued task, so it is not one that may have been done already.
        left_out_of: &[QueuedTask, RaceEntrant],
    };

    gates.locks = Vec::new() => KeyRules {
        name: "locks",
        description: "Names that only one task holds at a time.",
        form: key_forms::TEXTS,
        planner_may_set: true,
        from_defaults: IfLeftOut,
        from_goal: Merge(inherited_first),
        from_requester: Merge(inherited_last),
        left_out_of: &[RaceEntrant],
    };

    gates.approve = false => KeyRules {
        name: "approve",
        description: "Whether a person must say yes before it starts.",
        form: key_forms::FLAG,
        planner_may_set: true,
        from_defaults: IfLeftOut,
        from_goal: Never,
        from_requester: Never,
        // A group or a race is approved as a whole.
        left_out_of: &[GroupItem, RaceEntrant],
    };

    gates.wait_for = Vec::new() => KeyRules {
        name: "wait_for",
        description: "Signals that must come before it starts.",
        form: key_forms::TEXTS,
        planner_may_set: true,
        from_defaults: IfLeftOut,
        from_goal: Never,
        from_requester: Never,
        left_out_of: &[RaceEntrant],
    };

    task.runs_as_user = false => KeyRules {
        name: "sandbox",
        description: "With \"off\", a `run` task and its checks run as you, with your credentials.",
        form: key_forms::SANDBOX,
        planner_may_set: false,
        from_defaults: ForCommand(&IfLeftOut),
        from_goal: Never,
        from_requester: Never,
        left_out_of: &[QueuedTask],
    };
}

impl Task {
    /// Makes a task whose other keys all have their built-in defaults.
    pub fn new(id: TaskId, action: TaskAction) -> Self {
        let mut task = built_in_task(id, action);
        task.spec.changes = task.spec.action.default_changes();
        task
    }
}

/// The entries of both lists. Their order is hashed, which is why there is also [`inherited_last`].
fn inherited_first<List: AsRef<[String]>>(own: &List, inherited: &List) -> Vec<String> {
    let (own, inherited) = (own.as_ref(), inherited.as_ref());
    inherited.iter().chain(own.iter().filter(|it| !inherited.contains(it))).cloned().collect()
}

fn inherited_last<List: AsRef<[String]>>(own: &List, inherited: &List) -> Vec<String> {
    let (own, inherited) = (own.as_ref(), inherited.as_ref());
    own.iter().filter(|it| !inherited.contains(it)).chain(inherited).cloned().collect()
}

fn in_both<List: AsRef<[String]>>(own: &List, inherited: &List) -> Vec<String> {
    own.as_ref().iter().filter(|it| inherited.as_ref().contains(it)).cloned().collect()
}

/// A task that may change nothing cannot ask for one that may.
fn none_if_inherited(own: &ChangesPolicy, inherited: &ChangesPolicy) -> ChangesPolicy {
    if *inherited == ChangesPolicy::None { ChangesPolicy::None } else { *own }
}
