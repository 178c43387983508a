//! One word of a parsed shell command. `shell_parser` makes these, and `wrapper_commands` and `policy` read them.

#[derive(Clone, Debug, PartialEq)]
pub struct ShellWord {
    /// The word without its quotes.
    pub text: String,
    /// False if the shell has yet to expand it.
    pub is_literal: bool,
}

pub fn join(words: &[ShellWord]) -> String {
    words.iter().map(|word| word.text.as_str()).collect::<Vec<_>>().join(" ")
}
