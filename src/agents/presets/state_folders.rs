//! The types that say where a built-in agent keeps its settings, sessions and login.
//! `sandbox` builds a sandboxed agent's own folders from this.

/// A folder in which an agent keeps its state. A sandboxed agent is given a separate folder in its place.
#[derive(Debug)]
pub struct StateFolder {
    /// Its path in the home folder, unless `variable` moves it.
    pub default_path: &'static str,
    pub variable: &'static str,
    /// Its name, if `variable` names the folder above it.
    pub name: Option<&'static str>,
    /// The entries that the agent is given from the user's folder. `FOLDER/*` gives it that folder's
    /// entries, apart from hidden ones, in a folder of its own.
    pub settings: &'static [&'static str],
    /// A settings file that lies in the home folder, unless `variable` is set.
    pub settings_in_home: Option<&'static str>,
    /// The entries that hold what it needs to resume a session. A folder ends in `/`.
    pub sessions: &'static [&'static str],
    /// Other entries that record the user's own use of the agent. A sandboxed agent does not read them.
    pub history: &'static [&'static str],
    pub login: LoginFiles,
}

/// Where an agent stores its login.
#[derive(Debug)]
pub struct LoginFiles {
    /// JSON files, in which it saves each token that it has refreshed.
    pub files: &'static [&'static str],
    /// A variable that moves them to another folder. An agent with none must follow links to them.
    pub variable: Option<&'static str>,
    pub lock: RefreshLock,
}

/// The lock beside the login files, which keeps two processes from spending the same refresh token.
#[derive(Clone, Copy, Debug)]
pub enum RefreshLock {
    None,
    /// A folder that exists during a refresh.
    Folder(&'static str),
    /// A file that is locked during a refresh.
    File(&'static str),
}

/// Where an agent's settings say which service it uses. The places are JSON pointers, in which `{}`
/// stands for the provider.
#[derive(Debug, Default)]
pub struct SettingsKeys {
    /// A variable with JSON that overrules the file.
    pub variable: Option<&'static str>,
    /// The settings file, which is JSON or TOML, in the agent's first state folder.
    pub file: Option<&'static str>,
    /// An object with variables that the agent sets for itself.
    pub env: Option<&'static str>,
    /// The places of the provider's name, or of a model's name as `PROVIDER/MODEL`.
    pub provider: &'static [&'static str],
    pub urls: &'static [&'static str],
    /// The places that name the variables with the provider's credentials.
    pub credential_variables: &'static [&'static str],
    /// The place of the provider's key, which may name a variable as `${NAME}` or `{env:NAME}`.
    pub key: Option<&'static str>,
}

pub(super) const EMPTY_FOLDER: StateFolder = StateFolder {
    default_path: "",
    variable: "",
    name: None,
    settings: &[],
    settings_in_home: None,
    sessions: &[],
    history: &[],
    login: NO_LOGIN,
};

pub(super) const NO_LOGIN: LoginFiles =
    LoginFiles { files: &[], variable: None, lock: RefreshLock::None };

pub(super) const NO_KEYS: SettingsKeys = SettingsKeys {
    variable: None,
    file: None,
    env: None,
    provider: &[],
    urls: &[],
    credential_variables: &[],
    key: None,
};
