//! Puts the tests inside Rust source files back as they were, and keeps the new code around them. `restore` calls it.
//! Does no I/O.

use std::collections::HashSet;
use std::ops::Range;

use super::rust_parser::{RustFile, TestFunction, TestItem, doc_examples};

/// The name prefix of the structs that carry old documentation examples in a restored file.
pub const OLD_EXAMPLE_PREFIX: &str = "OldDocExample";

/// A changed source file. A side that lacks it has an empty text.
pub struct RustSource<'a> {
    pub path: &'a str,
    pub old: &'a str,
    pub new: &'a str,
}

#[derive(Debug, Default)]
pub struct RestoredRustTests {
    /// The files in which an old test, or what it uses, has changed.
    pub changed: Vec<String>,
    /// The text of each file with the old tests in place of the new.
    pub texts: Vec<(String, String)>,
    /// The changed tests that cannot be put back, because their file or module has gone.
    pub orphaned: Vec<String>,
}

pub fn restore(sources: &[RustSource]) -> RestoredRustTests {
    let parse = |text| RustFile::parse(text).unwrap_or_default();
    let files: Vec<_> = sources.iter().map(|it| (it, parse(it.old), parse(it.new))).collect();
    let all_new = files.iter().flat_map(|(_, _, new)| new.functions());
    let all_new: HashSet<_> = all_new.map(|function| &function.fingerprint).collect();
    let new_examples: HashSet<_> = sources.iter().flat_map(|it| doc_examples(it.new)).collect();

    let mut restored = RestoredRustTests::default();
    for (source, old, new) in &files {
        let is_edited = |function: &TestFunction| !all_new.contains(&function.fingerprint);
        let has_moved_out = |function: &TestFunction| {
            !is_edited(function) && new.functions().all(|it| it.fingerprint != function.fingerprint)
        };
        let has_module = |item: &&TestItem| {
            !source.new.is_empty() && new.modules.iter().any(|(path, _)| *path == item.module)
        };
        let (kept, orphaned): (Vec<_>, Vec<_>) = old.items.iter().partition(has_module);
        let orphaned = orphaned.iter().flat_map(|item| &item.functions).filter(|it| is_edited(it));
        restored.orphaned.extend(orphaned.map(|it| format!("{}::{}", source.path, it.name)));
        if source.new.is_empty() {
            continue;
        }
        // A module whose tests all moved elsewhere unchanged is not restored, as its helpers moved with them.
        let stays = |item: &&TestItem| {
            item.functions.is_empty() || !item.functions.iter().all(has_moved_out)
        };
        let kept: Vec<_> = kept.into_iter().filter(stays).collect();
        let mut lost_examples = doc_examples(source.old);
        lost_examples.retain(|example| !new_examples.contains(example));

        let old_support: HashSet<_> = old.items.iter().flat_map(|item| &item.support).collect();
        let new_support: HashSet<_> = new.items.iter().flat_map(|item| &item.support).collect();
        // A new test module cannot affect other code. Any other new test-only item could replace real code.
        let reaches_old_tests = |item: &TestItem| !kept.is_empty() || !item.is_module;
        let adds_support =
            |item: &TestItem| item.support.iter().any(|it| !old_support.contains(it));
        if !lost_examples.is_empty()
            || kept.iter().flat_map(|item| &item.functions).any(is_edited)
            || kept.iter().flat_map(|item| &item.support).any(|it| !new_support.contains(it))
            || new.items.iter().any(|item| reaches_old_tests(item) && adds_support(item))
        {
            restored.changed.push(source.path.into());
        }

        let old_text = |item: &TestItem| {
            let moved = item.functions.iter().filter(|it| has_moved_out(it));
            let removals = moved.map(|function| (function.range.clone(), String::new()));
            splice(source.old, item.range.clone(), removals.collect())
        };
        let mut text = with_items(source.new, new, &kept, old_text);
        for (number, example) in lost_examples.iter().enumerate() {
            text +=
                &format!("\n{example}#[cfg(doctest)]\npub struct {OLD_EXAMPLE_PREFIX}{number};\n");
        }
        restored.texts.extend((text != source.new).then(|| (source.path.into(), text)));
    }
    restored
}

/// Returns `text` with its test items, which `file` describes, replaced by `items`.
fn with_items(
    text: &str,
    file: &RustFile,
    items: &[&TestItem],
    text_of: impl Fn(&TestItem) -> String,
) -> String {
    let mut edits = Vec::new();
    for (module, end) in &file.modules {
        let mut old = items.iter().filter(|item| item.module == *module).map(|item| text_of(item));
        for new in file.items.iter().filter(|item| item.module == *module) {
            edits.push((new.range.clone(), old.next().unwrap_or_default()));
        }
        edits.extend(old.map(|item| (*end..*end, format!("\n{item}\n"))));
    }
    splice(text, 0..text.len(), edits)
}

/// Returns the range `whole` of `text` with `edits` applied. A removal also removes the whitespace before it.
fn splice(text: &str, whole: Range<usize>, mut edits: Vec<(Range<usize>, String)>) -> String {
    edits.sort_by_key(|(range, _)| range.start);
    let (mut spliced, mut copied) = (String::new(), whole.start);
    for (range, replacement) in edits {
        let before = text.get(copied..range.start).unwrap_or_default();
        let follows_comment = before.trim_end().lines().last().is_some_and(|it| it.contains("//"));
        spliced +=
            if replacement.is_empty() && !follows_comment { before.trim_end() } else { before };
        spliced += &replacement;
        copied = range.end;
    }
    spliced + text.get(copied..whole.end).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    const OLD: &str = "//! Süms.\n\n/// ```\n/// assert_eq!(c::add(1, 1), 2);\n/// ```\n\
                       pub fn add(a: u8, b: u8) -> u8 {\n    a + b\n}\n\n#[cfg(test)]\nmod tests {\n    \
                       use super::*;\n\n    #[test]\n    fn adds() {\n        assert_eq!(add(1, 2), 3);\n    }\n}\n";

    fn after(new: &str) -> RestoredRustTests {
        restore(&[RustSource { path: "lib.rs", old: OLD, new }])
    }

    #[test]
    fn an_edited_test_goes_back_and_the_code_stays_new() {
        let new_code = OLD.replace("a + b", "a - b");
        for (from, to) in [
            ("2), 3)", "2), 255)"),
            ("#[test]", "#[test]\n    #[should_panic]"),
            ("use super::*;", "fn add(_: u8, _: u8) -> u8 { 3 }"),
            ("    #[test]\n", ""),
        ] {
            let restored = after(&new_code.replace(from, to));
            assert_eq!(restored.changed, ["lib.rs"], "{to}");
            assert_eq!(restored.texts, [("lib.rs".to_owned(), new_code.clone())], "{to}");
        }
    }

    #[test]
    fn new_code_and_new_or_renamed_tests_change_nothing() {
        for (from, to) in [
            ("a + b", "b + a"),
            ("fn adds", "fn sums"),
            ("add(1, 2), 3)", "\n add(1, 2),\n 3,\n)"),
            ("    #[test]", "    #[test]\n    fn more() {}\n    #[test]"),
        ] {
            assert_eq!(after(&OLD.replace(from, to)).changed, [""; 0], "{to}");
        }
    }

    #[test]
    fn tests_may_move_to_another_file_only_as_they_are() {
        let moved = |new| {
            restore(&[
                RustSource { path: "a.rs", old: OLD, new: "" },
                RustSource { path: "b.rs", old: "", new },
            ])
        };
        assert!(moved(OLD).orphaned.is_empty() && moved(OLD).changed.is_empty());
        assert_eq!(moved(&OLD.replace("2), 3)", "2), 4)")).orphaned, ["a.rs::adds"]);
    }

    #[test]
    fn a_test_that_a_macro_writes_goes_back_too() {
        let old = "macro_rules! case { ($n:ident, $v:expr) => { #[test] fn $n() { assert!($v) } }; }\ncase!(a, f());\n";
        let restored =
            restore(&[RustSource { path: "a.rs", old, new: &old.replace("f())", "true)") }]);
        assert_eq!((restored.changed.len(), restored.texts[0].1.as_str()), (1, old));
    }

    #[test]
    fn an_edited_example_runs_as_it_was() {
        let restored = after(&OLD.replace("1), 2)", "1), 0)"));
        assert!(
            restored.texts[0]
                .1
                .ends_with("1), 2);\n/// ```\n#[cfg(doctest)]\npub struct OldDocExample0;\n")
        );
    }
}
