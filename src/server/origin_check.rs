//! Checks the `Host` and `Origin` headers, against cross-site requests and DNS rebinding. `auth` calls
//! it for every request.

use std::net::IpAddr;

use axum::http::uri::Authority;

/// Returns why the request is rejected, if its `Host` or `Origin` header is not ours. Another site's
/// page can reach loopback, either under its own origin or by pointing its own name at it.
pub fn rejection_reason(
    host: &str,
    origin: Option<&str>,
    is_remote: bool,
    public_urls: &[String],
) -> Option<&'static str> {
    let is_own = |authority: Authority| {
        let ip = authority.host().trim_matches(['[', ']']).parse::<IpAddr>();
        authority.host().eq_ignore_ascii_case("localhost")
            || ip.is_ok_and(|ip| ip.is_loopback() || is_remote)
    };
    let is_public = public_urls
        .iter()
        .any(|url| url.split_once("://").is_some_and(|(_, name)| name.eq_ignore_ascii_case(host)));
    if !is_public && (host.contains('@') || !host.parse().is_ok_and(is_own)) {
        return Some(
            "the `Host` header names another server\n\
             hint: behind a proxy, start the daemon with --public-url",
        );
    }
    let is_known = |origin: &str| {
        origin.strip_prefix("http://") == Some(host) || public_urls.iter().any(|url| url == origin)
    };
    origin.filter(|origin| !is_known(origin)).map(|_| {
        "the `Origin` header names another site\n\
         hint: behind a proxy, start the daemon with --public-url"
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_names_and_origins_pass() {
        let public = ["https://agents.example".to_owned()];
        let passes =
            |host, origin, is_remote| rejection_reason(host, origin, is_remote, &public).is_none();
        for host in ["127.0.0.1:80", "localhost:9", "LOCALHOST", "[::1]:80", "agents.example"] {
            assert!(
                passes(host, None, false) && passes(host, Some("https://agents.example"), false),
                "{host}"
            );
        }
        for host in [
            "",
            "other.example",
            "localhost.other.example",
            "127.0.0.1.other.example:80",
            "a@localhost",
            "192.0.2.1",
        ] {
            assert!(!passes(host, None, false), "{host}");
        }
        assert!(
            passes("192.0.2.1:80", Some("http://192.0.2.1:80"), true)
                && !passes("other.example", None, true)
        );
        for origin in [
            "null",
            "",
            "http://localhost:81",
            "http://localhost:80.other.example",
            "https://other.example",
        ] {
            assert!(!passes("localhost:80", Some(origin), false), "{origin}");
        }
    }
}
