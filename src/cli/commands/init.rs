//! The `init` command: writes a starter plan and agents file. Called by `cli::dispatch`.

use anyhow::Result;

use crate::project::Project;
use crate::report::print;
use crate::setup;

pub fn execute(project: &Project) -> Result<()> {
    print(&setup::init(project)?.join("\n"));
    print(
        "
Next, put your own task in plan.toml. Then:
  orchestrate doctor
  orchestrate run plan.toml",
    );
    Ok(())
}
