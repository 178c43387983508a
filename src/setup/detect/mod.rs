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
const SIDE_FOLDERS: [&str; 12] = [
    "bench",
    "benches",
    "benchmarks",
    "doc",
    "docs",
    "example",
    "examples",
    "fuzz",
    "samples",
    "testdata",
    "third_party",
    "vendor",
];

/// The toolchains of the project for a user in the folder `start`, which is empty for the root.
///
/// They are those of the nearest folder at or above `start` that has tests. If there is none, they are those of the
/// folders directly below it, or else of Python tests that have no manifest. If nothing has tests, they are
/// the nearest ones that at least install something.
pub fn detect(tree: &ProjectTree, start: &str) -> Vec<Toolchain> {
    let start = Folder::new(tree, start);
    let upwards = || start.and_above().map(|folder| toolchains_in(&folder));
    let below = || {
        let folders = start.subfolders().filter(|it| !SIDE_FOLDERS.contains(&it.name()));
        folders.map(|it| toolchains_in(&it)).filter(|it| has_tests(it)).flatten().collect()
    };
    (upwards().find(|found| has_tests(found)))
        .or_else(|| Some(below()).filter(|found: &Vec<_>| !found.is_empty()))
        .or_else(|| {
            start.and_above().find_map(|it| python::detect_by_tests(&it)).map(|it| vec![it])
        })
        .or_else(|| upwards().find(|found| !found.is_empty()))
        .unwrap_or_default()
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
