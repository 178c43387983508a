//! Works out whether a check failed because it was isolated from the checkout, and tells the user what to change.
//! `isolate_check` calls it with the check's output.

use std::env;
use std::path::{Path, PathBuf};

use super::all_checkouts::AllCheckouts;
use super::checkout::UntrackedPaths;
use super::paths::{absolute_paths, file_name};
use super::routes::CheckoutRoute;
use super::search_paths;
use crate::folders::list_folder;
use crate::process::{CANNOT_ISOLATE, CheckoutView, Isolation};
use crate::text;

const DENIED_PATTERNS: [&str; 2] = ["permission denied", "eacces"];
const NOT_FOUND_PATTERNS: [&str; 4] = ["no such file", "enoent", "not found", "cannot open"];
/// Node reads an unreadable `package.json` as a missing one.
const NOT_RESOLVED_PATTERNS: [&str; 4] =
    ["cannot find", "not find", "not resolve", "failed to resolve"];

/// How a workspace's latest check was isolated.
pub struct LastCheck {
    pub(super) isolation: Isolation,
    pub(super) hidden: Vec<HiddenCheckout>,
}

/// A checkout that is hidden from a check, and the routes that lead to it.
pub struct HiddenCheckout {
    pub view: CheckoutView,
    pub routes: Vec<CheckoutRoute>,
}

impl LastCheck {
    pub(super) fn explain_failure(&self, checkouts: &AllCheckouts, output: &str) -> Option<String> {
        let explain_missing_file = |HiddenCheckout { view, .. }: &HiddenCheckout| {
            let checkout = checkouts.all.iter().find(|it| it.root() == view.checkout)?;
            explain_missing_file(view, checkout.known_untracked()?, output)
        };
        let mut hidden = self.hidden.iter();
        match &self.isolation {
            Isolation::Refuse => {
                hidden.find_map(|it| Some(explain_route(it.open_route()?, &it.view)))
            }
            _ if output.starts_with(CANNOT_ISOLATE) => Some(format!(
                "{}\nhint: resume the run, which looks again at what this machine allows",
                output.trim_end()
            )),
            Isolation::Redirect(_) => hidden.find_map(explain_missing_file),
            Isolation::Close(_) => {
                hidden.find_map(|it| explain_missing_file(it).or_else(|| it.explain_denial(output)))
            }
        }
    }
}

impl HiddenCheckout {
    pub fn open_route(&self) -> Option<&CheckoutRoute> {
        self.routes.iter().find(|route| route.is_open())
    }

    fn explain_denial(&self, output: &str) -> Option<String> {
        let view = &self.view;
        let denied: Vec<_> = hidden_paths(view, lines_with(output, &DENIED_PATTERNS)).collect();
        // If the worktree lacks the file too, the work removed it, and the check is right to fail.
        let needed = denied.iter().find(|path| view.worktree.join(path).exists());
        let mentions =
            |patterns, text: &str| lines_with(output, patterns).any(|it| it.contains(text));
        let was_taken = |route: &&CheckoutRoute| match route {
            CheckoutRoute::NodePackage { link, target } => {
                needed.is_some_and(|path| path.starts_with(target))
                    || mentions(&NOT_RESOLVED_PATTERNS, file_name(link))
                    || mentions(&DENIED_PATTERNS, file_name(link))
            }
            CheckoutRoute::Symlink { link, target } => {
                needed.is_some_and(|path| path.starts_with(target))
                    || mentions(&DENIED_PATTERNS, file_name(link))
            }
            CheckoutRoute::Command(_) => mentions(&DENIED_PATTERNS, ""),
            CheckoutRoute::Python { .. } => {
                needed.is_some_and(|path| file_name(path).ends_with(".py"))
            }
        };
        match self.routes.iter().find(was_taken) {
            Some(route) => Some(explain_route(route, view)),
            None => needed.map(|path| {
                format!(
                    "the check reads {} in your checkout, and not the task's copy\n\
                     hint: make what leads there a relative path, or have [workspace] `setup` \
                     install the project in each worktree",
                    view.checkout.join(path).display()
                )
            }),
        }
    }
}

/// Says why a check that takes `route` cannot be trusted on this machine, with a hint that fixes it.
fn explain_route(route: &CheckoutRoute, view: &CheckoutView) -> String {
    let add_setup = |command: &str| format!("under [workspace], add: setup = \"{command}\"");
    let (cause, hint) = match route {
        CheckoutRoute::Python { record, leak } => (
            format!(
                "{} makes Python import {} from it",
                record.display(),
                leak.as_deref().map_or("the project".into(), Path::to_string_lossy)
            ),
            format!(
                "deactivate that environment, do not `copy` it, start the check with \
                 .venv/bin/python -m, and {}",
                add_setup("python3 -m venv .venv && .venv/bin/pip install -e . pytest")
            ),
        ),
        CheckoutRoute::NodePackage { link, target } => (
            format!("{} leads to its {}", link.display(), target.display()),
            format!(
                "do not copy or link node_modules; {}",
                add_setup(node_install(&view.worktree))
            ),
        ),
        CheckoutRoute::Symlink { link, target } => {
            let up: PathBuf = link.components().skip(1).map(|_| "..").collect();
            let word = |path: &Path| text::shell_quote(&path.to_string_lossy());
            let relative = Some(up.join(target)).filter(|it| !it.as_os_str().is_empty());
            (
                format!("the symlink {} leads to its {}", link.display(), target.display()),
                format!(
                    "make the link relative, and commit it: ln -sfn {} {}",
                    word(&relative.unwrap_or(".".into())),
                    word(link)
                ),
            )
        }
        CheckoutRoute::Command(path) => (
            "the command names a path in it".into(),
            format!("write that path as ./{}", path.display()),
        ),
    };
    format!(
        "the check would test your checkout at {}, and not the task's work: {cause}\nhint: {hint}",
        view.checkout.display()
    )
}

fn node_install(worktree: &Path) -> &'static str {
    let by_lockfile = [
        ("pnpm-lock.yaml", "pnpm install --frozen-lockfile"),
        ("yarn.lock", "yarn install --frozen-lockfile"),
        ("package-lock.json", "npm ci"),
    ];
    let found = by_lockfile.into_iter().find(|(lockfile, _)| worktree.join(lockfile).exists());
    found.map_or("npm install --no-package-lock", |(_, command)| command)
}

/// Explains a failure in which the check did not find a program that only a checkout's build output has.
pub fn explain_unbuilt_program(
    checkouts: &AllCheckouts,
    worktree: &Path,
    output: &str,
) -> Option<String> {
    let error_lines = lines_with(output, &NOT_FOUND_PATTERNS);
    let words: Vec<_> = error_lines.flat_map(|it| it.split([' ', ':', '\'', '"'])).collect();
    env::split_paths(&env::var_os("PATH")?).find_map(|folder| {
        let inside = search_paths::as_build_output(checkouts, &folder)?;
        let program =
            list_folder(&folder).find(|it| it.is_file() && words.contains(&file_name(it)))?;
        let path = inside.join(file_name(&program));
        (!worktree.join(&path).exists()).then(|| {
            format!(
                "the check needs {}, and {} was not built from the task's work\n\
                 hint: if it is built from the project's code, build it in the check; \
                 otherwise, under [workspace], add: copy = {}",
                file_name(&program),
                program.display(),
                toml::Value::from(path.to_string_lossy().as_ref()),
            )
        })
    })
}

/// Explains a failure in which the check looked for an untracked file of the checkout, by path or as a compiled module.
fn explain_missing_file(
    view: &CheckoutView,
    untracked: &UntrackedPaths,
    output: &str,
) -> Option<String> {
    let error_lines =
        lines_with(output, &NOT_FOUND_PATTERNS).chain(lines_with(output, &DENIED_PATTERNS));
    let by_path = hidden_paths(view, error_lines)
        .filter(|path| view.checkout.join(path).exists())
        .filter_map(|path| untracked.entry_containing(&path).map(PathBuf::from));
    let compiled = untracked.entries.iter().filter(|path| {
        let module = file_name(path).split('.').next().unwrap_or_default();
        let is_wanted = |line: &str| {
            line.contains(&format!(".{module}'")) || line.contains(&format!("'{module}'"))
        };
        file_name(path).ends_with(".so")
            && lines_with(output, &["no module named", "cannot import name"]).any(is_wanted)
    });
    let path = by_path.chain(compiled.cloned()).find(|path| !view.worktree.join(path).exists())?;
    Some(format!(
        "the check needs {}, which git does not track, so only your checkout has it\n\
         hint: if it is built from the project's code, build it in the check; \
         otherwise, under [workspace], add: copy = {}",
        path.display(),
        toml::Value::from(path.to_string_lossy().as_ref()),
    ))
}

/// The paths that `lines` name in the hidden part of the checkout, relative to it.
fn hidden_paths<'a>(
    view: &CheckoutView,
    lines: impl Iterator<Item = &'a str>,
) -> impl Iterator<Item = PathBuf> {
    lines
        .flat_map(|line| absolute_paths(line, &view.checkout, None))
        .filter_map(|path| Some(path.strip_prefix(&view.checkout).ok()?.to_owned()))
        .filter(|path| !view.visible.iter().any(|part| path.starts_with(part)))
}

fn lines_with<'a>(output: &'a str, patterns: &'a [&str]) -> impl Iterator<Item = &'a str> {
    output.lines().filter(|line| {
        let line = line.to_lowercase();
        patterns.iter().any(|pattern| line.contains(pattern))
    })
}
