//! Applies each event to the scheduler's state. The `dispatcher` calls this for new events, and to replay stored ones.

use petgraph::graph::NodeIndex;

use super::ending::MAX_FAILURE_STREAK;
use super::task_entry::LogicalTime;
use super::task_phase::{PhaseState, TaskWait};
use super::{FinalCheck, OnTaskState, OpenRequest, RequestKind, Schedule, TaskEntry, TaskPhase};
use crate::event::{
    CheckResult, Event, EventRecord, FailureKind, RunEvent, SeatPurpose, TaskEvent, WaitReason,
    flaky_warning,
};
use crate::ids::TaskId;
use crate::plan::TaskParts;
use crate::progress::LandingHistory;
use crate::text;

const MAX_WARNINGS: usize = 50;

impl Schedule {
    /// Updates the state for one event. Events must be applied in the order of their sequence numbers.
    pub fn apply(&mut self, record: &EventRecord) {
        // A reader that follows a recurring run sees one round's record end, and that of the next begin.
        if matches!(record.event, Event::Run(RunEvent::RunStarted(_))) && self.origin.is_some() {
            *self = Self::default();
        }
        self.latest_seq = record.seq;
        // Mail can be recorded while the run has no owner, so it does not move the clock.
        if let Event::Run(event @ RunEvent::MailPosted { .. }) = &record.event {
            return self.apply_to_run(event);
        }
        let previous = self.latest_event_at.replace(record.at);
        let had_no_owner = matches!(
            record.event,
            Event::Run(RunEvent::RunResumed { .. } | RunEvent::OwnerChanged)
        );
        if let Some(previous) = previous.filter(|_| !had_no_owner && self.ending.is_none()) {
            self.advance_clock(record.at.duration_since(previous).try_into().unwrap_or_default());
        }
        self.update_timing(&record.event);
        self.passed_lists.apply(&record.event);
        if had_no_owner {
            self.owned_since = record.seq;
        }
        match &record.event {
            Event::Run(event) => self.apply_to_run(event),
            Event::Task { task, event } => match self.nodes.get(task) {
                Some(&node) => {
                    self.apply_to_task(node, event, record.seq);
                    // The event may have rebuilt the graph.
                    if let Some(&node) = self.nodes.get(task) {
                        self.update_hooks(node, event, record.seq);
                    }
                }
                None => self.apply_to_removed(task, event, record.seq),
            },
        }
    }

    pub(super) fn entry_or_removed_mut(&mut self, task: &TaskId) -> Option<&mut TaskEntry> {
        match self.nodes.get(task) {
            Some(&node) => Some(&mut self.graph[node]),
            None => self.removed.get_mut(task),
        }
    }

    /// Applies an event of a task that is not in the graph, so that it is up to date if it comes back.
    fn apply_to_removed(&mut self, task: &TaskId, event: &TaskEvent, seq: u64) {
        let clock = self.clock();
        let Some(entry) = self.removed.get_mut(task) else { return };
        entry.progress.apply(event);
        entry.update_delivery(event);
        match event {
            TaskEvent::TaskUnlanded { .. } | TaskEvent::WorkLost { .. } => {
                entry.forget_landing();
                entry.enter(PhaseState::Pending, clock);
            }
            TaskEvent::BranchClosed { .. } => {
                entry.keep_only_landed((seq, 0));
                entry.enter(PhaseState::Done, clock);
            }
            TaskEvent::HookFinished { hook, failure } => {
                self.finish_hook(task, *hook, failure.as_ref())
            }
            _ => {}
        }
    }

    fn apply_to_run(&mut self, event: &RunEvent) {
        match event {
            RunEvent::RunStarted(origin) => self.origin = Some(origin.clone()),
            RunEvent::RoundStarted { number, closed } => self.start_round(*number, closed),
            RunEvent::TaskCarried(carried) => self.add_carried(carried),
            RunEvent::BaseMoved(git) => {
                self.origin.iter_mut().for_each(|origin| origin.git = Some(git.clone()))
            }
            RunEvent::RebaseStarted(plan) => self.start_rebase(plan),
            RunEvent::CommitsReplayed { copies } => self.add_copies(copies),
            RunEvent::RebaseFailed { failure } => {
                self.rebase.iter_mut().for_each(|rebase| rebase.failure = Some(failure.clone()))
            }
            RunEvent::RebaseFinished => self.finish_rebase(),
            RunEvent::RebaseAbandoned => self.abandon_rebase(self.latest_seq),
            RunEvent::RunResumed { retry } => {
                self.awaited_agents.clear();
                self.drained_agents.clear();
                self.resume(*retry)
            }
            RunEvent::PlanLoaded { plan, plan_file, options, .. } => {
                self.plan = plan.clone();
                self.plan_file.clone_from(plan_file);
                if let Some(options) = options {
                    self.run_options.clone_from(options);
                    self.check_index.reload();
                }
                self.rebuild();
                self.ask_for_feedback();
            }
            RunEvent::BranchAdopted => self.rebuild(),
            RunEvent::ItemsRefreshed => {
                // An approval was for the items as they were.
                self.graph
                    .node_weights_mut()
                    .for_each(|entry| entry.is_start_approved &= entry.task.for_each.is_none());
                self.splits.retain(|_, (_, parts)| !matches!(**parts, TaskParts::Items(_)));
                self.rebuild();
            }
            RunEvent::SignalReceived { name, body } => {
                self.signals.insert(name.clone(), body.clone());
                for node in self.queues.waiting.clone() {
                    if self.graph[node].is_waiting_for(&WaitReason::Signal(name.clone())) {
                        self.move_to(node, PhaseState::Pending);
                        self.advance_if_needs_met(node);
                    }
                }
            }
            RunEvent::MailPosted { inbox, message, voice } => {
                self.apply_mail(inbox, message, *voice)
            }
            RunEvent::TaskAdded { added } => {
                self.added_tasks.push(added.clone());
                self.rebuild();
            }
            RunEvent::OrderGiven { by, order, .. } if order == "run" => {
                self.started_by.get_or_insert_with(|| by.clone());
            }
            RunEvent::AgentsAwaited { agents } => self.awaited_agents.clone_from(agents),
            RunEvent::SeatsAwaited { drained, .. } => self.drained_agents.clone_from(drained),
            RunEvent::RunDelivered { status } => self.delivered = Some(*status),
            RunEvent::Warning { text } => self.warn(text.clone()),
            RunEvent::BranchChecked { result, .. } => self.warn_about_check(result),
            RunEvent::LandingStarted { tasks } => {
                for task in tasks {
                    self.move_to(self.nodes[task], PhaseState::Landing);
                }
            }
            RunEvent::FinalCheckStarted => self.final_check = FinalCheck::Running,
            RunEvent::FinalCheckFinished { commit, checks, failure } => {
                let (commit, failure) = (commit.clone(), failure.clone());
                self.final_check = FinalCheck::Finished { commit, checks: *checks, failure };
            }
            RunEvent::FinalCheckAbandoned => self.final_check = FinalCheck::Due,
            RunEvent::FinalCheckFaulted { failure } => {
                self.final_check = FinalCheck::Broken { failure: failure.clone() };
            }
            RunEvent::RunStopping { halt } => {
                if self.halt.as_ref().is_none_or(|current| halt.overrides(current)) {
                    self.halt = Some(halt.clone());
                }
            }
            RunEvent::RunFinished { status, reason } => {
                self.ending = Some((*status, reason.clone()))
            }
            RunEvent::OrderGiven { .. }
            | RunEvent::ChecksPassed { .. }
            | RunEvent::SetupFinished { .. }
            | RunEvent::Note { .. }
            | RunEvent::Heartbeat
            | RunEvent::OwnerChanged => {}
        }
    }

    fn apply_to_task(&mut self, node: NodeIndex, event: &TaskEvent, seq: u64) {
        self.update_authors(node, event);
        self.update_rebase(node, event);
        self.note_branch_base(node, event);
        let entry = &mut self.graph[node];
        let history = entry.progress.landing;
        let was_dropped = entry.phase() == TaskPhase::Dropped;
        entry.progress.apply(event);
        entry.update_delivery(event);
        entry.update_round_role(event);
        let state = match event {
            TaskEvent::TaskStarted { duty, agent } => {
                entry.seated_agent.clone_from(agent);
                entry.holds_locks |= *duty != SeatPurpose::List && *duty != SeatPurpose::Plan;
                PhaseState::Working { permissions: Vec::new() }
            }
            TaskEvent::TaskSplit { spec, parts } => {
                entry.stopwatch.split_at = Some(self.elapsed);
                let task = entry.task.clone();
                let parts = self.with_unlisted_items(&task, parts);
                self.splits.insert(task.id.clone(), (spec.clone(), parts));
                PhaseState::Pending
            }
            TaskEvent::RaceStarted => self.start_race(node),
            TaskEvent::RaceWon { entrant } => self.adopt_winner(node, self.nodes[entrant]),
            TaskEvent::TaskWaiting { r#for } => {
                let repeated = entry.latest_wait.take().filter(|wait| wait.reason == *r#for);
                PhaseState::Waiting(
                    repeated.unwrap_or(TaskWait { reason: r#for.clone(), request: seq }),
                )
            }
            TaskEvent::TaskApproved => {
                entry.is_start_approved = true;
                if entry.phase() == TaskPhase::Waiting {
                    self.move_to(node, PhaseState::Pending);
                }
                // The parts of an earlier split were kept out of the graph until this approval.
                return if self.graph[node].task.has_parts() {
                    self.rebuild()
                } else {
                    self.advance_if_pending(node)
                };
            }
            TaskEvent::TaskChecked { .. } => {
                let state =
                    if entry.awaits_review() { PhaseState::Pending } else { PhaseState::Checked };
                self.update_failure_streak(node, false);
                state
            }
            TaskEvent::CheckFaulted(fault) => {
                self.check_index.report(&entry.task, fault);
                PhaseState::Pending
            }
            TaskEvent::ReviewFinished { objection: None, .. }
            | TaskEvent::SkipChecked { passed: true, .. } => PhaseState::Checked,
            TaskEvent::TaskInterrupted { .. } if entry.phase() == TaskPhase::Landing => {
                PhaseState::Checked
            }
            TaskEvent::TaskInterrupted { .. }
            | TaskEvent::TaskReturned { .. }
            | TaskEvent::TaskAnswered { .. }
            | TaskEvent::SkipChecked { .. }
            | TaskEvent::ReviewFinished { .. } => PhaseState::Pending,
            TaskEvent::WorkLost { .. } if entry.phase().is_active() => PhaseState::Pending,
            TaskEvent::WorkLost { saved_too: true }
                if entry.is_waiting_for(&WaitReason::Review) =>
            {
                PhaseState::Pending
            }
            TaskEvent::TaskBlamed { .. }
            | TaskEvent::TaskUnlanded { .. }
            | TaskEvent::ReplayReturned { .. } => {
                entry.forget_landing();
                PhaseState::Pending
            }
            TaskEvent::TaskEscalated(_) => self.apply_escalation(node),
            TaskEvent::TaskReopened { .. } => {
                entry.reopen(true);
                self.reset_dependants(node);
                PhaseState::Pending
            }
            TaskEvent::TaskWoken => {
                entry.follow_up();
                self.reopen_run();
                PhaseState::Pending
            }
            TaskEvent::TaskLanded { commit, spec, position } => {
                let logical_time =
                    position.map_or((seq, 0), |position| (self.owned_since, position + 1));
                (self.final_check, self.delivered) = (FinalCheck::Due, None);
                self.check_index.clear_for(&entry.task);
                let in_place = self.plan.workspace.shared && entry.phase() == TaskPhase::Landing;
                // A fix for a red final check, or a follow-up, is no reason to redo the tasks that came after.
                if (commit.is_some() || in_place) && !history.is_addition() {
                    entry.changed_at = logical_time;
                }
                let had_landed = history != LandingHistory::NeverLanded;
                let should_deliver = commit.is_some()
                    || !(had_landed || self.plan.deliver.per_task || entry.task.has_parts());
                if should_deliver && !self.plan.deliver.on_task.is_empty() && self.rebase.is_none()
                {
                    entry.on_task = OnTaskState::Due;
                }
                let is_final_item =
                    self.plan.recurring && entry.task.parent_group().is_some() && commit.is_some();
                let is_current = is_final_item || *spec == entry.task.spec.hash();
                self.mark_done(node, logical_time);
                self.warn_if_over_budget(node);
                self.update_failure_streak(node, false);
                let entry = &mut self.graph[node];
                // Mail came while it was landing, or before its landing was found on the branch.
                let has_mail = (entry.phase() == TaskPhase::Landing || position.is_some())
                    && entry.has_own_agent()
                    && entry.progress.mailbox.needs_turn();
                if !is_current {
                    entry.mark_outdated();
                } else if has_mail {
                    entry.follow_up();
                }
                if is_current && !has_mail { PhaseState::Done } else { PhaseState::Pending }
            }
            TaskEvent::TaskKept => {
                self.mark_done(node, (seq, 0));
                PhaseState::Done
            }
            TaskEvent::TaskFailed { failure } => {
                entry.is_start_approved &= failure.kind != FailureKind::Review;
                self.update_failure_streak(node, true);
                PhaseState::Failed(failure.clone())
            }
            TaskEvent::TaskBlocked { question } => {
                PhaseState::Blocked { question: question.clone(), request: seq }
            }
            TaskEvent::TaskSkipped { need } => PhaseState::Skipped { need: need.clone() },
            TaskEvent::TaskCancelled => PhaseState::Cancelled,
            TaskEvent::TaskDropped if history != LandingHistory::FollowingUp => {
                self.reopen_run();
                PhaseState::Dropped
            }
            TaskEvent::TaskDropped | TaskEvent::BranchClosed { .. } => {
                entry.keep_only_landed((seq, 0));
                self.reopen_run();
                PhaseState::Done
            }
            TaskEvent::TaskRetried => {
                entry.prepare_retry();
                if let Some(group) = entry.task.parent_group() {
                    self.failure_streaks.remove(group);
                }
                self.reopen_run();
                PhaseState::Pending
            }
            _ => return self.apply_within_phase(node, event),
        };
        let entry = &mut self.graph[node];
        entry.latest_wait =
            if let PhaseState::Waiting(wait) = &state { Some(wait.clone()) } else { None };
        let is_restarted =
            entry.phase().has_ended_unlanded() && !TaskPhase::from(&state).has_ended_unlanded();
        self.move_to(node, state);
        // A group or goal depends only on those of its parts that are not dropped.
        let changes_edges = was_dropped != (self.graph[node].phase() == TaskPhase::Dropped);
        if changes_edges {
            self.unskip_all();
        } else if is_restarted {
            self.unskip_dependants(node);
        }
        if changes_edges || matches!(event, TaskEvent::TaskSplit { .. }) {
            self.rebuild();
        } else {
            self.advance_if_pending(node);
            self.reopen_for_mail(node);
        }
    }

    /// Applies an event that leaves a task in its phase.
    fn apply_within_phase(&mut self, node: NodeIndex, event: &TaskEvent) {
        let entry = &mut self.graph[node];
        match event {
            TaskEvent::PermissionAsked { request, kind, subject } => {
                let (kind, text) = (RequestKind::Permission, format!("{kind} `{subject}`"));
                entry
                    .update_permissions(|open| open.push(OpenRequest { id: *request, kind, text }));
            }
            TaskEvent::PermissionClosed { request } => {
                entry.update_permissions(|open| open.retain(|it| it.id != Some(*request)))
            }
            TaskEvent::PermissionDecided { .. } => {
                entry.update_permissions(|open| open.retain(|it| it.id.is_some()))
            }
            TaskEvent::TurnEnded { .. } => entry.update_permissions(Vec::clear),
            TaskEvent::CheckFinished(result) => self.warn_about_check(result),
            TaskEvent::UsageReported { usage, .. } => self.add_usage(node, None, *usage),
            TaskEvent::LateUsageReported { agent, usage } => {
                self.add_usage(node, agent.as_ref(), *usage)
            }
            TaskEvent::CostUnknown { model, reported, message } => {
                self.add_cost_gap(node, model.clone(), *reported, message)
            }
            // Until a race is won, it shows the latest work of any entrant.
            TaskEvent::WorkSaved(_) => {
                let attempts = entry.progress.attempts;
                let latest_ref = entry.progress.latest_ref.clone();
                let race = entry.task.parent_race().and_then(|task| self.nodes.get(task));
                if let Some(race) = race
                    .map(|&race| &mut self.graph[race])
                    .filter(|race| race.phase() == TaskPhase::Racing)
                {
                    race.progress.show_entrant_work(attempts, latest_ref);
                }
            }
            TaskEvent::MailReturned { .. } => _ = self.queues.undeliverable.remove(&node),
            TaskEvent::MailDelivered { .. } => {
                if let Some(&race) = entry.task.parent_race().and_then(|task| self.nodes.get(task))
                {
                    self.graph[race].progress.apply(event);
                }
            }
            TaskEvent::TaskRewritten { .. } => self.delivered = None,
            TaskEvent::DeliveryStarted => entry.on_task = OnTaskState::Running,
            // The task landed again while the hook was running, so the hook must run once more.
            TaskEvent::DeliveryFinished { .. } if entry.on_task == OnTaskState::Due => {}
            TaskEvent::DeliveryFinished { failure } => {
                entry.on_task =
                    if failure.is_some() { OnTaskState::Failed } else { OnTaskState::NotDue };
                let warning = failure
                    .as_ref()
                    .map(|failure| format!("`on_task` failed for {}: {failure}", entry.task.id));
                self.queues.deliveries.remove(&node);
                warning.into_iter().for_each(|warning| self.warn(warning));
            }
            _ => {}
        }
    }

    pub(super) fn warn(&mut self, warning: String) {
        if self.warnings.len() < MAX_WARNINGS && !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    fn warn_about_check(&mut self, result: &CheckResult) {
        if !result.known_failures.is_empty() {
            self.warn(format!(
                "these tests fail, as they did before, and did not count in `{}`: {}",
                text::one_line(&result.command, 200),
                text::format_list(&result.known_failures, 20)
            ));
        }
        if result.flaky {
            self.warn(flaky_warning(&result.command));
        }
    }

    /// Notes that a task is done, with or without a commit.
    fn mark_done(&mut self, node: NodeIndex, logical_time: LogicalTime) {
        let parts = self.graph[node].parts.iter().flatten().filter_map(|part| self.entry(part));
        let parts_changed_at = parts.map(|part| part.changed_at).max();
        let entry = &mut self.graph[node];
        entry.changed_at = parts_changed_at.unwrap_or(entry.changed_at);
        entry.mark_landed(logical_time);
    }

    /// Updates the failure streak of an item's group. Ten items in a row that fail for the first time suggest that the
    /// prompt or the check is wrong, not the items.
    fn update_failure_streak(&mut self, node: NodeIndex, failed: bool) {
        let entry = &mut self.graph[node];
        let is_first = failed && !std::mem::replace(&mut entry.has_ever_failed, true);
        if let Some(group) = entry.task.parent_group() {
            let streak = self.failure_streaks.entry(group.clone()).or_default();
            if *streak < MAX_FAILURE_STREAK {
                *streak = if failed { *streak + u32::from(is_first) } else { 0 };
            }
        }
    }
}
