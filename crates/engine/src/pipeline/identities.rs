//! What a run keeps about the tables that have no replica identity, or may lose it.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use walmask_core::event::{Lsn, Oid};

use super::identity_watch::IdentityWatch;
use super::refresh::Witnessed;

#[derive(Default)]
pub struct Identities {
    pub watch: IdentityWatch,
    /// The publication of inserts, once the transactions that were open at its creation have ended.
    pub awaited_publication: Cell<Option<Oid>>,
    /// From where this attempt's streams name that publication, if it is in use.
    pub inserts_from: Cell<Option<Lsn>>,
    pub witnessed: Witnessed,
    /// The tables in which `--until-caught-up` has looked for the unstreamed changes from before its goal.
    pub compared: RefCell<BTreeSet<Oid>>,
}
