//! `init`: writes a project's settings, a first plan and an agents file. `detect` works out the commands, and
//! `starter_files` the text.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::detect::{ProjectTree, Toolchain, detect};
use super::starter_files::{StarterSettings, starter_agents};
use crate::config::{home_dir, read_text, with_tilde};
use crate::folders::list_folder;
use crate::ipc::InputContext;
use crate::plan::{SETTINGS_FILE, trust_written_settings};
use crate::project::{Project, STARTER_PLAN};
use crate::{agents, text};

/// How much of a folder with no git is looked at. It may be a whole home folder.
const MAX_FOLDER_ENTRIES: usize = 20_000;

/// What `init` did, and what the user has yet to do.
pub struct Initialized {
    pub lines: Vec<String>,
    pub warnings: Vec<String>,
    /// Whether `check --run` has something to run, in settings that were just written.
    pub can_be_tried: bool,
    /// Whether there may be a `setup` or a check. That is not known of a file that was there.
    pub has_commands: bool,
    pub needs_commit: bool,
    pub needs_agent: bool,
}

/// Writes the files that are missing. One that exists is left alone. Outside a repository, it first calls
/// `may_do_without_git`.
pub async fn init(
    project: &Project,
    may_do_without_git: impl FnOnce() -> Result<bool>,
) -> Result<Initialized> {
    let root = &project.root;
    if root.ancestors().any(|folder| folder.join(".git").exists()) {
        // Git is missing or refuses the repository, which is no reason to work without it.
        project.require_repo()?;
    }
    if project.repo.is_err() {
        ensure!(
            home_dir().and_then(|home| home.canonicalize().ok()).as_ref() != Some(root),
            "this is your home folder, so nothing was written\n\
             hint: run `orchestrate init` in the folder of a project"
        );
        ensure!(
            may_do_without_git()?,
            "nothing was written\nhint: run `git init`, commit, and run `orchestrate init` again"
        );
    }
    let (tree, needs_commit) = read_tree(project).await?;
    let subfolder = project.subfolder().unwrap_or_default();
    let toolchains = detect(&tree, subfolder);
    let mut settings = match project.repo {
        Ok(_) => StarterSettings::for_worktrees(&toolchains),
        Err(_) => StarterSettings::for_shared_folder(&toolchains, root.join(".venv").exists()),
    };
    settings.has_submodules = tree.committed.contains(".gitmodules");
    ensure!(
        !settings.has_placeholders(),
        "the name of a folder has {{{{…}}}} in it, which would be read as a template\n\
         hint: run `orchestrate init` in the folder of the package that you mean"
    );

    let is_new = root.join(SETTINGS_FILE).symlink_metadata().is_err();
    // An agents file in the project would hide the user's own.
    let users_agents = agents::user_agents_file().filter(|_| !root.join("agents.toml").exists());
    let installed: Vec<_> = agents::load_agents(None)?.in_use().map(|it| it.name.clone()).collect();
    let to_root = "../".repeat(Path::new(subfolder).iter().count());
    if is_new {
        trust_written_settings(root, &settings.to_toml())?;
    }
    let mut files = vec![(format!("{to_root}{SETTINGS_FILE}"), settings.to_toml())];
    if users_agents.is_none() {
        files.push((format!("{to_root}agents.toml"), starter_agents(&installed, &toolchains)));
    }
    files.push(("plan.toml".into(), STARTER_PLAN.into()));

    let mut lines = if is_new { describe(&toolchains, &settings) } else { Vec::new() };
    lines.extend(write_missing(&root.join(subfolder), &files)?);
    lines.extend(
        users_agents.map(|file| format!("Your agents are those of {}.", with_tilde(&file))),
    );
    let mut warnings =
        if is_new { warnings(project, &tree, &toolchains, &settings) } else { Vec::new() };
    if !is_new && let Some(dir) = project.checked_folder_apart_from(subfolder) {
        warnings.push(format!(
            "the checks of your {SETTINGS_FILE} cover only `{dir}`\n\
             hint: for work elsewhere, give `run -p` a check with --verify. To test the whole project, \
             delete the file and run `orchestrate init` at the root"
        ));
    }
    let agents = project.load_agents(None).ok();
    let has_commands = !settings.setup.is_empty() || !settings.verify.is_empty();
    Ok(Initialized {
        lines,
        warnings,
        can_be_tried: is_new && has_commands && !needs_commit && project.repo.is_ok(),
        has_commands: has_commands || !is_new,
        needs_commit,
        needs_agent: agents.is_some_and(|it| it.in_use().next().is_none()),
    })
}

/// The project's files, and whether it is a repository with no commit yet.
async fn read_tree(project: &Project) -> Result<(ProjectTree, bool)> {
    let (paths, committed) = match &project.repo {
        Ok(repo) => {
            let committed = match repo.resolve("HEAD").await? {
                Some(head) => Some(BTreeSet::from_iter(repo.files_in(&head).await?)),
                None => None,
            };
            (repo.checkout_files(".").await?, committed)
        }
        Err(_) => (files_without_git(&project.root), None),
    };
    let needs_commit = project.repo.is_ok() && committed.is_none();
    let paths = BTreeSet::from_iter(paths.into_iter().filter(|it| !is_installed(it)));
    let root = project.root.clone();
    let read = move |path: &str| read_text(&Some(root.join(path)).filter(|it| it.is_file())?).ok();
    let committed = committed.unwrap_or_else(|| paths.clone());
    Ok((ProjectTree { paths, committed, read: Box::new(read) }, needs_commit))
}

/// Dependencies that nothing ignores have manifests and tests of their own.
fn is_installed(path: &str) -> bool {
    path.split('/').any(|part| ["node_modules", "site-packages"].contains(&part))
}

/// The files nearest to `root`, without the hidden ones.
fn files_without_git(root: &Path) -> Vec<String> {
    let mut entries = Vec::from_iter(list_folder(root));
    let (mut files, mut next) = (Vec::new(), 0);
    while let Some(entry) = entries.get(next).filter(|_| next < MAX_FOLDER_ENTRIES).cloned() {
        next += 1;
        let path = entry.strip_prefix(root).unwrap_or(&entry).to_string_lossy().into_owned();
        if !entry.is_dir() {
            files.push(path);
        } else if !entry.is_symlink() && !path.starts_with('.') && !is_installed(&path) {
            entries
                .extend(list_folder(&entry).take(MAX_FOLDER_ENTRIES.saturating_sub(entries.len())));
        }
    }
    files
}

fn describe(toolchains: &[Toolchain], settings: &StarterSettings) -> Vec<String> {
    if toolchains.is_empty() {
        return Vec::new();
    }
    let name = |toolchain: &Toolchain| match toolchain.dir.as_str() {
        "" => toolchain.name.to_owned(),
        dir => format!("{} (in {dir})", toolchain.name),
    };
    let mut lines =
        vec![format!("This project uses {}.", text::format_list(toolchains.iter().map(name), 10))];
    lines.extend(settings.setup.iter().map(|command| format!("  setup:   {command}")));
    lines.extend(settings.verify.iter().map(|command| format!("  verify:  {command}")));
    lines
}

fn warnings(
    project: &Project,
    tree: &ProjectTree,
    toolchains: &[Toolchain],
    settings: &StarterSettings,
) -> Vec<String> {
    let mut warnings = Vec::new();
    if project.repo.is_err() {
        warnings.push(format!(
            "this folder is no git repository, so tasks will change your files in place, with no way back\n\
             hint: to get a branch instead, delete {SETTINGS_FILE}, run `git init`, commit, and run `orchestrate init` again"
        ));
    }
    if settings.verify.is_empty() {
        warnings.push(format!(
            "no test command was found, so nothing will check the work\nhint: set `verify` in {SETTINGS_FILE}"
        ));
    }
    let programs = BTreeSet::from_iter(toolchains.iter().filter_map(|it| it.program));
    for program in programs.into_iter().filter(|program| which::which(program).is_err()) {
        warnings.push(format!(
            "`{program}` is not on your PATH\nhint: install it, or change the commands in {SETTINGS_FILE}"
        ));
    }
    let is_manifest = |path: &&String| {
        let path = Path::new(path);
        toolchains.iter().any(|it| {
            path.parent() == Some(it.dir.as_ref())
                && it.inputs.iter().any(|name| path.ends_with(name))
        })
    };
    let uncommitted =
        text::format_list(tree.paths.difference(&tree.committed).filter(is_manifest), 5);
    if !uncommitted.is_empty() {
        warnings.push(format!(
            "a worktree will lack what is not committed: {uncommitted}\nhint: commit what the commands above need"
        ));
    }
    warnings
}

/// Writes each of `files` that is not in `folder` yet, and says what became of each. Fails if all of them are there.
fn write_missing(folder: &Path, files: &[(String, String)]) -> Result<Vec<String>> {
    let (mut written, mut kept) = (Vec::new(), Vec::new());
    for (name, contents) in files {
        match write_new(&folder.join(name), contents) {
            Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => kept.push(name),
            outcome => {
                outcome.with_context(|| format!("cannot write {name}")).invalid_input()?;
                written.push(name);
            }
        }
    }
    let [written, kept] = [written, kept].map(|names| text::format_list(names, files.len()));
    ensure!(
        !written.is_empty(),
        "{kept} exist already, and were left as they are\n\
         hint: try them with `orchestrate check --run`, or delete the one that should be written again"
    );
    let kept = (!kept.is_empty()).then(|| format!("Kept your {kept}."));
    Ok([format!("Wrote {written}.")].into_iter().chain(kept).collect())
}

/// Writes a new file, and fails if the file exists.
pub fn write_new(path: &Path, contents: &str) -> std::io::Result<()> {
    fs::File::create_new(path)?.write_all(contents.as_bytes())
}
