//! Checks the saved work, and writes its receipt.

use std::sync::Arc;

use super::{Attempt, Footing, Miss, reply};
use crate::config::Globs;
use crate::event::{Check, Event, Failure, FailureKind, Oid, Prove, Receipt, TaskEvent, text};
use crate::pool::Workplace;
use crate::process::{Setback, Shell};

const MOST_FILES_LISTED: usize = 100;

impl<'a> Attempt<'a> {
    /// The session stays open for feedback, so the agent is still listened to.
    pub(super) async fn check_while_listening(&mut self) -> Result<TaskEvent, Miss> {
        let mut client = self.seat.client.take();
        let listen = async {
            while let Some(client) = &mut client
                && client.next().await.is_ok()
            {}
            std::future::pending().await
        };
        let checked = tokio::select! {
            checked = self.check() => checked,
            never = listen => never,
        };
        self.seat.client = client;
        checked.map(|receipt| TaskEvent::TaskChecked { receipt: Arc::new(receipt) })
    }

    /// Runs the task's checks on the tip: for an item that landed before, or a goal whose parts have.
    pub(super) async fn recheck(&mut self) -> Result<TaskEvent, Miss> {
        let checking = async {
            let (missing, _) =
                self.missing_outputs(self.footing.as_ref().map(|it| &it.base)).await?;
            if !missing.is_empty() {
                return Err(Miss::Finding(Failure::new(
                    FailureKind::Check,
                    format!("outputs are missing: {}", text::list(missing, 10)),
                )));
            }
            self.run_checks(&self.task.checks().collect::<Vec<_>>(), None).await
        };
        match checking.await {
            Ok(()) => {
                if let Some(group) = self.task.group() {
                    let redo = text::shell_word(group.as_str());
                    let warning = format!(
                        "the items of `{group}` that landed before it changed were only checked \
                         again; --redo {redo} does them anew"
                    );
                    self.here.reporter.emit(Event::warning(warning)).await;
                }
                Ok(TaskEvent::TaskLanded { commit: None, spec: self.task.spec(), position: None })
            }
            Err(Miss::Finding(failure)) if !self.task.is_goal() => {
                Ok(TaskEvent::TaskReopened { failure: Some(failure) })
            }
            Err(miss) => Err(miss),
        }
    }

    async fn check(&mut self) -> Result<Receipt, Miss> {
        let task = self.task;
        let mut files = self.changed_files().await?;
        let commit = self.progress.work.as_ref().map(|work| work.commit.clone());
        self.audit(commit.as_ref(), &files).await?;

        let own: Vec<_> = task.checks().collect();
        if let Some(commit) = commit.as_ref().filter(|_| !own.is_empty()) {
            // A check sees the work as a commit, as it will in the merge queue and at the end.
            self.seat.workplace.worktree().set_head(commit, commit).await?;
            self.provision(commit).await?;
        }
        if !own.is_empty() {
            self.run_checks(&own, None).await?;
            self.check_without_ignored_files(&own).await?;
        }
        let (mut proved_by, owed) = (None, self.progress.owed.clone());
        if let Some((footing, commit)) = self.footing.clone().zip(commit) {
            if let Some(prove) = &task.prove {
                // A fix that was proved and has landed is in the base, where its tests now pass.
                let was_proved = self
                    .progress
                    .receipt
                    .as_ref()
                    .is_some_and(|earlier| earlier.proved_by.as_ref() == Some(&prove.run));
                if !was_proved || self.progress.commits.is_empty() {
                    self.see_tests_fail(prove, &footing, &commit, &files).await?;
                }
                proved_by = Some(prove.run.clone());
            }
            if !owed.is_empty() {
                let mut clean = self.seat.workplace.site().workplace();
                let checked = self.check_in(&mut clean, &owed, &commit).await;
                clean.remove().await?;
                checked?;
            }
        }

        let more_files = files.len().saturating_sub(MOST_FILES_LISTED);
        files.truncate(MOST_FILES_LISTED);
        let verified =
            own.iter().chain(owed.iter().filter(|check| !task.verify.contains(&check.command)));
        let pointers = task.read_first.iter().filter(|_| !task.is_command());
        Ok(Receipt {
            files,
            more_files,
            verified: verified.map(|check| check.command.clone()).collect(),
            proved_by,
            pointers: pointers
                .map(|path| (path.clone(), self.progress.pointers_read.contains(path)))
                .collect(),
            ..reply::parse(&self.progress.replies(), task)
        })
    }

    /// The other half of `prove`: with only the tests changed, its command must fail.
    async fn see_tests_fail(
        &mut self,
        prove: &Prove,
        footing: &Footing,
        commit: &Oid,
        files: &[String],
    ) -> Result<(), Miss> {
        let unproven = |why: String| {
            Miss::Finding(Failure::new(FailureKind::Check, format!("`prove` failed: {why}")))
        };
        let tests = Globs::new(&prove.tests);
        if !files.iter().any(|path| tests.matches(path)) {
            return Err(unproven(format!(
                "it changed no test; add one in {} that fails without the fix",
                text::list(&prove.tests, 5)
            )));
        }
        let only_tests =
            footing.repo.graft(&footing.base, commit, |path| tests.matches(path)).await?;
        let only_tests = footing
            .repo
            .commit(&only_tests, &[&footing.base], "The tests without the fix\n")
            .await?;
        self.show(format!("proving: {}", prove.run));
        self.here.log.write("Without the fix, this must fail:");
        // In the seat, what was built with the fix could still be used.
        let mut clean = self.seat.workplace.site().workplace();
        let ran = async {
            let mut shell = self.ready(&mut clean, &only_tests).await?;
            clean.isolate(&mut shell.launch, &prove.run).await?;
            Ok::<_, Miss>(shell.run(&prove.run, self.task.timeout).await)
        };
        let ran = ran.await;
        clean.remove().await?;
        match ran? {
            Ok(_) => Err(unproven(format!(
                "`{}` passes without the fix, so the new tests do not show it",
                prove.run
            ))),
            Err(Setback::Failed(failure)) if !failure.is_ours() => Ok(()),
            Err(setback) => Err(setback.into()),
        }
    }

    /// What failed in a clean worktree must pass in one.
    pub(super) async fn check_in(
        &mut self,
        clean: &mut Workplace,
        checks: &[Check],
        commit: &Oid,
    ) -> Result<(), Miss> {
        self.ready(clean, commit).await?;
        self.run_checks(checks, Some(clean)).await
    }

    async fn ready(&self, clean: &mut Workplace, commit: &Oid) -> Result<Shell<'a>, Miss> {
        clean.check_out(commit).await?;
        let shell = self.here.shell(self.launch_in(clean));
        clean.provision(&self.assignment.workspace, commit, &shell).await?;
        Ok(shell)
    }

    async fn run_checks(
        &mut self,
        checks: &[Check],
        clean: Option<&Workplace>,
    ) -> Result<(), Miss> {
        for check in checks {
            self.show(format!("checking: {}", check.command));
            let workplace = clean.unwrap_or(&self.seat.workplace);
            let mut shell = self.here.shell(self.launch_in(workplace));
            workplace.isolate(&mut shell.launch, &check.command).await?;
            let (result, failure) = shell.check(check, self.assignment.reruns).await?;
            let fault = failure.as_ref().and_then(|failure| workplace.checkout_fault(failure));
            self.emit(TaskEvent::CheckFinished(result)).await;
            if let Some(cause) = fault {
                return Err(anyhow::anyhow!(cause).into());
            }
            if let Some(failure) = failure {
                return Err(Miss::Finding(failure));
            }
        }
        Ok(())
    }
}
