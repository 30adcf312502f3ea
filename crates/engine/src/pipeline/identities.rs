//! What a run keeps about the tables that have no replica identity, or may lose it.

use std::cell::Cell;

use walmask_core::event::{Lsn, Oid};

use super::identity_watch::IdentityWatch;

#[derive(Default)]
pub struct Identities {
    pub watch: IdentityWatch,
    /// The publication of inserts, once the transactions that were open at its creation have ended.
    pub awaited_publication: Cell<Option<Oid>>,
    /// From where this attempt's streams name that publication, if it is in use.
    pub inserts_from: Cell<Option<Lsn>>,
}
