//! The changes to narrowed tables since a snapshot, with all the values that decide on their rows.
//!
//! An update lacks each unchanged TOAST value. That is taken from the row's last change that had it, or else from the
//! snapshot.

use std::collections::HashMap;
use std::rc::Rc;

use walmask_core::diagnostic::Result;
use walmask_core::event::{Batch, Cell, Change, Image, Oid, Op};
use walmask_postgres::source::BATCH_BYTES;
use walmask_postgres::source::snapshot::Snapshot;

use super::digest_map::{Digest, Value};
use super::{DigestMap, Scope, ScopedTable, Sealed, SealedParts, Ties};

/// In place of a [`Sealed`], which is longer than that.
const UNWANTED: Value = [0, 0];
const WANTED: Value = [0, 1];

pub struct ChangeLog {
    pub scope: Rc<Scope>,
    sealed: SealedParts,
    tables: HashMap<Oid, LoggedTable>,
    /// The latest value of each cell that some update lacks.
    cells: DigestMap,
}

#[derive(Default)]
struct LoggedTable {
    parts: Vec<Sealed>,
    lacks_values: bool,
}

impl ChangeLog {
    pub fn new(scope: &Rc<Scope>) -> Self {
        let sealed = SealedParts::new(&scope.keyring);
        Self { scope: scope.clone(), sealed, tables: HashMap::new(), cells: DigestMap::default() }
    }

    pub fn add(&mut self, batch: &Batch) -> Result<()> {
        let Some(table) = self.scope.table(batch.relation.oid) else { return Ok(()) };
        let logged = self.tables.entry(table.table.oid).or_default();
        logged.parts.push(self.sealed.add(batch.pack(&batch.changes))?);
        let mut ties = Ties::of(&self.scope, table, batch);
        for field in table.deciding_fields().into_iter().filter(|&it| batch.columns[it].has_absent()) {
            let is_absent = |image: Image| batch.columns[field].get(image as usize).is_absent();
            for change in batch.changes.iter().filter(|change| change.new.is_some_and(is_absent)) {
                logged.lacks_values = true;
                if let Some(row) = updated_row(&mut ties, change) {
                    self.cells.update(&cell(row, field), |_| WANTED)?;
                }
            }
        }
        Ok(())
    }

    /// Shows `visit` each table's changes in order.
    pub async fn replay(
        mut self,
        snapshot: &Snapshot,
        mut visit: impl FnMut(&ScopedTable, &Batch) -> Result<()>,
    ) -> Result<()> {
        let scope = self.scope.clone();
        for table in scope.tables() {
            let Some(LoggedTable { parts, lacks_values }) = self.tables.remove(&table.table.oid) else {
                continue;
            };
            if lacks_values {
                self.read_values(table, snapshot).await?;
            }
            for part in parts {
                let batch = self.sealed.open(part, |it| Batch::unpack(table.masker.input.clone(), it))?;
                match lacks_values {
                    true => self.complete(table, &batch, |batch| visit(table, batch))?,
                    false => visit(table, &batch)?,
                }
            }
        }
        Ok(())
    }

    /// A row outside the subset may enter it by another column, so the source can leave none out.
    async fn read_values(&mut self, table: &ScopedTable, snapshot: &Snapshot) -> Result<()> {
        let (scope, fields, relation) =
            (self.scope.clone(), table.deciding_fields(), table.deciding_relation());
        let mut reader = snapshot.read(&table.table, &relation, table.row_filter.as_deref(), None).await?;
        while let Some(batch) = reader.next_batch().await? {
            let batch = table.widen(batch);
            let mut ties = Ties::of(&scope, table, &batch);
            for image in batch.changes.iter().filter_map(|change| change.new) {
                let Some(row) = ties.identity(image) else { continue };
                for &field in &fields {
                    self.remember(cell(row, field), batch.columns[field].get(image as usize))?;
                }
            }
        }
        Ok(())
    }

    /// Gives it in parts, since the values that it gains are large.
    fn complete(
        &mut self,
        table: &ScopedTable,
        batch: &Batch,
        mut visit: impl FnMut(&Batch) -> Result<()>,
    ) -> Result<()> {
        let (scope, fields) = (self.scope.clone(), table.deciding_fields());
        let (mut ties, mut done) = (Ties::of(&scope, table, batch), batch.with_changes(Vec::new()));
        for change in &batch.changes {
            let (before, after) =
                (updated_row(&mut ties, change), change.new.and_then(|it| ties.identity(it)));
            let mut own = batch.with_changes(vec![*change]);
            let Change { old, new, .. } = own.changes[0];
            for (&field, image) in fields.iter().filter_map(|field| Some((field, new? as usize))) {
                let (column, after) = (&mut own.columns[field], after.map(|row| cell(row, field)));
                if !column.get(image).is_absent() {
                    after.map_or(Ok(()), |after| self.remember(after, column.get(image)))?;
                    continue;
                }
                let found = before.map_or(Ok(UNWANTED), |row| self.cells.get(&cell(row, field)))?;
                after.map_or(Ok(UNWANTED), |after| self.cells.update(&after, |_| found.max(WANTED)))?;
                if found == UNWANTED || found == WANTED {
                    // A publication's row filter hid its earlier versions. It is taken to be out, lest its key leave.
                    own.changes[0] = Change { op: Op::Delete, old: old.or(new), new: None, ..*change };
                    continue;
                }
                let text = self.sealed.open(found.into(), |it| String::from_utf8(it.to_vec()).ok())?;
                let cells =
                    (0..column.len()).map(|it| if it == image { Cell::Text(&text) } else { column.get(it) });
                *column = cells.collect();
            }
            done.append(&own);
            if done.bytes() >= BATCH_BYTES {
                visit(&std::mem::replace(&mut done, batch.with_changes(Vec::new())))?;
            }
        }
        visit(&done)
    }

    fn remember(&mut self, cell: Digest, value: Cell<'_>) -> Result<()> {
        if let Some(text) = value.text()
            && self.cells.get(&cell)? != UNWANTED
        {
            let sealed = self.sealed.add(text.into())?;
            self.cells.update(&cell, |_| sealed.into())?;
        }
        Ok(())
    }
}

/// Its identity before the change.
fn updated_row(ties: &mut Ties<'_>, change: &Change) -> Option<Digest> {
    ties.identity(change.old.or(change.new).filter(|_| change.op == Op::Update)?)
}

fn cell(row: Digest, field: usize) -> Digest {
    (u128::from_be_bytes(row) ^ field as u128).to_be_bytes()
}
