//! The `--nats` options: the server's address and our credentials. `cli` parses them, and `bus` connects with them.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::config::absolute_path;
use crate::text;

#[derive(Clone, Default, clap::Args, Serialize, Deserialize)]
#[command(about = None, long_about = None)]
pub struct Nats {
    /// The NATS server at which runs and workers meet: nats://[USER:PASSWORD@]HOST[:PORT], or tls://…
    #[arg(id = "nats", long = "nats", help_heading = "NATS", value_name = "URL")]
    pub url: Option<String>,
    /// A NATS credentials file
    #[arg(long, help_heading = "NATS", value_name = "FILE", requires = "nats", value_parser = absolute_path)]
    pub nats_creds: Option<PathBuf>,
    /// The authority that signed the server's certificate
    #[arg(long, help_heading = "NATS", value_name = "FILE", requires = "nats", value_parser = absolute_path)]
    pub nats_ca: Option<PathBuf>,
    /// A client certificate
    #[arg(long, help_heading = "NATS", value_name = "FILE", requires_all = ["nats", "nats_key"], value_parser = absolute_path)]
    pub nats_cert: Option<PathBuf>,
    /// Its key
    #[arg(long, help_heading = "NATS", value_name = "FILE", requires = "nats_cert", value_parser = absolute_path)]
    pub nats_key: Option<PathBuf>,
}

impl Nats {
    pub fn if_given(&self) -> Option<Self> {
        self.url.is_some().then(|| self.clone())
    }

    /// The options as command-line arguments, to pass to another process.
    pub fn to_args(&self) -> Vec<String> {
        let files = [
            ("creds", &self.nats_creds),
            ("ca", &self.nats_ca),
            ("cert", &self.nats_cert),
            ("key", &self.nats_key),
        ];
        let files = files.into_iter().filter_map(|(name, file)| {
            Some([format!("--nats-{name}"), file.as_ref()?.to_string_lossy().into()])
        });
        self.url.iter().map(|url| ["--nats".into(), url.clone()]).chain(files).flatten().collect()
    }

    /// Splits the URL into the address without credentials, and the credentials.
    pub(super) fn address_and_login(&self) -> (String, Option<&str>) {
        let url = self.url.as_deref().unwrap_or_default();
        let (scheme, rest) = url.split_once("://").unwrap_or(("nats", url));
        let (login, host) =
            rest.rsplit_once('@').map_or((None, rest), |(login, host)| (Some(login), host));
        (format!("{scheme}://{host}"), login)
    }

    /// Whether the URL names a loopback address, which other machines cannot use.
    pub fn is_loopback(&self) -> bool {
        ["://localhost", "://127.", "://[::1]"]
            .iter()
            .any(|start| self.address_and_login().0.contains(start))
    }
}

/// Shows the address without credentials.
impl fmt::Display for Nats {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        text::one_line(&self.address_and_login().0, 200).fmt(out)
    }
}
