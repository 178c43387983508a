//! Small projects, and the commands that are detected in them.

use std::collections::BTreeMap;

use super::{ProjectTree, detect};

const TESTED: &str = r#"{"scripts": {"test": "node --test"}}"#;
const GO_TEST: (&str, &str) = ("a_test.go", "");
const PYTEST: &str = ".venv/bin/python -m pytest";
const PIP: &str = "python3 -m venv .venv; .venv/bin/python -m pip install";

/// Gives `SETUP => VERIFY` for each toolchain, with `in FOLDER: ` before commands that do not run at the root.
/// A file whose name starts with `!` is ignored by git.
fn detected_in(start: &str, files: &[(&str, &str)]) -> String {
    let paths = files.iter().map(|file| file.0.to_owned()).filter(|path| !path.starts_with('!'));
    let owned = |(path, text): &(&str, &str)| (path.trim_start_matches('!').into(), (*text).into());
    let texts: BTreeMap<String, String> = files.iter().map(owned).collect();
    let read = Box::new(move |path: &str| texts.get(path).cloned());
    let tree = ProjectTree { paths: paths.clone().collect(), committed: paths.collect(), read };
    let show = |dir: &str, commands: &[String]| match dir {
        "" => commands.join("; "),
        dir => format!("in {dir}: {}", commands.join("; ")),
    };
    let found = detect(&tree, start).into_iter();
    let lines = found
        .map(|it| format!("{} => {}", show(&it.setup_dir, &it.setup), show(&it.dir, &it.verify)));
    Vec::from_iter(lines).join("\n")
}

#[track_caller]
fn assert_detects(files: &[(&str, &str)], expected: &str) {
    assert_eq!(detected_in("", files), expected);
}

#[test]
fn cargo() {
    assert_detects(&[("Cargo.toml", ""), ("!Cargo.lock", "")], "cargo fetch => cargo test");
    let workspace = [
        ("Cargo.toml", "[workspace]"),
        ("Cargo.lock", ""),
        ("a/Cargo.toml", ""),
        ("a/src/lib.rs", ""),
    ];
    assert_detects(&workspace, "cargo fetch --locked => cargo test --workspace");
    assert_eq!(detected_in("a/src", &workspace), "in a: cargo fetch --locked => in a: cargo test");
}

#[test]
fn a_lockfile_chooses_the_node_tool_and_is_relied_on_only_if_committed() {
    for (lockfile, text, expected) in [
        ("README.md", "", "npm install --no-package-lock => npm test"),
        ("package-lock.json", "", "npm ci => npm test"),
        ("!package-lock.json", "", "npm install --no-package-lock => npm test"),
        ("pnpm-lock.yaml", "", "pnpm install --frozen-lockfile => pnpm test"),
        ("!pnpm-lock.yaml", "", "pnpm install --no-frozen-lockfile => pnpm test"),
        ("yarn.lock", "# yarn lockfile v1", "yarn install --frozen-lockfile => yarn test"),
        ("yarn.lock", "#\n__metadata:\n", "yarn install --immutable => yarn test"),
        (".yarnrc.yml", "", "yarn install --no-immutable => yarn test"),
        ("bun.lockb", "", "bun install --frozen-lockfile => bun run test"),
    ] {
        assert_detects(&[("package.json", TESTED), (lockfile, text)], expected);
    }
    let declared = r#"{"packageManager": "pnpm@9.0.0", "scripts": {"test": "vitest"}}"#;
    assert_detects(
        &[("package.json", declared), ("package-lock.json", "")],
        "pnpm install --no-frozen-lockfile => pnpm test",
    );
    assert_detects(
        &[("package.json", "{}"), ("bun.lock", ""), ("a.test.ts", "")],
        "bun install --frozen-lockfile => bun test",
    );
}

#[test]
fn a_node_workspace_is_installed_at_its_root_and_its_members_are_tested() {
    let top = ("package.json", r#"{"workspaces": ["packages/*", "!packages/old"]}"#);
    let members = [
        ("packages/a/package.json", TESTED),
        ("packages/a/fixtures/package.json", TESTED),
        ("packages/b/package.json", "{}"),
        ("packages/old/package.json", TESTED),
    ];
    let with = |more: &[(&'static str, &'static str)]| [&members, more].concat();
    let npm = with(&[top, ("package-lock.json", "")]);
    assert_detects(&npm, "npm ci => npm test --workspaces --if-present");
    assert_eq!(detected_in("packages/a", &npm), "npm ci => in packages/a: npm test");
    assert_detects(
        &with(&[top, ("yarn.lock", "")]),
        "yarn install --frozen-lockfile => cd ./packages/a && yarn test",
    );
    assert_detects(
        &with(&[("pnpm-workspace.yaml", "packages: ['packages/*']")]),
        "pnpm install --no-frozen-lockfile => pnpm --recursive test",
    );
    let placeholder = r#"{"scripts": {"test": "echo \"Error: no test specified\" && exit 1"}}"#;
    assert_detects(
        &with(&[top, ("package-lock.json", ""), ("packages/c/package.json", placeholder)]),
        "npm ci => cd ./packages/a && npm test",
    );
}

#[test]
fn a_package_whose_main_file_is_not_committed_is_built_first() {
    let package = (
        "package.json",
        r#"{"main": "./dist/a.js", "scripts": {"build": "tsc", "test": "mocha"}}"#,
    );
    let lockfile = ("package-lock.json", "");
    assert_detects(&[package, lockfile, ("!dist/a.js", "")], "npm ci => npm run build; npm test");
    assert_detects(&[package, lockfile, ("dist/a.js", "")], "npm ci => npm test");
}

#[test]
fn uv() {
    let (test, verify) = (("tests/test_a.py", ""), "uv run --no-sync python -m pytest");
    for (project, setup) in [
        ("dependency-groups.dev = ['pytest>=8']", "uv sync --frozen"),
        (
            "dependency-groups = { dev = ['ruff'], tests = ['pytest'] }",
            "uv sync --frozen --group tests",
        ),
        ("project.optional-dependencies.test = ['pytest-cov']", "uv sync --frozen --extra test"),
        ("project.name = 'a'", "uv sync --frozen; uv pip install --python .venv pytest"),
    ] {
        assert_detects(
            &[("pyproject.toml", project), ("uv.lock", ""), test],
            &format!("{setup} => {verify}"),
        );
    }
    let workspace = [
        ("pyproject.toml", "tool.uv.workspace.members = ['libs/*']"),
        ("libs/a/pyproject.toml", "dependency-groups.test = ['pytest']"),
        ("libs/a/test_a.py", ""),
    ];
    let setup = "uv sync --all-packages --group test";
    assert_detects(&workspace, &format!("{setup} => {verify}"));
    assert_eq!(detected_in("libs/a", &workspace), format!("{setup} => in libs/a: {verify}"));
}

#[test]
fn poetry() {
    let install =
        "env -u VIRTUAL_ENV -u CONDA_PREFIX POETRY_VIRTUALENVS_IN_PROJECT=true poetry install";
    for (project, more) in [
        ("tool.poetry.group.dev.dependencies.pytest = '*'", ""),
        ("tool.poetry.group.test = { optional = true, dependencies.pytest = '*' }", " --with test"),
        ("tool.poetry.name = 'a'", "; .venv/bin/python -m pip install pytest"),
    ] {
        assert_detects(
            &[("pyproject.toml", project), ("test_a.py", "")],
            &format!("{install}{more} => {PYTEST}"),
        );
    }
}

#[test]
fn pip_installs_the_project_and_what_its_tests_need() {
    let tox = "[testenv]\ndeps =\n  pytest\n  six>=1 # old\n  py27: mock\ncommands = pytest\n";
    for (files, arguments) in [
        (&[("requirements.txt", "flask # not pytest")][..], "-r requirements.txt pytest"),
        (
            &[(
                "pyproject.toml",
                "project.optional-dependencies = { test = ['pytest'], dev = ['pytest', 'tox'] }",
            )],
            "-e '.[test]'",
        ),
        (
            &[(
                "pyproject.toml",
                "project.optional-dependencies = { test = ['six'], dev = ['pytest'] }",
            )],
            "-e '.[dev,test]'",
        ),
        (
            &[("setup.py", ""), ("requirements/tests.txt", "pytest==8")],
            "-e . -r requirements/tests.txt",
        ),
        (&[("setup.py", "setup(extras_require={'tests': TESTS})")], "-e '.[tests]' pytest"),
        (
            &[("setup.py", ""), ("setup.cfg", "[options.extras_require]\ntesting =\n  six")],
            "-e '.[testing]' pytest",
        ),
        (&[("setup.py", ""), ("dev.requirements.txt", "pytest")], "-e . -r dev.requirements.txt"),
        (&[("setup.py", ""), ("tox.ini", "[testenv]\ndeps = pytest>=8")], "-e . 'pytest>=8'"),
        (
            &[
                ("setup.py", ""),
                ("tox.ini", "[testenv]\ndeps = -r reqs/ci.txt"),
                ("reqs/ci.txt", "pytest"),
            ],
            "-e . -r reqs/ci.txt",
        ),
        (
            &[
                ("setup.py", ""),
                ("tox.ini", "[testenv]\ndeps = -r{toxinidir}/ci.txt"),
                ("ci.txt", "six"),
            ],
            "-e . -r ci.txt pytest",
        ),
        (&[("setup.py", ""), ("tox.ini", tox)], "-e . pytest 'six>=1'"),
        (
            &[("pyproject.toml", "dependency-groups.test = ['pytest']")],
            "'pip>=25.1'; .venv/bin/python -m pip install --group test",
        ),
    ] {
        assert_detects(
            &[files, &[("tests/test_a.py", "")]].concat(),
            &format!("{PIP} {arguments} => {PYTEST}"),
        );
    }
}

#[test]
fn python_tests_that_pytest_would_not_find() {
    assert_detects(
        &[("setup.py", ""), ("tests/tests.py", "")],
        &format!("{PIP} -e . pytest => {PYTEST} tests/tests.py"),
    );
    assert_detects(
        &[("setup.py", ""), ("test.py", "")],
        &format!("{PIP} -e . pytest => {PYTEST} test.py"),
    );
    assert_detects(
        &[("requirements.txt", "django"), ("manage.py", "")],
        &format!("{PIP} -r requirements.txt => .venv/bin/python manage.py test"),
    );
    assert_detects(&[("setup.py", "")], &format!("{PIP} -e . => "));
}

#[test]
fn go() {
    assert_detects(&[("go.mod", ""), GO_TEST], "go mod download => go test ./...");
    assert_detects(&[("go.mod", ""), ("testdata/a_test.go", "")], "go mod download => ");
    assert_detects(&[("go.mod", ""), ("vendor/modules.txt", ""), GO_TEST], " => go test ./...");
    let go_work =
        "go 1.22\n\nuse .\nuse (\n\t./api // the server\n\n\t\"./users\"\n\t../outside\n)\n";
    assert_detects(
        &[("go.work", go_work), ("api/go.mod", ""), ("api/a_test.go", "")],
        "go mod download => go test ./... ./api/... ./users/...",
    );
}

#[test]
fn maven_and_gradle() {
    assert_detects(&[("pom.xml", "")], "mvn --batch-mode test-compile => mvn --batch-mode test");
    let modules = [("pom.xml", "<module>core</module>"), ("mvnw", ""), ("core/pom.xml", "")];
    let maven = "./mvnw --batch-mode";
    assert_eq!(detected_in("core", &modules), format!("{maven} test-compile => {maven} test"));
    assert_detects(
        &[("build.gradle.kts", "")],
        "gradle --no-daemon testClasses => gradle --no-daemon cleanTest test",
    );
    assert_eq!(
        detected_in("app", &[("gradlew", ""), ("app/build.gradle", "")]),
        "in app: ../gradlew --no-daemon testClasses => in app: ../gradlew --no-daemon cleanTest test"
    );
}

#[test]
fn make_is_used_only_if_nothing_else_has_tests() {
    assert_detects(&[("Makefile", "lint test: all\n")], " => make test");
    assert_detects(&[("Makefile", "test := 1\n# test:\ncheck:\n\ttest: x\n")], " => make check");
    assert_detects(&[("Makefile", ".PHONY: test\n")], "");
    assert_detects(
        &[("Makefile", "test:"), ("go.mod", ""), GO_TEST],
        "go mod download => go test ./...",
    );
    assert_detects(
        &[("Makefile", "test:"), ("package.json", "{}"), ("package-lock.json", "")],
        "npm ci => \n => make test",
    );
}

#[test]
fn each_language_with_tests_counts() {
    let (go, npm) =
        ("go mod download => go test ./...", "npm install --no-package-lock => npm test");
    assert_detects(&[("go.mod", ""), GO_TEST, ("package.json", TESTED)], &format!("{go}\n{npm}"));
    assert_detects(&[("go.mod", ""), GO_TEST, ("package.json", "not JSON")], go);
    assert_detects(
        &[
            ("api/go.mod", ""),
            ("api/a_test.go", ""),
            ("examples/go.mod", ""),
            ("examples/a_test.go", ""),
            ("web/package.json", TESTED),
        ],
        "in api: go mod download => in api: go test ./...\n\
         in web: npm install --no-package-lock => in web: npm test",
    );
}

#[test]
fn each_go_module_with_tests_counts() {
    let modules = [
        ("go.mod", ""),
        ("lib/v2/go.mod", ""),
        ("lib/v2/a_test.go", ""),
        ("lib/examples/go.mod", ""),
        ("lib/examples/a_test.go", ""),
    ];
    let (root, nested) = (
        "go mod download => go test ./...",
        "in lib/v2: go mod download => in lib/v2: go test ./...",
    );
    assert_detects(&modules, nested);
    assert_detects(&[&modules[..], &[GO_TEST]].concat(), &format!("{root}\n{nested}"));
    assert_detects(
        &[&modules[..], &[GO_TEST, ("go.work", "use .")]].concat(),
        &format!("{root}\n{}", nested.replace(": go", ": GOWORK=off go")),
    );
}

#[test]
fn tests_at_the_root_do_not_hide_another_language_below() {
    assert_detects(
        &[
            ("package.json", TESTED),
            ("package-lock.json", ""),
            ("backend/requirements.txt", "pytest"),
            ("backend/test_a.py", ""),
            ("fixtures/Cargo.toml", ""),
            ("native/Makefile", "test:"),
            ("web/package.json", TESTED),
        ],
        &format!(
            "npm ci => npm test\nin backend: {PIP} -r requirements.txt => in backend: {PYTEST}"
        ),
    );
}
