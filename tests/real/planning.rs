//! Planners, reviewers and pointers.

use crate::rig::*;
use crate::support::*;

on_each_wrapper![a_reviewers_edit_never_lands, a_read_of_a_pointer_is_seen];

#[test]
fn one_vendor_plans_both_build_and_a_review_is_answered() {
    let rig = Rig::new();
    // The model keeps no state. The critic objects until the diff shows it this line, as context.
    rig.commit("checklist.txt", "@model say VERDICT: approve\n");
    rig.agents(
        r#"
        [agents.architect]
        preset = "codex"
        instructions = '''
        @model read README.md
        @model say ```toml
        @model say [tasks.api]
        @model say agent = "codex"
        @model say prompt = "@model write api.txt api"
        @model say verify = "test -f api.txt"
        @model say [tasks.page]
        @model say agent = "claude"
        @model say needs = "api"
        @model say prompt = "@model run cp api.txt page.txt"
        @model say verify = "test -f page.txt"
        @model say review = "critic"
        @model say ```'''

        [agents.critic]
        preset = "codex"
        instructions = '@model say @model run echo ticked >> checklist.txt\nVERDICT: changes'
        "#,
    );
    rig.plan("goal = 'Build a page on an API.'\nplanner.agent = 'architect'");

    let output = rig.run(&[]).expect(0);

    assert_eq!(rig.landed_tasks(), ["api", "page"]);
    assert_eq!([&rig.task("api")["agent"], &rig.task("page")["agent"]], ["codex", "claude"]);
    let reviews = output.events("review_finished");
    assert_eq!(Vec::from_iter(reviews.iter().map(|it| it["objection"].is_null())), [false, true]);
    assert_eq!(rig.landed("page.txt"), "api");
    assert_contains(rig.landed("checklist.txt"), "ticked");
}

fn a_reviewers_edit_never_lands(agent: &str) {
    let rig = Rig::new();
    rig.agents(&format!(
        "[agents.critic]
        preset = '{agent}'
        instructions = '''
        @model write added.txt critic
        @model run echo critic >> work.txt
        @model say VERDICT: approve'''"
    ));
    rig.plan(&format!(
        "tasks.t = {{ agent = '{agent}', prompt = '@model write work.txt author', review = 'critic' }}
        tasks.next = {{ run = 'cp work.txt copy.txt', needs = 't' }}"
    ));
    rig.run(&[]).expect(0);
    assert!(rig.model_requests().iter().any(|it| it.to_string().contains("# Review: t")));
    assert_eq!(rig.landed_files(), ["README.md", "copy.txt", "work.txt"]);
    assert_eq!([rig.landed("work.txt"), rig.landed("copy.txt")], ["author"; 2]);
}

fn a_read_of_a_pointer_is_seen(agent: &str) {
    let rig = Rig::new();
    rig.commit("docs/read.md", "One\n").commit("paged.md", "Two\n").commit("unread.md", "Three\n");
    rig.one_task(
        agent,
        "@model read docs/read.md\n@model run sed -n '1,200p' paged.md\n@model write a.txt a",
        "read_first = ['docs/read.md', 'paged.md', 'unread.md']",
    );
    rig.run(&[]).expect(0);
    assert_contains(
        rig.git(&["log", "-1", "--format=%b", "orchestrate/r"]),
        "- seen read: docs/read.md\n- seen read: paged.md\n- not seen read: unread.md",
    );
}
