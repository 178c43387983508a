//! Parses a shell line into the commands that it runs and the files that it redirects to.
//! `policy` judges the result, and `checks` uses it too.

use brush_parser::ParserOptions;
use brush_parser::ast::{
    Command, CommandPrefixOrSuffixItem as Item, CompoundCommand, CompoundList, IoFileRedirectKind,
    IoFileRedirectTarget, IoRedirect, RedirectList, SimpleCommand,
};
use brush_parser::word::{self, WordPiece, WordPieceWithSource};

use super::shell_word::ShellWord;
use super::wrapper_commands::{self, InnerCommand};
use crate::process::shell_syntax;

const MAX_COMMANDS: usize = 500;
/// Each argument of a wrapper such as `xargs` starts a reading, so their size would grow as the square of the line's.
const MAX_READING_BYTES: usize = 8 << 20;

/// What a shell line does, as far as parsing can tell.
#[derive(Debug, Default)]
pub struct ParsedShellLine {
    /// The commands that it runs. Each must be allowed for the line to be allowed.
    pub commands: Vec<Vec<ShellWord>>,
    /// Every way to read each command, with and without its wrappers. A `deny` or `ask` rule may match any of them.
    pub readings: Vec<Vec<ShellWord>>,
    pub writes: Vec<ShellWord>,
    pub reads: Vec<ShellWord>,
    /// The line does more than its commands' words say, as with `$(…)`, so no rule with a pattern allows it.
    pub has_hidden_effects: bool,
    /// Part of the line could not be parsed, so it may run anything.
    pub is_opaque: bool,
    depth: usize,
    reading_bytes: usize,
}

impl ParsedShellLine {
    pub fn parse(line: &str) -> Self {
        let parse = || {
            let mut script = Self::default();
            script.visit_line(line);
            script
        };
        // The parser has not been proved free of panics, and its input is an agent's.
        std::panic::catch_unwind(parse).unwrap_or(Self::opaque())
    }

    pub fn opaque() -> Self {
        Self { is_opaque: true, ..Self::default() }
    }

    /// The arguments of its commands that print files.
    pub fn files_printed(&self) -> impl Iterator<Item = &ShellWord> {
        const PRINTERS: [&str; 8] = ["cat", "head", "tail", "sed", "nl", "less", "more", "bat"];
        self.readings
            .iter()
            .filter(|words| PRINTERS.contains(&&*words[0].text))
            .flat_map(|words| &words[1..])
    }

    fn visit_line(&mut self, line: &str) {
        let Some(program) =
            (self.depth < shell_syntax::MAX_NESTING).then(|| shell_syntax::parse(line)).flatten()
        else {
            self.is_opaque = true;
            return;
        };
        self.depth += 1;
        program.complete_commands.iter().for_each(|list| self.visit_list(list));
        self.depth -= 1;
    }

    fn visit_list(&mut self, list: &CompoundList) {
        for (_, pipeline) in list.0.iter().flat_map(|item| &item.0) {
            pipeline.seq.iter().for_each(|command| self.visit_command(command));
        }
    }

    fn visit_command(&mut self, command: &Command) {
        match command {
            Command::Simple(simple) => self.visit_simple(simple),
            Command::Compound(compound, redirects) => {
                self.visit_compound(compound, redirects.as_ref())
            }
            Command::Function(function) => {
                // It can take the name of a command that is allowed.
                self.has_hidden_effects = true;
                self.visit_compound(&function.body.0, function.body.1.as_ref());
            }
            Command::ExtendedTest(test, redirects) => {
                self.visit_unparsed(&test.expr.to_string());
                self.visit_redirects(redirects.as_ref());
            }
        }
    }

    fn visit_compound(&mut self, compound: &CompoundCommand, redirects: Option<&RedirectList>) {
        self.visit_redirects(redirects);
        match compound {
            CompoundCommand::BraceGroup(group) => self.visit_list(&group.list),
            CompoundCommand::Subshell(subshell) => self.visit_list(&subshell.list),
            CompoundCommand::ForClause(clause) => {
                self.has_hidden_effects |= wrapper_commands::alters_programs(&clause.variable_name);
                for value in clause.values.iter().flatten() {
                    self.visit_word(&value.value);
                }
                self.visit_list(&clause.body.list);
            }
            CompoundCommand::WhileClause(clause) | CompoundCommand::UntilClause(clause) => {
                self.visit_list(&clause.0);
                self.visit_list(&clause.1.list);
            }
            CompoundCommand::IfClause(clause) => {
                let elses = clause
                    .elses
                    .iter()
                    .flatten()
                    .flat_map(|other| other.condition.iter().chain([&other.body]));
                [&clause.condition, &clause.then]
                    .into_iter()
                    .chain(elses)
                    .for_each(|list| self.visit_list(list));
            }
            CompoundCommand::CaseClause(clause) => {
                for word in
                    clause.cases.iter().flat_map(|case| &case.patterns).chain([&clause.value])
                {
                    self.visit_word(&word.value);
                }
                clause
                    .cases
                    .iter()
                    .flat_map(|case| &case.cmd)
                    .for_each(|list| self.visit_list(list));
            }
            // The parser also reads two nested subshells, `((…))`, as arithmetic.
            CompoundCommand::Arithmetic(arithmetic) => {
                self.is_opaque = true;
                self.visit_line(&arithmetic.expr.value);
            }
            _ => self.is_opaque = true,
        }
    }

    fn visit_simple(&mut self, simple: &SimpleCommand) {
        let mut words = Vec::new();
        for item in simple.prefix.iter().flat_map(|prefix| &prefix.0) {
            // What comes before the name is an assignment.
            let assignment = self.visit_item(item);
            self.has_hidden_effects |=
                assignment.is_some_and(|word| wrapper_commands::alters_programs(&word.text));
        }
        words.extend(simple.word_or_name.as_ref().map(|name| self.visit_word(&name.value)));
        words.extend(
            simple
                .suffix
                .iter()
                .flat_map(|suffix| &suffix.0)
                .filter_map(|item| self.visit_item(item)),
        );
        self.add_command(&words, true);
    }

    /// `is_certain` is false for what may be only an argument of a wrapper such as `xargs`.
    fn add_command(&mut self, words: &[ShellWord], is_certain: bool) {
        if words.is_empty() {
            return;
        }
        if self.readings.len() > MAX_COMMANDS || self.reading_bytes > MAX_READING_BYTES {
            self.is_opaque = true;
            return;
        }
        self.reading_bytes +=
            words.iter().map(|word| 2 * size_of::<ShellWord>() + word.text.len()).sum::<usize>();
        self.readings.extend(wrapper_commands::spellings(words));
        match wrapper_commands::inner_command(words) {
            InnerCommand::Command { words, alters_programs } => {
                self.has_hidden_effects |= alters_programs;
                self.add_command(words, is_certain);
            }
            InnerCommand::Line(line) => self.visit_line(&line),
            InnerCommand::Unknown => self.is_opaque = true,
            InnerCommand::InArguments if is_certain => {
                self.commands.push(words.to_vec());
                (1..words.len()).for_each(|start| self.add_command(&words[start..], false));
            }
            InnerCommand::Nothing if is_certain => self.commands.push(words.to_vec()),
            InnerCommand::Nothing | InnerCommand::InArguments => {}
        }
    }

    fn visit_item(&mut self, item: &Item) -> Option<ShellWord> {
        match item {
            Item::Word(word) | Item::AssignmentWord(_, word) => {
                return Some(self.visit_word(&word.value));
            }
            Item::IoRedirect(redirect) => self.visit_redirect(redirect),
            Item::ProcessSubstitution(_, subshell) => self.visit_substitution(&subshell.list),
        }
        None
    }

    fn visit_substitution(&mut self, list: &CompoundList) {
        self.has_hidden_effects = true;
        self.visit_list(list);
    }

    fn visit_redirects(&mut self, redirects: Option<&RedirectList>) {
        redirects
            .iter()
            .flat_map(|list| &list.0)
            .for_each(|redirect| self.visit_redirect(redirect));
    }

    fn visit_redirect(&mut self, redirect: &IoRedirect) {
        use IoFileRedirectTarget::{Duplicate, Fd, Filename, ProcessSubstitution};
        let (target, is_read) = match redirect {
            IoRedirect::File(_, _, Duplicate(to))
                if to.value == "-" || to.value.parse::<u32>().is_ok() =>
            {
                return;
            }
            IoRedirect::File(_, kind, Filename(target) | Duplicate(target)) => {
                (target, matches!(kind, IoFileRedirectKind::Read))
            }
            IoRedirect::OutputAndError(target, _) => (target, false),
            IoRedirect::File(_, _, ProcessSubstitution(_, subshell)) => {
                return self.visit_substitution(&subshell.list);
            }
            IoRedirect::HereString(_, text) => return drop(self.visit_word(&text.value)),
            IoRedirect::HereDocument(_, here) if here.requires_expansion => {
                return self.visit_unparsed(&here.doc.value);
            }
            IoRedirect::HereDocument(..) | IoRedirect::File(_, _, Fd(_)) => return,
        };
        let target = self.visit_word(&target.value);
        if is_read { self.reads.push(target) } else { self.writes.push(target) }
    }

    /// Handles text that the shell expands and we do not parse. A command substitution in it makes the line opaque.
    fn visit_unparsed(&mut self, text: &str) {
        self.is_opaque |= text.contains("$(") || text.contains('`');
    }

    fn visit_word(&mut self, source: &str) -> ShellWord {
        let mut word = ShellWord { text: String::new(), is_literal: true };
        match word::parse(source, &ParserOptions::default()) {
            Ok(pieces) => self.visit_pieces(source, &pieces, false, &mut word),
            Err(_) => self.is_opaque = true,
        }
        word
    }

    fn visit_pieces(
        &mut self,
        source: &str,
        pieces: &[WordPieceWithSource],
        quoted: bool,
        word: &mut ShellWord,
    ) {
        for WordPieceWithSource { piece, start_index, end_index } in pieces {
            let written = source.get(*start_index..*end_index).unwrap_or(source);
            match piece {
                WordPiece::Text(text) => {
                    let expands =
                        text.contains(['*', '?', '[', '{']) && !["[", "{}"].contains(&source);
                    word.is_literal &= quoted || !expands;
                    word.text.push_str(text);
                }
                WordPiece::SingleQuotedText(text) => word.text.push_str(text),
                WordPiece::EscapeSequence(text) => {
                    word.text.push_str(text.strip_prefix('\\').unwrap_or(text))
                }
                WordPiece::DoubleQuotedSequence(inner)
                | WordPiece::GettextDoubleQuotedSequence(inner) => {
                    self.visit_pieces(source, inner, true, word);
                }
                expansion => {
                    word.is_literal = false;
                    word.text.push_str(written);
                    if let WordPiece::CommandSubstitution(line)
                    | WordPiece::BackquotedCommandSubstitution(line) = expansion
                    {
                        self.has_hidden_effects = true;
                        self.visit_line(line);
                    } else {
                        self.visit_unparsed(written.strip_prefix("$((").unwrap_or(written));
                    }
                }
            }
        }
    }
}
