//! The dashboard's files, which are part of the binary.

use axum::extract::Path;
use axum::http::header;
use axum::response::{IntoResponse, Response};

macro_rules! embed {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("dashboard/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = embed![
    "agents.js",
    "attention.js",
    "base.css",
    "connection.js",
    "controls.css",
    "diff.js",
    "dom.js",
    "format.js",
    "graph-camera.js",
    "graph-layout.js",
    "graph-paint.js",
    "graph.js",
    "icons.js",
    "index.html",
    "keyboard.js",
    "live.js",
    "logo.svg",
    "main.js",
    "markdown.js",
    "overlays.css",
    "overlays.js",
    "pages.css",
    "patch.js",
    "preferences.js",
    "results.js",
    "router.js",
    "run-header.js",
    "run-state.js",
    "run.css",
    "run.js",
    "runs.js",
    "shell.css",
    "shell.js",
    "sidebar.js",
    "sign-in.js",
    "start.js",
    "task-list.js",
    "task-record.js",
    "task.css",
    "task.js",
    "team-talk.js",
    "team-work.js",
    "team.js",
    "theme.js",
    "timeline.js",
    "transcript.js",
    "watched.js",
    "widgets.css",
    "widgets.js",
];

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
