//! The `plan.toml` that `init` writes. As long as it has not been edited, it holds nothing of the user's, and so `plan`
//! and `import` may replace it.

use std::path::Path;

use crate::config::read_text;

pub const STARTER_PLAN: &str = r#"# Put your own tasks here, then: orchestrate run plan.toml
# Their `setup` and `verify` come from orchestrate.toml.

[tasks.first]
prompt = "Find one thing that the README gets wrong or leaves out, and fix it."

# [tasks.second]
# needs = "first"
# prompt = "Add a test for the case that the README describes."
# writes = "tests/**"
"#;

pub fn is_starter_plan(file: &Path) -> bool {
    file.is_file() && read_text(file).is_ok_and(|text| text == STARTER_PLAN)
}
