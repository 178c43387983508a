//! The dashboard's files, which are part of the binary.

use axum::extract::Path;
use axum::http::header;
use axum::response::{IntoResponse, Response};

macro_rules! embed {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("dashboard/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = embed!["index.html"];

pub async fn page() -> Response {
    file(Path("index.html".into())).await
}

pub async fn file(Path(name): Path<String>) -> Response {
    let kind = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    match FILES.iter().find(|(known, _)| *known == name) {
        Some((_, contents)) => ([(header::CONTENT_TYPE, kind)], *contents).into_response(),
        None => super::rest::no_route().await.into_response(),
    }
}
