//! Writes a task list as the TOML of a plan, for a person to read and edit.

use std::collections::HashSet;

use super::specs::Specs;
use super::task_list::{ListedTask, Phase, TaskList, UniqueIds, WorkLeft, first_line};
use crate::plan::escape_placeholders;
use crate::project::{toml_string, toml_string_list};
use crate::text;

const MAX_LIST_COLUMNS: usize = 100;

/// What the plan has besides the list's tasks.
pub struct PlanSettings<'a> {
    pub name: &'a str,
    pub verify: &'a [String],
    /// The folder that its commands run in, if that is not the project's root.
    pub dir: Option<&'a str>,
    pub specs: &'a Specs,
    pub warnings: &'a [String],
}

pub fn write(list: &TaskList, settings: &PlanSettings) -> String {
    let variables = phase_variables(list);
    let mut plan = top_tables(list, settings);
    let mut previous_phase = None;
    for task in &list.tasks {
        let (phase, variable) = (&list.phases[task.phase], variables[task.phase].as_deref());
        let is_new_phase = previous_phase.replace(task.phase) != Some(task.phase);
        if is_new_phase && !phase.text.is_empty() && (variable.is_some() || task.text != phase.text)
        {
            plan += &format!("\n# --- {} ---\n", text::one_line(first_line(&phase.text), 100));
        }
        plan += &task_table(list, task, &prompt(task, phase, variable));
    }
    let mut vars = String::new();
    if plan.contains("{{vars.braces}}") {
        vars += "# Keeps braces in the list's own text from being filled in.\nbraces = \"{{\"\n";
    }
    for (phase, variable) in list.phases.iter().zip(&variables) {
        vars.extend(variable.iter().map(|name| format!("{name} = {}\n", toml_string(&phase.text))));
    }
    if vars.is_empty() { plan } else { format!("{plan}\n[vars]\n{vars}") }
}

/// For each phase whose text several prompts would repeat, the name of the variable that holds it instead.
fn phase_variables(list: &TaskList) -> Vec<Option<String>> {
    let parts = list.tasks.iter().filter(|task| task.text != list.phases[task.phase].text);
    let with_parts: HashSet<_> = parts.map(|task| task.phase).collect();
    let mut names = UniqueIds::default();
    let variable = |(position, phase): (usize, &Phase)| {
        let is_long = phase.text.contains('\n') || phase.text.len() > 200;
        let name = text::head(&phase.id, 100).replace(|it: char| !it.is_ascii_alphanumeric(), "-");
        (is_long && with_parts.contains(&position)).then(|| names.take(&format!("about-{name}")))
    };
    list.phases.iter().enumerate().map(variable).collect()
}

fn top_tables(list: &TaskList, settings: &PlanSettings) -> String {
    let PlanSettings { name, verify, dir, specs, warnings } = *settings;
    let source = specs.list.as_deref().unwrap_or("a task list");
    let mut plan = comment(&format!("Imported from {source}."));
    plan.extend(warnings.iter().map(|warning| comment(&format!("Warning: {warning}"))));
    plan += &format!("\nname = {}\n", literal(name));
    plan.extend(list.title.iter().map(|title| format!("goal = {}\n", literal(title))));

    plan += "\n# Any task key here holds for every task.\n[defaults]\n";
    plan += "# agent = [\"claude\", \"codex\"]\n";
    plan.extend(dir.map(|dir| format!("dir = {}\n", literal(dir))));
    plan += &match verify {
        [] => "# verify = \"make test\"\n".into(),
        _ => list_key("verify", verify.iter().map(|command| escape_placeholders(command))),
    };
    plan += &list_key("read_first", specs.shared.iter().map(|path| escape_placeholders(path)));
    if let Some(path) = &specs.list {
        plan += "# Tasks that ticked themselves off in the list would conflict with each other.\n";
        plan += &list_key("protect", [globset::escape(path)]);
    }
    if !specs.uncommitted.is_empty() {
        plan += "\n# Remove this once these are committed.\n[workspace]\n";
        plan += &list_key("copy", specs.uncommitted.iter().map(|path| globset::escape(path)));
    }
    plan
}

fn task_table(list: &TaskList, task: &ListedTask, prompt: &str) -> String {
    let is_bare = task.id.chars().all(|it| it.is_ascii_alphanumeric() || "-_".contains(it));
    let id = if is_bare { task.id.clone() } else { quoted_key(&task.id) };
    let mut table = String::from("\n");
    if task.is_optional {
        table += "# The list marks this task as optional.\n";
    }
    table += &format!("[tasks.{id}]\n");
    table += &list_key("needs", task.needs.iter().map(|&need| list.tasks[need].id.clone()));
    table += &list_key("read_first", task.specs.iter().map(|path| escape_placeholders(path)));
    if let Some(reason) = &task.hold {
        table += &format!("approve = true {}", comment(reason));
    }
    if task.may_change_nothing() {
        table += "changes = \"optional\"\n";
    }
    format!("{table}prompt = {}\n", toml_string(prompt))
}

/// The task's prompt, as a template. Its first line becomes the subject of the commit.
fn prompt(task: &ListedTask, phase: &Phase, variable: Option<&str>) -> String {
    let about_phase = variable
        .map_or_else(|| escape_placeholders(&phase.text), |it| format!("{{{{vars.{it}}}}}"));
    let is_whole_phase = task.text == phase.text;
    let mut sections = vec![match variable {
        Some(_) if is_whole_phase => about_phase.clone(),
        _ => escape_placeholders(&task.text),
    }];
    let state = match task.work_left {
        WorkLeft::All | WorkLeft::MaybeNone => None,
        WorkLeft::Some => Some("This is marked as in progress, so first see what is there."),
        WorkLeft::Review => Some("This is marked as in review. Check it, and add what is missing."),
        WorkLeft::AfterSubtasks => Some("Its subtasks are done. Add only what is still missing."),
    };
    sections.extend(state.map(str::to_owned));
    if !is_whole_phase && !phase.text.is_empty() {
        sections.push(format!("For context, this task is one part of: {about_phase}"));
    }
    let prompt = sections.join("\n\n");
    // With a last newline, the closing quotes get a line of their own.
    if prompt.contains('\n') { prompt + "\n" } else { prompt }
}

/// A key with one value, or with a list on one line or several. Nothing if there are no values.
fn list_key(key: &str, values: impl IntoIterator<Item = String>) -> String {
    let values = Vec::from_iter(values);
    let value = match (&values[..], toml_string_list(&values)) {
        ([], _) => return String::new(),
        ([only], _) => toml_string(only),
        (_, line) if line.len() <= MAX_LIST_COLUMNS => line,
        _ => {
            let lines = values.iter().map(|value| format!("  {},\n", toml_string(value)));
            format!("[\n{}]", lines.collect::<String>())
        }
    };
    format!("{key} = {value}\n")
}

/// A TOML string that a plan reads as `text` itself, and not as a template.
fn literal(text: &str) -> String {
    toml_string(&escape_placeholders(text))
}

/// A key cannot have the triple quotes that a value may get. An id has no control characters to escape.
fn quoted_key(id: &str) -> String {
    format!("\"{}\"", id.replace('\\', r"\\").replace('"', "\\\""))
}

fn comment(text: &str) -> String {
    format!("# {}\n", text::one_line(text, 2000))
}
