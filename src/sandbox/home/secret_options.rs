//! Finds the values in a list of options, such as `-Xmx1g -Dhttps.proxyPassword=x`, and empties the secret ones.
//! `scrub_credentials` calls it for the settings of the JVM's tools.

/// Empties the value of each `name=value` in `line` for which `is_secret(name, value)` holds. The name stays, so that
/// the quotes and separators around the option stay valid.
pub fn empty_secret_options(line: &str, mut is_secret: impl FnMut(&str, &str) -> bool) -> String {
    let (mut kept, mut rest, mut open_quote) = (String::new(), line, None);
    while let Some(next) = rest.chars().next() {
        rest = &rest[next.len_utf8()..];
        match (next, open_quote) {
            ('"' | '\'', None) => open_quote = Some(next),
            (_, Some(quote)) if next == quote => open_quote = None,
            ('=', _) => {
                let is_in_name = |it: char| it.is_ascii_alphanumeric() || "._-".contains(it);
                let name = &kept[kept.trim_end_matches(is_in_name).len()..];
                let (value, after) = rest.split_at(value_length(rest, open_quote));
                if !value.is_empty() && is_secret(name.trim_start_matches("-D"), value) {
                    rest = after;
                }
            }
            _ => {}
        }
        kept.push(next);
    }
    kept
}

/// The length of the value at the start of `text`. Inside quotes it can hold a space, so it lasts until the next option.
fn value_length(text: &str, open_quote: Option<char>) -> usize {
    let mut length = 0;
    while let Some(next) = text[length..].chars().next() {
        let after = &text[length + next.len_utf8()..];
        let is_separator =
            next.is_whitespace() && (open_quote.is_none() || after.trim_start().starts_with('-'));
        if is_separator || Some(next) == open_quote {
            break;
        }
        let quoted_length = match next {
            '"' | '\'' | '`' => match after.find(next) {
                Some(end) => end + 1,
                // It closes a quote that an earlier line opened.
                None if after.trim().is_empty() => break,
                None => 0,
            },
            '(' => after.find(')').map_or(0, |end| end + 1),
            _ => 0,
        };
        length += next.len_utf8() + quoted_length;
    }
    length
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_value_goes_and_the_syntax_around_it_stays() {
        for (line, expected) in [
            ("args=-Dpw=a -Xmx1g", "args=-Dpw= -Xmx1g"),
            ("-Dpw='a b' -Dc=d", "-Dpw= -Dc=d"),
            ("OPTS=\"-Dpw=a b -Dc=d -Dpw=e\"", "OPTS=\"-Dpw= -Dc=d -Dpw=\""),
            ("args('-Dpw=a', '-Dc=d')", "args('-Dpw=', '-Dc=d')"),
            ("  -Dpw=a\"", "  -Dpw=\""),
            ("export pw=$(cat a) b=é", "export pw= b=é"),
        ] {
            assert_eq!(empty_secret_options(line, |name, _| name == "pw"), expected);
        }
    }
}
