//! Keeps a process away from the files of the user's checkout.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

/// Starts the output of a program that was not run, because it could not be isolated.
pub const CANNOT_ISOLATE: &str = "cannot keep this command out of your checkout";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Isolation {
    /// In a mount namespace, each path in the checkout leads to the same path in the worktree.
    Redirect(View),
    /// Landlock refuses to read the checkout's files.
    Close(View),
    /// The program fails without starting, since this machine has neither.
    Refuse,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct View {
    pub checkout: PathBuf,
    pub worktree: PathBuf,
    /// The parts of the checkout that stay as they are, relative to it. None lies in another.
    pub visible: Vec<PathBuf>,
}

impl Isolation {
    /// The supervisor's options, which [`Isolation::parse`] reads back.
    pub(super) fn arguments(&self) -> Vec<OsString> {
        let (option, view) = match self {
            Self::Redirect(view) => ("--redirect", view),
            Self::Close(view) => ("--close", view),
            Self::Refuse => return vec!["--refuse".into()],
        };
        let count = view.visible.len().to_string();
        let start = [option.into(), (&view.checkout).into(), (&view.worktree).into(), count.into()];
        start.into_iter().chain(view.visible.iter().map(OsString::from)).collect()
    }

    pub(super) fn parse(option: &str, values: &mut impl Iterator<Item = OsString>) -> Option<Self> {
        let kind = match option {
            "--redirect" => Self::Redirect,
            "--close" => Self::Close,
            "--refuse" => return Some(Self::Refuse),
            _ => return None,
        };
        let (checkout, worktree) = (values.next()?.into(), values.next()?.into());
        let count = values.next()?.to_str()?.parse().ok()?;
        let visible = values.take(count).map(PathBuf::from).collect();
        Some(kind(View { checkout, worktree, visible }))
    }

    /// Isolates this process, and all that it starts, for good. It must have one thread, and not
    /// yet be confined, since Landlock forbids mounting.
    pub(super) fn enforce(&self) -> io::Result<()> {
        match self {
            #[cfg(target_os = "linux")]
            Self::Redirect(view) => super::namespace::redirect(view),
            #[cfg(target_os = "linux")]
            Self::Close(view) => super::confine::close(view),
            #[cfg(not(target_os = "linux"))]
            Self::Redirect(_) | Self::Close(_) => Err(io::ErrorKind::Unsupported.into()),
            Self::Refuse => {
                Err(io::Error::other("this machine has no mount namespaces or Landlock"))
            }
        }
    }
}
