//! Reads Task Master's `tasks.json`, with or without tags.

use std::collections::{BTreeMap, HashSet};

use serde::Deserialize;
use serde_json::value::RawValue;

use super::json_text::{JsonText, check_size, item_text, parse};
use super::problems::{LineIndex, LineProblem};
use super::task_list::{TaskList, check_item_count};
use super::tracker::{self, Dependency, ItemState, TrackerItem};
use crate::text;

/// Task Master's own name for the tasks of a file with no tags, and for the tag that it starts with.
const DEFAULT_TAG: &str = "master";

#[derive(Clone, Copy)]
pub enum TagChoice<'a> {
    Required(&'a str),
    /// This tag if it has tasks, or else the default one, or else the first that has.
    Preferred(Option<&'a str>),
}

struct Tag<'a> {
    name: String,
    line: usize,
    tasks: Vec<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with `tasks`")]
struct TagFields<'a> {
    #[serde(borrow)]
    tasks: Option<Vec<&'a RawValue>>,
}

/// A task or a subtask.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
struct TaskFields<'a> {
    id: JsonText,
    title: JsonText,
    description: JsonText,
    details: JsonText,
    acceptance_criteria: JsonText,
    test_strategy: JsonText,
    status: JsonText,
    dependencies: Option<Vec<JsonText>>,
    #[serde(borrow)]
    subtasks: Option<Vec<&'a RawValue>>,
}

struct Reader<'a> {
    lines: LineIndex<'a>,
    items: Vec<TrackerItem>,
    errors: Vec<LineProblem>,
    warnings: Vec<LineProblem>,
}

pub fn read(source: &str, choice: TagChoice) -> Result<TaskList, Vec<LineProblem>> {
    check_size(source)?;
    let lines = LineIndex::new(source);
    let tags = read_tags(source, &lines).map_err(|problem| vec![problem])?;
    let tag = choose_tag(&tags, choice).map_err(|problem| vec![problem])?;
    let mut reader = Reader { lines, items: Vec::new(), errors: Vec::new(), warnings: Vec::new() };
    tag.tasks.iter().try_for_each(|task| reader.read_task(task))?;
    if !reader.errors.is_empty() {
        return Err(reader.errors);
    }
    let mut list = tracker::task_list(&reader.items)?;
    list.warnings.extend(reader.warnings);
    let has_open_task = |other: &&Tag| {
        let mut tasks = other.tasks.iter().map(|it| serde_json::from_str::<TaskFields>(it.get()));
        tasks.any(|task| task.ok().and_then(|it| state_of(&it.status.0)) != Some(ItemState::Done))
    };
    for other in tags.iter().filter(|other| other.name != tag.name).filter(has_open_task) {
        let name = text::shell_quote(&other.name);
        let message = format!("left out as another tag; import it with --tag {name}");
        list.warnings.push(LineProblem::at(other.line, message));
    }
    list.tag = Some(tag.name.clone()).filter(|name| name != DEFAULT_TAG);
    Ok(list)
}

/// The file's tags, in its order.
fn read_tags<'a>(source: &'a str, lines: &LineIndex) -> Result<Vec<Tag<'a>>, LineProblem> {
    let top: BTreeMap<String, &RawValue> = parse(source, 1, "Task Master's tasks")?;
    let mut tags = Vec::new();
    for (name, json) in top.iter().map(|(name, value)| (name.as_str(), value.get())) {
        let line = lines.line_of(json);
        if name == "tasks" && json.starts_with('[') {
            // A file can have both forms, after an old and a new version have written to it.
            let name = if top.contains_key(DEFAULT_TAG) { name } else { DEFAULT_TAG };
            tags.push(Tag { name: name.into(), line, tasks: parse(json, line, "tasks")? });
        } else if json.starts_with('{')
            && let TagFields { tasks: Some(tasks) } = parse(json, line, "a tag")?
        {
            tags.push(Tag { name: name.into(), line, tasks });
        }
    }
    tags.sort_by_key(|tag| tag.line);
    Ok(tags)
}

fn choose_tag<'t, 'a>(tags: &'t [Tag<'a>], choice: TagChoice) -> Result<&'t Tag<'a>, LineProblem> {
    let Some(first) = tags.first() else {
        return Err(LineProblem::at(1, "there is no list `tasks` here, nor a tag that has one"));
    };
    match choice {
        TagChoice::Required(name) => tags.iter().find(|tag| tag.name == name).ok_or_else(|| {
            let names = text::format_list(tags.iter().map(|tag| &tag.name), 40);
            LineProblem::of_file(format!("it has no tag `{name}`; its tags are {names}"))
        }),
        TagChoice::Preferred(name) => {
            let rank = |tag: &&Tag| {
                (tag.tasks.is_empty(), Some(&*tag.name) != name, tag.name != DEFAULT_TAG)
            };
            Ok(tags.iter().min_by_key(rank).unwrap_or(first))
        }
    }
}

impl<'a> Reader<'a> {
    fn read_task(&mut self, json: &'a RawValue) -> Result<(), Vec<LineProblem>> {
        let Some((task, subtasks)) = self.read_item(json) else {
            return check_item_count(self.errors.len());
        };
        check_item_count(self.items.len() + self.errors.len() + subtasks.len())?;
        let mut subtasks: Vec<_> =
            subtasks.iter().filter_map(|json| self.read_subtask(json)).collect();
        put_under(&task, &mut subtasks);
        let parent = Some(self.items.len());
        self.items.push(task);
        self.items.extend(subtasks.into_iter().map(|subtask| TrackerItem { parent, ..subtask }));
        Ok(())
    }

    fn read_subtask(&mut self, json: &'a RawValue) -> Option<TrackerItem> {
        let (mut subtask, deeper) = self.read_item(json)?;
        // Task Master has two levels. Whatever was written below those is still for the agent to read.
        if !deeper.is_empty() {
            subtask.text += "\n\nSubtasks:";
            subtask.text.extend(deeper.iter().flat_map(|json| ["\n", json.get()]));
        }
        Some(subtask)
    }

    fn read_item(&mut self, json: &'a RawValue) -> Option<(TrackerItem, Vec<&'a RawValue>)> {
        let line = self.lines.line_of(json.get());
        let fields: TaskFields =
            parse(json.get(), line, "a task").map_err(|error| self.errors.push(error)).ok()?;
        let more = [
            ("Details", &fields.details),
            ("Acceptance criteria", &fields.acceptance_criteria),
            ("Test strategy", &fields.test_strategy),
        ];
        let text = item_text(&fields.title, &fields.description, &more);
        if fields.id.0.is_empty() || fields.id.0.len() > 100 || text.is_empty() {
            self.errors.push(LineProblem::at(line, "a task needs a short `id` and a `title`"));
            return None;
        }
        let state = state_of(&fields.status.0).unwrap_or_else(|| {
            let message =
                format!("the status `{}` is unknown, and counts as pending", fields.status.0);
            self.warnings.push(LineProblem::at(line, message));
            ItemState::Open
        });
        let dependencies = fields.dependencies.into_iter().flatten();
        let dependencies = dependencies.map(|id| Dependency::On(id.0)).collect();
        let item =
            TrackerItem { id: fields.id.0, line, text, state, dependencies, ..Default::default() };
        Some((item, fields.subtasks.unwrap_or_default()))
    }
}

/// Gives subtasks their full ids, such as `3.1`, also where they name each other.
fn put_under(task: &TrackerItem, subtasks: &mut [TrackerItem]) {
    let prefix = format!("{}.", task.id);
    for subtask in subtasks.iter_mut().filter(|subtask| !subtask.id.starts_with(&prefix)) {
        subtask.id.insert_str(0, &prefix);
    }
    let siblings: HashSet<_> = subtasks.iter().map(|subtask| subtask.id.clone()).collect();
    // Task Master takes subtasks one by one, so a list that says nothing of their order relies on that.
    let are_in_order = subtasks.iter().all(|subtask| subtask.dependencies.is_empty());
    let mut previous = None;
    for subtask in subtasks {
        for dependency in &mut subtask.dependencies {
            if let Dependency::On(id) = dependency
                && siblings.contains(&format!("{prefix}{id}"))
            {
                id.insert_str(0, &prefix);
            }
        }
        if task.state == ItemState::Done {
            subtask.state = ItemState::Done;
        }
        if are_in_order && !matches!(subtask.state, ItemState::Done | ItemState::Shelved(_)) {
            subtask.dependencies.extend(previous.replace(subtask.id.clone()).map(Dependency::On));
        }
    }
}

fn state_of(status: &str) -> Option<ItemState> {
    Some(match status.to_lowercase().replace(['_', ' '], "-").as_str() {
        "" | "pending" | "todo" => ItemState::Open,
        "in-progress" => ItemState::InProgress,
        "review" => ItemState::InReview,
        "blocked" => ItemState::Blocked,
        "done" | "completed" | "complete" | "cancelled" | "canceled" => ItemState::Done,
        "deferred" => ItemState::Shelved("deferred".into()),
        _ => return None,
    })
}
