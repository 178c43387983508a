//! Finds the checkouts' packages in Python environments, without starting Python. `all_checkouts` calls it.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::{env, fs};

use super::checkout::{UserCheckout, locate};
use super::dependency_folders::is_python_environment;
use super::paths::file_name;
use crate::config::home_dir;
use crate::folders::list_folder;

const MAX_FILE_BYTES: u64 = 1 << 20;

/// Code of a checkout that Python can import. Its paths are relative to the checkout.
#[derive(Clone, Debug, PartialEq)]
pub struct PythonInstall {
    /// The top of that checkout.
    pub checkout: PathBuf,
    /// The file in `site-packages` that records it.
    pub record: PathBuf,
    /// Where its modules are.
    pub source: PathBuf,
    /// The folder that offers the same modules if it is on `PYTHONPATH`. There is none for a
    /// package that is named unlike its folder.
    pub import_root: Option<PathBuf>,
}

/// The installations of Python that a command may reach without naming one.
pub fn users_prefixes() -> BTreeSet<PathBuf> {
    let active = ["VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONUSERBASE"].map(env::var_os);
    let mut prefixes: BTreeSet<_> = active.into_iter().flatten().map(PathBuf::from).collect();
    for folder in env::split_paths(&env::var_os("PATH").unwrap_or_default()) {
        let Some(prefix) = folder.parent() else { continue };
        if file_name(&folder) == "shims" {
            // pyenv, then asdf and mise.
            let versions = ["versions", "installs/python"].map(|it| list_folder(&prefix.join(it)));
            prefixes.extend(versions.into_iter().flatten());
        } else {
            prefixes.insert(prefix.into());
        }
    }
    if let Some(home) = home_dir() {
        prefixes.extend(list_folder(&home.join("Library/Python")).chain([home.join(".local")]));
    }
    prefixes
}

pub fn installs(prefixes: BTreeSet<PathBuf>, checkouts: &[UserCheckout]) -> Vec<PythonInstall> {
    let libraries = prefixes.iter().flat_map(|prefix| list_folder(&prefix.join("lib")));
    libraries
        .filter(|library| {
            file_name(library).starts_with("python") || file_name(library).starts_with("pypy")
        })
        .flat_map(|library| ["site-packages", "dist-packages"].map(|it| library.join(it)))
        .flat_map(|site| installs_in(&site, checkouts))
        .collect()
}

fn installs_in(site: &Path, checkouts: &[UserCheckout]) -> Vec<PythonInstall> {
    // A dependency that was installed from a URL has its sources in the environment itself.
    let in_project = |path: &Path| {
        let (checkout, inside) = locate(checkouts, path)?;
        let is_dependency = (inside.ancestors().filter(|it| !it.as_os_str().is_empty()))
            .any(|folder| is_python_environment(&checkout.root().join(folder)));
        (!is_dependency).then(|| (checkout.root(), inside))
    };
    let (mut found, mut projects) = (Vec::new(), Vec::new());
    for record in list_folder(site) {
        let mut add = |root: &Path, source, import_root| {
            found.push(PythonInstall {
                checkout: root.into(),
                record: record.clone(),
                source,
                import_root,
            })
        };
        if file_name(&record).ends_with(".pth") {
            for (root, folder) in
                read(&record).lines().filter_map(|it| in_project(it.trim_end().as_ref()))
            {
                // That is a tree of links in `build`, which the worktree lacks.
                if !file_name(&folder).starts_with("__editable__") {
                    add(root, folder.clone(), Some(folder));
                }
            }
        } else if file_name(&record).starts_with("__editable__") {
            for (module, path) in finder_mapping(&read(&record)) {
                if let Some((root, source)) = in_project(path.as_ref()) {
                    add(root, source.clone(), import_root(module, &source));
                }
            }
        } else if file_name(&record).ends_with(".dist-info") {
            let project = project_folder(&read(&record.join("direct_url.json")));
            projects.extend(project.and_then(|it| in_project(&it)).map(|it| (record, it)));
        }
    }
    // The remaining projects were copied in by `pip install .`, or have an import hook of an unknown kind.
    projects.retain(|(_, (root, project))| {
        !found.iter().any(|it| it.checkout == *root && it.source.starts_with(project))
    });
    found.extend(projects.into_iter().map(|(record, (root, project))| {
        let sources = project.join("src");
        let has_sources = root.join(&sources).is_dir();
        let source = if has_sources { sources } else { project };
        PythonInstall { checkout: root.into(), record, import_root: Some(source.clone()), source }
    }));
    found
}

impl PythonInstall {
    /// The top-level modules that `pip install .` copied into `site-packages`. A namespace package
    /// is not among them, since other distributions may share it.
    pub fn copied_modules(&self) -> Vec<String> {
        let origin = read(&self.record.join("direct_url.json"));
        let origin = serde_json::from_str::<serde_json::Value>(&origin);
        if !origin.is_ok_and(|origin| origin["dir_info"]["editable"] != true) {
            return Vec::new();
        }
        read(&self.record.join("RECORD"))
            .lines()
            .filter_map(top_level_module)
            .map(Into::into)
            .collect()
    }
}

/// The top-level module that a line of a `RECORD` file defines.
fn top_level_module(line: &str) -> Option<&str> {
    let file = line.split(',').next()?;
    let module = (file.strip_suffix("/__init__.py").or(file.strip_suffix(".py")))
        .or_else(|| file.strip_suffix(".so")?.split('.').next())?;
    let is_name = !module.is_empty() && module.chars().all(|it| it.is_alphanumeric() || it == '_');
    is_name.then_some(module)
}

/// Each module and its path, from the line `MAPPING = {'a': '/path/a'}` that setuptools writes.
fn finder_mapping(finder: &str) -> Vec<(&str, &str)> {
    let mut rest = finder.lines().find(|line| line.starts_with("MAPPING")).unwrap_or_default();
    let mut strings = Vec::new();
    while let Some(start) = rest.find(['\'', '"'])
        && let Some((string, after)) = rest[start + 1..].split_once(&rest[start..=start])
    {
        strings.push(string);
        rest = after;
    }
    strings.chunks_exact(2).map(|pair| (pair[0], pair[1])).collect()
}

fn import_root(module: &str, source: &Path) -> Option<PathBuf> {
    let depth = module.split('.').count();
    source
        .ends_with(module.replace('.', "/"))
        .then(|| source.ancestors().nth(depth))?
        .map(Into::into)
}

/// The folder that a distribution was installed from, as PEP 610 records it.
fn project_folder(direct_url: &str) -> Option<PathBuf> {
    let record: serde_json::Value = serde_json::from_str(direct_url).ok()?;
    record.get("dir_info")?;
    let path = record["url"].as_str()?.strip_prefix("file://")?;
    Some(percent_encoding::percent_decode_str(path).decode_utf8().ok()?.as_ref().into())
}

fn read(file: &Path) -> String {
    let mut text = String::new();
    let _ = fs::File::open(file).and_then(|it| it.take(MAX_FILE_BYTES).read_to_string(&mut text));
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_finder_gives_its_modules_and_their_import_roots() {
        let finder = "import sys\nMAPPING: dict[str, str] = {'a': '/p/a', 'n.b': \"/it's/n/b\"}\n";
        assert_eq!(finder_mapping(finder), [("a", "/p/a"), ("n.b", "/it's/n/b")]);
        assert_eq!(import_root("a", Path::new("a")), Some("".into()));
        assert_eq!(import_root("n.b", Path::new("src/n/b")), Some("src".into()));
        assert_eq!(import_root("a", Path::new("lib")), None);
    }

    #[test]
    fn only_an_install_from_a_folder_has_a_project() {
        let folder = r#"{"dir_info": {}, "url": "file:///my%20app"}"#;
        assert_eq!(project_folder(folder), Some("/my app".into()));
        assert_eq!(project_folder(r#"{"archive_info": {}, "url": "file:///a.whl"}"#), None);
    }
}
