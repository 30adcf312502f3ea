//! One audience's accepted schema while the pipeline runs, and the backfills that its stale tables get.

use std::collections::HashMap;
use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::watch;
use walmask_core::diagnostic::{Printable, Result};
use walmask_core::event::{Lsn, Oid, Relation, TableName};
use walmask_core::policy::{Healing, StaleRows, StaleScope, TableRecord, TableStatus};
use walmask_mask::Masker;
use walmask_postgres::source::CatalogSnapshot;

use super::catalog_tracker::CatalogTracker;
use super::control::Control;
use super::supervisor::Event;
use crate::config::Config;
use crate::preflight::{Review, renew_descendants};

/// One look at the catalog, and what the review made of it.
#[derive(Clone)]
pub struct Schema {
    pub catalog: Rc<CatalogSnapshot>,
    pub review: Review,
    /// For each active table, the place of its record, and its masker.
    active: HashMap<Oid, (usize, Arc<Masker>)>,
    by_name: HashMap<TableName, Oid>,
}

impl Schema {
    pub fn new(catalog: Rc<CatalogSnapshot>, review: Review) -> Self {
        let reviewed = review.tables.iter().filter(|table| table.status == TableStatus::Active);
        let maskers: HashMap<_, _> =
            reviewed.filter_map(|table| Some((table.oid, table.masker.clone()?))).collect();
        let records = || review.accepted_schema.tables.iter().enumerate().filter(|(_, it)| it.is_active());
        let active = records()
            .filter_map(|(place, it)| Some((it.oid, (place, maskers.get(&it.oid)?.clone()))))
            .collect();
        let by_name = records().map(|(_, record)| (record.name.clone(), record.oid)).collect();
        Self { catalog, review, active, by_name }
    }

    /// Of an active table.
    pub fn record(&self, table: Oid) -> Option<&TableRecord> {
        Some(&self.review.accepted_schema.tables[self.active.get(&table)?.0])
    }

    /// For rows of an active table's present shape.
    pub fn masker(&self, table: Oid) -> Option<&Arc<Masker>> {
        Some(&self.active.get(&table)?.1)
    }

    /// The present shapes of the tables that a sink gets.
    pub fn delivered_to(&self, sink: &str) -> Vec<Arc<Relation>> {
        let records = &self.review.accepted_schema.tables;
        let active =
            self.active.values().filter(|(place, _)| !records[*place].suspended_in.contains_key(sink));
        active.map(|(_, masker)| masker.output.clone()).collect()
    }

    pub fn has_stale_tables(&self) -> bool {
        self.review.accepted_schema.tables.iter().any(|record| record.is_active() && record.stale.is_some())
    }

    /// The suspended tables whose rules fit them.
    pub fn mendable(&self) -> impl Iterator<Item = &TableRecord> {
        let suspended = self
            .review
            .accepted_schema
            .tables
            .iter()
            .filter(|it| !it.suspensions().is_empty() && !it.awaits_word());
        suspended
            .filter(|record| self.review.tables.iter().any(|it| it.oid == record.oid && it.errors.is_empty()))
    }

    pub fn masker_named(&self, table: &TableName) -> Option<&Arc<Masker>> {
        self.masker(*self.by_name.get(table)?)
    }
}

#[derive(Clone, Copy)]
pub struct SchemaTracker<'a> {
    shared: &'a CatalogTracker<'a>,
    /// The audience's.
    config: &'a Config,
    control: Control<'a>,
    current: &'a watch::Sender<Rc<Schema>>,
}

impl<'a> Deref for SchemaTracker<'a> {
    type Target = CatalogTracker<'a>;

    fn deref(&self) -> &CatalogTracker<'a> {
        self.shared
    }
}

impl<'a> SchemaTracker<'a> {
    pub fn new(shared: &'a CatalogTracker<'a>, audience: usize) -> Self {
        let (config, control) = (&shared.audiences[audience].config, shared.supervisors.of(audience));
        Self { shared, config, control, current: &shared.schemas[audience] }
    }

    pub fn current(&self) -> Rc<Schema> {
        self.current.borrow().clone()
    }

    pub fn subscribe(&self) -> watch::Receiver<Rc<Schema>> {
        self.current.subscribe()
    }

    pub(super) fn announce(&self) {
        let schema = self.current();
        schema.active.values().for_each(|(_, masker)| self.reporter.metrics.create_series(masker));
        self.control.tell(Event::SchemaChanged(&schema.review.accepted_schema));
    }

    /// Whether a change that committed at `lsn` can leave no trace, since every sink in the scope gets a later snapshot.
    pub fn is_overtaken(&self, table: Oid, scope: StaleScope, lsn: Lsn) -> bool {
        self.current().record(table).is_none_or(|record| {
            let is_noticed = |stale: &StaleRows| stale.scope == StaleScope::All || stale.scope == scope;
            let mut sinks = self.config.sinks.iter().filter(|sink| sink.is_within(scope));
            record.stale.as_ref().is_some_and(is_noticed)
                || sinks.all(|sink| record.overtakes(&sink.name, lsn))
        })
    }

    /// Has an active table backfilled, for a cause that a look at the catalog does not find.
    pub async fn note_stale(&self, table: Oid, (reason, scope): (String, StaleScope)) -> Result<()> {
        let noticed_at = self.ask(async |sql| sql.wal_end().await).await?;
        let mut schema = self.current();
        let Some(&(place, _)) = schema.active.get(&table) else { return Ok(()) };
        let accepted_schema = Arc::make_mut(&mut Rc::make_mut(&mut schema).review.accepted_schema);
        accepted_schema.tables[place].note_stale(StaleRows { reason, noticed_at, scope });
        self.replace(schema)?;
        self.heal()
    }

    /// Asks for the backfills of the stale tables whose turn it is.
    pub fn heal(&self) -> Result<()> {
        let (mut schema, now) = (self.current(), Instant::now());
        let due: Vec<_> = {
            let own = self.run_state.of_audience(self.config);
            let (supervisor, mut pacing) = (self.control.read(), own.pacing.borrow_mut());
            pacing.follow(|table| supervisor.is_backfilling(table), now);
            let records = schema.review.accepted_schema.tables.iter().enumerate();
            let stale = records.filter(|(_, it)| it.is_active()).filter_map(|(place, record)| {
                let (table, scope) = (&record.name, record.stale.as_ref()?.scope);
                let prunes = |sink| {
                    scope == StaleScope::LostPartition
                        && record.subset.is_none()
                        && self.run_state.prunes(sink, record)
                        && !supervisor.unfinished().any(|it| (it.0, it.1) == (table, sink))
                };
                let sinks = self.config.recipients.places.iter().copied().zip(&self.config.sinks);
                let sinks: Vec<_> =
                    sinks.filter(|(id, sink)| sink.is_within(scope) && !prunes(*id)).collect();
                // `--until-caught-up` is not paced, since it ends. Nor is a subset, which would go on by rows that are stale.
                let is_due = sinks.is_empty()
                    || record.subset.is_some()
                    || self.run_state.goal.get().is_some()
                    || pacing.admits(table, scope, supervisor.is_backfilling(table), now);
                is_due.then_some((place, sinks))
            });
            stale.collect()
        };
        if due.is_empty() {
            return Ok(());
        }
        let (looked_at, subset) = (schema.catalog.lsn, schema.review.subset.clone());
        let accepted_schema = Arc::make_mut(&mut Rc::make_mut(&mut schema).review.accepted_schema);
        let last_known = accepted_schema.last_snapshot_number;
        for (place, sinks) in due {
            accepted_schema.tables[place].lost_partitions.clear();
            let stale = accepted_schema.tables[place].stale.take();
            let Some(stale) = stale.filter(|_| !sinks.is_empty()) else { continue };
            let number = accepted_schema.next_snapshot_number();
            let record = &mut accepted_schema.tables[place];
            tracing::info!(
                "{}",
                Printable(&format!("{} is stale, and is backfilled: {}", record.name, stale.reason))
            );
            for (_, sink) in sinks {
                record.resync(&sink.name, number, stale.noticed_at.max(looked_at));
            }
            record.healing = Some(Healing::Stale);
        }
        for sink in self.config.sinks.iter().filter(|_| !subset.tables.is_empty()) {
            renew_descendants(&subset, accepted_schema, &sink.name, last_known, looked_at);
        }
        self.replace(schema)?;
        self.announce();
        Ok(())
    }

    fn replace(&self, schema: Rc<Schema>) -> Result<()> {
        self.config.state().save(&*schema.review.accepted_schema)?;
        self.current.send_replace(schema);
        self.show_accepted();
        Ok(())
    }
}
