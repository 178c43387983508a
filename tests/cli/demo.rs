//! `orchestrate demo`.

use crate::support::*;

#[test]
fn the_demo_builds_a_login_module_and_repairs_one_task() {
    let mut project = Project::new();
    let output =
        project.orchestrate(&["demo", "../demo", "--json"]).expect(0).says("calls no model");
    let findings = output.events("finding_raised");
    assert_eq!(findings.len(), 1);
    assert_contains(&findings[0], "a wrong password is accepted");
    assert!(output.events("permission_decided").iter().any(|event| event["kind"] == "execute"));

    project.repo = project.top.join("demo");
    project.git(&["merge", "orchestrate/login-1"]);
    for part in ["schema", "api", "page", "tests", "review"] {
        project.spawn(project.command("sh").args(["check.sh", part])).finish().expect(0);
    }
    assert_eq!(project.processes(), []);
}

#[test]
fn the_demo_leaves_a_folder_that_is_in_use_alone() {
    let project = Project::new();
    project.orchestrate(&["demo", "."]).expect(2).says("is not empty");
    assert_eq!(project.git(&["status", "--porcelain"]), "");
}

#[test]
fn the_demo_creates_nothing_for_an_agent_that_does_not_exist() {
    let project = Project::new();
    project.orchestrate(&["demo", "../demo", "--agent", "cluade"]).expect(2).says("claude");
    assert!(!project.top.join("demo").exists());
}
