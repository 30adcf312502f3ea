//! Has a lane's replicas follow the source's schema, also where no row comes after a migration.
//!
//! Each change of the catalog gives a replica a plan for the tables that changed, by which it loosens them at once.
//! It is told to tighten them when the stream has reached that catalog, unless there is a newer one by then.
//! Its views, functions and other objects go the same way. The catalog does not show those, so it watches them itself.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::convert::Infallible;
use std::rc::Rc;
use std::sync::Arc;

use tokio::time::{Instant, sleep_until};
use walmask_core::diagnostic::{Failure, Result};
use walmask_core::event::{Lsn, Position, Table, TableName};
use walmask_sink::postgres::{Reshaping, SchemaWatch};

use super::context::Context;
use super::lane::Lane;
use super::schema_tracker::Schema;
use super::stages::item::Step;
use super::stages::{Gate, Priority};
use super::supervisor::SinkId;

pub struct Reshaper<'a> {
    lane: &'a Lane<'a>,
    context: &'a Context<'a>,
    gate: Rc<Gate>,
    /// The schema that the replicas were last planned for.
    planned: Rc<Schema>,
    /// The tables that have changed or gone, and that the replicas have not been told to tighten or drop.
    owed: BTreeSet<TableName>,
    /// Whether the same holds for an object.
    owes_objects: bool,
    /// Keeps `--until-caught-up` waiting while anything is owed.
    pending: Option<Arc<()>>,
    /// By replica.
    watches: BTreeMap<SinkId, SchemaWatch>,
    next_look: Instant,
}

impl<'a> Reshaper<'a> {
    pub fn new(lane: &'a Lane<'a>, context: &'a Context<'a>) -> Self {
        let openings = || lane.openings.iter().filter(|(sink, _)| context.masking.sinks().contains(sink));
        let gate = lane.stages.gate(context.audience());
        let (planned, next_look) = (context.tracker.current(), Instant::now() + context.config.source.rescan);
        let watches: BTreeMap<_, _> = openings().map(|(sink, it)| (*sink, it.watch.clone())).collect();
        let owes_objects = watches.values().any(|it| it.has_objects);
        let mut reshaper = Self {
            lane,
            context,
            gate,
            planned,
            owed: BTreeSet::new(),
            owes_objects,
            pending: None,
            watches,
            next_look,
        };
        if !reshaper.replicas().is_empty() {
            reshaper.gate.open(context.tracker.subscribe());
        }
        reshaper.owe(openings().flat_map(|(_, it)| it.outdated.clone()));
        reshaper
    }

    fn replicas(&self) -> Vec<SinkId> {
        self.lane.stages.sinks().into_iter().filter(|sink| self.watches.contains_key(sink)).collect()
    }

    fn owe(&mut self, tables: impl IntoIterator<Item = TableName>) {
        self.owed.extend(tables);
        if self.owed.is_empty() && !self.owes_objects {
            self.pending.take().into_iter().for_each(|_| self.context.control.wake());
        } else if self.pending.is_none() {
            self.pending = Some(self.context.run_state.progress.hold_unsettled(&self.replicas()));
        }
    }

    /// Notes a change of the objects, and gives the tables that it concerns.
    async fn look_at_objects(&mut self) -> Result<BTreeSet<TableName>> {
        let (tracker, mut changed) = (self.context.tracker, Vec::new());
        for watch in self.watches.values_mut() {
            changed.extend(tracker.ask(async |sql| watch.look(sql).await).await?);
        }
        self.owes_objects |= !changed.is_empty();
        let schema = tracker.current();
        Ok(changed
            .iter()
            .flatten()
            .filter_map(|&table| Some(schema.masker(table)?.output.name.clone()))
            .collect())
    }

    /// Gives the replicas the positions of the sequences that have moved.
    async fn follow_sequences(&mut self) -> Result<()> {
        let reshapings = self.replicas().into_iter().map(|sink| (sink, Reshaping::default())).collect();
        self.send(reshapings).await
    }

    async fn send(&mut self, reshapings: Vec<(SinkId, Reshaping)>) -> Result<()> {
        let (context, stages, mut steps) = (self.context, &self.lane.stages, Vec::new());
        for (sink, reshaping) in reshapings {
            let watch = self.watches.entry(sink).or_default();
            let reshaping =
                context.tracker.ask(async |sql| reshaping.with_sequences(watch, sql).await).await?;
            steps.extend(
                (!reshaping.is_empty())
                    .then(|| (sink, Step::Reshape(reshaping, self.pending.clone().unwrap_or_default()))),
            );
        }
        if !steps.is_empty() {
            stages.send(Vec::new(), steps, Priority::Stream).await;
        }
        Ok(())
    }

    /// The owed tables but those whose rows a backfill is about to replace. Altering them would be wasted, and may fail.
    fn ready(&self, schema: &Schema) -> BTreeSet<TableName> {
        let (context, replicas) = (self.context, self.replicas());
        let is_stale = |table: &TableName| {
            let record = schema.masker_named(table).and_then(|masker| schema.record(masker.output.oid));
            let stale = record.and_then(|record| record.stale.as_ref());
            stale
                .is_some_and(|it| replicas.iter().any(|&sink| context.config.sinks[sink].is_within(it.scope)))
        };
        let mut ready: BTreeSet<_> = self.owed.iter().filter(|table| !is_stale(table)).cloned().collect();
        for (table, sink, ..) in context.control.read().unfinished() {
            if replicas.contains(&sink) {
                ready.remove(table);
            }
        }
        ready
    }

    pub async fn run(mut self) -> Result<Infallible, Failure> {
        if self.replicas().is_empty() {
            return std::future::pending().await;
        }
        let context = self.context;
        let (mut schemas, mut events) = (context.tracker.subscribe(), context.control.subscribe());
        loop {
            let (is_time, mut changed) = (self.next_look <= Instant::now(), BTreeSet::new());
            if is_time || !Rc::ptr_eq(&self.planned.catalog, &context.tracker.current().catalog) {
                changed = self.look_at_objects().await?;
                self.next_look = Instant::now() + context.config.source.rescan;
            }
            let schema = context.tracker.current();
            changed.append(&mut changed_tables(&self.planned, &schema));
            // Which objects are possible depends on which tables and columns are delivered.
            self.owes_objects |= !Rc::ptr_eq(&self.planned.catalog, &schema.catalog)
                && self.watches.values().any(|it| it.has_objects);
            self.planned = schema.clone();
            self.owe(changed.clone());
            let ready = self.ready(&schema);
            if changed.is_empty() && ready.is_empty() && !self.owes_objects {
                self.gate.pass(schema.catalog.lsn);
                if is_time {
                    self.follow_sequences().await?;
                }
                tokio::select! {
                    _ = schemas.changed() => {}
                    _ = events.changed(), if !self.owed.is_empty() => {}
                    () = sleep_until(self.next_look) => {}
                }
                continue;
            }
            let is_newer = |now: &Rc<Schema>| !Rc::ptr_eq(&now.catalog, &schema.catalog);
            let (reshapings, lsn) = match self.plan(&schema, &(&changed | &ready), &ready).await {
                Ok(planned) => planned,
                // A migration may have come between the look at the catalog and the plan.
                Err(failure) => {
                    context.tracker.rescan().await;
                    if is_newer(&context.tracker.current()) { continue } else { return Err(failure) }
                }
            };
            self.gate.pass(schema.catalog.lsn);
            // Not to be cancelled, since it shares the tracker's connection.
            context.tracker.ask(async |sql| sql.flush_wal(lsn).await).await?;
            tokio::select! {
                biased;
                _ = schemas.wait_for(is_newer) => continue,
                has_held = self.reach(&schema, lsn), if !reshapings.is_empty() => if !has_held { continue },
                () = std::future::ready(()), if reshapings.is_empty() => {}
            }
            self.send(reshapings).await?;
            self.owed.retain(|table| !ready.contains(table));
            self.owes_objects = false;
            self.owe([]);
        }
    }

    /// Gives each replica a plan for these tables, and keeps what it is to do later to those that are `ready`. Also gives
    /// the place that the stream must reach for that.
    async fn plan(
        &mut self,
        schema: &Schema,
        tables: &BTreeSet<TableName>,
        ready: &BTreeSet<TableName>,
    ) -> Result<(Vec<(SinkId, Reshaping)>, Lsn), Failure> {
        let (context, stages, gate) = (self.context, &self.lane.stages, self.gate.clone());
        let (mut reshapings, mut lsn) = (Vec::new(), schema.catalog.lsn);
        for sink in self.replicas() {
            let _turn = gate.planning.lock().await;
            if let Some(plan) = context.plan_open_sink(stages, schema, sink, Some(tables)).await? {
                let watch = self.watches.entry(sink).or_default();
                reshapings.push((
                    sink,
                    plan.reshaping(|table| ready.contains(table), &left_out_since(schema), watch),
                ));
                lsn = if watch.has_objects { lsn.max(plan.surveyed()) } else { lsn };
                stages.send(Vec::new(), vec![(sink, Step::Replan(Box::new(plan)))], Priority::Stream).await;
            }
        }
        reshapings.retain(|(_, reshaping)| !reshaping.is_empty());
        Ok((reshapings, lsn))
    }

    /// Waits for the stream, and gives whether the schema still held.
    async fn reach(&self, schema: &Schema, lsn: Lsn) -> bool {
        let (context, junction) = (self.context, &self.lane.junction);
        junction.reach(Position::between_transactions(lsn)).await;
        // A plan reads the definitions after the look at the catalog, and shows that moment only if this finds no change.
        context.tracker.rescan().await;
        Rc::ptr_eq(&context.tracker.current().catalog, &schema.catalog)
    }
}

/// The former names of the tables that are left out under their new ones. Their old copies are the only ones.
fn left_out_since(schema: &Schema) -> BTreeSet<&TableName> {
    let is_left_out = |oid| schema.catalog.table(oid).is_some() && schema.masker(oid).is_none();
    schema.review.accepted_schema.tables.iter().filter(|it| is_left_out(it.oid)).map(|it| &it.name).collect()
}

/// The tables that were delivered, and that are gone or whose designs may differ. A new one is planned for its backfill.
fn changed_tables(before: &Schema, now: &Schema) -> BTreeSet<TableName> {
    if Rc::ptr_eq(&before.catalog, &now.catalog) {
        return BTreeSet::new();
    }
    let listed: HashSet<_> = now.catalog.listed.iter().map(|it| &it.name).collect();
    let rows = |schema: &Schema, oid| schema.masker(oid).map(|masker| masker.output.clone());
    let name = |schema: &Schema, oid| schema.masker(oid).map(|masker| masker.output.name.clone());
    let has_changed = |old: &&Table| match now.catalog.table(old.oid).filter(|new| new.name == old.name) {
        None => !listed.contains(&old.name),
        Some(new) => {
            (old.definition, &old.foreign_keys) != (new.definition, &new.foreign_keys)
                || old.columns != new.columns
                || old.leaves.iter().map(|it| it.oid).ne(new.leaves.iter().map(|it| it.oid))
                || rows(before, old.oid) != rows(now, old.oid)
                || new.foreign_keys.iter().any(|key| name(before, key.target) != name(now, key.target))
        }
    };
    let delivered = before.catalog.tables.iter().filter(|table| before.masker(table.oid).is_some());
    delivered.filter(has_changed).map(|table| table.name.clone()).collect()
}
