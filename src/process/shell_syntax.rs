//! Parses shell commands, with limits on their size and nesting. `strict_shell` and `broker` call it.

use brush_parser::ast::Program;
use brush_parser::{Parser, ParserOptions};

pub const MAX_NESTING: usize = 8;
const MAX_LENGTH: usize = 128 << 10;

/// Parses `command`. Returns `None` if it has a syntax error, or is too large or too deeply nested.
pub fn parse(command: &str) -> Option<Program> {
    let parse = || Parser::new(command.as_bytes(), &ParserOptions::default()).parse_program().ok();
    // The parser has not been proved free of panics, and its input may be an agent's.
    is_within_limits(command).then(|| std::panic::catch_unwind(parse).ok()?)?
}

/// Whether `command` is safe to parse. The parser recurses and backtracks, so deep nesting could exhaust the stack or
/// take for ever.
fn is_within_limits(command: &str) -> bool {
    let (mut depth, mut max_depth) = (0_usize, 0);
    for byte in command.bytes() {
        match byte {
            b'(' | b'{' | b'[' => depth += 1,
            b')' | b'}' | b']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        max_depth = max_depth.max(depth);
    }
    let words = command.split(|letter: char| !letter.is_alphanumeric() && letter != '!');
    let openers = words
        .filter(|word| ["if", "case", "do", "while", "until", "coproc", "!"].contains(word))
        .count();
    let expansions = command.matches("$(").count() + command.matches("${").count();
    command.len() <= MAX_LENGTH && max_depth <= MAX_NESTING && openers + expansions <= 100
}
