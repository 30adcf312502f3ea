//! Where each table's changes go for one audience, given the shape that its last Relation message announced.

use std::collections::HashMap;
use std::sync::Arc;

use walmask_core::diagnostic::{Code, Diagnostic, Failure, Result};
use walmask_core::event::{Batch, Cell, Field, Lsn, Oid, Op, Origin, Position, Table, TableName};
use walmask_core::policy::{AcceptedSchema, Plan, PlanColumn, StaleScope, TableRecord, align};
use walmask_mask::Masker;
use walmask_postgres::Types;
use walmask_postgres::source::pgoutput::{RelationMessage, Tuple};
use walmask_postgres::source::{BatchBuilder, Visibility};
use walmask_sink::settings::SinkSettings;

use super::context::Context;
use super::new_partitions::AnnouncedPartitions;
use super::partitions::KeyedPartitions;
use super::stream_evidence::{self, Finding};
use super::supervisor::LaneId;
use crate::preflight::identity_problems;

pub struct Routes<'a> {
    pub context: &'a Context<'a>,
    lane: LaneId,
    pub partitions: AnnouncedPartitions,
    routes: Vec<Route>,
    by_oid: HashMap<Oid, usize>,
    /// The route of the last change, which the next one most often takes too.
    last: usize,
    /// The route of a partitioned table that was just announced.
    announced_root: Option<usize>,
    /// The routes that have rows waiting.
    waiting: Vec<usize>,
    types: Types,
}

struct Route {
    announced: RelationMessage,
    /// The last position that `target` holds for.
    planned_through: Position,
    /// `None` if no sink needs the changes.
    target: Option<Target>,
    partitions: KeyedPartitions,
    /// The partition that the last Relation message was sent for, until its first change is planned.
    leaf: Option<Oid>,
}

struct Target {
    masker: Arc<Masker>,
    /// For each column of the shape, whether the plan reads it.
    wanted: Vec<bool>,
    builder: BatchBuilder,
    /// While the table was suspended. Its backfill brings all rows, but cannot take the deleted ones out of a topic.
    takes_only_deletes: bool,
}

impl<'a> Routes<'a> {
    pub fn new(context: &'a Context<'a>, lane: LaneId) -> Self {
        Self {
            context,
            lane,
            partitions: AnnouncedPartitions::default(),
            routes: Vec::new(),
            by_oid: HashMap::new(),
            last: 0,
            announced_root: None,
            waiting: Vec::new(),
            types: Types::default(),
        }
    }

    /// Even a shape that looks the same is planned afresh: a drop, a rename and an add can leave it identical.
    pub fn announce(&mut self, announced: RelationMessage, at: Position) {
        let schema = self.context.tracker.current();
        let cataloged = schema.catalog.table(announced.oid);
        if let Some(root) = self.announced_root.take() {
            let root = &mut self.routes[root];
            root.leaf = Some(announced.oid);
            if cataloged.is_none() {
                self.partitions.announce(root.announced.oid, &announced);
                root.partitions.note(&root.announced, &announced, at);
            }
        }
        let index = *self.by_oid.entry(announced.oid).or_insert(self.routes.len());
        self.announced_root = cataloged.is_some_and(|table| table.partitioned).then_some(index);
        let planned_through = Position::default();
        match self.routes.get_mut(index) {
            Some(route) => (route.announced, route.planned_through) = (announced, planned_through),
            None => self.routes.push(Route {
                announced,
                planned_through,
                target: None,
                partitions: <_>::default(),
                leaf: None,
            }),
        }
    }

    /// Has the tables planned afresh of which the sinks now need other changes.
    pub fn reroute(&mut self) {
        for table in self.context.control.take(|supervisor| supervisor.take_rerouted(self.lane)) {
            if let Some(&route) = self.by_oid.get(&table) {
                self.routes[route].planned_through = Position::default();
            }
        }
    }

    #[inline]
    pub fn find(&mut self, table: Oid) -> Option<usize> {
        if self.routes.get(self.last)?.announced.oid != table {
            self.last = *self.by_oid.get(&table)?;
        }
        Some(self.last)
    }

    #[inline]
    pub fn is_planned(&self, route: usize, position: Position) -> bool {
        position <= self.routes[route].planned_through
    }

    /// The route that [`Self::find`] gave last must be planned for the change. Tells whether a sink needs it.
    #[inline]
    pub fn add(
        &mut self,
        (op, origin): (Op, Origin),
        old: Option<Tuple<'_>>,
        new: Option<Tuple<'_>>,
    ) -> Result<bool> {
        let Some(target) = &mut self.routes[self.last].target else { return Ok(false) };
        let is_only_deleted = target.takes_only_deletes && op != Op::Truncate;
        let (op, new) = if is_only_deleted { (Op::Delete, None) } else { (op, new) };
        if is_only_deleted && old.is_none() {
            return Ok(false);
        }
        if target.builder.rows() == 0 {
            self.waiting.push(self.last);
        }
        target.builder.push_change((op, origin), old, new, &target.wanted).map(|()| true)
    }

    /// The table of the route that [`Self::find`] gave last, if a sink needs its changes.
    pub fn needed_table(&self) -> Option<&TableName> {
        self.routes[self.last].target.as_ref().map(|target| &target.masker.plan.table)
    }

    pub fn take_batches(&mut self) -> Result<Vec<(Arc<Masker>, Batch)>> {
        let mut batches = Vec::with_capacity(self.waiting.len());
        for route in self.waiting.drain(..) {
            if let Some(target) = self.routes[route].target.as_mut().filter(|it| it.builder.rows() > 0) {
                let mut batch = target.builder.take()?;
                if target.takes_only_deletes {
                    keep_only_keys(&target.masker, &mut batch, &self.context.masking.config.sinks);
                }
                batches.push((target.masker.clone(), batch));
            }
        }
        Ok(batches)
    }

    /// Plans a route for the change at `origin`. No row may be waiting in it.
    pub async fn plan(&mut self, route: usize, origin: Origin) -> Result<(), Failure> {
        self.announced_root = None;
        let (Context { tracker, control, .. }, lane) = (self.context, self.lane);
        let (announced, leaf) = (self.routes[route].announced.clone(), self.routes[route].leaf.take());
        let floor = || {
            let schema = tracker.current();
            let record = record_of(&schema.review.accepted_schema, &announced);
            record.and_then(|record| control.read().floor(lane, &record.name)).unwrap_or(Position::END)
        };
        // Changes that a snapshot has overtaken are skipped unplanned, so their old shape can hold nothing up.
        if origin.position > floor() {
            tracker.catch_up(announced.oid, origin.transaction.unwrap_or_default()).await?;
            if let Some(leaf) = leaf {
                self.check_partition(announced.oid, leaf, origin).await?;
            }
            self.types.keep_built_in();
            let types = announced.columns.iter().map(|column| column.type_oid);
            tracker.ask(async |sql| self.types.load(sql, types).await).await?;
        }
        let (schema, floor) = (tracker.current(), floor());
        let (target, planned_through) = match record_of(&schema.review.accepted_schema, &announced) {
            Some(record) if origin.position > floor => {
                let table = schema.catalog.table(announced.oid);
                let announced = self.routes[route].partitions.narrow(announced.clone(), table, floor);
                let (target, through) = self.plan_target(&announced, (record, table), origin.position.lsn)?;
                if record.is_insert_only || announced.columns.iter().any(|column| column.identity) {
                    (target, through)
                } else {
                    let reason = "it had no replica identity for a while".to_owned();
                    self.note(announced.oid, (reason, StaleScope::All), origin).await?;
                    // No message says that the partitions agree again.
                    let next = Position::between_transactions(Lsn(origin.position.lsn.0 + 1));
                    (target, if table.is_some_and(|it| it.partitioned) { through.min(next) } else { through })
                }
            }
            _ => (None, floor),
        };
        let findings = target.iter().zip(schema.catalog.table(announced.oid));
        for finding in findings.flat_map(|(target, table)| stream_evidence::of_shape(&target.masker, table)) {
            self.note(announced.oid, finding, origin).await?;
        }
        (self.routes[route].target, self.routes[route].planned_through) = (target, planned_through);
        Ok(())
    }

    async fn check_partition(&self, root: Oid, leaf: Oid, origin: Origin) -> Result<()> {
        let (tracker, transaction) = (self.context.tracker, origin.transaction.unwrap_or_default());
        let find = |seen: &Visibility| {
            stream_evidence::of_partition(tracker.current().catalog.table(root)?, (leaf, transaction), seen)
        };
        // Most often the partition is only newer than the last look at the catalog.
        let seen = tracker.current().catalog.visibility.clone();
        if find(&seen).is_some()
            && let Some(finding) = find(&tracker.see(transaction).await?)
        {
            self.note(root, finding, origin).await?;
        }
        Ok(())
    }

    pub async fn check_labels(&self, masker: &Masker, batch: &Batch) -> Result<()> {
        let (tracker, table) = (self.context.tracker, batch.relation.oid);
        let find = || {
            let catalog = tracker.current().catalog.clone();
            stream_evidence::of_labels(masker, batch, catalog.table(table)?, &catalog.visibility)
        };
        let Some((_, origin)) = find() else { return Ok(()) };
        // Most often the label is only newer than the last look at the catalog.
        tracker.see(origin.transaction.unwrap_or_default()).await?;
        match find() {
            Some((finding, origin)) => self.note(table, finding, origin).await,
            None => Ok(()),
        }
    }

    async fn note(&self, table: Oid, finding: Finding, origin: Origin) -> Result<()> {
        if self.context.tracker.is_overtaken(table, finding.1, origin.position.lsn) {
            return Ok(());
        }
        self.context.tracker.note_stale(table, finding).await
    }

    fn plan_target(
        &self,
        announced: &RelationMessage,
        (record, table): (&TableRecord, Option<&Table>),
        lsn: Lsn,
    ) -> Result<(Option<Target>, Position), Failure> {
        let mut fields = self.fields(announced);
        let is_insert_only = fields.iter().all(|field| !field.identity)
            || record.is_insert_only && table.is_some_and(|table| table.partitioned);
        fields.iter_mut().for_each(|field| field.identity |= is_insert_only);
        let rules = self.context.masking.config.rule_config.rules.for_table(record.lineage());
        // A table that is gone has no catalog entry left that could explain a new name.
        let is_explained =
            record.is_active() || fields.iter().all(|it| record.known_names().any(|name| name == it.name));
        let Some(alignment) = align(&fields, record, &rules, lsn).filter(|_| is_explained) else {
            let table = &record.name;
            let message = format!("the change at {lsn} has columns that {table} is not known to have had");
            if record.is_active() {
                let remedy = passed_over(table);
                return Err(Diagnostic::error(Code::ShapeUnknown, message, remedy).in_table(table).into());
            }
            self.context.reporter.warn([Diagnostic::warning(
                Code::ShapeUnknown,
                message,
                "the table is gone, so it is skipped",
            )]);
            return Ok((None, Position::END));
        };

        let wanted = alignment.columns.iter().map(Option::is_some).collect();
        let mut columns: Vec<_> = alignment.columns.into_iter().flatten().collect();
        for PlanColumn { field, .. } in &mut columns {
            field.missing = table
                .zip(field.source.number)
                .and_then(|(it, number)| it.column_numbered(number)?.missing.clone());
        }
        // The review has checked the rules against today's shape. What an older shape lacks is no mistake in them.
        let (mut plan, _) = Plan::new(&record.name, columns, &rules, |mask| {
            self.context.mask_registry.outputs(mask, []).unwrap_or(1)
        });
        plan.is_narrowed = record.subset.is_some();
        let remedy = format!(
            "set REPLICA IDENTITY FULL on the table and any partitions; {}",
            passed_over(&record.name)
        );
        Failure::check(identity_problems(&plan).into_iter().map(|it| it.with_remedy(&remedy)).collect())?;
        let masker = Masker::bind(record.oid, plan, self.context.mask_registry).map_err(|refusals| {
            let remedy = format!("an older change has this type; {}", passed_over(&record.name));
            Failure(refusals.into_iter().map(|refusal| refusal.with_remedy(&remedy)).collect())
        })?;
        let (builder, takes_only_deletes) = (
            BatchBuilder::new(masker.input.clone()).with_inserts_only(is_insert_only),
            lsn < record.recovered_at,
        );
        let target = Target { builder, masker: Arc::new(masker), wanted, takes_only_deletes };
        let expires =
            alignment.expires.into_iter().chain(takes_only_deletes.then_some(record.recovered_at)).min();
        Ok((Some(target), expires.map_or(Position::END, Position::between_transactions)))
    }

    /// A row's shape comes from the message alone, since the catalog may be newer.
    fn fields(&self, announced: &RelationMessage) -> Vec<Field> {
        let fields = announced.columns.iter().map(|column| Field {
            name: column.name.clone(),
            data_type: self.types.resolve(column.type_oid, column.type_modifier),
            identity: column.identity,
            source: <_>::default(),
            constant: None,
            missing: None,
        });
        fields.collect()
    }
}

/// The columns that a sink needs of a deleted row: its key, what chooses its topic, and what their masks read.
pub fn inputs_of_deletes(masker: &Masker, sinks: &[SinkSettings]) -> Vec<usize> {
    let routes = sinks.iter().filter_map(SinkSettings::messages).flat_map(|it| &it.route_columns);
    let routes = routes.filter_map(|name| masker.input.position(name));
    masker.plan.inputs_of(&masker.input.key().into_iter().chain(routes).collect::<Vec<_>>())
}

/// An old row may have the very value that its table was suspended for.
fn keep_only_keys(masker: &Masker, batch: &mut Batch, sinks: &[SinkSettings]) {
    let (plan, key) = (&masker.plan, masker.input.key());
    let filtered = plan.filters.iter().flat_map(|filter| filter.reads.iter().flatten().copied());
    let needed: Vec<_> = inputs_of_deletes(masker, sinks).into_iter().chain(filtered).collect();
    for (place, column) in batch.columns.iter_mut().enumerate().filter(|_| !key.is_empty()) {
        if !needed.contains(&place) {
            *column = std::iter::repeat_n(Cell::Absent, column.len()).collect();
        }
    }
}

fn passed_over(table: &TableName) -> String {
    format!(
        "a backfill passes over the change; under on_error = \"stop\", run `walmask resync {table}` for one"
    )
}

/// A renamed table has two records, and the message's name tells which one a change belongs to.
fn record_of<'a>(
    accepted_schema: &'a AcceptedSchema,
    announced: &RelationMessage,
) -> Option<&'a TableRecord> {
    let records = || accepted_schema.tables.iter().filter(|it| it.oid == announced.oid && it.is_streamed());
    records()
        .find(|record| record.name == announced.name)
        .or_else(|| records().find(|record| record.is_active()))
}
