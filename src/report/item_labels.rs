//! Gives short names to the items of a group over paths, whose ids would all look alike in a narrow column.

use std::collections::BTreeMap;

use super::task_status::TaskStatus;

/// An id of up to this many bytes fits wherever ids are shown.
const MAX_PLAIN_ID_BYTES: usize = 20;

pub(super) fn label_items(tasks: &mut [TaskStatus]) {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for task in tasks {
        if let Some(group) = task.group.clone() {
            groups.entry(group).or_default().push(task);
        }
    }
    for (group, tasks) in groups {
        if tasks.iter().all(|task| task.id.as_str().len() <= MAX_PLAIN_ID_BYTES) {
            continue;
        }
        let items: Vec<_> = tasks.iter().filter_map(|task| task.item()).collect();
        let labels = without_shared_parts(&items).unwrap_or_default();
        for (task, label) in tasks.into_iter().zip(labels) {
            task.label = Some(format!("{group}[{label}]"));
        }
    }
}

/// The paths, with `…` for the parts that they all start or end with. `None` if there are no such parts.
fn without_shared_parts(paths: &[&str]) -> Option<Vec<String>> {
    let paths: Vec<Vec<_>> = paths.iter().map(|path| path.split('/').collect()).collect();
    let first = paths.first()?;
    // Each path keeps at least one part.
    let spare = paths.iter().map(Vec::len).min()? - 1;
    let start = (0..spare).take_while(|&at| paths.iter().all(|it| it[at] == first[at])).count();
    let is_shared_end =
        |back: &usize| paths.iter().all(|it| it[it.len() - back] == first[first.len() - back]);
    let end = (1..=spare - start).take_while(is_shared_end).count();
    let (before, after) = (if start > 0 { "…/" } else { "" }, if end > 0 { "/…" } else { "" });
    let label =
        |parts: &Vec<_>| format!("{before}{}{after}", parts[start..parts.len() - end].join("/"));
    (start + end > 0).then(|| paths.iter().map(label).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_part_that_differs_is_kept() {
        let labels = |paths: &[&str]| without_shared_parts(paths).map(|all| all.join(" "));
        assert_eq!(labels(&["src/ui/a.js", "src/ui/b/c.js"]).unwrap(), "…/a.js …/b/c.js");
        assert_eq!(labels(&["pkg/a/src/main.rs", "pkg/b/src/main.rs"]).unwrap(), "…/a/… …/b/…");
        assert_eq!(labels(&["src/only.js"]).unwrap(), "…/only.js");
        assert_eq!(labels(&["a/x.js", "b/y.js"]), None);
    }
}
