//! Rules that come from a browser. Nothing in them can reach a variable, a file or a plugin's path.

use std::cell::RefCell;
use std::path::Path;

use walmask_core::diagnostic::{Code, Diagnostic, Failure};
use walmask_core::policy::Unlisted;

use super::RuleConfig;
use super::document::{self, Node, Value};
use super::excerpt::is_rules_key;
use super::expand::{escape, has_reference};
use super::section::Reader;

impl RuleConfig {
    /// Reads texts, each with its file's name. The rules are whole only if no problem is an error.
    ///
    /// # Errors
    /// If a text is not TOML.
    pub fn draft<'t>(
        texts: impl IntoIterator<Item = (&'t str, &'t str)>,
        unlisted: Unlisted,
    ) -> Result<(Self, Vec<Diagnostic>), Failure> {
        let problems = RefCell::new(Vec::new());
        let reader = Reader { folder: Path::new(""), problems: &problems };
        let mut files = Vec::new();
        for (file, text) in texts {
            let mut root = document::parse(file, text)?;
            keep_only_rules(&mut root, reader);
            escape_references(&mut root, reader);
            files.push(reader.setting("", root).section());
        }
        let config = Self::read_files(None, &mut files, unlisted);
        drop(files);
        Ok((config, problems.into_inner()))
    }
}

fn keep_only_rules(root: &mut Node, reader: Reader<'_>) {
    let Value::Table(entries) = &mut root.value else { return };
    for (key, node) in entries.extract_if(.., |(key, _)| !is_rules_key(key)) {
        let message = format!("the playground takes only [[rules]], [[references]] and [masks], not `{key}`");
        let remedy = "remove it here; all else is as in the running config, and so are the plugins";
        reader.report(Diagnostic::error(Code::UnknownKey, message, remedy).at(&node.place));
    }
}

fn escape_references(node: &mut Node, reader: Reader<'_>) {
    match &mut node.value {
        Value::Text(text) => {
            if has_reference(text) {
                let message = if text.contains("${file:") {
                    "the playground reads no file, so this string is taken as it is written, and a mask that \
                     needs the file's data is refused here"
                } else {
                    "the playground expands no `${…}`, so this string is taken as it is written"
                };
                let remedy = "type a value to try, or run `walmask check` on the changed file";
                reader.report(Diagnostic::warning(Code::MissingVariable, message, remedy).at(&node.place));
            }
            **text = escape(text);
        }
        Value::List(items) => items.iter_mut().for_each(|item| escape_references(item, reader)),
        Value::Table(entries) => entries.iter_mut().for_each(|(_, item)| escape_references(item, reader)),
        Value::Integer(_) | Value::Float(_) | Value::Boolean(_) => {}
    }
}
