//! Detects uv, Poetry and pip. Each gets a `.venv` in the worktree, with the project and what its tests need.

use toml::Value;

use super::toolchain::Toolchain;
use super::tree::{Folder, value_at};
use crate::text::shell_quote;

const VENV_PYTHON: &str = ".venv/bin/python";
/// What projects call the dependencies of their tests, and those of all development.
const TEST_NAMES: [&str; 3] = ["test", "tests", "testing"];
const DEV_NAMES: [&str; 3] = ["dev", "develop", "development"];
const MANIFESTS: [&str; 5] =
    ["pyproject.toml", "setup.py", "setup.cfg", "requirements.txt", "pytest.ini"];
/// Pytest runs these only if they are named.
const LONE_TEST_FILES: [&str; 6] =
    ["tests.py", "test.py", "tests/tests.py", "tests/test.py", "test/tests.py", "test/test.py"];

#[derive(Clone, Copy, PartialEq)]
enum Installer {
    Uv,
    Poetry,
    Pip,
}

/// A list of dependencies that is installed only if it is asked for.
struct DependencyList {
    kind: ListKind,
    /// The name of the extra or the group, or the path of the file.
    name: String,
    is_for_tests: bool,
    has_pytest: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum ListKind {
    Extra,
    Group,
    /// A group that the installer takes unasked.
    DefaultGroup,
    RequirementsFile,
}

pub(super) fn detect(folder: &Folder) -> Option<Toolchain> {
    MANIFESTS.iter().any(|name| folder.has(name)).then(|| toolchain(folder))
}

/// For a project that declares nothing, and shows only by its tests that it is Python.
pub(super) fn detect_by_tests(folder: &Folder) -> Option<Toolchain> {
    let has_tests =
        |folder: &Folder| folder.files().any(|it| !it.contains('/') && is_found_by_pytest(it));
    let is_project = !TEST_NAMES.contains(&folder.name())
        && (has_tests(folder) || TEST_NAMES.iter().any(|name| has_tests(&folder.subfolder(name))));
    is_project.then(|| toolchain(folder))
}

fn toolchain(folder: &Folder) -> Toolchain {
    let has_member = |root: &Folder| uv_members(root).iter().any(|it| it.path == folder.path);
    let root = folder.and_above().skip(1).find(has_member).unwrap_or(folder.clone());
    let installer = Installer::of(&root);
    let lists = lists_for_tests(&root, installer);
    let declares_pytest =
        lists.iter().any(|list| list.has_pytest) || always_has_pytest(&root, installer);
    let runner = test_runner(folder, declares_pytest);

    // What the project does not declare to its installer.
    let from_tox = (lists.is_empty() && !declares_pytest).then(|| tox_dependencies(&root));
    let (mut more, tox_has_pytest) = from_tox.unwrap_or_default();
    let needs_pytest = runner.as_ref().is_some_and(|it| it.starts_with("-m pytest"));
    if needs_pytest && !declares_pytest && !tox_has_pytest {
        more.push("pytest".into());
    }
    let (name, program, lockfile, python) = match installer {
        Installer::Uv => ("uv", "uv", Some("uv.lock"), "uv run --no-sync python"),
        Installer::Poetry => ("poetry", "poetry", Some("poetry.lock"), VENV_PYTHON),
        Installer::Pip => ("pip", "python3", None, VENV_PYTHON),
    };
    let is_locked = lockfile.is_some_and(|name| root.has_committed(name));
    Toolchain {
        name,
        program: Some(program),
        setup_dir: root.path.clone(),
        setup: match installer {
            Installer::Uv => uv_setup(&root, is_locked, &lists, &more),
            Installer::Poetry => poetry_setup(&lists, &more),
            Installer::Pip => pip_setup(&root, &lists, &more),
        },
        dir: folder.path.clone(),
        verify: Vec::from_iter(runner.map(|runner| format!("{python} {runner}"))),
        is_locked,
        inputs: &[
            "pyproject.toml",
            "setup.py",
            "setup.cfg",
            "*requirements*",
            "uv.lock",
            "poetry.lock",
        ],
        test_report: None,
        agent_commands: match installer {
            Installer::Uv => &["uv run *"],
            _ => &[".venv/bin/python -m pytest *", ".venv/bin/pytest *", ".venv/bin/ruff *"],
        },
    }
}

impl Installer {
    fn of(root: &Folder) -> Self {
        let project = root.toml("pyproject.toml");
        let has = |path| value_at(&project, path).is_some();
        if !root.has("pyproject.toml") {
            Self::Pip
        } else if root.has_on_disk("uv.lock") {
            Self::Uv
        } else if root.has_on_disk("poetry.lock") || has("tool.poetry") {
            Self::Poetry
        } else if has("tool.uv.workspace") || (has("tool.uv") && has("project")) {
            Self::Uv
        } else {
            Self::Pip
        }
    }
}

fn uv_setup(
    root: &Folder,
    is_locked: bool,
    lists: &[DependencyList],
    more: &[String],
) -> Vec<String> {
    // `--locked` would fail for a user whose index is a mirror of the one in the lockfile.
    let mut sync = String::from(if is_locked { "uv sync --frozen" } else { "uv sync" });
    if !uv_members(root).is_empty() {
        sync += " --all-packages";
    }
    sync += &options(lists, ListKind::Extra, "--extra");
    sync += &options(lists, ListKind::Group, "--group");
    let install = format!("uv pip install --python .venv {}", more.join(" "));
    [sync].into_iter().chain((!more.is_empty()).then_some(install)).collect()
}

fn poetry_setup(lists: &[DependencyList], more: &[String]) -> Vec<String> {
    // Poetry would install into an environment that is active in the user's shell, or else into its cache.
    let poetry = format!(
        "env -u VIRTUAL_ENV -u CONDA_PREFIX POETRY_VIRTUALENVS_IN_PROJECT=true poetry install{}{}",
        options(lists, ListKind::Extra, "--extras"),
        options(lists, ListKind::Group, "--with")
    );
    let install = format!("{VENV_PYTHON} -m pip install {}", more.join(" "));
    [poetry].into_iter().chain((!more.is_empty()).then_some(install)).collect()
}

fn pip_setup(root: &Folder, lists: &[DependencyList], more: &[String]) -> Vec<String> {
    let project = root.toml("pyproject.toml");
    let mut arguments = String::new();
    if root.has("setup.py")
        || ["project", "build-system"].iter().any(|it| project.get(it).is_some())
    {
        arguments += &match names(lists, ListKind::Extra).join(",") {
            extras if extras.is_empty() => " -e .".into(),
            extras => format!(" -e {}", shell_quote(&format!(".[{extras}]"))),
        };
    }
    if root.has("requirements.txt") {
        arguments += " -r requirements.txt";
    }
    let groups = options(lists, ListKind::Group, "--group");
    arguments += &(options(lists, ListKind::RequirementsFile, "-r") + &groups);
    arguments.extend(more.iter().map(|requirement| format!(" {requirement}")));
    let install = format!("{VENV_PYTHON} -m pip install");
    let commands = [
        Some("python3 -m venv .venv".into()),
        // The pip that comes with Python may be too old to know `--group`.
        (!groups.is_empty()).then(|| format!("{install} 'pip>=25.1'")),
        (!arguments.is_empty()).then(|| format!("{install}{arguments}")),
    ];
    commands.into_iter().flatten().collect()
}

/// The distinct names of the lists of one kind.
fn names(lists: &[DependencyList], kind: ListKind) -> Vec<&str> {
    let names = lists.iter().filter(|list| list.kind == kind).map(|list| list.name.as_str());
    Vec::from_iter(std::collections::BTreeSet::from_iter(names))
}

fn options(lists: &[DependencyList], kind: ListKind, option: &str) -> String {
    names(lists, kind).iter().map(|name| format!(" {option} {name}")).collect()
}

fn is_found_by_pytest(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    (name.starts_with("test_") && name.ends_with(".py")) || name.ends_with("_test.py")
}

/// The arguments with which Python runs the tests, if there are any. Pytest runs those of `unittest` too.
fn test_runner(folder: &Folder, declares_pytest: bool) -> Option<String> {
    let has_settings = folder.has("pytest.ini")
        || value_at(&folder.toml("pyproject.toml"), "tool.pytest").is_some()
        || ["setup.cfg", "tox.ini"].iter().any(|name| folder.text(name).contains("pytest]"));
    if folder.has("manage.py") && !declares_pytest && !has_settings {
        Some("manage.py test".into())
    } else if folder.files().any(is_found_by_pytest) {
        Some("-m pytest".into())
    } else if let Some(file) = LONE_TEST_FILES.into_iter().find(|name| folder.has(name)) {
        Some(format!("-m pytest {file}"))
    } else {
        has_settings.then(|| "-m pytest".into())
    }
}

/// The lists that are named for tests. Those for all development are often large, so they are taken only if the
/// others lack something.
fn lists_for_tests(root: &Folder, installer: Installer) -> Vec<DependencyList> {
    let packages = [root.clone()].into_iter().chain(uv_members(root));
    let all = packages.flat_map(|package| dependency_lists(&package, installer));
    let (mut chosen, for_development): (Vec<_>, Vec<_>) = all.partition(|list| list.is_for_tests);
    let (has_none, has_pytest) = (chosen.is_empty(), chosen.iter().any(|list| list.has_pytest));
    chosen.extend(
        for_development.into_iter().filter(|it| has_none || (it.has_pytest && !has_pytest)),
    );
    chosen
}

fn dependency_lists(folder: &Folder, installer: Installer) -> Vec<DependencyList> {
    let project = folder.toml("pyproject.toml");
    let at = |path: &str| value_at(&project, path);
    let mut lists = Vec::new();
    for name in TEST_NAMES.into_iter().chain(DEV_NAMES) {
        let is_for_tests = TEST_NAMES.contains(&name);
        let mut add = |kind, name: &str, text: Option<String>| {
            let has_pytest = text.map(|text| names_pytest(&text));
            lists.extend(has_pytest.map(|has_pytest| DependencyList {
                kind,
                name: name.into(),
                is_for_tests,
                has_pytest,
            }));
        };
        let entry = |table: &str| at(table).and_then(|table| table.get(name)).map(Value::to_string);
        add(ListKind::Extra, name, entry("project.optional-dependencies"));
        let is_uv_default = name == "dev" && at("tool.uv.default-groups").is_none();
        let poetry_group = at(&format!("tool.poetry.group.{name}"));
        let is_optional = poetry_group.and_then(|it| it.get("optional")?.as_bool()) == Some(true);
        let group_kind = match installer {
            Installer::Uv if is_uv_default => ListKind::DefaultGroup,
            Installer::Poetry if !is_optional => ListKind::DefaultGroup,
            _ => ListKind::Group,
        };
        add(group_kind, name, entry("dependency-groups"));
        match installer {
            Installer::Uv if name == "dev" => {
                add(group_kind, name, at("tool.uv.dev-dependencies").map(Value::to_string));
            }
            Installer::Uv => {}
            Installer::Poetry => {
                add(ListKind::Extra, name, entry("tool.poetry.extras"));
                add(group_kind, name, poetry_group.map(Value::to_string));
            }
            Installer::Pip => {
                add(ListKind::Extra, name, setuptools_extra(folder, name));
                for file in requirements_files(name).into_iter().filter(|file| folder.has(file)) {
                    add(ListKind::RequirementsFile, &file, Some(folder.text(&file)));
                }
            }
        }
    }
    lists
}

fn requirements_files(name: &str) -> [String; 8] {
    [
        format!("requirements.{name}.txt"),
        format!("{name}.requirements.txt"),
        format!("requirements-{name}.txt"),
        format!("requirements_{name}.txt"),
        format!("{name}-requirements.txt"),
        format!("{name}_requirements.txt"),
        format!("requirements/{name}.txt"),
        format!("{name}/requirements.txt"),
    ]
}

/// Finds an extra in `setup.cfg` or `setup.py`. Its text is empty, since that of `setup.py` is known only by running
/// it. Pip merely warns of an extra that does not exist.
fn setuptools_extra(folder: &Folder, name: &str) -> Option<String> {
    let (settings, script) = (folder.text("setup.cfg"), folder.text("setup.py"));
    let is_key = |quote| script.contains(&format!("{quote}{name}{quote}:"));
    let is_in_script = script.contains("extras_require") && (is_key('"') || is_key('\''));
    (is_in_script || ini_value(&settings, "options.extras_require", name).is_some())
        .then(String::new)
}

/// Whether pytest is among the dependencies that are always installed.
fn always_has_pytest(root: &Folder, installer: Installer) -> bool {
    let project = root.toml("pyproject.toml");
    let lists =
        ["project.dependencies", "tool.poetry.dependencies", "tool.poetry.dev-dependencies"];
    lists.iter().filter_map(|path| value_at(&project, path)).any(|it| names_pytest(&it.to_string()))
        || (installer == Installer::Pip && names_pytest(&root.text("requirements.txt")))
}

/// A plugin such as `pytest-cov` counts, since it depends on pytest.
fn names_pytest(dependencies: &str) -> bool {
    let lines = dependencies.lines().map(|line| line.split('#').next().unwrap_or_default());
    let mut words =
        lines.flat_map(|line| line.split(|it: char| !it.is_alphanumeric() && it != '-'));
    words.any(|word| word == "pytest" || word.starts_with("pytest-"))
}

/// The `deps` of tox's test environment as words for the shell, and whether they bring pytest. Those that depend on
/// the environment are left out.
fn tox_dependencies(root: &Folder) -> (Vec<String>, bool) {
    let settings = root.text("tox.ini");
    let (mut words, mut has_pytest) = (Vec::new(), false);
    for line in ini_value(&settings, "testenv", "deps").unwrap_or_default() {
        if let Some(file) = line.strip_prefix("-r") {
            let starts = ["{toxinidir}/", "{tox_root}/", "./"];
            let file =
                starts.iter().fold(file.trim(), |file, start| file.trim_start_matches(start));
            if root.has(file) {
                words.extend(["-r".into(), shell_quote(file)]);
                has_pytest |= names_pytest(&root.text(file));
            }
        } else if line.starts_with(char::is_alphanumeric) && !line.contains([':', '{']) {
            words.push(shell_quote(line));
            has_pytest |= names_pytest(line);
        }
    }
    (words, has_pytest)
}

/// The lines of a key's value in an INI file, without their comments.
fn ini_value<'t>(text: &'t str, section: &str, key: &str) -> Option<Vec<&'t str>> {
    let lines = text.lines().skip_while(|line| line.trim_end() != format!("[{section}]")).skip(1);
    let mut lines = lines.take_while(|line| !line.starts_with('['));
    let first = lines.find_map(|line| line.strip_prefix(key)?.trim_start().strip_prefix('='))?;
    let rest = lines.take_while(|line| line.is_empty() || line.starts_with([' ', '\t']));
    let without_comment = |line: &'t str| line.split('#').next().unwrap_or_default().trim();
    Some([first].into_iter().chain(rest).map(without_comment).collect())
}

/// The packages of the uv workspace whose root is `root`.
fn uv_members<'a>(root: &Folder<'a>) -> Vec<Folder<'a>> {
    let project = root.toml("pyproject.toml");
    let patterns = |key: &str| -> Vec<_> {
        let listed =
            value_at(&project, &format!("tool.uv.workspace.{key}")).and_then(Value::as_array);
        listed.into_iter().flatten().filter_map(Value::as_str).collect()
    };
    root.packages("pyproject.toml", &patterns("members"), &patterns("exclude"))
}
