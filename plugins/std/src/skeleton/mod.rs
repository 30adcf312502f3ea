//! `skeleton`: keeps what a program parses a value by, and replaces what the value says.

mod json;
mod markup;
mod plain;

use std::collections::BTreeSet;

pub use json::is_field_name;
use walmask_sdk::{Error, Key, Kind, Mask, Result, Setup};

use crate::columns::{cut, unpadded};

/// How many documents may be encoded one in another. A deeper one is taken for plain text.
const DEEPEST_ENCODING: usize = 4;

/// The options. Each holds paths such as `$.a.b`, which pass through arrays and through documents in strings.
struct Paths {
    keep: BTreeSet<String>,
    keep_numbers: BTreeSet<String>,
    hide_keys: BTreeSet<String>,
}

struct Rewriter<'a> {
    paths: &'a Paths,
    key: &'a Key,
}

pub fn bind(setup: &mut Setup) -> Result<Mask> {
    let paths = Paths {
        keep: paths(setup, "keep")?,
        keep_numbers: paths(setup, "keep_numbers")?,
        hide_keys: paths(setup, "hide_keys")?,
    };
    let (input, column) = (setup.value()?, setup.output()?);
    let (kind, length, padded) = (column.kind(), column.length, input.is_padded());
    if kind != Kind::Text && (input != column || kind != Kind::Json && column.name != "xml") {
        return Err(Error::new(format!("it takes text, JSON and XML, not {column}")));
    }
    let mask = Mask::per_batch(1, move |rows, inputs, key, outputs| {
        let rewriter = Rewriter { paths: &paths, key };
        (0..rows).try_for_each(|row| {
            let value = unpadded(inputs[0].get(row).unwrap_or_default(), padded);
            outputs[0].push_with(|out| {
                let start = out.len();
                match kind {
                    Kind::Text => rewriter.text(value, "$", 0, out),
                    Kind::Json if json::is_valid(value) => rewriter.json(value, "$", 0, out),
                    Kind::Json => out.push_str("{}"),
                    _ => rewriter.markup(value, out),
                }
                cut(out, start, length);
                Ok(())
            })
        })
    });
    Ok(if kind == Kind::Text { mask.longest(length) } else { mask.keeps_type() })
}

fn paths(setup: &mut Setup, option: &'static str) -> Result<BTreeSet<String>> {
    let paths: BTreeSet<String> = setup.option(option)?.unwrap_or_default();
    let is_path = |path: &String| {
        let at_any_depth = path.strip_prefix("$..").filter(|_| option == "keep");
        let steps = || path.strip_prefix("$.").is_some_and(|steps| steps.split('.').all(json::is_field_name));
        path == "$" || at_any_depth.map_or_else(steps, json::is_field_name)
    };
    match paths.iter().find(|path| !is_path(path)) {
        Some(path) => Err(Error::new(format!(
            "option `{option}` takes paths such as `$.address.country`, with no step for an array, and not `{path}`"
        ))),
        None => Ok(paths),
    }
}

impl Rewriter<'_> {
    /// `path` leads to the text, which is inside `encodings` documents.
    fn text(&self, text: &str, path: &str, encodings: usize, out: &mut String) {
        let trimmed = text.trim_ascii();
        if trimmed.starts_with(['{', '[', '"']) && encodings < DEEPEST_ENCODING && json::is_valid(text) {
            self.json(text, path, encodings, out);
        } else if let Some(yaml) = text.strip_prefix("---").filter(|it| it.starts_with([' ', '\n'])) {
            let is_list = ["- ", "["].iter().any(|start| yaml.trim_ascii_start().starts_with(start));
            out.push_str(if is_list { "--- []\n" } else { "--- {}\n" });
        } else if trimmed.contains("</") || trimmed.starts_with('<') && trimmed.ends_with('>') {
            self.markup(text, out);
        } else {
            self.plain(text, out);
        }
    }
}
