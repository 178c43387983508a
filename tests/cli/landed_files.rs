//! What lands is the work, all of it, and nothing else.

use crate::interruptions::*;
use crate::support::*;

pub const TASK: &str = "[tasks.a]\nprompt = 'Go.'\n";
const MAKE_LARGE_FILE: &str = "dd if=/dev/null of=large.bin bs=1048576 seek=101 2>/dev/null";

/// A repository in which `prepare` has run and been committed, and one task with these `keys`.
/// Its agent runs `command`.
pub fn project_with(prepare: &str, keys: &str, command: &str) -> Project {
    let project = Project::new();
    project.sh(&format!("{prepare}\ngit add --all; git commit -q --allow-empty -m Prepare"));
    project.plan(&format!("{TASK}{keys}")).script(&turn("a", "", command));
    project
}

/// Gives the project an empty remote called `origin`, and says where.
pub fn add_remote(project: &Project) -> &'static str {
    project.sh("git init -q --bare ../remote; git remote add origin $PWD/../remote");
    "../remote"
}

/// Every path in every commit that a ref of the repository in `folder` reaches.
pub fn paths_ever_committed(project: &Project, folder: &str) -> Vec<String> {
    let script = format!(
        "cd {folder}; for commit in $(git rev-list --all); do git ls-tree -r --name-only $commit; done"
    );
    let mut paths = sorted(project.sh(&script).lines().map(str::to_owned).collect());
    paths.dedup();
    paths
}

#[test]
fn a_file_over_100_mib_goes_back_to_its_author_and_is_never_pushed() {
    let project = project_with("true", "", "true");
    project.script(
        &[
            turn("a", "over 100 MiB", "test -s large.bin && rm large.bin"),
            turn("a", "", &format!("touch a; {MAKE_LARGE_FILE}")),
        ]
        .concat(),
    );
    let remote = add_remote(&project);
    project.run(&["--remote", "origin"]).expect(0);
    assert_contains(&project.prompts("a")[1], "large.bin");
    assert_eq!(project.landed_files(), ["README.md", "a"]);
    assert_eq!(paths_ever_committed(&project, remote), ["README.md", "a", "events.jsonl"]);
}

#[test]
fn a_large_file_that_its_author_leaves_in_place_fails_the_task_and_is_kept() {
    // The attribute alone does not make it small: no such filter is installed.
    let project = project_with(
        "echo '*.bin filter=absent' > .gitattributes; touch large.bin",
        "retries = 1",
        "true",
    );
    project.script(
        &(turn("a", "over 100 MiB", "true")
            + &turn("a", "", &format!("touch a; {MAKE_LARGE_FILE}"))),
    );
    project.run(&[]).expect(1).says("over 100 MiB").says("`outputs`");
    let size = project.git(&["cat-file", "-s", "refs/orchestrate/_left-out/r/a:large.bin"]);
    assert_eq!(size, (101 << 20).to_string());
}

#[test]
fn a_large_file_lands_if_outputs_names_it_or_a_filter_stores_it_elsewhere() {
    let lfs = "git config filter.lfs.clean cksum; git config filter.lfs.smudge cat
        echo '*.bin filter=lfs' > .gitattributes";
    for (prepare, keys) in [("true", "outputs = 'large.bin'"), (lfs, "")] {
        let project = project_with(prepare, &format!("retries = 0\n{keys}"), MAKE_LARGE_FILE);
        project.run(&[]).expect(0);
        assert_eq!(project.git(&["diff", "--name-only", "main", "orchestrate/r"]), "large.bin");
    }
}

#[test]
fn installed_dependencies_go_back_to_the_author_and_are_never_pushed() {
    for (folder, install) in [
        ("web/node_modules", "mkdir -p web/node_modules/x; touch web/node_modules/x/index.js"),
        ("tools", "mkdir -p tools/bin; touch tools/pyvenv.cfg tools/bin/python"),
        ("node_modules", "ln -s /nowhere node_modules"),
    ] {
        let project = project_with("true", "", "true");
        project.script(
            &[
                turn(
                    "a",
                    "installed dependencies",
                    &format!("ls -d {folder} && echo {folder} > .gitignore"),
                ),
                turn("a", "", &format!("touch a; {install}")),
            ]
            .concat(),
        );
        let remote = add_remote(&project);
        project.run(&["--remote", "origin"]).expect(0);
        assert_contains(&project.prompts("a")[1], folder);
        assert_eq!(
            paths_ever_committed(&project, remote),
            [".gitignore", "README.md", "a", "events.jsonl"]
        );
    }
}

#[test]
fn dependencies_land_if_the_project_tracks_them_or_outputs_names_them() {
    let install = "mkdir -p node_modules/x; touch node_modules/x/index.js";
    for (prepare, keys) in
        [("mkdir node_modules; touch node_modules/old", ""), ("true", "outputs = 'node_modules'")]
    {
        let project = project_with(prepare, &format!("retries = 0\n{keys}"), install);
        project.run(&[]).expect(0);
        assert_eq!(
            project.git(&["diff", "--name-only", "main", "orchestrate/r"]),
            "node_modules/x/index.js"
        );
    }
}

#[test]
fn what_must_not_land_still_goes_back_after_a_kill() {
    let command = format!("touch a; mkdir node_modules; touch node_modules/x; {}", hold());
    let project = project_with("true", "retries = 0", &command);
    project.crash(project.start_and_hold(&[]));
    project.leave_note("go");
    project.orchestrate(&["resume"]).expect(1).says("node_modules");
    assert_eq!(paths_ever_committed(&project, "."), ["README.md", "a"]);
}

#[test]
fn a_tools_cache_does_not_land_even_if_nothing_ignores_it() {
    let command =
        "mkdir -p pkg/__pycache__ tmp; touch pkg/a.py pkg/__pycache__/a.pyc tmp/CACHEDIR.TAG tmp/x";
    let project = project_with("true", "retries = 0", command);
    project.run(&[]).expect(0).says("did not land: tmp/CACHEDIR.TAG, tmp/x.");
    assert_eq!(project.landed_files(), ["README.md", "pkg/a.py"]);
}

#[test]
fn a_coverage_report_does_not_land_but_code_in_a_folder_of_that_name_does() {
    let command = "mkdir -p coverage/tmp htmlcov src/coverage; touch package.json src/coverage/a.js \
                   coverage/tmp/coverage-1.json htmlcov/status.json htmlcov/index.html";
    let project = project_with("true", "retries = 0", command);
    project.run(&[]).expect(0);
    assert_eq!(project.landed_files(), ["README.md", "package.json", "src/coverage/a.js"]);
}

#[test]
fn a_nested_repository_never_lands_as_a_gitlink() {
    let commit = "cd sub; touch x; git add x; git commit -qm Inner";
    for (nest, landed) in [
        ("git worktree add -q --detach sub".to_owned(), vec!["README.md", "a", "old"]),
        ("git clone -q . sub".into(), vec!["README.md", "a", "old"]),
        (format!("git init -q sub; {commit}"), vec!["README.md", "a", "old", "sub/x"]),
        (
            format!("git init -q --separate-git-dir $TMPDIR/git sub; {commit}"),
            vec!["README.md", "a", "old", "sub/x"],
        ),
        (
            format!("git init -q sub; ({commit}); rm old; mv sub old"),
            vec!["README.md", "a", "old/x"],
        ),
    ] {
        println!("{nest}");
        let prepare = "touch old; git config advice.addEmbeddedRepo false";
        let project = project_with(prepare, "retries = 0", &format!("set -e; touch a; {nest}"));
        project.agents("sandbox = 'off'").run(&[]).expect(0);
        assert_eq!(project.landed_files(), landed);
        project.assert_nothing_is_left();
    }
}

#[test]
fn work_that_is_only_in_a_nested_worktree_goes_back_to_its_author() {
    let project = project_with("true", "", "true");
    project.agents("sandbox = 'off'").script(
        &[
            turn("a", "nested worktree", "cp sub/README.md ."),
            turn("a", "", "touch a; git worktree add -q --detach sub; echo better > sub/README.md"),
        ]
        .concat(),
    );
    project.run(&[]).expect(0);
    assert_eq!(project.landed_files(), ["README.md", "a"]);
    assert_eq!(project.landed("README.md"), "better");
}

#[test]
fn a_rename_that_only_changes_case_lands_as_a_rename() {
    let prepare = "mkdir docs; touch docs/x; git config core.ignorecase true";
    let project = project_with(prepare, "retries = 0", "mv README.md Readme.md; mv docs Docs");
    project.run(&[]).expect(0);
    assert_eq!(project.landed_files(), ["Docs/x", "Readme.md"]);
}

#[test]
fn a_change_of_mode_lands_whatever_core_file_mode_says() {
    let prepare = "touch old was; chmod +x was; git add .; git config core.fileMode false";
    let project = project_with(prepare, "retries = 0", "touch new; chmod +x new old; chmod -x was");
    project.run(&[]).expect(0);
    let modes = project.git(&["ls-tree", "--format=%(objectmode) %(path)", "orchestrate/r"]);
    assert_eq!(modes, "100644 README.md\n100755 new\n100755 old\n100644 was");
}

#[test]
fn a_folder_that_becomes_a_link_or_a_file_lands_as_such() {
    let prepare = "mkdir one two; touch one/x two/x";
    let project =
        project_with(prepare, "retries = 0", "mv one moved; ln -s moved one; rm -r two; touch two");
    project.run(&[]).expect(0);
    assert_eq!(project.landed_files(), ["README.md", "moved/x", "one", "two"]);
}

#[test]
fn a_file_that_was_only_touched_is_no_change() {
    let keys = "retries = 0\nverify = 'git diff-index --quiet HEAD'";
    let project =
        project_with("touch .gitmodules", keys, "touch a; touch -t 200001010000 README.md");
    project.run(&[]).expect(0);
    assert_eq!(project.git(&["diff", "--name-only", "main", "orchestrate/r"]), "a");
}

#[test]
fn thousands_of_new_files_land_and_one_that_was_only_touched_is_still_no_change() {
    let command =
        "touch -t 200001010000 README.md; mkdir many; cd many; seq -f %060g 3000 | xargs touch";
    let keys = "retries = 0\nverify = 'git diff-index --quiet HEAD'";
    let project = project_with("true", keys, command);
    project.run(&[]).expect(0);
    assert_eq!(project.landed_files().len(), 3001);
}

#[test]
fn include_dirty_is_refused_in_the_middle_of_a_conflict() {
    let diverge = "git switch -qc other; echo 1 > README.md; git commit -qam 1
        git switch -q main; echo 2 > README.md; git commit -qam 2";
    for conflict in [
        "! git merge other",
        "! git merge other; git add README.md",
        "! git rebase other",
        "echo 3 > README.md; git stash -q; git switch -q other; ! git stash pop",
    ] {
        let project = project_with(diverge, "", "touch a");
        project.sh(conflict);
        let hint = if conflict.contains("git add") { "markers remain" } else { "`git add`" };
        project
            .run(&["--include-dirty"])
            .expect(2)
            .says("unresolved merge conflict, in README.md")
            .says(hint);
        assert_eq!(project.git(&["branch", "--list", "orchestrate/*"]), "");

        project.sh("echo resolved > README.md; git add README.md");
        project.run(&["--include-dirty"]).expect(0);
        assert_eq!(project.landed("README.md"), "resolved");
    }
}

#[test]
fn include_dirty_takes_no_copied_file_and_no_nested_repository() {
    let project = project_with("true", "[workspace]\ncopy = '.env'", "cp .env seen");
    project.sh("echo secret > .env; touch new; git clone -q . nested");
    project.run(&["--include-dirty"]).expect(0);
    assert_eq!(paths_ever_committed(&project, "."), ["README.md", "new", "seen"]);
}

#[test]
fn include_dirty_refuses_what_could_not_be_pushed() {
    for (path, make) in [
        ("large.bin", MAKE_LARGE_FILE),
        ("node_modules", "mkdir node_modules; touch node_modules/x"),
    ] {
        let project = project_with("true", "", "touch a");
        project.sh(make);
        project.run(&["--include-dirty"]).expect(2).says(path).says(".gitignore");
    }
}

#[test]
fn a_start_in_a_bare_repository_says_where_to_start() {
    let mut project = project_with("true", "", "touch a");
    project
        .sh("mkdir ../top; git clone -q --bare . ../top/.bare; echo 'gitdir: .bare' > ../top/.git");
    project.repo = project.top.join("top");
    project.run(&[]).expect(2).says("git worktree add");
    project.git(&["worktree", "add", "--quiet", "main"]);
    let checkout = project.repo.join("main");
    project
        .run(&[])
        .expect(2)
        .says(&format!("start in one of its worktrees: {}", checkout.display()));
    project.repo = checkout;
    project.run(&[]).expect(0);
}

#[test]
fn a_moved_file_lands_even_where_a_new_one_would_not() {
    let prepare = "printf '*.log\\nbuild\\n' > .gitignore; mkdir -p fx/c fx/node_modules fx/build
        touch fx/Makefile fx/empty.log fx/c/CACHEDIR.TAG
        for file in a.log c/data node_modules/x build/y; do echo $file > fx/$file; done; git add -f fx";
    let project = project_with(prepare, "retries = 0", "mv fx moved; touch moved/new.log");
    project.run(&[]).expect(0).says("did not land: moved/new.log.");
    let tree = |name| project.git(&["rev-parse", name]);
    assert_eq!(tree("orchestrate/r:moved"), tree("main:fx"));
}

#[test]
fn a_submodule_that_is_added_or_moved_goes_back_to_its_author() {
    let prepare = "git config --global protocol.file.allow always; git init -q ../library
        (cd ../library; touch x; git add x; git commit -qm Library)
        git submodule -q add $PWD/../library v/sub";
    let moved = "mv v w; git config -f .gitmodules submodule.v/sub.path w/sub";
    let added = "git submodule -q add $(git config -f .gitmodules submodule.v/sub.url) new";
    for (submodules, command, path) in [
        (true, moved, "w/sub"),
        (false, moved, "w/sub"),
        (false, "mv v w", "v/sub"),
        (false, added, "new"),
    ] {
        let keys = format!("retries = 1\n[workspace]\nsubmodules = {submodules}");
        let project = project_with(prepare, &keys, "true");
        project.script(&(turn("a", "no submodule", "touch a") + &turn("a", "", command)));
        project.agents("sandbox = 'off'").run(&[]).expect(1).says(&format!("no submodule: {path}"));
    }
    let project = project_with(prepare, "retries = 0", "rm -r v; : > .gitmodules");
    project.run(&[]).expect(0);
    assert_eq!(project.landed_files(), [".gitmodules", "README.md"]);
}

#[test]
fn an_absolute_link_into_the_worktree_goes_back_to_its_author() {
    let project = project_with("true", "", "true");
    project.script(
        &(turn("a", "make them relative: link", "ln -sf README.md link")
            + &turn("a", "", "ln -s $PWD/README.md link")),
    );
    project.run(&[]).expect(0);
    assert_eq!(project.landed("link"), "README.md");
}

#[test]
fn an_output_that_holds_only_dependencies_is_told_the_path_to_name() {
    let command = "mkdir -p fx/node_modules; touch fx/node_modules/x";
    let project = project_with("true", "retries = 0\noutputs = 'fx'", command);
    let output = project.run(&[]).expect(1).says("in `outputs`: fx/node_modules");
    assert!(!output.text().contains("empty folders"), "{}", output.text());
}

#[test]
fn the_changes_in_a_nested_clone_outlive_a_failed_task() {
    let command = "git clone -q . c; cd c; echo precious > f; git add f; git commit -qm Inner";
    let project = project_with("true", "retries = 0", command);
    project.agents("sandbox = 'off'").run(&[]).expect(1).says("did not land: c/f");
    assert_eq!(project.git(&["show", "refs/orchestrate/_left-out/r/a:c/f"]), "precious");
}
