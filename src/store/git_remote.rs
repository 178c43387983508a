//! Keeps a copy of a run on a git remote, so that another machine can continue it. `runner` fetches it, and the
//! `dispatcher` and the `merge_queue` push it.

use std::cell::RefCell;
use std::collections::HashMap;

use anyhow::{Context, Result, bail};
use tokio::sync::Mutex;

use super::RunDir;
use super::state_ref::{self, ExportPosition};
use crate::git::{RefUpdate, RefusedRef, Repo, SecretMasker, UpdateRule};
use crate::ids::Oid;
use crate::secrets::Secrets;

pub struct GitRemote {
    repo: Repo,
    name: String,
    dir: RunDir,
    /// How far the events have been committed. Its lock also lets only one push run at a time.
    exported: Mutex<ExportPosition>,
    work: Mutex<PushedWork>,
    /// The remote's branches by their full names, as we last saw or set them.
    tips: RefCell<HashMap<String, Oid>>,
}

struct PushedWork {
    masker: SecretMasker,
    /// The local commit of each work ref when its push was last tried.
    tips: HashMap<String, Oid>,
    /// The work refs that the remote refused then, each with its reason.
    refused: HashMap<String, String>,
}

impl GitRemote {
    /// Fetches the run, and stores the events that the local store lacks. Only the run's owner may call this.
    pub async fn fetch(repo: &Repo, name: &str, dir: &RunDir) -> Result<Self> {
        repo.remove_run_ref_locks(&dir.id);
        let remote = Self {
            repo: repo.clone(),
            name: name.into(),
            dir: dir.clone(),
            exported: Mutex::default(),
            work: Mutex::new(PushedWork {
                masker: SecretMasker::new(repo, Secrets::default()),
                tips: HashMap::new(),
                refused: HashMap::new(),
            }),
            tips: RefCell::default(),
        };
        let fetching = async {
            remote.tips.replace(repo.list_remote(name, &dir.id).await?);
            if remote.tips.borrow().contains_key(&dir.id.state_ref()) {
                repo.fetch_run(name, &dir.id).await?;
            }
            let prefix = format!("{}/", dir.id.task_branch_prefix());
            let mut branches = remote.branch_names();
            branches.retain(|branch| *branch == dir.id.branch() || branch.starts_with(&prefix));
            remote.fetch_branches(&branches).await
        };
        fetching.await.with_context(|| format!("cannot fetch run {} from {name}", dir.id))?;
        *remote.exported.lock().await = state_ref::import(repo, name, dir).await?;
        Ok(remote)
    }

    /// Sets the values to mask. They depend on the plan, which may itself come from the remote.
    pub async fn set_secrets(&self, secrets: Secrets) {
        self.work.lock().await.masker = SecretMasker::new(&self.repo, secrets);
    }

    pub fn branch_names(&self) -> Vec<String> {
        let tips = self.tips.borrow();
        tips.keys().filter_map(|name| name.strip_prefix("refs/heads/")).map(str::to_owned).collect()
    }

    /// Where the remote had `branch` when we last looked or pushed.
    pub fn branch_tip(&self, branch: &str) -> Option<Oid> {
        self.tips.borrow().get(&format!("refs/heads/{branch}")).cloned()
    }

    /// Brings the local `branches` up to where the remote had them when we last looked.
    pub async fn fetch_branches(&self, branches: &[String]) -> Result<()> {
        let with_tip = |branch: &String| Some((branch.clone(), self.branch_tip(branch)?));
        let found: Vec<_> = branches.iter().filter_map(with_tip).collect();
        self.repo.fetch_branches(&self.name, &self.dir.id, &found).await
    }

    /// Fetches what others have pushed to `branch` since we last looked.
    pub async fn refresh_branch(&self, branch: &str) -> Result<()> {
        let _no_push = self.exported.lock().await;
        let name = format!("refs/heads/{branch}");
        let tip = self.repo.list_remote(&self.name, &self.dir.id).await?.remove(&name);
        self.tips.borrow_mut().extend(tip.map(|tip| (name, tip)));
        self.fetch_branches(&[branch.into()]).await
    }

    /// The update that moves `branch` forward to `commit`.
    pub fn advancing(branch: &str, commit: &Oid) -> RefUpdate {
        let name = format!("refs/heads/{branch}");
        RefUpdate { name, commit: Some(commit.clone()), rule: UpdateRule::Forward }
    }

    /// The update that sets `branch` to `commit`, unless someone has pushed to it since we last looked.
    pub fn replacing(&self, branch: &str, commit: &Oid) -> RefUpdate {
        RefUpdate {
            rule: UpdateRule::Lease(self.branch_tip(branch)),
            ..Self::advancing(branch, commit)
        }
    }

    /// Pushes the record and the work refs, with their secrets masked, and makes `updates`. Returns those of `updates`
    /// that the remote has refused. Fails unless it has taken the record.
    pub async fn push(&self, updates: &[RefUpdate]) -> Result<Vec<RefusedRef>> {
        let mut exported = self.exported.lock().await;
        let state = state_ref::export(&self.repo, &self.dir, &mut exported).await?;
        // Work is pushed by commit and not by name, as a ref may move to a snapshot that has not been masked yet.
        let mut work = self.work.lock().await;
        let mut moved = self.repo.work_ref_tips(&self.dir.id).await?;
        moved.retain(|(name, tip)| work.tips.get(name) != Some(tip));
        let forced = |name: &str, commit| RefUpdate::forced(name, Some(commit));
        // The work goes first, so that the run's state on the remote does not refer to a commit that is missing there.
        let mut all = Vec::new();
        for (name, tip) in &moved {
            all.push(forced(name, work.masker.pushable(tip).await?));
        }
        all.extend(state.map(|commit| forced(&self.dir.id.state_ref(), commit)));
        all.extend_from_slice(updates);
        let refused = self.repo.push(&self.name, &all).await;
        let refused = refused.with_context(|| format!("cannot push to {}", self.name))?;
        let reason_for =
            |name: &str| refused.iter().find(|it| it.name == name).map(|it| it.reason.clone());
        self.note_tips(updates.iter().filter(|update| reason_for(&update.name).is_none()));
        if let Some(reason) = reason_for(&self.dir.id.state_ref()) {
            bail!("cannot push to {}: it refused the run's record: {reason}", self.name);
        }
        for (name, tip) in moved {
            work.refused.remove(&name);
            work.refused.extend(reason_for(&name).map(|reason| (name.clone(), reason)));
            work.tips.insert(name, tip);
        }
        Ok(refused.into_iter().filter(|no| updates.iter().any(|it| it.name == no.name)).collect())
    }

    /// Makes all of `updates`, or none. Returns those that the remote has refused.
    pub async fn push_atomically(&self, updates: &[RefUpdate]) -> Result<Vec<RefusedRef>> {
        let refused = self.repo.push_atomically(&self.name, updates).await;
        let refused = refused.with_context(|| format!("cannot push to {}", self.name))?;
        self.note_tips(updates.iter().filter(|_| refused.is_empty()));
        Ok(refused)
    }

    fn note_tips<'a>(&self, made: impl Iterator<Item = &'a RefUpdate>) {
        self.tips
            .borrow_mut()
            .extend(made.filter_map(|it| Some((it.name.clone(), it.commit.clone()?))));
    }

    /// The work refs that the remote has refused, each with its reason.
    pub async fn refused_work(&self) -> Vec<RefusedRef> {
        let work = self.work.lock().await;
        let refused = work.refused.clone().into_iter();
        refused.map(|(name, reason)| RefusedRef { name, reason }).collect()
    }

    /// Says that the remote has refused these refs, and why.
    pub fn describe(&self, refused: &[RefusedRef]) -> String {
        let line = |it: &RefusedRef| {
            format!("{}: {}", it.name.trim_start_matches("refs/heads/"), it.reason)
        };
        let lines = crate::text::format_list(refused.iter().map(line), 5);
        format!("cannot push to {}: it refused {lines}", self.name)
    }
}
