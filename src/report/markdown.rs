//! The run as Markdown, for a pull request or a CI step. `cli` writes it for `--summary`, and
//! `dispatcher` and `ops` use it too. Text from the run is escaped, so it never becomes markup.

use super::agent_rows::ESTIMATE_NOTE;
use super::format::{escalation_line, format_seconds, queue_item_line, usage_cells};
use super::graph::Graph;
use super::left_aside::left_aside;
use super::status::StatusReport;
use super::task_status::{TaskState, TaskStatus};
use crate::event::Receipt;
use crate::text;

/// GitHub refuses a pull request's body above 65,536 characters.
const MAX_REPORT_BYTES: usize = 60_000;
const MAX_GRAPH_NODES: usize = 60;
const MAX_ROWS: usize = 100;

pub fn markdown(status: &StatusReport) -> String {
    // Tasks that need attention come first, so that the size limits never cut them.
    let mut tasks: Vec<_> = status.tasks.iter().collect();
    tasks.sort_by_key(|task| {
        (task.status == TaskState::Done, task.error.is_none(), task.changed_checks.is_none())
    });
    let graph = [false, true]
        .into_iter()
        .map(|fold| Graph::of_run(status, fold))
        .find(|graph| graph.size() <= MAX_GRAPH_NODES);
    let questions = status
        .tasks
        .iter()
        .flat_map(|task| task.open_questions.iter().map(move |it| format!("{}: {it}", task.id)));
    let escalations = status
        .tasks
        .iter()
        .flat_map(|task| task.escalations.iter().map(|it| escalation_line(&task.id, it)));
    let branches = status
        .tasks
        .iter()
        .filter_map(|task| Some(format!("{}: {}", task.id, task.branch.as_ref()?)));
    let sections = [
        Some(format!("# {}: {}", escape(&status.name), status.status.name())),
        Some(overview(status)),
        graph.map(|graph| format!("```mermaid\n{}\n```", graph.mermaid())),
        Some(task_table(&tasks)),
        agent_table(status),
        status.usage.cost_is_estimate.then(|| escape(ESTIMATE_NOTE)),
        bullet_list("## Branches", branches),
        bullet_list("## Escalated", escalations),
        bullet_list("## Warnings", status.warnings.iter().cloned()),
        bullet_list("## Open questions", questions),
        bullet_list("## Still in the queue", status.queue.iter().map(queue_item_line)),
    ];
    let mut page = sections.into_iter().flatten().collect::<Vec<_>>().join("\n\n");
    let mut task_sections = tasks.iter().filter_map(|task| task_section(task));
    while let Some(section) = task_sections.next() {
        if page.len() + section.len() > MAX_REPORT_BYTES {
            page += &format!(
                "\n\nThe receipts of {} more are in the commit messages.",
                task_sections.count() + 1
            );
            break;
        }
        page += &format!("\n\n{section}");
    }
    page + "\n"
}

fn overview(status: &StatusReport) -> String {
    let [tokens, cost] =
        usage_cells(status.usage).map(|cell| if cell == "-" { "unknown".into() } else { cell });
    let on_branch =
        status.branch.iter().map(|branch| format!(" on {}", escape(branch))).collect::<String>();
    let done = status.count(TaskState::Done);
    let tasks = text::count_noun(status.tasks.len(), "task");
    let mut lines = vec![format!(
        "{done} of {tasks} done{on_branch}, in {}. Tokens: {tokens}. Cost: {}.",
        format_seconds(status.seconds),
        escape(&cost)
    )];
    let spent = status.spent.lines().into_iter();
    lines.extend(spent.map(|(label, text)| format!("{label} {}", escape(&text))));
    lines.extend(status.reason.iter().map(|reason| format!("**Not done:** {}", escape(reason))));
    lines.extend(left_aside(status).iter().map(|line| escape(line)));
    lines.extend(status.final_check.iter().map(|check| match &check.failure {
        Some(failure) => format!(
            "**The final check failed:** {}\n\n{}",
            escape(&failure.message),
            quote(&failure.detail)
        ),
        None if check.checks == 0 => "The plan has no check to run at the end.".into(),
        None => format!("The final check passed ({}).", text::count_noun(check.checks, "command")),
    }));
    lines.join("\n\n")
}

fn task_table(tasks: &[&TaskStatus]) -> String {
    let mut lines = vec![
        "| Task | Status | Agent | Attempts | Time | Tokens | Cost |".to_owned(),
        "|---|---|---|--:|--:|--:|--:|".into(),
    ];
    for task in tasks.iter().take(MAX_ROWS) {
        let state =
            format!("{}{}", task.status.name(), if task.unchecked { ", unchecked" } else { "" });
        let agent = task.agent.as_ref().map_or("-".into(), ToString::to_string);
        let cells = [
            task.id.to_string(),
            state,
            agent,
            task.attempts.to_string(),
            format_seconds(task.seconds),
        ];
        let cells: Vec<_> =
            cells.into_iter().chain(usage_cells(task.usage)).map(|cell| escape(&cell)).collect();
        lines.push(format!("| {} |", cells.join(" | ")));
    }
    if tasks.len() > MAX_ROWS {
        lines.push(format!("| and {} more | | | | | | |", tasks.len() - MAX_ROWS));
    }
    lines.join("\n")
}

fn agent_table(status: &StatusReport) -> Option<String> {
    let mut lines = vec![
        "| Agent | Tasks | Landed | First time | Tokens | Cost | Per landed |".to_owned(),
        "|---|--:|--:|--:|--:|--:|--:|".into(),
    ];
    for agent in status.agents.iter().take(MAX_ROWS) {
        lines.push(format!("| {} |", agent.cells().map(|cell| escape(&cell)).join(" | ")));
    }
    (!status.agents.is_empty()).then(|| lines.join("\n"))
}

/// Formats a task's section: its error, receipt, changed checks and commit. `None` if it has none.
fn task_section(task: &TaskStatus) -> Option<String> {
    let mut parts = Vec::from_iter(
        task.error.as_deref().map(|error| quote(&text::truncate_middle(error, 2000))),
    );
    if let Some(receipt @ Receipt { summary, files, more_files, .. }) = task.receipt.as_deref() {
        parts.extend((!summary.is_empty()).then(|| quote(summary)));
        let more = (*more_files > 0).then(|| format!("and {more_files} more"));
        parts.extend(bullet_list("**Files**", files.iter().cloned().chain(more)));
        parts.extend(bullet_list("**Verified**", receipt.evidence().into_iter()));
    }
    let changed_checks = task.changed_checks.iter().flat_map(|changed| changed.lines());
    parts.extend(bullet_list("**Changed checks**", changed_checks));
    let on_branch: String = task.branch.iter().map(|it| format!(" on {}", escape(it))).collect();
    parts.extend(task.commit.iter().map(|commit| format!("Commit {commit}{on_branch}")));
    (!parts.is_empty()).then(|| {
        format!(
            "## Task {}: {}\n\n{}",
            escape(task.id.as_str()),
            task.status.name(),
            parts.join("\n\n")
        )
    })
}

fn bullet_list(heading: &str, mut items: impl Iterator<Item = String>) -> Option<String> {
    let mut lines: Vec<_> = items
        .by_ref()
        .take(50)
        .map(|item| format!("- {}", escape(text::head(&item, 600))))
        .collect();
    lines.extend(items.next().map(|_| format!("- and {} more", items.count() + 1)));
    (!lines.is_empty()).then(|| format!("{heading}\n\n{}", lines.join("\n")))
}

fn quote(text: &str) -> String {
    text.lines().map(|line| format!("> {}", escape(line))).collect::<Vec<_>>().join("  \n")
}

/// Escapes `text` into one line that renders literally: no markup, HTML, link, image, table cell or
/// mention.
fn escape(text: &str) -> String {
    let characters: Vec<_> = text::printable(text.trim()).chars().collect();
    let escape = |(index, &character): (usize, &char)| {
        let before = index.checked_sub(1).map(|index| characters[index]);
        let after = characters.get(index + 1).copied();
        let is_inside_word = before
            .zip(after)
            .is_some_and(|(before, after)| before.is_alphanumeric() && after.is_alphanumeric());
        match character {
            '\n' | '\t' => " ".to_owned(),
            '<' => "&lt;".into(),
            '>' => "&gt;".into(),
            '&' => "&amp;".into(),
            '@' if !is_inside_word => "@&#8203;".into(),
            '_' if is_inside_word => character.into(),
            '(' | '[' | ':' if before == Some(']') => format!("\\{character}"),
            '-' | '+' | '=' | '[' if index == 0 && characters.len() > 1 => format!("\\{character}"),
            '\\' | '`' | '*' | '_' | '|' | '~' | '$' | '#' | '^' => format!("\\{character}"),
            _ => character.into(),
        }
    };
    characters.iter().enumerate().map(escape).collect()
}
