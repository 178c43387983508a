//! Detects a Makefile with a target for the tests.

use super::toolchain::Toolchain;
use super::tree::Folder;

pub(super) fn detect(folder: &Folder) -> Option<Toolchain> {
    // GNU make looks for them in this order.
    let name = ["GNUmakefile", "makefile", "Makefile"].into_iter().find(|name| folder.has(name))?;
    let makefile = folder.text(name);
    let target = ["test", "check"].into_iter().find(|target| has_target(&makefile, target))?;
    Some(Toolchain {
        name: "make",
        program: Some("make"),
        dir: folder.path.clone(),
        verify: vec![format!("make {target}")],
        is_locked: true,
        agent_commands: &["make *"],
        ..Toolchain::default()
    })
}

fn has_target(makefile: &str, target: &str) -> bool {
    let rules = makefile.lines().filter(|line| !line.starts_with(['\t', '#']));
    rules.filter_map(|line| line.split_once(':')).any(|(targets, rest)| {
        let is_assignment = targets.contains('=') || rest.trim_start_matches(':').starts_with('=');
        !is_assignment && targets.split_whitespace().any(|name| name == target)
    })
}
