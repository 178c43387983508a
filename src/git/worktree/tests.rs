//! Tests that a scan misses nothing that git finds when it reads every file.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fastrand::Rng;

use super::scan::Scan;
use super::status::WorktreeStatus;
use super::*;

/// `out` and `x.log` are ignored. The others sort differently as files and as folders, or look like patterns.
const NAMES: [&str; 7] = ["a", "a.b", "a0", "[a]*", ":é", "out", "x.log"];
const SHA1_BYTES: usize = 20;
const MINUTE: Duration = Duration::from_secs(60);

fn random_path(root: &Path, rng: &mut Rng) -> PathBuf {
    (0..rng.usize(1..=3)).fold(root.into(), |path, _| path.join(rng.choice(NAMES).unwrap()))
}

/// Makes one change of any kind. Most kinds fail at some paths, which changes nothing.
fn change(root: &Path, existing: &[PathBuf], rng: &mut Rng) -> io::Result<()> {
    let new = random_path(root, rng);
    let old = rng.choice(existing).map_or(new.clone(), |path| root.join(path));
    let folder = old.parent().filter(|it| *it != root).unwrap_or(&old);
    if [&new, &old].iter().flat_map(|it| it.ancestors().skip(1)).any(Path::is_symlink) {
        return Ok(());
    }
    fs::create_dir_all(new.parent().unwrap())?;
    match rng.usize(..13) {
        0 => fs::write(new, rng.u8(..10).to_string()),
        1 | 2 => fs::write(&new, "0").and_then(|()| File::open(new)?.set_modified(UNIX_EPOCH)),
        3 => fs::write(old, rng.u8(..10).to_string()),
        4 => {
            let before = old.metadata()?.modified()?;
            fs::write(&old, rng.u8(..10).to_string())?;
            File::open(old)?.set_modified(before)
        }
        5 => File::open(old)?.set_modified(SystemTime::now() - MINUTE),
        6 if old.is_file() => fs::set_permissions(old, Permissions::from_mode(0o755)),
        7 => force_remove(rng.choice([folder, &old]).unwrap()),
        8 => fs::rename(rng.choice([folder, &old]).unwrap(), new),
        9 => fs::rename(folder, &new).and_then(|()| symlink(new, folder)),
        10 => force_remove(folder).and_then(|()| fs::write(folder, "file")),
        11 => force_remove(&old)
            .and_then(|()| fs::create_dir(&old))
            .and_then(|()| fs::write(old.join(rng.choice(NAMES).unwrap()), "inner")),
        _ => fs::write(new.with_file_name(".gitignore"), rng.choice(["a0", "*", "!out"]).unwrap()),
    }
}

async fn worktree_with(files: usize) -> (tempfile::TempDir, Worktree, Oid) {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().join("repo");
    fs::create_dir(&root).unwrap();
    fs::write(root.join(".gitignore"), "out/\n*.log\n").unwrap();
    for number in 0..files {
        fs::create_dir_all(root.join(format!("d{}", number % 7))).unwrap();
        fs::write(root.join(format!("d{}/{number}", number % 7)), "0").unwrap();
    }
    let repo = Repo::create(&root, "First\n").await.unwrap();
    let first = repo.require_branch_tip("main").await.unwrap();
    let owner = "run".parse().unwrap();
    let worktree = Worktree::add(&repo, &folder.path().join("w"), &owner, &first).await.unwrap();
    // The supervisor is our binary, which a unit test is not.
    worktree.needs_supervisor.set(false);
    worktree.check_out(&first).await.unwrap();
    (folder, worktree, first)
}

async fn scan_of(worktree: &Worktree) -> Scan {
    worktree.scan(SHA1_BYTES).await.unwrap().unwrap()
}

fn date_index(worktree: &Worktree, written: SystemTime) {
    File::open(worktree.state_file("index")).unwrap().set_modified(written).unwrap();
}

#[tokio::test]
async fn the_status_after_a_scan_is_that_of_the_whole_worktree() {
    let (_folder, worktree, first) = worktree_with(0).await;
    worktree.begin_turn(&first, &[], None).await.unwrap();
    let (mut trusted, mut clean_scans) = (0, 0);
    for seed in 0..150 {
        let rng = &mut Rng::with_seed(seed);
        // Some ignored files are tracked too.
        let add = worktree.git(["add", "--all"]).args(rng.bool().then_some("--force"));
        add.bytes().await.unwrap();
        let tracked = Vec::from_iter(worktree.tracked_files().await.unwrap().iter().cloned());
        for _ in 0..rng.usize(..8) {
            let _ = change(worktree.path(), &tracked, rng);
        }

        let ignoring_times = |it| WorktreeStatus { may_have_stale_times: false, ..it };
        let status = ignoring_times(worktree.status(SHA1_BYTES).await.unwrap());
        let scan = scan_of(&worktree).await;
        // With no metadata in the index, git compares the contents of every file.
        let tree = worktree.git(["write-tree"]).oid().await.unwrap();
        worktree.git(["read-tree", tree.as_str()]).bytes().await.unwrap();
        assert_eq!(status, ignoring_times(worktree.status_of(&[]).await.unwrap()), "seed {seed}");
        trusted += tracked.iter().filter(|path| !scan.touched.covers(path)).count();
        if scan.touched.is_empty() {
            let listed = worktree.untracked_entries().await.unwrap();
            assert_eq!(scan.untracked.to_bytes(), listed.to_bytes(), "seed {seed}");
            clean_scans += 1;
        }
    }
    assert!(trusted > 500 && clean_scans > 5, "{trusted} and {clean_scans} say little");
}

#[tokio::test]
async fn a_file_that_is_no_older_than_the_index_is_not_trusted() {
    let (_folder, worktree, _) = worktree_with(3).await;
    date_index(&worktree, SystemTime::now() + MINUTE);
    assert!(scan_of(&worktree).await.touched.is_empty());
    date_index(&worktree, SystemTime::now() - MINUTE);
    assert_eq!(scan_of(&worktree).await.touched.iter().count(), 4);
}

#[tokio::test]
async fn a_submodule_is_no_reason_to_correct_the_index() {
    let (_folder, worktree, first) = worktree_with(3).await;
    let add = worktree.git(["update-index", "--add", "--cacheinfo", "160000", first.as_str(), "m"]);
    add.bytes().await.unwrap();
    worktree.git(["checkout-index", "--index", "m"]).bytes().await.unwrap();
    date_index(&worktree, SystemTime::now() + MINUTE);
    let index_time = || worktree.state_file("index").metadata().unwrap().modified().unwrap();
    let before = index_time();
    assert_eq!(scan_of(&worktree).await.touched.to_bytes(), b"m\0");
    assert_eq!(index_time(), before);
}

#[tokio::test]
async fn threads_that_share_a_large_worktree_leave_no_folder_out() {
    let (_folder, worktree, _) = worktree_with(3000).await;
    date_index(&worktree, SystemTime::now() + MINUTE);
    let edited: PathSet = (0..7).map(|it| PathBuf::from(format!("d{it}/{it}"))).collect();
    let added: PathSet = edited.iter().map(|path| path.with_file_name("new")).collect();
    for path in edited.iter().chain(added.iter()) {
        fs::write(worktree.path().join(path), "longer").unwrap();
    }
    let scan = scan_of(&worktree).await;
    assert_eq!(scan.touched.to_bytes(), edited.to_bytes());
    assert_eq!(scan.untracked.to_bytes(), added.to_bytes());
}
