//! Finds and reads the settings files of git and of package managers, and says which hold a credential.
//! `private_home` copies them, and `project_sandbox` closes those with a credential.

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::scrub_credentials::{
    ScrubbedSettings, SettingsFormat, scrub, split_header, split_setting,
};
use super::tool_paths::{PROJECT_SETTINGS_FILES, SETTINGS_FILES, UserEnvironment};
use crate::sandbox::EnvVariables;

pub const MAX_SETTINGS_BYTES: u64 = 1 << 20;
/// This limit also ends a cycle of includes.
const MAX_FILES: usize = 200;

pub struct SettingsFile {
    /// Relative to the private home.
    pub path_in_home: PathBuf,
    pub source: PathBuf,
    /// Whether it is in the checkout. Tools then read the worktree's version of it, and the home gets no copy.
    pub is_in_checkout: bool,
    pub format: SettingsFormat,
    /// The text as the user has it. It is never written to a home if it holds a credential.
    pub original: String,
    pub scrubbed: ScrubbedSettings,
}

/// The user's settings files that hold a credential, and so are closed.
///
/// A file without one stays open, because Cargo and Yarn also read those in the folders above a
/// worktree, and fail on one that they cannot open.
#[derive(Default)]
pub struct CredentialFiles {
    /// `setup` can read these.
    pub package_managers: Vec<PathBuf>,
    pub git_settings: Vec<PathBuf>,
}

/// Reads the user's settings files that exist, and the files that git's include.
pub fn read_all(user: UserEnvironment) -> Vec<SettingsFile> {
    let mut files = Vec::new();
    for &(path_in_home, format) in SETTINGS_FILES {
        let Some(source) = user.locate(Path::new(path_in_home)) else { continue };
        if path_in_home.ends_with('/') {
            let entries = fs::read_dir(source).into_iter().flatten().flatten().take(MAX_FILES);
            files.extend(entries.filter_map(|entry| {
                read_settings_file(
                    Path::new(path_in_home).join(entry.file_name()),
                    entry.path(),
                    format,
                )
            }));
        } else {
            files.extend(read_settings_file(path_in_home.into(), source, format));
        }
    }
    let mut next = 0;
    while next < files.len() {
        if files[next].format == SettingsFormat::Git {
            follow_includes(&mut files, next, user);
        }
        next += 1;
    }
    files
}

pub fn files_with_credentials(user: &EnvVariables) -> CredentialFiles {
    // A file at its usual place is still the user's when a variable names another.
    let home_only = user.get_key_value("HOME").map(|(name, home)| (name.clone(), home.clone()));
    let home_only = BTreeMap::from_iter(home_only);
    let files = [user, &home_only].into_iter().flat_map(|user| read_all(UserEnvironment(user)));
    let mut found = CredentialFiles::default();
    for file in files.filter(|file| file.scrubbed.had_credentials) {
        let paths = if file.format == SettingsFormat::Git {
            &mut found.git_settings
        } else {
            &mut found.package_managers
        };
        if !paths.contains(&file.source) {
            paths.push(file.source);
        }
    }
    found
}

pub fn checkout_files_with_credentials(checkout: &Path) -> Vec<PathBuf> {
    let files = read_in_checkout(checkout).into_iter();
    files.filter(|file| file.scrubbed.had_credentials).map(|file| file.source).collect()
}

/// Reads the package managers' settings in the user's checkout, and in its folders down to two levels. It must never
/// be given a worktree, since an agent could then name any variable for `setup` to get.
pub fn read_in_checkout(checkout: &Path) -> Vec<SettingsFile> {
    const MAX_FOLDERS_PER_LEVEL: usize = 200;
    let subfolders = |folders: &[PathBuf]| -> Vec<PathBuf> {
        let entries = folders.iter().flat_map(fs::read_dir).flatten().flatten();
        let is_source = |entry: &fs::DirEntry| {
            let name = entry.file_name();
            let is_skipped = name.as_encoded_bytes().starts_with(b".") || name == "node_modules";
            !is_skipped && entry.file_type().is_ok_and(|kind| kind.is_dir())
        };
        entries.filter(is_source).take(MAX_FOLDERS_PER_LEVEL).map(|entry| entry.path()).collect()
    };
    let top = vec![checkout.to_owned()];
    let first = subfolders(&top);
    let second = subfolders(&first);
    let files = [top, first, second].into_iter().flatten().flat_map(|folder| {
        let read_in = move |&(name, format): &(&str, SettingsFormat)| {
            read_settings_file(name.into(), folder.join(name), format)
        };
        PROJECT_SETTINGS_FILES.iter().filter_map(read_in)
    });
    files.map(|file| SettingsFile { is_in_checkout: true, ..file }).collect()
}

fn read_settings_file(
    path_in_home: PathBuf,
    source: PathBuf,
    format: SettingsFormat,
) -> Option<SettingsFile> {
    let original = read_text(&source, MAX_SETTINGS_BYTES)?;
    let scrubbed = scrub(format, &original);
    Some(SettingsFile { path_in_home, source, is_in_checkout: false, format, original, scrubbed })
}

/// Reads up to `max_bytes` of a regular file. Anything else, such as a pipe, could block and gives `None`.
pub fn read_text(path: &Path, max_bytes: u64) -> Option<String> {
    let mut bytes = Vec::new();
    open_regular(path)?.take(max_bytes).read_to_end(&mut bytes).ok()?;
    Some(crate::text::decode(&bytes).into_owned())
}

pub fn open_regular(path: &Path) -> Option<fs::File> {
    use rustix::fs::{Mode, OFlags, open};
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = fs::File::from(open(path, flags, Mode::empty()).ok()?);
    file.metadata().ok()?.is_file().then_some(file)
}

/// Adds the files that `files[index]` includes, and makes its copy include their copies.
fn follow_includes(files: &mut Vec<SettingsFile>, index: usize, user: UserEnvironment) {
    let home = user.home().unwrap_or_default();
    let folder = files[index].source.parent().map(Path::to_owned).unwrap_or_default();
    let (mut text, mut is_include) = (String::new(), false);
    for line in std::mem::take(&mut files[index].scrubbed.text).lines() {
        let (header, setting) = split_header(line);
        if !header.is_empty() {
            is_include = header.trim_start().to_ascii_lowercase().starts_with("[include");
        }
        // In a condition such as `gitdir:~/work/`, the user means their own home.
        text += &header.replace(":~/", &format!(":{}/", home.display()));
        let (key, value) = split_setting(setting);
        if is_include && key.eq_ignore_ascii_case("path") {
            let value = match value.strip_prefix('"') {
                Some(quoted) => quoted.split('"').next(),
                None => value.split(['#', ';']).next().map(str::trim_end),
            };
            let value = value.unwrap_or_default();
            let source = value.strip_prefix("~/").map_or(folder.join(value), |it| home.join(it));
            let path_in_home = PathBuf::from(format!(".moved/gitconfig-{}", files.len()));
            if files.len() < MAX_FILES
                && let Some(included) =
                    read_settings_file(path_in_home, source, SettingsFormat::Git)
            {
                text += &format!("\tpath = ~/{}", included.path_in_home.display());
                files.push(included);
            }
        } else {
            text += setting;
        }
        text.push('\n');
    }
    files[index].scrubbed.text = text;
}
