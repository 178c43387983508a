//! Makes the copies of a project's skills and commands that `claude` gives to Claude. Their front matter can declare
//! hooks, which would run unasked, so a copy has only the keys that describe it.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::agents::settings_file::{files_under, read_small_file};
use crate::agents::start_settings::FileContent;

const KEPT_KEYS: [&str; 6] = [
    "name",
    "description",
    "when_to_use",
    "argument-hint",
    "disable-model-invocation",
    "user-invocable",
];

/// Each file, by its path from the project's root.
pub(super) fn project_files(worktree: &Path) -> Vec<(PathBuf, FileContent)> {
    let entries =
        |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path());
    let copy = |path: &Path| Some(FileContent::Text(with_kept_keys(&read_small_file(path)?)));
    let of_skills = entries(worktree.join(".claude/skills")).flat_map(entries).filter_map(|path| {
        let name = path.file_name()?.to_str()?;
        let content = match name.to_lowercase().as_str() {
            "skill.md" => copy(&path)?,
            // These would make the skill a plugin, which has hooks and servers of its own.
            ".claude-plugin" | ".mcp.json" => return None,
            _ => FileContent::Link(path.clone()),
        };
        Some((path, content))
    });
    let commands = files_under(&worktree.join(".claude/commands")).into_iter();
    let commands = commands.filter_map(|path| copy(&path).map(|content| (path, content)));
    let relative =
        |(path, content): (PathBuf, _)| Some((path.strip_prefix(worktree).ok()?.into(), content));
    of_skills.chain(commands).filter_map(relative).collect()
}

/// Reads the front matter by lines, as Claude does where it is not valid YAML, and writes each value as one string.
fn with_kept_keys(markdown: &str) -> String {
    let after_start = markdown.trim_start().strip_prefix("---");
    let (front_matter, body) =
        after_start.and_then(|rest| rest.split_once("\n---")).unwrap_or(("", markdown));
    let mut entries: Vec<(&str, String)> = Vec::new();
    for line in front_matter.lines() {
        match (line.split_once(':'), entries.last_mut()) {
            (Some((key, value)), _) if !line.starts_with([' ', '\t']) => {
                let is_block_start = value.trim().chars().all(|sign| "|>+-".contains(sign));
                entries.push((key, if is_block_start { String::new() } else { value.into() }));
            }
            (_, Some((_, value))) => *value += &format!(" {}", line.trim()),
            (_, None) => {}
        }
    }
    let kept = entries.iter().filter(|(key, _)| KEPT_KEYS.contains(key)).map(|(key, value)| {
        format!("{key}: {}\n", Value::from(value.trim().trim_matches(['"', '\''])))
    });
    format!("---\n# From the project\n{}---\n{}", String::from_iter(kept), body.trim_start())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_keeps_what_describes_it_and_no_spelling_of_hooks() {
        for (markdown, kept) in [
            ("---\nname: a\nhooks:\n  Stop: []\n---\nText", "name: \"a\"\n"),
            ("---\r\nname: 'a'\r\n\"h\\x6foks\": {}\r\n---\r\nText", "name: \"a\"\n"),
            ("---\n {name: a, hooks: {}}\n---\nText", ""),
            ("---\nname: a\rhooks: {}\n---\nText", "name: \"a\\rhooks: {}\"\n"),
            (
                "---\ndescription: |\n  For React:\n  hooks and more.\n---\nText",
                "description: \"For React: hooks and more.\"\n",
            ),
            ("Text", ""),
        ] {
            assert_eq!(
                with_kept_keys(markdown),
                format!("---\n# From the project\n{kept}---\nText")
            );
        }
    }
}
