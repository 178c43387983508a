//! Decides whether two globs could match the same path. `schedule` uses it to compare the `writes` of tasks.

const SPECIAL: [char; 6] = ['*', '?', '[', ']', '{', '}'];

/// Whether some path could match both globs. When in doubt, it says yes. As everywhere, a glob also covers what is
/// beneath its match.
pub fn globs_may_overlap(one: &str, other: &str) -> bool {
    // After `**` or an unclosed brace, the two globs can no longer be compared folder by folder.
    let is_open =
        |name: &str| name.contains("**") || name.matches('{').count() > name.matches('}').count();
    let names = one.split('/').zip(other.split('/'));
    names.take_while(|(one, other)| !is_open(one) && !is_open(other)).all(names_may_overlap)
}

fn names_may_overlap((one, other): (&str, &str)) -> bool {
    match (fixed_ends(one), fixed_ends(other)) {
        (None, None) => one == other,
        (Some((start, end)), None) => other.starts_with(start) && other.ends_with(end),
        (None, Some(_)) => names_may_overlap((other, one)),
        (Some(one), Some(other)) => {
            (one.0.starts_with(other.0) || other.0.starts_with(one.0))
                && (one.1.ends_with(other.1) || other.1.ends_with(one.1))
        }
    }
}

/// What comes before the first wildcard, and after the last. `None` if there is none.
fn fixed_ends(name: &str) -> Option<(&str, &str)> {
    Some((name.split_once(SPECIAL)?.0, name.rsplit_once(SPECIAL)?.1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globs_overlap_unless_some_name_tells_them_apart() {
        for (one, other, expected) in [
            ("src", "src/api/login.rs", true),
            ("src/**", "src/*.rs", true),
            ("**/*.md", "docs", true),
            ("src/*.rs", "src/main.rs", true),
            ("src/a*", "src/*z", true),
            ("{a/b,c}/d", "c/d", true),
            ("src/api/**", "src/db/**", false),
            ("src/*.rs", "src/*.md", false),
            ("src/a*", "src/b.rs", false),
            ("*/tests", "api/src/lib.rs", false),
            ("docs", "docs2", false),
        ] {
            assert_eq!(globs_may_overlap(one, other), expected, "{one} {other}");
            assert_eq!(globs_may_overlap(other, one), expected, "{other} {one}");
        }
    }
}
