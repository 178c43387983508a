//! Puts values into a shell command so that they stay data, however the command quotes them.
//!
//! A plain word goes in as it is. Any other value is assigned to a variable ahead of the command,
//! and only that variable's name goes in, spelled for the quotes that are open at that point.
//! `template` calls it for every command of a plan, and has its tests.

use crate::text::shell_quote;

/// A piece of a filled-in template: the template's own text, or the value of a placeholder.
pub enum TemplatePiece<'a> {
    Text(&'a str),
    Value(String),
}

const NUMERIC_COMPARISONS: [&str; 6] = ["-eq", "-ne", "-lt", "-le", "-gt", "-ge"];

/// Joins `pieces` into a shell command. Fails if a value is in a place where it cannot be kept as data.
pub fn command(pieces: &[TemplatePiece]) -> Result<String, String> {
    let (mut values, mut command) = (Vec::new(), String::new());
    let compares_numbers = pieces.iter().any(|piece| {
        let is_comparison = |word: &str| NUMERIC_COMPARISONS.contains(&word);
        matches!(piece, TemplatePiece::Text(text) if text.split_whitespace().any(is_comparison))
    });
    for piece in pieces {
        match piece {
            TemplatePiece::Text(text) => command.push_str(text),
            TemplatePiece::Value(value) if is_plain_word(value) => command.push_str(value),
            TemplatePiece::Value(value) if value.contains('\0') => {
                return Err("a value in a command cannot hold a NUL character".into());
            }
            TemplatePiece::Value(value) if is_bash_arithmetic(&command, compares_numbers) => {
                return Err(format!("the value {value:?} cannot safely stand in arithmetic"));
            }
            TemplatePiece::Value(value) => {
                if !values.contains(&value) {
                    values.push(value);
                }
                let number =
                    values.iter().position(|known| *known == value).unwrap_or_default() + 1;
                let quoted = quote_variable(&command, &format!("${{ORCHESTRATE_VALUE_{number}}}"));
                command.push_str(&quoted.map_err(|place| {
                    format!("the value {value:?} cannot safely stand in {place}")
                })?);
            }
        }
    }
    let assign = |(index, value): (usize, &&String)| {
        format!("export ORCHESTRATE_VALUE_{}={}; ", index + 1, shell_quote(value))
    };
    Ok(values.iter().enumerate().map(assign).chain([command]).collect())
}

fn is_plain_word(value: &str) -> bool {
    !value.is_empty()
        && value
            .chars()
            .all(|character| character.is_alphanumeric() || "-_./:@+".contains(character))
}

/// Whether bash would evaluate what follows `before`, and so run a command in it, outside `(( ))`.
fn is_bash_arithmetic(before: &str, compares_numbers: bool) -> bool {
    let unclosed = |open: &str, close: &str| {
        Some(before.rsplit_once(open)?.1).filter(|it| !it.contains(close))
    };
    let is_subscript_or_offset = |expansion: &str| {
        let rest =
            expansion.trim_start_matches(|it: char| it.is_alphanumeric() || "_#!@".contains(it));
        rest.starts_with('[')
            || rest.strip_prefix(':').is_some_and(|it| !it.starts_with(['-', '=', '+', '?']))
    };
    let statement = before.rsplit([';', '&', '|', '\n']).next().unwrap_or_default();
    (compares_numbers && unclosed("[[", "]]").is_some())
        || unclosed("$[", "]").is_some()
        || unclosed("${", "}").is_some_and(is_subscript_or_offset)
        || statement.split_whitespace().next() == Some("let")
}

/// A quote or other shell construct that is still open at some point of a command.
enum OpenConstruct {
    /// `Single` and `Double` hold the offset of their opening quote.
    Single(usize),
    Double(usize),
    Brackets,
    Backticks,
    Arithmetic,
    Comment,
    HereDocument {
        end: String,
        expands: bool,
    },
}

/// How to write `variable` after `before`, so that it gives its value as one piece of text.
fn quote_variable(before: &str, variable: &str) -> Result<String, &'static str> {
    let open = open_at_end(before);
    if open.iter().any(|open| matches!(open, OpenConstruct::Arithmetic)) {
        return Err("arithmetic");
    }
    Ok(match open.last() {
        // The text of `sh -c '…'` is a command of its own, and that shell must do the expanding.
        Some(&OpenConstruct::Single(start)) if starts_inner_command(&before[..start]) => {
            quote_variable(&before[start + 1..], variable)?.replace('\'', r"'\''")
        }
        Some(&OpenConstruct::Double(start)) if starts_inner_command(&before[..start]) => {
            let inner = before[start + 1..].replace("\\\"", "\"").replace("\\$", "$");
            quote_variable(&inner, variable)?
                .replace('\\', r"\\")
                .replace('"', "\\\"")
                .replace('$', r"\$")
        }
        Some(OpenConstruct::Single(_)) => format!("'\"{variable}\"'"),
        Some(OpenConstruct::Double(_) | OpenConstruct::HereDocument { expands: true, .. }) => {
            variable.to_owned()
        }
        Some(OpenConstruct::HereDocument { .. }) => {
            return Err("a here-document whose end mark is quoted");
        }
        None if starts_inner_command(before) => format!("'\"{variable}\"'"),
        _ => format!("\"{variable}\""),
    })
}

/// Whether the next word is one that a shell will run: after `sh -c`, or anywhere after `eval`.
fn starts_inner_command(before: &str) -> bool {
    let words: Vec<_> = before
        .rsplit([';', '&', '|', '(', '\n'])
        .next()
        .unwrap_or_default()
        .split_whitespace()
        .collect();
    let is_shell = |word: &&str| {
        ["sh", "bash", "zsh", "dash", "ksh"].contains(&word.rsplit('/').next().unwrap_or(word))
    };
    let is_flag_c =
        |word: &&str| word.starts_with('-') && !word.starts_with("--") && word.contains('c');
    words.first() == Some(&"eval")
        || (words.iter().any(is_shell) && words.last().is_some_and(is_flag_c))
}

/// The constructs that are still open at the end of `command`, outermost first.
fn open_at_end(command: &str) -> Vec<OpenConstruct> {
    let (mut open, mut documents) = (Vec::new(), Vec::new());
    let mut characters = command.char_indices();
    while let Some((at, character)) = characters.next() {
        let (before, rest) = command.split_at(at);
        match (open.last(), character) {
            (Some(OpenConstruct::Single(_)), '\'')
            | (Some(OpenConstruct::Double(_)), '"')
            | (Some(OpenConstruct::Backticks), '`') => drop(open.pop()),
            (Some(OpenConstruct::Brackets | OpenConstruct::Arithmetic), ')') => drop(open.pop()),
            (Some(OpenConstruct::HereDocument { end, .. }), '\n')
                if before.rsplit('\n').next().map(str::trim_start) == Some(end) =>
            {
                open.pop();
            }
            (Some(OpenConstruct::Comment), '\n') => {
                open.pop();
                open.extend(documents.drain(..).rev());
            }
            (
                Some(
                    OpenConstruct::Single(_)
                    | OpenConstruct::Comment
                    | OpenConstruct::HereDocument { expands: false, .. },
                ),
                _,
            ) => {}
            (_, '\\') => drop(characters.next()),
            (_, '`') => open.push(OpenConstruct::Backticks),
            (_, '(') if before.ends_with("$(") => open.push(OpenConstruct::Arithmetic),
            (_, '(') if before.ends_with('$') => open.push(OpenConstruct::Brackets),
            (Some(OpenConstruct::Double(_) | OpenConstruct::HereDocument { .. }), _) => {}
            (_, '(') if before.ends_with('(') => open.push(OpenConstruct::Arithmetic),
            (_, '(') => open.push(OpenConstruct::Brackets),
            (_, '\'') => open.push(OpenConstruct::Single(at)),
            (_, '"') => open.push(OpenConstruct::Double(at)),
            (_, '#') if before.is_empty() || before.ends_with([' ', '\t', '\n', ';']) => {
                open.push(OpenConstruct::Comment)
            }
            (_, '<')
                if rest.starts_with("<<") && !rest.starts_with("<<<") && !before.ends_with('<') =>
            {
                let mark = rest[2..]
                    .trim_start_matches(['-', ' '])
                    .split([' ', '\n', ';', '|', '>', ')'])
                    .next()
                    .unwrap_or_default();
                let end = mark.replace(['\'', '"', '\\'], "");
                documents.push(OpenConstruct::HereDocument { expands: end == mark, end });
            }
            (_, '\n') => open.extend(documents.drain(..).rev()),
            _ => {}
        }
    }
    open
}
