//! Detects Go modules and workspaces.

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
    Some(Toolchain {
        name: "go",
        program: Some("go"),
        setup_dir: folder.path.clone(),
        setup: Vec::from_iter((!is_vendored).then(|| "go mod download".into())),
        dir: folder.path.clone(),
        verify: vec![format!("go test {}", Vec::from_iter(patterns).join(" "))],
        is_locked: true,
        inputs: &["go.mod", "go.sum"],
        test_report: None,
        agent_commands: &["go build *", "go test *", "go vet *", "gofmt *"],
    })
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
