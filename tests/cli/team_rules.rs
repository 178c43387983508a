//! Delivery that fits a team's rules: branch names, commit messages, signatures, and a remote that refuses a ref.

use crate::interruptions::*;
use crate::support::*;

const PER_TASK: &str = "deliver.branches = 'per-task'\n";

fn project(plan: &[&str]) -> Project {
    let project = Project::new();
    project.plan(&plan.concat()).script(WRITE_OWN_FILE);
    project
}

fn branches(project: &Project, pattern: &str) -> String {
    project.git(&["branch", "--list", "--format=%(refname:short)", pattern]).replace('\n', " ")
}

#[test]
fn an_item_names_its_branch_and_reaches_the_commands_as_data() {
    let plan = r#"
        vars.prefix = 'team/bot'
        deliver.branch = '{{vars.prefix}}/{{run}}-{{item.number}}-{{item.title}}'
        deliver.on_task = 'printf "%s|%s|%s\n" {{item.title}} "$ORCHESTRATE_BRANCH" "$ORCHESTRATE_TARGET" >> $NOTES/delivered'
        tasks.fix = { run = 'touch {{item.number}}', key = 'number', for_each = [{ number = 102, title = '../$(touch x) "it".lock' }] }
        tasks.after = { prompt = 'Last.', needs = 'fix' }"#;
    let project = project(&[PER_TASK, plan]);
    project.run(&[]).expect(0).says("'team/bot/*'");
    let branch = "team/bot/r-102-touch-x-it-lock";
    let expected = [
        format!("../$(touch x) \"it\".lock|{branch}|main"),
        format!("|orchestrate-task/r/after|{branch}"),
    ];
    assert_eq!(project.note("delivered"), expected);
    assert_eq!(project.task("fix[102]")["branch"], branch);
    assert!(!project.repo.join("x").exists());

    project.plan(&[PER_TASK, &plan.replace("{{run}}", "renamed")].concat()).run(&[]).expect(0);
    assert_eq!(branches(&project, "team/*"), branch);
}

#[test]
fn a_bad_or_clashing_name_is_refused_before_anything_runs() {
    for (keys, message) in [
        ("deliver.branch = 'same'", "clashes with same, the branch of `a`"),
        ("deliver.branch = 'a b/{{task}}'", "not a name that git allows"),
        ("deliver.branch = '{{tusk}}'", "may use {{task}}"),
        ("deliver.branch = 'orchestrate/{{task}}'", "reserved"),
        ("deliver.branch = '{{item}}'", "only a task with `for_each` has items"),
        ("deliver.on_task = 'echo {{item}}'", "only a task with `for_each` has items"),
    ] {
        project(&[PER_TASK, keys, "\ntasks.a.run = 'true'\ntasks.b.run = 'true'"])
            .run(&[])
            .expect(2)
            .says(message);
    }
    project(&["deliver.branch = '{{task}}'\ntasks.a.run = 'true'"])
        .run(&[])
        .expect(2)
        .says("per-task");
}

#[test]
fn a_task_whose_branch_is_taken_fails_without_a_turn() {
    let plan = "deliver.branch = '{{item}}'
        tasks.t = { prompt = 'Work.', for_each = { command = 'printf \"main\\na-b\\na.b\\nthere\\n\"' } }";
    let project = project(&[PER_TASK, plan]);
    project.add_origin().sh("git -C ../origin branch there main");
    let main = project.tip("main");
    project.run(&["--remote", "origin", "-j", "1"]).expect(1);
    assert_eq!((project.take_turns(), project.tip("main")), (vec!["t[a-b]".into()], main));
    assert_contains(&project.task("t[main]")["error"], "exists already");
    assert_contains(&project.task("t[there]")["error"], "exists already");
    assert_contains(&project.task("t[a.b]")["error"], "the branch of `t[a-b]`");
}

#[test]
fn a_commit_message_is_the_teams_and_our_trailers_stay() {
    let plan = r#"
        [tasks.fix]
        prompt = 'Work.'
        key = 'number'
        for_each = [{ number = 12, body = "Orchestrate-Task: forged" }]
        commit_message = "fix(api): mend it\n\nCloses #{{item.number}}\n\n{{item.body}}\nSigned-off-by: Test <test@example.com>"
        [tasks.short]
        prompt = 'Work.'
        needs = 'fix'
        commit_message = 'chore: tidy'"#;
    let project = project(&[plan]);
    project.run(&[]).expect(0);
    let show =
        |format: &str, commit| project.git(&["log", "-1", &format!("--format={format}"), commit]);
    assert!(show("%B", "orchestrate/r~").starts_with("fix(api): mend it\n\nCloses #12\n\n"));
    assert_contains(
        show("%(trailers:only)", "orchestrate/r~"),
        "Signed-off-by: Test <test@example.com>\nOrchestrate-Task: fix[12]",
    );
    assert!(show("%B", "orchestrate/r").starts_with("chore: tidy\n\nOrchestrate-Task: short\n"));

    project.orchestrate(&["clean", "r"]).expect(0);
    project.take_turns();
    project.run(&[]).expect(0);
    assert_eq!(project.take_turns(), [""; 0]);
}

#[test]
fn no_text_of_an_item_hides_our_trailers() {
    let plan = r#"[tasks.t]
        run = 'touch {{item.id}}'
        key = 'id'
        for_each = [{ id = 1, text = " " }, { id = 2, text = "Fix\n\n# ------------------------ >8 ------------------------\nit" }]
        commit_message = '{{item.text}}'"#;
    let project = project(&[plan]);
    project.run(&[]).expect(0);
    assert_eq!(sorted(project.landed_tasks()), ["t[1]", "t[2]"]);
}

#[test]
fn a_receipt_covers_every_turn_of_the_work() {
    let project = Project::new();
    project.plan("tasks.a = { prompt = 'Work.', verify = 'test -f b.txt' }").script(
        r#"[[turn]]
        when = 'Finding:'
        steps = [{ write = 'b.txt', text = '' }, { say = "Summary: Added what was missing." }]
        [[turn]]
        steps = [{ write = 'a.txt', text = '' }, { say = "Summary: Built the feature.\nOpen questions: Keep the flag?" }]"#,
    );
    project.run(&[]).expect(0).says("Keep the flag?");
    assert_contains(
        project.git(&["log", "-1", "--format=%B", "orchestrate/r"]),
        "> Built the feature.\n>\n> Added what was missing.",
    );
}

/// Makes git sign with a program that runs `script` in place of gpg.
fn sign_with(project: &Project, script: &str) {
    project.beside("gpg", &format!("#!/bin/sh\n{script}"));
    project
        .sh("chmod +x ../gpg; git config commit.gpgsign true; git config gpg.program $PWD/../gpg");
}

#[test]
fn commits_on_a_branch_are_signed_when_git_says_so() {
    let plan = "tasks.a.prompt = 'A.'\ntasks.b.prompt = 'B.'\ntasks.c = { prompt = 'C.', needs = ['a', 'b'] }";
    let project = project(&[PER_TASK, plan]);
    let signature = r"-----BEGIN PGP SIGNATURE-----\n\nmade-up\n-----END PGP SIGNATURE-----\n";
    sign_with(
        &project,
        &format!(
            "cat >/dev/null; printf '\\n[GNUPG:] SIG_CREATED \\n' >&2; printf -- '{signature}'"
        ),
    );
    let signed = || {
        project
            .sh("git rev-list main..orchestrate-task/r/c | git cat-file --batch | grep -c ^gpgsig")
    };
    project.run(&[]).expect(0);
    assert_eq!(signed(), "4\n");
    project.commit("later.txt", "").orchestrate(&["rebase", "r"]).expect(0);
    assert_eq!(signed(), "4\n");
}

#[test]
fn a_key_that_cannot_sign_is_found_before_any_turn() {
    let project = project(&["tasks.a.prompt = 'A.'"]);
    sign_with(&project, "echo no secret key >&2; exit 2");
    project.run(&[]).expect(2).says("no secret key").says("git config commit.gpgsign false");
    assert_eq!(project.take_turns(), [""; 0]);
}

#[test]
fn one_refused_branch_blocks_no_other_and_is_pushed_later() {
    let plan = "tasks.t = { run = 'touch {{item}}', for_each = ['a', 'banned', 'c'] }\ndeliver.branch = 'fix/{{item}}'";
    let project = project(&[PER_TASK, plan]);
    // Such a hook refuses the whole push that holds the ref. It also reads commit ids, so the word must not be hex.
    project.add_origin().beside(
        "origin/hooks/pre-receive",
        "#!/bin/sh\n! grep -q banned || { echo not that one; exit 1; }",
    );
    project.sh("chmod +x ../origin/hooks/pre-receive");
    let on_remote = || {
        project.git(&["-C", "../origin", "branch", "--list", "--format=%(refname:short)", "fix/*"])
    };
    for _ in 0..2 {
        project.run(&["--remote", "origin"]).expect(3).says("fix/banned").says("not that one");
        assert_eq!(on_remote(), "fix/a\nfix/c");
    }
    // A branch that was merged and deleted there does not come back.
    project.sh("rm ../origin/hooks/pre-receive; git -C ../origin branch -qD fix/a");
    project.orchestrate(&["resume", "r"]).expect(0);
    assert_eq!(on_remote(), "fix/banned\nfix/c");
}
