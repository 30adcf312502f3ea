//! The pages' files, which are part of the binary.

macro_rules! files {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!(concat!("assets/", $name)))),*] };
}

/// Each name with its text.
pub const FILES: &[(&str, &str)] = files![
    "index.html",
    "icon.svg",
    "theme.css",
    "controls.css",
    "pages.css",
    "playground.css",
    "main.js",
    "api.js",
    "dom.js",
    "format.js",
    "widgets.js",
    "recipients.js",
    "sign-in.js",
    "overview.js",
    "activity.js",
    "chart.js",
    "columns.js",
    "plugins.js",
    "playground.js",
    "draft.js",
    "history.js",
    "edit-queue.js",
    "column-rules.js",
    "mask-trial.js",
    "signatures.js",
    "rule-table.js",
    "toml-editor.js",
    "verdict.js",
    "sample.js",
    "diff.js",
];

pub fn path(name: &str) -> String {
    if name == "index.html" { "/".to_owned() } else { format!("/assets/{name}") }
}

pub fn media_type(name: &str) -> &'static str {
    match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    }
}
