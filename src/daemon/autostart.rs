//! `daemon install`: the entry that starts a project's daemon at login, as a systemd user unit or a launchd agent.
//! `cli` calls it.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::lock::file_path;
use crate::config::{home_dir, xdg_dir};
use crate::ids::short_hash;
use crate::project::Project;
use crate::text;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum ServiceManager {
    Systemd,
    Launchd,
}

#[derive(Serialize)]
pub struct Autostart {
    pub file: PathBuf,
    pub contents: String,
    /// The commands that start and stop it without a new login.
    pub start: String,
    pub stop: String,
    /// The symlink by which systemd knows that the unit is enabled.
    #[serde(skip)]
    link: Option<PathBuf>,
}

impl ServiceManager {
    pub const NATIVE: Self = if cfg!(target_os = "macos") { Self::Launchd } else { Self::Systemd };
}

/// Builds the autostart entry, without installing it. `flags` are passed to `serve`. The entry carries `PATH`, by
/// which the agents are found, and nothing else of the environment.
pub fn autostart_entry(
    project: &Project,
    manager: ServiceManager,
    flags: &[String],
) -> Result<Autostart> {
    let text_of = |path: PathBuf| {
        path.into_os_string().into_string().ok().context("a path is not valid UTF-8")
    };
    let program = text_of(crate::process::installed_program()?)?;
    let folder = text_of(project.root.clone())?;
    let search_path = std::env::var("PATH").unwrap_or_default();
    let log = text_of(file_path(project, "log"))?;
    let command: Vec<_> = [program, "serve".into(), "--quiet".into()]
        .into_iter()
        .chain(flags.iter().cloned())
        .collect();
    let has_control =
        command.iter().chain([&folder, &search_path]).any(|word| word.contains(char::is_control));
    ensure!(
        !has_control,
        "an autostart entry cannot hold a path with a line break or control character"
    );
    let name = format!("orchestrate-{}", &short_hash(folder.as_bytes())[..8]);
    let no_home = "there is no home folder\nhint: set HOME";
    Ok(match manager {
        ServiceManager::Systemd => {
            let units =
                xdg_dir("XDG_CONFIG_HOME", ".config").context(no_home)?.join("systemd/user");
            let name = name + ".service";
            Autostart {
                contents: systemd_unit(&command, &folder, &search_path),
                start: format!("systemctl --user daemon-reload && systemctl --user start {name}"),
                stop: format!("systemctl --user stop {name}"),
                link: Some(units.join("default.target.wants").join(&name)),
                file: units.join(name),
            }
        }
        ServiceManager::Launchd => {
            let file =
                home_dir().context(no_home)?.join(format!("Library/LaunchAgents/{name}.plist"));
            Autostart {
                contents: launchd_plist(&name, &command, &folder, &search_path, &log),
                start: format!(
                    "launchctl bootstrap gui/$(id -u) {}",
                    text::shell_quote(&file.to_string_lossy())
                ),
                stop: format!("launchctl bootout gui/$(id -u)/{name}"),
                link: None,
                file,
            }
        }
    })
}

impl Autostart {
    pub fn install(&self) -> Result<()> {
        self.uninstall()?;
        let write = || {
            self.link
                .as_ref()
                .unwrap_or(&self.file)
                .parent()
                .map(fs::create_dir_all)
                .transpose()?;
            // Only the user may read it, since a NATS address can hold a password.
            crate::store::replace_file(&self.file, self.contents.as_bytes())?;
            self.link.iter().try_for_each(|link| std::os::unix::fs::symlink(&self.file, link))
        };
        write().with_context(|| format!("cannot write {}", self.file.display()))
    }

    /// Removes the entry, and returns whether it was installed.
    pub fn uninstall(&self) -> Result<bool> {
        let was_installed = self.file.exists();
        for file in self.link.iter().chain([&self.file]) {
            crate::git::force_remove(file)
                .with_context(|| format!("cannot remove {}", file.display()))?;
        }
        Ok(was_installed)
    }
}

fn systemd_unit(command: &[String], folder: &str, search_path: &str) -> String {
    let escape_percent = |text: &str| text.replace('%', "%%");
    let quoted = |text: &str| {
        format!("\"{}\"", escape_percent(text).replace('\\', "\\\\").replace('"', "\\\""))
    };
    // Variables are expanded in the arguments, but not in the program's own path.
    let arguments: Vec<_> =
        command[1..].iter().map(|word| quoted(word).replace('$', "$$")).collect();
    let folder = escape_percent(folder);
    let (program, arguments) = (quoted(&command[0]), arguments.join(" "));
    let environment = quoted(&format!("PATH={search_path}"));
    format!(
        "[Unit]
Description=orchestrate daemon ({folder})

[Service]
WorkingDirectory={folder}/
ExecStart={program} {arguments}
Environment={environment}
Restart=on-failure
RestartSec=5
# It was refused, for one because the project has a daemon already.
RestartPreventExitStatus=2
# The daemon stops its agents itself, and saves their work first.
KillMode=mixed
TimeoutStopSec=120

[Install]
WantedBy=default.target
"
    )
}

fn launchd_plist(
    label: &str,
    command: &[String],
    folder: &str,
    search_path: &str,
    log: &str,
) -> String {
    let string = |text: &str| {
        format!(
            "<string>{}</string>",
            text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
        )
    };
    let entries = [
        ("Label", string(label)),
        (
            "ProgramArguments",
            format!(
                "<array>{}</array>",
                command.iter().map(|word| string(word)).collect::<String>()
            ),
        ),
        ("WorkingDirectory", string(folder)),
        ("EnvironmentVariables", format!("<dict><key>PATH</key>{}</dict>", string(search_path))),
        ("StandardErrorPath", string(log)),
        ("RunAtLoad", "<true/>".into()),
        ("KeepAlive", "<dict><key>SuccessfulExit</key><false/></dict>".into()),
        ("ExitTimeOut", "<integer>120</integer>".into()),
    ];
    let entries: String =
        entries.iter().map(|(key, value)| format!("  <key>{key}</key>{value}\n")).collect();
    format!(
        r#"<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE plist PUBLIC "-//Apple//DTD PLIST 1.0//EN" "http://www.apple.com/DTDs/PropertyList-1.0.dtd">
<plist version="1.0">
<dict>
{entries}</dict>
</plist>
"#
    )
}
