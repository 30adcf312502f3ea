//! What a batch's raw rows say about their place in a subset.

use std::sync::Arc;

use walmask_core::event::{Batch, Cell, Image, Oid};
use walmask_core::policy::PlannedCondition;
use walmask_core::policy::subset::{Found, KeyFields, Narrowing};
use walmask_mask::Masker;

use super::entries::{Cells, Digest, Generation, RowId, Secrets};
use super::tables::Tables;

/// A masker, and the columns that the sink needs of a deleted row.
#[derive(Clone)]
pub struct Shape {
    pub masker: Arc<Masker>,
    pub inputs_of_deletes: Vec<usize>,
}

pub struct Rows {
    pub table: Oid,
    pub generation: Generation,
    pub shape: Shape,
    pub batch: Batch,
    pub key: KeyFields,
    pub narrowing: Narrowing,
    pub links: Vec<BoundLink>,
    /// For each `where`, what it says of each image.
    filters: Vec<Vec<Option<bool>>>,
}

pub struct BoundLink {
    pub parent: Oid,
    /// Whether the parent is in the table's own cycle.
    pub is_cyclic: bool,
    /// The parent's generation, and which of its keys is meant.
    key: (Generation, usize),
    /// What its `when` says of each image.
    applies: Option<Vec<Option<bool>>>,
}

/// Whether a row meets its own table's `where`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Meets {
    No,
    /// It depends on an unchanged TOAST value, and on a value that may have changed.
    Unsent,
    AsBefore,
    Yes,
}

impl Rows {
    /// Gives `None` if the table is not current, or the batch lacks a column that narrows it.
    pub fn new(tables: &Tables, shape: Shape, batch: Batch) -> Option<Self> {
        let (oid, plan, subset) = (batch.relation.oid, &shape.masker.plan, &tables.subset);
        let (table, generation) = (subset.table(oid)?, tables.current(oid)?.generation);
        let (narrowing, key) = (Narrowing::bind(table, plan).ok()?, batch.relation.key());
        let is_whole = |filter: &PlannedCondition| filter.reads.iter().all(Option::is_some);
        if key.is_empty() || !plan.is_narrowed || !plan.filters.iter().all(is_whole) {
            return None;
        }
        let links = table.links.iter().zip(&narrowing.links).map(|(link, (_, when))| {
            Some(BoundLink {
                parent: link.parent,
                is_cyclic: subset.table(link.parent)?.cycle == table.cycle,
                key: (tables.current(link.parent)?.generation, subset.key_of(link)?),
                applies: when.as_ref().map(|when| when.decide(&batch.columns)),
            })
        });
        let links = links.collect::<Option<_>>()?;
        let filters = plan.filters.iter().map(|filter| filter.decide(&batch.columns)).collect();
        Some(Self {
            table: oid,
            generation,
            shape,
            batch,
            key: KeyFields::exact(key),
            narrowing,
            links,
            filters,
        })
    }

    #[inline]
    pub fn meets(&self, image: Image) -> Meets {
        let each = self.shape.masker.plan.filters.iter().zip(&self.filters).map(|(filter, verdicts)| {
            let absences = || filter.absences(&self.batch.columns, image as usize);
            match verdicts[image as usize] {
                Some(true) => Meets::Yes,
                None if absences().any(|it| it) && absences().all(|it| it) => Meets::AsBefore,
                None if absences().any(|it| it) => Meets::Unsent,
                _ => Meets::No,
            }
        });
        each.min().unwrap_or(Meets::Yes)
    }

    pub fn is_whole(&self, image: Image) -> bool {
        self.batch.columns.iter().all(|column| !column.get(image as usize).is_absent())
    }

    pub fn cells(&self, image: Image, fields: impl Iterator<Item = usize>) -> Cells {
        let cells = fields.filter_map(|field| {
            let cell =
                Some(self.batch.columns[field].get(image as usize)).filter(|cell| !cell.is_absent())?;
            Some((self.batch.relation.fields[field].source.number?, Cell::text(cell).map(str::to_owned)))
        });
        cells.collect()
    }
}

/// Computes digests, over one buffer.
pub struct Digester {
    pub secrets: Secrets,
    buffer: Vec<u8>,
}

impl Digester {
    pub fn new(secrets: Secrets) -> Self {
        Self { secrets, buffer: Vec::new() }
    }

    #[inline]
    fn digest(
        &mut self,
        domain: [u32; 2],
        fields: &KeyFields,
        batch: &Batch,
        image: Image,
    ) -> Result<Digest, Found> {
        self.buffer.clear();
        domain.iter().for_each(|part| self.buffer.extend_from_slice(&part.to_be_bytes()));
        match fields.write(batch, image, &mut self.buffer) {
            Found::Key => Ok(self.secrets.digest(&self.buffer)),
            other => Err(other),
        }
    }

    /// It is the same in each generation.
    #[inline]
    pub fn id(&mut self, rows: &Rows, image: Image) -> Option<RowId> {
        let digest = self.digest([0, rows.table], &rows.key, &rows.batch, image).ok()?;
        Some(RowId { generation: rows.generation, digest })
    }

    /// The key that a row refers to through a link. An unknown `when` counts as true.
    #[inline]
    pub fn parent(&mut self, rows: &Rows, link: usize, image: Image) -> Result<Digest, Found> {
        let (BoundLink { key: (generation, key), applies, .. }, (fields, when)) =
            (&rows.links[link], &rows.narrowing.links[link]);
        let is_unsent =
            || when.iter().flat_map(|it| it.absences(&rows.batch.columns, image as usize)).any(|it| it);
        match applies.as_ref().map(|applies| applies[image as usize]) {
            Some(Some(false)) => Err(Found::Null),
            Some(None) if is_unsent() => Err(Found::Absent),
            _ => self.digest([*generation, *key as u32], fields, &rows.batch, image),
        }
    }

    /// The keys by which other rows may refer to it, each with its place. Gives `None` if one was not sent.
    pub fn keys(&mut self, rows: &Rows, image: Image) -> Option<Vec<(usize, Digest)>> {
        let keys = rows.narrowing.keys.iter().enumerate().filter_map(|(place, fields)| {
            match self.digest([rows.generation, place as u32], fields, &rows.batch, image) {
                Ok(digest) => Some(Some((place, digest))),
                Err(Found::Absent) => Some(None),
                Err(_) => None,
            }
        });
        keys.collect()
    }
}
