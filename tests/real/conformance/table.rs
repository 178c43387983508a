//! The table of results in `docs/agents.md`. Each test holds its own cells to what it has seen.

use std::fs;
use std::sync::Mutex;

use super::AGENTS;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/agents.md");

/// Asserts that the table has `result` for this agent and case, or writes it if `UPDATE_CONFORMANCE` is set.
#[track_caller]
pub fn record(agent: &str, case: &str, result: &str) {
    static PAGE_LOCK: Mutex<()> = Mutex::new(());
    let _held = PAGE_LOCK.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    let page = fs::read_to_string(PAGE).unwrap();
    let row = page.lines().find(|line| line.starts_with(&format!("| {case} |")));
    let row = row.unwrap_or_else(|| panic!("docs/agents.md has no row for `{case}`"));
    let mut cells: Vec<_> = row.trim_matches('|').split('|').map(str::trim).collect();
    let column = 1 + AGENTS.iter().position(|name| *name == agent).unwrap();
    if std::env::var_os("UPDATE_CONFORMANCE").is_none() {
        return assert_eq!(cells[column], result, "docs/agents.md, for {agent}: {case}");
    }
    cells[column] = result;
    fs::write(PAGE, page.replace(row, &format!("| {} |", cells.join(" | ")))).unwrap();
}

#[track_caller]
pub fn passed(agent: &str, case: &str) {
    record(agent, case, "yes");
}
