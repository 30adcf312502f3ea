//! A config for the commands that only hold its rules against a schema. They run where the pipeline's secrets are not.

use std::cell::RefCell;
use std::collections::HashSet;
use std::path::Path;

use walmask_core::diagnostic::{Failure, Place};
use walmask_postgres::Endpoint;

use super::document::{Node, Value};
use super::expand::expand;
use super::section::Reader;
use super::{COPY, Config, FixedSettings, HTTP, MaskingKey, SINKS, STATE, excerpt};

/// Whether a command reads the state directory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StateUse {
    Read,
    Ignore,
}

impl Config {
    /// Reads `bytes` as the content of `path`. All sinks have one throwaway key, and only their names can be
    /// relied on.
    ///
    /// # Errors
    /// With every problem outside the sections that only a pipeline needs.
    pub fn for_rules(path: &Path, bytes: &[u8], state: StateUse) -> Result<Self, Failure> {
        let problems = RefCell::new(Vec::new());
        let reader = Reader { folder: path.parent().unwrap_or(Path::new("")), problems: &problems };
        let (mut document, excerpt) = excerpt::parse(path, bytes)?;
        stand_in_for_paths(&mut document, reader.folder);
        let mut unneeded = vec![SINKS.name, HTTP.name, COPY.name];
        unneeded.extend((state == StateUse::Ignore).then_some(STATE.name));
        let ignored = places_under(&document, &unneeded);
        let fixed = FixedSettings::of(&document, reader.folder);
        let mut config = Self::read(path, fixed, reader.setting("", document).section(), excerpt, reader);

        let mut problems = problems.into_inner();
        problems.retain(|problem| problem.place.as_ref().is_none_or(|place| !ignored.contains(place)));
        if problems.is_empty() {
            problems = config.sink_name_problems(&config.rule_config);
        }
        problems.sort_by_key(|problem| problem.place.as_ref().map(|place| (place.file.clone(), place.line)));
        Failure::check(problems)?;
        // It may be a scratch database, for which the command has no password.
        config.source.endpoint = config.source.endpoint.map(Endpoint::preferring_given_password);
        Ok(Self { masking_key: MaskingKey::throwaway()?, sink_keys: Vec::new(), ..config })
    }
}

/// A sink whose `path` has a variable that is not set would be missing, and its rules would go unchecked.
fn stand_in_for_paths(root: &mut Node, folder: &Path) {
    let Some(sinks) = entry(root, SINKS.name) else { return };
    let sinks = match sinks {
        Node { value: Value::List(items), .. } => items.iter_mut().collect(),
        lone => vec![lone],
    };
    for (number, sink) in sinks.into_iter().enumerate() {
        if let Some(Node { value: Value::Text(path), .. }) = entry(sink, "path")
            && expand(path, folder).is_err()
        {
            **path = format!("unknown-{number}");
        }
    }
}

fn entry<'a>(table: &'a mut Node, key: &str) -> Option<&'a mut Node> {
    let Value::Table(entries) = &mut table.value else { return None };
    entries.iter_mut().find(|(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, node)| node)
}

/// The lines of these top-level keys and of all beneath them.
fn places_under(root: &Node, keys: &[&str]) -> HashSet<Place> {
    let Value::Table(entries) = &root.value else { return HashSet::new() };
    let wanted = entries.iter().filter(|(key, _)| keys.iter().any(|it| it.eq_ignore_ascii_case(key)));
    let (mut nodes, mut places): (Vec<_>, HashSet<_>) =
        (wanted.map(|(_, node)| node).collect(), HashSet::new());
    while let Some(node) = nodes.pop() {
        places.insert(node.place.clone());
        nodes.extend(node.children());
    }
    places
}
