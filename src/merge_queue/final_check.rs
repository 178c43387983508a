//! Runs the final check of a run, and bisects the branch to find the task that broke it. `dispatcher` calls it when
//! no more tasks can land.

use std::collections::{HashMap, HashSet};

use super::side_by_side::CheckList;
use super::{CheckTarget, FailedCheck, MergeCandidate, MergeQueue, RunBranch, pause_event};
use crate::checks::{CheckDeduplicator, ProjectFiles};
use crate::event::{Event, Failure, RunEvent, flaky_warning};
use crate::ids::Oid;
use crate::plan::Check;
use crate::process::StepError;
use crate::progress::SkipState;
use crate::text;

impl MergeQueue {
    /// Checks the tip in a clean worktree, and returns the events to record. `landed` are the tasks that are done.
    pub async fn run_final_check(&mut self, landed: &[MergeCandidate]) -> Vec<Event> {
        self.set_compares_tests(landed);
        // The removal of the run's worktrees meets any error again.
        let _ = self.baselines.release_worktree().await;
        let judged = match self.run_branch {
            None => self.check_shared_folder(landed).await,
            Some(_) if self.plan.deliver.per_task => self.check_task_branches(landed).await,
            Some(_) => self.check_run_branch(landed).await,
        };
        match judged {
            Ok(events) => events,
            Err(error) => pause_event(error)
                .into_iter()
                .chain([RunEvent::FinalCheckAbandoned.into()])
                .collect(),
        }
    }

    async fn check_shared_folder(
        &mut self,
        landed: &[MergeCandidate],
    ) -> Result<Vec<Event>, StepError> {
        let workspace = self.workspace.lock().await;
        workspace.make_temp()?;
        let is_missing = |path: &String| !workspace.path().join(path).exists();
        let missing: Vec<_> = outputs(landed).into_iter().filter(is_missing).collect();
        let checks = [self.output_checks(&missing, landed), self.final_checks(landed)].concat();
        let checks = CheckDeduplicator::of(&checks, ProjectFiles::Folder(workspace.path()))
            .await?
            .distinct(checks, &[]);
        let red = self.run_checks(&workspace, &checks, None).await?;
        if let Some(fault) = red.as_ref().and_then(plan_fault_event) {
            return Ok(vec![fault]);
        }
        let failure = red.map(|red| red.failure);
        Ok(missing_outputs_warning(&missing)
            .chain([
                RunEvent::FinalCheckFinished { commit: None, checks: checks.len(), failure }.into()
            ])
            .collect())
    }

    async fn check_task_branches(
        &mut self,
        landed: &[MergeCandidate],
    ) -> Result<Vec<Event>, StepError> {
        let mut events = self.overlap_warnings(landed).await?;
        let red = self.first_failing_branch(landed).await?;
        if let Some(fault) = red.as_ref().and_then(|(_, red)| plan_fault_event(red)) {
            return Ok(vec![fault]);
        }
        let keys: HashSet<_> = self.final_checks(landed).iter().map(Check::key).collect();
        let failure = red.as_ref().map(|(candidate, FailedCheck { failure, .. })| Failure {
            message: format!("on the branch of `{}`, {}", candidate.task.id, failure.message),
            ..failure.clone()
        });
        events.push(
            RunEvent::FinalCheckFinished { commit: None, checks: keys.len(), failure }.into(),
        );
        events.extend(
            red.filter(|(candidate, red)| candidate.has_author() && red.check.owner.is_some())
                .map(|(candidate, red)| candidate.blame_event(&red, true)),
        );
        Ok(events)
    }

    async fn check_run_branch(
        &mut self,
        landed: &[MergeCandidate],
    ) -> Result<Vec<Event>, StepError> {
        let (tip, missing, checks, red) = loop {
            let tip = self.current_tip().await?;
            let mut missing = Vec::new();
            for chunk in outputs(landed).chunks(500) {
                missing.extend(self.run_branch().repo.paths_missing_from(&tip, chunk).await?);
            }
            let (checks, red) = self.check_tip(&tip, &missing, landed).await?;
            // A person may have committed meanwhile.
            if self.current_tip().await? == tip {
                break (tip, missing, checks, red);
            }
        };
        if let Some(fault) = red.as_ref().and_then(plan_fault_event) {
            return Ok(vec![fault]);
        }
        let mut failure = red.as_ref().map(|red| red.failure.clone());
        let mut blame = None;
        if let Some((red, failure)) = red.as_ref().zip(failure.as_mut()) {
            if red.check.owner.is_some() && red.check.command.contains("ORCHESTRATE_BASE") {
                // The check may be about its own task's diff alone, so no agent is paid to fix it.
                failure.message += "; here ORCHESTRATE_BASE is the base of the whole run, \
                     so you may want to set [merge] `final`";
            } else if let Some(culprit) = self.find_culprit(&red.check, landed).await? {
                failure.message += &format!(", since task `{}` landed", culprit.task.id);
                blame = culprit.has_author().then(|| culprit.blame_event(red, true));
            }
        }
        let warning = missing_outputs_warning(&missing).filter(|_| red.is_none());
        Ok(warning
            .chain([RunEvent::FinalCheckFinished { commit: Some(tip), checks, failure }.into()])
            .chain(blame)
            .collect())
    }

    /// Runs the final check on the tip of the run's branch. Returns the number of its checks, and the one that fails.
    async fn check_tip(
        &mut self,
        tip: &Oid,
        missing_outputs: &[String],
        landed: &[MergeCandidate],
    ) -> Result<(usize, Option<FailedCheck>), StepError> {
        let RunBranch { repo, base, .. } = self.run_branch();
        let outputs =
            CheckList { checks: self.output_checks(missing_outputs, landed), runs_alone: false };
        let mut lists =
            Vec::from_iter([outputs].into_iter().chain(self.final_lists(Some(tip), landed)));
        let all = lists.iter().flat_map(|list| &list.checks);
        let deduplicator = CheckDeduplicator::of(all, ProjectFiles::Commit(&repo, tip)).await?;
        let (mut seen, mut checks) = (deduplicator.none_seen(), Vec::new());
        lists.retain(|list| {
            let new = seen.keep_new(list.checks.iter().cloned());
            checks.extend_from_slice(&new);
            !new.is_empty()
        });
        if self.compares_tests && !checks.is_empty() {
            // A person's own commit may remove what tests it likes.
            let history = repo.history(&self.run, tip, &[&base]).await?;
            self.compares_tests = history.iter().all(|commit| commit.landing.is_some());
        }
        let target = CheckTarget::clean(tip, &base);
        let failed = self.check_side_by_side(target, &lists, &deduplicator).await?;
        Ok((checks.len(), self.confirm(target, &checks, failed).await?))
    }

    /// Makes a failing check for each missing output. There are none if the plan has `[merge] final`, by which a plan
    /// that removes an output on purpose says what must hold.
    fn output_checks(&self, missing: &[String], landed: &[MergeCandidate]) -> Vec<Check> {
        let check = |path: &String| {
            let owner =
                landed.iter().find(|candidate| candidate.task.spec.outputs.contains(path))?;
            let command = format!("test -e {}", text::shell_quote(path));
            Some(Check {
                command,
                owner: Some(owner.task.id.clone()),
                is_unconfined: false,
                is_from_user: false,
                timeout: owner.task.limits.timeout,
                dir: None,
                tests: Default::default(),
            })
        };
        missing
            .iter()
            .filter(|_| self.plan.merge.r#final.is_none())
            .take(10)
            .filter_map(check)
            .collect()
    }

    /// The checks that make up the final check. The list may have duplicates.
    fn final_checks(&self, landed: &[MergeCandidate]) -> Vec<Check> {
        self.final_lists(None, landed).into_iter().flat_map(|list| list.checks).collect()
    }

    /// The final check as a list for each task, and one for each key of `[merge]`.
    fn final_lists(&self, tip: Option<&Oid>, landed: &[MergeCandidate]) -> Vec<CheckList> {
        // With `[merge] final`, only the checks of a task that its `skip_if` has skipped have not run anywhere else.
        let is_due = |candidate: &&MergeCandidate| {
            self.plan.merge.r#final.is_none() || candidate.progress.skip == SkipState::Skipped
        };
        let of_tasks = landed.iter().filter(is_due).map(|candidate| CheckList {
            checks: candidate.own_checks().collect(),
            runs_alone: !candidate.task.gates.locks.is_empty() || candidate.task.is_unconfined(),
        });
        let mut of_merge = vec![self.plan.merge.checks(self.plan.merge.r#final.iter().flatten())];
        // Tasks may have landed while `[merge] verify` was red, and a red tip is never a success.
        let verdict = self.last_merge_verify.as_ref();
        let is_proven = verdict.is_some_and(|(commit, is_green)| Some(commit) == tip && *is_green);
        if !is_proven || self.plan.merge.r#final.is_none() {
            of_merge.push(self.merge_checks());
        }
        let of_merge = of_merge.into_iter().map(|checks| CheckList { checks, runs_alone: true });
        of_tasks.chain(of_merge).collect()
    }

    /// Bisects the branch to find the task whose commit made `check` fail, if one did.
    async fn find_culprit<'a>(
        &mut self,
        check: &Check,
        landed: &'a [MergeCandidate],
    ) -> Result<Option<&'a MergeCandidate>, StepError> {
        let RunBranch { repo, base, tip, .. } = self.run_branch();
        let history = repo.history(&self.run, &tip, &[&base]).await?;
        let commits: Vec<_> =
            [base.clone()].into_iter().chain(history.into_iter().map(|it| it.commit)).collect();
        let authors: HashMap<_, _> = landed
            .iter()
            .flat_map(|it| it.progress.commits.iter().map(move |commit| (commit, it)))
            .collect();
        let author = |commit: &Oid| authors.get(commit).copied();

        // A task's own check need not pass before that task, or the first that shares it, landed.
        let all: Vec<_> = landed
            .iter()
            .flat_map(|it| it.task.checks())
            .filter(|it| it.key() == check.key())
            .collect();
        let is_per_task = CheckDeduplicator::of(&all, ProjectFiles::Commit(&repo, &tip))
            .await?
            .is_per_task(check);
        let has_check = |candidate: &MergeCandidate| {
            let shares_it =
                !is_per_task && candidate.task.check_keys().any(|key| key == check.key());
            check.owner.as_ref().is_some_and(|owner| *owner == candidate.task.id || shares_it)
        };
        let owned_from = commits.iter().position(|commit| author(commit).is_some_and(has_check));
        let earliest = owned_from.unwrap_or(0);

        // The base itself may be red, so step back from the tip in growing strides to any green commit, then bisect.
        let mut green = None;
        let mut red = commits.len() - 1;
        let mut stride = 1;
        while red > green.map_or(earliest, |green| green + 1) {
            let probe = green.map_or(red.saturating_sub(stride).max(earliest), |green: usize| {
                green.midpoint(red)
            });
            // A flaky failure would send the search to an innocent commit.
            let target = CheckTarget::clean(&commits[probe], &base);
            match self.check_and_confirm(target, std::slice::from_ref(check)).await? {
                Some(_) => red = probe,
                None => green = Some(probe),
            }
            stride *= 2;
        }
        if let Some(green) = green {
            // So would a flaky pass, so the last green commit is checked once more.
            let target = CheckTarget::clean(&commits[green], &base);
            if self.check(target, std::slice::from_ref(check)).await?.is_some() {
                self.reporter.emit(Event::warning(flaky_warning(&check.command))).await;
                return Ok(None);
            }
        }
        if green.is_some() || owned_from.is_some() {
            return Ok(author(&commits[red]));
        }
        // An owner that committed nothing passed only on what was lying in its worktree.
        Ok(landed.iter().find(|candidate| Some(&candidate.task.id) == check.owner.as_ref()))
    }
}

/// The event for a command of `[merge]` that cannot run, which is a mistake in the plan. A task's own check cannot be
/// the mistake, because it has already run in its seat.
fn plan_fault_event(red: &FailedCheck) -> Option<Event> {
    let fault = || RunEvent::FinalCheckFaulted { failure: red.failure.clone() }.into();
    (red.cannot_run && red.check.owner.is_none()).then(fault)
}

fn outputs(landed: &[MergeCandidate]) -> Vec<String> {
    landed.iter().flat_map(|candidate| candidate.task.spec.outputs.clone()).collect()
}

fn missing_outputs_warning(missing: &[String]) -> impl Iterator<Item = Event> + use<> {
    let warning = || {
        format!(
            "these outputs of landed tasks have been removed since: {}",
            text::format_list(missing, 10)
        )
    };
    (!missing.is_empty()).then(|| Event::warning(warning())).into_iter()
}
