//! Rewrites a shell command to cover the cases that `set -e -o pipefail` gets wrong. `StrictScript` calls it, and it
//! does no I/O.
//!
//! - Each part of a pipeline but the last, a *writer*, runs in a subshell that takes SIGPIPE for success.
//! - In a check, a call after each statement fails the check where `set -e` would go on: after
//!   `a && b` and `! a`.
//!
//! The user's own text is kept as it is. A command that does not parse gets no insertions.

use brush_parser::ast::{
    AndOr, AndOrList, Command, CommandPrefixOrSuffixItem as Item, CompoundCommand, CompoundList,
    DoGroupCommand, IoFileRedirectTarget, IoRedirect, Pipeline, SeparatorOperator, SimpleCommand,
    SourceLocation, Word,
};
use brush_parser::word::{self, WordPiece, WordPieceWithSource};
use brush_parser::{ParserOptions, Token, TokenizerOptions, uncached_tokenize_str};

use super::CommandPurpose;
use crate::process::shell_syntax;
use crate::text;

const MAX_PART_NAME: usize = 200;

#[derive(Default)]
pub struct RewrittenCommand {
    pub text: String,
    /// Whether the command is one simple command, so that there is no part to name.
    pub is_lone_program: bool,
    pub negated_programs: Vec<String>,
}

/// What a failure means at some place in a command.
#[derive(Clone, Copy, PartialEq)]
enum FailureContext {
    /// A failure here fails the check.
    Required,
    /// A failure here fails the check, but `set -e` does not apply, as before `&&`.
    RequiredWithoutErrexit,
    /// The shell's own rules decide.
    Ordinary,
    /// A failure here only chooses a branch, as after `if`.
    Condition,
}

impl FailureContext {
    fn is_required(self) -> bool {
        matches!(self, Self::Required | Self::RequiredWithoutErrexit)
    }
}

pub fn rewrite(command: &str, purpose: CommandPurpose) -> RewrittenCommand {
    let context = if purpose == CommandPurpose::Check {
        FailureContext::Required
    } else {
        FailureContext::Ordinary
    };
    // `rewrite_in` also uses the word parser, which may panic like the command parser.
    let rewritten = std::panic::catch_unwind(|| rewrite_in(command, context));
    rewritten
        .ok()
        .flatten()
        .unwrap_or(RewrittenCommand { text: command.into(), ..RewrittenCommand::default() })
}

fn rewrite_in(command: &str, context: FailureContext) -> Option<RewrittenCommand> {
    let lists = shell_syntax::parse(command)?.complete_commands;
    let program = CompoundList(lists.into_iter().flat_map(|list| list.0).collect());
    let mut rewriter = Rewriter {
        source: command.chars().collect(),
        tokens: uncached_tokenize_str(command, &TokenizerOptions::default()).ok()?,
        edits: Vec::new(),
        negated_programs: Vec::new(),
    };
    rewriter.list(&program, context, None);
    let is_lone_program = matches!(&program.0[..], [only] if only.0.additional.is_empty()
        && !only.0.first.bang
        && matches!(only.0.first.seq[..], [Command::Simple(_)]));
    Some(RewrittenCommand {
        is_lone_program: is_lone_program && rewriter.edits.is_empty(),
        text: rewriter.edited(),
        negated_programs: rewriter.negated_programs,
    })
}

/// Collects the edits to one command. Positions count characters, as the parser's do.
struct Rewriter {
    source: Vec<char>,
    tokens: Vec<Token>,
    /// Each replaces the characters from its start to its end. They are made outermost first.
    edits: Vec<(usize, usize, String)>,
    negated_programs: Vec<String>,
}

impl Rewriter {
    /// Rewrites a list of statements. `end` is where a call can follow the last one, if its status would be lost.
    fn list(&mut self, list: &CompoundList, context: FailureContext, end: Option<usize>) {
        let starts: Vec<_> = list.0.iter().map(|item| self.start_of(&item.0.first)).collect();
        for (position, item) in list.0.iter().enumerate() {
            let statement = &item.0;
            let next = starts.get(position + 1).copied().unwrap_or(end);
            self.statement(statement, context);
            // A call resets `$_` and `PIPESTATUS`, so there is none where `set -e` is enough.
            let is_plain = statement.additional.is_empty()
                && !statement.first.bang
                && !matches!(statement.first.seq[..], [Command::Compound(..)]);
            let needs_a_call = context == FailureContext::RequiredWithoutErrexit
                || (context == FailureContext::Required && !is_plain);
            let is_waited_for = matches!(item.1, SeparatorOperator::Sequence);
            if let Some((start, next)) = starts[position].zip(next)
                && needs_a_call
                && is_waited_for
                && jump_of(statement).is_none()
            {
                let name = self.name_of(start, next);
                self.insert(next, format!("__orchestrate_require {name}; "));
            }
        }
    }

    fn statement(&mut self, statement: &AndOrList, context: FailureContext) {
        let jump = jump_of(statement);
        for (position, (_, pipeline)) in statement.iter().enumerate() {
            let later = &statement.additional[position..];
            let has_fallback = later.iter().any(|next| matches!(next, AndOr::Or(_)));
            let chooses =
                matches!(later.first(), Some(AndOr::And(_))) && (has_fallback || jump.is_some());
            let exits_on_failure = matches!(later, [AndOr::Or(only)] if matches!(jump_in(only), Some((Jump::Fail, _))));
            let context = match context {
                _ if pipeline.bang || chooses => FailureContext::Condition,
                _ if !context.is_required() || later.is_empty() => context,
                _ if has_fallback && !exits_on_failure => FailureContext::Ordinary,
                _ => FailureContext::RequiredWithoutErrexit,
            };
            self.pipeline(pipeline, context);
        }
        // `grep -q TODO file && exit 1` has passed when it does not exit, though its status is not 0.
        if let Some((Jump::Fail, exit)) = jump.filter(|_| context.is_required())
            && let Some(span) = exit.location()
        {
            self.insert(span.end.index, " || :".into());
        }
    }

    fn pipeline(&mut self, pipeline: &Pipeline, context: FailureContext) {
        // In `! pytest | grep -q FAILED`, only grep's status may count, or a failing pytest would make the line pass.
        let searches = matches!(pipeline.seq.last().and_then(program_of), Some("grep" | "rg"));
        let role =
            if context == FailureContext::Condition && searches { "ignored" } else { "counted" };
        for (position, part) in pipeline.seq.iter().enumerate() {
            if pipeline.bang {
                self.negated_programs.extend(program_of(part).map(str::to_owned));
            }
            let pipe = pipeline.seq.get(position + 1).and_then(|next| self.pipe_before(next));
            let writer = self.start_of_command(part).zip(pipe);
            // `jobs` is left as it is, because a subshell has no jobs to list.
            let writer = writer.filter(|_| program_of(part) != Some("jobs"));
            if let Some((start, pipe)) = writer {
                let name = self.name_of(start, pipe);
                let trap = "trap '__orchestrate_writer_ended $?' EXIT";
                self.insert(start, format!(" ( __orchestrate_writer {role} {name}; {trap}; "));
            }
            self.command(part, context);
            if let Some((_, pipe)) = writer {
                self.insert(pipe, " ) ".into());
            }
        }
    }

    fn command(&mut self, command: &Command, context: FailureContext) {
        match command {
            Command::Simple(simple) => self.simple(simple),
            Command::Compound(compound, _) => self.compound(compound, context),
            // A function's callers decide what its failure means.
            Command::Function(function) => {
                self.compound(&function.body.0, FailureContext::Ordinary)
            }
            Command::ExtendedTest(..) => {}
        }
    }

    fn compound(&mut self, compound: &CompoundCommand, context: FailureContext) {
        match compound {
            CompoundCommand::BraceGroup(group) => self.list(&group.list, context, None),
            CompoundCommand::Subshell(subshell) => self.list(&subshell.list, context, None),
            CompoundCommand::ForClause(clause) => self.loop_body(&clause.body, context),
            CompoundCommand::ArithmeticForClause(clause) => self.loop_body(&clause.body, context),
            CompoundCommand::WhileClause(clause) | CompoundCommand::UntilClause(clause) => {
                self.list(&clause.0, FailureContext::Condition, None);
                self.loop_body(&clause.1, context);
            }
            CompoundCommand::IfClause(clause) => {
                self.list(&clause.condition, FailureContext::Condition, None);
                self.list(&clause.then, context, None);
                for branch in clause.elses.iter().flatten() {
                    if let Some(condition) = &branch.condition {
                        self.list(condition, FailureContext::Condition, None);
                    }
                    self.list(&branch.body, context, None);
                }
            }
            CompoundCommand::CaseClause(clause) => {
                for list in clause.cases.iter().flat_map(|case| &case.cmd) {
                    self.list(list, context, None);
                }
            }
            _ => {}
        }
    }

    /// Rewrites a loop's body. Its last statement is checked too, since a loop has only the status of its last round.
    fn loop_body(&mut self, body: &DoGroupCommand, context: FailureContext) {
        let done = body.loc.end.index.saturating_sub("done".len());
        let follows_separator = matches!(self.token_before(done, |_| true), Some((";" | "\n", _)));
        let is_there = self.text(done, body.loc.end.index) == "done";
        self.list(&body.list, context, (is_there && follows_separator).then_some(done));
    }

    fn simple(&mut self, simple: &SimpleCommand) {
        let prefix = simple.prefix.iter().flat_map(|prefix| &prefix.0);
        let suffix = simple.suffix.iter().flat_map(|suffix| &suffix.0);
        for item in prefix.chain(suffix) {
            if let Item::Word(word) | Item::AssignmentWord(_, word) = item {
                self.word(word);
            }
        }
    }

    /// Rewrites the commands in `$(…)`, as in `commit=$(git log | head -1)`.
    fn word(&mut self, word: &Word) {
        let Some(span) =
            word.loc.as_ref().filter(|_| word.value.contains("$(") || word.value.contains('`'))
        else {
            return;
        };
        let end = span.end.index;
        let start = end.saturating_sub(word.value.chars().count());
        let Ok(pieces) = word::parse(&word.value, &ParserOptions::default()) else { return };
        let mut rewritten = word.value.clone();
        for command in substitutions(&pieces) {
            if let Some(inner) = rewrite_in(command, FailureContext::Ordinary) {
                for written in [format!("$({command})"), format!("`{command}`")] {
                    rewritten = rewritten.replace(&written, &format!("$( {})", inner.text));
                }
            }
        }
        if rewritten.contains("__orchestrate_") && self.text(start, end) == word.value {
            self.edits.push((start, end, rewritten));
        }
    }

    fn start_of(&self, pipeline: &Pipeline) -> Option<usize> {
        if let Some(timed) = &pipeline.timed {
            return Some(timed.location()?.start.index);
        }
        let start = self.start_of_command(pipeline.seq.first()?)?;
        match self.token_before(start, |_| true) {
            Some(("!", position)) if pipeline.bang => Some(position),
            _ => (!pipeline.bang).then_some(start),
        }
    }

    /// Where `command` starts. It is `None` if the parser gives no position, or one that does not match the text.
    fn start_of_command(&self, command: &Command) -> Option<usize> {
        let first_item = |simple: &'_ SimpleCommand| simple.prefix.as_ref()?.0.first().cloned();
        match command {
            Command::Simple(simple) => match first_item(simple) {
                Some(Item::IoRedirect(redirect)) => self.start_of_redirect(&redirect),
                Some(item) => self.start_of_node(&item),
                None => self.start_of_node(simple.word_or_name.as_ref()?),
            },
            Command::Function(function) => {
                let name = self.start_of_node(&function.fname)?;
                let keyword =
                    self.token_before(name, |_| true).filter(|(word, _)| *word == "function");
                Some(keyword.map_or(name, |(_, position)| position))
            }
            other => self.start_of_node(other),
        }
    }

    /// Where a redirection starts. The parser gives a position only for its target, so this works back from there.
    fn start_of_redirect(&self, redirect: &IoRedirect) -> Option<usize> {
        use IoFileRedirectTarget::{Duplicate, Filename};
        let IoRedirect::File(descriptor, _, Filename(target) | Duplicate(target)) = redirect else {
            return None;
        };
        let (_, operator) = self.token_before(self.start_of_node(target)?, |_| true)?;
        match descriptor {
            Some(_) => Some(self.token_before(operator, |_| true)?.1),
            None => Some(operator),
        }
    }

    fn start_of_node(&self, node: &impl SourceLocation) -> Option<usize> {
        let start = node.location()?.start.index;
        let tokens = self.tokens.iter().filter(|token| token.location().start.index == start);
        tokens.filter_map(|token| self.position_of(token)).next_back()
    }

    /// Where a token's text starts. The parser's span can include a line continuation or a here-document before it.
    fn position_of(&self, token: &Token) -> Option<usize> {
        let (span, length) = (token.location(), token.to_str().chars().count());
        let mut candidates =
            span.end.index.checked_sub(length).into_iter().chain([span.start.index]);
        candidates.find(|&start| self.text(start, start + length) == token.to_str())
    }

    fn pipe_before(&self, command: &Command) -> Option<usize> {
        let next = self.start_of_command(command)?;
        let is_line_end = |token: &Token| token.to_str() == "\n";
        let (pipe, position) = self.token_before(next, |token| !is_line_end(token))?;
        matches!(pipe, "|" | "|&").then_some(position)
    }

    /// The last token before `position` that `counts`, and its own position.
    fn token_before(
        &self,
        position: usize,
        counts: impl Fn(&Token) -> bool,
    ) -> Option<(&str, usize)> {
        let tokens = self.tokens.iter().filter(|token| counts(token));
        let placed = tokens.filter_map(|token| Some((token.to_str(), self.position_of(token)?)));
        placed.filter(|(_, start)| *start < position).max_by_key(|(_, start)| *start)
    }

    fn text(&self, start: usize, end: usize) -> String {
        self.source.get(start..end).unwrap_or_default().iter().collect()
    }

    /// The first line of a part, as a shell word.
    fn name_of(&self, start: usize, end: usize) -> String {
        let part = self.text(start, end);
        let first_line = part.lines().next().unwrap_or_default().trim_end_matches([' ', ';', '\\']);
        text::shell_quote(&text::one_line(first_line, MAX_PART_NAME))
    }

    fn insert(&mut self, position: usize, text: String) {
        self.edits.push((position, position, text));
    }

    fn edited(&mut self) -> String {
        self.edits.sort_by_key(|(start, ..)| *start);
        let (mut edited, mut copied) = (String::new(), 0);
        for (start, end, text) in &self.edits {
            edited += &self.text(copied, *start);
            edited += text;
            copied = *end;
        }
        edited + &self.text(copied, self.source.len())
    }
}

fn program_of(command: &Command) -> Option<&str> {
    let Command::Simple(simple) = command else { return None };
    Some(&simple.word_or_name.as_ref()?.value)
}

#[derive(Clone, Copy)]
enum Jump {
    /// `exit`, with a status other than 0.
    Fail,
    /// `break`, `continue` or `return`.
    Other,
}

/// What ends a statement such as `a && continue`, in which `a` is plainly a condition.
fn jump_of(statement: &AndOrList) -> Option<(Jump, &SimpleCommand)> {
    let AndOr::And(last) = statement.additional.last()? else { return None };
    jump_in(last)
}

fn jump_in(pipeline: &Pipeline) -> Option<(Jump, &SimpleCommand)> {
    let [Command::Simple(simple)] = &pipeline.seq[..] else { return None };
    let arguments: Vec<_> =
        simple.suffix.iter().flat_map(|suffix| &suffix.0).map(ToString::to_string).collect();
    match (&*simple.word_or_name.as_ref()?.value, &arguments[..]) {
        ("break" | "continue" | "return", _) => Some((Jump::Other, simple)),
        ("exit", [status]) if status.parse::<u8>().is_ok_and(|status| status > 0) => {
            Some((Jump::Fail, simple))
        }
        _ => None,
    }
}

fn substitutions(pieces: &[WordPieceWithSource]) -> Vec<&str> {
    let commands = pieces.iter().flat_map(|piece| match &piece.piece {
        WordPiece::CommandSubstitution(command) => vec![command.as_str()],
        // Between backticks a backslash has rules of its own.
        WordPiece::BackquotedCommandSubstitution(command) if !command.contains('\\') => {
            vec![command.as_str()]
        }
        WordPiece::DoubleQuotedSequence(inner) => substitutions(inner),
        _ => Vec::new(),
    });
    commands.collect()
}
