//! Formats the table of runs, for the `runs` command.

use super::status::RunListing;
use super::style::{DIM, paint};
use super::table::table;
use crate::text;

pub fn run_list(runs: &[RunListing]) -> String {
    let mut rows =
        vec![["run", "status", "plan", "started", "done"].map(|title| paint(DIM, title)).to_vec()];
    rows.extend(runs.iter().map(|run| {
        let started = run
            .started_at
            .to_zoned_datetime(jiff::tz::TimeZone::system())
            .strftime("%Y-%m-%d %H:%M")
            .to_string();
        vec![
            run.id.to_string(),
            run.status.name().into(),
            text::one_line(&run.name, 40),
            started,
            format!("{}/{}", run.done, run.tasks),
        ]
    }));
    table(&rows, 4)
}
