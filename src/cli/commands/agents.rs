//! The `agents` command: lists the agents, and whether each is installed. Called by `cli::dispatch`.

use crate::agents::AgentRegistry;
use crate::report::{self, print, print_json, print_stderr};
use crate::{setup, text};

pub fn list(agents: &AgentRegistry, json: bool) {
    let listings = setup::list_agents(agents);
    if json {
        return print_json(&listings);
    }
    let mut rows = vec![["agent", "state", "model", "pods", "command"].map(str::to_owned).to_vec()];
    rows.extend(listings.iter().map(|agent| {
        let state = match &agent.problem {
            Some(_) if !agent.installed => "not installed",
            Some(_) => "cannot start",
            None if agent.default => "installed, default",
            None => "installed",
        };
        let cells = [
            agent.name.to_string(),
            state.into(),
            agent.model.clone().unwrap_or_default(),
            agent.pods.join(", "),
            agent.command.display().to_string(),
        ];
        cells.iter().map(|cell| text::one_line(cell, 200)).collect()
    }));
    print(&report::table(&rows, usize::MAX));
    print_stderr(
        "\n`orchestrate agents install NAME` installs a built-in agent, \
         and `orchestrate doctor` tries each one.",
    );
}
