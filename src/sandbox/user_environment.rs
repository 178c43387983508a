//! Reads the user's environment once, and recognizes the variables of proxies and of model vendors.
//! The rest of `sandbox` and `workspace` use it to build the environment of a process.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::sync::LazyLock;

use crate::agents::{ModelService, PRESETS, Preset, ServiceSelector};
use crate::text;

pub type EnvVariables = BTreeMap<String, OsString>;

/// The environment that we were started with. A name that is not text is never passed on.
pub fn user_variables() -> &'static EnvVariables {
    static VARIABLES: LazyLock<EnvVariables> = LazyLock::new(|| {
        let variables = std::env::vars_os();
        variables.filter_map(|(name, value)| Some((name.into_string().ok()?, value))).collect()
    });
    &VARIABLES
}

pub fn is_proxy_variable(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"].iter().any(|it| name.ends_with(it))
        || name == "NPM_CONFIG_PROXY"
}

/// Whether only one vendor's agent should get this variable.
pub fn is_vendor_variable(name: &str) -> bool {
    // A service with login files is a general cloud. Its variables serve more than models, so they are no vendor's.
    let is_vendor = |it: &&ModelService| {
        matches!(it.selected_by, ServiceSelector::Always) || it.files.is_empty()
    };
    let vendors = PRESETS.iter().flat_map(Preset::services).filter(is_vendor);
    vendors.flat_map(|service| service.variables).any(|it| text::matches_wildcard(it, name))
}
