//! Describes a sandbox policy in text, for the `sandbox` command.

use std::path::PathBuf;

use crate::config::{Access, with_tilde};
use crate::sandbox::{Enforcement, KernelSupport, ProjectSandbox, SandboxPolicy};
use crate::text;

/// Lists what `policy` allows. It names environment variables, and never shows their values.
pub fn describe_policy(heading: &str, policy: &SandboxPolicy, project: &ProjectSandbox) -> String {
    let mut lines = vec![heading.to_owned()];
    let mut section = |title: &str, items: Vec<String>| {
        let items = if items.is_empty() { vec!["none".into()] } else { items };
        lines.push(format!("\n{title}"));
        lines.extend(items.iter().map(|item| format!("  {item}")));
    };
    let in_one_line =
        |names: Vec<String>| Vec::from_iter((!names.is_empty()).then(|| names.join(" ")));
    section(
        "Variables passed (pass_env)",
        in_one_line(policy.inherited_variables().map(|(name, _)| name).collect()),
    );
    section(
        "Variables withheld",
        in_one_line(policy.withheld_variables().map(str::to_owned).collect()),
    );
    if policy.enforcement == Enforcement::Full {
        let Access { readable, unreadable, writable, hosts, .. } = &policy.access;
        let display_paths =
            |paths: &[PathBuf]| -> Vec<_> { paths.iter().map(|it| with_tilde(it)).collect() };
        let mut existing: Vec<_> =
            unreadable.iter().filter(|path| path.exists()).cloned().collect();
        existing.sort();
        section("Closed to reading, of what exists here (unreadable)", display_paths(&existing));
        section("Opened to reading (readable)", display_paths(readable));
        let named: Vec<_> =
            writable.iter().filter(|path| !path.starts_with("/dev")).cloned().collect();
        let own = "its worktree, its own $TMPDIR and $HOME, and devices other than disks".into();
        let caches = format!("{} (the project's caches)", with_tilde(&project.caches_folder()));
        section(
            "Open to writing, and its sockets (writable)",
            [vec![own, caches], display_paths(&named)].concat(),
        );
        let learned =
            project.learned_hosts.all().into_iter().map(|host| format!("{host} (learned)"));
        let file = with_tilde(project.learned_hosts.file());
        let source = match project.learned_hosts.is_first_run() {
            true => "those that the project's setup and checks reach on its first run".into(),
            false => format!("(the learned hosts are in {file})"),
        };
        let open = ["loopback".into()].into_iter().chain(hosts.iter().cloned()).chain(learned);
        section("Open hosts (hosts)", open.chain([source]).collect());
    }
    let gaps = KernelSupport::detect().unenforced_parts();
    if !gaps.is_empty() {
        section("This machine cannot confine", gaps.into_iter().map(str::to_owned).collect());
    }
    text::printable(&lines.join("\n"))
}
