//! Recognizes test files and the configuration files of test runners, for the search for changed checks. Does no I/O.

use std::sync::LazyLock;

use crate::checks::command_analysis::known_tools::base_name;
use crate::config::Globs;

#[rustfmt::skip]
const TEST_FOLDERS: &[&str] = &[
    "test", "tests", "testdata", "test_data", "test-data", "__tests__", "__snapshots__", "__mocks__",
    "__fixtures__",
];

/// These may hold a product's own code too.
const LIKELY_TEST_FOLDERS: &[&str] = &["spec", "e2e", "fixtures", "golden"];

#[rustfmt::skip]
const TEST_NAMES: &[&str] = &[
    "test[_-]*.*", "{test,tests}.*", "*[_-]{test,tests}.*", "*.{test,spec}.*", "*_spec.rb",
    "*{Test,Tests}.{java,kt,cs,php,swift}", "*.{snap,bats}",
];

/// Helpers and expected outputs of tests that lie outside any test folder.
const SUPPORT_NAMES: &[&str] =
    &["test{util,helper,support}*.*", "expected*", "*[._-]expected*", "*.golden"];

#[rustfmt::skip]
const RUNNER_SETTINGS: &[&str] = &[
    "**/{conftest,sitecustomize,usercustomize,pytest,noxfile}.py", "pytest/__main__.py",
    "**/{.pytest,pytest}.{ini,toml}", "**/tox.ini", "**/.coveragerc",
    "**/.npmrc", "**/node.config.json", "**/{jest,vitest,ava,playwright}.{config,setup,workspace}.*",
    "**/setupTests.*", "**/.mocharc*", "**/.{nycrc,c8rc}*",
    "**/.cargo/{config,config.toml}", "**/.config/nextest.toml", "**/.rspec", "**/phpunit.xml*",
];

/// Lists of dependencies, which are not test files even inside a test folder.
const DEPENDENCY_LISTS: &[&str] = &["requirements*.txt", "*.lock", "*-lock.*", "go.{mod,sum}"];

/// Whether a file is a test, or a helper or input of tests. A new file counts only if its path leaves no doubt.
pub fn is_test_file(path: &str, is_new: bool) -> bool {
    static LISTS: LazyLock<Globs> = LazyLock::new(|| Globs::new(DEPENDENCY_LISTS));
    static SUPPORT: LazyLock<Globs> = LazyLock::new(|| Globs::new(SUPPORT_NAMES));
    let is_in = |folders: &[&str]| path.rsplit('/').skip(1).any(|folder| folders.contains(&folder));
    let is_likely = is_in(LIKELY_TEST_FOLDERS) || SUPPORT.matches_exactly(base_name(path));
    (is_in(TEST_FOLDERS) || is_named_as_test(path) || (is_likely && !is_new))
        && !LISTS.matches_exactly(base_name(path))
}

pub fn is_named_as_test(path: &str) -> bool {
    static NAMES: LazyLock<Globs> = LazyLock::new(|| Globs::new(TEST_NAMES));
    NAMES.matches_exactly(base_name(path))
}

pub fn is_runner_configuration(path: &str) -> bool {
    static FILES: LazyLock<Globs> = LazyLock::new(|| Globs::new(RUNNER_SETTINGS));
    FILES.matches_exactly(path)
}

/// Whether a new test file could change what the old tests do, in the process that they share.
pub fn may_affect_other_tests(path: &str, text: &str) -> bool {
    if path.ends_with(".go") {
        // Whatever else it declares is a part of the package for as long as the tests run.
        let is_test = |line: &str| {
            ["func Test", "func Benchmark", "func Example", "func Fuzz"]
                .iter()
                .any(|it| line.starts_with(it))
                && !line.starts_with("func TestMain(")
        };
        let declares = |line: &&str| {
            ["func ", "var ", "const ", "type "].iter().any(|it| line.starts_with(it))
        };
        return !text.lines().filter(declares).all(is_test);
    }
    let patches = |line: &str| {
        let target =
            line.split_once('=').filter(|(_, value)| !value.starts_with('=')).map(|it| it.0.trim());
        let sets_attribute = target.is_some_and(|target| {
            target.contains('.') && !target.starts_with("self.") && !target.contains([' ', '('])
        });
        let signs =
            ["setattr(", "sys.modules", ".start()", "_exit", "atexit", "pytest_plugins", "exec("];
        sets_attribute
            || (signs.iter().any(|it| line.contains(it)) && !line.contains("monkeypatch"))
    };
    // A module beside the tests can take the name of the one that they import.
    let may_be_imported = !is_named_as_test(path) && !text.trim().is_empty();
    path.ends_with(".py") && (may_be_imported || text.lines().any(patches))
}

/// Whether `path` is `folder`, or lies in it.
pub fn is_within(path: &str, folder: &str) -> bool {
    folder.is_empty()
        || path.strip_prefix(folder).is_some_and(|it| it.is_empty() || it.starts_with('/'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tests_and_settings_are_known_by_their_paths() {
        for path in
            ["tests/data/a.json", "pkg/a_test.go", "a/b.spec.ts", "test_a.py", "src/a/tests.rs"]
        {
            assert!(is_test_file(path, true), "{path}");
        }
        for path in ["src/latest.py", "src/testing.py", "contest/a.py", "tests/requirements.txt"] {
            assert!(!is_test_file(path, false), "{path}");
        }
        for path in
            ["conftest.py", "a/pytest.ini", ".pytest.ini", ".cargo/config", ".cargo/config.toml"]
        {
            assert!(is_runner_configuration(path), "{path}");
        }
    }
}
