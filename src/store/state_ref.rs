//! Stores a run's events in git, as a chain of commits, each with the events that are new since the one before. A round
//! of a recurring run starts a new chain. `git_remote` pushes and fetches the chain's ref.

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::event_store::EventRow;
use super::{EventStore, RunDir};
use crate::git::Repo;
use crate::ids::Oid;

const EVENTS_FILE: &str = "events.jsonl";
const VERSION: u32 = 1;

/// The newest commit of the chain, and the last event in it.
#[derive(Default)]
pub(super) struct ExportPosition {
    commit: Option<Oid>,
    seq: i64,
}

#[derive(Serialize, Deserialize)]
struct ExportedRow {
    v: u32,
    #[serde(flatten)]
    row: EventRow,
}

/// Stores the events of the chain that the local store lacks. The chain has been fetched from `remote`.
pub(super) async fn import(repo: &Repo, remote: &str, dir: &RunDir) -> Result<ExportPosition> {
    let Some(commit) = repo.resolve(&dir.id.state_ref()).await? else {
        return Ok(ExportPosition::default());
    };
    let text = repo.concat_file_history(commit.as_str(), EVENTS_FILE).await?;
    let lines =
        text.lines().filter(|line| !line.is_empty()).map(serde_json::from_str::<ExportedRow>);
    let lines: Vec<_> = lines
        .collect::<Result<_, _>>()
        .with_context(|| format!("{} is damaged", dir.id.state_ref()))?;
    ensure!(
        lines.iter().all(|line| line.v <= VERSION),
        "run {} on {remote} was written by a newer version of orchestrate\n\
         hint: upgrade orchestrate",
        dir.id
    );
    let theirs: Vec<_> = lines.into_iter().map(|line| line.row).collect();
    let mut store = EventStore::open(dir)?;
    let ours = store.rows_after(0)?;
    // Records that have diverged cannot be merged, so the later round wins, and within a round the longer record.
    let rank = |rows: &[EventRow]| (rows.first().map_or(0, |row| row.seq), rows.len());
    let shared = ours.iter().zip(&theirs).take_while(|(ours, theirs)| ours == theirs).count();
    if shared < theirs.len() && rank(&theirs) < rank(&ours) {
        return Ok(ExportPosition::default());
    }
    store.replace_tail(&theirs[shared..], rank(&theirs).0)?;
    Ok(ExportPosition { commit: Some(commit), seq: theirs.last().map_or(0, |row| row.seq) })
}

/// Commits the events after `position`, and moves that on. Returns the newest commit of the chain.
pub(super) async fn export(
    repo: &Repo,
    dir: &RunDir,
    position: &mut ExportPosition,
) -> Result<Option<Oid>> {
    let store = EventStore::open_existing(dir)?.context("the run has no store")?;
    let rows = store.rows_after(position.seq)?;
    if let Some(seq) = rows.last().map(|row| row.seq) {
        let is_new_round =
            store.first()?.is_some_and(|first| first.seq.cast_signed() > position.seq);
        let lines = rows
            .into_iter()
            .map(|row| Ok(serde_json::to_string(&ExportedRow { v: VERSION, row })? + "\n"));
        let text = lines.collect::<Result<String>>()?;
        let tree = repo.single_file_tree(EVENTS_FILE, text.into_bytes()).await?;
        let parents = Vec::from_iter(position.commit.as_ref().filter(|_| !is_new_round));
        let commit = repo.commit(&tree, &parents, &format!("Events up to {seq}\n")).await?;
        repo.set_ref(&dir.id.state_ref(), &commit).await?;
        *position = ExportPosition { commit: Some(commit), seq };
    }
    Ok(position.commit.clone())
}
