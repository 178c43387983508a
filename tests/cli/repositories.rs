//! Repositories as people have them, and agents that use git as they should not.

use crate::interruptions::*;
use crate::support::*;

const TASK: &str = "[tasks.a]\nprompt = 'Go.'\nretries = 0\n";

/// The user's files, index, `HEAD`, branch, stash and config.
fn users_state(project: &Project) -> String {
    project.sh(
        r"find . \( -name .git -o -name .orchestrate \) -prune -o -type f -exec cksum {} + | sort
        for file in index HEAD config logs/HEAD MERGE_HEAD info/exclude; do
            cksum $(git rev-parse --git-path $file) 2>&1 || true
        done
        git rev-parse HEAD; git stash list; cat ~/.gitconfig 2>&1 || true",
    )
}

/// Runs the plan, which must end with `code` and leave all that is the user's as it was.
#[track_caller]
fn run_untouched(project: &Project, flags: &[&str], code: i32) -> Output {
    let before = users_state(project);
    let output = project.run(flags).expect(code);
    assert_eq!(users_state(project), before);
    assert!(!output.text().contains("checkout changed"), "{}", output.text());
    output
}

/// A repository that `prepare` has changed, and one task whose agent runs `command`.
fn project_with(prepare: &str, command: &str) -> Project {
    let project = Project::new();
    project.plan(TASK).script(&turn("a", "", command)).sh(prepare);
    project
}

const DIRTY: &str = "echo stashed > README.md; git stash -q; echo staged > staged; git add staged
    echo edited > README.md; echo new > untracked; echo ignored > .git/info/exclude; touch ignored";

#[test]
fn a_run_works_in_any_state_of_the_repository_and_leaves_it_alone() {
    let diverge = "git switch -qc other; echo 1 > README.md; git commit -qam 1
        git switch -q main; echo 2 > README.md; git commit -qam 2";
    let hooks = "mkdir -p .git/hooks; for hook in pre-commit commit-msg post-commit post-checkout \
        post-merge reference-transaction post-index-change; do
            printf '#!/bin/sh\\ntouch $NOTES/hook; exit 1' > .git/hooks/$hook; chmod +x .git/hooks/$hook
        done";
    for prepare in [
        "true",
        DIRTY,
        hooks,
        &format!("{diverge}; ! git merge other"),
        &format!("{diverge}; ! git rebase other"),
        "git switch -q --detach",
        "touch .git/index.lock .git/config.lock",
        "git config tag.gpgSign true; git config push.gpgSign true; git config gpg.program false",
        "rm ~/.gitconfig; git config user.useConfigOnly true",
        "git config core.autocrlf true; git config core.safecrlf true",
        "git config color.ui always; git config log.showSignature true; git config diff.external false
         git config status.showUntrackedFiles no; git config core.logAllRefUpdates always",
        "git config core.splitIndex true; git update-index --split-index --untracked-cache",
        "mkdir far; touch far/x; git add far; git commit -qm Far; git sparse-checkout set near",
        "git tag orchestrate/r; git commit -q --allow-empty -m Later",
        "rm -rf .git; git init -q --object-format=sha256; git add .; git commit -qm First",
    ] {
        println!("{prepare}");
        let project = project_with(prepare, "echo a > a.txt");
        run_untouched(&project, &[], 0);
        let change = ["diff-tree", "-r", "--name-only", "HEAD", "refs/heads/orchestrate/r"];
        assert_eq!(project.git(&change), "a.txt");
        assert!(!project.notes.join("hook").exists());
        project.assert_nothing_is_left();
    }
}

#[test]
fn a_run_works_in_a_shallow_clone_and_in_a_linked_worktree() {
    for prepare in [
        "git clone -q --depth 1 file://$PWD ../other; git -C ../other switch -q --detach",
        "git worktree add -q ../other",
        "git clone -q --bare . ../bare; git -C ../bare worktree add -q ../other main",
        "git clone -q --separate-git-dir ../apart . ../other",
    ] {
        let mut project = Project::new();
        project.commit("second.txt", "").script(WRITE_OWN_FILE).sh(prepare);
        project.repo = project.top.join("other");
        project.plan(&format!("{TASK}[tasks.b]\nprompt = 'Go.'\nverify = 'git status'"));
        run_untouched(&project, &[], 0);
        assert_eq!(project.landed_files(), ["README.md", "a.txt", "b.txt", "second.txt"]);
    }
}

#[test]
fn from_a_subfolder_and_with_gits_variables_set_paths_start_at_the_top() {
    let project =
        project_with("mkdir sub; touch sub/x; git add sub; git commit -qm Sub", "touch a");
    project.plan(&format!("{TASK}outputs = 'a'\nverify = 'git diff --quiet HEAD -- sub/x'"));
    let before = users_state(&project);
    let mut command = project.command(BINARY);
    command.current_dir(project.repo.join("sub")).args(["run", "../../plan.toml", "--id", "r"]);
    // As in a hook.
    command.env("GIT_DIR", project.repo.join(".git"));
    command.env("GIT_INDEX_FILE", project.repo.join(".git/index"));
    project.spawn(&mut command).finish().expect(0);
    assert_eq!(project.landed_files(), ["README.md", "a", "sub/x"]);
    assert!(project.repo.join(".orchestrate/runs/r").is_dir());
    assert_eq!(users_state(&project), before);
}

#[test]
fn uncommitted_changes_are_left_out_with_a_note_or_taken_along() {
    let project = project_with(DIRTY, "cp README.md seen");
    run_untouched(&project, &[], 0).says("--include-dirty");
    assert_eq!(project.landed("seen"), "A project");

    let project = project_with(DIRTY, "cp README.md seen");
    run_untouched(&project, &["--include-dirty"], 0);
    assert_eq!(project.landed("seen"), "edited");
    assert_eq!(project.landed_files(), ["README.md", "seen", "staged", "untracked"]);
}

#[test]
fn base_chooses_where_the_run_starts() {
    let project = project_with("git tag -am v1 v1", "touch a");
    project.commit("later.txt", "");
    run_untouched(&project, &["--base", "nowhere"], 2).says("nowhere");
    run_untouched(&project, &["--base", "HEAD@{99999}"], 2).says("names no commit");
    run_untouched(&project, &["--base", "v1"], 0);
    assert_eq!(project.landed_files(), ["README.md", "a"]);
}

#[test]
fn the_report_says_when_the_base_branch_has_moved_on() {
    let project = project_with("true", &format!("{}; touch a", hold()));
    let running = project.start_and_hold(&[]);
    project.commit("later.txt", "").leave_note("go");
    running.finish().expect(0).says("main has moved on");
    assert_eq!(project.landed_files(), ["README.md", "a"]);
}

#[test]
fn what_is_copied_in_or_set_up_is_there_for_every_check_and_never_lands() {
    let prepare = "echo .env > .gitignore; git add .; git commit -qm Ignore
        echo secret > .env; mkdir local; echo mine > local/settings";
    let project =
        project_with(prepare, "cat .env local/settings deps/x > a; echo 2 >> local/settings");
    project.plan(&format!(
        "{TASK}verify = 'test -f .env -a -f local/settings -a -f deps/x -a -L link'
        [workspace]\ncopy = ['.env', 'local']\nsetup = 'mkdir -p deps; echo x > deps/x; ln -sf deps link'"
    ));
    run_untouched(&project, &[], 0);
    assert_eq!(project.landed_files(), [".gitignore", "README.md", "a"]);
    assert_eq!(project.landed("a"), "secret\nmine\nx");
}

#[test]
fn the_setup_runs_again_only_when_its_files_change() {
    for (file, key) in [("Cargo.lock", ""), ("deps.txt", "setup_when = 'deps.*'")] {
        let project = Project::new();
        project.commit(file, "1\n").commit(".gitignore", "installed\n");
        project.plan(&format!(
            "[defaults]\nprompt = 'Go.'\nretries = 0\nverify = 'cmp {file} installed'
            [tasks.a]\n[tasks.b]\nneeds = 'a'\n[tasks.c]\nneeds = 'b'\n[merge]\nfinal = []
            [workspace]\nsetup = 'cp {file} installed; cat {file} >> $NOTES/setups'\n{key}
            hosts = '*' # Or it would also run on the base, to learn them."
        ));
        project.script(&(turn("b", "", &format!("echo 2 > {file}")) + WRITE_OWN_FILE));
        project.run(&[]).expect(0);
        assert_eq!(project.note("setups"), ["1", "2"]);
    }
}

#[test]
fn a_setup_that_fails_is_named_and_no_agent_is_paid() {
    let project = project_with("true", "touch $NOTES/paid");
    project.plan(&format!("{TASK}[workspace]\nsetup = 'echo no $((400 + 4)); false'"));
    project.run(&[]).expect(1).says("setup").says("no 404");
    assert!(!project.notes.join("paid").exists());
}

const FILTER: &str = "git config filter.rot.clean 'tr a-z n-za-m'
    git config filter.rot.smudge 'tr a-z n-za-m'; git config filter.rot.required true
    echo '*.big filter=rot' > .gitattributes; echo old > old.big; git add .; git commit -qm Big";

#[test]
fn the_users_filters_stay_on() {
    let project = project_with(FILTER, "(cat old.big; echo new) > new.big");
    project.plan(&format!("{TASK}verify = 'grep -x old new.big'"));
    run_untouched(&project, &[], 0);
    assert_eq!(project.landed("new.big"), "byq\narj");
}

#[test]
fn a_broken_filter_stops_the_task_before_its_agent_starts() {
    for smudge in ["false", "cat"] {
        let prepare = format!("{FILTER}; git config filter.rot.smudge {smudge}");
        let project = project_with(&prepare, "touch a $NOTES/paid");
        run_untouched(&project, &[], 1).says("old.big");
        assert!(!project.notes.join("paid").exists());
        project.assert_nothing_is_left();
    }
}

#[test]
fn a_file_committed_before_its_line_ending_rule_does_not_stop_a_run() {
    let prepare = "printf 'x\\r\\n' > old.bat; git add .; git commit -qm Old
        echo '*.bat text eol=crlf' > .gitattributes; git add .gitattributes; git commit -qm Rule";
    let project = project_with(prepare, "touch a");
    run_untouched(&project, &[], 0);
    assert_eq!(project.git(&["diff", "--name-only", "main", "orchestrate/r"]), "a");
}

const SUBMODULE: &str = "git config --global protocol.file.allow always
    git clone -q . ../library; git submodule -q add $PWD/../library lib; git commit -qm Library";

#[test]
fn submodules_are_kept_and_checked_out_on_request() {
    for (workspace, test) in
        [("", "! -e"), ("submodules = true", "-e"), ("setup = 'git submodule update --init'", "-e")]
    {
        let project = project_with(SUBMODULE, "touch a");
        let verify = format!("verify = 'test {test} lib/README.md'");
        project.plan(&format!("{TASK}{verify}\n[workspace]\n{workspace}"));
        run_untouched(&project, &[], 0);
        assert_eq!(project.git(&["diff", "--name-only", "main", "orchestrate/r"]), "a");
        project.assert_nothing_is_left();
    }
}

#[test]
fn work_inside_a_submodule_is_neither_called_done_nor_thrown_away() {
    for workspace in ["", "submodules = true"] {
        let project = project_with(SUBMODULE, "touch a; echo precious > lib/new");
        project.plan(&format!("{TASK}[workspace]\n{workspace}"));
        run_untouched(&project, &[], 1).says("submodule");
        let kept = || project.sh("cat ~/orchestrate-worktrees/*/*/lib/new");
        assert_eq!(kept(), "precious\n");
        project.orchestrate(&["resume"]).expect(1);
        assert_eq!(kept(), "precious\n");
    }
}

#[test]
fn odd_names_and_kinds_of_file_land_as_they_are() {
    let names = ["-rf", "a b", "*", ":(top)x", "line\nbreak", "q\"uo\\te", "tab\t", "日本語"];
    let quoted = names.map(|name| format!("'./{name}'")).join(" ");
    let more = "touch tool; chmod +x tool; ln -s nowhere link; rm README.md; mkdir README.md
        touch README.md/inner; mkfifo pipe";
    let project = project_with("true", &format!("touch {quoted}; {more}"));
    project.plan(&format!("{TASK}outputs = ['a b', '-rf']\nverify = 'test -x tool -a -L link'"));
    run_untouched(&project, &[], 0);
    let expected = names.into_iter().chain(["README.md/inner", "link", "tool"]).map(String::from);
    assert_eq!(project.landed_files(), sorted(expected.collect()));
}

#[cfg(target_os = "linux")]
#[test]
fn a_name_that_is_not_utf8_hides_neither_a_file_nor_its_conflict_markers() {
    let name = "$(printf 'caf\\351')";
    let project = project_with("true", &format!("touch {name}"));
    run_untouched(&project, &[], 0);
    assert_eq!(project.landed_files().len(), 2);

    let markers = "printf '<<<<<<< a\\n=======\\n>>>>>>> b\\n'";
    project_with("true", &format!("{markers} > {name}")).run(&[]).expect(1).says("markers");
}

#[test]
fn the_files_land_as_one_commit_whatever_the_agent_does_with_git() {
    for misuse in [
        "git add . && git commit -qm Mine && git commit -q --allow-empty -m Again",
        "git switch -qc mine && git add . && git commit -qm Mine",
        "git switch -q --ignore-other-worktrees main",
        "git checkout -q --orphan fresh",
        "git update-index --assume-unchanged README.md",
        "touch $(git rev-parse --git-path index.lock)",
        "git init -q sub",
        "cd sub && git init -q && git add . && git commit -qm Inner",
        "rm .git && git init -q",
    ] {
        println!("{misuse}");
        let work = "mkdir sub; touch sub/x; echo changed > README.md";
        let project = project_with("true", &format!("{work}; ({misuse}) && touch $NOTES/done"));
        project.plan(&format!("{TASK}[tasks.b]\nneeds = 'a'\nrun = 'cp sub/x y'"));
        run_untouched(project.agents("sandbox = 'off'"), &[], 0);
        assert!(project.notes.join("done").exists());
        assert_eq!(project.landed_files(), ["README.md", "sub/x", "y"]);
        assert_eq!(project.landed("README.md"), "changed");
        assert_eq!(project.git(&["rev-list", "--count", "main..orchestrate/r"]), "2");
        project.assert_nothing_is_left();
    }
}

#[test]
fn an_agent_that_commits_to_the_runs_branch_cannot_skip_the_audit() {
    let command = "git switch -q orchestrate/r; echo x > README.md; git commit -qam Mine; touch a";
    let project = project_with("true", command);
    project.plan(&format!("{TASK}protect = 'README.md'")).agents("sandbox = 'off'");
    run_untouched(&project, &[], 1).says("protected");
}

#[test]
fn a_seat_passes_on_its_build_output_and_nothing_else() {
    let project = Project::new();
    project.commit(".gitignore", "target\n*.log\n");
    project.plan(&format!("{TASK}verify = 'false'\n[tasks.b]\nprompt = 'Go.'"));
    let a =
        turn("a", "", "mkdir target; touch stray a.log target/CACHEDIR.TAG; echo x > README.md");
    project.script(&(a + &turn("b", "", "ls > b; cat README.md >> b")));
    project.run(&["-j", "1"]).expect(1);
    assert_eq!(project.landed("b"), "README.md\nb\ntarget\nA project");
}

#[test]
fn two_runs_at_once_do_not_disturb_each_other() {
    let project = Project::new();
    let meet = format!("touch $NOTES/$ORCHESTRATE_RUN; {}; {}", until("r"), until("s"));
    let task = |n| format!("[tasks.t{n}]\nrun = '{meet}; echo $ORCHESTRATE_RUN > t{n}'\n");
    project.plan(&(0..6).map(task).collect::<String>());
    let other = project.spawn(project.command(BINARY).args(["run", "../plan.toml", "--id", "s"]));
    run_untouched(&project, &[], 0);
    other.finish().expect(0);
    for run in ["r", "s"] {
        let found = project.git(&["grep", "-h", "^[rs]$", &format!("orchestrate/{run}")]);
        assert_eq!(found, [run; 6].join("\n"));
    }
    project.assert_nothing_is_left();
}
