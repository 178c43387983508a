//! Decides which values of a variable or a settings file are secret.
//! `agents` calls it for environment variables, and `git` for files such as `.env`.

use std::fmt;
use std::path::Path;

use percent_encoding::percent_decode_str;

use super::matches::SecretKind;
use super::token_patterns;

/// A shorter value would match ordinary text.
const MIN_LENGTH: usize = 6;
const MAX_PLAIN_WORD_LENGTH: usize = 10;

/// A name with a word that has one of these endings may hold a secret. The key endings also have many other uses,
/// as in `sortKey`.
const KEY_ENDINGS: [&str; 2] = ["KEY", "TOKEN"];
const PASSWORD_ENDINGS: [&str; 6] =
    ["SECRET", "PASSWORD", "PASSWD", "PASSPHRASE", "CREDENTIAL", "CREDENTIALS"];
const PASSWORD_LAST_WORDS: [&str; 3] = ["PASS", "PWD", "PAT"];

/// A name with one of these as its last word describes a secret and does not hold it, as with `TOKEN_URL`.
const DESCRIPTIVE_LAST_WORDS: [&str; 16] = [
    "ALGORITHM",
    "BACKEND",
    "CMD",
    "COMMAND",
    "DIR",
    "ENDPOINT",
    "EXPIRY",
    "FILE",
    "HEADER",
    "NAME",
    "PATH",
    "PREFIX",
    "TTL",
    "TYPE",
    "URI",
    "URL",
];

/// A value made only of these words is a placeholder, such as `your-api-key`.
const PLACEHOLDER_WORDS: &str = "a access admin api app auth change changeme ci db default dev \
    development dummy example fake goes here in insecure jwt key local me mock my none not pass \
    password placeholder postgres production real replace root sample secret sk super test testing \
    this todo token unused user value xxx your 123 1234 12345 123456";

const SETTINGS_EXTENSIONS: [&str; 9] =
    ["cfg", "cnf", "conf", "ini", "key", "properties", "txt", "yaml", "yml"];

/// One value that must be hidden.
#[derive(Clone, PartialEq)]
pub struct Secret {
    /// The variable or file that the value comes from. This may be shown.
    pub name: String,
    pub value: String,
}

#[derive(Clone, Copy, PartialEq)]
enum FileSyntax {
    /// `NAME=value`, where each name is that of a variable.
    Dotenv,
    /// Values may be bare.
    Settings,
    /// Only quoted text is a value: a bare word is an expression.
    Code,
}

impl Secret {
    /// The secrets in a variable: its value if the name says that it is secret, and the credentials of any URL in it.
    pub fn find_in_variable(name: &str, value: &str) -> Vec<Self> {
        match holds_secret(name) && (is_certainly_secret(name) || !is_ordinary_setting(value)) {
            true => Self::find_in_private_value(name, value),
            false => find_in_urls(name, value),
        }
    }

    /// The secrets in a value that is assumed to be secret, whatever its name.
    pub fn find_in_private_value(name: &str, value: &str) -> Vec<Self> {
        let value = value.trim();
        if value.starts_with('{') && value.ends_with('}') {
            // This is JSON, such as a service account. Most of its lines are the same for everybody, so they
            // are no secret.
            let mut secrets = find_in_text(value, FileSyntax::Code);
            secrets.iter_mut().for_each(|secret| secret.name = name.into());
            if !secrets.is_empty() {
                return secrets;
            }
        }
        let mut secrets = find_in_urls(name, value);
        if value.contains("://") {
            // A webhook has its secret in its path.
            let path = value.split(['/', '?', '&', '=']).skip(3);
            secrets.extend(path.filter(|it| looks_random(it)).filter_map(|it| Self::new(name, it)));
        } else if !is_path(value) {
            // Output is redacted line by line.
            let lines = value.lines().map(str::trim).filter(|line| !line.starts_with("-----"));
            secrets.extend(lines.filter_map(|line| Self::new(name, line)));
        }
        secrets
    }

    /// The secrets in a file such as `.env`, `secrets.json` or `master.key`.
    pub fn find_in_file(path: &Path, text: &str) -> Vec<Self> {
        let file_name = path.file_name().unwrap_or_default().to_string_lossy();
        let syntax = match path.extension().and_then(|it| it.to_str()) {
            _ if file_name.starts_with(".env") || file_name.ends_with(".env") => FileSyntax::Dotenv,
            Some("vars") => FileSyntax::Dotenv,
            Some(extension) if !SETTINGS_EXTENSIONS.contains(&extension) => FileSyntax::Code,
            _ => FileSyntax::Settings,
        };
        let mut secrets = find_in_text(text, syntax);
        for secret in &mut secrets {
            secret.name = format!("{} in {}", secret.name, path.display());
        }
        if looks_random(text.trim()) && !text.trim().trim_end_matches('=').contains(['=', ':']) {
            secrets.extend(Self::new(&path.to_string_lossy(), text.trim()));
        }
        secrets
    }

    fn new(name: &str, value: &str) -> Option<Self> {
        (value.len() >= MIN_LENGTH && !is_too_common(value))
            .then(|| Self { name: name.into(), value: value.into() })
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Secret").field("name", &self.name).finish_non_exhaustive()
    }
}

pub fn is_secret_name(name: &str) -> bool {
    (has_word_ending(name, &KEY_ENDINGS) || is_password_name(name))
        && !name.starts_with("GIT_CONFIG_KEY")
}

fn is_password_name(name: &str) -> bool {
    let last = words(name).skip(1).last().unwrap_or_default();
    has_word_ending(name, &PASSWORD_ENDINGS) || PASSWORD_LAST_WORDS.contains(&last.as_str())
}

fn holds_secret(name: &str) -> bool {
    let last = words(name).last().unwrap_or_default();
    let is_public = words(name).any(|word| word == "PUBLIC" || word == "PUBLISHABLE");
    (is_secret_name(name) && !DESCRIPTIVE_LAST_WORDS.contains(&last.as_str()) && !is_public)
        || words(name).any(|word| word == "WEBHOOK") && last == "URL"
}

/// Whether the name leaves no doubt that its value is secret. `API_KEY` does; `CACHE_KEY` and `PASSWORD_HASHER` do not.
fn is_certainly_secret(name: &str) -> bool {
    let (name, last) = (name.to_ascii_uppercase().replace(['_', '-', '.'], ""), words(name).last());
    let endings = ["TOKEN", "APIKEY", "SECRETKEY", "ACCESSKEY", "PRIVATEKEY"];
    endings.iter().chain(&PASSWORD_ENDINGS).any(|ending| name.ends_with(ending))
        || last.is_some_and(|last| PASSWORD_LAST_WORDS.contains(&last.as_str()))
}

/// Whether the value is made of words and small numbers, as `created_at`, `us-east-1` and `argon2id` are.
fn is_ordinary_setting(value: &str) -> bool {
    let is_word = |part: &str| {
        let digits = part.chars().filter(char::is_ascii_digit).count();
        let starts_as_word = part.chars().take(3).all(char::is_alphabetic);
        part.len() <= 14
            && digits <= 3
            && starts_as_word
            && !part.chars().skip(1).any(char::is_uppercase)
    };
    let is_number = |part: &str| part.len() <= 5 && part.chars().all(char::is_numeric);
    value.split(|it: char| !it.is_alphanumeric()).all(|part| is_word(part) || is_number(part))
}

fn has_word_ending(name: &str, endings: &[&str]) -> bool {
    words(name).any(|word| endings.iter().any(|ending| word.ends_with(ending)))
}

fn words(name: &str) -> impl Iterator<Item = String> {
    name.split(['_', '-', '.']).map(str::to_ascii_uppercase)
}

/// Whether the value is too ordinary to hide: a word such as `postgres`, a number, or a placeholder.
fn is_too_common(value: &str) -> bool {
    let is_word = value.chars().all(char::is_alphabetic) || value.chars().all(char::is_numeric);
    let is_placeholder =
        |word: String| PLACEHOLDER_WORDS.split(' ').any(|it| it.eq_ignore_ascii_case(&word));
    (is_word && value.len() <= MAX_PLAIN_WORD_LENGTH)
        || words(value).all(is_placeholder)
        || value.bytes().all(|byte| byte == value.as_bytes()[0])
        || is_reference(value)
}

/// Whether the value refers to another one, as `${TOKEN}`, `{{ token }}` and `<your key>` do.
fn is_reference(value: &str) -> bool {
    let is_variable = |name: &str| name.chars().all(|it| it.is_ascii_uppercase() || it == '_');
    ["${", "$(", "{{"].iter().any(|opening| value.contains(opening))
        || value.strip_prefix('$').is_some_and(is_variable)
        || (value.starts_with('<') && value.ends_with('>'))
}

/// Whether it looks generated: one word with a long stretch of letters and digits mixed.
pub fn looks_random(value: &str) -> bool {
    let is_mixed = |part: &str| {
        part.len() >= 12
            && part.contains(|it: char| it.is_ascii_digit())
            && part.contains(|it: char| it.is_ascii_alphabetic())
    };
    value.len() >= 16
        && !value.contains(char::is_whitespace)
        && value.split(|it: char| !it.is_ascii_alphanumeric()).any(is_mixed)
}

fn is_path(value: &str) -> bool {
    // One base64 key in 64 starts with a slash.
    let is_base64 = value.chars().all(|it| it.is_ascii_alphanumeric() || "+/=".contains(it))
        && value.contains(char::is_uppercase)
        && looks_random(value);
    ["/", "./", "../", "~/"].iter().any(|start| value.starts_with(start)) && !is_base64
}

/// The passwords and tokens of the URLs in `text`, as they are written and decoded.
fn find_in_urls(name: &str, text: &str) -> Vec<Secret> {
    let mut values = Vec::new();
    for rest in text.split("://").skip(1) {
        let url = rest.split(|it: char| it.is_whitespace() || "\"'".contains(it)).next();
        let url = url.unwrap_or_default();
        let authority = url.split('/').next().unwrap_or_default();
        if let Some((credentials, _)) = authority.rsplit_once('@') {
            let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
            let is_token = looks_random(user) && ["", "x-oauth-basic"].contains(&password);
            values.push(if is_token { user } else { password });
        }
        let parameters = url.split(['?', '&', ';']).skip(1).filter_map(|it| it.split_once('='));
        values.extend(parameters.filter(|(name, _)| holds_secret(name)).map(|(_, value)| value));
    }
    let spellings = values
        .into_iter()
        .flat_map(|value| [value.into(), percent_decode_str(value).decode_utf8_lossy()]);
    spellings.filter_map(|value| Secret::new(name, &value)).collect()
}

fn find_in_text(text: &str, syntax: FileSyntax) -> Vec<Secret> {
    let mut secrets = Vec::new();
    for (name, value) in text.lines().flat_map(|line| assignments(line, syntax)) {
        let is_value = syntax == FileSyntax::Dotenv
            || looks_random(value)
            || (is_password_name(name) && !value.contains(' ') && !is_identifier(value));
        secrets.extend(match is_value {
            true => Secret::find_in_variable(name, value),
            false => find_in_urls(name, value),
        });
    }
    secrets.extend(find_in_urls("a URL", text));
    // One line of a key cannot be recognized without the lines before it, so each line is remembered as a value.
    let key_lines = token_patterns::find(text.as_bytes()).into_iter();
    let key_lines = key_lines.filter(|it| it.kind == SecretKind::PrivateKey);
    secrets.extend(key_lines.filter_map(|it| Secret::new("a private key", &text[it.range])));
    secrets
}

/// Whether the value is the name of a secret and not the secret itself, such as `DB_PASSWORD` or `login.password`.
fn is_identifier(value: &str) -> bool {
    value.chars().all(|it| it.is_ascii_alphabetic() || "_.".contains(it)) && is_secret_name(value)
}

/// Each `name = value` or `name: value` in a line.
fn assignments(line: &str, syntax: FileSyntax) -> Vec<(&str, &str)> {
    const QUOTES: [char; 2] = ['"', '\''];
    let (mut found, mut rest) = (Vec::new(), line);
    while let Some((before, after)) = rest.split_once(['=', ':']) {
        let before = before.trim_end().trim_end_matches(QUOTES);
        let name = before.rsplit(|it: char| !it.is_ascii_alphanumeric() && !"_-.".contains(it));
        let name = name.into_iter().next().unwrap_or_default();
        rest = after.trim_start_matches(['>', '=']).trim_start();
        if let Some(quote) = rest.chars().next().filter(|it| QUOTES.contains(it)) {
            let mut is_escaped = false;
            let end = rest[1..].find(|character| {
                let is_end = character == quote && !is_escaped;
                is_escaped = character == '\\' && !is_escaped;
                is_end
            });
            let Some(end) = end else { break };
            found.push((name, &rest[1..=end]));
            rest = &rest[end + 2..];
        } else if syntax == FileSyntax::Dotenv
            || (syntax == FileSyntax::Settings && holds_secret(name))
        {
            found.push((name, rest.split(" #").next().unwrap_or_default().trim_end()));
            break;
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(secrets: Vec<Secret>) -> Vec<String> {
        let values: std::collections::BTreeSet<_> =
            secrets.into_iter().map(|it| it.value).collect();
        values.into_iter().collect()
    }

    #[test]
    fn a_variable_is_judged_by_its_name_and_its_value() {
        for (name, value, secrets) in [
            ("API_TOKEN", "made-up-4f9c", &["made-up-4f9c"][..]),
            ("DB_PASS", "correct horse battery", &["correct horse battery"]),
            ("AWS_SECRET", "/Xk3b7Qp9Zr2Lm8Tn4Vw6Yc", &["/Xk3b7Qp9Zr2Lm8Tn4Vw6Yc"]),
            ("DATABASE_URL", "postgres://app:p%40ss-4f9c@db/app", &["p%40ss-4f9c", "p@ss-4f9c"]),
            ("JDBC", "jdbc:mysql://db/app?user=app&password=made-up-4f9c", &["made-up-4f9c"]),
            ("REMOTE", "https://4f9c1a770b3d5e21@git.test/app", &["4f9c1a770b3d5e21"]),
            ("CHAT_WEBHOOK_URL", "https://chat.test/hooks/4f9c1a770b3d5e21", &["4f9c1a770b3d5e21"]),
            (
                "CREDENTIALS",
                "{\n\"type\": \"robot\",\n\"secret\": \"made-up-4f9c\"\n}",
                &["made-up-4f9c"],
            ),
            ("POSTGRES_PASSWORD", "postgres", &[]),
            ("DATABASE_URL", "postgres://postgres:postgres@localhost:5432/app", &[]),
            ("API_KEY", "your-api-key-here", &[]),
            ("API_KEY", "${OTHER_KEY}", &[]),
            ("TOKEN_LIFETIME", "604800", &[]),
            ("TOKEN_URL", "https://login.test/oauth/token", &[]),
            ("SECRET_NAME", "prod-database-1", &[]),
            ("SSH_KEY", "~/.ssh/id_ed25519", &[]),
            ("NEXT_PUBLIC_API_KEY", "made-up-4f9c", &[]),
            ("PARTITION_KEY", "created_at", &[]),
            ("SECRET_MANAGER_REGION", "us-east-1", &[]),
            ("TOKEN_ISSUER", "localhost:3000", &[]),
            ("PASSWORD_HASHER", "argon2id", &[]),
            ("SIGNING_KEY", "made-up-4f9c", &["made-up-4f9c"]),
            ("EDITOR", "made-up-4f9c", &[]),
        ] {
            assert_eq!(values(Secret::find_in_variable(name, value)), secrets, "{name}={value}");
        }
    }

    #[test]
    fn a_file_is_read_by_its_syntax() {
        const KEY: &str = "4f9c1a770b3d5e21";
        for (path, text, is_secret) in [
            (".env", "PORT=3000\nexport API_KEY=KEY! # mine\n", true),
            ("app/.env.local", "URL=\"redis://:KEY!@cache\"", true),
            (".npmrc", "//registry.test/:_authToken=KEY!", true),
            ("config/master.key", "KEY!\n", true),
            ("secrets.yml", "db:\n  host: db.test\n  password: KEY!\n", true),
            ("secrets.json", r#"{"name":"a\"b","auth":{"apiKey":"KEY!"}}"#, true),
            ("local_settings.py", "SECRET_KEY = 'KEY!'", true),
            (".env", "BUILD=KEY!", false),
            ("client.js", "const token = session_KEY!.read()", false),
            ("en.json", r#"{"password": "Enter it here", "sortKey": "created_at"}"#, false),
            ("fields.json", r#"{"password": "user.password"}"#, false),
        ] {
            let found = values(Secret::find_in_file(path.as_ref(), &text.replace("KEY!", KEY)));
            assert_eq!(found, Vec::from_iter(is_secret.then_some(KEY)), "{path}");
        }
    }
}
