//! Requests for new snapshots. Each is a file of its own, so `resync` needs no lock and a running pipeline sees it.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use walmask_core::diagnostic::Result;
use walmask_core::event::TableName;
use walmask_core::event::moment::now_micros;
use walmask_core::stored::Stored;
use walmask_io::durable;

use super::{AuditTrail, Event, StateDir, failed, is_resync_request, load, remove};

#[derive(Clone, Serialize, Deserialize)]
pub struct Resync {
    /// `None` is all of them.
    pub tables: Option<Vec<TableName>>,
    /// `None` is all of them.
    pub sink: Option<String>,
    /// Whether the mapping store is given up too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub new_mappings: bool,
    #[serde(skip)]
    path: PathBuf,
}

impl Stored for Resync {
    const FORMAT_VERSION: u32 = 1;
}

impl Resync {
    pub fn request(state: &StateDir, tables: Option<Vec<TableName>>, sink: Option<String>) -> Result<()> {
        Self { tables, sink, new_mappings: false, path: PathBuf::new() }.save(state)
    }

    /// Every table for every sink, since no old result may stay beside the new ones.
    pub fn request_new_mappings(state: &StateDir) -> Result<()> {
        Self { tables: None, sink: None, new_mappings: true, path: PathBuf::new() }.save(state)
    }

    fn save(&self, state: &StateDir) -> Result<()> {
        let path = state.0.join(format!("resync-{}-{}.json", now_micros(), std::process::id()));
        durable::create_private_folder(&state.0)
            .and_then(|()| durable::save(&path, self))
            .map_err(|error| failed("write", &path, &error))
    }

    pub fn pending(state: &StateDir) -> Result<Vec<Self>> {
        let read =
            |path: PathBuf| Some(load::<Self>(&path).transpose()?.map(|request| Self { path, ..request }));
        state.files(is_resync_request)?.into_iter().filter_map(read).collect()
    }

    /// For whichever sink.
    pub fn names(&self, table: &TableName) -> bool {
        self.tables.as_ref().is_none_or(|tables| tables.contains(table))
    }

    pub fn covers(&self, table: &TableName, sink: &str) -> bool {
        self.names(table) && self.sink.as_ref().is_none_or(|only| only == sink)
    }

    /// Call once the accepted schema that asks for the snapshots is saved.
    pub(crate) fn done(&self) -> Result<()> {
        let tables = self.tables.as_ref().map(|tables| tables.iter().map(TableName::to_string).collect());
        let state = StateDir::new(self.path.parent().unwrap_or(&self.path));
        AuditTrail::of(&state).note(Event::Resync {
            tables,
            sink: self.sink.clone(),
            new_mappings: self.new_mappings,
        });
        remove(&self.path)
    }
}
