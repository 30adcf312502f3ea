//! The sink's database, held still at one position.

use tokio::time::{Instant, sleep};
use tokio_postgres::error::SqlState;

use super::POLL;
use super::subject::Subject;
use crate::config::PostgresSettings;
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::event::Lsn;
use crate::postgres::{STALL, Sql, within_stall};
use crate::sink::postgres::{self, TargetTable, call, diagnose};
use crate::sink::{Feed, Ledger};

pub struct Target<'a> {
    pub name: &'a str,
    pub sql: Sql,
    settings: &'a PostgresSettings,
    feed: Feed<'a>,
    epoch: &'a str,
}

/// A table as the frozen sink holds it.
pub struct Held {
    pub table: TargetTable,
    /// It has what committed before this place.
    pub through: Lsn,
}

impl<'a> Target<'a> {
    pub async fn connect(
        name: &'a str,
        settings: &'a PostgresSettings,
        feed: Feed<'a>,
        epoch: &'a str,
    ) -> Result<Self> {
        Ok(Self { name, sql: postgres::connect(settings).await?, settings, feed, epoch })
    }

    /// A ledger from the life of another slot counts as empty.
    pub async fn ledger(&self) -> Result<Ledger> {
        let ledger = postgres::read_ledger(&self.sql, self.name, self.feed).await?;
        Ok(if ledger.epoch == self.epoch { ledger } else { Ledger::default() })
    }

    pub async fn has_reached(&self, subjects: &[Subject], goal: Lsn) -> Result<bool> {
        let ledger = self.ledger().await?;
        Ok(subjects.iter().all(|subject| self.through(&ledger, subject) >= Some(goal)))
    }

    /// A copy that is newer than the record calls for is from a resync since the record was read.
    fn through(&self, ledger: &Ledger, Subject { record, .. }: &Subject) -> Option<Lsn> {
        let table = record.name.to_string();
        ledger.tables.get(&table).filter(|mark| mark.copy >= record.copy_for(self.name))?;
        Some(ledger.floor(&table)?.lsn)
    }

    /// Starts the transaction in which all is compared, and gives each table of which it sees a whole copy.
    pub async fn freeze(&self, subjects: &[Subject]) -> Result<Vec<Option<Held>>> {
        let names: Vec<_> = subjects.iter().map(|it| self.settings.target_name(&it.table.name)).collect();
        let mut existing = Vec::new();
        for name in &names {
            existing.push(TargetTable::read(&self.sql, name).await?);
        }
        self.lock(existing.iter().flatten()).await?;
        let ledger = self.ledger().await?;
        let mut all = Vec::new();
        for ((subject, name), locked) in subjects.iter().zip(&names).zip(existing) {
            // Its columns may have changed until it was locked.
            let table = locked.and(TargetTable::read(&self.sql, name).await?);
            all.push(
                self.through(&ledger, subject).zip(table).map(|(through, table)| Held { table, through }),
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
