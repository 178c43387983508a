//! The `runs` command: lists the project's runs. Called by `cli::dispatch`.

use crate::project::Project;
use crate::report::{self, comment, print, print_json};

pub fn list(project: &Project, json: bool) {
    let (runs, errors) = project.runs();
    errors.iter().for_each(|error| comment(&report::warning(&format!("{error:#}"))));
    match json {
        true => print_json(&runs),
        false if runs.is_empty() => comment("This project has no runs."),
        false => print(&report::run_list(&runs)),
    }
}
