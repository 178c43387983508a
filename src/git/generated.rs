//! Recognises what tools make: installed dependencies, caches and build output.

use std::path::Path;

/// GitHub refuses a push that holds a larger file.
pub const MAX_FILE_SIZE: u64 = 100 << 20;

const DEPENDENCY_FOLDERS: [&str; 9] = [
    "node_modules",
    "bower_components",
    "jspm_packages",
    ".pnpm-store",
    "site-packages",
    "__pypackages__",
    ".tox",
    ".nox",
    ".terraform",
];
/// A Python environment can have any name, but holds one of these.
const ENVIRONMENT_MARKERS: [&str; 2] = ["pyvenv.cfg", "conda-meta"];

const CACHE_FOLDERS: [&str; 10] = [
    "__pycache__",
    ".pytest_cache",
    ".mypy_cache",
    ".ruff_cache",
    ".hypothesis",
    ".nyc_output",
    ".parcel-cache",
    ".turbo",
    ".gradle",
    ".ipynb_checkpoints",
];

const BYPRODUCTS: [&str; 6] =
    [".cache", ".coverage", ".eslintcache", ".DS_Store", ".orchestrate", "htmlcov"];
const BYPRODUCT_EXTENSIONS: [&str; 4] = ["pyc", "pyo", "egg-info", "swp"];
const COMPILED_EXTENSIONS: [&str; 8] = ["o", "a", "so", "dylib", "obj", "class", "rlib", "node"];

/// These count only beside a manifest, because `src/build/` is often source code.
const BUILD_FOLDERS: [&str; 10] = [
    "target",
    "build",
    "_build",
    "dist",
    "out",
    "coverage",
    ".next",
    ".nuxt",
    ".svelte-kit",
    ".build",
];
const MANIFESTS: [&str; 14] = [
    "Cargo.toml",
    "package.json",
    "pyproject.toml",
    "setup.py",
    "go.mod",
    "pom.xml",
    "build.gradle",
    "build.gradle.kts",
    "build.sbt",
    "CMakeLists.txt",
    "meson.build",
    "Makefile",
    "mix.exs",
    "Package.swift",
];

/// Whether the absolute `path` is a folder of installed packages.
pub(super) fn is_dependency_folder(path: &Path) -> bool {
    is_named(path, &DEPENDENCY_FOLDERS)
        || ENVIRONMENT_MARKERS.iter().any(|marker| path.join(marker).exists())
}

/// Whether the absolute `path` is a folder that only a tool's cache can be.
pub(super) fn is_cache_folder(path: &Path) -> bool {
    is_named(path, &CACHE_FOLDERS) || path.join("CACHEDIR.TAG").exists()
}

/// Whether the absolute `path`, which git ignores, is plainly something that a tool left.
pub(super) fn is_byproduct(path: &Path) -> bool {
    let is_beside_manifest = || MANIFESTS.iter().any(|name| path.with_file_name(name).exists());
    is_dependency_folder(path)
        || is_cache_folder(path)
        || is_named(path, &BYPRODUCTS)
        || has_extension(path, &BYPRODUCT_EXTENSIONS)
        || (is_named(path, &BUILD_FOLDERS) && is_beside_manifest())
}

/// Whether the regular file at the absolute `path` is a compiler's output.
pub(super) fn is_compiled(path: &Path) -> bool {
    use std::io::Read;
    const ELF: [u8; 4] = *b"\x7fELF";
    const MACH_O: [u8; 4] = [0xcf, 0xfa, 0xed, 0xfe];
    let mut magic = [0; 4];
    has_extension(path, &COMPILED_EXTENSIONS)
        || (std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
            && [ELF, MACH_O].contains(&magic))
}

fn is_named(path: &Path, names: &[&str]) -> bool {
    path.file_name().is_some_and(|name| names.iter().any(|it| name == *it))
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|extension| extensions.iter().any(|it| extension == *it))
}
