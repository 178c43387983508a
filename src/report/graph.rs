//! Draws the tasks of a plan or a run as a Mermaid or DOT graph, for the `graph` command and the
//! Markdown report. Labels are escaped, and nodes are named by number.

use std::collections::HashMap;

use super::status::StatusReport;
use super::task_status::TaskState;
use crate::ids::TaskId;
use crate::plan::Plan;
use crate::text;

pub struct Graph {
    nodes: Vec<(String, Option<TaskState>)>,
    /// Pairs of indexes into `nodes`: a task, and a task that needs it.
    edges: Vec<(usize, usize)>,
}

impl Graph {
    pub fn of_plan(plan: &Plan) -> Self {
        let label = |task: &crate::plan::Task| {
            format!("{}{}", task.id, if task.for_each.is_some() { "[…]" } else { "" })
        };
        Self::new(plan.tasks.iter().map(|task| (&task.id, label(task), None, &task.spec.needs)))
    }

    /// With `fold_groups`, the items of a group are drawn as one node.
    pub fn of_run(status: &StatusReport, fold_groups: bool) -> Self {
        let mut graph = Self::new(
            status
                .tasks
                .iter()
                .map(|task| (&task.id, task.id.to_string(), Some(task.status), &task.needs)),
        );
        if !fold_groups {
            return graph;
        }
        let mut members: Vec<Vec<usize>> = Vec::new();
        let mut node_of_group = HashMap::new();
        let node_of = status.tasks.iter().enumerate().map(|(position, task)| {
            let node = *node_of_group
                .entry(task.group.as_ref().unwrap_or(&task.id))
                .or_insert(members.len());
            members.resize_with(members.len().max(node + 1), Vec::new);
            members[node].push(position);
            node
        });
        let node_of: Vec<_> = node_of.collect();
        let folded = members.iter().map(|positions| {
            let first = &status.tasks[positions[0]];
            let states = positions.iter().map(|&position| status.tasks[position].status);
            let done = states.clone().filter(|state| *state == TaskState::Done).count();
            let label = first.group.as_ref().map_or(first.id.to_string(), |group| {
                format!("{group}: {done} of {} done", positions.len())
            });
            (
                label,
                states.min_by_key(|state| (*state != TaskState::Failed, *state == TaskState::Done)),
            )
        });
        graph.nodes = folded.collect();
        graph.edges.iter_mut().for_each(|(from, to)| (*from, *to) = (node_of[*from], node_of[*to]));
        graph.edges.sort_unstable();
        graph.edges.dedup();
        graph
    }

    fn new<'a>(
        tasks: impl Iterator<Item = (&'a TaskId, String, Option<TaskState>, &'a Vec<TaskId>)>,
    ) -> Self {
        let mut graph = Self { nodes: Vec::new(), edges: Vec::new() };
        let mut numbers = HashMap::new();
        for (number, (id, label, state, needs)) in tasks.enumerate() {
            graph.edges.extend(needs.iter().filter_map(|need| Some((*numbers.get(need)?, number))));
            graph.nodes.push((label, state));
            numbers.insert(id, number);
        }
        graph
    }

    /// Estimates how large the drawing is, in nodes. Three edges count as one node.
    pub fn size(&self) -> usize {
        self.nodes.len().max(self.edges.len() / 3)
    }

    pub fn mermaid(&self) -> String {
        let escape = |character: char| match character.is_alphanumeric()
            || " -_./:[]…".contains(character)
        {
            true => character.to_string(),
            false => format!("#{};", u32::from(character)),
        };
        let mut lines = vec!["flowchart LR".to_owned()];
        for (number, (label, state)) in self.nodes.iter().enumerate() {
            let label: String = text::escape_unprintable(label).chars().map(escape).collect();
            lines.push(format!("  n{number}[\"{label}\"]"));
            lines.extend(
                state
                    .and_then(colour)
                    .map(|colour| format!("  style n{number} stroke:{colour},stroke-width:3px")),
            );
        }
        lines.extend(self.edges.iter().map(|(from, to)| format!("  n{from} --> n{to}")));
        lines.join("\n")
    }

    pub fn dot(&self) -> String {
        let mut lines =
            vec!["digraph plan {".to_owned(), "  rankdir=LR;".into(), "  node [shape=box];".into()];
        for (number, (label, state)) in self.nodes.iter().enumerate() {
            let label = text::escape_unprintable(label)
                .replace('\\', r"\\")
                .replace('"', "\\\"")
                .replace('\n', r"\n")
                .replace('&', "&amp;");
            let colour = state
                .and_then(colour)
                .map(|colour| format!(", color=\"{colour}\", penwidth=2"))
                .unwrap_or_default();
            lines.push(format!("  n{number} [label=\"{label}\"{colour}];"));
        }
        lines.extend(self.edges.iter().map(|(from, to)| format!("  n{from} -> n{to};")));
        lines.join("\n") + "\n}"
    }
}

fn colour(state: TaskState) -> Option<&'static str> {
    match state {
        TaskState::Done => Some("#2da44e"),
        TaskState::Failed => Some("#cf222e"),
        TaskState::Running => Some("#0969da"),
        TaskState::Blocked | TaskState::Waiting | TaskState::Cancelled | TaskState::Dropped => {
            Some("#bf8700")
        }
        TaskState::Pending | TaskState::Skipped => None,
    }
}
