//! Keeps the names of the tests that passed on a tree from run to run, so that a base which an earlier run has checked
//! is not checked again. `baseline` calls it.
//!
//! It is only a cache, so an error in reading or writing costs one more check and is not reported.

use std::cmp::Reverse;
use std::fs;
use std::path::PathBuf;

use serde::Serialize;

use super::test_names::TestRun;
use crate::ids::short_hash;
use crate::plan::WorkspaceSettings;
use crate::sandbox::ProjectSandbox;

const MAX_PASSES: usize = 64;

pub struct StoredPasses<'a> {
    folder: PathBuf,
    /// What is installed and copied can decide which tests run.
    settings: &'a WorkspaceSettings,
}

impl<'a> StoredPasses<'a> {
    pub fn of(project: &ProjectSandbox, settings: &'a WorkspaceSettings) -> Self {
        Self { folder: project.passes_folder(), settings }
    }

    pub fn read(&self, key: &impl Serialize) -> Option<TestRun> {
        serde_json::from_slice(&fs::read(self.file(key)?).ok()?).ok()
    }

    pub fn write(&self, key: &impl Serialize, tests: &TestRun) {
        let Some((file, json)) = self.file(key).zip(serde_json::to_vec(tests).ok()) else { return };
        if tests.reports > 0 && fs::create_dir_all(&self.folder).is_ok() {
            let _ = fs::write(file, json);
            self.remove_oldest();
        }
    }

    fn file(&self, key: &impl Serialize) -> Option<PathBuf> {
        Some(self.folder.join(short_hash(&serde_json::to_vec(&(key, self.settings)).ok()?)))
    }

    fn remove_oldest(&self) {
        let mut files = Vec::from_iter(fs::read_dir(&self.folder).into_iter().flatten().flatten());
        files.sort_by_cached_key(|file| Reverse(file.metadata().and_then(|it| it.modified()).ok()));
        for file in files.iter().skip(MAX_PASSES) {
            let _ = fs::remove_file(file.path());
        }
    }
}
