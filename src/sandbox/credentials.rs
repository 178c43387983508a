//! Lists the user's stores of credentials, such as `~/.ssh`, which `project_sandbox` closes to every process.

use std::path::{Path, PathBuf};

use super::EnvVariables;

#[rustfmt::skip]
const IN_HOME: &[&str] = &[
    // Keys, keyrings and password managers.
    ".ssh", ".gnupg", ".password-store", ".pki", ".age", ".op", ".1password", ".gnome2/keyrings", ".Xauthority",
    "Library/Keychains",
    // Clouds, clusters and databases.
    ".aws", ".azure", ".oci", ".aliyun", ".boto", ".s3cfg", ".gsutil", ".kube", ".docker/config.json", ".dockercfg",
    ".minikube", ".terraform.d/credentials.tfrc.json", ".terraformrc", ".pulumi/credentials.json", ".vault-token",
    ".fly/config.yml", ".wrangler", ".cloudflared", ".databrickscfg", ".kaggle", ".sentryclirc", ".pgpass", ".my.cnf",
    ".mylogin.cnf",
    // Forges, and the logins with which packages are published.
    ".netrc", ".authinfo", ".git-credentials", ".git-credential-cache", ".subversion/auth", ".pypirc",
    ".gem/credentials", ".cache/huggingface/token", ".cache/huggingface/stored_tokens",
    // Browsers and mail.
    ".mozilla", ".librewolf", ".thunderbird", ".var/app", "snap/firefox", "snap/chromium",
    // Histories.
    ".bash_history", ".zsh_history", ".zhistory", ".sh_history", ".history", ".python_history", ".node_repl_history",
    ".psql_history", ".mysql_history", ".sqlite_history", ".rediscli_history", ".lesshst", ".viminfo",
    // Start-up files, in which people export their keys.
    ".profile", ".bashrc", ".bash_profile", ".bash_login", ".bash_aliases", ".zshrc", ".zshenv", ".zprofile",
    ".zlogin", ".zshrc.local", ".bashrc.d", ".kshrc", ".cshrc", ".tcshrc", ".xprofile", ".pam_environment", ".env",
    ".envrc", ".secrets",
];

#[rustfmt::skip]
const IN_CONFIG: &[&str] = &[
    "gh", "hub", "glab-cli", "tea", "github-copilot", "git/credentials", "gcloud", "doctl", "hcloud", "heroku",
    "netlify", ".wrangler", "configstore", "rclone", "stripe", "sops", "age", "op", "1Password", "Bitwarden",
    "Bitwarden CLI", "containers/auth.json", "helm/registry", "argocd", "google-chrome", "google-chrome-beta",
    "chromium", "BraveSoftware", "microsoft-edge", "vivaldi", "opera", "mozilla", "Slack", "discord", "Code", "Cursor",
    "fish", "zsh", "nushell", "environment.d", "orchestrate", "sccache",
];

const IN_DATA: &[&str] =
    &["keyrings", "kwalletd", "python_keyring", "fish", "atuin", "com.vercel.cli", "gopass"];

/// The folders in which container orchestrators and systemd mount secrets.
const IN_SYSTEM: &[&str] = &["/run/secrets", "/run/credentials"];

/// The variables that move one of the stores. Some hold a list of paths.
#[rustfmt::skip]
const STORE_VARIABLES: &[&str] = &[
    "GNUPGHOME", "PASSWORD_STORE_DIR", "AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AZURE_CONFIG_DIR", "AZURE_FEDERATED_TOKEN_FILE", "CLOUDSDK_CONFIG", "GOOGLE_APPLICATION_CREDENTIALS", "KUBECONFIG",
    "DOCKER_CONFIG", "DOCKER_CERT_PATH", "REGISTRY_AUTH_FILE", "GH_CONFIG_DIR", "GLAB_CONFIG_DIR", "NETRC",
    "PGPASSFILE", "HISTFILE", "ZDOTDIR", "XAUTHORITY", "SOPS_AGE_KEY_FILE", "CREDENTIALS_DIRECTORY", "NATS_CREDS",
];

/// The paths of the user's stores, whether they exist or not.
pub fn stores(user: &EnvVariables) -> Vec<PathBuf> {
    let path_from_variable =
        |name: &str| user.get(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let home = path_from_variable("HOME").or_else(crate::config::home_dir);
    let in_home = |folder: &str| Some(home.as_ref()?.join(folder));
    // A tool may ignore the XDG variables, so the usual folders count too.
    let groups = [
        (home.clone(), IN_HOME),
        (in_home(".config"), IN_CONFIG),
        (path_from_variable("XDG_CONFIG_HOME"), IN_CONFIG),
        (in_home(".local/share"), IN_DATA),
        (path_from_variable("XDG_DATA_HOME"), IN_DATA),
        (Some("/".into()), IN_SYSTEM),
    ];
    let usual = groups.into_iter().flat_map(|(folder, names)| {
        names.iter().filter_map(move |name| Some(folder.as_deref()?.join(name)))
    });
    // `ZDOTDIR` may be the home folder itself, and `HISTFILE` is often /dev/null.
    let is_store = |path: &PathBuf| {
        let holds_home = home.as_ref().is_some_and(|home| home.starts_with(path));
        path.is_absolute() && !holds_home && !path.starts_with(Path::new("/dev"))
    };
    let moved =
        STORE_VARIABLES.iter().filter_map(|name| user.get(*name)).flat_map(std::env::split_paths);
    usual.chain(moved.filter(is_store)).collect()
}
