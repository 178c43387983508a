//! Restores the settings for checks in a manifest such as `package.json`, and keeps the work's other changes to that
//! file. `restore` calls it. Does no I/O.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::checks::command_analysis::CommandAnalysis;
use crate::checks::command_analysis::known_tools::base_name;

#[rustfmt::skip]
const RUNNER_SETTINGS: [(&str, &[&str]); 4] = [
    ("package.json", &["jest", "mocha", "ava", "tap", "c8", "nyc"]),
    ("pyproject.toml", &["tool.pytest", "tool.coverage", "tool.tox", "project.entry-points.pytest11"]),
    ("Cargo.toml", &["test", "package.autotests", "lib.test", "lib.doctest", "lib.harness", "profile.test"]),
    ("setup.cfg", &["tool:pytest", "coverage:run", "coverage:report"]),
];

/// Part of the placeholder test script that `npm init` writes, which checks nothing.
const NO_TESTS_YET: &str = "no test specified";

/// These say which packages' tests run.
const WORKSPACE_SETTINGS: [&str; 4] =
    ["workspaces", "workspace.members", "workspace.default-members", "workspace.exclude"];

/// Decides which groups of settings are restored.
#[derive(Clone, Copy)]
pub struct RestoreScope {
    /// Whether the check had tests that a runner's settings could apply to.
    pub has_tests: bool,
    /// Whether no package was added or removed, so that the list of packages has no reason to change.
    pub has_same_packages: bool,
}

pub fn is_manifest(path: &str) -> bool {
    RUNNER_SETTINGS.iter().any(|(name, _)| *name == base_name(path))
}

/// The text of `new` with the settings of `old`. `None` if those have not changed, or a side does not parse.
pub fn restore(
    path: &str,
    old: &str,
    new: &str,
    analysis: &CommandAnalysis,
    scope: RestoreScope,
) -> Option<String> {
    let name = base_name(path);
    let of_runners = RUNNER_SETTINGS.iter().filter(|(it, _)| *it == name && scope.has_tests);
    let of_workspace =
        (scope.has_tests && scope.has_same_packages).then_some(&WORKSPACE_SETTINGS[..]);
    let of_linters = analysis.tools().map(|tool| tool.settings);
    let settings: BTreeSet<_> = of_runners
        .map(|it| it.1)
        .chain(of_linters)
        .chain(of_workspace)
        .flatten()
        .copied()
        .collect();
    if name == "setup.cfg" {
        return restore_sections(old, new, &settings);
    }
    let mut keys: Vec<Vec<_>> = settings.iter().map(|it| it.split('.').collect()).collect();
    let is_json = name == "package.json";
    let parse = |text: &str| match is_json {
        true => serde_json::from_str::<Value>(text).ok(),
        false => toml::from_str(text).ok(),
    };
    let (old, mut new) = (parse(old)?, parse(new)?);
    if is_json {
        let was_a_check =
            |name: &str| old["scripts"][name].as_str().is_some_and(|it| !it.contains(NO_TESTS_YET));
        // A new script is kept, unless it is a `pre` or `post` step of a script that existed.
        let is_pre_or_post_step = |name: &str| {
            ["pre", "post"].iter().any(|it| name.strip_prefix(it).is_some_and(was_a_check))
        };
        let scripts = analysis
            .package_scripts
            .iter()
            .filter(|name| was_a_check(name) || is_pre_or_post_step(name));
        keys.extend(scripts.map(|name| vec!["scripts", name]));
    }
    keys.retain(|key| get(&old, key) != get(&new, key));
    for key in &keys {
        set(&mut new, key, get(&old, key));
    }
    match is_json {
        _ if keys.is_empty() => None,
        true => serde_json::to_string_pretty(&new).ok().map(|text| text + "\n"),
        false => toml::to_string(&new).ok(),
    }
}

fn get<'a>(document: &'a Value, key: &[&str]) -> Option<&'a Value> {
    key.iter().try_fold(document, |value, name| value.get(name))
}

fn set(document: &mut Value, key: &[&str], value: Option<&Value>) -> Option<()> {
    let (last, parents) = key.split_last()?;
    let mut table = document.as_object_mut()?;
    for name in parents {
        table = table.entry(*name).or_insert(Value::Object(Default::default())).as_object_mut()?;
    }
    match value {
        Some(value) => table.insert((*last).into(), value.clone()),
        None => table.shift_remove(*last),
    };
    Some(())
}

fn restore_sections(old: &str, new: &str, sections: &BTreeSet<&str>) -> Option<String> {
    let split = |text: &str| {
        let (mut inside, mut outside, mut is_inside) = (String::new(), String::new(), false);
        for line in text.lines() {
            if let Some(heading) = line.strip_prefix('[') {
                is_inside = sections.contains(heading.trim_end().trim_end_matches(']'));
            }
            *(if is_inside { &mut inside } else { &mut outside }) += &format!("{line}\n");
        }
        (inside, outside)
    };
    let ((old_settings, _), (new_settings, rest)) = (split(old), split(new));
    (old_settings.trim() != new_settings.trim()).then(|| rest + &old_settings)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn restored(path: &str, old: &str, new: &str) -> Option<String> {
        let analysis = CommandAnalysis {
            package_scripts: ["pretest", "test"].map(String::from).into(),
            ..CommandAnalysis::default()
        };
        restore(
            path,
            old,
            new,
            &analysis,
            RestoreScope { has_tests: true, has_same_packages: true },
        )
    }

    #[test]
    fn a_new_dependency_stays_while_the_runners_settings_go_back() {
        let old = r#"{"scripts": {"test": "jest"}}"#;
        let new =
            r#"{"scripts": {"pretest": "x", "test": "", "dev": "y"}, "dependencies": {"a": "1"}}"#;
        let json: Value = restored("package.json", old, new).unwrap().parse().unwrap();
        let expected = r#"{"scripts":{"test":"jest","dev":"y"},"dependencies":{"a":"1"}}"#;
        assert_eq!(json.to_string(), expected);

        let new =
            "[project]\ndependencies = ['a']\n[tool.pytest.ini_options]\naddopts = '-k none'\n";
        let toml = restored("pyproject.toml", "[project]\n", new).unwrap();
        assert!(toml.contains("dependencies") && !toml.contains("addopts"), "{toml}");

        let ini = restored("setup.cfg", "[a]\nx=1\n", "[tool:pytest]\ny=2\n[a]\nx=3\n");
        assert_eq!(ini.as_deref(), Some("[a]\nx=3\n"));
    }

    #[test]
    fn other_edits_are_no_change_to_a_check() {
        let placeholder = r#"{"scripts": {"test": "echo no test specified"}}"#;
        assert_eq!(restored("package.json", placeholder, r#"{"scripts": {"test": "jest"}}"#), None);
        assert_eq!(
            restored("Cargo.toml", "[package]\n", "[package]\n[dependencies]\na = '1'\n"),
            None
        );
    }
}
