//! Keeps the accepted schema in step with the catalog while the pipeline runs, and tells the supervisor.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Mutex, Notify, watch};
use tokio::time::{sleep, timeout};
use walmask_core::diagnostic::{Failure, Printable, Result};
use walmask_core::event::{Lsn, Oid, TableName};
use walmask_core::policy::{AcceptedSchema, Healing, StaleRows, StaleScope, TableRecord, TableStatus};
use walmask_mask::{MaskRegistry, Masker};
use walmask_postgres::source::{CatalogSnapshot, Visibility};
use walmask_postgres::{Sql, within_stall};

use super::control::Control;
use super::identities::Identities;
use super::outcome::{Ending, Reconnect};
use super::publisher::unpublish_broken;
use super::reporter::Reporter;
use super::run_state::RunState;
use super::supervisor::Event;
use crate::config::Config;
use crate::preflight::{Inputs, Review};
use crate::source::Source;
use crate::state::Resync;

const VISIBILITY_POLL: Duration = Duration::from_millis(5);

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
    pub fn new(catalog: CatalogSnapshot, review: Review) -> Self {
        let reviewed = review.tables.iter().filter(|table| table.status == TableStatus::Active);
        let maskers: HashMap<_, _> =
            reviewed.filter_map(|table| Some((table.oid, table.masker.clone()?))).collect();
        let records = || review.accepted_schema.tables.iter().enumerate().filter(|(_, it)| it.is_active());
        let active = records()
            .filter_map(|(place, it)| Some((it.oid, (place, maskers.get(&it.oid)?.clone()))))
            .collect();
        let by_name = records().map(|(_, record)| (record.name.clone(), record.oid)).collect();
        Self { catalog: Rc::new(catalog), review, active, by_name }
    }

    /// Of an active table.
    pub fn record(&self, table: Oid) -> Option<&TableRecord> {
        Some(&self.review.accepted_schema.tables[self.active.get(&table)?.0])
    }

    /// For rows of an active table's present shape.
    pub fn masker(&self, table: Oid) -> Option<&Arc<Masker>> {
        Some(&self.active.get(&table)?.1)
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
        suspended.filter(|record| self.review.tables.iter().any(|it| it.oid == record.oid && it.is_sound))
    }

    pub fn masker_named(&self, table: &TableName) -> Option<&Arc<Masker>> {
        self.masker(*self.by_name.get(table)?)
    }
}

pub struct SchemaTracker<'a> {
    /// That of `source`, in the form that the console can keep.
    config: &'a Arc<Config>,
    mask_registry: &'a MaskRegistry,
    reporter: &'a Reporter,
    source: &'a Source<'a>,
    control: &'a Control,
    run_state: &'a RunState,
    pub identities: &'a Identities,
    current: watch::Sender<Rc<Schema>>,
    /// The transactions whose work the last look at the catalog saw.
    seen: RefCell<Visibility>,
    /// A look at the catalog is a transaction on the source's connection, so other questions take turns with it.
    connection: Mutex<()>,
    wanted: Notify,
    /// How many looks have begun, and how many have ended.
    begun: Cell<u64>,
    ended: watch::Sender<u64>,
}

impl<'a> SchemaTracker<'a> {
    pub fn new(
        (config, mask_registry): (&'a Arc<Config>, &'a MaskRegistry),
        reporter: &'a Reporter,
        source: &'a Source<'a>,
        (control, run_state, identities): (&'a Control, &'a RunState, &'a Identities),
        schema: Schema,
    ) -> Result<Self> {
        let (seen, current) =
            (RefCell::new(schema.catalog.visibility.clone()), watch::Sender::new(Rc::new(schema)));
        let (connection, wanted, begun, ended) = <_>::default();
        let tracker = Self {
            config,
            mask_registry,
            reporter,
            source,
            control,
            run_state,
            identities,
            current,
            seen,
            connection,
            wanted,
            begun,
            ended,
        };
        tracker.announce();
        tracker.heal()?;
        Ok(tracker)
    }

    pub fn current(&self) -> Rc<Schema> {
        self.current.borrow().clone()
    }

    pub fn subscribe(&self) -> watch::Receiver<Rc<Schema>> {
        self.current.subscribe()
    }

    /// For a question that waits for no lock, or only briefly, and leaves no transaction open.
    pub async fn ask<T>(&self, question: impl AsyncFnOnce(&Sql) -> Result<T>) -> Result<T> {
        let _turn = self.connection.lock().await;
        question(&self.source.sql).await
    }

    /// Looks at the catalog on a timer and when asked to, until that ends the attempt.
    pub async fn keep_looking(&self) -> Result<Ending, Failure> {
        loop {
            tokio::select! {
                _ = timeout(self.config.source.rescan, self.wanted.notified()) => {}
                () = self.identities.watch.unpublished.notified() => {}
            }
            if let Some(ending) = self.look(&[]).await? {
                return Ok(ending);
            }
        }
    }

    /// Waits for a look that begins after this call. That look may end the attempt instead.
    pub async fn rescan(&self) {
        let next = self.begun.get() + 1;
        self.wanted.notify_one();
        let _ = self.ended.subscribe().wait_for(|&ended| ended >= next).await;
    }

    /// Reviews the catalog again, and accepts these resyncs. It may be cancelled only with the attempt.
    ///
    /// A suspension begins and ends only between attempts, where each sink's place in the table's changes is known.
    pub async fn look(&self, resyncs: &[Resync]) -> Result<Option<Ending>, Failure> {
        let Source { config, sql, server, .. } = self.source;
        let _turn = self.connection.lock().await;
        self.begun.update(|begun| begun + 1);
        let known = self.current();
        let catalog =
            known.catalog.retake(sql, server, &config.source, &known.review.accepted_schema).await?;
        drop(known);
        let visibility = catalog.visibility.clone();
        if !resyncs.is_empty() || !catalog.shows_the_same_as(&self.current().catalog) {
            unpublish_broken(self.source, &catalog).await?;
            let before = self.current();
            let accepted = &before.review.accepted_schema;
            let inputs = Inputs {
                resyncs,
                may_suspend: true,
                ..Inputs::new(config, server, self.mask_registry, &catalog, Some(accepted))
            };
            let mut review = Review::of(inputs);
            self.reporter.show_review(self.config, Inputs { accepted: None, ..inputs }, &review);
            self.reporter.warn(Failure::check(std::mem::take(&mut review.problems))?);
            if suspended(&review.accepted_schema).ne(suspended(accepted)) {
                return Ok(Some(Ending::Reconnect(Reconnect::SuspensionsChanged)));
            }
            if review.accepted_schema != *accepted {
                self.reporter.save_accepted_schema(&review.accepted_schema)?;
            }
            self.current.send_replace(Rc::new(Schema::new(catalog, review)));
            self.announce();
            self.heal()?;
        }
        self.seen.replace(visibility);
        self.ended.send_replace(self.begun.get());
        Ok(None)
    }

    fn announce(&self) {
        let schema = self.current();
        schema.active.values().for_each(|(_, masker)| self.reporter.metrics.create_series(masker));
        self.control.tell(Event::SchemaChanged(&schema.review.accepted_schema));
    }

    /// Makes sure that the accepted schema knows all that had happened to a table by the end of a transaction.
    pub async fn catch_up(&self, table: Oid, transaction: u32) -> Result<()> {
        if self.seen.borrow().sees(transaction) {
            return Ok(());
        }
        self.wait_until_visible(transaction).await?;
        if !self.ask(async |sql| self.current().catalog.still_holds_for(sql, table).await).await? {
            self.rescan().await;
        }
        Ok(())
    }

    /// Makes sure that the last look at the catalog saw a transaction.
    pub async fn see(&self, transaction: u32) -> Result<Visibility> {
        if !self.seen.borrow().sees(transaction) {
            self.wait_until_visible(transaction).await?;
            self.rescan().await;
        }
        Ok(self.seen.borrow().clone())
    }

    async fn wait_until_visible(&self, transaction: u32) -> Result<()> {
        let wait = async {
            while !self.ask(Visibility::now).await?.sees_streamed(transaction) {
                sleep(VISIBILITY_POLL).await;
            }
            Ok(())
        };
        within_stall("see a commit that waits for a synchronous standby", wait).await?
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
            let (supervisor, mut pacing) = (self.control.read(), self.run_state.pacing.borrow_mut());
            pacing.follow(|table| supervisor.is_backfilling(table), now);
            let records = schema.review.accepted_schema.tables.iter().enumerate();
            let stale = records.filter(|(_, it)| it.is_active()).filter_map(|(place, record)| {
                let (table, scope) = (&record.name, record.stale.as_ref()?.scope);
                let prunes = |sink| {
                    scope == StaleScope::LostPartition
                        && self.run_state.prunes(sink, record)
                        && !supervisor.unfinished().any(|it| (it.0, it.1) == (table, sink))
                };
                let sinks = self.config.sinks.iter().enumerate();
                let sinks: Vec<_> =
                    sinks.filter(|(id, sink)| sink.is_within(scope) && !prunes(*id)).collect();
                // `--until-caught-up` is not paced, since it ends.
                let is_due = sinks.is_empty()
                    || self.run_state.goal.get().is_some()
                    || pacing.admits(table, scope, supervisor.is_backfilling(table), now);
                is_due.then_some((place, sinks))
            });
            stale.collect()
        };
        if due.is_empty() {
            return Ok(());
        }
        let (looked_at, accepted_schema) =
            (schema.catalog.lsn, Arc::make_mut(&mut Rc::make_mut(&mut schema).review.accepted_schema));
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
        self.replace(schema)?;
        self.announce();
        Ok(())
    }

    fn replace(&self, schema: Rc<Schema>) -> Result<()> {
        self.reporter.save_accepted_schema(&schema.review.accepted_schema)?;
        self.current.send_replace(schema);
        Ok(())
    }
}

/// Each suspended table, with the sinks that it is suspended in unless that is all.
fn suspended(accepted_schema: &AcceptedSchema) -> impl Iterator<Item = (&TableName, Vec<&String>)> {
    let records = accepted_schema.tables.iter().filter(|record| !record.suspensions().is_empty());
    records.map(|record| (&record.name, record.suspended_in.keys().filter(|_| record.is_active()).collect()))
}
