//! What `copy` and `setup` make: it is there for the task, and changes nothing else.

use crate::interruptions::*;
use crate::landed_files::*;
use crate::support::*;

const IGNORES: &str = "printf '.env\\ngen/\\nnode_modules/\\n' > .gitignore; echo secret > .env";
const WORKSPACE: &str = "[workspace]\ncopy = '.env'
    setup = 'mkdir -p gen node_modules/x; cp .env gen/key; touch node_modules/x/index.js'";

#[test]
fn provisioned_files_enter_no_commit_whatever_gitignore_says() {
    for rewrite in [
        "echo '*.tmp' > .gitignore",
        "rm .gitignore",
        "printf '!.env\\n!gen\\n!node_modules\\n' > .gitignore",
    ] {
        let keys = format!(
            "retries = 0\nverify = 'cmp .env gen/key && test -d node_modules/x'\n{WORKSPACE}"
        );
        let command =
            format!("{rewrite}; touch gen/mine node_modules/added; echo 2 | tee -a .env gen/key");
        let project = project_with(IGNORES, &keys, &command);
        let remote = add_remote(&project);
        project.run(&["--remote", "origin"]).expect(0);
        for folder in [".", remote] {
            assert_eq!(
                paths_ever_committed(&project, folder),
                [".gitignore", "README.md", "events.jsonl", "gen/mine"]
            );
        }
    }
}

#[test]
fn provisioned_files_stay_out_of_the_work_that_is_saved_after_a_kill() {
    let command = format!("echo '!.env' > .gitignore; touch a; {}", hold());
    let project = project_with(IGNORES, WORKSPACE, &command);
    project.crash(project.start_and_hold(&[]));
    project.leave_note("go");
    project.orchestrate(&["resume"]).expect(0);
    assert_eq!(paths_ever_committed(&project, "."), [".gitignore", "README.md", "a"]);
    project.assert_nothing_is_left();
}

#[test]
fn outputs_do_not_make_a_provisioned_file_land() {
    let project = project_with(IGNORES, &format!("outputs = 'gen'\n{WORKSPACE}"), "touch gen/mine");
    project.run(&[]).expect(0);
    assert_eq!(paths_ever_committed(&project, "."), [".gitignore", "README.md", "gen/mine"]);

    let keys = format!("outputs = '.env'\nretries = 0\n{WORKSPACE}");
    let project = project_with(IGNORES, &keys, "touch a; echo more >> .env");
    project.run(&[]).expect(1).says("`copy` or `setup`, whose files are never committed: .env");
    assert_eq!(paths_ever_committed(&project, "."), [".gitignore", "README.md", "a"]);
}

#[test]
fn build_output_of_an_earlier_check_does_not_land_when_its_ignore_rule_goes() {
    let keys = "verify = 'mkdir -p cache; touch cache/$ORCHESTRATE_TASK.x top.log'
        [tasks.b]\nprompt = 'Go.'\nneeds = 'a'";
    let project = project_with("printf 'cache/\\n*.log\\n' > .gitignore", keys, "true");
    let rewrite = "test -f cache/a.x && echo '*.tmp' > .gitignore; touch cache/mine";
    project.script(&(turn("a", "", "touch a") + &turn("b", "", rewrite)));
    project.run(&["-j", "1"]).expect(0);
    assert_eq!(project.landed(".gitignore"), "*.tmp");
    assert_eq!(paths_ever_committed(&project, "."), [".gitignore", "README.md", "a", "cache/mine"]);
}

#[test]
fn new_files_land_beside_hundreds_that_the_setup_made() {
    let keys = "verify = 'test -f gen/300'
        [tasks.b]\nprompt = 'Go.'\nneeds = 'a'\nverify = 'test -f gen/300 -a ! -e gen/stray; s=$?; touch gen/stray; exit $s'
        [merge]\nfinal = []
        [workspace]\nsetup = 'mkdir -p gen; for n in $(seq 300); do touch gen/$n; done'";
    let project = project_with("mkdir old; touch old/x", keys, "true");
    project.script(
        &(turn("a", "", "touch gen/mine; mv old gen/moved") + &turn("b", "", "touch gen/b")),
    );
    project.run(&["-j", "1"]).expect(0);
    assert_eq!(project.landed_files(), ["README.md", "gen/b", "gen/mine", "gen/moved/x"]);
}

/// What pre-commit and husky do, and then a look at the repository, as a build takes.
const INSTALL_HOOKS: &str = r#"test -z "$(git config core.hooksPath)"
    echo false > "$(git rev-parse --git-common-dir)/hooks/pre-commit"
    git config core.hooksPath "$PWD/.husky/_"; mkdir -p .husky/_; touch .husky/_/h
    test "$(git config my.Sub.key)" = 'a "b\c'; git describe --tags; git diff --quiet HEAD
    echo $CI >> $NOTES/setups"#;

fn project_that_installs_hooks(more_setup: &str) -> Project {
    let prepare =
        r#"git tag v1; git config my.Sub.key 'a "b\c'; git config core.hooksPath $PWD/.git/mine"#;
    let keys = format!(
        "verify = 'git cat-file -e $ORCHESTRATE_BRANCH'\n[workspace]\nsetup = '''set -e; {INSTALL_HOOKS}\n{more_setup} '''"
    );
    project_with(prepare, &keys, "touch a")
}

fn hooks_and_config(project: &Project) -> String {
    project.sh("cat .git/config; find .git/hooks .git/mine -type f -exec cksum {} + 2>&1 | sort")
}

#[test]
fn a_setup_that_installs_hooks_succeeds_and_leaves_the_users_alone() {
    for agent in ["", "sandbox = 'off'"] {
        let project = project_that_installs_hooks("");
        let before = hooks_and_config(&project);
        project.agents(agent).run(&[]).expect(0);
        // In the seat, and for the final check.
        assert_eq!(project.note("setups"), ["true", "true"]);
        assert_eq!(hooks_and_config(&project), before);
        assert_eq!(project.landed_files(), ["README.md", "a"]);
        project.assert_nothing_is_left();
    }
}

#[test]
fn a_kill_during_the_setup_leaves_the_users_hooks_alone() {
    let project = project_that_installs_hooks(&hold());
    let before = hooks_and_config(&project);
    project.crash(project.agents("sandbox = 'off'").start_and_hold(&[]));
    assert_eq!(hooks_and_config(&project), before);
    project.git(&["commit", "--quiet", "--allow-empty", "-m", "Still possible"]);
    project.git(&["fsck", "--no-dangling"]);
    project.leave_note("go");
    project.orchestrate(&["resume"]).expect(0);
    project.assert_nothing_is_left();
}

#[test]
fn a_setup_can_use_git_in_a_shallow_clone_and_with_sha256() {
    for prepare in [
        "git clone -q --depth 1 file://$PWD ../other",
        "git init -q --object-format=sha256 ../other; cd ../other; touch x; git add x; git commit -qm First",
    ] {
        let mut project =
            project_with("true", "[workspace]\nsetup = 'git log --stat && git status'", "touch a");
        project.sh(prepare);
        project.repo = project.top.join("other");
        project.run(&[]).expect(0);
    }
}

#[test]
fn a_copied_link_into_the_checkout_points_at_the_tasks_own_files() {
    let prepare = "echo node_modules > .gitignore; echo data >> .gitignore; mkdir -p lib data node_modules/real
        echo old > lib/x; echo mine > data/x; echo real > node_modules/real/x
        for name in lib lib/x data node_modules/real; do ln -s $PWD/$name node_modules/to-$(basename $name); done";
    let command = "echo new > lib/x; cd node_modules; echo edited > real/x; cat to-lib/x to-x to-real/x to-data/x > ../seen";
    let project = project_with(prepare, "[workspace]\ncopy = 'node_modules'", command);
    project.run(&[]).expect(0);
    assert_eq!(project.landed("seen"), "new\nnew\nedited\nmine");
}

const APP: &str = "mkdir app; touch app/main; echo a-long-secret > app/.env";
const APP_WORKSPACE: &str =
    "[workspace]\ncopy = 'app/.env'\nsetup = 'mkdir -p app; echo made > app/made'";

#[test]
fn a_provisioned_file_that_is_moved_or_copied_enters_no_ref() {
    for rule in ["/app/.env", ".env"] {
        let prepare = format!("{APP}; echo {rule} > .gitignore");
        let command = "cp app/.env app/.env.bak; mv app web";
        let project = project_with(&prepare, APP_WORKSPACE, command);
        project.run(&[]).expect(0);
        assert_eq!(
            paths_ever_committed(&project, "."),
            [".gitignore", "README.md", "app/main", "web/main"]
        );
    }
}

#[test]
fn a_moved_secret_stays_out_after_a_kill() {
    let command = format!("cp app/.env backup; mv app web; {}", hold());
    let project =
        project_with(&format!("{APP}; echo /app/.env > .gitignore"), APP_WORKSPACE, "true");
    project.script(&turn("a", "", &format!("test -d web || {{ {command}; }}")));
    project.crash(project.start_and_hold(&[]));
    project.leave_note("go");
    project.orchestrate(&["resume"]).expect(0);
    assert_eq!(
        paths_ever_committed(&project, "."),
        [".gitignore", "README.md", "app/main", "web/main"]
    );
}

#[test]
fn a_copy_of_a_secret_over_a_tracked_file_is_refused_unless_the_base_has_it_too() {
    let (prepare, keys) =
        (format!("{APP}; echo .env > .gitignore"), format!("retries = 0\n{APP_WORKSPACE}"));
    let command = "cp app/.env README.md";
    project_with(&prepare, &keys, command).run(&[]).expect(1).says("or copy to: README.md");

    let project = project_with(&format!("{prepare}; cp app/.env example"), &keys, command);
    project.run(&[]).expect(0);
    assert_eq!(project.landed("README.md"), "a-long-secret");
}

#[test]
fn an_edit_of_a_file_that_the_setup_made_is_kept_or_lands_as_an_output() {
    let setup = "[workspace]\nsetup = 'test -f lock || echo 1 > lock; touch other'";
    let next = "[tasks.b]\nneeds = 'a'\nrun = 'grep 1 lock && touch b'\nretries = 0";
    let project = project_with("true", &format!("{next}\n{setup}"), "touch a; echo 2 > lock");
    project.run(&["-j", "1"]).expect(0).says("did not land: lock.");
    assert_eq!(project.git(&["show", "refs/orchestrate/_left-out/r/a:lock"]), "2");

    let project = project_with("true", &format!("outputs = 'lock'\n{setup}"), "echo 2 > lock");
    project.run(&[]).expect(0);
    assert_eq!(project.landed_files(), ["README.md", "lock"]);
    assert_eq!(project.landed("lock"), "2");
}

#[test]
fn a_setup_finds_the_checkout_and_leaves_global_hooks_alone() {
    let prepare = "echo .env > .gitignore; echo 1 > .env; mkdir ~/hooks; git config --global core.hooksPath ~/hooks";
    let keys = r#"[workspace]
        readable = '.env'
        setup = 'cp "$ORCHESTRATE_CHECKOUT/.env" .; touch "$(git rev-parse --git-path hooks)/pre-commit"'"#;
    let project = project_with(prepare, keys, "cp .env seen");
    project.run(&[]).expect(0);
    assert_eq!(project.landed("seen"), "1");
    assert_eq!(project.sh("ls ~/hooks"), "");
}
