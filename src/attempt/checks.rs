//! Checks the saved work, and writes its receipt.

use super::{Attempt, Miss, audit, reply};
use crate::event::{Changes, Check, Receipt, TaskEvent, Work};
use crate::pool::Workplace;
use crate::process::Shell;

const MOST_FILES_LISTED: usize = 100;

impl Attempt<'_> {
    /// The session stays open for feedback, so the agent is still listened to.
    pub(super) async fn check_while_listening(&mut self) -> Result<Receipt, Miss> {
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
        checked
    }

    async fn check(&mut self) -> Result<Receipt, Miss> {
        let work = self.progress.work.clone().expect("a turn is saved before it is checked");
        let mut files = self.repo.changed_files(&work.base, &work.commit).await?;
        self.audit(&work, &files).await?;

        let own: Vec<_> = self.task.checks().collect();
        if !own.is_empty() {
            self.provision(&work.commit).await?;
            let shell = Shell { launch: self.launch(), log: &self.here.log, stop: &self.here.stop };
            self.run_checks(&own, &shell).await?;
        }
        let owed = self.progress.owed.clone();
        if !owed.is_empty() {
            let mut clean = self.seat.workplace.site().workplace();
            let checked = self.check_in(&mut clean, &owed, &work).await;
            clean.remove().await?;
            checked?;
        }

        let more_files = files.len().saturating_sub(MOST_FILES_LISTED);
        files.truncate(MOST_FILES_LISTED);
        let verified = own
            .iter()
            .chain(owed.iter().filter(|check| !self.task.verify.contains(&check.command)));
        let verified = verified.map(|check| check.command.clone()).collect();
        Ok(Receipt { files, more_files, verified, ..reply::parse(&self.progress.reply, self.task) })
    }

    async fn audit(&self, work: &Work, files: &[String]) -> Result<(), Miss> {
        let (task, progress) = (self.task, &self.progress);
        let (mut marked, missing) = tokio::try_join!(
            self.repo.files_with_new_markers(&work.base, &work.commit),
            self.repo.missing_from(&work.commit, &task.outputs),
        )?;
        // An output may hold markers on purpose, as a test's input does.
        marked.retain(|path| progress.conflicts.contains(path) || !task.outputs.contains(path));
        let left_as_merged = match progress
            .conflicted_merge
            .as_ref()
            .filter(|_| !reply::says_resolved(&progress.reply))
        {
            Some(merge) => self.repo.changed_files(merge, &work.commit).await?.is_empty(),
            None => false,
        };
        let on_disk = |path: &String| self.seat.workplace.worktree().path().join(path).exists();
        let (ignored, missing): (Vec<_>, Vec<_>) = missing.into_iter().partition(on_disk);
        let facts = audit::Facts {
            // Its earlier work is on the branch already.
            changes: match task.changes {
                Changes::Required if !progress.commits.is_empty() => Changes::Optional,
                changes => changes,
            },
            files,
            scope: &self.scope,
            marked: &marked,
            untouched_conflicts: if left_as_merged { &progress.conflicts } else { &[] },
            missing: &missing,
            ignored: &ignored,
            has_other_evidence: task.is_command()
                || !progress.reply.is_empty()
                || !task.verify.is_empty(),
        };
        audit::audit(&facts).map_or(Ok(()), |failure| Err(Miss::Finding(failure)))
    }

    /// What failed in a clean worktree must pass in one.
    async fn check_in(
        &mut self,
        clean: &mut Workplace,
        checks: &[Check],
        work: &Work,
    ) -> Result<(), Miss> {
        clean.check_out(&work.commit).await?;
        let mut launch = clean.launch(self.seat.writable());
        launch.env.extend(super::variables(&self.assignment.run, Some(&self.task.id), &self.base));
        let shell = Shell { launch, log: &self.here.log, stop: &self.here.stop };
        clean.provision(&self.assignment.workspace, &work.commit, &shell).await?;
        self.run_checks(checks, &shell).await
    }

    async fn run_checks(&mut self, checks: &[Check], shell: &Shell<'_>) -> Result<(), Miss> {
        for check in checks {
            self.here.reporter.activity(&self.task.id, format!("checking: {}", check.command));
            let (result, failure) = shell.check(check, self.assignment.reruns).await?;
            self.emit(TaskEvent::CheckFinished(result)).await;
            if let Some(failure) = failure {
                return Err(Miss::Finding(failure));
            }
        }
        Ok(())
    }
}
