//! Fills in `{{item}}`, `{{item.FIELD}}` and `{{vars.NAME}}`. A value is never read again as a template.
//! The plan's readers call it, and so does `for_each` for each item.

use std::cell::Cell;
use std::collections::BTreeMap;

use serde_json::Value;

use super::shell_quoting::{self, TemplatePiece};
use crate::ids::{RunId, TaskId};
use crate::text;

/// The most that the values in one task, or in a plan's settings, may add up to. Short templates can name a long value
/// many times.
const MAX_VALUE_BYTES: usize = 32 << 20;

/// The values that placeholders are replaced with.
#[derive(Clone, Copy)]
pub struct TemplateValues<'a> {
    pub vars: &'a BTreeMap<String, String>,
    pub item: Option<&'a Value>,
    /// The size of the values filled in so far, if several templates share the limit.
    filled_bytes: Option<&'a Cell<usize>>,
}

/// What a template is, which decides how a value is escaped in it.
#[derive(Clone, Copy)]
pub enum Syntax {
    Text,
    Command,
    Path,
    Glob,
}

/// Fills in the templates in the value of a task key.
#[derive(Clone, Copy)]
pub struct TemplateFiller<'a> {
    pub values: TemplateValues<'a>,
    /// Whether a template that mentions an item is dropped. Otherwise it is an error if there is no item.
    pub leaves_out_items: bool,
}

impl TemplateFiller<'_> {
    pub fn leaves_out(&self, template: &str) -> bool {
        self.leaves_out_items && mentions_item(template)
    }

    pub fn fill_list(&self, templates: &mut Vec<String>, syntax: Syntax) -> Result<(), String> {
        templates.retain(|template| !self.leaves_out(template));
        templates.iter_mut().try_for_each(|template| self.fill(template, syntax))
    }

    pub fn fill_optional(
        &self,
        template: &mut Option<String>,
        syntax: Syntax,
    ) -> Result<(), String> {
        template.take_if(|template| self.leaves_out(template));
        template.iter_mut().try_for_each(|template| self.fill(template, syntax))
    }

    fn fill(&self, template: &mut String, syntax: Syntax) -> Result<(), String> {
        *template = match syntax {
            Syntax::Text => self.values.text(template),
            Syntax::Command => self.values.command(template),
            Syntax::Path => self.values.path(template),
            Syntax::Glob => self.values.glob(template),
        }?;
        Ok(())
    }
}

/// The text before the first placeholder, its name, and the text after it.
fn next_placeholder(template: &str) -> Option<(&str, &str, &str)> {
    template.match_indices('{').find_map(|(start, _)| {
        let rest = template[start..].strip_prefix("{{")?;
        let name = &rest[..rest
            .find(|character: char| !character.is_alphanumeric() && !"_-.".contains(character))?];
        let after = rest[name.len()..].strip_prefix("}}")?;
        let is_ours = name == "item"
            || ["item.", "vars."].iter().any(|prefix| name.starts_with(prefix) && name != *prefix);
        is_ours.then_some((&template[..start], name, after))
    })
}

fn placeholders(template: &str) -> impl Iterator<Item = (&str, &str, &str)> {
    std::iter::successors(next_placeholder(template), |(_, _, after)| next_placeholder(after))
}

/// How often the template has each of its placeholders.
pub fn count_placeholders(template: &str) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    placeholders(template).for_each(|(_, name, _)| *counts.entry(name.into()).or_default() += 1);
    counts
}

pub fn mentions_item(template: &str) -> bool {
    placeholders(template).any(|(_, name, _)| name.starts_with("item"))
}

/// The template with a plain word in place of each placeholder, so that the rest of it can be validated.
pub fn without_placeholders(template: &str) -> String {
    let end = placeholders(template).last().map_or(template, |(_, _, after)| after);
    placeholders(template).flat_map(|(before, ..)| [before, "x"]).chain([end]).collect()
}

/// Turns `text` into a template that expands to `text` itself, provided that the variable `braces` is `{{`.
pub fn escape_placeholders(text: &str) -> String {
    let end = placeholders(text).last().map_or(text, |(_, _, after)| after);
    placeholders(text)
        .flat_map(|(before, name, _)| [before, "{{vars.braces}}", name, "}}"])
        .chain([end])
        .collect()
}

/// A string as it is, and anything else as JSON.
pub fn as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

impl<'a> TemplateValues<'a> {
    pub fn new(vars: &'a BTreeMap<String, String>, item: Option<&'a Value>) -> Self {
        Self { vars, item, filled_bytes: None }
    }

    /// Makes the limit on values hold for all the templates that count in `filled_bytes` together.
    pub fn counting_in(self, filled_bytes: &'a Cell<usize>) -> Self {
        Self { filled_bytes: Some(filled_bytes), ..self }
    }

    /// Fails if the template uses an unknown variable. Placeholders for an item are not checked.
    pub fn check(&self, template: &str) -> Result<(), String> {
        let mut placeholders = count_placeholders(template);
        placeholders.retain(|name, _| name.starts_with("vars."));
        self.size_of_values(&placeholders).map(drop)
    }

    /// The size of the values for a template with these counts of placeholders. Fails if it cannot be filled in.
    pub fn size_of_values(&self, placeholders: &BTreeMap<String, usize>) -> Result<usize, String> {
        let mut bytes = 0;
        for (name, count) in placeholders {
            bytes += self.look_up(name)?.len() * count;
            check_value_bytes(bytes)?;
        }
        Ok(bytes)
    }

    pub fn text(&self, template: &str) -> Result<String, String> {
        self.join(template, str::to_owned)
    }

    pub fn command(&self, template: &str) -> Result<String, String> {
        shell_quoting::command(&self.pieces(template)?)
    }

    /// Like [`Self::command`], but if there is no item, its placeholders are empty.
    pub fn command_allowing_no_item(&self, template: &str) -> Result<String, String> {
        let look_up = |name: &str| match self.item {
            None if name.starts_with("item") => Ok(String::new()),
            _ => self.look_up(name),
        };
        shell_quoting::command(&pieces_with(template, look_up)?)
    }

    /// Fills in the name of a branch, where `{{run}}` and `{{task}}` are placeholders too. Only a variable may add a `/`.
    pub fn branch_name(
        &self,
        template: &str,
        run: &RunId,
        task: &TaskId,
    ) -> Result<String, String> {
        let look_up = |name: &str| {
            self.look_up(name).map(|it| if name.starts_with("item") { slug(&it) } else { it })
        };
        let format = |piece| match piece {
            TemplatePiece::Value(value) => value,
            TemplatePiece::Text(text) => {
                text.replace("{{run}}", run.as_str()).replace("{{task}}", &slug(task.as_str()))
            }
        };
        Ok(pieces_with(template, look_up)?.into_iter().map(format).collect())
    }

    pub fn path(&self, template: &str) -> Result<String, String> {
        self.text(template).map(|path| normalize_path(&path))
    }

    pub fn glob(&self, template: &str) -> Result<String, String> {
        let literal = |value: &str| globset::escape(value).replace('\\', r"\\").replace(',', "[,]");
        self.join(template, literal).map(|glob| normalize_path(&glob))
    }

    fn join(&self, template: &str, format: impl Fn(&str) -> String) -> Result<String, String> {
        let format = |piece: &TemplatePiece| match piece {
            TemplatePiece::Text(text) => (*text).to_owned(),
            TemplatePiece::Value(value) => format(value),
        };
        Ok(self.pieces(template)?.iter().map(format).collect())
    }

    fn pieces<'t>(&self, template: &'t str) -> Result<Vec<TemplatePiece<'t>>, String> {
        let bytes = self.size_of_values(&count_placeholders(template))?;
        if let Some(total) = self.filled_bytes.filter(|_| bytes > 0) {
            total.set(total.get() + bytes);
            check_value_bytes(total.get())?;
        }
        pieces_with(template, |name| self.look_up(name))
    }

    fn look_up(&self, name: &str) -> Result<String, String> {
        if let Some(variable) = name.strip_prefix("vars.") {
            let unknown = || {
                format!(
                    "unknown variable `{variable}`: set it under [vars], \
                     or with --var {variable}=VALUE"
                )
            };
            return self.vars.get(variable).cloned().ok_or_else(unknown);
        }
        let item = self.item.ok_or_else(|| {
            format!("{{{{{name}}}}} has no value here: only a task with `for_each` has items")
        })?;
        let Some(field) = name.strip_prefix("item.") else { return Ok(as_text(item)) };
        let nested = || field.split('.').try_fold(item, |value, name| value.get(name));
        match item.get(field).or_else(nested) {
            Some(Value::Null) => Ok(String::new()),
            Some(value) => Ok(as_text(value)),
            None => Err(format!(
                "the item {} has no field `{field}`",
                text::one_line(&item.to_string(), 200)
            )),
        }
    }
}

fn check_value_bytes(bytes: usize) -> Result<(), String> {
    if bytes > MAX_VALUE_BYTES {
        return Err("the values of the placeholders take more than 32 MiB, which is the limit; \
                    put long text in a file, and name that"
            .into());
    }
    Ok(())
}

/// Splits a template into its own text and the values that `look_up` gives for its placeholders.
fn pieces_with(
    template: &str,
    look_up: impl Fn(&str) -> Result<String, String>,
) -> Result<Vec<TemplatePiece<'_>>, String> {
    let (mut pieces, mut end) = (Vec::new(), template);
    for (before, name, after) in placeholders(template) {
        pieces.extend([TemplatePiece::Text(before), TemplatePiece::Value(look_up(name)?)]);
        end = after;
    }
    pieces.push(TemplatePiece::Text(end));
    Ok(pieces)
}

/// The words of `value` joined by `-`, which is safe in any part of a branch's name.
fn slug(value: &str) -> String {
    const MAX_BYTES: usize = 100;
    let words = value.split(|it: char| !it.is_alphanumeric() && it != '_');
    let slug = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
    text::head(&slug, MAX_BYTES).trim_end_matches('-').to_owned()
}

/// Drops `./` and doubled slashes. A `..` is not resolved, so a path with one matches no file of the project.
fn normalize_path(path: &str) -> String {
    let parts: Vec<_> = path.split('/').filter(|part| !["", "."].contains(part)).collect();
    format!("{}{}", if path.starts_with('/') { "/" } else { "" }, parts.join("/"))
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn a_value_comes_out_of_the_shell_as_it_went_in() {
        let templates = [
            "printf %s {{item}}",
            "printf %s '{{item}}'",
            "printf %s \"{{item}}\"",
            "printf %s \"$(printf %s {{item}})\"",
            "printf %s \"`printf %s '{{item}}'`\"",
            "# it's a comment\nprintf %s {{item}}",
            "sh -c 'printf %s {{item}}'",
            "sh -ec 'printf %s \"{{item}}\"'",
            "sh -c \"printf %s '{{item}}'\"",
            "sh -c 'printf %s \"$1\"' - {{item}}",
            "eval printf %s {{item}}",
            "cat <<END\n{{item}}\nEND\n",
            "cat >/dev/null <<'END'\nit's\nEND\nprintf %s {{item}}",
        ];
        let pieces = [
            "$(touch x)",
            "`id`",
            "'",
            "\"",
            "\\",
            "\n.",
            " ",
            "-",
            "*",
            "{{item}}",
            "$HOME",
            ";",
            "é",
            "a",
            "#",
        ];
        let folder = tempfile::tempdir().unwrap();
        for (seed, template) in templates.iter().cycle().take(260).enumerate() {
            let mut rng = fastrand::Rng::with_seed(seed as u64);
            let item: String = (0..rng.usize(..5)).map(|_| rng.choice(pieces).unwrap()).collect();
            let command = TemplateValues::new(&BTreeMap::new(), Some(&item.clone().into()))
                .command(template)
                .unwrap();
            let output =
                Command::new("sh").args(["-c", &command]).current_dir(&folder).output().unwrap();
            assert_eq!(
                String::from_utf8_lossy(&output.stdout).trim_end_matches('\n'),
                item,
                "{command}"
            );
        }
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    }

    #[test]
    fn a_value_is_refused_where_it_cannot_be_kept_as_data() {
        for template in [
            "echo $(( {{item}} + 1 ))",
            "(( {{item}} > 1 ))",
            "[[ {{item}} -gt 1 ]]",
            "echo ${x[{{item}}]}",
            "echo ${x:{{item}}}",
            "let x={{item}}",
            "cat <<'END'\n{{item}}\nEND",
        ] {
            let fill = |item: &str| {
                TemplateValues::new(&BTreeMap::new(), Some(&item.into())).command(template)
            };
            assert!(fill("a[$(id)]").is_err() && fill("7").is_ok(), "{template}");
        }
    }
}
