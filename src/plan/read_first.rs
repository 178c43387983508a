//! Finds the `read_first` paths that will not exist when their task starts. It is called before a run starts, and
//! for the tasks that a planner writes.

use std::borrow::Borrow;
use std::collections::{HashMap, HashSet};
use std::path::Path;

use super::task::Task;
use crate::config::Globs;
use crate::ids::TaskId;

/// The `read_first` paths that do not exist yet, and that no task needed by their own task declares it will write.
pub fn missing_read_first_paths<T: Borrow<Task>>(
    tasks: &[T],
    exists: impl Fn(&str) -> bool,
) -> Vec<(&TaskId, &str)> {
    let tasks = || tasks.iter().map(T::borrow);
    let by_id: HashMap<_, _> = tasks().map(|task| (&task.id, task)).collect();
    let will_be_written = |task: &Task, path: &str| {
        let mut unvisited = Vec::from_iter(&task.spec.needs);
        let mut seen = HashSet::new();
        while let Some(need) = unvisited.pop() {
            let Some(need) = by_id.get(need).filter(|need| seen.insert(&need.id)) else { continue };
            if may_write(need, path) {
                return true;
            }
            unvisited.extend(&need.spec.needs);
        }
        false
    };
    // A group's path with a placeholder is checked later, when its item starts.
    let paths =
        tasks().flat_map(|task| task.spec.read_first.iter().map(move |path| (task, path.as_str())));
    let paths = paths.filter(|(task, path)| task.for_each.is_none() || !path.contains("{{"));
    let missing = paths.filter(|(task, path)| !exists(path) && !will_be_written(task, path));
    missing.map(|(task, path)| (&task.id, path)).take(50).collect()
}

fn may_write(task: &Task, path: &str) -> bool {
    let is_related = |output: &String| {
        Path::new(path).starts_with(output) || Path::new(output).starts_with(path)
    };
    task.has_parts()
        || task.spec.outputs.iter().any(is_related)
        || task.spec.writes.as_ref().is_some_and(|writes| Globs::new(writes).matches(path))
}
