//! Works out a project's `setup` and `verify` from its files, for `init`. There is one file for each family of tools.
//! Nothing here does I/O: the caller supplies the files as a [`ProjectTree`].

mod cargo;
mod go;
mod jvm;
mod make;
mod node;
mod python;
#[cfg(test)]
mod tests;
mod toolchain;
mod tree;

pub use toolchain::Toolchain;
pub use tree::ProjectTree;

use tree::Folder;

/// Folders whose manifests are not those of the project itself.
const SIDE_FOLDERS: [&str; 17] = [
    "__fixtures__",
    "bench",
    "benches",
    "benchmarks",
    "doc",
    "docs",
    "example",
    "examples",
    "fixture",
    "fixtures",
    "fuzz",
    "samples",
    "testdata",
    "third-party",
    "third_party",
    "vendor",
    "vendored",
];

/// The toolchains of the project for a user in the folder `start`, which is empty for the root.
///
/// They are those of the nearest folder at or above `start` that has tests, and those below that folder that its
/// commands leave out. If there is none, they are those below `start`, or else of Python tests that have no manifest.
/// If nothing has tests, they are the nearest ones that at least install something.
pub fn detect(tree: &ProjectTree, start: &str) -> Vec<Toolchain> {
    let start = Folder::new(tree, start);
    let upwards = || start.and_above().map(|folder| toolchains_in(&folder));
    let nearest = start.and_above().zip(upwards()).find(|(_, found)| has_tests(found));
    let (folder, mut found) = nearest.unwrap_or((start.clone(), Vec::new()));
    found.extend(uncovered_below(&folder, &found));
    (Some(found).filter(|found| !found.is_empty()))
        .or_else(|| {
            start.and_above().find_map(|it| python::detect_by_tests(&it)).map(|it| vec![it])
        })
        .or_else(|| upwards().find(|found| !found.is_empty()))
        .unwrap_or_default()
}

/// The toolchains with tests below `top` that its `own` do not run: other languages in the folders directly below it,
/// and Go modules at any depth.
fn uncovered_below(top: &Folder, own: &[Toolchain]) -> Vec<Toolchain> {
    let is_covered = |toolchain: &Toolchain| match toolchain.name {
        // Those with tests are added below.
        "go" => !toolchain.verify.is_empty(),
        _ => own.iter().any(|it| it.language() == toolchain.language()),
    };
    // A Makefile below a folder with tests is most often a part of that folder's build.
    let is_own_project = |found: &Vec<Toolchain>| {
        has_tests(found) && (own.is_empty() || found.iter().all(|it| it.name != "make"))
    };
    let folders = top.subfolders().filter(|it| !SIDE_FOLDERS.contains(&it.name()));
    let projects = folders.map(|it| toolchains_in(&it)).filter(is_own_project);
    let mut found: Vec<_> = projects.flatten().filter(|it| !is_covered(it)).collect();
    found.extend(go::detect_below(top));
    found.sort_by(|a, b| a.dir.cmp(&b.dir));
    found
}

fn toolchains_in(folder: &Folder) -> Vec<Toolchain> {
    let detectors = [cargo::detect, go::detect, node::detect, python::detect, jvm::detect];
    let mut found: Vec<_> = detectors.iter().filter_map(|detect| detect(folder)).collect();
    if has_tests(&found) {
        // Such as a `package.json` that only holds a formatter.
        found.retain(|toolchain| !toolchain.verify.is_empty());
    } else {
        found.extend(make::detect(folder));
    }
    found
}

fn has_tests(toolchains: &[Toolchain]) -> bool {
    toolchains.iter().any(|toolchain| !toolchain.verify.is_empty())
}
