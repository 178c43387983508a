//! Copies generated version files, such as setuptools-scm's `_version.py`, from the checkout into a worktree.
//! A workspace does this each time that it checks out a commit.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use super::checkout::{UserCheckout, VERSION_FILES};
use super::paths::file_name;
use super::python_installs::PythonInstall;
use crate::folders::list_folder;
use crate::ids::Oid;
use crate::workspace::Workspace;

impl Workspace {
    /// Copies in the version files that installing the checkout generated. Its packages cannot be
    /// imported without them, and they hold none of the code under test.
    pub(in crate::workspace) async fn copy_version_files(&self, commit: &Oid) -> Result<()> {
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
    fn lacks_version_file(&self, install: &PythonInstall) -> bool {
        let source = install.checkout.join(&install.source);
        let packages = list_folder(&source).map(|it| install.source.join(file_name(&it)));
        (packages.chain([install.source.clone()]))
            .flat_map(|package| VERSION_FILES.map(|file| package.join(file)))
            .any(|file| install.checkout.join(&file).is_file() && !self.path().join(file).exists())
    }

    async fn copy_version_files_of(&self, checkout: &UserCheckout, commit: &Oid) -> Result<()> {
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
}
