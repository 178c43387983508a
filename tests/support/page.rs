//! A page of the manual, with its examples.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{BINARY, Output, Project};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

pub struct Page {
    pub path: PathBuf,
    /// All that is outside fenced blocks.
    pub prose: String,
    /// The language and text of each fenced block.
    blocks: Vec<(String, String)>,
}

impl Page {
    pub fn read(path: impl AsRef<Path>) -> Self {
        let path = Path::new(ROOT).join(path);
        let (mut prose, mut blocks) = (String::new(), Vec::new());
        for (position, part) in fs::read_to_string(&path).unwrap().split("\n```").enumerate() {
            match part.split_once('\n').filter(|_| position % 2 == 1) {
                Some((language, text)) => blocks.push((language.into(), format!("{text}\n"))),
                None => prose += part,
            }
        }
        Self { path, prose, blocks }
    }

    pub fn all() -> Vec<Self> {
        let list = |folder| fs::read_dir(Path::new(ROOT).join(folder)).unwrap();
        list("docs")
            .chain(list("docs/recipes"))
            .map(|entry| entry.unwrap().path())
            .filter(|path| path.extension().is_some_and(|extension| extension == "md"))
            .chain(["README.md".into()])
            .map(Self::read)
            .collect()
    }

    pub fn blocks_of(&self, language: &str) -> impl Iterator<Item = &str> {
        self.blocks.iter().filter(move |block| block.0 == language).map(|block| block.1.as_str())
    }

    pub fn inline_code(&self) -> impl Iterator<Item = &str> {
        self.prose.split('`').skip(1).step_by(2)
    }

    /// The words that it sets as code.
    pub fn terms(&self) -> BTreeSet<&str> {
        let ends_word = |letter: char| !letter.is_alphanumeric() && !"_-".contains(letter);
        let code = self.inline_code().chain(self.blocks_of("toml"));
        code.flat_map(|code| code.split(ends_word)).collect()
    }

    pub fn has_anchor(&self, anchor: &str) -> bool {
        let is_kept = |letter: &char| letter.is_alphanumeric() || " _-".contains(*letter);
        self.prose.lines().filter(|line| line.starts_with('#')).any(|heading| {
            let words: String = heading.to_lowercase().chars().filter(is_kept).collect();
            words.trim().replace(' ', "-") == anchor
        })
    }

    /// Does what a reader of the page would, in one bash that `command` starts. It saves each `toml` block whose
    /// first line is a comment with a file's name, and types each `sh` block. The lines of a `text` block must then
    /// have been printed. It leaves out the blocks that install `orchestrate` or a real agent.
    #[track_caller]
    pub fn follow(&self, project: &Project, mut command: Command) -> Output {
        let mut script =
            format!("set -e; PATH='{}':$PATH\n", Path::new(BINARY).parent().unwrap().display());
        for (language, text) in &self.blocks {
            let file = text.lines().next().and_then(|line| line.strip_prefix("# "));
            let installs = text.contains("cargo install") || text.contains("agents install");
            match (language.as_str(), file) {
                ("toml", Some(file)) => script += &format!("cat > '{file}' <<'EOF'\n{text}EOF\n"),
                ("sh", _) if !installs => script += text,
                _ => {}
            }
        }
        let output = project.spawn(command.args(["-c", &script])).finish().expect(0);
        let text = output.text();
        let printed: Vec<_> = text.lines().map(without_numbers).collect();
        for line in self.blocks_of("text").flat_map(str::lines) {
            assert!(printed.contains(&without_numbers(line)), "{line:?} is not in:\n{text}");
        }
        output
    }
}

/// The words of a line, without the times and hashes that differ from run to run.
fn without_numbers(line: &str) -> Vec<&str> {
    let is_hash =
        |word: &str| word.len() >= 7 && word.chars().all(|letter| letter.is_ascii_hexdigit());
    let varies =
        |word: &str| is_hash(word) || word.contains(|letter: char| letter.is_ascii_digit());
    line.split([' ', '.', ':']).filter(|word| !word.is_empty() && !varies(word)).collect()
}
