//! Writes the message of the commit that lands a task's work. It does no I/O.

use super::MergeCandidate;
use crate::event::Receipt;
use crate::git::LandingTrailers;
use crate::ids::RunId;
use crate::secrets::Secrets;
use crate::text;

/// A longer start of a subject, up to its first `: `, is no label such as `fix(parser)`.
const MAX_LABEL_BYTES: usize = 40;
const MAX_SUBJECT_COLUMNS: usize = 72;

pub(super) fn for_landing(candidate: &MergeCandidate, run: &RunId, secrets: &Secrets) -> String {
    let MergeCandidate { task, progress, .. } = candidate;
    let receipt = progress.receipt_notes.latest_work.as_deref().or(progress.receipt.as_deref());
    // A worker's reply, or an item in the message, has not been redacted on this machine.
    let own_message = task.commit_message.as_ref().filter(|message| !message.trim().is_empty());
    let (mut subject, body) = match own_message {
        Some(message) => {
            let message = without_cut_lines(&text::printable(&secrets.redact(message)));
            let (subject, body) = message.trim().split_once('\n').unwrap_or((message.trim(), ""));
            (subject.trim_end().to_owned(), body.trim_start_matches('\n').to_owned())
        }
        None => {
            let receipt = receipt.map(Receipt::to_string).unwrap_or_default();
            (task.redacted_commit_subject(secrets), secrets.redact(receipt.trim_end()).into_owned())
        }
    };
    if progress.landing.is_addition() && !progress.commits.is_empty() {
        let summary =
            receipt.map(|it| secrets.redact(&it.summary).into_owned()).unwrap_or_default();
        subject = follow_up_subject(&subject, task.id.as_str(), &summary, progress.commits.len());
    }
    let trailers = LandingTrailers { task: task.id.clone(), spec: task.spec.hash() }.trailers(run);
    // Git reads trailers only from the last paragraph, so ours must join any that the user has written.
    let gap = match &body {
        _ if body.is_empty() => "",
        _ if own_message.is_some() && ends_with_trailers(&body) => "\n",
        _ => "\n\n",
    };
    format!("{subject}\n\n{body}{gap}{trailers}")
}

/// The subject of a task's further commit: the label of its first `subject`, and the start of this work's `summary`.
fn follow_up_subject(subject: &str, task: &str, summary: &str, number: usize) -> String {
    let label =
        subject.split_once(": ").map(|(label, _)| label).filter(|it| it.len() <= MAX_LABEL_BYTES);
    let with_label = |rest: &str| {
        text::one_line(&format!("{}: {rest}", label.unwrap_or(task)), MAX_SUBJECT_COLUMNS)
    };
    let first_line = summary
        .lines()
        .map(|line| line.trim_matches([' ', '-', '*', '#', '.']))
        .find(|it| !it.is_empty());
    let own = first_line.map(with_label).filter(|own| own != subject);
    own.unwrap_or_else(|| with_label(&format!("follow-up {number}")))
}

/// Git reads no trailer after the line that `git commit --verbose` puts above its diff, and an issue may quote that line.
fn without_cut_lines(message: &str) -> String {
    message.replace("------------------------ >8 ------------------------", "-- >8 --")
}

fn ends_with_trailers(body: &str) -> bool {
    let is_trailer = |line: &str| {
        let token = line.split_once(": ").map_or("", |(token, _)| token);
        !token.is_empty() && token.chars().all(|it| it.is_ascii_alphanumeric() || it == '-')
    };
    body.rsplit("\n\n").next().is_some_and(|paragraph| paragraph.lines().all(is_trailer))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_follow_up_keeps_the_label_of_its_task_and_says_what_it_did() {
        for (subject, summary, expected) in [
            (
                "fix(parser): stop the crash",
                "Renamed the helper.\nAnd more.",
                "fix(parser): Renamed the helper",
            ),
            ("Add a login page", "\n- Use the shared form", "login: Use the shared form"),
            ("login: Add a page", "", "login: follow-up 2"),
            ("login: Add a page", "Add a page.", "login: follow-up 2"),
        ] {
            assert_eq!(follow_up_subject(subject, "login", summary, 2), expected);
        }
    }
}
