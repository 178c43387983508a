//! Reads a TOML file in the encodings that editors save, collects the problems found in it, and renders each with
//! its line. `plan` and `agents` read their files through it.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use anyhow::{Context, bail, ensure};
use toml::de::DeTable;

use super::paths::ensure_utf8_path;
use crate::text;

pub const MAX_FILE_BYTES: u64 = 32 << 20;
/// The parser takes some 200 bytes for each item of a list, so a file of tiny ones would take gigabytes.
pub const MAX_COMMAS: usize = 3_000_000;
const MAX_PROBLEMS_SHOWN: usize = 50;

/// The text of a TOML file. It also collects the problems that its readers report.
pub struct ConfigFile {
    pub path: PathBuf,
    pub text: String,
    problems: RefCell<Vec<ReportedProblem>>,
    problem_count: Cell<usize>,
}

struct ReportedProblem {
    span: Range<usize>,
    message: String,
    hint: Option<String>,
}

/// Every problem in the files that were read, each pointing at its line. Styled for a terminal.
#[derive(Debug)]
pub struct Diagnostics(String);

impl ConfigFile {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let text = read_text(path).with_context(|| format!("cannot read {}", path.display()))?;
        ensure_utf8_path(path)?;
        Ok(Self::new(path, text))
    }

    pub fn new(path: &Path, text: String) -> Self {
        Self { path: path.into(), text, problems: RefCell::default(), problem_count: Cell::new(0) }
    }

    /// The folder that the file's own relative paths start from.
    pub fn folder(&self) -> PathBuf {
        let path = std::path::absolute(&self.path).unwrap_or_else(|_| self.path.clone());
        path.parent().map(Path::to_owned).unwrap_or_default()
    }

    /// Parses the file into its top-level table. Returns `None` after reporting why it is not valid TOML.
    pub fn parse(&self) -> Option<DeTable<'_>> {
        if memchr::memchr_iter(b',', self.text.as_bytes()).count() > MAX_COMMAS {
            self.report(0..0, "the file has more than 3 million commas, which is the limit", None);
            return None;
        }
        let (table, errors) = DeTable::parse_recoverable(&self.text);
        let mut last_line = None;
        for error in errors.iter().take(MAX_PROBLEMS_SHOWN) {
            let span = error.span().unwrap_or(0..0);
            let line = self.line_around(span.start);
            // One mistake causes several errors, and the first on its line names the cause.
            if last_line.replace(line.start) != Some(line.start) {
                self.report(span, error.message(), syntax_hint(&self.text[line]));
            }
        }
        errors.is_empty().then(|| table.into_inner())
    }

    pub fn report(&self, span: Range<usize>, message: impl Into<String>, hint: Option<String>) {
        self.problem_count.set(self.problem_count.get() + 1);
        let mut problems = self.problems.borrow_mut();
        if problems.len() < MAX_PROBLEMS_SHOWN {
            problems.push(ReportedProblem { span, message: message.into(), hint });
        }
    }

    pub fn has_reported(&self, message: &str) -> bool {
        self.problems.borrow().iter().any(|problem| problem.message == message)
    }

    /// Whether further problems are only counted and not shown, so that a costly hint need not be computed.
    pub fn is_saturated(&self) -> bool {
        self.problem_count.get() >= MAX_PROBLEMS_SHOWN
    }

    fn line_around(&self, offset: usize) -> Range<usize> {
        let before = text::head(&self.text, offset);
        let start = before.rfind('\n').map_or(0, |newline| newline + 1);
        start..self.text[start..].find('\n').map_or(self.text.len(), |length| start + length)
    }

    fn render(&self, problem: &ReportedProblem) -> String {
        let line = self.line_around(problem.span.start);
        let shown = text::head(&self.text[line.clone()], 4000);
        let within = |offset: usize| text::head(shown, offset.saturating_sub(line.start)).len();
        let marked = within(problem.span.start)..within(problem.span.end);
        let snippet = Snippet::source(shown)
            .path(self.path.to_string_lossy())
            .line_start(self.text[..line.start].matches('\n').count() + 1)
            .annotation(AnnotationKind::Primary.span(marked));
        let hint = problem.hint.iter().map(|hint| Level::HELP.message(text::one_line(hint, 1000)));
        let title = Level::ERROR.primary_title(text::one_line(&problem.message, 1000));
        Renderer::styled().render(&[title.element(snippet).elements(hint)])
    }
}

impl Diagnostics {
    /// Fails with the problems that were reported in `sources`, if there are any.
    pub fn check<'a>(sources: impl IntoIterator<Item = &'a ConfigFile>) -> Result<(), Self> {
        let mut rendered = Vec::new();
        for source in sources {
            let mut problems = source.problems.take();
            problems.sort_by_key(|problem| problem.span.start);
            let unshown = source.problem_count.get() - problems.len();
            // A bad value in `[defaults]` is reported once for every task.
            problems.dedup_by(|a, b| a.span == b.span && a.message == b.message);
            rendered.extend(problems.iter().map(|problem| source.render(problem)));
            if unshown > 0 {
                rendered.push(format!("… and {unshown} more in {}", source.path.display()));
            }
        }
        if rendered.is_empty() { Ok(()) } else { Err(Self(rendered.join("\n\n"))) }
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for Diagnostics {}

fn syntax_hint(line: &str) -> Option<String> {
    let hint = if line.contains(['“', '”', '‘', '’', '„', '«', '»']) {
        "this line has smart (curly) quotes; TOML needs straight quotes: \" or '"
    } else if line.contains(['\u{a0}', '\u{3000}', '\u{200b}', '\u{feff}', '\u{202f}']) {
        "this line has a non-breaking, full-width or invisible space; use a plain space"
    } else if line.contains(['＝', '［', '］', '，', '＂']) {
        "this line has full-width punctuation; TOML needs the ASCII forms"
    } else if line.starts_with("```") {
        "this is a Markdown fence, not TOML; remove it, and the one at the end"
    } else if line.trim_start().starts_with("[tasks.") {
        "each task id appears once, in quotes if it has other than A-Z, \
         0-9, - and _: [tasks.\"my task\"]"
    } else if line.contains('\\') {
        "in double quotes a backslash starts an escape; single quotes keep it as it is"
    } else {
        return None;
    };
    Some(hint.to_owned())
}

/// Reads UTF-8, or UTF-16 with a byte order mark, and makes every line end in `\n`.
pub fn read_text(path: &Path) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "it is larger than the limit of 32 MiB");

    let (text, encoding, malformed) = encoding_rs::UTF_8.decode(&bytes);
    if malformed || text.contains('\0') {
        let good = text.split(['\u{fffd}', '\0']).next().unwrap_or_default();
        let line = good.matches('\n').count() + 1;
        bail!("line {line} is not {} text\nhint: save the file as UTF-8", encoding.name());
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}
