//! The page's files, which are part of the binary. It shares the console's styles and widgets.

use crate::console;

macro_rules! files {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("assets/", $name)))),*] };
}

const PAGE: &str = include_str!("assets/index.html");
const FILES: &[(&str, &str)] = files![
    "editor.css",
    "main.js",
    "store.js",
    "code.js",
    "highlight.js",
    "files.js",
    "results.js",
    "rows.js",
    "versions.js"
];

/// Each file's path, media type and text.
pub fn all() -> impl Iterator<Item = (String, &'static str, &'static str)> {
    let under = |folder: &'static str| {
        move |&(name, text): &(&str, &'static str)| {
            (format!("/{folder}/{name}"), console::media_type(name), text)
        }
    };
    let shared = console::FILES.iter().filter(|(name, _)| *name != "index.html").map(under("assets"));
    let page = ("/".to_owned(), console::media_type("index.html"), PAGE);
    shared.chain(FILES.iter().map(under("editor"))).chain([page])
}
