//! Detects Go modules and workspaces.

use std::collections::BTreeSet;

use super::SIDE_FOLDERS;
use super::toolchain::Toolchain;
use super::tree::Folder;
use crate::config::stays_in_project;
use crate::text;

pub(super) fn detect(folder: &Folder) -> Option<Toolchain> {
    // `./...` stops at the edge of a module, so each module of a workspace is named.
    let mut modules = workspace_modules(&folder.text("go.work"));
    if modules.is_empty() {
        modules.push(folder.has("go.mod").then(|| ".".into())?);
    }
    let patterns = modules.iter().map(|module| text::shell_quote(&format!("{module}/...")));
    let is_vendored = folder.has_committed("vendor/modules.txt");
    let is_tested = modules.iter().any(|module| has_tests(&module_folder(folder, module)));
    // Go refuses to work in a module that the `go.work` above it does not list.
    let workspace = folder.and_above().find(|it| it.has("go.work"));
    let is_left_out = workspace.is_some_and(|it| it.path != folder.path && !uses(&it, folder));
    let go = if is_left_out { "GOWORK=off go" } else { "go" };
    Some(Toolchain {
        name: "go",
        program: Some("go"),
        setup_dir: folder.path.clone(),
        setup: Vec::from_iter((!is_vendored).then(|| format!("{go} mod download"))),
        dir: folder.path.clone(),
        verify: Vec::from_iter(
            is_tested.then(|| format!("{go} test {}", Vec::from_iter(patterns).join(" "))),
        ),
        is_locked: true,
        inputs: &["go.mod", "go.sum"],
        test_report: None,
        agent_commands: &["go build *", "go test *", "go vet *", "gofmt *"],
    })
}

/// The modules and workspaces with tests below `top`, except those that a workspace at or below `top` tests.
pub(super) fn detect_below(top: &Folder) -> Vec<Toolchain> {
    let is_aside = |part: &str| is_skipped_by_go(part) || SIDE_FOLDERS.contains(&part);
    let paths =
        top.files().filter_map(|it| it.strip_suffix("/go.mod").or(it.strip_suffix("/go.work")));
    let paths = BTreeSet::from_iter(paths.filter(|path| !path.split('/').any(is_aside)));
    let is_in_workspace = |module: &Folder| {
        let mut above = module.and_above().skip(1).take_while(|it| it.path.len() >= top.path.len());
        above.any(|workspace| uses(&workspace, module))
    };
    let folders = paths.into_iter().map(|path| top.subfolder(path));
    let found = folders.filter(|it| !is_in_workspace(it)).filter_map(|it| detect(&it));
    found.filter(|it| !it.verify.is_empty()).collect()
}

/// Whether `go test ./...` finds a test file in `module`. It enters no other module.
fn has_tests(module: &Folder) -> bool {
    let is_reached = |path: &str| {
        let mut folders = path.match_indices('/').map(|(end, _)| &path[..end]);
        !path.split('/').any(is_skipped_by_go)
            && !folders.any(|folder| module.has(&format!("{folder}/go.mod")))
    };
    module.files().any(|path| path.ends_with("_test.go") && is_reached(path))
}

fn is_skipped_by_go(name: &str) -> bool {
    name.starts_with(['.', '_']) || ["testdata", "vendor"].contains(&name)
}

/// Whether the `go.work` in `workspace` lists `module`.
fn uses(workspace: &Folder, module: &Folder) -> bool {
    let modules = workspace_modules(&workspace.text("go.work"));
    modules.iter().any(|it| module_folder(workspace, it).path == module.path)
}

fn module_folder<'a>(workspace: &Folder<'a>, module: &str) -> Folder<'a> {
    module.strip_prefix("./").map_or_else(|| workspace.clone(), |path| workspace.subfolder(path))
}

/// The folders of a `go.work`'s `use` directives, each as `.` or `./PATH`.
fn workspace_modules(go_work: &str) -> Vec<String> {
    let (mut modules, mut is_in_block) = (Vec::new(), false);
    for line in go_work.lines().map(|line| line.split("//").next().unwrap_or_default().trim()) {
        let module = match line.strip_prefix("use").map(str::trim) {
            _ if is_in_block => line,
            Some(module) => module,
            None => continue,
        };
        match module.trim_matches(['"', '`']).trim_start_matches("./").trim_end_matches('/') {
            "(" => is_in_block = true,
            ")" => is_in_block = false,
            _ if module.is_empty() => {}
            "." | "" => modules.push(".".into()),
            path => modules.extend(stays_in_project(path).then(|| format!("./{path}"))),
        }
    }
    modules
}
