//! Decides when `on_fail`, `on_wait` and `feedback` are due for a task. They run one at a time. `apply` feeds it, and
//! `next_command` asks it for the next.

use std::collections::VecDeque;

use petgraph::graph::NodeIndex;
use serde::{Deserialize, Serialize};

use super::task_entry::OnTaskState;
use super::{Schedule, TaskEntry, TaskPhase};
use crate::event::{Failure, TaskEvent, TaskHook, WaitReason};
use crate::ids::{RequestId, TaskId};

/// One run of a hook.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HookCall {
    pub task: TaskId,
    pub hook: TaskHook,
    /// For `on_wait`: the request that a person is to be told of.
    pub request: Option<RequestId>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct HookQueue {
    due: VecDeque<HookCall>,
    running: Option<HookCall>,
    pub has_feedback_failed: bool,
}

impl HookQueue {
    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }

    /// Makes a hook due again that the last owner did not see end.
    pub fn resume(&mut self) {
        self.due.extend(self.running.take());
        self.has_feedback_failed = false;
    }
}

impl Schedule {
    pub(super) fn next_hook(&self) -> Option<&HookCall> {
        let may_ask_for_feedback = |task| {
            self.rebase.is_none()
                && !self.is_rebase_only
                && self.entry(task).is_some_and(TaskEntry::is_open_to_feedback)
        };
        let mut due = self.hooks.due.iter().filter(|_| !self.hooks.is_running());
        due.find(|call| call.hook != TaskHook::Feedback || may_ask_for_feedback(&call.task))
    }

    /// Makes `feedback` due once for each task that has landed a commit so far.
    pub(super) fn ask_for_feedback(&mut self) {
        let mut due = std::mem::take(&mut self.hooks.due);
        due.retain(|call| call.hook != TaskHook::Feedback);
        if self.plan.deliver.feedback.is_some() {
            let landed = self.entries_including_removed().filter(|it| it.has_own_agent());
            let landed = landed.filter(|entry| !entry.progress.commits.is_empty());
            let mut tasks: Vec<_> = landed.map(|entry| entry.task.id.clone()).collect();
            tasks.sort();
            let call = |task| HookCall { task, hook: TaskHook::Feedback, request: None };
            due.extend(tasks.into_iter().map(call));
        }
        self.hooks.due = due;
    }

    /// Notes the hooks that `event`, whose sequence number is `seq`, starts, ends or makes due. The task has applied it.
    pub(super) fn update_hooks(&mut self, node: NodeIndex, event: &TaskEvent, seq: u64) {
        let entry = &self.graph[node];
        let task = entry.task.id.clone();
        // The failure of an entrant is only a step of its race.
        let is_own_task = entry.task.parent_race().is_none();
        let (has_failed, request) = match event {
            TaskEvent::HookStarted { hook } => return self.start_hook(&task, *hook),
            TaskEvent::HookFinished { hook, failure } => {
                return self.finish_hook(&task, *hook, failure.as_ref());
            }
            TaskEvent::TaskFailed { .. } if is_own_task => (true, None),
            TaskEvent::TaskBlocked { .. } if is_own_task => (true, Some(seq)),
            // A wait that is repeated after a resume keeps its id, and is not announced again.
            TaskEvent::TaskWaiting { r#for: WaitReason::Approval | WaitReason::Review } => {
                (false, entry.wait().map(|wait| wait.request).filter(|request| *request == seq))
            }
            TaskEvent::PermissionAsked { request, .. } => (false, *request),
            _ => return,
        };
        let deliver = &self.plan.deliver;
        let hooks = [
            (TaskHook::OnFail, has_failed && !deliver.on_fail.is_empty()),
            (TaskHook::OnWait, request.is_some() && !deliver.on_wait.is_empty()),
        ];
        // A person is told before any further feedback is fetched.
        for (hook, _) in hooks.into_iter().filter(|(_, is_due)| *is_due) {
            let due = &mut self.hooks.due;
            let position = due.iter().take_while(|call| call.hook != TaskHook::Feedback).count();
            due.insert(position, HookCall { task: task.clone(), hook, request });
        }
    }

    fn start_hook(&mut self, task: &TaskId, hook: TaskHook) {
        let due = &mut self.hooks.due;
        let position = due.iter().position(|call| call.task == *task && call.hook == hook);
        self.hooks.running = position.and_then(|position| due.remove(position));
    }

    pub(super) fn finish_hook(&mut self, task: &TaskId, hook: TaskHook, failure: Option<&Failure>) {
        let call = self.hooks.running.take();
        match failure {
            // The run has stopped it, so the next owner runs it again.
            Some(_) if self.halt.is_some() => self.hooks.due.extend(call),
            Some(failure) => {
                self.hooks.has_feedback_failed |= hook == TaskHook::Feedback;
                self.warn(format!("`{hook}` failed for {task}: {failure}"));
            }
            None => {}
        }
    }

    /// Forgets the hooks of tasks that have left the graph, apart from `feedback`, whose item may yet be listed.
    pub(super) fn drop_hooks_of_removed_tasks(&mut self) {
        let is_kept = |call: &HookCall| {
            call.hook == TaskHook::Feedback || self.nodes.contains_key(&call.task)
        };
        self.hooks.due.retain(is_kept);
    }
}

impl TaskEntry {
    /// Whether the task has been delivered, and has no work under way.
    fn is_open_to_feedback(&self) -> bool {
        matches!(self.phase(), TaskPhase::Done | TaskPhase::Failed)
            && self.on_task == OnTaskState::NotDue
            && !self.progress.commits.is_empty()
    }
}
