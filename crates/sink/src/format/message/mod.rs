//! From changes to keyed messages. One change may give none, or up to three.

mod codec;
mod snapshot_marker;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

pub use codec::Codec;
pub(crate) use codec::Table;
use snapshot_marker::{HeldRow, Next, SnapshotProgress, marker};
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::{Change, Column, Image, Op, Origin, Relation, TableName};
use walmask_mask::Masked;

use super::connect::Serializers;
use super::json::write_id;
use super::options::{Deletes, Format, MessageOptions};
use crate::sink::{BatchSlice, in_commit_order};

pub(crate) struct Message<'a> {
    pub table: Table,
    pub codec: &'a Codec,
    pub origin: Origin,
    pub id: &'a [u8],
    /// The values of the route's columns, each ended by [`super::options::ROUTE_SEPARATOR`].
    pub route: &'a str,
    pub key: Option<&'a [u8]>,
    /// `None` for a tombstone.
    pub value: Option<&'a [u8]>,
    pub header: Option<(&'static str, &'a [u8])>,
}

/// Where composed messages go: a file, standard output or Kafka.
pub(crate) trait MessageOutput {
    /// A file has no use for keys, which are then not encoded.
    const TAKES_KEYS: bool;

    /// Those that agree with the registry for the message's topic, if there is a registry.
    ///
    /// `check_values` comes before a schema is registered. A value that it refuses may call for `decimal = "string"`,
    /// which that schema would stand in the way of.
    fn serializers(
        &mut self,
        _: (Table, &Codec),
        _route: &str,
        _check_values: impl FnOnce() -> Result<()>,
    ) -> Result<Option<Arc<Serializers>>> {
        Ok(None)
    }

    /// Whether no row with these routing values can have been sent.
    fn is_dead_end(&self, _: (Table, &Codec), _route: &str) -> bool {
        false
    }

    /// The columns of the table's backfill, if one has yet to begin.
    fn awaited(&self, _: &TableName) -> Option<Arc<Relation>> {
        None
    }

    fn send(&mut self, message: Message<'_>) -> Result<()>;
}

/// Turns changes into messages, in a sink's format.
pub(crate) struct Composer {
    database: String,
    options: MessageOptions,
    tables: HashMap<TableName, Table>,
    /// For the deletes whose own columns a registry refuses.
    stand_ins: HashMap<TableName, Table>,
    /// The warnings that have been logged, by the index of a table's codec.
    warned: HashSet<(usize, Code)>,
    codecs: Vec<Codec>,
    snapshot_progress: SnapshotProgress,
    buffers: Buffers,
}

#[derive(Default)]
struct Buffers {
    id: Vec<u8>,
    route: String,
    key: Vec<u8>,
    value: Vec<u8>,
    header: Vec<u8>,
}

/// One message of a change.
#[derive(Clone, Copy)]
struct Part {
    change: Change,
    snapshot: &'static str,
    is_tombstone: bool,
    /// Keeps the ids of a change's messages apart, so that a consumer can drop repeats by them.
    id_suffix: &'static str,
    other_key: Option<(&'static str, Image)>,
}

impl Part {
    fn of(change: Change) -> Self {
        Self { change, snapshot: "false", is_tombstone: false, id_suffix: "", other_key: None }
    }

    fn tombstone(self) -> Self {
        Self { is_tombstone: true, id_suffix: "-tombstone", ..self }
    }
}

impl Composer {
    pub fn new(database: &str, options: &MessageOptions) -> Self {
        let (tables, stand_ins, warned, codecs, snapshot_progress, buffers) = <_>::default();
        let (database, options) = (database.to_owned(), options.clone());
        Self { database, options, tables, stand_ins, warned, codecs, snapshot_progress, buffers }
    }

    /// Prepares for the changes of a batch.
    pub fn table(&mut self, batch: &Masked, output: &mut impl MessageOutput) -> Result<Table> {
        self.release_held(output)?;
        self.prepare(&batch.relation, &batch.columns)
    }

    fn prepare(&mut self, relation: &Arc<Relation>, columns: &[Column]) -> Result<Table> {
        let known = self.tables.get(&relation.name).copied();
        let table = self.renew(known, relation, columns)?;
        if known != Some(table) {
            self.tables.insert(relation.name.clone(), table);
        }
        Ok(table)
    }

    /// Gives `known` if its codec fits these columns, and otherwise one that takes its place.
    fn renew(&mut self, known: Option<Table>, relation: &Arc<Relation>, columns: &[Column]) -> Result<Table> {
        let required = codec::required(relation, columns);
        let is_current = |codec: &Codec| codec.relation == *relation && codec.required == required;
        if let Some(table) = known.filter(|table| is_current(&self.codecs[table.index])) {
            return Ok(table);
        }
        let codec = Codec::with_required(&self.database, relation, required, &self.options)?;
        Ok(match known {
            Some(Table { index, generation }) => {
                self.codecs[index] = codec;
                Table { index, generation: generation + 1 }
            }
            None => {
                self.codecs.push(codec);
                Table { index: self.codecs.len() - 1, generation: 0 }
            }
        })
    }

    pub fn expect_snapshots(&mut self, relations: &[Arc<Relation>]) {
        self.snapshot_progress.has_begun &= !self.snapshot_progress.unfinished.is_empty();
        self.snapshot_progress.unfinished = relations.iter().map(|it| it.name.clone()).collect();
    }

    /// Sends the truncate that tells readers to discard a table's rows before a new snapshot.
    pub fn reset(
        &mut self,
        relation: &Arc<Relation>,
        origin: Origin,
        output: &mut impl MessageOutput,
    ) -> Result<()> {
        self.release_held(output)?;
        let table = self.prepare(relation, &[])?;
        self.compose_change(table, &[], Change { op: Op::Truncate, origin, old: None, new: None }, output)
    }

    pub fn end_rows(&mut self, table: &TableName, output: &mut impl MessageOutput) -> Result<()> {
        self.snapshot_progress.unfinished.remove(table);
        if self.snapshot_progress.unfinished.is_empty() {
            self.release(Next::Nothing, output)
        } else {
            Ok(())
        }
    }

    /// Sends the row that is held back, since something else must follow it.
    #[inline]
    pub fn release_held(&mut self, output: &mut impl MessageOutput) -> Result<()> {
        let Some(held) = &self.snapshot_progress.held else { return Ok(()) };
        let goes_on =
            self.snapshot_progress.unfinished.contains(&self.codecs[held.table.index].relation.name);
        self.release(if goes_on { Next::SameTable } else { Next::OtherTable }, output)
    }

    /// Sends a tombstone, and no event, for each key that these changes delete.
    pub fn remove_stored(&mut self, slice: BatchSlice<'_>, output: &mut impl MessageOutput) -> Result<()> {
        let (table, columns) = (self.table(slice.batch, output)?, &slice.batch.columns);
        for change in slice.changes {
            let codec = &self.codecs[table.index];
            let leaves = |old| change.new.is_none_or(|new| codec.moves(columns, old, new));
            if codec.has_key() && change.old.is_some_and(leaves) && self.options.tombstones {
                let delete = Part::of(Change { op: Op::Delete, new: None, ..*change });
                self.send(table, columns, delete.tombstone(), output)?;
            }
        }
        Ok(())
    }

    pub fn compose(
        &mut self,
        table: Table,
        batch: &Masked,
        change: &Change,
        output: &mut impl MessageOutput,
    ) -> Result<()> {
        self.release_held(output)?;
        if change.op != Op::Read || matches!(self.options.format, Format::Json) {
            return self.compose_change(table, &batch.columns, *change, output);
        }
        let is_first = !std::mem::replace(&mut self.snapshot_progress.has_begun, true);
        if batch.changes.last().is_some_and(|last| last.origin == change.origin) {
            self.snapshot_progress.held = Some(HeldRow::new(table, &batch.columns, change, is_first));
            return Ok(());
        }
        let snapshot = marker(change, is_first, Next::SameTable);
        self.send(table, &batch.columns, Part { snapshot, ..Part::of(*change) }, output)
    }

    /// Composes the changes of several tables in the order in which the source committed them.
    pub fn compose_in_order(
        &mut self,
        slices: &[BatchSlice<'_>],
        output: &mut impl MessageOutput,
    ) -> Result<()> {
        let tables = slices.iter().map(|it| self.table(it.batch, output)).collect::<Result<Vec<_>>>()?;
        let mut changes = in_commit_order(slices).into_iter();
        changes
            .try_for_each(|(index, change)| self.compose(tables[index], slices[index].batch, change, output))
    }

    fn release(&mut self, next: Next, output: &mut impl MessageOutput) -> Result<()> {
        let Some(HeldRow { table, columns, change, is_first }) = self.snapshot_progress.held.take() else {
            return Ok(());
        };
        self.send(
            table,
            &columns,
            Part { snapshot: marker(&change, is_first, next), ..Part::of(change) },
            output,
        )
    }

    fn compose_change(
        &mut self,
        table: Table,
        columns: &[Column],
        change: Change,
        output: &mut impl MessageOutput,
    ) -> Result<()> {
        let codec = &self.codecs[table.index];
        let moved = change.old.zip(change.new).filter(|&(old, new)| codec.moves(columns, old, new));
        let delete = Part::of(Change { op: Op::Delete, new: None, ..change });
        let (tombstones, has_key) = (self.options.tombstones, codec.has_key());
        let parts = match (&self.options.format, change.op, moved) {
            (_, Op::Truncate, _) => [self.options.truncates.then_some(Part::of(change)), None, None],
            (Format::Json, Op::Delete, _) | (Format::Json, _, Some(_)) => {
                [Some(Part::of(change)), (tombstones && has_key).then_some(delete.tombstone()), None]
            }
            (Format::Debezium(_), Op::Delete, _) => {
                let [delete, tombstone] = self.deletion(delete);
                [delete, tombstone, None]
            }
            (Format::Debezium(_), _, Some((old, new))) => {
                let header = |name, image| has_key.then_some((name, image));
                let other_key = header("__debezium.newkey", new);
                let [delete, tombstone] = self.deletion(Part { id_suffix: "-delete", other_key, ..delete });
                let create = Part::of(Change { op: Op::Insert, old: None, ..change });
                [delete, tombstone, Some(Part { other_key: header("__debezium.oldkey", old), ..create })]
            }
            _ => [Some(Part::of(change)), None, None],
        };
        parts.into_iter().flatten().try_for_each(|part| self.send(table, columns, part, output))
    }

    fn deletion(&self, delete: Part) -> [Option<Part>; 2] {
        let flatten =
            if let Format::Debezium(options) = &self.options.format { &options.flatten } else { &None };
        match flatten.as_ref().map(|flatten| flatten.deletes) {
            None | Some(Deletes::Rewrite) => {
                [Some(delete), self.options.tombstones.then_some(delete.tombstone())]
            }
            Some(Deletes::Tombstone) => [Some(Part { is_tombstone: true, ..delete }), None],
            Some(Deletes::Null) => [
                Some(Part { is_tombstone: !self.options.format.encodes_null(), ..delete }),
                self.options.tombstones.then_some(delete.tombstone()),
            ],
            Some(Deletes::Drop) => [None, None],
        }
    }

    fn send<O: MessageOutput>(
        &mut self,
        table: Table,
        columns: &[Column],
        part: Part,
        output: &mut O,
    ) -> Result<()> {
        let (codec, change) = (&mut self.codecs[table.index], &part.change);
        let Buffers { id, route, key, value, header } = &mut self.buffers;
        [&mut *id, key, value, header].into_iter().for_each(Vec::clear);
        route.clear();
        let image = change.new.or(change.old).filter(|_| O::TAKES_KEYS);
        let keyed = image.filter(|_| codec.has_key());
        let other_key = part.other_key.filter(|_| O::TAKES_KEYS);
        image.inspect(|&image| codec.write_route(columns, image, route));
        // The row that suspended its table is mended by deleting it, which must not fail in turn.
        if change.op == Op::Delete && output.is_dead_end((table, codec), route) {
            return Ok(());
        }
        let check_values = || if part.is_tombstone { Ok(()) } else { codec.check_values(columns, change) };
        let registered = match output.serializers((table, codec), route, check_values) {
            Ok(registered) => registered,
            Err(problem) => return self.send_instead(problem, (table, columns), part, output),
        };
        let registered = registered.as_deref();
        if !part.is_tombstone {
            codec.write_value(columns, change, part.snapshot, registered, value)?;
        }
        keyed.map_or(Ok(()), |image| codec.write_key(columns, image, false, registered, key))?;
        other_key.map_or(Ok(()), |(_, image)| codec.write_key(columns, image, true, registered, header))?;
        if O::TAKES_KEYS {
            write_id(change.origin, codec.relation.oid, id);
            id.extend_from_slice(part.id_suffix.as_bytes());
        }
        output.send(Message {
            table,
            codec,
            origin: change.origin,
            id,
            route,
            key: keyed.map(|_| key.as_slice()),
            value: (!part.is_tombstone).then_some(value),
            header: other_key.map(|(name, _)| (name, header.as_slice())),
        })
    }

    /// A change may wait with columns that the registry refuses and that the table no longer has, as after a migration
    /// that was undone. A backfill brings every row, so only a delete must go out, and it does so with the backfill's
    /// columns. Without a backfill, or if its columns are refused too, the refusal stands.
    #[cold]
    fn send_instead(
        &mut self,
        problem: Diagnostic,
        (table, columns): (Table, &[Column]),
        part: Part,
        output: &mut impl MessageOutput,
    ) -> Result<()> {
        let refused = self.codecs[table.index].relation.clone();
        let (name, change) = (&refused.name, part.change);
        let known = self.stand_ins.get(name).copied();
        let may_stand_in =
            problem.code == Code::SchemaRefused && change.op != Op::Read && known != Some(table);
        let awaited = output.awaited(name).filter(|_| may_stand_in).ok_or(problem)?;
        let stand_in = self.renew(known, &awaited, &[])?;
        self.stand_ins.insert(name.clone(), stand_in);

        let (codec, mut route) = (&self.codecs[stand_in.index], String::new());
        let row = codec.recast(&refused, columns, change.new.or(change.old).unwrap_or_default());
        codec.write_route(&row, 0, &mut route);
        output.serializers((stand_in, codec), &route, || Ok(()))?;
        let (code, what, remedy) = match change.op {
            Op::Delete if part.is_tombstone && !codec.has_key() => return Ok(()),
            Op::Delete if codec.finds_key(&row) => {
                let delete = Part { change: Change { old: Some(0), ..change }, other_key: None, ..part };
                return self.send(stand_in, &row, delete, output);
            }
            Op::Delete => (
                Code::Gap,
                "deletes are skipped, whose keys do not fit its present key",
                "their rows stay in a topic that is not compacted, until you remove them",
            ),
            _ => (
                Code::SchemaRefused,
                "inserts and updates are skipped",
                "nothing to do: its backfill brings their rows",
            ),
        };
        if self.warned.insert((table.index, code)) {
            let message = format!("the registry refuses former columns of {name}, so some {what}");
            Diagnostic::warning(code, message, remedy).in_table(name).log();
        }
        Ok(())
    }
}
