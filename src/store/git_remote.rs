//! Keeps a copy of a run on a git remote, so that another machine can continue it. `runner` fetches it, and the
//! `dispatcher` and the `merge_queue` push it.
//!
//! The events are stored as a chain of commits, each with the events that are new since the one before.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::event_store::EventRow;
use super::{EventStore, RunDir};
use crate::git::{Repo, SecretMasker};
use crate::ids::Oid;
use crate::secrets::Secrets;

const EVENTS_FILE: &str = "events.jsonl";
const VERSION: u32 = 1;

pub struct GitRemote {
    repo: Repo,
    name: String,
    dir: RunDir,
    /// How far the events have been committed. Its lock also lets only one push run at a time.
    exported: Mutex<ExportPosition>,
    work: Mutex<PushedWork>,
}

struct PushedWork {
    masker: SecretMasker,
    /// The local commit of each work ref when it was last pushed.
    tips: HashMap<String, Oid>,
}

/// The newest commit of the chain, and the last event in it.
#[derive(Default)]
struct ExportPosition {
    commit: Option<Oid>,
    seq: i64,
}

#[derive(Serialize, Deserialize)]
struct ExportedRow {
    v: u32,
    #[serde(flatten)]
    row: EventRow,
}

impl GitRemote {
    /// Fetches the run, and stores the events that the local store lacks. Only the run's owner may call this.
    pub async fn fetch(repo: &Repo, name: &str, dir: &RunDir) -> Result<Self> {
        repo.remove_run_ref_locks(&dir.id);
        repo.fetch_run(name, &dir.id)
            .await
            .with_context(|| format!("cannot fetch run {} from {name}", dir.id))?;
        let mut exported = ExportPosition::default();
        if let Some(commit) = repo.resolve(&dir.id.state_ref()).await? {
            let text = repo.concat_file_history(commit.as_str(), EVENTS_FILE).await?;
            let lines = text
                .lines()
                .filter(|line| !line.is_empty())
                .map(serde_json::from_str::<ExportedRow>);
            let lines: Vec<_> = lines
                .collect::<Result<_, _>>()
                .with_context(|| format!("{} is damaged", dir.id.state_ref()))?;
            ensure!(
                lines.iter().all(|line| line.v <= VERSION),
                "run {} on {name} was written by a newer version of orchestrate\n\
                 hint: upgrade orchestrate",
                dir.id
            );
            let theirs: Vec<_> = lines.into_iter().map(|line| line.row).collect();
            let mut store = EventStore::open(dir)?;
            let ours = store.rows_after(0)?;
            // Records that have diverged cannot be merged, so the longer one wins.
            let shared =
                ours.iter().zip(&theirs).take_while(|(ours, theirs)| ours == theirs).count();
            if shared == theirs.len() || theirs.len() >= ours.len() {
                store.replace_tail(&theirs[shared..])?;
                exported = ExportPosition {
                    commit: Some(commit),
                    seq: theirs.last().map_or(0, |row| row.seq),
                };
            }
        }
        Ok(Self {
            repo: repo.clone(),
            name: name.into(),
            dir: dir.clone(),
            exported: Mutex::new(exported),
            work: Mutex::new(PushedWork {
                masker: SecretMasker::new(repo, Secrets::default()),
                tips: HashMap::new(),
            }),
        })
    }

    /// Sets the values to mask. They depend on the plan, which may itself come from the remote.
    pub async fn set_secrets(&self, secrets: Secrets) {
        self.work.lock().await.masker = SecretMasker::new(&self.repo, secrets);
    }

    /// Fetches what others have pushed to the run's branches.
    pub async fn fetch_refs(&self) -> Result<()> {
        let _no_push = self.exported.lock().await;
        self.repo.fetch_run(&self.name, &self.dir.id).await
    }

    /// Pushes the record and the work refs, with their secrets masked, and moves each of `branches`
    /// forward to its commit.
    pub async fn push(&self, branches: &[(String, Oid)]) -> Result<()> {
        let mut exported = self.exported.lock().await;
        let rows = EventStore::open_existing(&self.dir)?
            .context("the run has no store")?
            .rows_after(exported.seq)?;
        if let Some(seq) = rows.last().map(|row| row.seq) {
            let lines = rows
                .into_iter()
                .map(|row| Ok(serde_json::to_string(&ExportedRow { v: VERSION, row })? + "\n"));
            let tree = self
                .repo
                .single_file_tree(EVENTS_FILE, lines.collect::<Result<String>>()?.into_bytes())
                .await?;
            let commit = self
                .repo
                .commit(&tree, &Vec::from_iter(&exported.commit), &format!("Events up to {seq}\n"))
                .await?;
            self.repo.set_ref(&self.dir.id.state_ref(), &commit).await?;
            *exported = ExportPosition { commit: Some(commit), seq };
        }
        // Work is pushed by commit and not by name, as a ref may move to a snapshot that has not been masked yet.
        let mut work = self.work.lock().await;
        let mut moved = self.repo.work_ref_tips(&self.dir.id).await?;
        moved.retain(|(name, tip)| work.tips.get(name) != Some(tip));
        let mut masked = Vec::new();
        for (name, tip) in &moved {
            masked.push((name.clone(), work.masker.pushable(tip).await?));
        }
        self.repo
            .push_run(&self.name, &self.dir.id, &masked, branches)
            .await
            .with_context(|| format!("cannot push to {}", self.name))?;
        work.tips.extend(moved);
        Ok(())
    }

    /// Like [`Self::push`], with every branch of the run at its local tip.
    pub async fn push_all(&self) -> Result<()> {
        let mut branches = vec![self.dir.id.branch()];
        let of_tasks = self
            .repo
            .list_refs(&format!("refs/heads/{}", self.dir.id.task_branch_prefix()))
            .await?;
        branches.extend(
            of_tasks.iter().filter_map(|name| Some(name.strip_prefix("refs/heads/")?.to_owned())),
        );
        let named = branches
            .into_iter()
            .map(|branch| (branch.clone(), Oid::new(&format!("refs/heads/{branch}"))));
        self.push(&named.collect::<Vec<_>>()).await
    }
}
