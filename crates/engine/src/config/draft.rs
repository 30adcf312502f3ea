//! Rules that come from a browser. Nothing in them can reach a variable, a plugin's path, or a file other than one
//! that the running rules give to the same mask.

use std::cell::RefCell;
use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use walmask_core::diagnostic::{Code, Diagnostic, Failure, Place};
use walmask_core::policy::{MaskSpec, OptionData};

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
        running: &Self,
    ) -> Result<(Self, Vec<Diagnostic>), Failure> {
        let problems = RefCell::new(Vec::new());
        let reader = Reader { folder: Path::new(""), problems: &problems };
        let (mut files, mut references) = (Vec::new(), Vec::new());
        for (file, text) in texts {
            let mut root = document::parse(file, text)?;
            keep_only_rules(&mut root, reader);
            escape_references(&mut root, &mut references);
            files.push(reader.setting("", root).section());
        }
        let mut config = Self::read_files(None, &mut files, running.rules.unlisted);
        drop(files);
        let adopted = config.adopt_option_files(running);
        for (_, place) in references.iter().filter(|(written, _)| !adopted.contains(written)) {
            let message = "the playground expands no `${…}`, so this string is taken as it is written";
            let remedy = "type a value to try, or run `walmask check` on the changed file";
            reader.report(Diagnostic::warning(Code::MissingVariable, message, remedy).at(place));
        }
        Ok((config, problems.into_inner()))
    }

    /// Gives masks the option files that `running` has read for them. Returns the references that all options got.
    fn adopt_option_files(&mut self, running: &Self) -> HashSet<String> {
        // They have just been read, so nothing shares them yet.
        let rules = self.rules.rules.iter_mut().filter_map(Arc::get_mut);
        let entries = rules.flat_map(|rule| &mut rule.masks).filter_map(Arc::get_mut);
        let (mut adopted, mut left) = (HashSet::new(), HashSet::new());
        for mask in entries.map(|entry| &mut entry.mask).chain(self.masks.values_mut()) {
            for (name, value) in mask.options.clone() {
                let serde_json::Value::String(written) = value else { continue };
                let Some((text, data)) = running.option_file(mask, &name, &written) else {
                    left.insert(written);
                    continue;
                };
                mask.options.insert(name.clone(), text);
                mask.option_files.insert(name, data);
                adopted.insert(written);
            }
        }
        &adopted - &left
    }

    /// Only for the same option of the same mask, since another, such as `constant`, would show the whole file.
    fn option_file(
        &self,
        wanting: &MaskSpec,
        option: &str,
        written: &str,
    ) -> Option<(serde_json::Value, OptionData)> {
        // Each file's paths are relative to its own folder, so the mask's file is asked first.
        let mut excerpts: Vec<_> = self.excerpts.iter().collect();
        excerpts.sort_by_key(|excerpt| *excerpt.file != *wanting.place.file);
        let (_, text) = excerpts.into_iter().flat_map(|it| &it.expansions).find(|(it, _)| it == written)?;
        let entries = self.rules.rules.iter().flat_map(|rule| &rule.masks).map(|entry| &entry.mask);
        let mut alike = (entries.chain(self.masks.values()))
            .filter(|mask| (&mask.plugin, &mask.name) == (&wanting.plugin, &wanting.name));
        alike.find_map(|mask| {
            let own = mask.options.get(option).filter(|own| own.as_str() == Some(text))?;
            Some((own.clone(), mask.option_files.get(option)?.clone()))
        })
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

/// Notes each string that has one in `found`.
fn escape_references(node: &mut Node, found: &mut Vec<(String, Place)>) {
    match &mut node.value {
        Value::Text(text) => {
            if has_reference(text) {
                found.push((text.to_string(), node.place.clone()));
            }
            **text = escape(text);
        }
        Value::List(items) => items.iter_mut().for_each(|item| escape_references(item, found)),
        Value::Table(entries) => entries.iter_mut().for_each(|(_, item)| escape_references(item, found)),
        Value::Integer(_) | Value::Float(_) | Value::Boolean(_) => {}
    }
}
