//! Finds the files around a task list: the specs that its agents should read, and what names its plan.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::list_format::ListFormat;
use super::task_list::TaskList;
use crate::config::read_text;
use crate::project::Project;
use crate::text;

/// What Spec Kit and then Kiro write beside `tasks.md`, in the order in which it is best read.
const BESIDE_MARKDOWN: [&str; 9] = [
    "spec.md",
    "plan.md",
    "research.md",
    "data-model.md",
    "contracts",
    "quickstart.md",
    "requirements.md",
    "bugfix.md",
    "design.md",
];

/// Files of the project, by their paths from its root.
#[derive(Default)]
pub struct Specs {
    /// The list itself, unless it is outside the project.
    pub list: Option<String>,
    /// What every task reads first.
    pub shared: Vec<String>,
    /// Those of `shared` that a worktree would lack.
    pub uncommitted: Vec<String>,
    /// The specs that no plan can name, such as those outside the project.
    unusable: Vec<PathBuf>,
}

impl Specs {
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let uncommitted = (!self.uncommitted.is_empty()).then(|| {
            let paths = text::format_list(&self.uncommitted, 10);
            format!("not committed, so the plan copies them into each worktree: {paths}")
        });
        let unusable = (!self.unusable.is_empty()).then(|| {
            let paths = text::format_list(self.unusable.iter().map(|path| path.display()), 10);
            format!("no path in this project leads to these specs, so no task reads them: {paths}")
        });
        uncommitted.into_iter().chain(unusable)
    }
}

/// Finds the specs of the list in `file`. Of those that single tasks name, it keeps the committed ones.
pub async fn find(
    project: &Project,
    file: &Path,
    format: ListFormat,
    list: &mut TaskList,
) -> Result<Specs> {
    let folder = file.parent().unwrap_or(file);
    let found = match format {
        ListFormat::Markdown => BESIDE_MARKDOWN.map(|name| folder.join(name)).into(),
        ListFormat::TaskMaster => requirement_documents(folder, list.tag.as_deref()),
        ListFormat::Beads => Vec::new(),
    };
    let mut specs = Specs { list: path_in_project(project, file), ..Specs::default() };
    for path in found.into_iter().filter(|path| path.exists() && path != file) {
        match path_in_project(project, &path) {
            Some(path) => specs.shared.push(path),
            None => specs.unusable.push(path),
        }
    }
    let mut all = BTreeSet::from_iter(specs.shared.clone());
    for task in &mut list.tasks {
        let files =
            task.specs.iter().filter_map(|spec| project.root.join(spec).canonicalize().ok());
        let files = files.filter(|file| file.is_file());
        let paths: BTreeSet<_> = files.filter_map(|it| path_in_project(project, &it)).collect();
        task.specs = paths.into_iter().collect();
        all.extend(task.specs.clone());
    }
    if let Ok(repo) = &project.repo
        && let Some(head) = repo.resolve("HEAD").await?
    {
        for paths in Vec::from_iter(all).chunks(500) {
            specs.uncommitted.extend(repo.paths_missing_from(&head, paths).await?);
        }
    }
    // An issue's text must not bring a file that git ignores, such as `.env`, into the worktrees.
    let (shared, of_tasks): (Vec<_>, Vec<_>) =
        specs.uncommitted.into_iter().partition(|path| specs.shared.contains(path));
    specs.uncommitted = shared;
    let of_tasks = BTreeSet::from_iter(of_tasks);
    list.tasks.iter_mut().for_each(|task| task.specs.retain(|path| !of_tasks.contains(path)));
    Ok(specs)
}

/// The documents that Task Master's tasks were made from: those named after the tag, or else `prd.txt` or `prd.md`.
fn requirement_documents(tasks_folder: &Path, tag: Option<&str>) -> Vec<PathBuf> {
    let top = tasks_folder.parent().unwrap_or(tasks_folder);
    let folders = [top.join("docs"), top.join("scripts"), tasks_folder.into()];
    let entries = folders.iter().flat_map(fs::read_dir).flatten().flatten();
    let is_text = |path: &PathBuf| path.extension().is_some_and(|it| it == "md" || it == "txt");
    let documents: BTreeSet<_> = entries.map(|entry| entry.path()).filter(is_text).collect();
    let named = |stems: &[String]| {
        let is_named = |path: &&PathBuf| {
            stems
                .iter()
                .any(|stem| path.file_stem().is_some_and(|it| it.eq_ignore_ascii_case(stem)))
        };
        Some(documents.iter().filter(is_named).cloned().collect())
            .filter(|it: &Vec<_>| !it.is_empty())
    };
    let of_tag =
        tag.and_then(|tag| named(&[tag.into(), format!("{tag}-prd"), format!("prd-{tag}")]));
    of_tag.or_else(|| named(&["prd".into()])).unwrap_or_default()
}

/// `None` for a path that a plan cannot hold.
fn path_in_project(project: &Project, path: &Path) -> Option<String> {
    let path = path.strip_prefix(&project.root).ok()?.to_str()?;
    (!path.contains('\\') && !path.starts_with(['!', '~'])).then(|| path.into())
}

/// The absolute path of `file`, with no link among its folders, as the project's root has none.
pub fn with_real_folder(file: &Path) -> Result<PathBuf> {
    let real = || {
        let file = std::path::absolute(file)?;
        let folder = file.parent().unwrap_or(&file).canonicalize()?;
        anyhow::Ok(folder.join(file.file_name().unwrap_or_default()))
    };
    real().with_context(|| format!("cannot find the folder of {}", file.display()))
}

/// The tag that Task Master is switched to, which it keeps above the folder of `tasks.json`.
pub fn current_tag(file: &Path) -> Option<String> {
    #[derive(serde::Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct State {
        current_tag: String,
    }
    let state = read_text(&file.parent()?.with_file_name("state.json")).ok()?;
    Some(serde_json::from_str::<State>(&state).ok()?.current_tag)
}

/// The feature's folder or the tag, or else the project's folder.
pub fn plan_name(project: &Project, file: &Path, format: ListFormat, list: &TaskList) -> String {
    let folder = file.parent().filter(|_| format == ListFormat::Markdown).unwrap_or(&project.root);
    let folder = folder.file_name().unwrap_or_default().to_string_lossy();
    let name = text::one_line(list.tag.as_deref().unwrap_or(&folder), 100);
    if name.is_empty() { "tasks".into() } else { name }
}
