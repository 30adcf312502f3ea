//! The sink's database, held still at one position.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use tokio_postgres::error::SqlState;
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::Lsn;
use walmask_postgres::{STALL, Sql, within_stall};
use walmask_sink::postgres::{self, TargetTable, call, diagnose};
use walmask_sink::{ReadableSink, SinkCheckpoint, SinkContext};

use super::tables::ComparedTable;

pub const POLL: Duration = Duration::from_millis(50);

pub struct Target<'a> {
    pub name: &'a str,
    pub sql: Sql,
    sink: ReadableSink<'a>,
    context: SinkContext<'a>,
    epoch: &'a str,
}

/// A table as the frozen sink holds it.
pub struct FrozenTable {
    pub table: TargetTable,
    /// It has what committed before this place.
    pub through: Lsn,
}

impl<'a> Target<'a> {
    pub async fn connect(sink: ReadableSink<'a>, context: SinkContext<'a>, epoch: &'a str) -> Result<Self> {
        Ok(Self { name: sink.name(), sql: sink.connect().await?, sink, context, epoch })
    }

    /// A checkpoint from the life of another slot counts as empty.
    pub async fn checkpoint(&self) -> Result<SinkCheckpoint> {
        let checkpoint = postgres::read_checkpoint(&self.sql, self.name, self.context).await?;
        Ok(if checkpoint.epoch == self.epoch { checkpoint } else { SinkCheckpoint::default() })
    }

    pub async fn has_reached(&self, compared_tables: &[ComparedTable], goal: Lsn) -> Result<bool> {
        let checkpoint = self.checkpoint().await?;
        let is_entering =
            checkpoint.subset.iter().flat_map(|subset| subset.pending_since).any(|since| since < goal);
        Ok(!is_entering
            && compared_tables.iter().all(|compared| self.through(&checkpoint, compared) >= Some(goal)))
    }

    /// A snapshot that is newer than the record asks for is from a resync since the record was read.
    fn through(
        &self,
        checkpoint: &SinkCheckpoint,
        ComparedTable { record, .. }: &ComparedTable,
    ) -> Option<Lsn> {
        let sync = checkpoint.tables.get(&record.name.to_string());
        let sync = sync.filter(|sync| sync.snapshot_number >= record.snapshot_for(self.name))?;
        Some(sync.snapshot_lsn?.max(checkpoint.position.lsn))
    }

    /// Starts the transaction in which all is compared, and gives each table of which it sees a whole snapshot.
    pub async fn freeze(&self, compared_tables: &[ComparedTable]) -> Result<Vec<Option<FrozenTable>>> {
        let names: Vec<_> = compared_tables.iter().map(|it| self.sink.target_name(&it.table.name)).collect();
        let mut existing = Vec::new();
        for name in &names {
            existing.push(TargetTable::read(&self.sql, name).await?);
        }
        self.lock(existing.iter().flatten()).await?;
        let checkpoint = self.checkpoint().await?;
        let mut all = Vec::new();
        for ((compared, name), locked) in compared_tables.iter().zip(&names).zip(existing) {
            // Its columns may have changed until it was locked.
            let table = locked.and(TargetTable::read(&self.sql, name).await?);
            all.push(
                self.through(&checkpoint, compared)
                    .zip(table)
                    .map(|(through, table)| FrozenTable { table, through }),
            );
        }
        Ok(all)
    }

    /// Locks before the first query takes the snapshot, since a table that is truncated later looks empty to it.
    /// It never queues for one lock while it has another, which could deadlock the sink.
    async fn lock(&self, tables: impl Iterator<Item = &TargetTable>) -> Result<()> {
        let doing = "lock the sink's tables";
        let locks = tables.map(|table| format!("lock {} in access share mode nowait;", table.only()));
        let statements = format!("begin isolation level repeatable read; {}", locks.collect::<String>());
        let began = Instant::now();
        loop {
            match within_stall(doing, self.sql.client.batch_execute(&statements)).await? {
                Err(error) if error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE) => {}
                locked => return locked.map_err(|error| diagnose(doing, &error)),
            }
            if began.elapsed() > STALL {
                let message = format!("a table of sink {} has been locked for 60 s", self.name);
                let remedy = "try again when the resync or the migration there has ended";
                return Err(Diagnostic::error(Code::Stalled, message, remedy));
            }
            call(doing, self.sql.client.batch_execute("rollback")).await?;
            sleep(POLL).await;
        }
    }
}
