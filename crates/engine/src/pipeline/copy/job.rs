//! A copy, and one attempt at it: run preflight, read, seal every sink, and only then commit each.

use std::cell::Cell;
use std::collections::HashSet;
use std::fs::File;
use std::sync::Arc;
use std::sync::mpsc::channel;
use std::time::Duration;

use serde_json::json;
use tokio::time::sleep;
use walmask_core::checksum::unique_name;
use walmask_core::diagnostic::{Code, Diagnostic, Failure, Result};
use walmask_core::event::{Lsn, Position};
use walmask_io::failpoint::{self, Point};
use walmask_mask::{Access, MaskRegistry};
use walmask_postgres::Sql;
use walmask_postgres::source::snapshot::Snapshot;
use walmask_sink::settings::CopyMode;
use walmask_sink::{CopyRole, LoadRequest, SinkCheckpoint, TableSync, WriteMode};

use super::copy_sink::CopySink;
use super::gaps;
use super::passes::{self, Pass};
use super::removal::{self, Mirror};
use super::shard_coordination::{POLL, ShardCoordinator, SnapshotAnnouncement};
use crate::config::Config;
use crate::masks;
use crate::observe::Metrics;
use crate::pipeline::outcome::Halt;
use crate::pipeline::signals::{StopSignal, listen_for_signals};
use crate::pipeline::sink_driver::SinkDriver;
use crate::pipeline::stages::{Stages, join};
use crate::preflight::{self, CopyPlan, CopyRequest, PlannedTable};
use crate::source::Source;
use crate::state::{CopyAcceptedSchema, Receipt, SinkReceipt, StateDir};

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
    mask_registry: MaskRegistry,
    state: StateDir,
    metrics: Arc<Metrics>,
    pub stop: StopSignal,
    /// Committed with the rows, so that a later attempt knows a sink that has them, even if the answer was lost.
    epoch: String,
    /// `None` until rows may have moved.
    pub receipt: Option<Receipt>,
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
        let mask_registry = masks::load(config, Access::Write)?;
        Ok(Self {
            mask_registry,
            config,
            options,
            state,
            metrics: Arc::default(),
            stop,
            epoch: format!("{}{}", SinkCheckpoint::COPY_EPOCH, unique_name()?),
            receipt: None,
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
        let tables = std::mem::take(&mut plan.tables);
        let mut passes = stop.unless_stopped(passes::plan(&tables, &snapshot, role)).await?;
        let found = gaps::find(self.config, &plan, &mut passes, &snapshot, &self.mask_registry);
        let warnings = stop.unless_stopped(found).await?;
        self.warn(warnings);
        let mut mirrors = stop.unless_stopped(removal::plan(self.config, &plan, &mut passes)).await?;
        self.warn(passes.iter().filter_map(Pass::warning));
        let mut sinks =
            self.open_sinks(&source, &mut plan, (&tables, &mirrors), (&snapshot, &announcement)).await?;
        for mirror in &mut mirrors {
            let Some(sink) = &mut sinks[mirror.sink] else { continue };
            let removed = mirror.remove(sink, &snapshot, &self.mask_registry);
            let warning = stop.unless_stopped(removed).await?;
            self.warn(warning);
        }
        let accepted = CopyAcceptedSchema {
            origin: plan.origin,
            accepted_schema: Arc::unwrap_or_clone(plan.review.accepted_schema),
        };
        // From here on rows may be out, so a column that comes later is a new one.
        if plan.is_first && !matches!(role, CopyRole::Shard(_)) {
            self.state.save(&accepted)?;
        }
        self.receipt
            .get_or_insert_default()
            .note_fingerprints(&self.config.recipients.audience, &accepted.accepted_schema);
        if let CopyRole::Leader { shards } = role {
            coordinator.announce(&announcement).await?;
            self.has_announced = true;
            tracing::info!("holding snapshot {} for {shards} shards", announcement.snapshot);
        }

        let mut checkpoints = self.next_checkpoints(plan.checkpoints, &tables, announcement.lsn);
        self.send_rows(&source, (&snapshot, &announcement), &passes, &mut sinks, &mut checkpoints).await?;
        drop(snapshot);
        for sink in sinks.iter_mut().flatten() {
            let of_shards = stop.unless_stopped(sink.run_blocking(|sink| sink.seal())).await?;
            sink.count(of_shards);
        }
        for mirror in &mirrors {
            let Some(sink) = &mut sinks[mirror.sink] else { continue };
            stop.unless_stopped(mirror.refuse_loss(sink)).await?;
        }
        for (index, (sink, checkpoint)) in sinks.iter().zip(&mut checkpoints).enumerate() {
            let sent = sink.as_ref().map(|sink| sink.rows.clone()).unwrap_or_default();
            mirrors
                .iter()
                .filter(|it| it.sink == index)
                .for_each(|mirror| mirror.note_rows(&sent, checkpoint));
        }
        if let CopyRole::Shard(shard) = role {
            failpoint::reach(Point::Committing);
            stop.unless_stopped(coordinator.end_shard(&announcement, shard)).await?;
        }
        self.commit(sinks, checkpoints, &accepted).await?;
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
        let request = CopyRequest { role, accept_change, full, epoch: Some(&self.epoch) };
        let mut plan = preflight::for_copy(source, &self.mask_registry, request).await?;
        self.warn(Failure::check(std::mem::take(&mut plan.review.problems))?);
        let digest = self.digest(&plan);
        if announced.as_ref().is_some_and(|announcement| announcement.plan != digest) {
            let message = "this shard would copy other tables or mask them otherwise than its leader";
            let remedy = "give it the leader's config, key, flags, number of shards and state directory";
            return Err(Diagnostic::error(Code::ShardFailed, message, remedy).into());
        }
        if self.config.rule_config.rules.need_mappings() {
            masks::prepare_mappings(&self.mask_registry).await?;
        }

        let tables: Vec<_> = plan.tables.iter().map(|planned| &planned.table).collect();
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
            CopyRole::Shard(shard) => (snapshot.for_shard(shard), String::new()),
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

    /// Covers all that decides which rows a process reads and what it makes of them, the key included.
    fn digest(&self, plan: &CopyPlan) -> String {
        let records =
            plan.review.accepted_schema.tables.iter().filter(|record| record.is_active()).map(|record| {
                let columns: Vec<_> =
                    record.live_columns().map(|it| json!([it.name, it.fate, it.fingerprint])).collect();
                json!([record.oid, record.name, record.filter, columns])
            });
        let tables = plan.tables.iter().map(|planned| {
            let continues: Vec<_> =
                planned.loads.iter().flatten().map(|load| load.reached.is_some()).collect();
            json!([planned.row_filter, planned.increment.as_ref().map(|it| format!("{it:?}")), continues])
        });
        let shards = match self.options.role {
            CopyRole::Alone => 0,
            CopyRole::Leader { shards } => shards,
            CopyRole::Shard(shard) => shard.count,
        };
        let all: Vec<_> = records.chain(tables).collect();
        self.mask_registry.keyring.fingerprint(&json!([shards, all]).to_string())[..8].to_owned()
    }

    /// Gives `None` for a sink that an earlier attempt has finished.
    async fn open_sinks(
        &self,
        source: &Source<'_>,
        plan: &mut CopyPlan,
        (tables, mirrors): (&[PlannedTable], &[Mirror<'_>]),
        (snapshot, announcement): (&Snapshot, &SnapshotAnnouncement),
    ) -> Result<Vec<Option<CopySink>>> {
        let (mut sinks, role) = (Vec::new(), self.options.role);
        let dropped =
            if self.config.copy.mode == CopyMode::Replace { plan.superseded(tables) } else { Vec::new() };
        for (index, settings) in self.config.sinks.iter().enumerate() {
            // What an earlier attempt sent cannot be taken back, but it can be declared void.
            let may_have_rows = self.receipt.is_some() && !settings.capabilities().is_atomic;
            let replaced: HashSet<_> =
                mirrors.iter().filter(|it| it.sink == index).filter_map(Mirror::replaced).collect();
            let ordered = tables.iter().filter_map(|planned| {
                let write_mode = planned.loads[index].as_ref()?.write_mode;
                let is_void =
                    may_have_rows && write_mode == WriteMode::Fill || replaced.contains(&planned.table.name);
                Some((planned.masker.output.clone(), if is_void { WriteMode::Replace } else { write_mode }))
            });
            let request = LoadRequest {
                job: announcement.job(),
                role,
                origin: snapshot.origin,
                tables: ordered.collect(),
                dropped: dropped.clone(),
            };
            // Opening also finishes a commit that was cut short.
            let (bulk_load, checkpoint) = walmask_sink::open_bulk_load(
                settings,
                source.context(),
                plan.replicas[index].take(),
                request,
            )
            .await?;
            let planned_on = &plan.checkpoints[index];
            if !matches!(role, CopyRole::Shard(_))
                && (&checkpoint.epoch, checkpoint.position) != (&planned_on.epoch, planned_on.position)
            {
                let message = format!("sink {} changed just as the copy began", settings.name);
                return Err(Diagnostic::error(
                    Code::CatalogChanged,
                    message,
                    "let only one walmask write to it",
                ));
            }
            let names = tables.iter().map(|planned| planned.table.name.to_string());
            sinks.push((checkpoint.epoch != self.epoch).then(|| CopySink::new(bulk_load, names)));
        }
        Ok(sinks)
    }

    /// What each sink is to commit, still without the new cursors.
    fn next_checkpoints(
        &self,
        mut checkpoints: Vec<SinkCheckpoint>,
        tables: &[PlannedTable],
        lsn: Lsn,
    ) -> Vec<SinkCheckpoint> {
        for checkpoint in &mut checkpoints {
            (checkpoint.epoch, checkpoint.position) =
                (self.epoch.clone(), Position::between_transactions(lsn));
            for name in tables.iter().map(|planned| planned.table.name.to_string()) {
                checkpoint.cursors.remove(&name);
                checkpoint.tables.insert(name, TableSync::whole(1, lsn));
            }
        }
        checkpoints
    }

    /// A leader also waits for its shards.
    async fn send_rows(
        &self,
        source: &Source<'_>,
        (snapshot, announcement): (&Snapshot, &SnapshotAnnouncement),
        passes: &[Pass<'_>],
        sinks: &mut [Option<CopySink>],
        checkpoints: &mut [SinkCheckpoint],
    ) -> Result<(), Halt> {
        let (stages, (give_back, given_back)) = (Stages::start(self.config, &self.metrics, true)?, channel());
        let mut threads = Vec::new();
        for (index, sink) in sinks.iter_mut().enumerate() {
            let Some(sink) = sink.as_mut().and_then(|it| it.sink.take()) else { continue };
            // With no table listed, the driver takes none for one that needs a truncate event.
            let driver = SinkDriver::new(
                self.config,
                (index, &self.config.recipients.audience),
                (sink, SinkCheckpoint::default()),
                None,
            )?;
            let give_back = give_back.clone();
            threads.push(
                stages
                    .add_sink(driver, move |driver| drop(give_back.send((index, driver.into_sink()))))?
                    .thread,
            );
        }
        let (role, awaits_shards) = (self.options.role, Cell::new(true));
        let read = async {
            for pass in passes {
                let cursors =
                    pass.read((snapshot, role), &stages, &self.mask_registry.keyring, &self.metrics).await?;
                for (checkpoint, cursor) in checkpoints.iter_mut().zip(cursors) {
                    checkpoint.cursors.extend(cursor.map(|it| (pass.planned.table.name.to_string(), it)));
                }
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
        for (index, (sink, rows)) in given_back.try_iter() {
            if let Some(own) = &mut sinks[index] {
                own.sink = Some(sink);
                own.count(rows);
            }
        }
        sent
    }

    async fn commit(
        &mut self,
        sinks: Vec<Option<CopySink>>,
        checkpoints: Vec<SinkCheckpoint>,
        accepted: &CopyAcceptedSchema,
    ) -> Result<()> {
        let is_shard = matches!(self.options.role, CopyRole::Shard(_));
        let receipt = self.receipt.get_or_insert_default();
        for ((settings, sink), checkpoint) in self.config.sinks.iter().zip(sinks).zip(checkpoints) {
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
        if is_shard { Ok(()) } else { self.state.save(accepted).and_then(|()| self.state.save(receipt)) }
    }
}
