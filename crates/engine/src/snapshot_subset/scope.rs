//! The narrowed tables that decide on the rows of some wanted ones.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::{Batch, Cell, Column, Oid, Relation, Table};
use walmask_core::policy::subset::{KeyFields, Link, NarrowedTable, Narrowing, Subset};
use walmask_mask::{Keyring, Masker};
use walmask_postgres::source::CatalogSnapshot;
use walmask_sdk::Key;

use crate::preflight::Review;

/// A table, and the place of one of its keys.
pub type KeyId = (Oid, usize);

pub struct Scope {
    subset: Arc<Subset>,
    /// In the subset's order.
    pub(super) tables: Vec<ScopedTable>,
    places: HashMap<Oid, usize>,
    /// It is thrown away, so nothing can be learnt from what stays on a disk.
    pub keyring: Keyring,
    pub digests: Key,
}

pub struct ScopedTable {
    pub table: Table,
    pub masker: Arc<Masker>,
    /// That of someone else's publication.
    pub(super) row_filter: Option<String>,
    pub(super) cycle: usize,
    pub(super) narrowing: Narrowing,
    pub(super) links: Vec<ScopedLink>,
    /// The places of the keys that tables of the scope refer to.
    pub(super) referred_keys: BTreeSet<usize>,
    /// What tells its rows apart, if anything does.
    pub(super) identity: KeyFields,
}

pub(super) struct ScopedLink {
    pub link: Link,
    pub key: KeyId,
    pub is_in_cycle: bool,
    /// Whether every row refers to a parent.
    pub is_mandatory: bool,
}

impl Scope {
    /// Has those of the `wanted` tables that are narrowed, and all that they refer to.
    ///
    /// # Errors
    /// If the review found a table among them that cannot be read.
    pub fn new(
        catalog: &CatalogSnapshot,
        review: &Review,
        wanted: impl IntoIterator<Item = Oid>,
    ) -> Result<Self> {
        let subset = &review.subset;
        let needed = subset.with_ancestors(wanted);
        let maskers: HashMap<_, _> =
            review.tables.iter().filter_map(|it| Some((it.oid, it.masker.as_ref()?))).collect();
        // Its rows would be read as if no subset narrowed it.
        let unplaced = needed.iter().filter(|&&oid| subset.table(oid).is_none());
        if let Some(masker) = unplaced.filter_map(|oid| maskers.get(oid)).find(|it| it.plan.is_narrowed) {
            return Err(undecidable(&masker.plan.table));
        }
        let tables = subset.tables.iter().filter(|it| needed.contains(&it.oid)).map(|narrowed| {
            let masker = maskers.get(&narrowed.oid);
            let table = masker.and_then(|masker| ScopedTable::new(catalog, subset, narrowed, masker));
            table.ok_or_else(|| undecidable(&narrowed.name))
        });
        let mut tables = tables.collect::<Result<Vec<_>>>()?;
        let places: HashMap<_, _> = tables.iter().map(|it| it.table.oid).zip(0..).collect();
        let referred: Vec<_> = tables.iter().flat_map(|it| &it.links).map(|link| link.key).collect();
        for (table, key) in referred {
            tables[places[&table]].referred_keys.insert(key);
        }
        let keyring = Keyring::throwaway()?;
        Ok(Self { subset: subset.clone(), tables, places, digests: keyring.labelled("subset"), keyring })
    }

    pub fn tables(&self) -> &[ScopedTable] {
        &self.tables
    }

    /// Gives `None` for a table that is not narrowed.
    pub fn table(&self, oid: Oid) -> Option<&ScopedTable> {
        self.places.get(&oid).map(|&place| &self.tables[place])
    }

    /// These tables and the scope's, each once, for a snapshot to lock.
    pub fn tables_with<'a>(&'a self, others: impl Iterator<Item = &'a Table>) -> Vec<&'a Table> {
        others
            .filter(|it| self.table(it.oid).is_none())
            .chain(self.tables.iter().map(|it| &it.table))
            .collect()
    }

    /// A table and all that decide on its rows.
    pub fn with_ancestors(&self, table: Oid) -> BTreeSet<Oid> {
        self.subset.with_ancestors([table])
    }
}

/// The names of the narrowed tables that these are or refer to. A problem in one of them may change their rows.
pub fn deciding_tables(review: &Review, tables: impl IntoIterator<Item = Oid>) -> BTreeSet<String> {
    let deciding = review.subset.with_ancestors(tables).into_iter();
    deciding.filter_map(|oid| Some(review.subset.table(oid)?.name.to_string())).collect()
}

fn undecidable(table: &impl std::fmt::Display) -> Diagnostic {
    let message = format!("{table} is not delivered, so it is not known which rows are in its subset");
    Diagnostic::error(Code::SubsetBroken, message, "solve the problems that `walmask check` reports")
        .in_table(table)
}

impl ScopedTable {
    fn new(
        catalog: &CatalogSnapshot,
        subset: &Subset,
        narrowed: &NarrowedTable,
        masker: &Arc<Masker>,
    ) -> Option<Self> {
        let table = catalog.table(narrowed.oid)?;
        let links = narrowed.links.iter().map(|link| {
            let parent = subset.table(link.parent)?;
            let is_not_null = |name| table.column(name).is_some_and(|column| column.not_null);
            Some(ScopedLink {
                link: link.clone(),
                key: (parent.oid, parent.keys.iter().position(|key| *key == link.parent_columns)?),
                is_in_cycle: parent.cycle == narrowed.cycle,
                is_mandatory: link.when.is_none() && link.columns.iter().all(|it| is_not_null(&it.name)),
            })
        });
        Some(Self {
            table: table.clone(),
            masker: masker.clone(),
            row_filter: catalog.row_filter(table.oid).map(str::to_owned),
            cycle: narrowed.cycle,
            narrowing: Narrowing::bind(narrowed, &masker.plan).ok()?,
            links: links.collect::<Option<_>>()?,
            referred_keys: BTreeSet::new(),
            identity: KeyFields::exact(table.key().iter().filter_map(|name| masker.plan.position(name))),
        })
    }

    /// The fields that [`Ties`](super::Ties) reads.
    pub(super) fn deciding_fields(&self) -> BTreeSet<usize> {
        let Narrowing { links, keys } = &self.narrowing;
        let conditions = self.masker.plan.filters.iter().chain(links.iter().flat_map(|(_, when)| when));
        let keys = links.iter().map(|(columns, _)| columns).chain(keys).chain([&self.identity]);
        let read = conditions.flat_map(|it| it.reads.iter().flatten().copied());
        read.chain(keys.flat_map(KeyFields::fields)).collect()
    }

    pub(super) fn deciding_relation(&self) -> Arc<Relation> {
        let input = &self.masker.input;
        let fields = self.deciding_fields().into_iter().map(|field| input.fields[field].clone()).collect();
        Arc::new(Relation { oid: input.oid, name: input.name.clone(), fields })
    }

    /// Gives a batch of [`Self::deciding_relation`] the shape of the masker's input, with the other fields absent.
    pub(super) fn widen(&self, Batch { relation, changes, columns }: Batch) -> Batch {
        let absent: Column = changes.iter().map(|_| Cell::Absent).collect();
        let mut read = relation.fields.iter().zip(columns).peekable();
        let columns = self.masker.input.fields.iter().map(|field| {
            read.next_if(|(own, _)| own.name == field.name)
                .map_or_else(|| absent.clone(), |(_, column)| column)
        });
        Batch { relation: self.masker.input.clone(), columns: columns.collect(), changes }
    }
}
