//! Tests that the diffs, merges and trees that we compute from objects match those of git's own commands.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use fastrand::Rng;
use tempfile::TempDir;

use super::*;
use crate::ids::Oid;

/// Names that git sorts differently as files and as folders.
const NAMES: [&str; 5] = ["a", "a.b", "a0", "b", "é"];
const MODES: [&str; 5] = ["100644", "100644", "100755", "120000", "160000"];

/// The mode and hash at each path.
type FilesByPath = BTreeMap<String, (&'static str, Oid)>;

async fn repository() -> (TempDir, Repo) {
    // The folder's name needs quoting, which tests the paths that we pass to git.
    let folder = tempfile::Builder::new().prefix("é \"\\").tempdir().unwrap();
    std::fs::write(folder.path().join("file"), "").unwrap();
    let repo = Repo::create(folder.path(), "First\n").await.unwrap();
    (folder, repo)
}

/// Adds, changes, removes and moves some files and folders.
fn edit(files: &FilesByPath, blobs: &[Oid], edits: usize, rng: &mut Rng) -> FilesByPath {
    let mut files = files.clone();
    let path = |rng: &mut Rng| {
        let names: Vec<_> = (0..rng.usize(1..=3)).map(|_| rng.choice(NAMES).unwrap()).collect();
        names.join("/")
    };
    let is_within = |path: &str, folder: &str| Path::new(path).starts_with(folder);
    for _ in 0..edits {
        let (from, to) = (path(rng), path(rng));
        let mut added = FilesByPath::new();
        if rng.bool() {
            let file = (rng.choice(MODES).unwrap(), rng.choice(blobs).unwrap().clone());
            added.insert(to.clone(), file);
        } else {
            let taken: FilesByPath;
            (taken, files) = files.into_iter().partition(|(path, _)| is_within(path, &from));
            if rng.bool() {
                added
                    .extend(taken.into_iter().map(|(path, it)| (path.replacen(&from, &to, 1), it)));
            }
        }
        files.retain(|path, _| !is_within(path, &to) && !is_within(&to, path));
        files.extend(added);
    }
    files
}

async fn commit(repo: &Repo, files: &FilesByPath, parents: &[&Oid]) -> Oid {
    let folder = tempfile::tempdir().unwrap();
    let git =
        |args: &[&str]| repo.git([]).args(args).env("GIT_INDEX_FILE", folder.path().join("i"));
    let entries: String =
        files.iter().map(|(path, (mode, blob))| format!("{mode} {blob}\t{path}\n")).collect();
    git(&["update-index", "--index-info"]).input(entries).bytes().await.unwrap();
    repo.commit(&git(&["write-tree"]).oid().await.unwrap(), parents, "Edit\n").await.unwrap()
}

#[tokio::test]
async fn diffs_and_merges_are_those_of_git() {
    let (_folder, repo) = repository().await;
    let database = repo.database();
    let mut blobs = Vec::new();
    let mut merges = 0;
    for number in 0..20 {
        let git = repo.git(["hash-object", "-w", "--stdin"]).input(format!("{number}\n").repeat(9));
        blobs.push(git.oid().await.unwrap());
    }
    for seed in 0..150 {
        let rng = &mut Rng::with_seed(seed);
        let files = edit(&FilesByPath::new(), &blobs, 30, rng);
        let base = commit(&repo, &files, &[]).await;
        let ours = commit(&repo, &edit(&files, &blobs, rng.usize(1..5), rng), &[&base]).await;
        let theirs = commit(&repo, &edit(&files, &blobs, rng.usize(1..5), rng), &[&base]).await;

        let listed = repo.diff_tree(&ours, &theirs, &[]).await.unwrap();
        assert_eq!(database.changes(&ours, &theirs).await.unwrap(), listed, "seed {seed}");
        for change in listed {
            let has_path = database.has_path(&theirs, change.path.to_str().unwrap()).await.unwrap();
            assert!(has_path || change.new_mode == "000000", "seed {seed}");
        }

        let tree = async |commit| database.tree_of(commit).await.unwrap();
        let trees = [tree(&base).await, tree(&ours).await, tree(&theirs).await];
        if let Some(tree) = database.merge_disjoint(&trees[0], &trees[1], &trees[2]).await.unwrap()
        {
            // This fails if there is a conflict.
            let merged = repo.git(["merge-tree", "--write-tree", ours.as_str(), theirs.as_str()]);
            assert_eq!(merged.oid().await.unwrap(), tree, "seed {seed}");
            merges += 1;
        }
    }
    assert!((30..140).contains(&merges), "{merges} merges say little about one of the two ways");
    repo.git(["fsck", "--strict"]).bytes().await.unwrap();
}

#[tokio::test]
async fn the_tree_of_an_index_is_that_of_git() {
    let (folder, repo) = repository().await;
    let (database, index) = (repo.database(), folder.path().join("scratch"));
    let blobs = [repo.git(["hash-object", "-w", "--stdin"]).input("x").oid().await.unwrap()];
    let mut written = 0;
    for seed in 0..60 {
        let rng = &mut Rng::with_seed(seed);
        let files = edit(&FilesByPath::new(), &blobs, 30, rng);
        let before = repo.tree_of(&commit(&repo, &files, &[]).await).await.unwrap();
        let after = commit(&repo, &edit(&files, &blobs, rng.usize(1..5), rng), &[]).await;
        let read = repo.git(["read-tree", after.as_str()]).env("GIT_INDEX_FILE", &index);
        read.env("GIT_INDEX_VERSION", "2").bytes().await.unwrap();

        let changes = database.changes(&before, &after).await.unwrap();
        let changed: Vec<_> = changes.into_iter().map(|change| change.path).collect();
        if let Some(tree) = database.tree_of_index(&index, &before, &changed).await.unwrap() {
            assert_eq!(tree, repo.tree_of(&after).await.unwrap(), "seed {seed}");
            written += usize::from(!changed.is_empty());
        }
    }
    assert!(written > 30, "{written} trees say little");
}

#[tokio::test]
async fn a_refused_request_is_reported_and_the_next_is_answered() {
    let (_folder, repo) = repository().await;
    let _database = repo.database();
    let first = repo.require_branch_tip("main").await.unwrap();
    let second = repo.commit(&repo.tree_of(&first).await.unwrap(), &[&first], "Second\n").await;
    let second = second.unwrap();

    let error = repo.set_ref("refs/heads/main/inner", &first).await.unwrap_err();
    assert!(error.to_string().contains("'refs/heads/main' exists"), "{error}");
    assert!(repo.tree_of(&Oid::new(&"1".repeat(first.as_str().len()))).await.is_err());
    assert!(repo.branch_tip("main\ninfo HEAD").await.is_err());
    assert!(!repo.advance_branch("main", None, &second).await.unwrap());
    assert!(!repo.advance_branch("main", Some(&second), &second).await.unwrap());
    assert!(repo.advance_branch("main", Some(&first), &second).await.unwrap());

    // The batch processes must see what other processes do, such as a `git gc`.
    repo.git(["gc", "--quiet"]).bytes().await.unwrap();
    repo.git(["update-ref", "refs/heads/main", first.as_str()]).bytes().await.unwrap();
    assert_eq!(repo.require_branch_tip("main").await.unwrap(), first);
    assert!(repo.advance_branch("main", Some(&first), &second).await.unwrap());
}

#[tokio::test]
async fn a_ref_is_read_anew_after_it_is_packed_twice_within_a_second() {
    let (_folder, repo) = repository().await;
    let _database = repo.database();
    let first = repo.require_branch_tip("main").await.unwrap();
    let second = repo.commit(&repo.tree_of(&first).await.unwrap(), &[&first], "Second\n").await;
    let file = repo.common_dir().join("packed-refs");
    for (tip, millisecond) in [first, second.unwrap()].iter().cycle().zip(0..4) {
        // Written in place, it has the same inode, as a new file often does.
        std::fs::write(&file, format!("{tip} refs/heads/packed\n")).unwrap();
        let written = UNIX_EPOCH + Duration::from_millis(millisecond);
        std::fs::File::open(&file).unwrap().set_modified(written).unwrap();
        assert_eq!(&repo.require_branch_tip("packed").await.unwrap(), tip);
    }
}

#[test]
fn threads_with_runtimes_of_their_own_share_the_helpers() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (_folder, repo) = runtime().block_on(repository());
    let _database = repo.database();
    let first = runtime().block_on(repo.require_branch_tip("main")).unwrap();
    let grow = async |branch: String| {
        let (mut tip, tree) = (None, repo.tree_of(&first).await?);
        for _ in 0..50 {
            let next = repo.commit(&tree, &Vec::from_iter(&tip), &branch).await?;
            assert!(repo.advance_branch(&branch, tip.as_ref(), &next).await?);
            tip = Some(repo.require_branch_tip(&branch).await?);
            assert_eq!(tip, Some(next));
        }
        anyhow::Ok(())
    };
    std::thread::scope(|scope| {
        for number in 0..4 {
            scope.spawn(move || runtime().block_on(grow(format!("b{number}"))).unwrap());
        }
    });
}
