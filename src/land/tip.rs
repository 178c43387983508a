//! The final check, and the search for the task that broke it.

use std::collections::HashMap;

use super::{Candidate, Lander, Line, Red, distinct, is_per_task, pause_for};
use crate::event::{Check, Event, Failure, Oid, RunEvent, text};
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
        let is_missing = |path: &String| !self.workplace.path().join(path).exists();
        let missing: Vec<_> = outputs(landed).into_iter().filter(is_missing).collect();
        let checks =
            [self.output_checks(&missing, landed), self.final_checks(None, landed)].concat();
        let failure = self.run_checks(&checks, None, None).await?.map(|red| red.failure);
        Ok(warn_of(&missing)
            .chain([
                RunEvent::FinalCheckFinished { commit: None, checks: checks.len(), failure }.into()
            ])
            .collect())
    }

    async fn judge_branches(&mut self, landed: &[Candidate]) -> Result<Vec<Event>, Setback> {
        let mut events = self.overlaps(landed).await?;
        let red = self.red_branch(landed).await?;
        let failure = red.as_ref().map(|(candidate, Red { failure, .. })| Failure {
            message: format!("on the branch of `{}`, {}", candidate.task.id, failure.message),
            ..failure.clone()
        });
        events.push(
            RunEvent::FinalCheckFinished {
                commit: None,
                checks: self.final_checks(None, landed).len(),
                failure,
            }
            .into(),
        );
        events.extend(
            red.filter(|(candidate, red)| candidate.has_author() && red.check.owner.is_some())
                .map(|(candidate, red)| candidate.blamed(&red, true)),
        );
        Ok(events)
    }

    async fn judge_tip(&mut self, landed: &[Candidate]) -> Result<Vec<Event>, Setback> {
        let (tip, missing, checks, red) = loop {
            let tip = self.current_tip().await?;
            let mut missing = Vec::new();
            for some in outputs(landed).chunks(500) {
                missing.extend(self.line().repo.missing_from(&tip, some).await?);
            }
            let checks =
                [self.output_checks(&missing, landed), self.final_checks(Some(&tip), landed)]
                    .concat();
            let red = self.check_clean(&tip, &self.line().base, &checks).await?;
            // A person may have committed meanwhile.
            if self.current_tip().await? == tip {
                break (tip, missing, checks.len(), red);
            }
        };
        let mut failure = red.as_ref().map(|red| red.failure.clone());
        let mut blame = None;
        if let Some((red, failure)) = red.as_ref().zip(failure.as_mut()) {
            if red.check.owner.is_some() && red.check.command.contains("ORCHESTRATE_BASE") {
                // It may be about its own task's diff alone, so nobody is paid to mend it.
                failure.message += "; here ORCHESTRATE_BASE is the base of the whole run, \
                     so you may want to set [merge] `final`";
            } else if let Some(culprit) = self.trace(&red.check, landed).await? {
                failure.message += &format!(", since task `{}` landed", culprit.task.id);
                blame = culprit.has_author().then(|| culprit.blamed(red, true));
            }
        }
        let warning = warn_of(&missing).filter(|_| red.is_none());
        Ok(warning
            .chain([RunEvent::FinalCheckFinished { commit: Some(tip), checks, failure }.into()])
            .chain(blame)
            .collect())
    }

    /// A check for each output that has gone. A plan that removes one on purpose says with `final` what must hold.
    fn output_checks(&self, missing: &[String], landed: &[Candidate]) -> Vec<Check> {
        let check = |path: &String| {
            let owner = landed.iter().find(|candidate| candidate.task.outputs.contains(path))?;
            let command = format!("test -e {}", text::shell_word(path));
            Some(Check {
                command,
                owner: Some(owner.task.id.clone()),
                is_trusted: false,
                timeout: owner.task.timeout,
            })
        };
        missing
            .iter()
            .filter(|_| self.plan.merge.r#final.is_none())
            .take(10)
            .filter_map(check)
            .collect()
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
        let authors: HashMap<_, _> = landed
            .iter()
            .flat_map(|it| it.progress.commits.iter().map(move |commit| (commit, it)))
            .collect();
        let author = |commit: &Oid| authors.get(commit).copied();

        // A task's own check need not pass before that task, or the first that shares it, landed.
        let has_it = |candidate: &Candidate| {
            let shares_it = !is_per_task(check)
                && candidate.task.check_commands().any(|command| *command == check.command);
            check.owner.as_ref().is_some_and(|owner| *owner == candidate.task.id || shares_it)
        };
        let owned_from = commits.iter().position(|commit| author(commit).is_some_and(has_it));
        let earliest = owned_from.unwrap_or(0);

        // Strides back from the tip to any green commit, as the base itself may be red; then bisects.
        let mut green = None;
        let mut red = commits.len() - 1;
        let mut stride = 1;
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
}

fn outputs(landed: &[Candidate]) -> Vec<String> {
    landed.iter().flat_map(|candidate| candidate.task.outputs.clone()).collect()
}

fn warn_of(missing: &[String]) -> impl Iterator<Item = Event> + use<> {
    let warning = || {
        format!(
            "these outputs of landed tasks have been removed since: {}",
            text::list(missing, 10)
        )
    };
    (!missing.is_empty()).then(|| Event::warning(warning())).into_iter()
}
