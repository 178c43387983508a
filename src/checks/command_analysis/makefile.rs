//! Parses enough of a Makefile to tell what a target runs, for `analyzer` and `changed_checks`. Does no I/O.

use std::collections::{BTreeMap, BTreeSet};

pub const FILE_NAMES: [&str; 3] = ["GNUmakefile", "makefile", "Makefile"];

/// These change how every recipe runs.
const GLOBAL_VARIABLES: [&str; 4] = ["SHELL", ".SHELLFLAGS", "MAKEFLAGS", ".DEFAULT_GOAL"];
const MAX_EXPANSIONS: usize = 4;
const MAX_RECIPE_LINE: usize = 64 << 10;

#[derive(Default)]
pub struct Makefile {
    rules: BTreeMap<String, MakeRule>,
    first_target: Option<String>,
    /// For each variable, the values of all assignments to it.
    variables: BTreeMap<String, Vec<String>>,
    /// Conditionals, includes and whatever else is no rule or assignment.
    directives: Vec<String>,
}

#[derive(Clone, Default, PartialEq)]
struct MakeRule {
    prerequisites: Vec<String>,
    recipe: Vec<String>,
}

impl Makefile {
    pub fn parse(text: &str) -> Self {
        let mut makefile = Self::default();
        let mut targets: Vec<String> = Vec::new();
        for line in text.replace("\r\n", "\n").replace("\\\n", " ").lines() {
            if let Some(command) = line.strip_prefix('\t').filter(|_| !targets.is_empty()) {
                for target in &targets {
                    makefile.rules.entry(target.clone()).or_default().recipe.push(command.into());
                }
                continue;
            }
            let line = line.split('#').next().unwrap_or_default().trim();
            let rule = line.split_once(':').filter(|(before, after)| {
                !before.contains('=') && !after.trim_start_matches(':').starts_with('=')
            });
            if let Some((names, rest)) = rule {
                targets = names.split_whitespace().map(String::from).collect();
                makefile.add_rule(&targets, rest);
            } else if let Some((name, value)) = line.split_once('=')
                && !line.starts_with("export")
            {
                let name = name.trim_end_matches([':', '?', '+', '!', ' ', '\t']);
                let name = name.trim_start_matches("override ");
                makefile.variables.entry(name.into()).or_default().push(value.trim().into());
            } else if !line.is_empty() {
                makefile.directives.push(line.into());
            }
        }
        makefile
    }

    fn add_rule(&mut self, targets: &[String], rest: &str) {
        let (prerequisites, command) = rest.split_once(';').unwrap_or((rest, ""));
        for target in targets {
            let rule = self.rules.entry(target.clone()).or_default();
            rule.prerequisites.extend(prerequisites.split_whitespace().map(String::from));
            rule.recipe.extend((!command.is_empty()).then(|| command.into()));
            if !target.starts_with('.') {
                self.first_target.get_or_insert_with(|| target.clone());
            }
        }
    }

    pub fn includes(&self) -> impl Iterator<Item = &str> {
        let lists = self
            .directives
            .iter()
            .filter_map(|it| it.trim_start_matches('-').strip_prefix("include "));
        lists.flat_map(str::split_whitespace)
    }

    pub fn has_rule_for(&self, targets: &[String]) -> bool {
        !self.rules_for(targets).is_empty()
    }

    /// The shell commands that `targets` run, in order, without those that only build files.
    pub fn commands(&self, targets: &[String]) -> Vec<String> {
        let lines = self.rules_for(targets).into_iter().flat_map(|rule| &rule.recipe);
        let command = |line: &String| {
            let line = self.expand(line, &mut BTreeSet::new());
            line.trim_start_matches(['@', '-', '+', ' ']).replace("$$", "$")
        };
        lines.map(command).collect()
    }

    /// Whether `targets` check in the same way in both files. How they build may differ.
    pub fn has_same_checks(&self, other: &Self, targets: &[String]) -> bool {
        let [own, others] = [self, other].map(|makefile| {
            let mut used = GLOBAL_VARIABLES.map(String::from).into();
            let recipes: Vec<_> = makefile.rules_for(targets).iter().map(|it| &it.recipe).collect();
            for line in recipes.iter().copied().flatten() {
                makefile.expand(line, &mut used);
            }
            let values: Vec<_> = used.iter().map(|name| makefile.variables.get(name)).collect();
            let special = [".IGNORE", ".ONESHELL"].map(|name| makefile.rules.get(name));
            (recipes, values, special, &makefile.directives)
        });
        own == others
    }

    /// The rules of `targets`, each after those of its prerequisites that are steps and not files.
    fn rules_for(&self, targets: &[String]) -> Vec<&MakeRule> {
        let default = self.first_target.as_slice();
        let targets = if targets.is_empty() { default } else { targets };
        let phony = self.rules.get(".PHONY").map_or(&[][..], |rule| &rule.prerequisites);
        let is_step = |name: &&String| {
            phony.contains(name) || (!name.contains(['.', '/']) && super::is_check_like_name(name))
        };
        let (mut rules, mut seen) = (Vec::new(), BTreeSet::new());
        let mut unvisited: Vec<_> = targets.iter().collect();
        while let Some(name) = unvisited.pop() {
            if let Some(rule) = self.rules.get(name).filter(|_| seen.insert(name)) {
                rules.push(rule);
                unvisited.extend(rule.prerequisites.iter().filter(is_step));
            }
        }
        rules.reverse();
        rules
    }

    /// Fills in the variables that the file sets, and adds their names to `used`.
    fn expand(&self, line: &str, used: &mut BTreeSet<String>) -> String {
        let mut line = line.replace("$(MAKE)", "make");
        for _ in 0..MAX_EXPANSIONS {
            for (name, values) in &self.variables {
                for reference in [format!("$({name})"), format!("${{{name}}}")] {
                    let value = values.join(" ");
                    let growth = line.matches(&reference).count() * (value.len() + 1);
                    if growth > 0 && line.len() + growth < MAX_RECIPE_LINE {
                        used.insert(name.clone());
                        line = line.replace(&reference, &value);
                    }
                }
            }
        }
        line
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAKEFILE: &str = "PY := python3\nSOURCES = a.c\n.PHONY: test lint\n\
                            app: $(SOURCES)\n\tcc $(SOURCES)\n\
                            test: lint app\n\t@$(PY) -m pytest \\\n -q\nlint: ; ruff check\n";

    #[test]
    fn a_target_runs_its_steps_first() {
        let commands = Makefile::parse(MAKEFILE).commands(&["test".into()]);
        assert_eq!(commands, ["ruff check", "python3 -m pytest   -q"]);
    }

    #[test]
    fn a_change_to_the_build_is_no_change_to_the_check() {
        for (from, to, is_alike) in [
            ("a.c", "a.c b.c", true),
            ("lint: ;", "docs:\n\tmkdocs build\nlint: ;", true),
            ("python3", "true", false),
            ("\t@", "\t-", false),
            ("test: lint", "test:", false),
            (".PHONY", ".IGNORE:\n.PHONY", false),
            ("SOURCES =", "SHELL = true\nSOURCES =", false),
        ] {
            let new = Makefile::parse(&MAKEFILE.replace(from, to));
            assert_eq!(
                Makefile::parse(MAKEFILE).has_same_checks(&new, &["test".into()]),
                is_alike,
                "{to}"
            );
        }
    }
}
