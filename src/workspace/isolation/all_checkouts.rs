//! Lists all the user's checkouts of the repository, since an install may lead to any of them, and finds how this
//! machine can hide them. `isolate_check` calls it.

use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;

use tokio::sync::OnceCell;

use super::checkout::UserCheckout;
use super::paths::{absolute_paths, file_name};
use super::python_installs::{self, PythonInstall};
use crate::config::home_dir;
use crate::git::Repo;
use crate::process::{CheckoutView, Isolation, LaunchSpec, awake_clock};
use crate::sandbox::KernelSupport;

const PROBE_TIMEOUT: Duration = Duration::from_secs(30);

/// What the workspaces of a run have found out about the checkouts. Each value is computed when it is first needed.
#[derive(Default)]
pub struct CheckoutCache {
    all: OnceLock<Vec<UserCheckout>>,
    mechanism: OnceCell<IsolationMechanism>,
    users_installs: OnceLock<Vec<PythonInstall>>,
}

pub struct AllCheckouts<'a> {
    /// The checkout that the run started in is first.
    pub all: &'a [UserCheckout],
    cache: &'a CheckoutCache,
}

/// How this machine can keep a check from the checkout, from best to worst.
#[derive(Clone, Copy)]
pub enum IsolationMechanism {
    Namespace,
    Landlock,
    None,
}

impl<'a> AllCheckouts<'a> {
    /// Returns `None` for a checkout at `/`, over which nothing can be mounted.
    pub fn of(repo: &Repo, cache: &'a CheckoutCache) -> Option<Self> {
        repo.root().parent()?;
        let all = cache.all.get_or_init(|| {
            let mut repos = [vec![repo.clone()], repo.other_checkouts()].concat();
            repos.retain(|repo| repo.root().parent().is_some());
            repos.iter().map(|repo| UserCheckout::new(repo, &repos)).collect()
        });
        Some(Self { all, cache })
    }

    /// The checkout that the run started in.
    pub fn own(&self) -> &'a UserCheckout {
        &self.all[0]
    }

    /// The checkouts' Python packages in the user's environments, in those at the top of `tree`,
    /// and in those that `command` names.
    pub fn installs(&self, tree: &Path, command: &str) -> Vec<PythonInstall> {
        let find = |prefixes| python_installs::installs(prefixes, self.all);
        let users =
            self.cache.users_installs.get_or_init(|| find(python_installs::users_prefixes()));
        let local = [".venv", "venv", "env"].map(|name| tree.join(name));
        let home = home_dir();
        let paths =
            self.all.iter().flat_map(|it| absolute_paths(command, it.root(), home.as_deref()));
        let named = paths.filter_map(|path| {
            Some(path.parent().filter(|folder| file_name(folder) == "bin")?.parent()?.to_owned())
        });
        [users.clone(), find(local.into_iter().chain(named).collect())].concat()
    }

    pub async fn mechanism(&self) -> IsolationMechanism {
        let choose = async || match self.can_redirect().await {
            true => IsolationMechanism::Namespace,
            false if KernelSupport::detect().limits_files => IsolationMechanism::Landlock,
            false => IsolationMechanism::None,
        };
        *self.cache.mechanism.get_or_init(choose).await
    }

    /// Tries a mount namespace for real, because Ubuntu 24.04 grants the namespace and then refuses every mount in it.
    async fn can_redirect(&self) -> bool {
        let view = CheckoutView {
            checkout: self.own().root().into(),
            worktree: "/".into(),
            visible: vec![".git".into()],
        };
        let probe = LaunchSpec {
            argv: ["/bin/sh", "-c", ":"].map(Into::into).into(),
            cwd: "/".into(),
            isolation: Some(Isolation::Redirect(vec![view])),
            ..LaunchSpec::default()
        };
        let Ok((mut child, _output)) = probe.spawn_with_merged_output() else { return false };
        matches!(awake_clock::timeout(PROBE_TIMEOUT, child.wait()).await, Ok(Ok(exit)) if exit.success())
    }
}
