//! Removes the credentials from a settings file, and keeps the rest, such as mirrors. It does no I/O.
//! `settings_files` calls it on each file that it reads.
//!
//! A credential is recognized by the name of its key, or as the login or a token in a URL. A value that only names a
//! variable is not a credential, but it is removed too, since only `setup` gets the variable.

use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};
use yaml_rust2::{Yaml, YamlEmitter, YamlLoader};

use super::secret_options::empty_secret_options;
use crate::sandbox::url_credentials::without_url_credentials;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SettingsFormat {
    /// Lines of `key = value`, `key: value` or `key "value"`.
    Ini,
    Git,
    /// Lines of `BUNDLE_KEY: "value"`, in which the key of a login is its host.
    Bundler,
    /// A build fails on a property that is missing, so a credential's value is emptied instead.
    Properties,
    /// Groovy or Kotlin.
    Script,
    /// A shell script that sets variables.
    Shell,
    Toml,
    Yaml,
    Xml,
    /// A file that holds nothing but credentials.
    Credentials,
}

#[derive(Debug, Default, PartialEq)]
pub struct ScrubbedSettings {
    pub text: String,
    pub had_credentials: bool,
}

/// Removes the credentials from `text`. Comments are removed too, because old tokens are often kept in them.
/// Nothing is kept of a file that cannot be parsed.
pub fn scrub(format: SettingsFormat, text: &str) -> ScrubbedSettings {
    let mut scrubber = Scrubber::default();
    let kept = match format {
        SettingsFormat::Ini | SettingsFormat::Git | SettingsFormat::Properties => {
            Some(scrubber.lines(format, text))
        }
        SettingsFormat::Bundler => Some(scrubber.bundler(text)),
        SettingsFormat::Script => Some(scrubber.script(text)),
        SettingsFormat::Shell => Some(scrubber.shell(text)),
        SettingsFormat::Toml => scrubber.toml(text),
        SettingsFormat::Yaml => scrubber.yaml(text),
        SettingsFormat::Xml => scrubber.xml(text),
        SettingsFormat::Credentials => None,
    };
    if matches!(format, SettingsFormat::Properties | SettingsFormat::Shell) {
        for comment in text.lines().filter_map(comment_text) {
            scrubber.scrub_options(comment);
        }
    }
    let is_in_comment = text.lines().filter_map(comment_text).any(|comment| {
        let (key, value) = split_setting(comment);
        let is_setting = comment[key.len()..].trim_start().starts_with(['=', ':', '"']);
        let is_credential = is_secret_key(key)
            || (format == SettingsFormat::Bundler && is_bundler_login(key, value));
        (is_setting && is_credential && !value.is_empty() && !is_variable_reference(value))
            || without_url_credentials(comment) != comment
    });
    let had_credentials = scrubber.found_credentials || is_in_comment || kept.is_none();
    ScrubbedSettings { text: kept.unwrap_or_default(), had_credentials }
}

/// Whether a setting or a variable of this name holds a credential.
pub fn is_secret_key(key: &str) -> bool {
    const SECRET_SUBSTRINGS: &[&str] =
        &["token", "password", "passwd", "passphrase", "secret", "apikey"];
    const SECRET_LAST_WORDS: &[&str] = &[
        "auth",
        "authorization",
        "credential",
        "credentials",
        "extraheader",
        "ident",
        "key",
        "pass",
        "pat",
        "pw",
        "pwd",
        "username",
    ];
    // npm puts a scope or a registry before the colon. Yarn has tables that are named by a URL.
    let key = key.trim_matches(['"', '\'']);
    let name = key.rsplit(':').next().unwrap_or(key);
    let lower = name.to_ascii_lowercase();
    if lower.contains('/') || ["always-auth", "npmalwaysauth"].contains(&lower.as_str()) {
        return false;
    }
    let ends_in_word = |word: &&str| {
        let Some(before) = lower.strip_suffix(word) else { return false };
        let (before, word) = name.split_at(before.len());
        !before.ends_with(|last: char| last.is_ascii_alphabetic())
            || (word.starts_with(char::is_uppercase) && word.ends_with(char::is_lowercase))
    };
    SECRET_SUBSTRINGS.iter().any(|part| lower.contains(part))
        || SECRET_LAST_WORDS.iter().any(ends_in_word)
}

/// Whether this is the password that every JDK's store of trusted certificates has. It is public, and the JVM may
/// find no certificate without it.
pub fn is_default_trust_store_password(key: &str, value: &str) -> bool {
    key.ends_with("trustStorePassword") && value.trim_matches(['"', '\'']) == "changeit"
}

/// Whether this setting or variable of Bundler's holds the login for a host.
pub fn is_bundler_login(key: &str, value: &str) -> bool {
    // Bundler writes a dot as `__`, in the name of a host and in these options of its own.
    const DOTTED_OPTIONS: &[&str] =
        &["BUILD__", "GEM__", "GITHUB__HTTPS", "LOCAL__", "MIRROR__", "PATH__"];
    const LISTS: &[&str] = &["ONLY", "WITH", "WITHOUT"];
    let Some(name) = key.strip_prefix("BUNDLE_") else { return false };
    let is_host = name.contains("__") || name.contains("://");
    let is_pair = value.contains(':') && !value.contains('/') && !LISTS.contains(&name);
    // A host can start as an option does, as `gem.fury.io` does, but no option has two dots.
    let is_option = DOTTED_OPTIONS.iter().any(|it| name.starts_with(it))
        && !(name.starts_with("GEM__") && name.matches("__").count() > 1);
    (is_host || is_pair) && !is_option
}

/// Whether `value` is only `${NAME}`, in one of the spellings of npm, Yarn and Maven.
fn is_variable_reference(value: &str) -> bool {
    let inner = value
        .trim()
        .trim_matches(['"', '\''])
        .strip_prefix("${")
        .and_then(|it| it.strip_suffix('}'));
    let name = inner.map(|it| it.trim_start_matches("env.").trim_end_matches(['?', ':', '-']));
    name.is_some_and(|name| name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_'))
}

/// Whether the contents of an XML element hold a value, other than a variable or a server's `id`.
fn has_literal(contents: &str) -> bool {
    let is_literal = |text: &str| !text.trim().is_empty() && !is_variable_reference(text);
    let mut parts = contents.split('<');
    parts.next().is_some_and(is_literal)
        || parts.any(|part| match part.split_once('>') {
            Some(("id", _)) => false,
            Some((tag, text)) => tag.contains(['=', '!']) || is_literal(text),
            None => true,
        })
}

/// NuGet writes `<add key="http_proxy.password" value="..."/>` and `<fileCert password="..."/>`.
fn has_secret_attribute(element: &BytesStart) -> bool {
    element.attributes().flatten().any(|it| match it.key.as_ref() {
        b"key" => is_secret_key(&String::from_utf8_lossy(&it.value)),
        name => is_secret_key(&String::from_utf8_lossy(name)),
    })
}

/// A line's `[section]`, if it has one, and the setting that git allows after it.
pub fn split_header(line: &str) -> (&str, &str) {
    let end = line.find(']').filter(|_| line.trim_start().starts_with('['));
    line.split_at(end.map_or(0, |end| end + 1))
}

/// The key and the value of a line.
pub fn split_setting(line: &str) -> (&str, &str) {
    let line = line.trim();
    let is_end = |&(at, c): &(usize, char)| {
        let is_npm_key = line.starts_with(['/', '@', '"']) || line[at..].starts_with(":_");
        c == '=' || c.is_whitespace() || (c == ':' && !is_npm_key)
    };
    let (key, rest) = line.split_at(line.char_indices().find(is_end).map_or(line.len(), |it| it.0));
    (key, rest.trim_start_matches(|c: char| c == '=' || c == ':' || c.is_whitespace()))
}

/// The text of `line`, if all of it is a comment.
pub fn comment_text(line: &str) -> Option<&str> {
    let line = line.trim();
    line.starts_with(['#', ';']).then(|| line.trim_start_matches(['#', ';']).trim_start())
}

#[derive(Default)]
struct Scrubber {
    found_credentials: bool,
}

impl Scrubber {
    /// Whether a setting stays in the copy. It also records a credential. `value` is `None` if it is not plain text.
    fn keeps_key(&mut self, key: &str, value: Option<&str>) -> bool {
        let is_secret_key =
            is_secret_key(key) && !value.is_some_and(|it| is_default_trust_store_password(key, it));
        self.found_credentials |= is_secret_key && !value.is_some_and(is_variable_reference);
        !is_secret_key
    }

    fn scrub_urls(&mut self, text: &str) -> String {
        let kept = without_url_credentials(text);
        self.found_credentials |= kept != text;
        kept
    }

    /// Empties the secret options in `text`. Only the JVM's tools get this, since a compiler's `-DUSE_TOKEN=1` is none.
    fn scrub_options(&mut self, text: &str) -> String {
        let scrub_line =
            |line| empty_secret_options(line, |name, value| !self.keeps_key(name, Some(value)));
        text.split_inclusive('\n').map(scrub_line).collect()
    }

    fn shell(&mut self, text: &str) -> String {
        let code: String =
            text.split_inclusive('\n').filter(|line| comment_text(line).is_none()).collect();
        let code = self.scrub_options(&code);
        self.scrub_urls(&code)
    }

    fn lines(&mut self, format: SettingsFormat, text: &str) -> String {
        let mut kept = String::new();
        let mut lines = text.lines().filter(|line| comment_text(line).is_none()).peekable();
        while let Some(line) = lines.next() {
            let mut line = line.to_owned();
            while let Some(next) = lines.next_if(|_| line.ends_with('\\')) {
                line = line + "\n" + next;
            }
            let (header, setting) = split_header(&line);
            let (key, value) = split_setting(setting);
            let is_git_key =
                |name: &str| format == SettingsFormat::Git && key.eq_ignore_ascii_case(name);
            // A helper can be a script with the password in it.
            self.found_credentials |= is_git_key("helper");
            // The keys to sign with are closed, so every commit that a test makes would fail.
            if self.keeps_key(key, Some(value)) && !is_git_key("helper") && !is_git_key("gpgsign") {
                if format == SettingsFormat::Properties {
                    line = self.scrub_options(&line);
                }
                kept += &(self.scrub_urls(&line) + "\n");
            } else if format == SettingsFormat::Properties {
                kept += &format!("{key}=\n");
            } else if !header.is_empty() {
                kept += &(self.scrub_urls(header) + "\n");
            }
        }
        kept
    }

    fn bundler(&mut self, text: &str) -> String {
        let (mut kept, mut keeps_setting) = (String::new(), true);
        for line in text.lines().filter(|line| comment_text(line).is_none()) {
            // An indented line continues the value above it.
            if !line.starts_with(char::is_whitespace) {
                let (key, value) =
                    line.split_once(": ").unwrap_or((line.trim_end_matches(':'), ""));
                let is_login = is_bundler_login(key, value);
                self.found_credentials |= is_login;
                keeps_setting = !is_login && self.keeps_key(key, None);
            }
            if keeps_setting {
                kept += &(self.scrub_urls(line) + "\n");
            }
        }
        kept
    }

    /// Empties every string on a line that names a credential outside its strings.
    fn script(&mut self, text: &str) -> String {
        let scrub_line = |line: &str| {
            let (mut code, mut quote) = (String::new(), None);
            for c in line.chars() {
                let was_in_string = quote.is_some();
                match quote {
                    None if c == '"' || c == '\'' => quote = Some(c),
                    Some(open) if c == open => quote = None,
                    _ => {}
                }
                code.extend((!was_in_string || quote.is_none()).then_some(c));
            }
            let mut words = code.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
            let is_kept = code == line || words.all(|word| self.keeps_key(word, None));
            if code == line || !is_kept {
                return self.scrub_urls(&code) + "\n";
            }
            let line = self.scrub_options(line);
            self.scrub_urls(&line) + "\n"
        };
        text.lines().map(scrub_line).collect()
    }

    fn toml(&mut self, text: &str) -> Option<String> {
        let mut table: toml::Table = text.parse().ok()?;
        self.toml_table(&mut table);
        toml::to_string(&table).ok()
    }

    fn toml_table(&mut self, table: &mut toml::Table) {
        // The name of a table is often the user's own, such as that of a registry.
        let is_named_by_user =
            |value: &toml::Value| value.get("value").is_none() && value.is_table();
        table.retain(|key, value| is_named_by_user(value) || self.keeps_key(key, value.as_str()));
        table.iter_mut().for_each(|(_, value)| self.toml_value(value));
    }

    fn toml_value(&mut self, value: &mut toml::Value) {
        match value {
            toml::Value::String(text) => *text = self.scrub_urls(text),
            toml::Value::Array(items) => items.iter_mut().for_each(|item| self.toml_value(item)),
            toml::Value::Table(table) => self.toml_table(table),
            _ => {}
        }
    }

    fn yaml(&mut self, text: &str) -> Option<String> {
        let mut kept = String::new();
        if let Some(document) = YamlLoader::load_from_str(text).ok()?.into_iter().next() {
            YamlEmitter::new(&mut kept).dump(&self.yaml_value(document)).ok()?;
        }
        Some(kept + "\n")
    }

    fn yaml_value(&mut self, value: Yaml) -> Yaml {
        match value {
            Yaml::String(text) => Yaml::String(self.scrub_urls(&text)),
            Yaml::Array(items) => {
                Yaml::Array(items.into_iter().map(|item| self.yaml_value(item)).collect())
            }
            Yaml::Hash(entries) => {
                let kept = entries.into_iter().filter_map(|(key, value)| {
                    (value.is_hash()
                        || self.keeps_key(key.as_str().unwrap_or_default(), value.as_str()))
                    .then(|| (self.yaml_value(key), self.yaml_value(value)))
                });
                Yaml::Hash(kept.collect())
            }
            other => other,
        }
    }

    fn xml(&mut self, text: &str) -> Option<String> {
        let (mut reader, mut kept) = (Reader::from_str(text), String::new());
        loop {
            let start = usize::try_from(reader.buffer_position()).ok()?;
            match reader.read_event().ok()? {
                Event::Eof => return Some(self.scrub_urls(&kept)),
                Event::Comment(comment) => {
                    let comment = String::from_utf8_lossy(&comment);
                    self.found_credentials |= comment.split(['<', '>']).any(is_secret_key);
                    self.scrub_urls(&comment);
                    continue;
                }
                Event::Start(element) => {
                    let name = String::from_utf8_lossy(element.local_name().into_inner());
                    // A Maven server is a login, which can also be in a header of any name.
                    let has_attribute = has_secret_attribute(&element);
                    if name == "server" || is_secret_key(&name) || has_attribute {
                        let span = reader.read_to_end(element.name()).ok()?;
                        let span =
                            usize::try_from(span.start).ok()?..usize::try_from(span.end).ok()?;
                        self.found_credentials |= has_attribute || has_literal(text.get(span)?);
                        continue;
                    }
                }
                Event::Text(content) => {
                    kept += &self.scrub_options(&String::from_utf8_lossy(&content));
                    continue;
                }
                Event::Empty(element) if has_secret_attribute(&element) => {
                    self.found_credentials = true;
                    continue;
                }
                _ => {}
            }
            kept += text.get(start..usize::try_from(reader.buffer_position()).ok()?)?;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::SettingsFormat::*;
    use super::*;

    #[test]
    fn credentials_go_and_mirrors_stay() {
        let cases = [
            (Ini, "registry=https://m.test/\n//m.test:8/a/:_authToken=HIDE\n", "=https://m.test/"),
            (Ini, "_auth = HIDE\nkey=\"HIDE\"\n@token:registry=https://m.test", "@token:registry"),
            (Ini, "//m.test/:username=HIDE\n//m.test/:_password=HIDE\nfund=false", "fund=false"),
            (Ini, "# //m.test/:_authToken=HIDE\nfund=false", "fund=false"),
            (Ini, "\"//m.test/:_authToken\" \"HIDE\"\nregistry \"https://m.test\"", "m.test\""),
            (Ini, "[global]\nindex-url:\n  https://a:HI@DE@m.test/a\n", "  https://m.test/a"),
            (Ini, "GOPROXY=https://a.test,https://a:HIDE@b.test,off", "a.test,https://b.test,off"),
            (
                Git,
                "[url \"https://a:HIDE@m.test/\"]\ninsteadOf = ssh://git@m.test/",
                "//git@m.test",
            ),
            (Git, "[http] extraHeader = Bearer \\\n HIDE\n[user]\nname = A", "[http]\n[user]\n"),
            (Git, "[credential]\n\thelper = !echo HIDE\n[core]\n\teol = lf", "\teol = lf"),
            (Properties, "repoPass=HIDE\ngpr.key : HIDE\nrepo=a", "repoPass=\ngpr.key=\nrepo=a"),
            (Script, "url 'https://m.test/key'\npassword = \"HIDE\"", "key'\npassword = \"\""),
            (Toml, "[registries.auth]\nindex = 'https://m.test'\ntoken = 'HIDE'", "m.test"),
            (Toml, "env.API_KEY = { value = 'HIDE' }\nenv.CC = 'cc' # HIDE", "CC = \"cc\""),
            (Toml, "[[index]]\nurl = 'https://a:HIDE@m.test'", "https://m.test"),
            (Toml, "token = 'HIDE", ""),
            (Yaml, "npmScopes: {a: {npmAuthIdent: HIDE, npmRegistryServer: m.test}}", "m.test"),
            (Yaml, "npmAuthToken: >\n  HIDE\nnpmAlwaysAuth: true", "npmAlwaysAuth: true"),
            (Xml, "<s><server><v>HIDE</v></server><url>a&amp;b</url></s>", "<s><url>a&amp;b</url>"),
            (Xml, "<s><!-- <password>HIDE</password> --><a/></s>", "<s><a/></s>"),
            (Xml, "<s><db.pwd>HIDE</db.pwd><u>http://a:HIDE&amp;@m.test</u></s>", "//m.test<"),
            (Credentials, "HIDE", ""),
            (Properties, "org.gradle.jvmargs=-Dhttps.proxyPassword=HIDE -Xmx1g", "= -Xmx1g"),
            (Properties, "# org.gradle.jvmargs=-Dhttps.proxyPassword=HIDE\na=b", "a=b"),
            (Script, "jvmArgs '-Da.token=HIDE', '-Xmx1g'", "=', '-Xmx1g'"),
            (Xml, "<argLine>-Da.password=HIDE -Xmx1g</argLine>", "= -Xmx1g<"),
            (Shell, "MAVEN_OPTS=\"-Xmx1g -Dhttps.proxyPassword=HIDE\"", "Password=\""),
            (Shell, "export REPO_TOKEN='HIDE'\nJAVA_HOME=/jdk", "TOKEN=\nJAVA_HOME=/jdk"),
            (Ini, "_authToken=${A}HIDE\n_auth=${A:-HIDE}\nfund=false", "fund=false"),
            (Ini, "registry=https://m.test/HIDE1a770b3d5e21/npm/", "m.test/token-withheld/npm/"),
            (Ini, "# registry=https://m.test/HIDE1a770b3d5e21/\nfund=false", "fund=false"),
            (Toml, "index = 'https://m.test/HIDE1a770b3d5e21'", "m.test/token-withheld"),
            (Xml, "<url>https://m.test/HIDE1a770b3d5e21</url>", "token-withheld</url>"),
            (Bundler, "---\nBUNDLE_GEMS__M__TEST: \"HIDE\"\nBUNDLE_JOBS: \"4\"", "JOBS: \"4\""),
            (
                Bundler,
                "BUNDLE_GEM__FURY__IO: HIDE\nBUNDLE_NEXUS: a:HIDE\nBUNDLE_GEM__CI: a",
                "CI: a",
            ),
            (Bundler, "BUNDLE_HTTPS://M__TEST/: a\n  HIDE\nBUNDLE_WITHOUT: a:b", "OUT: a:b"),
            (
                Xml,
                "<c><packageSourceCredentials><m><add key='a' value='HIDE'/></m></packageSourceCredentials><a/></c>",
                "<c><a/></c>",
            ),
            (
                Xml,
                "<c><add key='http_proxy.password' value='HIDE'/><add key='m'/></c>",
                "<c><add key='m'/>",
            ),
        ];
        for (format, text, kept) in cases {
            let scrubbed = scrub(format, text);
            assert!(scrubbed.had_credentials, "{text}");
            assert!(!scrubbed.text.contains("DE"), "{}", scrubbed.text);
            assert!(scrubbed.text.contains(kept), "{}", scrubbed.text);
        }
    }

    #[test]
    fn ordinary_settings_are_no_credentials() {
        let cases = [
            (Ini, "always-auth=true\ninit-author-name=A\nauth-type=web\n# token goes elsewhere"),
            (Git, "[user]\nemail = a@m.test\nsigningkey = 1\n[commit]\ngpgsign = true"),
            (
                Toml,
                "[registry]\nglobal-credential-providers = ['cargo:token']\n[alias]\nbypass = 'b'",
            ),
            (Yaml, ""),
            (Properties, "org.gradle.jvmargs=-Xmx1g -Djavax.net.ssl.trustStorePassword=changeit"),
            (Shell, "MAVEN_OPTS=\"$MAVEN_OPTS -Dfile.encoding=UTF-8\""),
            (Toml, "env.CFLAGS = '-DUSE_TOKEN=1'"),
            (Ini, "//m.test/:_authToken=${NPM_TOKEN}\n_auth=\"${A?}\"\n# _auth=${B}"),
            (Yaml, "npmAuthToken: ${NPM_TOKEN:-}"),
            (Toml, "token = '${A}'"),
            (Xml, "<s><server><id>m</id><password>${env.A}</password></server></s>"),
            (Bundler, "---\nBUNDLE_MIRROR__HTTPS://RUBYGEMS__ORG/: \"https://m.test\""),
            (Script, "credentials {\n  password = findProperty(name)\n}"),
            (Xml, "<?xml version=\"1.0\"?><s><!-- a mirror --><url>https://m.test/@a</url></s>"),
        ];
        for (format, text) in cases {
            assert!(!scrub(format, text).had_credentials, "{text}");
        }
    }

    #[test]
    fn no_text_causes_a_panic() {
        let pieces =
            ["é", "://", "@", ":", "=", "\\", "\n", "[", "]", "<", ">", "\"", "#", "Key", " "];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let text: String = (0..12).filter_map(|_| random.choice(pieces)).collect();
            for format in [Ini, Git, Bundler, Properties, Script, Shell, Toml, Yaml, Xml] {
                scrub(format, &text);
            }
        }
    }
}
