//! Takes the credentials out of a settings file, and keeps the rest, such as mirrors. Pure.
//!
//! A credential is known by the name of its key, or as the user and password of a URL.

use quick_xml::Reader;
use quick_xml::events::Event;
use yaml_rust2::{Yaml, YamlEmitter, YamlLoader};

use crate::event::text::without_logins;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    /// Lines of `key = value`, `key: value` or `key "value"`.
    Ini,
    Git,
    /// A build fails on a property that is missing, so a credential's value is emptied instead.
    Properties,
    /// Groovy or Kotlin.
    Script,
    Toml,
    Yaml,
    Xml,
    /// A file that holds nothing else.
    Credentials,
}

#[derive(Debug, Default, PartialEq)]
pub struct Scrubbed {
    pub text: String,
    pub had_credentials: bool,
}

/// Comments go too, because old tokens are often kept in them. So does all of a file that cannot
/// be parsed.
pub fn scrub(format: Format, text: &str) -> Scrubbed {
    let mut scrubber = Scrubber::default();
    let kept = match format {
        Format::Ini | Format::Git | Format::Properties => Some(scrubber.lines(format, text)),
        Format::Script => Some(scrubber.script(text)),
        Format::Toml => scrubber.toml(text),
        Format::Yaml => scrubber.yaml(text),
        Format::Xml => scrubber.xml(text),
        Format::Credentials => None,
    };
    let is_in_comment = text.lines().filter_map(comment).any(|comment| {
        let (key, value) = split_setting(comment);
        let is_setting = comment[key.len()..].trim_start().starts_with(['=', ':', '"']);
        (is_setting && is_secret(key) && !value.is_empty()) || without_logins(comment) != comment
    });
    let had_credentials = scrubber.has_removed || is_in_comment || kept.is_none();
    Scrubbed { text: kept.unwrap_or_default(), had_credentials }
}

/// Whether a setting or a variable of this name holds a credential.
pub fn is_secret(key: &str) -> bool {
    const PARTS: &[&str] = &["token", "password", "passwd", "passphrase", "secret", "apikey"];
    const LAST_WORDS: &[&str] = &[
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
    PARTS.iter().any(|part| lower.contains(part)) || LAST_WORDS.iter().any(ends_in_word)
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

fn comment(line: &str) -> Option<&str> {
    let line = line.trim();
    line.starts_with(['#', ';']).then(|| line.trim_start_matches(['#', ';']).trim_start())
}

#[derive(Default)]
struct Scrubber {
    has_removed: bool,
}

impl Scrubber {
    fn keeps(&mut self, key: &str) -> bool {
        let is_secret = is_secret(key);
        self.has_removed |= is_secret;
        !is_secret
    }

    fn value(&mut self, text: &str) -> String {
        let kept = without_logins(text);
        self.has_removed |= kept != text;
        kept
    }

    fn lines(&mut self, format: Format, text: &str) -> String {
        let mut kept = String::new();
        let mut lines = text.lines().filter(|line| comment(line).is_none()).peekable();
        while let Some(line) = lines.next() {
            let mut line = line.to_owned();
            while let Some(next) = lines.next_if(|_| line.ends_with('\\')) {
                line = line + "\n" + next;
            }
            let (header, setting) = split_header(&line);
            let (key, _) = split_setting(setting);
            let is_git_key = |name: &str| format == Format::Git && key.eq_ignore_ascii_case(name);
            // A helper can be a script with the password in it.
            self.has_removed |= is_git_key("helper");
            // The keys to sign with are closed, so every commit that a test makes would fail.
            if self.keeps(key) && !is_git_key("helper") && !is_git_key("gpgsign") {
                kept += &(self.value(&line) + "\n");
            } else if format == Format::Properties {
                kept += &format!("{key}=\n");
            } else if !header.is_empty() {
                kept += &(self.value(header) + "\n");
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
            let is_kept = code == line || words.all(|word| self.keeps(word));
            (if is_kept { self.value(line) } else { code }) + "\n"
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
        table.retain(|key, value| is_named_by_user(value) || self.keeps(key));
        table.iter_mut().for_each(|(_, value)| self.toml_value(value));
    }

    fn toml_value(&mut self, value: &mut toml::Value) {
        match value {
            toml::Value::String(text) => *text = self.value(text),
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
            Yaml::String(text) => Yaml::String(self.value(&text)),
            Yaml::Array(items) => {
                Yaml::Array(items.into_iter().map(|item| self.yaml_value(item)).collect())
            }
            Yaml::Hash(entries) => {
                let kept = entries.into_iter().filter_map(|(key, value)| {
                    (value.is_hash() || self.keeps(key.as_str().unwrap_or_default()))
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
                Event::Eof => return Some(self.value(&kept)),
                Event::Comment(comment) => {
                    let comment = String::from_utf8_lossy(&comment);
                    self.has_removed |= comment.split(['<', '>']).any(is_secret);
                    self.value(&comment);
                    continue;
                }
                Event::Start(element) => {
                    let name = String::from_utf8_lossy(element.local_name().into_inner());
                    // A Maven server is a login, which can also be in a header of any name.
                    self.has_removed |= name == "server";
                    if name == "server" || !self.keeps(&name) {
                        reader.read_to_end(element.name()).ok()?;
                        continue;
                    }
                }
                _ => {}
            }
            kept += text.get(start..usize::try_from(reader.buffer_position()).ok()?)?;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Format::*;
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
            for format in [Ini, Git, Properties, Script, Toml, Yaml, Xml] {
                scrub(format, &text);
            }
        }
    }
}
