//! The part of a policy that the kernel enforces, and its form on the supervisor's command line.
//! `process` builds it for each launch, and the supervisor parses it and starts the program under it.

use std::ffi::OsString;
use std::path::PathBuf;

use super::gateway::GatewayPorts;
use super::{Gateway, KernelSupport, SandboxPolicy};

/// The paths and the network mode that the supervisor enforces for one program.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Confinement {
    pub readable: Vec<PathBuf>,
    pub unreadable: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
    pub connections: ConnectionMode,
}

/// How the supervisor handles the connections of a confined program.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum ConnectionMode {
    /// Connections are not checked, because this machine cannot hand them to the supervisor.
    #[default]
    Unchecked,
    /// Unix sockets are checked, and every host is open.
    AnyHost,
    /// Other hosts are reached through the gateway on these ports, or directly if the gateway allows it.
    Gateway(GatewayPorts),
}

impl Confinement {
    pub fn new(policy: &SandboxPolicy, gateway: Option<&Gateway>) -> Self {
        // Landlock knows a file by its inode, so it has no rule for one that is missing.
        let existing = |paths: &[PathBuf]| {
            paths.iter().filter(|path| path.symlink_metadata().is_ok()).cloned().collect()
        };
        Self {
            readable: existing(&policy.access.readable),
            unreadable: existing(&policy.access.unreadable),
            writable: existing(&policy.access.writable),
            connections: match gateway {
                Some(gateway) => ConnectionMode::Gateway(gateway.ports().clone()),
                None if KernelSupport::detect().limits_connections => ConnectionMode::AnyHost,
                None => ConnectionMode::Unchecked,
            },
        }
    }

    /// The supervisor's options, which [`Self::parse`] reads back.
    pub fn arguments(&self) -> Vec<OsString> {
        let connections = match &self.connections {
            ConnectionMode::Unchecked => "unchecked".to_owned(),
            ConnectionMode::AnyHost => "any-host".to_owned(),
            ConnectionMode::Gateway(ports) => serde_json::json!(ports).to_string(),
        };
        let mut arguments = vec!["--confine".into(), connections.into()];
        for paths in [&self.readable, &self.unreadable, &self.writable] {
            arguments.push(paths.len().to_string().into());
            arguments.extend(paths.iter().map(OsString::from));
        }
        arguments
    }

    /// Parses the arguments that follow the option `--confine`.
    pub fn parse(values: &mut impl Iterator<Item = OsString>) -> Option<Self> {
        let connections = match values.next()?.to_str()? {
            "unchecked" => ConnectionMode::Unchecked,
            "any-host" => ConnectionMode::AnyHost,
            ports => ConnectionMode::Gateway(serde_json::from_str(ports).ok()?),
        };
        let mut paths = || {
            let count = values.next()?.to_str()?.parse().ok()?;
            Some(values.by_ref().take(count).map(PathBuf::from).collect())
        };
        Some(Self { readable: paths()?, unreadable: paths()?, writable: paths()?, connections })
    }
}
