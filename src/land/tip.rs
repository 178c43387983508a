//! The final check, and the search for the task that broke it.

use super::{Candidate, Lander, Line, distinct, is_per_task, pause_for};
use crate::event::{Action, Check, Event, Oid, RunEvent, text};
use crate::process::Setback;

impl Lander {
    /// Checks the tip in a clean worktree, and gives the events to record. `landed` are the tasks that are done.
    pub async fn check_tip(&mut self, landed: &[Candidate]) -> Vec<Event> {
        let judged = match self.line {
            None => self.judge_folder(landed).await,
            Some(_) if self.plan.deliver.per_task => self.judge_branches(landed).await,
            Some(_) => self.judge_tip(landed).await,
        };
        match judged {
            Ok(events) => events,
            Err(setback) => pause_for(setback)
                .into_iter()
                .chain([RunEvent::FinalCheckAbandoned.into()])
                .collect(),
        }
    }

    async fn judge_folder(&mut self, landed: &[Candidate]) -> Result<Vec<Event>, Setback> {
        self.workplace.make_temp()?;
        let checks = self.final_checks(None, landed);
        let failure = self.run_checks(&checks, None, None).await?.map(|red| red.failure);
        Ok(vec![
            RunEvent::FinalCheckFinished { commit: None, checks: checks.len(), failure }.into(),
        ])
    }

    /// Each was checked in a clean worktree as it landed.
    async fn judge_branches(&mut self, landed: &[Candidate]) -> Result<Vec<Event>, Setback> {
        let mut events = self.overlaps(landed).await?;
        let checks = self.final_checks(None, landed).len();
        events.push(RunEvent::FinalCheckFinished { commit: None, checks, failure: None }.into());
        Ok(events)
    }

    async fn judge_tip(&mut self, landed: &[Candidate]) -> Result<Vec<Event>, Setback> {
        let (tip, checks, red) = loop {
            let tip = self.current_tip().await?;
            let checks = self.final_checks(Some(&tip), landed);
            let red = self.check_clean(&tip, &self.line().base, &checks).await?;
            // A person may have committed meanwhile.
            if self.current_tip().await? == tip {
                break (tip, checks.len(), red);
            }
        };
        let mut events = Vec::from_iter(self.missing_outputs(&tip, landed).await?);
        let (mut failure, mut blame) = (red.as_ref().map(|red| red.failure.clone()), None);
        if let Some((red, failure)) = red.as_ref().zip(failure.as_mut())
            && let Some(culprit) = self.trace(&red.check, landed).await?
        {
            failure.message += &format!(", since task `{}` landed", culprit.task.id);
            // Only an agent can mend it.
            blame =
                matches!(culprit.task.action, Action::Prompt(_)).then(|| culprit.blamed(red, true));
        }
        events.push(RunEvent::FinalCheckFinished { commit: Some(tip), checks, failure }.into());
        events.extend(blame);
        Ok(events)
    }

    fn final_checks(&self, tip: Option<&Oid>, landed: &[Candidate]) -> Vec<Check> {
        let merge = &self.plan.merge;
        match (&merge.r#final, &merge.verify) {
            (None, None) => distinct(landed.iter().flat_map(|candidate| candidate.task.checks())),
            (None, Some(verify)) => self.merge_checks(verify),
            (Some(commands), verify) => {
                // Tasks may have landed while `[merge] verify` was red, and a red tip is never a success.
                let is_proven = self
                    .merge_verdict
                    .as_ref()
                    .is_some_and(|(commit, is_green)| Some(commit) == tip && *is_green);
                distinct(self.merge_checks(
                    commands.iter().chain(verify.iter().flatten().filter(|_| !is_proven)),
                ))
            }
        }
    }

    /// The task whose commit turned `check` red, if one did.
    async fn trace<'a>(
        &mut self,
        check: &Check,
        landed: &'a [Candidate],
    ) -> Result<Option<&'a Candidate>, Setback> {
        let Line { repo, base, .. } = self.line();
        let history = repo.history(&self.run, Some(&base)).await?;
        let commits: Vec<_> =
            [base.clone()].into_iter().chain(history.into_iter().map(|it| it.commit)).collect();
        let author = |commit: &Oid| {
            landed.iter().find(|candidate| candidate.progress.commits.contains(commit))
        };

        // A task's own check need not pass before that task, or the first that shares it, landed.
        let has_it = |candidate: &Candidate| match is_per_task(check) {
            true => Some(&candidate.task.id) == check.owner.as_ref(),
            false => {
                check.owner.is_some()
                    && candidate.task.check_commands().any(|command| *command == check.command)
            }
        };
        let owned_from = commits.iter().position(|commit| author(commit).is_some_and(has_it));
        let earliest = owned_from.unwrap_or(0);

        // Strides back from the tip to any green commit, as the base itself may be red; then bisects.
        let (mut green, mut red, mut stride) = (None, commits.len() - 1, 1);
        while red > green.map_or(earliest, |green| green + 1) {
            let probe = green.map_or(red.saturating_sub(stride).max(earliest), |green: usize| {
                green.midpoint(red)
            });
            match self.check_clean(&commits[probe], &base, std::slice::from_ref(check)).await? {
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
            missing.extend(self.line().repo.missing_from(tip, some).await?);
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
