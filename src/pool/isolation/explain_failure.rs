//! Works out whether a check failed because it was isolated from the checkout, and tells the user what to change.
//! `isolate_check` calls it with the check's output.

use std::env;
use std::path::{Path, PathBuf};

use super::all_checkouts::Checkouts;
use super::checkout::Untracked;
use super::paths::{absolute_paths, entries, name};
use super::routes::Route;
use super::search_paths;
use crate::event::text;
use crate::process::{CANNOT_ISOLATE, Isolation, View};

const DENIED: [&str; 2] = ["permission denied", "eacces"];
const NOT_FOUND: [&str; 4] = ["no such file", "enoent", "not found", "cannot open"];
/// Node reads an unreadable `package.json` as a missing one.
const NOT_RESOLVED: [&str; 4] = ["cannot find", "not find", "not resolve", "failed to resolve"];

/// How a workspace's latest check was isolated.
pub struct LastCheck {
    pub(super) isolation: Isolation,
    pub(super) hidden: Vec<Hidden>,
}

/// A checkout that is hidden from a check, and the routes that lead to it.
pub struct Hidden {
    pub view: View,
    pub routes: Vec<Route>,
}

impl LastCheck {
    pub(super) fn fault(&self, checkouts: &Checkouts, output: &str) -> Option<String> {
        let missing_file = |Hidden { view, .. }: &Hidden| {
            let checkout = checkouts.all.iter().find(|it| it.root() == view.checkout)?;
            missing_file(view, checkout.known_untracked()?, output)
        };
        let mut hidden = self.hidden.iter();
        match &self.isolation {
            Isolation::Refuse => hidden.find_map(|it| Some(explain(it.open_route()?, &it.view))),
            _ if output.starts_with(CANNOT_ISOLATE) => Some(format!(
                "{}\nhint: resume the run, which looks again at what this machine allows",
                output.trim_end()
            )),
            Isolation::Redirect(_) => hidden.find_map(missing_file),
            Isolation::Close(_) => {
                hidden.find_map(|it| missing_file(it).or_else(|| it.denial(output)))
            }
        }
    }
}

impl Hidden {
    pub fn open_route(&self) -> Option<&Route> {
        self.routes.iter().find(|route| route.is_open())
    }

    fn denial(&self, output: &str) -> Option<String> {
        let view = &self.view;
        let denied: Vec<_> = hidden_paths(view, lines_with(output, &DENIED)).collect();
        // If the worktree lacks the file too, the work removed it, and the check is right to fail.
        let needed = denied.iter().find(|path| view.worktree.join(path).exists());
        let mentions = |signs, text: &str| lines_with(output, signs).any(|it| it.contains(text));
        let was_taken = |route: &&Route| match route {
            Route::NodePackage { link, target } => {
                needed.is_some_and(|path| path.starts_with(target))
                    || mentions(&NOT_RESOLVED, name(link))
                    || mentions(&DENIED, name(link))
            }
            Route::Symlink { link, target } => {
                needed.is_some_and(|path| path.starts_with(target)) || mentions(&DENIED, name(link))
            }
            Route::Command(_) => mentions(&DENIED, ""),
            Route::Python { .. } => needed.is_some_and(|path| name(path).ends_with(".py")),
        };
        match self.routes.iter().find(was_taken) {
            Some(route) => Some(explain(route, view)),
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
fn explain(route: &Route, view: &View) -> String {
    let add_setup = |command: &str| format!("under [workspace], add: setup = \"{command}\"");
    let (cause, hint) = match route {
        Route::Python { record, leak } => (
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
        Route::NodePackage { link, target } => (
            format!("{} leads to its {}", link.display(), target.display()),
            format!(
                "do not copy or link node_modules; {}",
                add_setup(node_install(&view.worktree))
            ),
        ),
        Route::Symlink { link, target } => {
            let up: PathBuf = link.components().skip(1).map(|_| "..").collect();
            let word = |path: &Path| text::shell_word(&path.to_string_lossy());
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
        Route::Command(path) => (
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
pub fn unbuilt_program(checkouts: &Checkouts, worktree: &Path, output: &str) -> Option<String> {
    let complaints = lines_with(output, &NOT_FOUND);
    let words: Vec<_> = complaints.flat_map(|it| it.split([' ', ':', '\'', '"'])).collect();
    env::split_paths(&env::var_os("PATH")?).find_map(|folder| {
        let inside = search_paths::as_build_output(checkouts, &folder)?;
        let program = entries(&folder).find(|it| it.is_file() && words.contains(&name(it)))?;
        let path = inside.join(name(&program));
        (!worktree.join(&path).exists()).then(|| {
            format!(
                "the check needs {}, and {} was not built from the task's work\n\
                 hint: if it is built from the project's code, build it in the check; \
                 otherwise, under [workspace], add: copy = {}",
                name(&program),
                program.display(),
                toml::Value::from(path.to_string_lossy().as_ref()),
            )
        })
    })
}

/// Explains a failure in which the check looked for an untracked file of the checkout, by path or as a compiled module.
fn missing_file(view: &View, untracked: &Untracked, output: &str) -> Option<String> {
    let complaints = lines_with(output, &NOT_FOUND).chain(lines_with(output, &DENIED));
    let by_path = hidden_paths(view, complaints)
        .filter(|path| view.checkout.join(path).exists())
        .filter_map(|path| untracked.holding(&path).map(PathBuf::from));
    let compiled = untracked.entries.iter().filter(|path| {
        let module = name(path).split('.').next().unwrap_or_default();
        let is_wanted = |line: &str| {
            line.contains(&format!(".{module}'")) || line.contains(&format!("'{module}'"))
        };
        name(path).ends_with(".so")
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
    view: &View,
    lines: impl Iterator<Item = &'a str>,
) -> impl Iterator<Item = PathBuf> {
    lines
        .flat_map(|line| absolute_paths(line, &view.checkout, None))
        .filter_map(|path| Some(path.strip_prefix(&view.checkout).ok()?.to_owned()))
        .filter(|path| !view.visible.iter().any(|part| path.starts_with(part)))
}

fn lines_with<'a>(output: &'a str, signs: &'a [&str]) -> impl Iterator<Item = &'a str> {
    output.lines().filter(|line| {
        let line = line.to_lowercase();
        signs.iter().any(|sign| line.contains(sign))
    })
}
