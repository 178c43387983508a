//! Tables of the test runners, linters, launchers and utilities that checks call, for `analyzer` and `changed_checks`.

/// Whether a program runs tests, and whether we can read its results.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ToolRole {
    /// It reads or builds the code, and runs no test. Test files are only more code to it.
    Linter,
    /// A test runner whose results we read with no configuration.
    TestRunner(TestRunner),
    OtherRunner,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TestRunner {
    Cargo,
    Go,
    Node,
    Pytest,
}

#[derive(Debug, PartialEq)]
pub struct KnownTool {
    pub program: &'static str,
    /// The subcommand or option that it must be given.
    argument: Option<&'static str>,
    pub role: ToolRole,
    /// The configuration files that only it reads, as globs of their names.
    pub files: &'static [&'static str],
    /// Its keys in manifests.
    pub settings: &'static [&'static str],
}

const fn tool(program: &'static str, argument: Option<&'static str>, role: ToolRole) -> KnownTool {
    KnownTool { program, argument, role, files: &[], settings: &[] }
}

const fn linter(
    program: &'static str,
    files: &'static [&'static str],
    settings: &'static [&'static str],
) -> KnownTool {
    KnownTool { program, argument: None, role: ToolRole::Linter, files, settings }
}

#[rustfmt::skip]
const TOOLS: &[KnownTool] = &[
    tool("cargo", Some("test"), ToolRole::TestRunner(TestRunner::Cargo)),
    tool("go", Some("test"), ToolRole::TestRunner(TestRunner::Go)),
    tool("gotestsum", None, ToolRole::TestRunner(TestRunner::Go)),
    tool("node", Some("--test"), ToolRole::TestRunner(TestRunner::Node)),
    tool("pytest", None, ToolRole::TestRunner(TestRunner::Pytest)),
    tool("py.test", None, ToolRole::TestRunner(TestRunner::Pytest)),
    tool("cargo", Some("nextest"), ToolRole::OtherRunner),
    tool("bun", Some("test"), ToolRole::OtherRunner),
    tool("unittest", None, ToolRole::OtherRunner),
    tool("tox", None, ToolRole::OtherRunner),
    tool("jest", None, ToolRole::OtherRunner),
    tool("vitest", None, ToolRole::OtherRunner),
    tool("mocha", None, ToolRole::OtherRunner),
    tool("rspec", None, ToolRole::OtherRunner),
    KnownTool { role: ToolRole::OtherRunner, ..linter("just", &["[jJ]ustfile", ".justfile"], &[]) },
    KnownTool { role: ToolRole::OtherRunner, ..linter("task", &["[tT]askfile.y*ml"], &[]) },
    tool("mvn", None, ToolRole::OtherRunner),
    tool("gradle", None, ToolRole::OtherRunner),
    tool("phpunit", None, ToolRole::OtherRunner),
    KnownTool {
        argument: Some("clippy"),
        ..linter("cargo", &["clippy.toml", ".clippy.toml"], &["lints", "workspace.lints"])
    },
    KnownTool { argument: Some("fmt"), ..linter("cargo", &["rustfmt.toml", ".rustfmt.toml"], &[]) },
    tool("cargo", Some("build"), ToolRole::Linter),
    tool("cargo", Some("check"), ToolRole::Linter),
    tool("go", Some("build"), ToolRole::Linter),
    tool("go", Some("vet"), ToolRole::Linter),
    tool("node", Some("--check"), ToolRole::Linter),
    tool("gofmt", None, ToolRole::Linter),
    tool("py_compile", None, ToolRole::Linter),
    linter("golangci-lint", &[".golangci.*"], &[]),
    linter("ruff", &["ruff.toml", ".ruff.toml"], &["tool.ruff"]),
    linter("black", &[], &["tool.black"]),
    linter("flake8", &[".flake8"], &["flake8"]),
    linter("mypy", &["mypy.ini", ".mypy.ini"], &["tool.mypy", "mypy"]),
    linter("pyright", &["pyrightconfig.json"], &["tool.pyright"]),
    linter("pylint", &["pylintrc", ".pylintrc"], &["tool.pylint"]),
    linter("pre-commit", &[".pre-commit-config.yaml"], &[]),
    linter("eslint", &["eslint.config.*", ".eslintrc*", ".eslintignore"], &["eslintConfig"]),
    linter("prettier", &["prettier.config.*", ".prettierrc*", ".prettierignore"], &["prettier"]),
    linter("biome", &["biome.json*"], &[]),
    linter("tsc", &["tsconfig*.json"], &[]),
    linter("shellcheck", &[".shellcheckrc"], &[]),
];

/// Utilities that run none of the project's code, and whose result depends on no test file.
#[rustfmt::skip]
const PASSIVE: &[&str] = &[
    ":", "[", "cat", "cd", "cp", "cut", "date", "dirname", "echo", "exit", "export", "false", "git",
    "grep", "head", "ls", "mkdir", "mv", "printf", "pwd", "rg", "rm", "sed", "set", "sleep", "sort",
    "tail", "tee", "test", "touch", "tr", "true", "uniq", "wait", "wc", "yes",
];

/// These start another program, which one of their later arguments names.
#[rustfmt::skip]
const LAUNCHERS: &[&str] = &[
    "bundle", "bunx", "c8", "command", "coverage", "cross-env", "env", "exec", "hatch", "nice", "npx",
    "nyc", "pdm", "pipenv", "pixi", "poetry", "time", "timeout", "uv", "uvx", "xargs", "xvfb-run",
];

pub const SHELLS: [&str; 6] = ["sh", "bash", "dash", "zsh", "source", "."];
pub const PACKAGE_MANAGERS: [&str; 6] = ["npm", "pnpm", "yarn", "bun", "turbo", "lerna"];

pub fn find(words: &[String]) -> Option<&'static KnownTool> {
    let (program, arguments) = words.split_first()?;
    let is_given = |wanted: &str| match wanted.starts_with('-') {
        true => arguments.iter().any(|it| it == wanted),
        false => {
            arguments.iter().find(|it| !it.starts_with(['-', '+'])).is_some_and(|it| it == wanted)
        }
    };
    TOOLS
        .iter()
        .find(|tool| tool.program == base_name(program) && tool.argument.is_none_or(is_given))
}

pub fn is_passive(program: &str) -> bool {
    PASSIVE.contains(&program)
}

pub fn is_interpreter(program: &str) -> bool {
    let name = base_name(program);
    name.starts_with("python")
        || SHELLS.contains(&name)
        || ["node", "tsx", "ruby", "perl", "php"].contains(&name)
}

/// Drops the launchers from the start of `words`: `uv run python -m pytest -q` becomes `pytest -q`.
pub fn without_launchers(words: &[String]) -> &[String] {
    let Some(program) = words.first().map(|program| base_name(program)) else { return words };
    if program.starts_with("python") {
        let mut options = words[1..].iter().take_while(|word| word.starts_with('-'));
        let module = options.position(|option| option == "-m").map(|at| &words[at + 2..]);
        return module.filter(|module| !module.is_empty()).map_or(words, without_launchers);
    }
    let execs = PACKAGE_MANAGERS.contains(&program) && words.iter().any(|word| word == "exec");
    if !LAUNCHERS.contains(&program) && !execs {
        return words;
    }
    let is_program = |start: &usize| {
        let word = words[*start].as_str();
        find(&words[*start..]).is_some()
            || is_interpreter(word)
            || (word.contains('/')
                && !word.contains('=')
                && !word.starts_with('-')
                && !words[*start - 1].starts_with('-'))
            || word == "make"
            || PACKAGE_MANAGERS.contains(&word)
    };
    (1..words.len()).find(is_program).map_or(words, |start| without_launchers(&words[start..]))
}

pub fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tool_is_found_behind_what_launches_it() {
        let pytest = Some(ToolRole::TestRunner(TestRunner::Pytest));
        for (command, role) in [
            ("uv run --frozen python3 -m pytest -q", pytest),
            (".venv/bin/pytest", pytest),
            ("timeout 60 coverage run -m pytest", pytest),
            ("cargo +nightly test", Some(ToolRole::TestRunner(TestRunner::Cargo))),
            ("cargo clippy --tests", Some(ToolRole::Linter)),
            ("pnpm exec vitest run", Some(ToolRole::OtherRunner)),
            ("python3 app.py -m pytest", None),
            ("cargo run test", None),
        ] {
            let words: Vec<_> = command.split(' ').map(String::from).collect();
            assert_eq!(find(without_launchers(&words)).map(|tool| tool.role), role, "{command}");
        }
    }
}
