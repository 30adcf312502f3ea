//! The changes that the frozen sink has and the source's snapshot lacks, masked and kept until their table's turn.

use std::collections::HashMap;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::ControlFlow;
use std::rc::Rc;

use tempfile::SpooledTempFile;
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::{Lsn, Oid, Origin};
use walmask_mask::Masker;
use walmask_postgres::source::connection::Connection;
use walmask_postgres::source::pgoutput::{RelationMessage, Tuple, Value};
use walmask_postgres::source::slot::gap;
use walmask_postgres::source::transactions::StreamEvent;
use walmask_postgres::source::{BATCH_BYTES, BATCH_ROWS, BatchBuilder};

use super::changes;
use super::rows::Encoder;
use super::tables::ComparedTable;
use super::target::FrozenTable;
use crate::snapshot_subset::{ChangeLog, Scope};
use crate::source::Source;

/// Beyond this, the masked changes go to a file that has no name.
const IN_MEMORY: usize = 4 << 20;

pub struct Window {
    spool: SpooledTempFile,
    /// For each table, the offsets and lengths of its parts of the spool.
    parts: Vec<Vec<(u64, usize)>>,
}

struct Track<'a> {
    /// `None` for a narrowed table, whose changes go to the [`ChangeLog`].
    compared: Option<(usize, &'a ComparedTable, Encoder<'a>)>,
    through: Lsn,
    /// For each column that the stream has, whether the plan reads it.
    wanted: Vec<bool>,
    builder: BatchBuilder,
}

struct Collector<'a> {
    window: Window,
    narrowed: ChangeLog,
    tracks: HashMap<Oid, Track<'a>>,
    rows: usize,
    bytes: usize,
}

impl Window {
    /// `connection` has the temporary slot that began at `from`.
    pub async fn read(
        source: &Source<'_>,
        (connection, from): (Connection, Lsn),
        compared_tables: &[ComparedTable],
        frozen: &[Option<FrozenTable>],
        scope: &Rc<Scope>,
    ) -> Result<(Self, ChangeLog)> {
        let end = if scope.tables().is_empty() {
            source.sql.wal_end().await?
        } else {
            source.sql.reachable_wal_end().await?
        };
        if frozen.iter().flatten().any(|table| table.through > end) {
            return Err(gap("the sink is ahead of the server"));
        }
        let mut tracks = HashMap::new();
        let mut track = |masker: &Masker, through, compared| {
            let builder = BatchBuilder::new(masker.input.clone());
            tracks.insert(masker.input.oid, Track { compared, through, wanted: Vec::new(), builder });
        };
        for (index, (compared, frozen)) in compared_tables.iter().zip(frozen).enumerate() {
            if let Some(frozen) = frozen.as_ref().filter(|_| scope.table(compared.table.oid).is_none()) {
                track(&compared.masker, frozen.through, Some((index, compared, Encoder::new(compared))));
            }
        }
        // Rows that `run` has read for a parent which entered may be newer than the sink's position.
        scope.tables().iter().for_each(|narrowed| track(&narrowed.masker, end, None));

        let to = tracks.values().map(|track| track.through).max().unwrap_or(from);
        let window =
            Self { spool: SpooledTempFile::new(IN_MEMORY), parts: vec![Vec::new(); compared_tables.len()] };
        let mut collector = Collector { window, narrowed: ChangeLog::new(scope), tracks, rows: 0, bytes: 0 };
        let visit = |event: StreamEvent<'_>| collector.take(event).map(ControlFlow::Continue);
        changes::read(source, connection, (from, to), visit).await?;
        collector.flush()?;
        Ok((collector.window, collector.narrowed))
    }

    pub fn has_changes(&self, table: usize) -> bool {
        !self.parts[table].is_empty()
    }

    /// Takes out some lines of a table's changes. Their order is written in them.
    pub fn next_part(&mut self, table: usize) -> Result<Option<Vec<u8>>> {
        let Some((offset, length)) = self.parts[table].pop() else { return Ok(None) };
        let mut lines = vec![0; length];
        let read = self.spool.seek(SeekFrom::Start(offset)).and_then(|_| self.spool.read_exact(&mut lines));
        read.map(|()| Some(lines)).map_err(|error| spool_failed(&error))
    }

    fn add_part(&mut self, table: usize, lines: &[u8]) -> io::Result<()> {
        self.parts[table].push((self.spool.stream_position()?, lines.len()));
        self.spool.write_all(lines)
    }
}

impl Collector<'_> {
    fn take(&mut self, event: StreamEvent<'_>) -> Result<()> {
        match event {
            StreamEvent::Relation(announced) => {
                self.tracks.get_mut(&announced.oid).map_or(Ok(()), |track| track.announce(&announced))?;
            }
            StreamEvent::Row { table, op, old, new, origin } => {
                let Some(track) = self.tracks.get_mut(&table).filter(|it| it.is_in_sink(origin)) else {
                    return Ok(());
                };
                track.builder.push_change((op, origin), old, new, &track.wanted)?;
                self.rows += 1;
                self.bytes += old.into_iter().chain(new).map(size).sum::<usize>();
            }
            StreamEvent::Oversized { table, origin } => {
                if let Some(track) = self.tracks.get_mut(&table).filter(|it| it.is_in_sink(origin)) {
                    return Err(walmask_postgres::source::row_too_large(&track.builder.relation().name));
                }
            }
            StreamEvent::Truncate(tables) => {
                if let Some(track) = tables.iter().find_map(|(table, _)| self.tracks.get(table)) {
                    return Err(track.changed());
                }
            }
            _ => {}
        }
        if self.rows >= BATCH_ROWS || self.bytes >= BATCH_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        (self.rows, self.bytes) = (0, 0);
        for track in self.tracks.values_mut().filter(|track| track.builder.rows() > 0) {
            let batch = track.builder.take()?;
            let Some((index, compared, encoder)) = &mut track.compared else {
                self.narrowed.add(&batch)?;
                continue;
            };
            let lines = encoder.encode(&compared.mask(batch)?);
            self.window.add_part(*index, &lines).map_err(|error| spool_failed(&error))?;
        }
        Ok(())
    }
}

impl Track<'_> {
    fn is_in_sink(&self, change: Origin) -> bool {
        change.position.lsn < self.through
    }

    /// The snapshot's locks keep the shape as it was planned, so names suffice to match the columns.
    fn announce(&mut self, announced: &RelationMessage) -> Result<()> {
        let mut fields = self.builder.relation().fields.iter().peekable();
        self.wanted = announced
            .columns
            .iter()
            .map(|it| fields.next_if(|field| field.name == it.name).is_some())
            .collect();
        fields.next().map_or(Ok(()), |_| Err(self.changed()))
    }

    fn changed(&self) -> Diagnostic {
        let message = format!("{} changed just as its comparison began", self.builder.relation().name);
        Diagnostic::error(Code::CatalogChanged, message, "try again")
    }
}

fn size(tuple: Tuple<'_>) -> usize {
    tuple.values().map(|value| if let Value::Text(text) = value { text.len() } else { 1 }).sum()
}

fn spool_failed(error: &io::Error) -> Diagnostic {
    Diagnostic::io(Code::StateUnusable, "keep masked changes in", &tempfile::env::temp_dir(), error)
}
