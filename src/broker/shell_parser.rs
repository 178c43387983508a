//! Parses a shell line into the commands that it runs and the files that it redirects to.
//! `policy` judges the result, and `checks` uses it too.

use brush_parser::ParserOptions;
use brush_parser::ast::{
    Command, CommandPrefixOrSuffixItem as Item, CompoundCommand, CompoundList, IoFileRedirectKind,
    IoFileRedirectTarget, IoRedirect, RedirectList, SimpleCommand,
};
use brush_parser::word::{self, WordPiece, WordPieceWithSource};

use super::shell_word::Word;
use super::wrapper_commands::{self, Inner};
use crate::process::syntax;

const MOST_COMMANDS: usize = 500;

/// What a shell line does, as far as parsing can tell.
#[derive(Debug, Default)]
pub struct Script {
    /// The commands that it runs. Each must be allowed for the line to be allowed.
    pub commands: Vec<Vec<Word>>,
    /// Every way to read each command, with and without its wrappers. A `deny` or `ask` rule may match any of them.
    pub readings: Vec<Vec<Word>>,
    pub writes: Vec<Word>,
    pub reads: Vec<Word>,
    /// The line does more than its commands' words say, as with `$(…)`, so no rule with a pattern allows it.
    pub has_hidden_effects: bool,
    /// Part of the line could not be parsed, so it may run anything.
    pub is_opaque: bool,
    depth: usize,
}

impl Script {
    pub fn parse(line: &str) -> Self {
        let parse = || {
            let mut script = Self::default();
            script.line(line);
            script
        };
        // The parser has not been proved free of panics, and its input is an agent's.
        std::panic::catch_unwind(parse).unwrap_or(Self::opaque())
    }

    pub fn opaque() -> Self {
        Self { is_opaque: true, ..Self::default() }
    }

    /// The arguments of its commands that print files.
    pub fn files_printed(&self) -> impl Iterator<Item = &Word> {
        const PRINTERS: [&str; 8] = ["cat", "head", "tail", "sed", "nl", "less", "more", "bat"];
        self.readings
            .iter()
            .filter(|words| PRINTERS.contains(&&*words[0].text))
            .flat_map(|words| &words[1..])
    }

    fn line(&mut self, line: &str) {
        let Some(program) =
            (self.depth < syntax::MAX_NESTING).then(|| syntax::parse(line)).flatten()
        else {
            self.is_opaque = true;
            return;
        };
        self.depth += 1;
        program.complete_commands.iter().for_each(|list| self.list(list));
        self.depth -= 1;
    }

    fn list(&mut self, list: &CompoundList) {
        for (_, pipeline) in list.0.iter().flat_map(|item| &item.0) {
            pipeline.seq.iter().for_each(|command| self.command(command));
        }
    }

    fn command(&mut self, command: &Command) {
        match command {
            Command::Simple(simple) => self.simple(simple),
            Command::Compound(compound, redirects) => self.compound(compound, redirects.as_ref()),
            Command::Function(function) => {
                // It can take the name of a command that is allowed.
                self.has_hidden_effects = true;
                self.compound(&function.body.0, function.body.1.as_ref());
            }
            Command::ExtendedTest(test, redirects) => {
                self.unread(&test.expr.to_string());
                self.redirects(redirects.as_ref());
            }
        }
    }

    fn compound(&mut self, compound: &CompoundCommand, redirects: Option<&RedirectList>) {
        self.redirects(redirects);
        match compound {
            CompoundCommand::BraceGroup(group) => self.list(&group.list),
            CompoundCommand::Subshell(subshell) => self.list(&subshell.list),
            CompoundCommand::ForClause(clause) => {
                self.has_hidden_effects |= wrapper_commands::steers_programs(&clause.variable_name);
                for value in clause.values.iter().flatten() {
                    self.word(&value.value);
                }
                self.list(&clause.body.list);
            }
            CompoundCommand::WhileClause(clause) | CompoundCommand::UntilClause(clause) => {
                self.list(&clause.0);
                self.list(&clause.1.list);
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
                    .for_each(|list| self.list(list));
            }
            CompoundCommand::CaseClause(clause) => {
                for word in
                    clause.cases.iter().flat_map(|case| &case.patterns).chain([&clause.value])
                {
                    self.word(&word.value);
                }
                clause.cases.iter().flat_map(|case| &case.cmd).for_each(|list| self.list(list));
            }
            // The parser also reads two nested subshells, `((…))`, as arithmetic.
            CompoundCommand::Arithmetic(arithmetic) => {
                self.is_opaque = true;
                self.line(&arithmetic.expr.value);
            }
            _ => self.is_opaque = true,
        }
    }

    fn simple(&mut self, simple: &SimpleCommand) {
        let mut words = Vec::new();
        for item in simple.prefix.iter().flat_map(|prefix| &prefix.0) {
            // What comes before the name is an assignment.
            let assignment = self.item(item);
            self.has_hidden_effects |=
                assignment.is_some_and(|word| wrapper_commands::steers_programs(&word.text));
        }
        words.extend(simple.word_or_name.as_ref().map(|name| self.word(&name.value)));
        words.extend(
            simple.suffix.iter().flat_map(|suffix| &suffix.0).filter_map(|item| self.item(item)),
        );
        self.run(&words, true);
    }

    /// `is_certain` is false for what may be only an argument of a wrapper such as `xargs`.
    fn run(&mut self, words: &[Word], is_certain: bool) {
        if words.is_empty() {
            return;
        }
        if self.readings.len() > MOST_COMMANDS {
            self.is_opaque = true;
            return;
        }
        self.readings.extend(wrapper_commands::spellings(words));
        match wrapper_commands::look_inside(words) {
            Inner::Command { words, steered } => {
                self.has_hidden_effects |= steered;
                self.run(words, is_certain);
            }
            Inner::Line(line) => self.line(&line),
            Inner::Unknown => self.is_opaque = true,
            Inner::Somewhere if is_certain => {
                self.commands.push(words.to_vec());
                (1..words.len()).for_each(|start| self.run(&words[start..], false));
            }
            Inner::Nothing if is_certain => self.commands.push(words.to_vec()),
            Inner::Nothing | Inner::Somewhere => {}
        }
    }

    fn item(&mut self, item: &Item) -> Option<Word> {
        match item {
            Item::Word(word) | Item::AssignmentWord(_, word) => {
                return Some(self.word(&word.value));
            }
            Item::IoRedirect(redirect) => self.redirect(redirect),
            Item::ProcessSubstitution(_, subshell) => self.substitute(&subshell.list),
        }
        None
    }

    fn substitute(&mut self, list: &CompoundList) {
        self.has_hidden_effects = true;
        self.list(list);
    }

    fn redirects(&mut self, redirects: Option<&RedirectList>) {
        redirects.iter().flat_map(|list| &list.0).for_each(|redirect| self.redirect(redirect));
    }

    fn redirect(&mut self, redirect: &IoRedirect) {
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
                return self.substitute(&subshell.list);
            }
            IoRedirect::HereString(_, text) => return drop(self.word(&text.value)),
            IoRedirect::HereDocument(_, here) if here.requires_expansion => {
                return self.unread(&here.doc.value);
            }
            IoRedirect::HereDocument(..) | IoRedirect::File(_, _, Fd(_)) => return,
        };
        let target = self.word(&target.value);
        if is_read { self.reads.push(target) } else { self.writes.push(target) }
    }

    /// Handles text that the shell expands and that we do not parse. A command substitution in it makes the line opaque.
    fn unread(&mut self, text: &str) {
        self.is_opaque |= text.contains("$(") || text.contains('`');
    }

    fn word(&mut self, source: &str) -> Word {
        let mut word = Word { text: String::new(), is_literal: true };
        match word::parse(source, &ParserOptions::default()) {
            Ok(pieces) => self.pieces(source, &pieces, false, &mut word),
            Err(_) => self.is_opaque = true,
        }
        word
    }

    fn pieces(
        &mut self,
        source: &str,
        pieces: &[WordPieceWithSource],
        quoted: bool,
        word: &mut Word,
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
                    self.pieces(source, inner, true, word);
                }
                expansion => {
                    word.is_literal = false;
                    word.text.push_str(written);
                    if let WordPiece::CommandSubstitution(line)
                    | WordPiece::BackquotedCommandSubstitution(line) = expansion
                    {
                        self.has_hidden_effects = true;
                        self.line(line);
                    } else {
                        self.unread(written.strip_prefix("$((").unwrap_or(written));
                    }
                }
            }
        }
    }
}
