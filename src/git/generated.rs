//! Recognises what tools make: installed dependencies, caches and build output.

use std::path::Path;

/// GitHub refuses a push that holds a larger file.
pub const MAX_FILE_SIZE: u64 = 100 << 20;

pub(super) const DEPENDENCY_FOLDERS: [&str; 9] = [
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

const CACHE_FOLDERS: [&str; 8] = [
    "__pycache__",
    ".pytest_cache",
    ".mypy_cache",
    ".ruff_cache",
    ".hypothesis",
    ".nyc_output",
    ".parcel-cache",
    ".ipynb_checkpoints",
];
/// These can hold settings too.
const LIKELY_CACHE_FOLDERS: [&str; 2] = [".turbo", ".gradle"];

const MAX_SMALL_TEXT_SIZE: u64 = 256 << 10;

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
pub(super) const MANIFESTS: [&str; 14] = [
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
    let is_cargos = || {
        path.join(".rustc_info.json").exists()
            || (path.ends_with("target") && path.with_file_name("Cargo.toml").exists())
    };
    is_named(path, &CACHE_FOLDERS) || (path.join("CACHEDIR.TAG").exists() && is_cargos())
}

/// Whether the absolute `path` is a cache, or a folder that looks like one.
pub(super) fn is_like_cache_folder(path: &Path) -> bool {
    is_named(path, &CACHE_FOLDERS)
        || is_named(path, &LIKELY_CACHE_FOLDERS)
        || path.join("CACHEDIR.TAG").exists()
}

/// Whether the absolute `path`, which git ignores, is most likely something that a tool left.
pub(super) fn is_byproduct(path: &Path) -> bool {
    is_never_source(path) || is_build_folder(path)
}

/// Whether the absolute `path`, which git ignores, is a byproduct in which nobody writes by hand.
pub(super) fn is_never_source(path: &Path) -> bool {
    is_dependency_folder(path)
        || is_like_cache_folder(path)
        || is_named(path, &BYPRODUCTS)
        || has_extension(path, &BYPRODUCT_EXTENSIONS)
}

pub(super) fn is_build_folder(path: &Path) -> bool {
    has_build_folder_name(path) && MANIFESTS.iter().any(|name| path.with_file_name(name).exists())
}

pub(super) fn has_build_folder_name(path: &Path) -> bool {
    is_named(path, &BUILD_FOLDERS)
}

/// Whether the absolute `path` is a regular file that could have been written by hand.
pub(super) fn is_small_text(path: &Path) -> bool {
    let is_small =
        |it: std::fs::Metadata| it.is_file() && (1..=MAX_SMALL_TEXT_SIZE).contains(&it.len());
    path.symlink_metadata().is_ok_and(is_small)
        && std::fs::read(path).is_ok_and(|bytes| !bytes.contains(&0))
}

/// Whether the absolute `path`, at or above a folder on `PATH`, is one that builds write to.
pub fn holds_built_programs(path: &Path) -> bool {
    is_named(path, &BUILD_FOLDERS) || path.join("CMakeCache.txt").exists()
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
