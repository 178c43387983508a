//! The final check, and the search for the task that broke it.

use super::{Candidate, Lander, Red, distinct, pause_for};
use crate::event::{Check, Event, Failure, Oid, RunEvent, TaskEvent, text};
use crate::process::Setback;

impl Lander {
    /// Checks the tip in a clean worktree, and gives the events to record. `landed` are the tasks that are done.
    pub async fn check_tip(&mut self, landed: &[Candidate]) -> Vec<Event> {
        match self.judge_tip(landed).await {
            Ok(events) => events,
            Err(setback) => pause_for(setback)
                .into_iter()
                .chain([RunEvent::FinalCheckAbandoned.into()])
                .collect(),
        }
    }

    async fn judge_tip(&mut self, landed: &[Candidate]) -> Result<Vec<Event>, Setback> {
        let (tip, checks, red) = loop {
            let tip = self.current_tip().await?;
            let checks = self.final_checks(&tip, landed);
            let red = self.check_clean(&tip, &checks).await?;
            // A person may have committed meanwhile.
            if self.current_tip().await? == tip {
                break (tip, checks.len(), red);
            }
        };
        let mut events = Vec::from_iter(self.missing_outputs(&tip, landed).await?);
        let Some(Red { check, mut failure }) = red else {
            events.push(RunEvent::FinalCheckFinished { commit: tip, checks, failure: None }.into());
            return Ok(events);
        };
        let culprit = self.trace(&tip, &check, landed).await?;
        let blame = culprit.filter(|culprit| !culprit.task.is_command()).map(
            |Candidate { task, progress }| {
                let message = format!(
                    "its work broke the final check, in a clean worktree: {}",
                    failure.message
                );
                let failure = Failure { message, ..failure.clone() };
                let event = match progress.may_retry(task) {
                    true => TaskEvent::TaskBlamed { failure, check },
                    false => TaskEvent::TaskFailed { failure },
                };
                Event::task(&task.id, event)
            },
        );
        if let Some(culprit) = culprit {
            failure.message += &format!(", since task `{}` landed", culprit.task.id);
        }
        events.push(
            RunEvent::FinalCheckFinished { commit: tip, checks, failure: Some(failure) }.into(),
        );
        events.extend(blame);
        Ok(events)
    }

    fn final_checks(&self, tip: &Oid, landed: &[Candidate]) -> Vec<Check> {
        let merge = &self.plan.merge;
        match (&merge.r#final, &merge.verify) {
            (None, None) => distinct(landed.iter().flat_map(|candidate| candidate.task.checks())),
            (None, Some(verify)) => self.merge_checks(verify),
            (Some(commands), verify) => {
                // Tasks may have landed while `[merge] verify` was red, and a red tip is never a success.
                let unproven = verify
                    .iter()
                    .flatten()
                    .filter(|_| self.merge_verdict != Some((tip.clone(), true)));
                distinct(
                    self.merge_checks(
                        &commands.iter().chain(unproven).cloned().collect::<Vec<_>>(),
                    )
                    .into_iter(),
                )
            }
        }
    }

    /// With no ignored file left over from anything before.
    async fn check_clean(
        &mut self,
        commit: &Oid,
        checks: &[Check],
    ) -> Result<Option<Red>, Setback> {
        self.workplace.remove().await?;
        self.check(commit, &self.base.clone(), checks).await
    }

    /// The task whose commit turned `check` red, if one did.
    async fn trace<'a>(
        &mut self,
        tip: &Oid,
        check: &Check,
        landed: &'a [Candidate],
    ) -> Result<Option<&'a Candidate>, Setback> {
        let history = self.repo().history(&self.run, Some(&self.base), tip).await?;
        let commits: Vec<_> = [self.base.clone()]
            .into_iter()
            .chain(history.into_iter().map(|it| it.commit))
            .collect();
        let author = |commit: &Oid| {
            landed.iter().find(|candidate| candidate.progress.commits.contains(commit))
        };

        // A task's own check need not pass before that task, or the first that shares it, landed.
        let has_it = |candidate: &Candidate| match check.command.contains("ORCHESTRATE_TASK") {
            true => Some(&candidate.task.id) == check.owner.as_ref(),
            false => check.owner.is_some() && candidate.task.verify.contains(&check.command),
        };
        let owned_from = commits.iter().position(|commit| author(commit).is_some_and(has_it));
        let earliest = owned_from.unwrap_or(0);

        // Strides back from the tip to any green commit, as the base itself may be red; then bisects.
        let (mut green, mut red, mut stride) = (None, commits.len() - 1, 1);
        while red > green.map_or(earliest, |green| green + 1) {
            let probe = green.map_or(red.saturating_sub(stride).max(earliest), |green: usize| {
                green.midpoint(red)
            });
            match self.check_clean(&commits[probe], std::slice::from_ref(check)).await? {
                Some(_) => red = probe,
                None => green = Some(probe),
            }
            stride *= 2;
        }
        if green.is_some() || owned_from.is_some() {
            return Ok(author(&commits[red]));
        }
        // An owner that committed nothing passed only on what was lying in its worktree.
        Ok(landed.iter().find(|candidate| Some(&candidate.task.id) == check.owner.as_ref()))
    }

    /// A later task may remove an earlier one's output on purpose, so this only warns.
    async fn missing_outputs(
        &self,
        tip: &Oid,
        landed: &[Candidate],
    ) -> Result<Option<Event>, Setback> {
        let outputs: Vec<_> =
            landed.iter().flat_map(|candidate| candidate.task.outputs.clone()).collect();
        let mut missing = Vec::new();
        for some in outputs.chunks(500) {
            missing.extend(self.repo().missing_from(tip, some).await?);
        }
        let warning = || {
            format!(
                "a later commit removed these outputs of earlier tasks: {}",
                text::list(&missing, 10)
            )
        };
        Ok((!missing.is_empty()).then(|| Event::warning(warning())))
    }
}
