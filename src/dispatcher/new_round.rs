//! Starts the next round of a recurring run: replaces its record with what the round needs to know, removes what is no
//! longer needed, and moves its base. `runner` calls it.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::{Journal, run_files_dir};
use crate::event::{Event, GitOrigin, MessageAuthority, RunEvent};
use crate::git::{Repo, force_remove};
use crate::ids::{CHAT_INBOX, QUEUE_INBOX, RunId, STREAM_INBOX, USER};
use crate::mail::MailDir;
use crate::report::{NullView, item_with_current_state};
use crate::store::{EventStore, RunDir};
use crate::work_queue::QueueItemState;

/// How many messages the chat, the stream and the user's inbox each take into the next round.
const MAX_MESSAGES_KEPT: usize = 50;

/// Starts a new round, if the last one has ended. Returns the refs that it has deleted, which a remote may still have.
pub async fn start_next_round(repo: &Repo, root: &Path, dir: &RunDir) -> Result<Vec<String>> {
    let mut journal = Journal::open(root, dir.clone(), Box::new(NullView))?;
    if !journal.schedule().has_round_ended() {
        return Ok(Vec::new());
    }
    for inbox in journal.inboxes_of_files(None) {
        while let events @ [_, ..] = &journal.read_new_mail(&inbox)[..] {
            journal.record_all(events.to_vec())?;
        }
    }
    let carried = journal.schedule().carried_events();
    let kept_tasks: HashSet<_> = carried
        .iter()
        .filter_map(|event| match event {
            Event::Run(RunEvent::TaskCarried(task)) => Some(task.definition.id.escaped()),
            _ => None,
        })
        .collect();
    let plan = journal.store().latest("plan_loaded")?.context("the run has no plan stored")?;
    let mail_dir = MailDir { dir: run_files_dir(root, &dir.id) };
    let mut events = vec![RunEvent::RunStarted(journal.origin().clone()).into()];
    events.extend(carried.into_iter().chain([plan.into()]).chain(open_mail(&journal, &mail_dir)?));
    drop(journal);

    // The inbox files go first, as a line that the new record lacks would be read as new mail.
    force_remove(&mail_dir.dir)?;
    EventStore::open(dir)?.restart(events).context("cannot start the run's next round")?;
    remove_other_logs(dir, &kept_tasks)?;
    delete_other_refs(repo, &dir.id, &kept_tasks).await
}

/// Removes the logs of all tasks but `kept_tasks`, which are given by their escaped ids.
fn remove_other_logs(dir: &RunDir, kept_tasks: &HashSet<String>) -> Result<()> {
    for logs in std::fs::read_dir(dir.task_logs()).into_iter().flatten().flatten() {
        if !kept_tasks.contains(&*logs.file_name().to_string_lossy()) {
            force_remove(&logs.path())?;
        }
    }
    Ok(())
}

/// Deletes the refs of all tasks but `kept_tasks`. Returns those that may have been pushed.
async fn delete_other_refs(
    repo: &Repo,
    run: &RunId,
    kept_tasks: &HashSet<String>,
) -> Result<Vec<String>> {
    let mut obsolete = Vec::new();
    for prefix in [run.work_ref_prefix(), run.left_out_ref_prefix(), run.old_tips_prefix()] {
        // Each name is PREFIX/TASK/MORE.
        let is_kept = |name: &String| {
            let task = name[prefix.len()..].split('/').nth(1);
            task.is_some_and(|task| kept_tasks.contains(task))
        };
        obsolete.extend(repo.list_refs(&prefix).await?.into_iter().filter(|name| !is_kept(name)));
    }
    repo.delete_named_refs(&obsolete).await?;
    obsolete.retain(|name| !name.starts_with(&run.left_out_ref_prefix()));
    Ok(obsolete)
}

/// The mail that the next round needs: the queue's open items, the latest of the chat and the stream, and what the user
/// has not read. A task's unread mail is part of its progress.
fn open_mail(journal: &Journal, mail_dir: &MailDir) -> Result<Vec<Event>> {
    let schedule = journal.schedule();
    let items =
        schedule.queue().items().iter().map(|item| item_with_current_state(item, Some(schedule)));
    let open: HashSet<_> =
        items.filter(|item| item.state != QueueItemState::Done).map(|item| item.id).collect();
    let marks = mail_dir.load_marks();
    let mut events = Vec::new();
    for inbox in [QUEUE_INBOX, CHAT_INBOX, STREAM_INBOX, USER] {
        let mut messages = Vec::new();
        let read = mail_dir.read_with_marks(inbox, &marks, inbox == USER, |message, _| {
            if inbox != QUEUE_INBOX || open.contains(message.field("item").unwrap_or(&message.id)) {
                messages.push(message);
            }
        });
        read.with_context(|| format!("cannot read {}", mail_dir.inbox_file(inbox).display()))?;
        let skipped =
            if inbox == QUEUE_INBOX { 0 } else { messages.len().saturating_sub(MAX_MESSAGES_KEPT) };
        events.extend(messages.into_iter().skip(skipped).map(|message| {
            let (inbox, message) = (inbox.into(), Arc::new(message));
            Event::Run(RunEvent::MailPosted { inbox, message, voice: MessageAuthority::Mail })
        }));
    }
    Ok(events)
}

/// Makes `today` the base of a recurring run, and moves the run's branch there. The tasks' own branches stay.
pub async fn move_base(repo: &Repo, journal: &mut Journal, today: &GitOrigin) -> Result<()> {
    let schedule = journal.schedule();
    let Some(old) = schedule.git_origin().filter(|_| schedule.rebase().is_none()) else {
        return Ok(());
    };
    let (branch, base) = (&today.branch, &today.base);
    let tip = repo.branch_tip(branch).await?;
    if let Some(tip) = tip.as_ref().filter(|tip| *tip != base) {
        let has_own_commits = *tip != old.base
            && repo.is_ancestor(&old.base, tip).await.unwrap_or(false)
            && !repo.is_ancestor(tip, base).await?;
        ensure!(
            !has_own_commits && repo.worktree_using_branch(branch).await?.is_none(),
            "{branch} is checked out or has commits of its own, and a recurring run moves it to each round's base\n\
             hint: take what you need from it, and delete it"
        );
    }
    if old != today {
        journal.record(RunEvent::BaseMoved(today.clone()))?;
    }
    repo.advance_branch(branch, tip.as_ref(), base).await.map(drop)
}
