//! The files that record the slot's position and what was accepted.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use walmask_core::event::{Lsn, Oid};
use walmask_core::policy::AcceptedSchema;
use walmask_core::stored::Stored;
use walmask_mask::StoreVersion;

/// A file that the state directory has one of.
pub trait StateFile: Stored {
    const NAME: &'static str;
    /// Whether it has one for each [history](super::History) instead.
    const IS_PER_AUDIENCE: bool = false;
}

/// Which slot the state belongs to, and how far it has been read. It is saved before each confirmation.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SlotCheckpoint {
    /// New with each slot. Sinks store it, so that they never mistake one slot's positions for another's.
    pub epoch: String,
    pub system_id: String,
    pub timeline: u32,
    /// When the server was started, if it is a standby, whose timeline can change while it is being read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub standby_start: Option<String>,
    pub database: String,
    pub slot: String,
    pub publication: Oid,
    /// `None` while the slot is being created.
    pub confirmed: Option<Lsn>,
    #[serde(rename = "landmark", default, skip_serializing_if = "Option::is_none")]
    pub last_commit: Option<LastCommit>,
    /// `None` until a `guarantee` is first used.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mappings: Option<StoreVersion>,
}

/// What the slot gave from `lsn` up to the confirmed place. A server that was restored gives something else there.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct LastCommit {
    pub lsn: Lsn,
    /// The id and the commit time of its one transaction, which committed at `lsn`.
    pub transaction: Option<(u32, i64)>,
}

impl Stored for SlotCheckpoint {
    const FORMAT_VERSION: u32 = 1;
}

impl StateFile for SlotCheckpoint {
    const NAME: &'static str = "position.json";
}

impl StateFile for AcceptedSchema {
    const NAME: &'static str = "tables.json";
    const IS_PER_AUDIENCE: bool = true;
}

/// What `copy` has accepted. It is kept apart, since `run` delivers other rows, perhaps under other rules.
#[derive(Serialize, Deserialize)]
pub struct CopyAcceptedSchema {
    /// The server and the database that its OIDs are from.
    pub origin: String,
    #[serde(rename = "history")]
    pub accepted_schema: AcceptedSchema,
}

impl Stored for CopyAcceptedSchema {
    const FORMAT_VERSION: u32 = AcceptedSchema::FORMAT_VERSION;

    fn migrate(version: u32, content: &mut Value) {
        content
            .get_mut("history")
            .into_iter()
            .for_each(|accepted_schema| AcceptedSchema::migrate(version, accepted_schema));
    }
}

impl StateFile for CopyAcceptedSchema {
    const NAME: &'static str = "copied.json";
    const IS_PER_AUDIENCE: bool = true;
}
