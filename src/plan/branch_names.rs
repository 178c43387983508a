//! Gives a task's own branch the name that `[deliver] branch` says, and finds clashes among such names. `read_plan`
//! checks the tasks that a plan lists, and `dispatcher` each task that starts.

use std::collections::BTreeMap;

use serde_json::Value;

use super::definition::Plan;
use super::for_each::item_id;
use super::task::ItemSource;
use super::template::{TemplateValues, mentions_item};
use crate::ids::{RunId, TaskId, validate_branch_name};

impl Plan {
    /// The name that `[deliver] branch` gives a task's own branch. `None` if the task has the default name, because the
    /// plan has no such key, or that mentions an item and the task has none.
    pub fn named_branch(
        &self,
        run: &RunId,
        task: &TaskId,
        item: Option<&Value>,
    ) -> Option<Result<String, String>> {
        let template =
            self.deliver.branch.as_ref().filter(|it| item.is_some() || !mentions_item(it))?;
        let name = TemplateValues::new(&self.vars, item).branch_name(template, run, task);
        Some(name.and_then(|name| validate_branch_name(&name).map(|()| name)))
    }

    /// Fails if a task that is known before the run starts gets no valid branch name, or the same as another.
    pub(super) fn check_branch_names(&self) -> Result<(), String> {
        let (run, mut claims) = (RunId::named(&self.name), BranchClaims::default());
        let mut claim = |task: &TaskId, item| {
            self.named_branch(&run, task, item).map_or(Ok(()), |name| claims.claim(&name?, task))
        };
        for task in &self.tasks {
            match task.for_each.as_ref().map(|for_each| &for_each.source) {
                Some(ItemSource::List(items)) => {
                    for item in items {
                        item_id(task, item).map_or(Ok(()), |id| claim(&id, Some(item)))?;
                    }
                }
                None if !task.is_goal() => claim(&task.id, None)?,
                _ => {}
            }
        }
        Ok(())
    }
}

/// The branch names that are in use. Case is ignored, because some file systems ignore it in refs.
#[derive(Default)]
pub struct BranchClaims(BTreeMap<String, Claim>);

struct Claim {
    name: String,
    /// `None` for a branch that is not the run's.
    task: Option<TaskId>,
}

impl BranchClaims {
    /// Notes that `name` is in use, whatever it clashes with.
    pub fn insert(&mut self, name: &str, task: Option<&TaskId>) {
        self.0.insert(name.to_lowercase(), Claim { name: name.into(), task: task.cloned() });
    }

    /// Gives `name` to `task`, or says what it clashes with. Git cannot have both `a` and `a/b`.
    pub fn claim(&mut self, name: &str, task: &TaskId) -> Result<(), String> {
        let key = name.to_lowercase();
        let folder = format!("{key}/");
        let outer = folder.match_indices('/').filter_map(|(end, _)| self.0.get(&folder[..end]));
        let inner = self.0.range(folder.clone()..).take_while(|(it, _)| it.starts_with(&folder));
        let clash =
            outer.chain(inner.map(|(_, claim)| claim)).find(|it| it.task.as_ref() != Some(task));
        let other = match clash {
            Some(Claim { name, task: Some(other) }) => format!("{name}, the branch of `{other}`"),
            Some(Claim { name, task: None }) => format!("the branch {name}, which exists already"),
            None => {
                self.insert(name, Some(task));
                return Ok(());
            }
        };
        Err(format!(
            "the branch of `{task}` would be {name}, which clashes with {other}; \
             make [deliver] `branch` give each task a name of its own"
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_clashes_with_itself_its_folders_and_what_is_under_it() {
        let (mut claims, task) = (BranchClaims::default(), TaskId::new("a"));
        claims.insert("fix/12", None);
        for name in ["fix/12", "Fix/12", "fix", "fix/12/more"] {
            assert!(claims.claim(name, &task).is_err(), "{name}");
        }
        for name in ["fix/1", "fix/123", "fixed", "fix/1"] {
            assert_eq!(claims.claim(name, &task), Ok(()), "{name}");
        }
        assert!(claims.claim("fix/1", &TaskId::new("b")).unwrap_err().contains("branch of `a`"));
    }
}
