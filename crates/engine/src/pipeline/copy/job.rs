//! A copy, and one attempt at it: run preflight, read, seal every sink, and only then commit each.

use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::mpsc::channel;
use std::time::Duration;

use serde_json::json;
use tokio::time::sleep;
use walmask_core::checksum::{sha256, unique_name};
use walmask_core::diagnostic::{Code, Diagnostic, Failure, Result};
use walmask_io::failpoint::{self, Point};
use walmask_mask::Access;
use walmask_postgres::Sql;
use walmask_postgres::source::snapshot::Snapshot;
use walmask_sink::{CopyRole, SinkCheckpoint};

use super::audience_copy::{AudienceCopy, Opening};
use super::shard_coordination::{POLL, ShardCoordinator, SnapshotAnnouncement};
use crate::audience::{Masking, save_histories};
use crate::config::Config;
use crate::masks;
use crate::observe::Metrics;
use crate::pipeline::outcome::Halt;
use crate::pipeline::signals::{StopSignal, listen_for_signals};
use crate::pipeline::sink_driver::SinkDriver;
use crate::pipeline::stages::{Stages, join};
use crate::preflight::{self, CopyPlan, CopyRequest, PlannedTable};
use crate::snapshot_subset::{Scope, SnapshotSubset};
use crate::source::Source;
use crate::state::{CopyAcceptedSchema, Printed, Receipt, SinkReceipt, StateDir};

#[derive(Clone, Copy)]
pub struct CopyOptions {
    pub role: CopyRole,
    pub accept_change: bool,
    /// Whether to go without the high-water marks of incremental tables.
    pub full: bool,
    /// How long a leader and its shards wait for each other.
    pub max_wait: Duration,
}

/// What lasts from one attempt to the next.
pub struct CopyJob<'a> {
    config: &'a Config,
    options: CopyOptions,
    pub audiences: Rc<[Masking]>,
    state: StateDir,
    metrics: Arc<Metrics>,
    pub stop: StopSignal,
    /// Committed with the rows, so that a later attempt knows a sink that has them, even if the answer was lost.
    epoch: String,
    /// `None` until rows may have moved.
    pub receipt: Option<Receipt>,
    /// Whether an attempt has passed preflight, so that the source and the sinks are known to be there.
    pub has_begun: bool,
    /// Shards do their part once, so a leader that has announced its snapshot cannot take another snapshot.
    pub has_announced: bool,
    logged: HashSet<Diagnostic>,
    _lock: Option<File>,
}

impl<'a> CopyJob<'a> {
    pub fn new(config: &'a Config, options: CopyOptions) -> Result<Self, Failure> {
        if options.role != CopyRole::Alone {
            config.refuse_guarantees_for_shards()?;
        }
        let (state, (stop, _)) = (StateDir::new(&config.state_dir), listen_for_signals()?);
        let lock = (!matches!(options.role, CopyRole::Shard(_))).then(|| state.lock()).transpose()?;
        Ok(Self {
            audiences: Masking::load_all(config, Access::Write)?.into(),
            config,
            options,
            state,
            metrics: Arc::default(),
            stop,
            epoch: format!("{}{}", SinkCheckpoint::COPY_EPOCH, unique_name()?),
            receipt: None,
            has_begun: false,
            has_announced: false,
            logged: HashSet::new(),
            _lock: lock,
        })
    }

    /// Logs each warning once, however many attempts find it.
    fn warn(&mut self, warnings: impl IntoIterator<Item = Diagnostic>) {
        let new = warnings.into_iter().filter(|warning| self.logged.insert(warning.clone()));
        new.for_each(|warning| warning.log());
    }

    pub async fn attempt(&mut self) -> Result<(), Halt> {
        let (stop, role) = (self.stop.clone(), self.options.role);
        let source = stop.unless_stopped(Source::connect(self.config)).await?;
        let coordinator = ShardCoordinator::new(&source);
        let Some((mut plan, snapshot, announcement)) = stop.unless_stopped(self.prepare(&source)).await?
        else {
            tracing::info!("the leader already has this shard's rows");
            self.receipt.get_or_insert_default();
            return Ok(());
        };
        let subsets = stop.unless_stopped(self.find_subsets(&plan, &snapshot)).await?;
        let snapshot = if let CopyRole::Shard(shard) = role { snapshot.for_shard(shard) } else { snapshot };
        let audiences = self.audiences.clone();
        let tables: Vec<_> = plan.audiences.iter_mut().map(|it| std::mem::take(&mut it.tables)).collect();
        let (plans, mut copies) =
            (plan.audiences.into_iter().zip(tables.iter().map(Vec::as_slice)), Vec::new());
        for ((audience, plan), subset) in audiences.iter().zip(plans).zip(subsets) {
            let planned = AudienceCopy::plan(audience, plan, subset, (&snapshot, role));
            let (copy, warnings) = stop.unless_stopped(planned).await?;
            self.warn(warnings);
            copies.push(copy);
        }
        let (job, lsn, is_retry) = (announcement.job(), announcement.lsn, self.receipt.is_some());
        let opening = Opening { job, role, epoch: &self.epoch, lsn, is_retry };
        for copy in &mut copies {
            copy.open_sinks(&source, &snapshot, &opening).await?;
        }
        for copy in &mut copies {
            let warnings = stop.unless_stopped(copy.remove_rows(&snapshot)).await?;
            self.warn(warnings);
        }

        let accepted = plan.reviews.into_iter().map(|review| CopyAcceptedSchema {
            origin: plan.origin.clone(),
            accepted_schema: Arc::unwrap_or_clone(review.accepted_schema),
        });
        let accepted: Vec<_> = accepted.collect();
        // From here on rows may be out, so a column that comes later is a new one.
        self.save_accepted(&accepted, |audience| copies[audience].plan.is_first)?;
        for (audience, accepted) in audiences.iter().zip(&accepted) {
            self.receipt
                .get_or_insert_default()
                .note_fingerprints(audience.audience(), &accepted.accepted_schema);
        }
        if let CopyRole::Leader { shards } = role {
            coordinator.announce(&announcement).await?;
            self.has_announced = true;
            tracing::info!("holding snapshot {} for {shards} shards", announcement.snapshot);
        }

        self.send_rows(&source, (&snapshot, &announcement), &mut copies).await?;
        drop(snapshot);
        for copy in &mut copies {
            stop.unless_stopped(copy.seal()).await?;
        }
        if let CopyRole::Shard(shard) = role {
            failpoint::reach(Point::Committing);
            stop.unless_stopped(coordinator.end_shard(&announcement, shard)).await?;
        }
        self.commit(copies, &accepted).await?;
        if let CopyRole::Leader { .. } = role {
            coordinator.dismiss_shards(&announcement).await;
        }
        Ok(())
    }

    /// Gives `None` for a shard that an earlier process has done.
    async fn prepare(
        &mut self,
        source: &Source<'_>,
    ) -> Result<Option<(CopyPlan, Snapshot, SnapshotAnnouncement)>, Halt> {
        let (coordinator, mut announced) = (ShardCoordinator::new(source), None);
        if let CopyRole::Shard(shard) = self.options.role {
            let announcement = announced.insert(coordinator.await_announcement(self.options.max_wait).await?);
            if !coordinator.begin_shard(announcement, shard).await? {
                return Ok(None);
            }
        }
        let CopyOptions { role, accept_change, full, .. } = self.options;
        let request =
            CopyRequest { role, accept_change, full, epoch: Some(&self.epoch), printed: Printed::All };
        let mut plan = preflight::for_copy(source, &self.audiences, request).await?;
        self.warn(Failure::check(std::mem::take(&mut plan.problems))?);
        self.has_begun = true;
        let digest = self.digest(&plan);
        if announced.as_ref().is_some_and(|announcement| announcement.plan != digest) {
            let message = "this shard would copy other tables or mask them otherwise than its leader";
            let remedy = "give it the leader's config, key, flags, number of shards and state directory";
            return Err(Diagnostic::error(Code::ShardFailed, message, remedy).into());
        }
        if let Some(audience) = self.audiences.iter().find(|it| it.config.rule_config.rules.need_mappings()) {
            masks::prepare_mappings(&audience.mask_registry).await?;
        }

        let (tables, mut seen) = (plan.audiences.iter().flat_map(|it| &it.tables), HashSet::new());
        let tables: Vec<_> = tables.map(|planned| &planned.table).filter(|it| seen.insert(it.oid)).collect();
        let lsn = match &announced {
            Some(announcement) => announcement.lsn,
            None => source.server.wal_end_if_shown(&source.sql).await?,
        };
        let sql = Sql::connect_to(source.endpoint, &source.sql.address).await?;
        let snapshot = Snapshot::begin(
            sql,
            announced.as_ref().map(|announcement| &*announcement.snapshot),
            lsn,
            &tables,
        )
        .await?;
        snapshot.confirm_unchanged(&source.sql, &tables).await?;
        failpoint::reach(Point::SnapshotBegun);
        let (mut snapshot, name) = match self.options.role {
            CopyRole::Shard(_) => (snapshot, String::new()),
            CopyRole::Alone => {
                (snapshot.in_parallel(source.endpoint, self.config.source.copy_connections), String::new())
            }
            CopyRole::Leader { .. } => snapshot.export().await.map(|name| (snapshot, name))?,
        };
        let micros = match (&announced, self.options.role) {
            (Some(announcement), _) => announcement.micros,
            (None, CopyRole::Leader { .. }) => coordinator.connected_micros().await?,
            (None, _) => snapshot.origin.micros,
        };
        snapshot.origin.micros = micros;
        Ok(Some((
            plan,
            snapshot,
            announced.unwrap_or(SnapshotAnnouncement { plan: digest, lsn, snapshot: name, micros }),
        )))
    }

    /// For each audience. Each shard finds the whole subset for itself, and a leader reads none of its tables.
    async fn find_subsets(&self, plan: &CopyPlan, snapshot: &Snapshot) -> Result<Vec<SnapshotSubset>> {
        let is_read = |planned: &&PlannedTable| {
            !matches!(self.options.role, CopyRole::Leader { .. }) && planned.loads.iter().any(Option::is_some)
        };
        let mut subsets = Vec::new();
        for ((audience, own), review) in self.audiences.iter().zip(&plan.audiences).zip(&plan.reviews) {
            let scope =
                Scope::new(&plan.catalog, review, own.tables.iter().filter(is_read).map(|it| it.table.oid))?;
            if !scope.tables().is_empty() {
                tracing::info!("finding the subset for {}", audience.audience());
            }
            subsets.push(SnapshotSubset::find(Rc::new(scope), snapshot, &()).await?);
        }
        Ok(subsets)
    }

    /// Covers all that decides which rows a process reads and what it makes of them, the keys included.
    fn digest(&self, plan: &CopyPlan) -> String {
        let shards = match self.options.role {
            CopyRole::Alone => 0,
            CopyRole::Leader { shards } => shards,
            CopyRole::Shard(shard) => shard.count,
        };
        let audiences = self.audiences.iter().zip(&plan.audiences).zip(&plan.reviews);
        let fingerprints = audiences.map(|((audience, own), review)| {
            let records = review.accepted_schema.tables.iter().filter(|it| it.is_active()).map(|record| {
                let columns: Vec<_> =
                    record.live_columns().map(|it| json!([it.name, it.fate, it.fingerprint])).collect();
                json!([record.oid, record.name, record.filter, record.subset, columns])
            });
            let tables = own.tables.iter().map(|planned| {
                let continues: Vec<_> =
                    planned.loads.iter().flatten().map(|load| load.reached.is_some()).collect();
                json!([planned.row_filter, planned.increment.as_ref().map(|it| format!("{it:?}")), continues])
            });
            let all: Vec<_> = records.chain(tables).collect();
            audience.mask_registry.keyring.fingerprint(&json!([shards, audience.sinks(), all]).to_string())
        });
        sha256(fingerprints.collect::<String>().as_bytes())[..8].to_owned()
    }

    /// Saves those of the audiences that are `due`, by their places. A shard only reads the state.
    fn save_accepted(&self, accepted: &[CopyAcceptedSchema], is_due: impl Fn(usize) -> bool) -> Result<()> {
        if matches!(self.options.role, CopyRole::Shard(_)) {
            return Ok(());
        }
        save_histories(&self.audiences)?;
        let mut due: Vec<_> = (0..accepted.len()).filter(|&audience| is_due(audience)).collect();
        // Until a history has its own file, it reads that of the earlier one which it parted from.
        due.sort_by_key(|&audience| Reverse(self.audiences[audience].config.recipients.history.number));
        due.into_iter()
            .try_for_each(|audience| self.audiences[audience].config.state().save(&accepted[audience]))
    }

    /// A leader also waits for its shards.
    async fn send_rows(
        &self,
        source: &Source<'_>,
        (snapshot, announcement): (&Snapshot, &SnapshotAnnouncement),
        copies: &mut [AudienceCopy<'_>],
    ) -> Result<(), Halt> {
        let (stages, (give_back, given_back)) = (Stages::start(self.config, &self.metrics, true)?, channel());
        let mut threads = Vec::new();
        for AudienceCopy { audience, sinks, .. } in copies.iter_mut() {
            for (&place, sink) in audience.sinks().iter().zip(sinks) {
                let Some(sink) = sink.as_mut().and_then(|it| it.sink.take()) else { continue };
                // With no table listed, the driver takes none for one that needs a truncate event.
                let sink = (sink, SinkCheckpoint::default());
                let driver = SinkDriver::new(self.config, (place, audience.audience()), sink, None)?;
                let give_back = give_back.clone();
                let done = move |driver: SinkDriver| drop(give_back.send((place, driver.into_sink())));
                threads.push(stages.add_sink(driver, done)?.thread);
            }
        }
        let (role, awaits_shards) = (self.options.role, Cell::new(true));
        let read = async {
            for copy in copies.iter_mut() {
                copy.read((snapshot, role), &stages, &self.metrics).await?;
            }
            while awaits_shards.get() {
                snapshot.check_alive().await?;
                sleep(POLL).await;
            }
            Ok(())
        };
        let shards = async {
            if let CopyRole::Leader { shards } = role {
                ShardCoordinator::new(source)
                    .await_shards(announcement, shards, self.options.max_wait)
                    .await?;
            }
            awaits_shards.set(false);
            Ok(())
        };
        let sent = tokio::select! {
            sent = self.stop.unless_stopped::<_, Halt>( async { tokio::try_join!(shards, read).map(drop) }) => sent,
            error = stages.failure() => Err(error.into()),
        };
        join(stages.close_all().into_iter().chain(threads)).await?;
        let mut given_back: HashMap<_, _> = given_back.try_iter().collect();
        for AudienceCopy { audience, sinks, .. } in copies {
            for (place, own) in audience.sinks().iter().zip(sinks) {
                let Some((own, (sink, rows))) = own.as_mut().zip(given_back.remove(place)) else { continue };
                own.sink = Some(sink);
                own.count(rows);
            }
        }
        sent
    }

    /// In the config's order.
    async fn commit(&mut self, copies: Vec<AudienceCopy<'_>>, accepted: &[CopyAcceptedSchema]) -> Result<()> {
        let is_shard = matches!(self.options.role, CopyRole::Shard(_));
        let sinks = copies.into_iter().flat_map(|AudienceCopy { audience, plan, sinks, .. }| {
            audience.sinks().iter().zip(sinks).zip(plan.checkpoints)
        });
        let mut sinks: Vec<_> = sinks.collect();
        sinks.sort_by_key(|((place, _), _)| **place);
        let receipt = self.receipt.get_or_insert_default();
        for ((&place, sink), checkpoint) in sinks {
            let settings = &self.config.sinks[place];
            let Some(mut sink) = sink else { continue };
            // Noted first, since a commit whose answer is lost may have gone through.
            receipt.sinks.insert(
                settings.name.clone(),
                SinkReceipt { position: checkpoint.position, rows: sink.rows.clone() },
            );
            if !is_shard {
                failpoint::reach(Point::Committing);
                sink.run_blocking(move |sink| sink.commit(&checkpoint)).await?;
                failpoint::reach(Point::Committed);
                tracing::info!("sink {} has the copy", settings.name);
            }
        }
        self.save_accepted(accepted, |_| true)?;
        self.receipt.iter().filter(|_| !is_shard).try_for_each(|receipt| self.state.save(receipt))
    }
}
