//! The settings that cannot be reloaded, and so need a restart.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use walmask_core::checksum::sha256;
use walmask_core::diagnostic::{Code, Diagnostic, Place};

use super::document::{Node, Value};
use super::expand::expand;

/// Whatever is not named here is fixed, so a new setting is never half reloaded by oversight.
const RELOADABLE: [&str; 11] = [
    "copy",
    "include",
    "rules",
    "references",
    "masks",
    "plugins",
    "masking.unlisted",
    "masking.on_error",
    "source.tables",
    "source.except",
    "source.rescan_seconds",
];

/// Each setting's line and a checksum of its value, by a name such as `sinks[1].path`.
#[derive(Clone, Default)]
pub struct FixedSettings(BTreeMap<String, (Place, String)>);

impl FixedSettings {
    pub(super) fn of(root: &Node, folder: &Path) -> Self {
        let mut settings = Self::default();
        settings.add(String::new(), root, folder);
        settings
    }

    fn add(&mut self, name: String, node: &Node, folder: &Path) {
        let value = match &node.value {
            _ if RELOADABLE.contains(&&*name) => return,
            Value::Table(entries) if !entries.is_empty() => {
                let dot = if name.is_empty() { "" } else { "." };
                return (entries.iter()).for_each(|(key, item)| {
                    self.add(format!("{name}{dot}{}", key.to_lowercase()), item, folder)
                });
            }
            Value::List(items) => {
                return (1..)
                    .zip(items)
                    .for_each(|(number, item)| self.add(format!("{name}[{number}]"), item, folder));
            }
            Value::Table(_) => String::new(),
            Value::Text(text) => expand(text, folder).unwrap_or_default(),
            Value::Integer(number) => number.to_string(),
            Value::Float(number) => number.to_string(),
            Value::Boolean(flag) => flag.to_string(),
        };
        self.0.insert(name, (node.place.clone(), sha256(zeroize::Zeroizing::new(value).as_bytes())));
    }

    /// Equal for two configs whose `[[sinks]]` are.
    pub fn of_sinks(&self) -> String {
        let sinks = self.0.iter().filter(|(name, _)| name.starts_with("sinks"));
        sinks.map(|(name, (_, checksum))| format!("{name} {checksum} ")).collect()
    }

    /// An error for each setting that was changed, added or removed since `earlier`.
    pub fn changes_since(&self, earlier: &Self) -> Vec<Diagnostic> {
        let names: BTreeSet<_> = self.0.keys().chain(earlier.0.keys()).collect();
        let changed = names.into_iter().filter_map(|name| {
            let (now, before) = (self.0.get(name), earlier.0.get(name));
            let what = match (now, before) {
                (Some((_, now)), Some((_, before))) if now == before => return None,
                (Some(_), Some(_)) => "changed",
                (Some(_), None) => "added",
                (None, _) => "removed",
            };
            let message = format!("`{name}` was {what}, and cannot be reloaded");
            let problem =
                Diagnostic::error(Code::RestartNeeded, message, "restart walmask, or undo that change");
            Some(problem.at(now.map_or(&Place::default(), |(place, _)| place)))
        });
        changed.collect()
    }
}
