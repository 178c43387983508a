//! Makes a check test its worktree, and never the user's checkout.
//!
//! An editable install or a link can lead from a worktree back to the checkout. Search paths are
//! pointed at the worktree for every process, which is enough for most Python projects. A check
//! also gets the best [`Mechanism`] that the machine has.

mod checkout;
mod fault;
mod python;
mod routes;
mod search_paths;
mod visible;

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

pub use checkout::CheckoutCache;
use checkout::{Checkout, Mechanism};
pub use fault::LastCheck;
use python::Install;
use routes::Route;

use super::Workplace;
use crate::event::{Failure, Oid};
use crate::process::{Isolation, Launch, View};

impl Workplace {
    /// Prepares `launch` to run the check `command`.
    pub async fn isolate(&self, launch: &mut Launch, command: &str) -> Result<()> {
        self.last_check.take();
        let Some(checkout) = self.checkout() else { return Ok(()) };
        let worktree = self.path();
        let installs = checkout.installs(worktree, command);
        launch.env.extend(search_paths::for_imports(&checkout, worktree, &installs));
        launch.isolation = None;

        let find_routes = async || routes::find(&checkout, worktree, command, &installs).await;
        // Both mechanisms break sudo and rootless containers, which an unconfined check may use.
        if launch.confinement.is_none() && find_routes().await?.is_empty() {
            return Ok(());
        }
        let (untracked, mechanism) = tokio::join!(checkout.untracked(), checkout.mechanism());
        let untracked = untracked?;
        let commands = self.setup_commands.iter().map(String::as_str).chain([command]);
        let view = View {
            visible: visible::parts(&checkout, untracked, worktree, launch, commands),
            checkout: checkout.root().into(),
            worktree: worktree.into(),
        };
        let (isolation, routes) = match mechanism {
            Mechanism::Namespace => (Isolation::Redirect(view.clone()), Vec::new()),
            Mechanism::Landlock => (Isolation::Close(view.clone()), find_routes().await?),
            Mechanism::None => match find_routes().await?.into_iter().find(Route::is_open) {
                Some(route) => (Isolation::Refuse, vec![route]),
                None => return Ok(()),
            },
        };
        launch.isolation = Some(isolation.clone());
        self.last_check.replace(Some(LastCheck { isolation, view, routes }));
        Ok(())
    }

    /// Prepares `launch` for a `run` task's command. That may use the checkout on purpose, so it
    /// is treated as a check only if it runs tests and does not name the checkout.
    pub async fn isolate_if_tests(&self, launch: &mut Launch, command: &str) -> Result<()> {
        self.last_check.take();
        match self.checkout() {
            Some(checkout) if runs_tests(command) && checkout.named_in(command).is_empty() => {
                self.isolate(launch, command).await
            }
            _ => Ok(()),
        }
    }

    /// The cause of the last check's failure and how to mend it, if it failed because it was
    /// kept from the checkout.
    pub fn checkout_fault(&self, failure: &Failure) -> Option<String> {
        let untracked = self.site().checkout_cache.untracked.get()?;
        self.last_check.borrow().as_ref()?.fault(untracked, &failure.detail)
    }

    /// The search paths that make any process here find the worktree's code first.
    pub(super) fn search_paths(&self, path: OsString) -> Vec<(String, OsString)> {
        let Some(checkout) = self.checkout() else { return vec![("PATH".into(), path)] };
        let installs = checkout.installs(self.path(), "");
        let mut variables = search_paths::for_imports(&checkout, self.path(), &installs);
        variables.push(("PATH".into(), search_paths::for_programs(&checkout, self.path(), path)));
        variables
    }

    /// Copies in the version files that installing the checkout generated. Its packages cannot be
    /// imported without them, and they hold none of the code under test.
    pub(super) async fn copy_version_files(&self, commit: &Oid) -> Result<()> {
        let Some(checkout) = self.checkout() else { return Ok(()) };
        // The checkout's own virtualenv counts, as `copy` may be about to bring it here.
        if checkout.installs(checkout.root(), "").is_empty() {
            return Ok(());
        }
        for file in checkout.version_files().await? {
            let (from, to) = (checkout.root().join(file), self.path().join(file));
            let is_behind_link = file.ancestors().any(|part| self.path().join(part).is_symlink());
            let has_package = to.parent().is_some_and(Path::is_dir);
            if from.is_file() && has_package && !is_behind_link && !to.exists() {
                fs::copy(from, to)
                    .with_context(|| format!("cannot copy {} into the worktree", file.display()))?;
                self.worktree()
                    .mark_provisioned(&[file.clone()].into_iter().collect(), commit)
                    .await?;
            }
        }
        Ok(())
    }

    fn checkout(&self) -> Option<Checkout<'_>> {
        Checkout::of(self.site().repo()?, &self.site().checkout_cache)
    }
}

/// A guess from its words: `pytest`, `npm test` and `make check` do, and `test -f x` does not.
fn runs_tests(command: &str) -> bool {
    const RUNNERS: [&str; 12] = [
        "test", "tests", "check", "pytest", "unittest", "tox", "nox", "jest", "vitest", "mocha",
        "nextest", "rspec",
    ];
    let parts = command.split([';', '&', '|', '\n']).map(str::trim);
    parts
        .filter(|part| !part.starts_with("test "))
        .flat_map(|part| part.split(|it: char| !it.is_alphanumeric()))
        .any(|word| RUNNERS.contains(&word))
}

/// The entries of a folder, or none if it cannot be read.
fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// A path's last part, or nothing if that is not text.
fn name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::runs_tests;

    #[test]
    fn a_command_that_runs_tests_is_told_from_others() {
        for command in ["pytest -q", "cd a && npm test", "node --test", "./scripts/run_tests.sh"] {
            assert!(runs_tests(command), "{command}");
        }
        for command in ["test -f a && cp a b", "docker push app:latest", "git checkout ."] {
            assert!(!runs_tests(command), "{command}");
        }
    }
}
