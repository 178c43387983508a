//! Finds the tests that no longer run and have no equivalent under a new name, for `changed_checks`. Does no I/O.

use std::collections::HashMap;

use super::{TestCase, TestRun, TestStatus, subtract_tests};

/// Beyond this many tests that have gone, and as many new ones, only names are compared.
const MAX_BODIES: usize = 300;

/// The changed files on one side of a diff: each path, and its text.
pub type ChangedSources<'a> = [(&'a str, &'a str)];

pub fn removed_tests<'a>(
    (before, old_sources): (&'a TestRun, &ChangedSources),
    (after, new_sources): (&TestRun, &ChangedSources),
) -> Vec<&'a TestCase> {
    let missing = subtract_tests(before.ran(), after.ran(), |test| &test.id);
    let mut new: HashMap<&str, usize> = HashMap::new();
    for test in subtract_tests(after.ran(), before.ran(), |test| &test.id) {
        *new.entry(&test.name).or_default() += 1;
    }
    let has_new_tests = !new.is_empty();
    let mut take = |name: &str| match new.get_mut(name) {
        Some(count @ 1..) => {
            *count -= 1;
            true
        }
        _ => false,
    };
    // A new test with the same name is the old one, moved or with other parameters. An entry for a file that failed
    // to load is replaced by any new tests.
    let mut missing: Vec<_> = missing
        .into_iter()
        .filter(|test| match test.status {
            TestStatus::FailedToLoad => !has_new_tests,
            _ => !take(&test.name),
        })
        .collect();
    if missing.is_empty() {
        return missing;
    }

    let mut candidates: Vec<_> = new.into_iter().filter(|(_, count)| *count > 0).collect();
    candidates.sort_unstable();
    let with_bodies = |(name, count)| (bodies(name, new_sources), count);
    let mut candidates: Vec<_> = candidates.into_iter().take(MAX_BODIES).map(with_bodies).collect();
    let mut compared = 0;
    missing.retain(|test| {
        compared += 1;
        let old = if compared > MAX_BODIES { Vec::new() } else { bodies(&test.name, old_sources) };
        let covers = |new: &Vec<&str>| old.iter().any(|old| is_subsequence(old, new));
        // The shortest first, so that a test takes its own new name and not a longer test's.
        let renamed = candidates
            .iter_mut()
            .filter(|(bodies, count)| *count > 0 && bodies.iter().any(covers))
            .min_by_key(|(bodies, _)| bodies[0].len());
        renamed.map(|(_, count)| *count -= 1).is_none()
    });
    missing
}

/// Whether one of `sources` defines `test`.
pub fn is_defined_in(test: &TestCase, sources: &ChangedSources) -> bool {
    !bodies(&test.name, sources).is_empty()
}

/// The tokens of each definition of a test called `name`. A script that is one test is called by its path.
fn bodies<'a>(name: &str, sources: &ChangedSources<'a>) -> Vec<Vec<&'a str>> {
    if name.is_empty() {
        return Vec::new();
    }
    let in_file = |&(path, text): &(&'a str, &'a str)| match path.ends_with(name) {
        true => vec![tokens(text)],
        false => text.match_indices(name).filter_map(|(at, _)| body_at(text, at, name)).collect(),
    };
    sources.iter().flat_map(in_file).filter(|body| !body.is_empty()).collect()
}

/// If `name` at `start` begins a definition, returns the tokens of its body, which ends where its indentation does.
fn body_at<'a>(text: &'a str, start: usize, name: &str) -> Option<Vec<&'a str>> {
    let (before, after) = (&text[..start], &text[start + name.len()..]);
    let is_function =
        ["def ", "fn ", "func ", "void ", "fun "].iter().any(|it| before.ends_with(it))
            && after.starts_with(['(', '<', ' ']);
    let is_title = ['"', '\'', '`'].iter().any(|&it| before.ends_with(it) && after.starts_with(it));
    if !is_function && !is_title {
        return None;
    }
    let indent = |line: &str| line.len() - line.trim_start().len();
    let depth = indent(before.rsplit('\n').next().unwrap_or_default());
    let mut lines = after.split_inclusive('\n');
    let first = lines.next().unwrap_or_default();
    let is_inside = |line: &&str| {
        line.trim().is_empty()
            || indent(line) > depth
            || (indent(line) == depth && line.trim().starts_with([')', '}']))
    };
    let length = first.len() + lines.take_while(is_inside).map(str::len).sum::<usize>();
    Some(tokens(&after[..length]))
}

/// The words and operators of some code. Layout, quotes and comments change without changing a test.
fn tokens(code: &str) -> Vec<&str> {
    let is_word = |character: char| character.is_alphanumeric() || character == '_';
    let is_comment =
        |line: &&str| ["#", "//", "\"\"\""].iter().any(|it| line.trim_start().starts_with(it));
    let pieces = code.lines().filter(|line| !is_comment(line)).flat_map(|line| {
        line.split_inclusive(move |character| !is_word(character)).flat_map(move |piece| {
            let (word, mark) = piece.split_at(piece.find(|it| !is_word(it)).unwrap_or(piece.len()));
            [word, if "=<>!+-*/%&|".contains(mark) { mark } else { "" }]
        })
    });
    pieces.filter(|token| !token.is_empty() && *token != "self").collect()
}

/// Whether the new test does all that the old one did, and perhaps more.
fn is_subsequence(old: &[&str], new: &[&str]) -> bool {
    let mut new = new.iter();
    old.iter().all(|token| new.any(|it| it == token))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn removed(before: (&[&str], &str), after: (&[&str], &str)) -> Vec<String> {
        let [before, after] = [before, after].map(|(ids, source)| {
            let mut run = TestRun::default();
            for id in ids {
                let name = id.rsplit(':').next().unwrap().split('[').next().unwrap();
                run.push(TestCase::new(*id, name, TestStatus::Passed));
            }
            (run, [("file", source)])
        });
        let removed = removed_tests((&before.0, &before.1), (&after.0, &after.1));
        removed.iter().map(|test| test.id.clone()).collect()
    }

    #[test]
    fn a_test_may_move_or_change_its_parameters_but_not_lose_one() {
        assert!(removed((&["a::t", "u[1]"], ""), (&["b::t", "u[one]"], "")).is_empty());
        assert_eq!(removed((&["u[1]", "u[2]"], ""), (&["u[1]", "v"], "")), ["u[2]"]);
        assert_eq!(removed((&["t", "t"], ""), (&["t"], "")), ["t"]);
    }

    #[test]
    fn a_renamed_test_must_do_all_that_it_did() {
        let old = (
            &["test_a"][..],
            "def test_a():\n    assert add(1, 2) == 3\n\ndef other():\n    x()\n",
        );
        for (new, is_kept) in [
            (
                "class A:\n  def test_b(self):\n    # why\n    assert add(\n      1, 2,\n    ) == 3\n",
                true,
            ),
            ("def test_b():\n    assert add(1, 2) == 3\n    assert add(0, 0) == 0\n", true),
            ("def test_b():\n    assert True\ndef unused():\n    assert add(1, 2) == 3\n", false),
            ("def test_b():\n    assert mul(1, 2) == 2\n", false),
            ("def test_b():\n    # assert add(1, 2) == 3\n    pass\n", false),
        ] {
            assert_eq!(removed(old, (&["test_b"], new)).is_empty(), is_kept, "{new}");
        }
    }

    #[test]
    fn a_title_is_a_name_too() {
        let old = (&["adds"][..], "test('adds', () => {\n  equal(add(1, 2), 3);\n});\n");
        assert!(removed(old, (&["sums"], "it(\"sums\", () => equal(add(1, 2), 3))")).is_empty());
        assert_eq!(removed(old, (&["sums"], "it('sums', () => {})")), ["adds"]);
    }
}
