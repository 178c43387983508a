//! Writes and reads git bundles, which carry commits to and from a worker that cannot reach this repository.
//! It also sets up the worker's cache repository. `cluster` calls it.

use std::fs;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use tokio::io::AsyncWriteExt;

use super::command::{GitCommand, failure, with_git_timeout};
use super::{Repo, force_remove, lossy};
use crate::ids::Oid;

const BUNDLE_SIGNATURE: &str = "# v3 git bundle\n";
/// Fewer objects are stored loose, as git does with a fetch: many small packs would slow every lookup.
const MIN_PACKED_OBJECTS: u32 = 100;

impl Repo {
    /// Opens the repository in `folder`, or creates an empty one with the same hash format as the commit `sample`.
    pub async fn open_or_init_cache(folder: &Path, sample: &Oid) -> Result<Self> {
        fs::create_dir_all(folder)
            .with_context(|| format!("cannot create {}", folder.display()))?;
        GitCommand::new(folder)
            .args(["init", "--quiet", "--template=", "--object-format", object_format_of(sample)])
            .bytes()
            .await?;
        // The project's machine decides what is ignored, so this machine's global ignore file must not apply.
        GitCommand::new(folder).args(["config", "core.excludesFile", "/dev/null"]).bytes().await?;
        Self::discover(folder).await
    }

    /// The commits at which a shallow clone's history ends.
    pub fn shallow_boundary(&self) -> Vec<Oid> {
        fs::read_to_string(self.common_dir().join("shallow"))
            .unwrap_or_default()
            .lines()
            .map(Oid::new)
            .collect()
    }

    /// Makes the shallow boundary exactly those of `ends` that this repository has, so they may lack their parents.
    pub async fn set_shallow_boundary(&self, ends: &[Oid]) -> Result<()> {
        let file = self.common_dir().join("shallow");
        let ends = self.existing_commits(ends).await?;
        if ends.is_empty() {
            return Ok(force_remove(&file)?);
        }
        let temp_file = file.with_extension("draft");
        fs_err::write(&temp_file, ends.iter().map(|end| format!("{end}\n")).collect::<String>())?;
        Ok(fs_err::rename(temp_file, file)?)
    }

    /// Returns those of `commits` that exist in this repository as commits.
    pub async fn existing_commits<'a>(
        &self,
        commits: impl IntoIterator<Item = &'a Oid>,
    ) -> Result<Vec<Oid>> {
        let (database, mut found) = (self.database(), Vec::new());
        for commit in commits.into_iter().filter(|commit| commit.is_hash()) {
            let header = database.find(&format!("{commit}^{{commit}}")).await?;
            found.extend(header.map(|header| header.oid).filter(|oid| oid == commit));
        }
        Ok(found)
    }

    /// Writes `commits`, `tags` and their history to `path`, leaving out what a repository with `known` already has.
    pub async fn write_bundle(
        &self,
        path: &Path,
        commits: &[Oid],
        tags: &[Oid],
        known: &[Oid],
    ) -> Result<()> {
        let known = self.existing_commits(known).await?;
        let mut file = fs_err::File::create(path)?.into_file();
        let mut header = format!(
            "{BUNDLE_SIGNATURE}@object-format={}\n",
            commits.first().map_or("sha1", object_format_of)
        );
        header.extend(known.iter().map(|commit| format!("-{commit} \n")));
        header.extend(
            commits
                .iter()
                .enumerate()
                .map(|(number, commit)| format!("{commit} refs/orchestrate/sent/{number}\n")),
        );
        writeln!(file, "{header}")?;
        let range = commits
            .iter()
            .chain(tags)
            .map(|it| format!("{it}\n"))
            .chain(known.iter().map(|it| format!("^{it}\n")));
        // `--shallow` also leaves out the files of known commits that are not ancestors, such as work that has landed.
        let git = self.git([
            "pack-objects",
            "--shallow",
            "--quiet",
            "--revs",
            "--thin",
            "--delta-base-offset",
            "--stdout",
        ]);
        run_streaming(git, Stdio::piped(), file.into(), range.collect()).await
    }

    /// Stores a bundle's objects, and sets no ref. With `is_strict`, it rejects any that git would refuse to check out.
    pub async fn read_bundle(&self, path: &Path, is_strict: bool) -> Result<()> {
        let mut reader = BufReader::new(fs_err::File::open(path)?.into_file());
        let mut header = Vec::new();
        let mut limited = reader.by_ref().take(1 << 20);
        while !header.ends_with(b"\n\n") && limited.read_until(b'\n', &mut header)? > 0 {}
        let mut pack = [0; 12];
        let is_bundle =
            header.starts_with(BUNDLE_SIGNATURE.as_bytes()) && reader.read_exact(&mut pack).is_ok();
        ensure!(is_bundle && pack.starts_with(b"PACK"), "it is no git bundle");
        let mut file = reader.into_inner();
        file.seek(SeekFrom::Start(header.len() as u64))?;
        let git =
            match u32::from_be_bytes([pack[8], pack[9], pack[10], pack[11]]) < MIN_PACKED_OBJECTS {
                true => self.git(["unpack-objects", "-q"]),
                false => self.git(["index-pack", "--stdin", "--fix-thin"]),
            };
        run_streaming(
            git.args(is_strict.then_some("--strict")),
            file.into(),
            Stdio::null(),
            String::new(),
        )
        .await
    }
}

fn object_format_of(commit: &Oid) -> &'static str {
    if commit.as_str().len() == 64 { "sha256" } else { "sha1" }
}

/// Runs `git` with the given stdin and stdout, for a command whose input or output may be too large for memory.
async fn run_streaming(git: GitCommand, stdin: Stdio, stdout: Stdio, input: String) -> Result<()> {
    let running = async {
        let mut child = git
            .command()
            .stdin(stdin)
            .stdout(stdout)
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        if let Some(mut pipe) = child.stdin.take() {
            // If git stops reading, its exit status says why.
            let _ = pipe.write_all(input.as_bytes()).await;
        }
        Ok(child.wait_with_output().await?)
    };
    let output = with_git_timeout(git.name(), running).await?;
    if output.status.success() {
        Ok(())
    } else {
        let stderr_text = lossy(&output.stderr);
        let errors: Vec<_> =
            stderr_text.lines().filter(|line| !line.starts_with("warning")).collect();
        Err(failure(git.name(), output.status, &errors.join("\n")))
    }
}
