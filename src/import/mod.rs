//! From a Debezium connector's settings to a config.

mod columns;
mod connector;
mod delivery;
mod draft;
mod examples;
mod java_regex;
mod routing;
mod tables;
mod transforms;

use std::path::Path;

use connector::Connector;
use draft::Draft;
use routing::Routing;
use walmask_core::diagnostic::{Diagnostic, Failure};

/// Gives the config's text, and a warning for each setting that it lacks.
///
/// # Errors
/// If one of those settings hides data, or may.
pub fn debezium(path: &Path) -> Result<(String, Vec<Diagnostic>), Failure> {
    let mut connector = Connector::load(path)?;
    let mut draft = Draft::default();
    let prefix = connector.prefix()?;
    delivery::carry_source(&mut connector, &mut draft);
    let captured = tables::carry(&mut connector, &mut draft);
    columns::carry(&mut connector, &mut draft);
    delivery::carry_sink(&mut connector, &mut draft, &prefix);
    let delimiter = connector.take("topic.delimiter").unwrap_or_else(|| ".".to_owned());
    let mut routing = Routing::new(captured, &prefix, &delimiter);
    transforms::carry(&mut connector, &mut draft, &mut routing);
    routing.carry(&mut connector, &mut draft);
    let warnings = Failure::check(connector.finish())?;
    Ok((draft.render(&warnings), warnings))
}
