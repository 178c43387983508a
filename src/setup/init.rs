//! `init`: writes a first plan and agents file, with the test and setup commands that the project's files suggest.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::ipc::InputContext;
use crate::project::{Project, toml_string};
use crate::{agents, text};

/// The file that marks a kind of project, its test command, and the commands that its work needs.
const TOOLCHAINS: [(&str, &str, &[&str]); 10] = [
    (
        "Cargo.toml",
        "cargo test",
        &["cargo build *", "cargo check *", "cargo test *", "cargo clippy *", "cargo fmt *"],
    ),
    ("go.mod", "go test ./...", &["go build *", "go test *", "go vet *", "gofmt *"]),
    ("pnpm-lock.yaml", "pnpm test", &["pnpm test *", "pnpm run *"]),
    ("yarn.lock", "yarn test", &["yarn test *", "yarn run *"]),
    ("package.json", "npm test", &["npm test *", "npm run *"]),
    ("uv.lock", "uv run pytest", &["uv run *"]),
    ("pyproject.toml", "python3 -m pytest", &["python3 -m pytest *", "pytest *", "ruff *"]),
    ("pytest.ini", "python3 -m pytest", &["python3 -m pytest *", "pytest *"]),
    ("pom.xml", "mvn -q test", &["mvn *"]),
    ("Makefile", "make test", &["make *"]),
];

/// A new worktree has no dependencies until one of these has run.
const SETUP_COMMANDS: [(&str, &str); 4] = [
    ("pnpm-lock.yaml", "pnpm install --frozen-lockfile"),
    ("yarn.lock", "yarn install --frozen-lockfile"),
    ("package-lock.json", "npm ci"),
    ("node_modules", "npm install --no-package-lock"),
];

const NO_TESTS: &str =
    "No test command was found; set `verify` in plan.toml, or nothing will check the work.";

const SHARED_WORKSPACE: &str = r#"[workspace]
mode = "shared" # this folder is no git repository, so tasks work in place

"#;

const NO_AGENT: &str = "# No agent is installed yet. Try: orchestrate agents install claude
# [agents.claude]

";

/// Writes a starter plan and agents file, and returns lines that say what it did. A file that exists is left alone.
pub fn init(project: &Project) -> Result<Vec<String>> {
    let files = [("plan.toml", starter_plan(project)), ("agents.toml", starter_agents(project)?)];
    ensure!(
        files.iter().any(|(name, _)| !working_folder(project,).join(name).exists()),
        "plan.toml and agents.toml exist already, and were left as they are"
    );
    let mut lines = vec![match detect_toolchain(project) {
        Some((_, test, _)) => format!("The project's tests seem to run with `{test}`."),
        None => NO_TESTS.into(),
    }];
    for (name, contents) in files {
        lines.push(match write_new(&working_folder(project).join(name), &contents) {
            Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => {
                format!("Kept your {name}.")
            }
            written => written
                .map(|()| format!("Wrote {name}."))
                .with_context(|| format!("cannot write {name}"))
                .invalid_input()?,
        });
    }
    Ok(lines)
}

/// The folder in which `init` was typed.
fn working_folder(project: &Project) -> PathBuf {
    project.root.join(project.subfolder().unwrap_or_default())
}

/// The plan's `setup` command. It runs at the project's root, where a monorepo keeps the one lockfile of all its
/// packages, unless the working folder has a lockfile of its own.
fn setup_command(project: &Project) -> Option<String> {
    let command_in = |folder: PathBuf| {
        SETUP_COMMANDS
            .into_iter()
            .find(|(lockfile, _)| folder.join(lockfile).exists())
            .map(|it| it.1)
    };
    match project.subfolder().zip(command_in(working_folder(project))) {
        Some((dir, command)) => {
            Some(format!("cd {} && {command}", text::shell_quote(&format!("./{dir}"))))
        }
        None => command_in(project.root.clone()).map(str::to_owned),
    }
}

fn detect_toolchain(
    project: &Project,
) -> Option<(&'static str, &'static str, &'static [&'static str])> {
    let has_tests =
        |marker: &str| match (marker, fs::read_to_string(working_folder(project).join(marker))) {
            (_, Err(_)) => false,
            ("Makefile", Ok(makefile)) => makefile.lines().any(|line| line.starts_with("test:")),
            ("package.json", Ok(package)) => {
                package.contains("\"test\"") && !package.contains("no test specified")
            }
            _ => true,
        };
    TOOLCHAINS.into_iter().find(|(marker, ..)| has_tests(marker))
}

fn starter_plan(project: &Project) -> String {
    let verify = detect_toolchain(project)
        .map_or("# verify = \"make test\"".into(), |(_, test, _)| {
            format!("verify = {}", toml_string(test))
        });
    let guide = ["AGENTS.md", "CLAUDE.md", "README.md"]
        .into_iter()
        .find(|guide| project.root.join(guide).is_file());
    let read_first =
        guide.map(|guide| format!("# read_first = {}\n", toml_string(guide))).unwrap_or_default();
    let dir =
        project.subfolder().map(|dir| format!("dir = {}\n", toml_string(dir))).unwrap_or_default();
    let workspace = match setup_command(project) {
        _ if project.repo.is_err() => SHARED_WORKSPACE.into(),
        Some(command) => format!("[workspace]\nsetup = {}\n\n", toml_string(&command)),
        None => String::new(),
    };
    let name = project.root.file_name().map_or("project".into(), |name| name.to_string_lossy());
    let name = toml_string(&name);
    format!(
        r#"name = {name}

[defaults]
{dir}{verify}
{read_first}protect = [".github/**"]

{workspace}[tasks.first]
prompt = "Find one thing that the README gets wrong or leaves out, and fix it."

# [tasks.second]
# needs = "first"
# prompt = "…"
# writes = "src/**"
"#
    )
}

fn starter_agents(project: &Project) -> Result<String> {
    let installed = agents::load_agents(None)?;
    let mut agents: String =
        installed.in_use().map(|agent| format!("[agents.{}]\n\n", agent.name)).collect();
    if agents.is_empty() {
        agents = NO_AGENT.into();
    }
    let commands = detect_toolchain(project)
        .map_or(&[][..], |(.., commands)| commands)
        .iter()
        .chain(&["git status *", "git diff *", "git log *", "ls *"]);
    let allow: String = commands
        .map(|command| format!("  {},\n", toml_string(&format!("execute:{command}"))))
        .collect();
    Ok(format!(
        "# The first agent here does the tasks that name none.\n{agents}\
         [permissions]\nallow = [\n{allow}]\ndeny = [\"execute:git push*\", \"read:**/.env\"]\n"
    ))
}

/// Writes a new file, and fails if the file exists.
pub fn write_new(path: &Path, contents: &str) -> std::io::Result<()> {
    fs::File::create_new(path)?.write_all(contents.as_bytes())
}
