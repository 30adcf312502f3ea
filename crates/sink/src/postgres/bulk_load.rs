//! `copy` to Postgres, in one transaction.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::{Relation, TableName, quote_identifier};
use walmask_postgres::Sql;

use super::checkpoint_table::{self, CheckpointTable};
use super::incremental::Unlisted;
use super::objects::SchemaWatch;
use super::plan::ReplicaPlan;
use super::session::{FREE_PLANS, connect, diagnose, query};
use super::sink::PostgresSink;
use super::staging::{Staging, staged_table};
use super::statements::widen;
use super::target::TargetTable;
use super::writer::ReplicaWriter;
use crate::settings::PostgresSettings;
use crate::{BatchSlice, CopyRole, ExistingData, LoadRequest, Sink, SinkCheckpoint, SinkContext, WriteMode};

pub struct PostgresBulkLoad {
    /// `None` for a shard. It is dropped before `staging`, whose tables its transaction may have locked.
    sink: Option<PostgresSink>,
    /// `None` for a copy without shards.
    staging: Option<Staging>,
    pub(super) request: LoadRequest,
    is_prepared: bool,
    /// The table of the last rows.
    current: Option<TableName>,
    /// The deletes that wait for the new rows.
    pub(super) postponed: Vec<Unlisted>,
}

pub async fn existing_data(
    settings: &PostgresSettings,
    context: SinkContext<'_>,
    tables: &[TableName],
) -> Result<ExistingData> {
    let sql = connect(settings).await?;
    let mut checkpoint_table =
        CheckpointTable::read(&sql, &checkpoint_table::key(&settings.name, context)).await?;
    checkpoint_table.forget_remapped(settings);
    let mut filled = BTreeSet::new();
    for table in tables {
        // Preflight reports a table that the role may not read.
        let target = TargetTable::read(&sql, &settings.target_name(table)).await?.filter(|it| it.writable);
        let Some(target) = target else { continue };
        if !query(&sql, &format!("select from {} limit 1", target.only()), &[]).await?.is_empty() {
            filled.insert(table.clone());
        }
    }
    Ok(ExistingData { checkpoint: checkpoint_table.checkpoint, filled })
}

impl PostgresBulkLoad {
    /// `replica` is `None` for a shard. It blocks.
    pub(crate) fn open(
        settings: &PostgresSettings,
        context: SinkContext<'_>,
        replica: Option<ReplicaPlan>,
        request: LoadRequest,
    ) -> Result<(Self, SinkCheckpoint)> {
        let opened = replica.map(|mut replica| {
            replica.claimed.clear();
            PostgresSink::open(replica)
        });
        let (mut sink, checkpoint) = opened.transpose()?.unzip();
        if let Some(sink) = &mut sink {
            let continued =
                request.tables.iter().filter(|(_, write_mode)| *write_mode == WriteMode::Continue);
            sink.writer.upserted = continued.map(|(relation, _)| relation.name.clone()).collect();
        }
        let key = checkpoint_table::key(&settings.name, context);
        let staging =
            (request.role != CopyRole::Alone).then(|| Staging::open(settings, &key, &request)).transpose()?;
        let bulk_load =
            Self { sink, staging, request, is_prepared: false, current: None, postponed: Vec::new() };
        Ok((bulk_load, checkpoint.unwrap_or_default()))
    }

    /// Begins the transaction, by making or emptying the tables whose rows do not stay.
    pub(super) fn prepared(&mut self) -> Result<&mut PostgresSink> {
        let unopened = || Diagnostic::error(Code::Internal, "a shard cannot commit", "report this");
        let sink = self.sink.as_mut().ok_or_else(unopened)?;
        if !std::mem::replace(&mut self.is_prepared, true) {
            let emptied = self.request.tables.iter().filter(|(_, write_mode)| !write_mode.adds());
            let emptied: Vec<_> = emptied.map(|(relation, _)| relation.clone()).collect();
            let dropped = &mut self.request.dropped;
            sink.run(async |writer| {
                let gone = writer.untie_gone().await?;
                // An incremental table may be an archive of rows that the source has deleted.
                let cursors = &writer.checkpoint_table.checkpoint.cursors;
                dropped.retain(|table| gone.contains(table) && !cursors.contains_key(&table.to_string()));
                for table in std::mem::take(&mut writer.replica.outdated) {
                    let design = writer.replica.designs[&table].clone();
                    writer.drop_undesigned_keys(&design).await?;
                }
                writer.empty_tables(&emptied).await
            })?;
        }
        Ok(sink)
    }

    fn write_slice(&mut self, slice: BatchSlice<'_>) -> Result<()> {
        if let Some(staging) = &mut self.staging {
            return staging.write(slice);
        }
        let relation = &slice.batch.relation;
        let is_next = self.current.replace(relation.name.clone()).is_some_and(|last| last != relation.name);
        self.prepared()?.run(async |writer| {
            if is_next {
                writer.finish_copy_in().await?;
            }
            // A table that was just emptied has nothing to replace.
            if writer.table(relation).await?.upserts && !writer.load.includes(&relation.name) {
                return writer
                    .apply(&[slice])
                    .await
                    .map_err(|problem| writer.with_incremental_remedy(&relation.name, problem));
            }
            writer.displace(slice).await?;
            writer.copy(slice).await
        })
    }
}

impl Sink for PostgresBulkLoad {
    fn write(&mut self, slices: &[BatchSlice<'_>]) -> Result<()> {
        slices.iter().try_for_each(|slice| self.write_slice(*slice))
    }

    fn removable_rows(&mut self) -> Option<&mut Self> {
        Some(self)
    }

    fn seal(&mut self) -> Result<BTreeMap<String, u64>> {
        self.staging.as_mut().map_or(Ok(()), Staging::commit)?;
        if self.sink.is_none() {
            return Ok(BTreeMap::new());
        }
        let prefix = self.staging.as_ref().map(|staging| staging.prefix.clone());
        let postponed = std::mem::take(&mut self.postponed);
        self.prepared()?;
        let dropped = std::mem::take(&mut self.request.dropped);
        let (tables, role, mut shard_rows) =
            (self.request.tables.clone(), self.request.role, BTreeMap::new());
        self.prepared()?.run(async |writer| {
            writer.finish_copy_in().await?;
            for (index, (relation, _)) in tables.iter().enumerate() {
                // Also gives a table that got no rows its entry in `walmask.sinks`, and any new columns.
                writer.table(relation).await?;
                if let (Some(prefix), CopyRole::Leader { shards }) = (&prefix, role) {
                    let inserted = writer.insert_staged(relation, &staged_table(prefix, index), shards).await;
                    let rows = inserted
                        .map_err(|problem| writer.with_incremental_remedy(&relation.name, problem))?;
                    shard_rows.insert(relation.name.to_string(), rows);
                }
            }
            writer.delete_postponed(&postponed, &tables).await?;
            writer.session.run_deferred_checks().await?;
            for table in &dropped {
                writer.drop_gone(table, &writer.replica.settings.target_name(table)).await?;
            }
            writer.make_hollow_tables().await?;
            writer.create_indexes().await?;
            writer.check_constraints(&tables).await?;
            writer.add_foreign_keys().await?;
            writer.session.execute(FREE_PLANS).await?;
            writer.make_objects().await?;
            let source = Sql::connect_to(&writer.replica.source.0, &writer.replica.source.1);
            if !writer.replica.objects.sequences.is_empty() {
                let mut watch = SchemaWatch::default();
                watch.follow(&writer.replica.objects);
                writer.sequences.positions.extend(watch.moved_sequences(&source.await?).await?);
            }
            let checked = writer.session.sql.client.batch_execute("SET CONSTRAINTS ALL IMMEDIATE").await;
            checked.map_err(|error| diagnose("check the constraints", &error))
        })?;
        Ok(shard_rows)
    }

    fn commit(&mut self, checkpoint: &SinkCheckpoint) -> Result<()> {
        let sink = self.prepared()?;
        sink.commit(checkpoint)?;
        if sink.writer.objects.is_dirty() {
            // What the sink's own role does had to wait for the commit.
            sink.run(async |writer| writer.finish_objects().await)?;
            sink.commit(checkpoint)?;
        }
        Ok(())
    }
}

impl ReplicaWriter {
    /// Moves the staged rows into their table, and counts the shards'. It has no time limit.
    async fn insert_staged(&mut self, relation: &Arc<Relation>, staged: &str, shards: u32) -> Result<u64> {
        let table = self.table(relation).await?;
        let (client, doing) = (&self.session.sql.client, format!("load {}", table.target.name));
        let failed = |error| diagnose(&doing, &error);
        let rows = format!("{staged} u");
        let displace =
            self.displacing_key(relation, &table.target).map(|key| table.displace_selecting(&key, &rows));
        let insert =
            format!("{FREE_PLANS}; {}; {}", displace.unwrap_or_default(), table.insert_selecting(&rows));
        client.batch_execute(&insert).await.map_err(failed)?;
        for column in table.fields.iter().map(|&field| table.column(field)) {
            let Some(sequence) = column.sequence.filter(|_| column.data_type.kind().is_integer()) else {
                continue;
            };
            let name = quote_identifier(&column.name);
            let range = format!("select min({name})::int8, max({name})::int8 from {}", table.target.only());
            let range = client.query_one(&range, &[]).await.map_err(failed)?;
            widen(
                &mut self.sequences.ranges,
                sequence,
                [0, 1].into_iter().filter_map(|end| range.get::<_, Option<i64>>(end)),
            );
        }
        let count = format!("select count(*) from {staged} where part < {shards}");
        Ok(client.query_one(&count, &[]).await.map_err(failed)?.get::<_, i64>(0).unsigned_abs())
    }
}
