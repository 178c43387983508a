//! The value of a task's `model` or `effort`. Such a value means something to one agent only, so it is always kept
//! with that agent's name. `key_forms` reads it, and `read_task` gives a plain string its agent.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::ids::AgentName;
use crate::text;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct PerAgent {
    by_agent: BTreeMap<AgentName, String>,
    /// A value that was written with no agent's name. It is set only while the plan is read.
    #[serde(skip)]
    plain: Option<String>,
}

impl PerAgent {
    pub(super) fn plain(value: String) -> Self {
        Self { by_agent: BTreeMap::new(), plain: Some(value) }
    }

    pub(super) fn named(by_agent: BTreeMap<AgentName, String>) -> Self {
        Self { by_agent, plain: None }
    }

    pub fn get(&self, agent: &AgentName) -> Option<&str> {
        self.by_agent.get(agent).map(String::as_str)
    }

    pub fn is_empty(&self) -> bool {
        self.by_agent.is_empty()
    }

    pub(super) fn agents(&self) -> impl Iterator<Item = &AgentName> {
        self.by_agent.keys()
    }

    /// These values, and those of `inherited` for the other agents.
    pub(super) fn over(&self, inherited: &Self) -> Self {
        let mut by_agent = inherited.by_agent.clone();
        by_agent.extend(self.by_agent.clone());
        Self { by_agent, plain: self.plain.clone() }
    }

    /// Gives a plain value to the only one of `agents`. The error, a message and a hint, is for a longer list.
    pub(super) fn bind(&mut self, key: &str, agents: &[AgentName]) -> Result<(), (String, String)> {
        match (self.plain.take(), agents) {
            // There are no agents if their names could not be read, which has been reported.
            (None, _) | (_, []) => {}
            (Some(value), [only]) => drop(self.by_agent.insert(only.clone(), value)),
            (Some(value), [first, ..]) => {
                let all = text::format_list(agents, 10);
                let message = format!("`{key}` does not say which of {all} it is for");
                return Err((
                    message,
                    format!("name the agent: {key} = {{ {first} = {value:?} }}"),
                ));
            }
        }
        Ok(())
    }

    /// Replaces each value by what `change` makes of it, and drops one for which that is `None`.
    pub(super) fn change_values(
        &mut self,
        change: impl Fn(&mut Option<String>) -> Result<(), String>,
    ) -> Result<(), String> {
        for (agent, value) in std::mem::take(&mut self.by_agent) {
            let mut value = Some(value);
            change(&mut value)?;
            self.by_agent.extend(value.map(|value| (agent, value)));
        }
        Ok(())
    }
}
