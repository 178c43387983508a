//! Serves the dashboard's files, which are embedded in the binary. The router calls these handlers
//! for `/` and `/assets/`.

use axum::extract::Path;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use include_dir::{Dir, include_dir};

use super::rest::no_route;

/// Cargo rebuilds this when a file in it changes. It does not notice a new file by itself, but the
/// edit that imports or links the new file causes the rebuild.
static DASHBOARD: Dir = include_dir!("$CARGO_MANIFEST_DIR/src/server/dashboard");

pub async fn index() -> Response {
    file(Path("index.html".into())).await
}

pub async fn file(Path(name): Path<String>) -> Response {
    match find(&name) {
        Some((content_type, contents)) => {
            ([(header::CONTENT_TYPE, content_type)], contents).into_response()
        }
        None => no_route().await.into_response(),
    }
}

/// Returns the content type and the contents of the file `name`. Files that a browser has no use
/// for, such as `api.d.ts`, are not served.
fn find(name: &str) -> Option<(&'static str, &'static [u8])> {
    let content_type = match name.rsplit('.').next()? {
        "html" => "text/html; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "svg" => "image/svg+xml",
        "js" => "text/javascript; charset=utf-8",
        _ => return None,
    };
    Some((content_type, DASHBOARD.get_file(name)?.contents()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_file_that_the_page_links_is_served() {
        let (_, page) = find("index.html").unwrap();
        let links: Vec<_> = str::from_utf8(page).unwrap().split("\"/assets/").skip(1).collect();
        assert!(!links.is_empty());
        for link in links {
            let (name, _) = link.split_once('"').unwrap();
            assert!(find(name).is_some(), "{name}");
        }
    }

    #[test]
    fn folders_types_and_other_paths_are_not_served() {
        for name in ["", "common", "api.d.ts", "missing.js", "../dashboard/main.js", "/main.js"] {
            assert!(find(name).is_none(), "{name}");
        }
    }
}
