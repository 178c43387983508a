//! Small helpers for paths and folders, which the rest of `isolation` shares.

use std::path::{Path, PathBuf};

/// A path's last component, or an empty string if that is not UTF-8.
pub fn file_name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// The absolute paths in a command, a variable's value or a program's output. `root` is matched as a whole, even if
/// it has a character that would otherwise end a path.
pub fn absolute_paths(text: &str, root: &Path, home: Option<&Path>) -> Vec<PathBuf> {
    const ROOT: &str = "/\0";
    let mut text = text.to_owned();
    if let Some(home) = home.and_then(Path::to_str) {
        for spelling in ["~/", "$HOME/", "${HOME}/", "\"$HOME\"/"] {
            text = text.replace(spelling, &format!("{home}/"));
        }
    }
    let root = root.to_string_lossy();
    let text = text.replace("file://", " ").replace(&*root, ROOT);
    let words = text.split(|it: char| it.is_whitespace() || "'\"`:;,=()<>|&".contains(it));
    words.filter(|word| word.starts_with('/')).map(|it| it.replace(ROOT, &root).into()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_found_in_commands_and_lists() {
        let find = |text| absolute_paths(text, Path::new("/h/my app"), Some(Path::new("/h")));
        assert_eq!(
            find("sh '/h/my app/a.sh' --in=/data"),
            ["/h/my app/a.sh", "/data"].map(Path::new)
        );
        assert_eq!(find("~/bin:$HOME/my app/bin"), ["/h/bin", "/h/my app/bin"].map(Path::new));
        assert!(find("pytest tests/unit").is_empty());
    }
}
