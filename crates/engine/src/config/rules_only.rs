//! A config for the commands that only hold its rules against a schema. They run where the pipeline's secrets are not.

use std::cell::RefCell;
use std::collections::HashSet;
use std::path::Path;

use walmask_core::diagnostic::{Failure, Place};
use walmask_postgres::Endpoint;

use super::document::{Node, Value};
use super::section::Reader;
use super::{COPY, Config, FixedSettings, HTTP, MaskingKey, SINKS, STATE, excerpt};

/// Whether a command reads the state directory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StateUse {
    Read,
    Ignore,
}

impl Config {
    /// Reads `bytes` as the content of `path`. The masking key is a throwaway one, and a sink that cannot be read
    /// may be missing.
    ///
    /// # Errors
    /// With every problem outside the sections that only a pipeline needs.
    pub fn for_rules(path: &Path, bytes: &[u8], state: StateUse) -> Result<Self, Failure> {
        let problems = RefCell::new(Vec::new());
        let reader = Reader { folder: path.parent().unwrap_or(Path::new("")), problems: &problems };
        let (document, excerpt) = excerpt::parse(path, bytes)?;
        let mut unneeded = vec![SINKS.name, HTTP.name, COPY.name];
        unneeded.extend((state == StateUse::Ignore).then_some(STATE.name));
        let ignored = places_under(&document, &unneeded);
        let fixed = FixedSettings::of(&document, reader.folder);
        let mut config = Self::read(path, fixed, reader.setting("", document).section(), excerpt, reader);

        let mut problems = problems.into_inner();
        problems.retain(|problem| problem.place.as_ref().is_none_or(|place| !ignored.contains(place)));
        problems.sort_by_key(|problem| problem.place.as_ref().map(|place| (place.file.clone(), place.line)));
        Failure::check(problems)?;
        // It may be a scratch database, for which the command has no password.
        config.source.endpoint = config.source.endpoint.map(Endpoint::preferring_given_password);
        Ok(Self { masking_key: MaskingKey::throwaway()?, sink_keys: Vec::new(), ..config })
    }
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
