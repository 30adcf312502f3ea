//! Has a table backfilled when it has changed in a way that Postgres does not stream.
//!
//! Each such table has a witness, which was taken before its last backfill read it. When the table no longer matches
//! that, it is noted as stale, and only then is the new witness saved.

use std::collections::{BTreeSet, HashMap};
use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use walmask_core::diagnostic::{Failure, Result};
use walmask_core::event::moment::now_micros;
use walmask_core::event::{Oid, Table};
use walmask_core::policy::{StaleScope, TableRecord};
use walmask_io::failpoint::{self, Timer};
use walmask_postgres::Sql;
use walmask_postgres::source::unstreamed::{self, Sessions, Statistics, Transactions};

use super::context::Context;
use super::retry::Backoff;
use super::schema_tracker::Schema;
use crate::state::{StateDir, Witness, Witnesses};

const INTERVAL: Duration = Duration::from_secs(1);
/// An idle session reports its counts within ten seconds.
const REPORT_DELAY: Duration = Duration::from_secs(11);
/// A session whose transaction ends this long after its last report makes another at once.
const REPORT_INTERVAL: Duration = Duration::from_secs(1);
/// Checksums rest this many times as long as they took, and at least for `LEAST_REST`.
const REST: u32 = 20;
const LEAST_REST: Duration = Duration::from_secs(5);

/// The tables that have a witness, each with the number of its admission.
#[derive(Default)]
pub struct Witnessed(watch::Sender<BTreeSet<(Oid, u64)>>);

impl Witnessed {
    /// Waits until a backfill may read the table.
    pub async fn wait_for(&self, context: &Context<'_>, table: Oid) {
        let is_ready = |witnessed: &BTreeSet<_>| {
            let schema = context.tracker.current();
            schema
                .record(table)
                .is_none_or(|it| !it.is_refreshed() || witnessed.contains(&(table, it.snapshot_number)))
        };
        let _ = self.0.subscribe().wait_for(is_ready).await;
    }
}

/// Whether `--until-caught-up` knows of every unstreamed change from before its goal.
pub fn is_settled(context: &Context<'_>) -> bool {
    let (schema, compared) = (context.tracker.current(), context.own.compared.borrow());
    refreshed(&schema).all(|(record, _)| compared.contains(&record.oid))
}

fn refreshed(schema: &Schema) -> impl Iterator<Item = (&TableRecord, &Table)> {
    let records =
        schema.review.accepted_schema.tables.iter().filter(|it| it.is_active() && it.is_refreshed());
    records.filter_map(|record| Some((record, schema.catalog.table(record.oid)?)))
}

/// Runs until it meets an error that cannot pass.
pub async fn keep_refreshing(context: &Context<'_>) -> Failure {
    let state = context.masking.config.state();
    // A table whose witness is lost gets a backfill.
    let stored = state.load_own::<Witnesses>().ok().flatten().filter(|it| it.epoch == context.epoch);
    let witnesses = stored.unwrap_or_else(|| Witnesses { epoch: context.epoch.to_owned(), ..<_>::default() });
    context.own.witnessed.0.send_replace(BTreeSet::new());
    let (began, unreported) = (Instant::now(), None);
    let mut refresher = Refresher { context, state, witnesses, began, unreported, next_checksums: began };
    let mut backoff = Backoff::default();
    loop {
        let Err(error) = refresher.watch().await;
        if !error.code.is_transient() {
            return error.into();
        }
        backoff.wait_after([&error]).await;
    }
}

struct Refresher<'a> {
    context: &'a Context<'a>,
    state: StateDir,
    witnesses: Witnesses,
    began: Instant,
    /// The sessions that may not have reported their changes from before `began`.
    unreported: Option<Transactions>,
    next_checksums: Instant,
}

#[derive(Clone, Copy, PartialEq)]
enum Round {
    /// Only takes the witnesses that are missing.
    Admit,
    Compare,
    /// A session may have changes that it has not reported.
    Doubt,
}

impl Refresher<'_> {
    async fn watch(&mut self) -> Result<Infallible> {
        let Context { source, tracker, run_state, .. } = *self.context;
        let mut schemas = tracker.subscribe();
        let _ = schemas.wait_for(|schema| refreshed(schema).next().is_some()).await;
        let sql = Sql::connect_to(source.endpoint, &source.sql.address).await?;
        sql.execute("set a timeout", "set lock_timeout = '1s'").await?;
        loop {
            let has_goal = run_state.goal.get().is_some();
            let round = if has_goal { self.round_for_goal(&sql).await? } else { Round::Compare };
            let seen = self.look(&sql, round).await?;
            if has_goal && round != Round::Admit {
                self.context.own.compared.borrow_mut().extend(seen);
            }
            let _ = timeout(failpoint::shorten(Timer::Pace, INTERVAL), schemas.changed()).await;
        }
    }

    /// `--until-caught-up` compares once, when all that came before it is counted. So it ends under constant updates.
    async fn round_for_goal(&mut self, sql: &Sql) -> Result<Round> {
        if is_settled(self.context) {
            return Ok(Round::Admit);
        }
        let waited = self.began.elapsed();
        let sessions = Sessions::read(sql, REPORT_DELAY.as_secs_f64()).await?;
        if self.context.source.server.major_version < 15 {
            // An idle session reports only after its next transaction, and the collector hears of it a little later.
            sleep(REPORT_INTERVAL).await;
            return Ok(if sessions.transactions.is_empty() { Round::Compare } else { Round::Doubt });
        }
        match &mut self.unreported {
            Some(unreported) => unreported.forget_reported(&sessions.transactions, waited >= REPORT_DELAY),
            None if waited >= REPORT_INTERVAL => self.unreported = Some(sessions.transactions),
            None => {}
        }
        Ok(match () {
            () if !sessions.may_have_counts => Round::Compare,
            () if waited < REPORT_DELAY => Round::Admit,
            () if self.unreported.as_ref().is_some_and(Transactions::is_empty) => Round::Compare,
            () => Round::Doubt,
        })
    }

    /// Gives the tables that it looked at. A lock may keep it from some.
    async fn look(&mut self, sql: &Sql, round: Round) -> Result<Vec<Oid>> {
        let (context, schema) = (self.context, self.context.tracker.current());
        let leaves: Vec<_> = refreshed(&schema).flat_map(|(_, it)| &it.leaves).map(|leaf| leaf.oid).collect();
        let statistics = Statistics::read(sql, &leaves).await?;
        let began = Instant::now();
        let are_checksums_due = self.next_checksums <= began || context.run_state.goal.get().is_some();
        let (mut taken, mut seen) = (HashMap::new(), Vec::new());
        for (record, table) in refreshed(&schema) {
            let earlier =
                self.witnesses.tables.get(&table.oid).filter(|it| it.admitted_as == record.snapshot_number);
            let is_compared = context.own.compared.borrow().contains(&table.oid);
            if earlier.is_some() && (round == Round::Admit || is_compared) {
                continue;
            }
            let mut witness = counted(record, table, &statistics);
            witness.checksum = match earlier {
                Some(earlier) if !are_checksums_due => earlier.checksum.clone(),
                _ => match self.checksum(sql, &schema, table, statistics.era.is_some()).await {
                    Err(error) if error.is_lock_timeout() => continue,
                    // One that cannot be read equals no other. The backfill then meets the same fault, and explains it.
                    sums => sums.unwrap_or_else(|_| Some(now_micros().to_string())),
                },
            };
            let change = match earlier {
                Some(_) if round == Round::Doubt && !witness.counts.is_empty() => {
                    Some("a session may have changed it, and has not yet reported that")
                }
                Some(earlier) => witness.change_since(earlier),
                None => {
                    let is_loaded = (context.config.source.snapshot || record.late)
                        && !context.control.read().is_backfilling(&record.name);
                    is_loaded.then_some("nothing shows whether it has changed")
                }
            };
            if let Some(reason) = change {
                context.tracker.note_stale(table.oid, (reason.to_owned(), StaleScope::Unstreamed)).await?;
            }
            seen.push(table.oid);
            if earlier != Some(&witness) {
                taken.insert(table.oid, witness);
            }
        }
        if are_checksums_due {
            let rest = (began.elapsed() * REST).max(failpoint::shorten(Timer::Pace, LEAST_REST));
            self.next_checksums = Instant::now() + rest;
        }
        if !taken.is_empty() {
            self.witnesses.tables.extend(taken);
            self.witnesses
                .tables
                .retain(|&table, _| schema.record(table).is_some_and(TableRecord::is_refreshed));
            self.state.save(&self.witnesses)?;
        }
        let witnessed = self.witnesses.tables.iter().map(|(&table, it)| (table, it.admitted_as));
        context.own.witnessed.0.send_replace(witnessed.collect());
        Ok(seen)
    }

    /// Of the foreign partitions, or of the whole table where nothing is counted.
    async fn checksum(
        &self,
        sql: &Sql,
        schema: &Schema,
        table: &Table,
        is_counted: bool,
    ) -> Result<Option<String>> {
        let is_foreign = |name: &&_| table.leaves.iter().all(|leaf| leaf.name != **name);
        let parts: Vec<_> = match is_counted {
            true => table.partitions_without_wal.iter().filter(is_foreign).collect(),
            false => vec![&table.name],
        };
        let Some(masker) = schema.masker(table.oid).filter(|_| !parts.is_empty()) else { return Ok(None) };
        let columns: Vec<_> = masker.input.fields.iter().map(|field| &*field.name).collect();
        let sums = unstreamed::checksum(sql, (&table.name, table.partitioned), &parts, &columns).await?;
        Ok(Some(self.context.mask_registry.keyring.fingerprint(&sums)))
    }
}

/// An unlogged partition's inserts are not streamed either.
fn counted(record: &TableRecord, table: &Table, statistics: &Statistics) -> Witness {
    let counts = table.leaves.iter().filter(|_| statistics.era.is_some()).filter_map(|leaf| {
        let counts = statistics.counts.get(&leaf.oid).copied().unwrap_or_default();
        match table.partitions_without_wal.contains(&leaf.name) {
            true => Some((leaf.oid, counts.inserted + counts.updated_or_deleted)),
            false => record.is_insert_only.then_some((leaf.oid, counts.updated_or_deleted)),
        }
    });
    let (admitted_as, era) = (record.snapshot_number, statistics.era.clone());
    Witness { admitted_as, era, counts: counts.collect(), checksum: None }
}
