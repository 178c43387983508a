//! The job of a task with a goal: an agent splits it into tasks. This gives the planner its rules, and validates the
//! plan in its reply. Nothing that the planner changes is kept.

use crate::agents::SandboxMode;
use crate::attempt::agent_turn::{self, TurnRequest, TurnResult};
use crate::attempt::markdown::{bullets, section};
use crate::attempt::outcome::{AttemptError, AttemptOutcome, AttemptResult};
use crate::attempt::prompt::{self, PromptInputs};
use crate::attempt::state::Attempt;
use crate::attempt::worktree_setup::{self, StartingPoint};
use crate::attempt::{mail_prompt, reply, rounds, snapshot};
use crate::broker::{Broker, PermissionPolicy};
use crate::event::{Failure, FailureKind};
use crate::ids::AgentName;
use crate::plan::{Task, TaskParts, WriteScope};
use crate::progress::AttemptStage;
use crate::sandbox::SandboxProfile;
use crate::{plan, text};

const HOW_TO_PLAN: &str = r#"## How to plan

Read the project first, and change nothing in it. Other agents will do your tasks, side by side where their `needs` allow. Each starts from what has landed, and knows only its own prompt and the receipts of the tasks that it needs.

- Fix the interfaces first: what several tasks share, such as types, a schema or routes, is one early task that they need.
- Group related files in one task, and let tasks that run together write different files.
- Give each task `writes`, the globs that it may change, and `verify`, shell commands that pass only when it is done.
- Write each prompt so that it stands alone.
- If one agent can do the whole goal well, answer with one task.

The keys of a task are `title`, `prompt` (or `run`, a shell command with no agent), `needs`, `agent`, `writes`, `verify`, `outputs` (files that must exist afterwards) and `read_first` (files that exist, or that a need outputs)."#;

pub async fn run(attempt: &mut Attempt<'_>) -> AttemptResult {
    worktree_setup::set_up(attempt, StartingPoint::Tip).await?;
    worktree_setup::ensure_referenced_files_exist(attempt)?;
    loop {
        match run_round(attempt).await {
            Ok(parts) => return Ok(AttemptOutcome::Split(parts)),
            Err(error) => rounds::retry_after(attempt, error).await?,
        }
        worktree_setup::reset_to_base(attempt).await?;
    }
}

async fn run_round(attempt: &mut Attempt<'_>) -> Result<TaskParts, AttemptError> {
    let stage = attempt.progress.stage;
    let suspected_outage = rounds::take_turns(attempt, stage, take_turn).await?;
    let parts = read_plan(attempt).await;
    parts.map_err(|error| rounds::explain_finding(attempt, error, suspected_outage))
}

async fn take_turn(
    attempt: &mut Attempt<'_>,
    stage: AttemptStage,
) -> Result<TurnResult, AttemptError> {
    let session_knows_task = agent_turn::connect(attempt).await?;
    let mailbox = attempt.context.mailbox.borrow().clone();
    let messages = mail_prompt::next_messages(&mailbox);
    let prompt = prompt::task_prompt(&PromptInputs {
        assignment: attempt.assignment,
        progress: &attempt.progress,
        stage,
        agent_pool: &attempt.agent_pool(),
        worktree: attempt.seat.workspace.path(),
        guide_file: attempt.seat.start_settings().guide_file,
        has_mcp_tools: attempt.seat.has_mcp_tools(),
        changed: &[],
        delivered: &mailbox.delivered,
        messages: &messages,
        landed_diff: snapshot::landed_diff(attempt).await?,
        planning_rules: Some(planning_rules(attempt)),
        session_knows_task,
    });
    let request = TurnRequest {
        mail: Some(&messages),
        max_reply_bytes: reply::MAX_PLAN_REPLY_BYTES,
        ..TurnRequest::read_only(prompt)
    };
    agent_turn::run_unsaved(attempt, request).await
}

/// The prompt sections that tell the planner how to plan, and which limits its tasks have.
fn planning_rules(attempt: &Attempt<'_>) -> Vec<String> {
    let task = attempt.task;
    let listed = |prefix: &str, items: &[String]| {
        (!items.is_empty()).then(|| format!("{prefix} {}", items.join(", ")))
    };
    let agents = attempt.context.agents.in_use().map(|agent| &agent.name);
    let limits = [
        Some(format!("A task with no `agent` goes to {}.", text::format_list(&task.agents, 10))),
        Some(format!("The agents are: {}", text::format_list(agents, 20))),
        listed("Tasks can change only", task.spec.writes.as_deref().unwrap_or_default()),
        listed("Every command, such as a `verify`, runs in the folder", task.spec.dir.as_slice()),
        listed("No task can change", &task.spec.protect),
        listed("Every task must also pass:", task.verify_of_parts()),
        listed("When all have landed, these must pass:", &task.spec.verify),
        listed("When all have landed, these files must exist:", &task.spec.outputs),
    ];
    [Some(HOW_TO_PLAN.to_owned()), section("Limits", bullets(limits.into_iter().flatten()))]
        .into_iter()
        .flatten()
        .collect()
}

/// Parses and validates the planner's reply.
async fn read_plan(attempt: &Attempt<'_>) -> Result<TaskParts, AttemptError> {
    let finding = |message: &str, detail: &str| {
        AttemptError::Finding(Failure::new(FailureKind::Check, message).with_detail(detail))
    };
    let toml =
        reply::toml_block(&attempt.progress.turn.reply).map_err(|problem| finding(problem, ""))?;
    let invalid = |problems: String| {
        let first = problems.lines().next().unwrap_or_default().trim_start_matches("error: ");
        finding(&format!("the planner's plan is not valid: {first}"), &problems)
    };
    let tasks = plan::read_planner_reply(&toml, &attempt.context.agents).map_err(invalid)?;
    let mut problems = planning_problems(attempt, &tasks);
    problems.extend(denied_commands(attempt, &tasks).await?);
    if !problems.is_empty() {
        return Err(invalid(problems.join("\n")));
    }
    Ok(TaskParts::Planned { tasks, toml })
}

fn planning_problems(attempt: &Attempt<'_>, tasks: &[Task]) -> Vec<String> {
    let mut problems = Vec::new();
    for (task, path) in
        plan::missing_read_first_paths(tasks, |path| worktree_setup::is_on_disk(attempt, path))
    {
        problems.push(format!(
            "task `{task}`: `read_first` names {path}, \
                 which does not exist and is no output of its needs"
        ));
    }
    for task in tasks {
        let agents = task.all_agents().filter_map(|name| attempt.context.agents.get(name));
        if !attempt.context.agents.allows_worker_agents() {
            problems.extend(agents.clone().filter_map(|agent| agent.executable().err()));
        } else if attempt.progress.lease.is_none() {
            // Only the run knows what all its workers offer.
            let is_unknown = |name: &&AgentName| {
                !attempt.context.agents.has_name(name.as_str())
                    && !attempt.task.agents.contains(name)
            };
            problems.extend(
                task.all_agents()
                    .filter(is_unknown)
                    .map(|name| format!("there is no agent `{name}`")),
            );
        }
        // With such an agent among the authors, no check of the run would be confined.
        let unconfined =
            agents.filter(|agent| agent.sandbox == SandboxMode::Off && confines_commands(attempt));
        problems.extend(unconfined.map(|agent| {
            format!("agent `{}` is not confined, so only the user can give it a task", agent.name)
        }));
        let needs_git = plan::key_that_needs_git(task).filter(|_| attempt.git_base.is_none());
        problems.extend(needs_git.map(|key| {
            format!("task `{}`: {key} needs git, which this project does without", task.id)
        }));
    }
    problems
}

/// Returns why commands in the plan are denied. Each is judged as if an agent had asked to run it.
async fn denied_commands(attempt: &Attempt<'_>, tasks: &[Task]) -> anyhow::Result<Vec<String>> {
    let settings = agent_turn::broker_settings(attempt, confines_commands(attempt))?;
    let verify = [&attempt.task.spec.verify, attempt.task.verify_of_parts()].concat();
    let scope = WriteScope::for_task(attempt.task, &attempt.assignment.guarded);
    let policy = PermissionPolicy {
        permissions: &attempt.context.permissions,
        scope: &scope,
        restorable: Vec::new(),
        verify,
    };
    let broker = Broker::new(
        &attempt.task.id,
        policy,
        settings,
        &attempt.context.reporter,
        &attempt.context.log,
    );
    let commands = tasks.iter().flat_map(|task| {
        task.check_commands()
            .map(Into::into)
            .chain(task.is_command().then(|| task.spec.action.text()))
    });
    let mut denials = Vec::new();
    for command in commands.collect::<std::collections::BTreeSet<_>>() {
        denials.extend(
            broker
                .denial_for_command(&command)
                .await
                .map(|denial| format!("this command is denied: {denial}")),
        );
    }
    Ok(denials)
}

fn confines_commands(attempt: &Attempt<'_>) -> bool {
    attempt.context.profile.as_ref().is_some_and(SandboxProfile::confines)
}
