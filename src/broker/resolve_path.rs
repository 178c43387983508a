//! Resolves a path through `..` and symlinks, and finds whether it is in the worktree, the temp folder or elsewhere.
//! The broker does this before it judges or opens any path.

use std::fs;
use std::path::{Component, Path, PathBuf};

/// The same limit as Linux has.
const MAX_SYMLINKS: usize = 40;

/// The folders that matter to a task, each resolved like any other path.
pub struct TaskFolders {
    worktree: PathBuf,
    temp: PathBuf,
    writable: Vec<PathBuf>,
}

/// A path that has been resolved. The broker opens no other kind of path.
#[derive(Clone, Debug)]
pub struct ResolvedPath {
    /// The absolute path, with no `..` and no symbolic link in it.
    pub real: PathBuf,
    pub zone: PathZone,
    /// The path as it was asked for, from the top of the worktree if it starts there.
    pub requested: PathBuf,
}

/// Which of a task's folders a path is in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PathZone {
    /// Holds the path relative to the top of the worktree.
    Worktree(PathBuf),
    /// The private temp folder, or a device such as `/dev/null`.
    Scratch,
    /// Under one of the agent's `writable` paths.
    Granted,
    Outside,
}

impl TaskFolders {
    pub fn new(worktree: &Path, temp: &Path, writable: &[PathBuf]) -> Self {
        let real = |path: &Path| follow_links(path).unwrap_or(path.into());
        Self {
            worktree: real(worktree),
            temp: real(temp),
            writable: writable.iter().map(|path| real(path)).collect(),
        }
    }

    /// A relative path starts from the worktree.
    pub fn resolve(&self, path: &Path) -> ResolvedPath {
        let path = self.worktree.join(path);
        let requested = path.strip_prefix(&self.worktree).unwrap_or(&path).components().collect();
        // Resolving these in our process would lead to our own output.
        if ["/dev/null", "/dev/stdout", "/dev/stderr"]
            .iter()
            .any(|device| path == Path::new(device))
        {
            return ResolvedPath { real: "/dev/null".into(), zone: PathZone::Scratch, requested };
        }
        let Some(real) = follow_links(&path) else {
            return ResolvedPath { real: path, zone: PathZone::Outside, requested };
        };
        let zone = match real.strip_prefix(&self.worktree) {
            Ok(inside) => PathZone::Worktree(inside.into()),
            Err(_) if real.starts_with(&self.temp) => PathZone::Scratch,
            Err(_) if self.writable.iter().any(|granted| real.starts_with(granted)) => {
                PathZone::Granted
            }
            Err(_) => PathZone::Outside,
        };
        ResolvedPath { real, zone, requested }
    }
}

/// Like `canonicalize`, but also for a path that does not exist or ends in a dangling link.
/// `None` for a loop of links.
fn follow_links(path: &Path) -> Option<PathBuf> {
    let mut real = PathBuf::from("/");
    let mut rest = path.to_owned();
    let mut links = 0;
    'restart: loop {
        let mut components = rest.components();
        while let Some(component) = components.next() {
            match component {
                Component::ParentDir => drop(real.pop()),
                Component::CurDir | Component::Prefix(_) => {}
                Component::RootDir | Component::Normal(_) => real.push(component),
            }
            if let Ok(target) = fs::read_link(&real) {
                links += 1;
                if links > MAX_SYMLINKS {
                    return None;
                }
                real.pop();
                rest = target.join(components.as_path());
                continue 'restart;
            }
        }
        return Some(real);
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    /// The kernel is the oracle: a write to a random path lands where we said that it would.
    #[test]
    fn a_path_is_inside_exactly_when_a_write_to_it_lands_inside() {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap().join("1/2/3/4/5/6/7/8/9/10/11/12");
        let worktree = top.join("work");
        let outside = top.join("work-outside");
        for dir in [worktree.join("a/b"), outside.join("a")] {
            fs::create_dir_all(dir).unwrap();
        }
        symlink(&outside, worktree.join("out")).unwrap();
        symlink("..", worktree.join("a/up")).unwrap();
        symlink("../work/a", outside.join("in")).unwrap();
        symlink("../work-outside/missing", worktree.join("dangling")).unwrap();
        symlink("loop", worktree.join("loop")).unwrap();
        symlink(&worktree, top.join("alias")).unwrap();
        let folders = TaskFolders::new(&top.join("alias"), Path::new("/nonexistent"), &[]);

        let mut seen = [0, 0];
        for seed in 0..4000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let steps = ["a", "b", "..", ".", "out", "up", "in", "work", "alias"];
            let mut path: PathBuf =
                (0..rng.usize(..5)).map(|_| rng.choice(steps).unwrap()).collect();
            path.push(rng.choice(["file", "dangling", "loop"]).unwrap());
            let (resolved, path) = (folders.resolve(&path), worktree.join(path));
            if fs::write(&path, "").is_ok() {
                let landed = path.canonicalize().unwrap();
                let inside = matches!(resolved.zone, PathZone::Worktree(_));
                assert_eq!(
                    (&resolved.real, inside),
                    (&landed, landed.starts_with(&worktree)),
                    "seed {seed}"
                );
                seen[usize::from(inside)] += 1;
                fs::remove_file(landed).unwrap();
            }
        }
        assert!(seen.iter().all(|&count| count > 100), "{seen:?}");
    }
}
