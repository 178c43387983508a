//! Sets up a check's launch so that it cannot see the user's checkout, and explains a failure that this causes.
//! `checks` and `attempt` call it.

use std::ffi::OsString;

use anyhow::{Context, Result};

use super::all_checkouts::{AllCheckouts, IsolationMechanism};
use super::checkout::UserCheckout;
use super::explain_failure::{self, HiddenCheckout, LastCheck};
use super::python_installs::PythonInstall;
use super::{routes, search_paths, stale_installs, visible_paths};
use crate::event::Failure;
use crate::process::{CheckoutView, Isolation, LaunchSpec};
use crate::workspace::Workspace;

impl Workspace {
    /// Prepares `launch` to run the check `command`.
    pub async fn isolate(&self, launch: &mut LaunchSpec, command: &str) -> Result<()> {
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

        let hidden = self.checkouts_to_hide(&checkouts, launch, command, &installs).await?;
        // Both mechanisms break sudo and rootless containers, which an unconfined check may use.
        if !launch.is_confined() && hidden.iter().all(|it| it.routes.is_empty()) {
            return Ok(());
        }
        let views = hidden.iter().map(|it| it.view.clone()).collect();
        let isolation = match checkouts.mechanism().await {
            IsolationMechanism::Namespace => Isolation::Redirect(views),
            IsolationMechanism::Landlock => Isolation::Close(views),
            IsolationMechanism::None if hidden.iter().any(|it| it.open_route().is_some()) => {
                Isolation::Refuse
            }
            IsolationMechanism::None => return Ok(()),
        };
        launch.isolation = Some(isolation.clone());
        self.last_check.replace(Some(LastCheck { isolation, hidden }));
        Ok(())
    }

    /// Chooses the checkouts to hide: the run's own, the main one, and any other that a route leads to. There may be
    /// dozens more, and each would cost a git process and a mount.
    async fn checkouts_to_hide(
        &self,
        checkouts: &AllCheckouts<'_>,
        launch: &LaunchSpec,
        command: &str,
        installs: &[PythonInstall],
    ) -> Result<Vec<HiddenCheckout>> {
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
            let view = CheckoutView {
                visible: visible_paths::find(checkout, untracked, worktree, launch, commands),
                checkout: checkout.root().into(),
                worktree: worktree.into(),
            };
            hidden.push(HiddenCheckout { view, routes });
        }
        Ok(hidden)
    }

    /// Prepares `launch` for a `run` task's command. That may use the checkout on purpose, so it
    /// is treated as a check only if it runs tests and does not name the checkout.
    pub async fn isolate_if_tests(&self, launch: &mut LaunchSpec, command: &str) -> Result<()> {
        self.last_check.take();
        let is_named = |checkout: &UserCheckout| !checkout.named_in(command).is_empty();
        match self.checkouts() {
            Some(checkouts) if runs_tests(command) && !checkouts.all.iter().any(is_named) => {
                self.isolate(launch, command).await
            }
            _ => Ok(()),
        }
    }

    /// The cause of the last check's failure and how to fix it, if it failed because it was isolated from the checkout.
    pub fn explain_isolation_failure(&self, failure: &Failure) -> Option<String> {
        let (checkouts, output) = (self.checkouts()?, &failure.detail);
        let hidden =
            self.last_check.borrow().as_ref().and_then(|it| it.explain_failure(&checkouts, output));
        hidden.or_else(|| explain_failure::explain_unbuilt_program(&checkouts, self.path(), output))
    }

    /// The search paths that make any process here find the worktree's code first.
    pub(in crate::workspace) fn search_paths(&self, path: OsString) -> Vec<(String, OsString)> {
        let Some(checkouts) = self.checkouts() else { return vec![("PATH".into(), path)] };
        let installs = checkouts.installs(self.path(), "");
        let mut variables = search_paths::for_imports(&checkouts, self.path(), &installs, None);
        variables.push(("PATH".into(), search_paths::for_programs(&checkouts, self.path(), path)));
        variables
    }

    pub(super) fn checkouts(&self) -> Option<AllCheckouts<'_>> {
        AllCheckouts::of(self.factory().repo()?, &self.factory().checkout_cache)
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
