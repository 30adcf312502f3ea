//! The files about tables that the stream has only some changes of.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use walmask_core::event::{Lsn, Oid};
use walmask_core::stored::Stored;
use walmask_postgres::source::{CatalogSnapshot, SourceSettings, insert_publication};

use super::files::StateFile;

/// From where the stream names the publication of inserts.
///
/// Naming it for a change that is older than it is an error. It also changes how a transaction's changes are numbered,
/// so every stream of a slot must switch at the same place.
#[derive(Clone, Serialize, Deserialize)]
pub struct InsertStream {
    pub epoch: String,
    pub publication: Oid,
    pub from: Lsn,
}

impl InsertStream {
    /// Its place, unless the slot or the publication has been replaced.
    pub fn start(&self, epoch: &str, catalog: &CatalogSnapshot) -> Option<Lsn> {
        let publication = catalog.own_insert_publication()?;
        (self.epoch == epoch && self.publication == publication.oid).then_some(self.from)
    }

    /// The publications of a stream that starts at `from`.
    pub fn publications(source: &SourceSettings, start: Option<Lsn>, from: Lsn) -> Vec<String> {
        let second = start.filter(|&start| start <= from).map(|_| insert_publication::name(&source.slot));
        [source.publication.clone()].into_iter().chain(second).collect()
    }
}

impl Stored for InsertStream {
    const FORMAT_VERSION: u32 = 1;
}

impl StateFile for InsertStream {
    const NAME: &'static str = "inserts.json";
}

/// For each refreshed table, how it looked before its last backfill read it.
#[derive(Default, Serialize, Deserialize)]
pub struct Witnesses {
    pub epoch: String,
    pub tables: BTreeMap<Oid, Witness>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Witness {
    /// The number of the snapshot that the table's admission called for.
    pub admitted_as: u64,
    /// When the statistics began, if there are any.
    pub era: Option<String>,
    /// How many unstreamed changes each leaf has had.
    pub counts: BTreeMap<Oid, i64>,
    /// A keyed fingerprint of the rows that the statistics say nothing of.
    pub checksum: Option<String>,
}

impl Witness {
    /// Why the table may have changed since `earlier`. The review sees to a partition that is gone.
    pub fn change_since(&self, earlier: &Self) -> Option<&'static str> {
        if self.era != earlier.era {
            Some("the server's statistics were reset, so a change may have gone unseen")
        } else if self.counts.iter().any(|(leaf, count)| count != earlier.counts.get(leaf).unwrap_or(&0)) {
            Some("it has had changes that Postgres does not stream")
        } else {
            (self.checksum != earlier.checksum).then_some("the checksum of its rows has changed")
        }
    }
}

impl Stored for Witnesses {
    const FORMAT_VERSION: u32 = 1;
}

impl StateFile for Witnesses {
    const NAME: &'static str = "witnesses.json";
    const IS_PER_AUDIENCE: bool = true;
}
