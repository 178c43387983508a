//! What a release ships beside the commands: the version and the man pages.

use std::fs;

use crate::support::*;

#[test]
fn the_version_names_a_commit_of_this_repository() {
    let project = Project::new();
    let version = project.orchestrate(&["--version"]).expect(0).stdout;
    let start = concat!("orchestrate ", env!("CARGO_PKG_VERSION"), " (");
    let origin = version.strip_prefix(start).and_then(|rest| rest.strip_suffix(")\n")).unwrap();
    let repository = concat!(env!("CARGO_MANIFEST_DIR"), "/.git");
    // A copy of the source may have no repository to ask.
    if fs::exists(repository).unwrap() {
        let commit = origin.trim_end_matches("-dirty");
        assert_eq!(project.git(&["--git-dir", repository, "cat-file", "-t", commit]), "commit");
    }
}

#[test]
fn each_visible_command_has_a_man_page() {
    let project = Project::new();
    project.orchestrate(&["man", "../new/man1"]).expect(0);
    let page = |name: &str| fs::read_to_string(project.top.join(format!("new/man1/{name}.1")));
    assert_contains(page("orchestrate").unwrap(), "tested git branch");
    assert_contains(page("orchestrate-run").unwrap(), r"\-\-junit");
    assert_contains(page("orchestrate-queue-add").unwrap(), r"\-\-agent");
    assert!(page("orchestrate-detached").is_err());
    project.orchestrate(&["man", "README.md"]).expect(2).says("README.md");
}
