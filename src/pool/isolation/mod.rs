//! Makes a check test its worktree, and never the user's checkout.
//!
//! An editable install or a link can lead from a worktree back to the checkout. Search paths are pointed at the
//! worktree for every process, which is enough for most Python projects. A check also gets the best isolation
//! mechanism that the machine has. `checks` and `attempt` use all this through methods of `Workspace`.

mod all_checkouts;
mod checkout;
mod explain_failure;
mod python_installs;
mod routes;
mod search_paths;
mod stale_installs;
mod visible_paths;

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

pub use all_checkouts::CheckoutCache;
use all_checkouts::{Checkouts, Mechanism};
use checkout::{Checkout, VERSION_FILES};
use explain_failure::Hidden;
pub use explain_failure::LastCheck;
use python_installs::Install;

use super::Workplace;
use crate::event::{Failure, Oid};
use crate::process::{Isolation, Launch, View};

impl Workplace {
    /// Prepares `launch` to run the check `command`.
    pub async fn isolate(&self, launch: &mut Launch, command: &str) -> Result<()> {
        self.last_check.take();
        let Some(checkouts) = self.checkouts() else { return Ok(()) };
        let worktree = self.path();
        let installs = checkouts.installs(worktree, command);
        let stubs = stale_installs::write_stubs(&installs, self.temp())
            .with_context(|| format!("cannot write to {}", self.temp().display()))?;
        launch.env.extend(search_paths::for_imports(
            &checkouts,
            worktree,
            &installs,
            stubs.as_deref(),
        ));
        for (_, path) in launch.env.iter_mut().filter(|(name, _)| name == "PATH") {
            *path = search_paths::without_builds(&checkouts, worktree, path);
        }
        launch.isolation = None;

        let hidden = self.to_hide(&checkouts, launch, command, &installs).await?;
        // Both mechanisms break sudo and rootless containers, which an unconfined check may use.
        if !launch.is_confined() && hidden.iter().all(|it| it.routes.is_empty()) {
            return Ok(());
        }
        let views = hidden.iter().map(|it| it.view.clone()).collect();
        let isolation = match checkouts.mechanism().await {
            Mechanism::Namespace => Isolation::Redirect(views),
            Mechanism::Landlock => Isolation::Close(views),
            Mechanism::None if hidden.iter().any(|it| it.open_route().is_some()) => {
                Isolation::Refuse
            }
            Mechanism::None => return Ok(()),
        };
        launch.isolation = Some(isolation.clone());
        self.last_check.replace(Some(LastCheck { isolation, hidden }));
        Ok(())
    }

    /// Chooses the checkouts to hide: the run's own, the main one, and any other that a route leads to. There may be
    /// dozens more, and each would cost a git process and a mount.
    async fn to_hide(
        &self,
        checkouts: &Checkouts<'_>,
        launch: &Launch,
        command: &str,
        installs: &[Install],
    ) -> Result<Vec<Hidden>> {
        let worktree = self.path();
        let links = routes::links(checkouts.own(), worktree).await?;
        let mut hidden = Vec::new();
        // The user may have removed one since the run began.
        for checkout in checkouts.all.iter().filter(|it| it.root().exists()) {
            let routes = routes::find(checkout, worktree, command, installs, &links).await?;
            if routes.is_empty() && !checkout.is_main() && checkout.root() != checkouts.own().root()
            {
                continue;
            }
            let untracked = match checkout.untracked().await {
                // A main checkout that git refuses, such as another user's, must not stop the run.
                Err(error) if routes.is_empty() => {
                    tracing::warn!("cannot hide {}: {error:#}", checkout.root().display());
                    continue;
                }
                untracked => untracked?,
            };
            let commands = self.setup_commands.iter().map(String::as_str).chain([command]);
            let view = View {
                visible: visible_paths::parts(checkout, untracked, worktree, launch, commands),
                checkout: checkout.root().into(),
                worktree: worktree.into(),
            };
            hidden.push(Hidden { view, routes });
        }
        Ok(hidden)
    }

    /// Prepares `launch` for a `run` task's command. That may use the checkout on purpose, so it
    /// is treated as a check only if it runs tests and does not name the checkout.
    pub async fn isolate_if_tests(&self, launch: &mut Launch, command: &str) -> Result<()> {
        self.last_check.take();
        let is_named = |checkout: &Checkout| !checkout.named_in(command).is_empty();
        match self.checkouts() {
            Some(checkouts) if runs_tests(command) && !checkouts.all.iter().any(is_named) => {
                self.isolate(launch, command).await
            }
            _ => Ok(()),
        }
    }

    /// The cause of the last check's failure and how to fix it, if it failed because it was isolated from the checkout.
    pub fn checkout_fault(&self, failure: &Failure) -> Option<String> {
        let (checkouts, output) = (self.checkouts()?, &failure.detail);
        let hidden = self.last_check.borrow().as_ref().and_then(|it| it.fault(&checkouts, output));
        hidden.or_else(|| explain_failure::unbuilt_program(&checkouts, self.path(), output))
    }

    /// The search paths that make any process here find the worktree's code first.
    pub(super) fn search_paths(&self, path: OsString) -> Vec<(String, OsString)> {
        let Some(checkouts) = self.checkouts() else { return vec![("PATH".into(), path)] };
        let installs = checkouts.installs(self.path(), "");
        let mut variables = search_paths::for_imports(&checkouts, self.path(), &installs, None);
        variables.push(("PATH".into(), search_paths::for_programs(&checkouts, self.path(), path)));
        variables
    }

    /// Copies in the version files that installing the checkout generated. Its packages cannot be
    /// imported without them, and they hold none of the code under test.
    pub(super) async fn copy_version_files(&self, commit: &Oid) -> Result<()> {
        let Some(checkouts) = self.checkouts() else { return Ok(()) };
        // The checkout's own virtualenv counts, as `copy` may be about to bring it here.
        let installs = checkouts.installs(checkouts.own().root(), "");
        for checkout in checkouts.all {
            let is_own = checkout.root() == checkouts.own().root();
            let mut installs = installs.iter().filter(|it| it.checkout == checkout.root());
            if installs.any(|it| is_own || self.lacks_version_file(it)) {
                self.copy_version_files_of(checkout, commit).await?;
            }
        }
        Ok(())
    }

    /// Whether the worktree lacks a version file that the install has. It looks only at the top of each package, so
    /// that git is seldom asked about other checkouts.
    fn lacks_version_file(&self, install: &Install) -> bool {
        let source = install.checkout.join(&install.source);
        let packages = entries(&source).map(|it| install.source.join(name(&it)));
        (packages.chain([install.source.clone()]))
            .flat_map(|package| VERSION_FILES.map(|file| package.join(file)))
            .any(|file| install.checkout.join(&file).is_file() && !self.path().join(file).exists())
    }

    async fn copy_version_files_of(&self, checkout: &Checkout, commit: &Oid) -> Result<()> {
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

    fn checkouts(&self) -> Option<Checkouts<'_>> {
        Checkouts::of(self.site().repo()?, &self.site().checkout_cache)
    }
}

/// Guesses whether a command runs tests: `pytest`, `npm test` and `make check` do, and `test -f x` does not.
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

/// A path's last component, or an empty string if that is not UTF-8.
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
