//! Helpers that read git's output, for the other files of `git`.

/// The items of git's `-z` output.
pub(super) fn nul_separated(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|&byte| byte == 0).filter(|item| !item.is_empty())
}

pub(super) fn lossy(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
