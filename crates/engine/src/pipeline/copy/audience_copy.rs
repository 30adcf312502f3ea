//! One audience's part in an attempt at a copy: its passes over the tables, and its sinks.

use std::collections::HashSet;

use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::{Lsn, Position};
use walmask_postgres::source::snapshot::Snapshot;
use walmask_sink::settings::CopyMode;
use walmask_sink::{CopyRole, LoadRequest, TableSync, WriteMode};

use super::copy_sink::CopySink;
use super::gaps;
use super::passes::{self, Pass};
use super::removal::{self, Mirror};
use crate::audience::Masking;
use crate::observe::Metrics;
use crate::pipeline::stages::Stages;
use crate::preflight::{AudiencePlan, PlannedTable};
use crate::snapshot_subset::SnapshotSubset;
use crate::source::Source;

pub struct AudienceCopy<'a> {
    pub audience: &'a Masking,
    tables: &'a [PlannedTable],
    /// Its checkpoints are those to commit, once its sinks are open.
    pub plan: AudiencePlan,
    subset: SnapshotSubset,
    passes: Vec<Pass<'a>>,
    mirrors: Vec<Mirror<'a>>,
    /// Once they are open. `None` for one that an earlier attempt has finished.
    pub sinks: Vec<Option<CopySink>>,
}

/// What the sinks of all audiences are opened for.
pub struct Opening<'a> {
    pub job: String,
    pub role: CopyRole,
    pub epoch: &'a str,
    pub lsn: Lsn,
    /// Whether an earlier attempt may have sent rows.
    pub is_retry: bool,
}

impl<'a> AudienceCopy<'a> {
    /// `tables` were taken out of the plan. It may give warnings.
    pub async fn plan(
        audience: &'a Masking,
        (plan, tables): (AudiencePlan, &'a [PlannedTable]),
        subset: SnapshotSubset,
        (snapshot, role): (&Snapshot, CopyRole),
    ) -> Result<(Self, Vec<Diagnostic>)> {
        let Masking { config, mask_registry } = audience;
        let mut passes = passes::plan(tables, snapshot, role).await?;
        let mut warnings = gaps::find(config, &plan, &mut passes, snapshot, mask_registry).await?;
        let mirrors = removal::plan(config, &plan, &mut passes).await?;
        warnings.extend(passes.iter().filter_map(Pass::warning));
        Ok((Self { audience, tables, plan, subset, passes, mirrors, sinks: Vec::new() }, warnings))
    }

    pub async fn open_sinks(
        &mut self,
        source: &Source<'_>,
        snapshot: &Snapshot,
        opening: &Opening<'_>,
    ) -> Result<()> {
        let (config, role) = (&self.audience.config, opening.role);
        let names = || self.tables.iter().map(|planned| planned.table.name.to_string());
        let dropped = if config.copy.mode == CopyMode::Replace { &self.plan.superseded[..] } else { &[] };
        for (index, settings) in config.sinks.iter().enumerate() {
            // What an earlier attempt sent cannot be taken back, but it can be declared void.
            let may_have_rows = opening.is_retry && !settings.capabilities().is_atomic;
            let replaced: HashSet<_> =
                self.mirrors.iter().filter(|it| it.sink == index).filter_map(Mirror::replaced).collect();
            let ordered = self.tables.iter().filter_map(|planned| {
                let write_mode = planned.loads[index].as_ref()?.write_mode;
                let is_void =
                    may_have_rows && write_mode == WriteMode::Fill || replaced.contains(&planned.table.name);
                Some((planned.masker.output.clone(), if is_void { WriteMode::Replace } else { write_mode }))
            });
            let request = LoadRequest {
                job: opening.job.clone(),
                role,
                origin: snapshot.origin,
                tables: ordered.collect(),
                dropped: dropped.to_vec(),
            };
            // Opening also finishes a commit that was cut short.
            let replica = self.plan.replicas[index].take();
            let (bulk_load, found) =
                walmask_sink::open_bulk_load(settings, source.context(), replica, request).await?;
            let checkpoint = &mut self.plan.checkpoints[index];
            if !matches!(role, CopyRole::Shard(_))
                && (&found.epoch, found.position) != (&checkpoint.epoch, checkpoint.position)
            {
                let message = format!("sink {} changed just as the copy began", settings.name);
                return Err(Diagnostic::error(
                    Code::CatalogChanged,
                    message,
                    "let only one walmask write to it",
                ));
            }
            self.sinks.push((found.epoch != opening.epoch).then(|| CopySink::new(bulk_load, names())));

            (checkpoint.epoch, checkpoint.position) =
                (opening.epoch.to_owned(), Position::between_transactions(opening.lsn));
            for name in names() {
                checkpoint.cursors.remove(&name);
                checkpoint.tables.insert(name, TableSync::whole(1, opening.lsn));
            }
        }
        Ok(())
    }

    /// Deletes the rows that have gone from incremental tables. It may give warnings.
    pub async fn remove_rows(&mut self, snapshot: &Snapshot) -> Result<Vec<Diagnostic>> {
        let mut warnings = Vec::new();
        for mirror in &mut self.mirrors {
            let Some(sink) = &mut self.sinks[mirror.sink] else { continue };
            warnings.extend(mirror.remove(sink, snapshot, &self.audience.mask_registry).await?);
        }
        Ok(warnings)
    }

    /// Sends its rows to the stages, and adds the new cursors to the checkpoints.
    pub async fn read(
        &mut self,
        snapshot: (&Snapshot, CopyRole),
        stages: &Stages,
        metrics: &Metrics,
    ) -> Result<()> {
        for pass in &self.passes {
            let cursors = pass.read(snapshot, (self.audience, &self.subset), stages, metrics).await?;
            for (checkpoint, cursor) in self.plan.checkpoints.iter_mut().zip(cursors) {
                checkpoint.cursors.extend(cursor.map(|it| (pass.planned.table.name.to_string(), it)));
            }
        }
        Ok(())
    }

    /// Leaves its sinks nothing to do but commit.
    pub async fn seal(&mut self) -> Result<()> {
        for sink in self.sinks.iter_mut().flatten() {
            let of_shards = sink.run_blocking(|sink| sink.seal()).await?;
            sink.count(of_shards);
        }
        for mirror in &self.mirrors {
            let Some(sink) = &mut self.sinks[mirror.sink] else { continue };
            mirror.refuse_loss(sink).await?;
            mirror.note_rows(&sink.rows, &mut self.plan.checkpoints[mirror.sink]);
        }
        Ok(())
    }
}
