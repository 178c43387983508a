//! Makes a task from another: a template that is filled in, a copy without some keys, a part of a goal, or a task that
//! another one added. What each key becomes is in `task_keys`. `read_task`, `schedule` and `dispatcher` call it.

use std::cell::Cell;

use super::task::{Task, TaskAction, TaskParent};
use super::task_key::{InheritFrom, TaskCopy};
use super::task_keys::TASK_KEYS;
use super::template::{Syntax, TemplateFiller, TemplateValues};
use crate::ids::{AgentName, TaskId};

impl Task {
    /// This task with its placeholders filled in.
    pub(super) fn filled(mut self, values: TemplateValues) -> Result<Self, String> {
        let filled_bytes = Cell::new(0);
        let values = values.counting_in(&filled_bytes);
        let filler = TemplateFiller { values, leaves_out_items: false };
        filler.fill_list(&mut self.agent_written_checks, Syntax::Command)?;
        match &mut self.spec.action {
            TaskAction::Prompt(prompt) => *prompt = values.text(&prompt.text())?.into(),
            TaskAction::Run(command) => *command = values.command(command)?,
            TaskAction::Goal { goal, verify } => {
                *goal = values.text(goal)?;
                filler.fill_list(verify, Syntax::Command)?;
            }
        }
        TASK_KEYS.iter().try_for_each(|key| key.fill(&mut self, filler))?;
        Ok(self)
    }

    /// This task without the keys that `copy` leaves out.
    pub(super) fn copy_for(&self, copy: TaskCopy) -> Self {
        let mut task = self.clone();
        TASK_KEYS.iter().for_each(|key| key.reset_if_left_out_of(&mut task, copy));
        task
    }

    /// The copy of this task that `agent` works on in a race.
    pub fn race_entrant(&self, agent: &AgentName) -> Self {
        Self {
            // The id has a non-breaking space, which no id in a plan can have.
            id: TaskId::new(&format!("{}\u{a0}({agent})", self.id)),
            agents: vec![agent.clone()],
            parent: Some(TaskParent::Race(self.id.clone())),
            ..self.copy_for(TaskCopy::RaceEntrant)
        }
    }

    fn inheriting(mut self, parent: &Self, from: InheritFrom) -> Self {
        TASK_KEYS.iter().for_each(|key| key.inherit(&mut self, parent, from));
        self
    }
}

/// Applies the keys of `goal` to one of its planned tasks. The goal may have been edited since it was split.
pub fn inherit_from_goal(planned: &Task, goal: &Task) -> Task {
    // The goal's own `verify` judges all its parts together, so each part gets only the one from `[defaults]`.
    let mut for_parts = goal.clone();
    for_parts.spec.verify = goal.verify_of_parts().to_vec();
    let own_checks = planned.check_commands().filter(|it| !for_parts.spec.verify.contains(it));
    Task {
        agent_written_checks: own_checks.cloned().collect(),
        goal_writes: goal.spec.writes.clone(),
        parent: Some(TaskParent::Goal(goal.id.clone())),
        ..planned.clone().inheriting(&for_parts, InheritFrom::Goal)
    }
}

/// Holds a task from the queue to the restrictions of the task that asked for it.
pub fn inherit_from_requester(queued: Task, requester: &Task) -> Task {
    Task {
        goal_writes: requester.goal_writes.clone(),
        parent: Some(TaskParent::Queue(requester.id.clone())),
        ..queued.inheriting(requester, InheritFrom::Requester)
    }
}
