//! From masked rows to files in the spool, in the sink's format.

use std::sync::Arc;

use walmask_core::diagnostic::Result;
use walmask_core::event::moment::now_micros;
use walmask_core::event::{Change, Column, Op, Origin, Relation, TableName};

use super::archive::Archive;
use super::index::{Beginning, Notes, Start};
use super::layout::table_folder;
use super::lines::Lines;
use super::shape::Shapes;
use super::spool::Spool;
use super::tables::Tables;
use crate::format::flat::Rows;
use crate::format::message::Composer;
use crate::format::options::Format;
use crate::settings::FileSettings;
use crate::{BatchSlice, Command};

pub struct Writer {
    pub spool: Spool,
    pub composer: Composer,
    /// Takes the composer's place for CSV and Parquet.
    tables: Option<Tables>,
    shapes: Shapes,
    /// The sequence number of the last change. A copy's rows and Debezium's events have none.
    pub last_seq: Option<u64>,
    /// Since the last commit.
    pub notes: Notes,
    buffer: Vec<u8>,
}

impl Writer {
    pub fn new(
        settings: &FileSettings,
        database: &str,
        archive: &mut Archive,
        command: Command,
    ) -> Result<Self> {
        let last_shapes = archive
            .index()?
            .values()
            .filter_map(|entry| Some((table_folder(&entry.table), entry.last_shape()?.clone())));
        let is_numbered = command == Command::Run && matches!(settings.messages.format, Format::Json);
        Ok(Self {
            shapes: Shapes::new(settings.table_format.clone(), command, last_shapes),
            spool: archive.spool(settings)?,
            composer: Composer::new(database, &settings.messages),
            tables: Tables::new(settings, command)?,
            last_seq: is_numbered.then_some(archive.manifest.last_seq),
            notes: Notes::default(),
            buffer: Vec::new(),
        })
    }

    fn compose(&mut self, compose: impl FnOnce(&mut Composer, &mut Lines<'_>) -> Result<()>) -> Result<()> {
        let mut lines = Lines::new(&mut self.spool, &mut self.buffer, self.last_seq.as_mut());
        compose(&mut self.composer, &mut lines)?;
        lines.finish()
    }

    /// Has later changes sort after those of a writer whose count is lost. None writes a row a microsecond.
    pub fn skip_unknown_seqs(&mut self) {
        self.last_seq.iter_mut().for_each(|seq| *seq = (*seq).max(now_micros().unsigned_abs()));
    }

    pub fn start(&mut self, relation: &Arc<Relation>, of: Beginning) -> Result<()> {
        let (table, folder) = (relation.name.clone(), table_folder(&relation.name));
        self.release_held()?;
        end_file(&mut self.tables, &mut self.spool, &folder)?;
        let shape = self.shapes.observe(&folder, relation, &[], &[]).shape.clone();
        let files_before = self.spool.ended_files();
        self.notes.delivered.iter_mut().for_each(|all| all.extend([table.clone()]));
        let follows_end = of == Beginning::Whole && self.notes.ended.remove(&table);
        self.notes.starts.push(Start { of, table, shape, files_before, follows_end });
        Ok(())
    }

    /// Has a table's views follow a migration that no row has shown. Tells whether there was one.
    pub fn reshape(&mut self, relation: &Arc<Relation>) -> Result<bool> {
        let is_new = self.shapes.differs(&table_folder(&relation.name), relation);
        if is_new {
            let needs_file = self.needs_file_for(relation);
            self.start(relation, Beginning::Shape)?;
            if needs_file {
                self.write_empty(relation)?;
            }
        }
        Ok(is_new)
    }

    /// Whether its shape is new, and needs a file even without rows. Spark finds Parquet's columns only in a file.
    pub fn needs_file_for(&self, relation: &Arc<Relation>) -> bool {
        self.tables.as_ref().is_some_and(Tables::is_parquet)
            && self.shapes.differs(&table_folder(&relation.name), relation)
    }

    /// Writes the truncate that tells readers to discard a table's rows before a new snapshot.
    pub fn reset(&mut self, relation: &Arc<Relation>, origin: Origin) -> Result<()> {
        let truncate = [Change { op: Op::Truncate, origin, old: None, new: None }];
        self.write(relation, &[], &truncate, |composer, lines| composer.reset(relation, origin, lines))
    }

    pub fn end_rows(&mut self, table: &TableName) -> Result<()> {
        self.compose(|composer, lines| composer.end_rows(table, lines))
    }

    pub fn release_held(&mut self) -> Result<()> {
        self.compose(|composer, lines| composer.release_held(lines))
    }

    pub fn write_slice(&mut self, BatchSlice { batch, changes }: BatchSlice<'_>) -> Result<()> {
        // Each truncate comes first in its part, so that its file and its number are known before it is written.
        changes.chunk_by(|_, next| next.op != Op::Truncate).try_for_each(|changes| {
            self.write(&batch.relation, &batch.columns, changes, |composer, lines| {
                let table = composer.table(batch, lines)?;
                changes.iter().try_for_each(|change| composer.compose(table, batch, change, lines))
            })
        })
    }

    /// Shows a table's columns, in the formats that can without a row. The table must have no file begun.
    pub fn write_empty(&mut self, relation: &Arc<Relation>) -> Result<()> {
        self.write(relation, &vec![Column::default(); relation.fields.len()], &[], |_, _| Ok(()))
    }

    /// `compose` writes the changes as lines.
    fn write(
        &mut self,
        relation: &Arc<Relation>,
        columns: &[Column],
        changes: &[Change],
        compose: impl FnOnce(&mut Composer, &mut Lines<'_>) -> Result<()>,
    ) -> Result<()> {
        let folder = table_folder(&relation.name);
        let observed = self.shapes.observe(&folder, relation, columns, changes);
        if observed.is_new {
            end_file(&mut self.tables, &mut self.spool, &folder)?;
        }
        let label = self.spool.label(&folder, observed.shape);
        label.has_rows = !changes.is_empty();
        if changes.first().is_some_and(|change| change.op == Op::Truncate) {
            label.truncated_at = self.last_seq.map(|seq| seq + 1);
        }
        let Some(tables) = &mut self.tables else { return self.compose(compose) };
        let rows = match &mut self.last_seq {
            Some(last_seq) => Rows::of_changes(relation, columns, changes, last_seq),
            // A copy's slice is a whole batch.
            None => Rows { relation: relation.clone(), columns: columns.into(), count: changes.len() },
        };
        tables.write(folder, rows, &observed, &mut self.spool)
    }

    pub fn end_files(&mut self) -> Result<()> {
        self.tables.iter_mut().try_for_each(|tables| tables.end_files(&mut self.spool))?;
        self.spool.end_all();
        Ok(())
    }
}

fn end_file(tables: &mut Option<Tables>, spool: &mut Spool, folder: &str) -> Result<()> {
    tables.iter_mut().try_for_each(|tables| tables.end_file(folder, spool))?;
    spool.end(folder);
    Ok(())
}
