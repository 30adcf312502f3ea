//! Masks the source afresh, and compares it with a Postgres sink.
//!
//! The two are never at one moment while writes go on. So a temporary slot gives a snapshot of the source at some
//! place, the sink is frozen at or beyond that place, and the slot's changes in between are added to the snapshot.

mod changes;
mod comparison;
mod moves;
mod moving_keys;
mod report;
mod rows;
mod schema;
mod tables;
mod target;
mod window;

use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use comparison::Comparison;
use moves::MovingSubset;
pub use report::{ComparisonResult, SinkReport, TableReport};
use tables::ComparedTable;
use target::{FrozenTable, POLL, Target};
use tokio::time::{Instant, sleep};
use walmask_core::diagnostic::{Code, Diagnostic, Failure, Printable, Result, Severity};
use walmask_core::event::{Lsn, TableName};
use walmask_mask::MaskRegistry;
use walmask_postgres::Sql;
use walmask_postgres::source::connection::Connection;
use walmask_postgres::source::slot::{self, Exported, Slot, gap};
use walmask_postgres::source::snapshot::Snapshot;
use walmask_sink::ReadableSink;
use window::Window;

use crate::snapshot_subset::ChangeLog;
use crate::source::Source;
use crate::state::{SlotCheckpoint, StateDir};

/// How often a start is tried that a migration or a truncate keeps getting in the way of.
const STARTS: usize = 5;
const BLOCKER_POLL: Duration = Duration::from_secs(1);

/// For the sinks of one audience, whose config its source has.
pub struct Verifier<'a> {
    pub source: Source<'a>,
    pub mask_registry: &'a MaskRegistry,
    pub slot_checkpoint: SlotCheckpoint,
    /// `None` stands for all that are delivered.
    pub tables: Option<Vec<TableName>>,
    /// How long to wait for the source's open transactions, and then for a sink to catch up.
    pub max_wait: Duration,
}

/// The source and one sink, each held still, and the changes that lie between them.
pub struct Verification<'a> {
    verifier: &'a Verifier<'a>,
    compared_tables: Vec<ComparedTable>,
    /// The tables that `run` does not deliver at present.
    held_up: Vec<TableReport>,
    snapshot: Snapshot,
    target: Target<'a>,
    /// For each compared table.
    frozen: Vec<Option<FrozenTable>>,
    window: Window,
    narrowed: ChangeLog,
}

impl<'a> Verifier<'a> {
    pub async fn start(&'a self, sink: ReadableSink<'a>) -> Result<Verification<'a>, Failure> {
        for _ in 1..STARTS {
            match self.try_start(sink).await {
                Err(failure) if failure.errors().all(|error| error.code == Code::CatalogChanged) => {}
                started => return started,
            }
        }
        let reword = |problem: Diagnostic| match problem.code {
            Code::CatalogChanged => {
                problem.with_remedy("try again when no migration or truncate is under way")
            }
            _ => problem,
        };
        let started = self.try_start(sink).await;
        started.map_err(|failure| Failure(failure.0.into_iter().map(reword).collect()))
    }

    async fn try_start(&'a self, sink: ReadableSink<'a>) -> Result<Verification<'a>, Failure> {
        let source = &self.source;
        let mut connection = source.replication().await?;
        if connection.identify().await?.id != self.slot_checkpoint.system_id
            || source.server.database != self.slot_checkpoint.database
        {
            return Err(gap("the state belongs to another server or database").into());
        }
        let (compared_tables, scope, held_up) =
            tables::review(source, self.mask_registry, self.tables.as_deref(), sink.name()).await?;
        let target = Target::connect(sink, source.context(), &self.slot_checkpoint.epoch).await?;

        // These locks also keep every truncate and change of shape out of the window.
        let exported = self.create_slot(&mut connection).await?;
        let scope = Rc::new(scope);
        let tables = scope.tables_with(compared_tables.iter().map(|compared| &compared.table));
        let sql = Sql::connect_to(source.endpoint, &source.sql.address).await?;
        let snapshot = Snapshot::begin(sql, Some(&exported.name), exported.lsn, &tables).await?;
        snapshot.confirm_unchanged(&source.sql, &tables).await?;

        self.wait_for_sink(&target, &compared_tables, exported.lsn).await?;
        let frozen = target.freeze(&compared_tables).await?;
        let (window, narrowed) =
            Window::read(source, (connection, exported.lsn), &compared_tables, &frozen, &scope).await?;
        Ok(Verification {
            verifier: self,
            compared_tables,
            held_up,
            snapshot,
            target,
            frozen,
            window,
            narrowed,
        })
    }

    /// Gives up on a transaction that stays open, since a slot cannot start before that ends.
    async fn create_slot(&self, connection: &mut Connection) -> Result<Exported> {
        let (Source { sql, server, .. }, walsender) = (&self.source, connection.pid);
        let began = Instant::now();
        let watch = async {
            let mut told = None;
            loop {
                sleep(BLOCKER_POLL).await;
                let Some(blocker) = slot::blocker(sql, walsender).await? else { continue };
                if began.elapsed() >= self.max_wait {
                    return Err(blocker.with_severity(Severity::Error));
                }
                if told.as_ref() != Some(&blocker) {
                    told.insert(blocker).log();
                }
            }
        };
        let gave_up = tokio::select! {
            created = connection.create_slot(server, None) => return created,
            gave_up = watch => gave_up,
        };
        slot::end_walsender(sql, walsender).await.and(gave_up)
    }

    /// Returns once the sink has reached `goal`, or has no prospect of doing so in time.
    async fn wait_for_sink(
        &self,
        target: &Target<'_>,
        compared_tables: &[ComparedTable],
        goal: Lsn,
    ) -> Result<()> {
        let began = Instant::now();
        while !target.has_reached(compared_tables, goal).await? && self.is_running().await? {
            if began.elapsed() >= self.max_wait {
                tracing::warn!(
                    "sink {} has not reached {goal}; a longer --wait gives it more time",
                    target.name
                );
                break;
            }
            sleep(POLL).await;
        }
        Ok(())
    }

    /// `run` has no slot while it waits to try again, and its lock may be out of this process's sight.
    async fn is_running(&self) -> Result<bool> {
        let config = self.source.config;
        Ok(StateDir::new(&config.state_dir).is_locked()
            || Slot::read(&self.source.sql, &config.source.slot)
                .await?
                .is_some_and(|it| it.reader_pid.is_some()))
    }
}

impl Verification<'_> {
    pub async fn compare(self) -> Result<SinkReport> {
        let Self { verifier, compared_tables, held_up, snapshot, target, frozen, mut window, narrowed } =
            self;
        let subset = &MovingSubset::find(narrowed, &snapshot).await?;
        let lsn = snapshot.origin.position.lsn;
        let mut tables = Vec::new();
        let mut lagging = Vec::new();
        for (index, (compared, frozen)) in compared_tables.iter().zip(frozen).enumerate() {
            let mut report = TableReport::new(&compared.table.name, ComparisonResult::Equal);
            report.skipped_columns = compared.skipped_columns();
            match frozen {
                None => report.result = ComparisonResult::NotCopied,
                Some(frozen) => {
                    tracing::info!("comparing {} with sink {}", Printable(&report.table), target.name);
                    let comparison = Comparison { sql: &target.sql, compared, frozen: &frozen, subset };
                    report.result = comparison.run(&snapshot, &mut window, index, &mut report.counts).await?;
                    if report.result != ComparisonResult::Equal && frozen.through < lsn {
                        // A change to a parent may be all that a table is waiting for.
                        let deciding = subset.widest.scope.with_ancestors(compared.table.oid);
                        lagging.extend(deciding.into_iter().map(|table| (table, frozen.through, index)));
                    }
                }
            }
            tables.push(report);
        }
        let (sink, position) = (target.name.to_owned(), target.checkpoint().await?.position.lsn);
        drop((snapshot, target));

        let mut behind = HashMap::new();
        for &(table, through, _) in &lagging {
            behind.entry(table).and_modify(|it: &mut Lsn| *it = through.min(*it)).or_insert(through);
        }
        let waiting = changes::tables_with_backlog(&verifier.source, behind, lsn).await?;
        for (.., index) in lagging.into_iter().filter(|(table, ..)| waiting.contains(table)) {
            tables[index].result = ComparisonResult::Behind;
        }
        tables.extend(held_up);
        tables.sort_by(|one, other| one.table.cmp(&other.table));
        let schema = verifier.compare_schema(&sink).await?;
        Ok(SinkReport { schema, sink, source_position: lsn, sink_position: position, tables })
    }
}
