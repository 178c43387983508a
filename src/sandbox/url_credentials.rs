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
        let segments = Vec::from_iter(url[start..].split('/'));
        let kept = (0..segments.len())
            .map(|at| if is_token(&segments, at) { TOKEN_PLACEHOLDER } else { segments[at] });
        [&url[..start], &Vec::from_iter(kept).join("/"), &word[url.len()..]].concat()
    };
    text.split_inclusive(ends_url).map(clean).collect()
}

/// Whether `segments[at]` is a token. The first segment is the host.
fn is_token(segments: &[&str], at: usize) -> bool {
    // Azure names projects and feeds by GUID. Other registries use a GUID as the token.
    let is_azure_name =
        || segments.contains(&"_packaging") && segments[at - 1] != "auth" && is_guid(segments[at]);
    at > 0 && looks_random(segments[at]) && !is_azure_name()
}

/// A feed's name may be followed by a view, as in `@Release`.
fn is_guid(segment: &str) -> bool {
    let name = segment.split(['@', '%']).next().unwrap_or(segment);
    name.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && name.chars().all(|it| it == '-' || it.is_ascii_hexdigit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guid_is_a_token_unless_it_names_an_azure_feed() {
        for (url, expected) in [
            ("https://pkgs.dev.azure.com/org/GUID/_packaging/GUID/pypi/simple/", false),
            ("https://org.pkgs.visualstudio.com/_packaging/GUID@Release/npm/registry/", false),
            ("https://m.test/_packaging/auth/GUID/", true),
            ("https://m.test/F/feed/auth/GUID/python", true),
            ("https://m.test/GUID/simple", true),
        ] {
            let url = url.replace("GUID", "0b5d3c1e-7a42-4f9c-8e21-4f9c1a770b3d");
            assert_eq!(has_token_in_url(&url), expected, "{url}");
        }
    }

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
