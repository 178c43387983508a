//! Removes the credentials from the URLs in a variable or a settings file, for `inherited_variables` and `home`.

use crate::secrets::looks_random;
use crate::text::strip_url_credentials;

/// Replaces a token in a URL. If the whole URL were removed, a tool would fall back to the public registry.
const TOKEN_PLACEHOLDER: &str = "token-withheld";

/// Returns `text` with the login and any token in the path removed from each URL.
pub fn without_url_credentials(text: &str) -> String {
    without_path_tokens(&strip_url_credentials(text))
}

/// Whether a URL in `text` has a token in its path, which is how some registries take theirs.
pub fn has_token_in_url(text: &str) -> bool {
    without_path_tokens(text) != text
}

fn without_path_tokens(text: &str) -> String {
    let ends_url = |it: char| it.is_whitespace() || "\"'<>,|".contains(it);
    let clean = |word: &str| {
        // npm's keys are URLs with no scheme.
        let start =
            if word.starts_with("//") { Some(2) } else { word.find("://").map(|at| at + 3) };
        let Some(start) = start.filter(|&start| !word[..start].ends_with("file://")) else {
            return word.to_owned();
        };
        let url = word.trim_end_matches(ends_url);
        let segments = url[start..].split('/').enumerate();
        let segments = segments
            .map(|(at, it)| if at > 0 && looks_random(it) { TOKEN_PLACEHOLDER } else { it });
        [&url[..start], &Vec::from_iter(segments).join("/"), &word[url.len()..]].concat()
    };
    text.split_inclusive(ends_url).map(clean).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_goes_from_a_path_and_all_else_stays() {
        for (text, expected) in [
            ("https://a:b@m.test/t/TOKEN/simple", "https://m.test/t/token-withheld/simple"),
            ("<u>https://m.test/TOKEN</u>", "<u>https://m.test/token-withheld</u>"),
            (
                "https://a.test,https://b.test/TOKEN,off",
                "https://a.test,https://b.test/token-withheld,off",
            ),
            ("//m.test/TOKEN/:always-auth=true", "//m.test/token-withheld/:always-auth=true"),
            ("https://TOKEN.m.test/a /opt/TOKEN", "https://TOKEN.m.test/a /opt/TOKEN"),
            ("file:///opt/TOKEN/wheels", "file:///opt/TOKEN/wheels"),
        ] {
            let [text, expected] =
                [text, expected].map(|it| it.replace("TOKEN", "4f9c1a770b3d5e21"));
            assert_eq!(without_url_credentials(&text), expected);
        }
    }
}
