//! Looks at the catalog while the pipeline runs, and has each audience's rules reviewed against what it finds.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, Notify, watch};
use tokio::time::{sleep, timeout};
use walmask_core::diagnostic::{Failure, Result, merge_by_audience};
use walmask_core::event::{Oid, Table, TableName};
use walmask_core::policy::AcceptedSchema;
use walmask_postgres::source::{CatalogSnapshot, Visibility};
use walmask_postgres::{Sql, within_stall};

use super::control::Supervisors;
use super::identities::Identities;
use super::outcome::{Ending, Reconnect};
use super::publisher::unpublish_broken;
use super::reporter::Reporter;
use super::run_state::RunState;
use super::schema_tracker::{Schema, SchemaTracker};
use crate::audience::Masking;
use crate::config::Config;
use crate::preflight::{self, Inputs, Review};
use crate::source::Source;
use crate::state::Resync;

const VISIBILITY_POLL: Duration = Duration::from_millis(5);

pub struct CatalogTracker<'a> {
    /// That of `source`, in the form that the console can keep.
    config: &'a Arc<Config>,
    pub(super) audiences: &'a [Masking],
    pub(super) reporter: &'a Reporter,
    source: &'a Source<'a>,
    pub(super) supervisors: &'a Supervisors,
    pub(super) run_state: &'a RunState,
    pub identities: &'a Identities,
    /// For each audience. All have the same catalog.
    pub(super) schemas: Vec<watch::Sender<Rc<Schema>>>,
    /// The transactions whose work the last look at the catalog saw.
    seen: RefCell<Visibility>,
    /// A look at the catalog is a transaction on the source's connection, so other questions take turns with it.
    connection: Mutex<()>,
    wanted: Notify,
    /// How many looks have begun, and how many have ended.
    begun: Cell<u64>,
    ended: watch::Sender<u64>,
}

impl<'a> CatalogTracker<'a> {
    pub fn new(
        (config, audiences): (&'a Arc<Config>, &'a [Masking]),
        reporter: &'a Reporter,
        source: &'a Source<'a>,
        (supervisors, run_state, identities): (&'a Supervisors, &'a RunState, &'a Identities),
        (catalog, reviews): (CatalogSnapshot, Vec<Review>),
    ) -> Result<Self> {
        let (seen, catalog) = (RefCell::new(catalog.visibility.clone()), Rc::new(catalog));
        let schemas =
            reviews.into_iter().map(|it| watch::Sender::new(Rc::new(Schema::new(catalog.clone(), it))));
        let (connection, wanted, begun, ended) = <_>::default();
        let tracker = Self {
            config,
            audiences,
            reporter,
            source,
            supervisors,
            run_state,
            identities,
            schemas: schemas.collect(),
            seen,
            connection,
            wanted,
            begun,
            ended,
        };
        tracker.each().for_each(|audience| audience.announce());
        tracker.heal_all()?;
        Ok(tracker)
    }

    /// One for each audience.
    pub fn each(&self) -> impl Iterator<Item = SchemaTracker<'_>> {
        (0..self.audiences.len()).map(|audience| SchemaTracker::new(self, audience))
    }

    pub fn heal_all(&self) -> Result<()> {
        self.each().try_for_each(|audience| audience.heal())
    }

    fn catalog(&self) -> Rc<CatalogSnapshot> {
        self.schemas[0].borrow().catalog.clone()
    }

    fn current_schemas(&self) -> Vec<Rc<Schema>> {
        self.each().map(|audience| audience.current()).collect()
    }

    /// The tables that some audience gets. `catalog` is the current one.
    pub fn admitted<'c>(&self, catalog: &'c CatalogSnapshot) -> Vec<&'c Table> {
        preflight::admitted(catalog, self.current_schemas().iter().map(|schema| &schema.review))
    }

    /// Brings the metrics, `/readyz`, the console and the receipt up to date.
    pub(super) fn show_accepted(&self) {
        let schemas = self.current_schemas();
        let accepted = schemas.iter().map(|schema| &schema.review.accepted_schema);
        self.reporter.show_accepted_schemas(self.audiences, &accepted.collect::<Vec<_>>());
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
        let known = self.current_schemas();
        let accepted: Vec<_> = known.iter().map(|schema| &*schema.review.accepted_schema).collect();
        let catalog = self.catalog().retake(sql, server, &config.source, &accepted).await?;
        drop(known);
        let visibility = catalog.visibility.clone();
        if !resyncs.is_empty() || !catalog.shows_the_same_as(&self.catalog()) {
            unpublish_broken(self.source, &catalog).await?;
            if !self.accept(Rc::new(catalog), resyncs)? {
                return Ok(Some(Ending::Reconnect(Reconnect::SuspensionsChanged)));
            }
            self.each().for_each(|audience| audience.announce());
            self.heal_all()?;
        }
        self.seen.replace(visibility);
        self.ended.send_replace(self.begun.get());
        Ok(None)
    }

    /// Makes a catalog the current one, unless a suspension would begin or end.
    fn accept(&self, catalog: Rc<CatalogSnapshot>, resyncs: &[Resync]) -> Result<bool, Failure> {
        let (before, server) = (self.current_schemas(), &self.source.server);
        let accepted = || before.iter().map(|schema| &*schema.review.accepted_schema);
        let review = |(audience, accepted): (&Masking, _)| {
            let inputs =
                Inputs::new(&audience.config, server, &audience.mask_registry, &catalog, Some(accepted));
            Review::of(Inputs { resyncs, may_suspend: true, ..inputs })
        };
        let mut reviews: Vec<_> = self.audiences.iter().zip(accepted()).map(review).collect();
        let problems = self.audiences.iter().zip(&mut reviews);
        let problems = merge_by_audience(
            problems.map(|(it, review)| (it.audience(), std::mem::take(&mut review.problems))).collect(),
        );
        self.reporter.show_reviews((self.config, self.audiences), (server, &catalog), &reviews, &problems);
        self.reporter.warn(Failure::check(problems)?);
        if reviews
            .iter()
            .zip(accepted())
            .any(|(now, before)| suspended(&now.accepted_schema).ne(suspended(before)))
        {
            return Ok(false);
        }
        for ((audience, review), accepted) in self.audiences.iter().zip(&reviews).zip(accepted()) {
            if *review.accepted_schema != *accepted {
                audience.config.state().save(&*review.accepted_schema)?;
            }
        }
        for (current, review) in self.schemas.iter().zip(reviews) {
            current.send_replace(Rc::new(Schema::new(catalog.clone(), review)));
        }
        self.show_accepted();
        Ok(true)
    }

    /// Makes sure that the accepted schema knows all that had happened to a table by the end of a transaction.
    pub async fn catch_up(&self, table: Oid, transaction: u32) -> Result<()> {
        if self.seen.borrow().sees(transaction) {
            return Ok(());
        }
        self.wait_until_visible(transaction).await?;
        if !self.ask(async |sql| self.catalog().still_holds_for(sql, table).await).await? {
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
}

/// Each suspended table, with the sinks that it is suspended in unless that is all.
fn suspended(accepted_schema: &AcceptedSchema) -> impl Iterator<Item = (&TableName, Vec<&String>)> {
    let records = accepted_schema.tables.iter().filter(|record| !record.suspensions().is_empty());
    records.map(|record| (&record.name, record.suspended_in.keys().filter(|_| record.is_active()).collect()))
}
