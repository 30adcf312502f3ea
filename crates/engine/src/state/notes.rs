//! What a run leaves for `status` and for people.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use walmask_core::diagnostic::Diagnostic;
use walmask_core::event::{Audience, Position};
use walmask_core::policy::AcceptedSchema;
use walmask_core::stored::Stored;

use super::files::StateFile;
use crate::observe::activity::Activity;

impl Stored for Activity {
    const FORMAT_VERSION: u32 = 1;
}

impl StateFile for Activity {
    const NAME: &'static str = "activity.json";
}

/// Why the pipeline stopped or is waiting. There is no such file while it works.
#[derive(Serialize, Deserialize)]
pub struct Blocked {
    pub problems: Vec<Diagnostic>,
}

impl Stored for Blocked {
    const FORMAT_VERSION: u32 = 1;
}

impl StateFile for Blocked {
    const NAME: &'static str = "blocked.json";
}

/// Why the running process kept its old rules at the last SIGHUP.
#[derive(Serialize, Deserialize)]
pub struct RefusedReload {
    pub problems: Vec<Diagnostic>,
}

impl Stored for RefusedReload {
    const FORMAT_VERSION: u32 = 1;
}

impl StateFile for RefusedReload {
    const NAME: &'static str = "reload.json";
}

/// What the last run delivered.
#[derive(Default, Serialize, Deserialize)]
pub struct Receipt {
    pub sinks: BTreeMap<String, SinkReceipt>,
    /// Where all sinks have the same rules and key.
    pub fingerprints: Fingerprints,
    /// By sink, where they do not.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub sink_fingerprints: BTreeMap<String, Fingerprints>,
}

/// For each table, the fingerprint of each masked column.
type Fingerprints = BTreeMap<String, BTreeMap<String, String>>;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SinkReceipt {
    pub position: Position,
    /// The events committed for each table.
    pub rows: BTreeMap<String, u64>,
}

impl Receipt {
    pub(crate) fn note_fingerprints(&mut self, audience: &Audience, accepted_schema: &AcceptedSchema) {
        let tables = accepted_schema.tables.iter().filter(|record| record.is_active()).map(|record| {
            let masked = record.live_columns().filter_map(|it| it.name.clone().zip(it.fingerprint.clone()));
            (record.name.to_string(), masked.collect())
        });
        let fingerprints: Fingerprints = tables.collect();
        self.sink_fingerprints
            .extend(audience.names().iter().map(|sink| (sink.clone(), fingerprints.clone())));
        self.fingerprints = if audience.is_everyone() { fingerprints } else { Fingerprints::new() };
    }
}

impl SinkReceipt {
    pub(crate) fn add(&mut self, later: Self) {
        self.position = later.position;
        for (table, rows) in later.rows {
            *self.rows.entry(table).or_default() += rows;
        }
    }
}

impl Stored for Receipt {
    const FORMAT_VERSION: u32 = 1;
}

impl StateFile for Receipt {
    const NAME: &'static str = "receipt.json";
}
