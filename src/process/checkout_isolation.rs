//! Keeps a process away from the files of the user's checkouts. `workspace` chooses the method, and the supervisor
//! enforces it before it starts the program.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

use super::checkout_view::CheckoutView;

/// The start of the error that is printed when a program is not run because it could not be isolated.
pub const CANNOT_ISOLATE: &str = "cannot keep this command out of your checkout";

/// How a process is kept out of the user's checkouts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Isolation {
    /// In a mount namespace, each path in the checkout leads to the same path in the worktree.
    Redirect(Vec<CheckoutView>),
    /// Landlock refuses to read the checkout's files.
    Close(Vec<CheckoutView>),
    /// The program fails without starting, because this machine has neither mount namespaces nor Landlock.
    Refuse,
}

impl Isolation {
    /// The supervisor's options, which [`Isolation::parse`] reads back.
    pub(super) fn arguments(&self) -> Vec<OsString> {
        let (option, views) = match self {
            Self::Redirect(views) => ("--redirect", views),
            Self::Close(views) => ("--close", views),
            Self::Refuse => return vec!["--refuse".into()],
        };
        let mut arguments = vec![option.into(), views.len().to_string().into()];
        for CheckoutView { checkout, worktree, visible } in views {
            arguments.extend([checkout.into(), worktree.into(), visible.len().to_string().into()]);
            arguments.extend(visible.iter().map(OsString::from));
        }
        arguments
    }

    pub(super) fn parse(option: &str, values: &mut impl Iterator<Item = OsString>) -> Option<Self> {
        let kind = match option {
            "--redirect" => Self::Redirect,
            "--close" => Self::Close,
            "--refuse" => return Some(Self::Refuse),
            _ => return None,
        };
        let count = |value: OsString| value.to_str()?.parse::<usize>().ok();
        let mut views = Vec::new();
        for _ in 0..count(values.next()?)? {
            let (checkout, worktree) = (values.next()?.into(), values.next()?.into());
            let parts = count(values.next()?)?;
            let visible = values.take(parts).map(PathBuf::from).collect();
            views.push(CheckoutView { checkout, worktree, visible });
        }
        Some(kind(views))
    }

    /// Isolates this process, and all that it starts, for good. It must have one thread, and not
    /// yet be confined, since Landlock forbids mounting.
    pub(super) fn enforce(&self) -> io::Result<()> {
        match self {
            #[cfg(target_os = "linux")]
            Self::Redirect(views) => super::mount_namespace::redirect(views),
            #[cfg(target_os = "linux")]
            Self::Close(views) => forbid_checkout_reads(views),
            #[cfg(not(target_os = "linux"))]
            Self::Redirect(_) | Self::Close(_) => Err(io::ErrorKind::Unsupported.into()),
            Self::Refuse => {
                Err(io::Error::other("this machine has no mount namespaces or Landlock"))
            }
        }
    }
}

/// Forbids reading the checkouts' files, though not listing their folders.
#[cfg(target_os = "linux")]
fn forbid_checkout_reads(views: &[CheckoutView]) -> io::Result<()> {
    // A checkout inside another is among that one's visible parts, and is closed by its own view.
    let checkouts: Vec<_> = views.iter().map(|view| view.checkout.clone()).collect();
    let visible =
        views.iter().flat_map(|view| view.visible.iter().map(|it| view.checkout.join(it)));
    let opened: Vec<_> = visible.chain(views.iter().map(|view| view.worktree.clone())).collect();
    crate::sandbox::linux::forbid_reads(&checkouts, &opened)
}
