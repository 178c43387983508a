//! The `runs` command: lists the project's runs. Called by `cli::dispatch`.

use crate::ops::RunList;
use crate::report::{self, print, print_json, print_stderr};

pub fn print_list(RunList { runs, unreadable }: RunList, json: bool) {
    unreadable
        .iter()
        .for_each(|error| print_stderr(&report::format_warning(&format!("{error:#}"))));
    match json {
        true => print_json(&runs),
        false if runs.is_empty() => print_stderr("This project has no runs."),
        false => print(&report::run_list(&runs)),
    }
}
