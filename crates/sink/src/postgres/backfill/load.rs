//! One table's snapshot in the target, from its first row until it is ready to switch.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::SinkExt;
use walmask_core::diagnostic::Result;
use walmask_core::event::Batch;
use walmask_io::failpoint::{self, Timer};

use super::background::{APPLICATION, Background};
use super::load_table::LoadTable;
use super::lock_retry::LockRetry;
use super::parked::{self, Backlog};
use super::preparation::{FEW_CHANGES, Preparation};
use super::strategy::Strategy;
use crate::BatchSlice;
use crate::postgres::plan::ReplicaPlan;
use crate::postgres::session::{Session, call, query};
use crate::postgres::statements::TableWriter;
use crate::postgres::writer::ReplicaWriter;

/// How long a switch waits for the target's readers.
const READER_WAIT: Duration = Duration::from_secs(30);
/// And how long at least, where the sink has opened again during that wait.
const LEAST_READER_WAIT: Duration = Duration::from_secs(2);

enum Phase {
    /// Rows are coming.
    Filling,
    Filled,
    /// Its work starts in the background after a commit, when a connection is free.
    Queued(Preparation),
    Running(Background<Preparation>),
    /// No change is parked, and each new one goes straight into the load table.
    Current(Current),
}

pub struct Current {
    pub preparation: Preparation,
    /// The target's transaction in which this began.
    transaction: i64,
    /// When it stops waiting for the readers that cannot see that transaction.
    deadline: Instant,
    /// Whether readers have been in its way for too long.
    is_obstructed: bool,
    pub lock_retry: LockRetry,
}

pub struct Load {
    pub table: Arc<LoadTable>,
    copier: TableWriter,
    phase: Phase,
    has_parked_table: bool,
    /// Whether the load table has been committed before it was current, so that a snapshot may see part of it.
    was_committed_early: bool,
    /// How many parked changes the sink's own thread may apply. It grows, so that a busy table switches in the end.
    most_inline: u64,
}

impl Load {
    pub async fn new(session: &Session, table: LoadTable, is_resumed: bool) -> Result<Self> {
        Ok(Self {
            copier: table.writer(&session.sql).await?,
            phase: Phase::Filling,
            has_parked_table: is_resumed && parked::exists(session, &table).await?,
            was_committed_early: is_resumed,
            most_inline: FEW_CHANGES,
            table: Arc::new(table),
        })
    }

    pub async fn write_rows<'a>(&self, session: &Session, slices: &[BatchSlice<'a>]) -> Result<()> {
        let doing = format!("load {}", self.table.target);
        self.table.add_partitions(session).await?;
        let images = |slice: &BatchSlice<'a>| slice.changes.iter().filter_map(|change| change.new);
        let binary: Option<Vec<_>> =
            slices.iter().map(|it| self.copier.binary_copy_data(it.batch, images(it))).collect();
        let mut copy = session.begin_copy(&doing, &self.copier, binary.is_some()).await?;
        let mut binary = binary.into_iter().flatten();
        for slice in slices {
            let data = binary.next().unwrap_or_else(|| self.copier.copy_data(slice.batch, images(slice)));
            call(&doing, copy.send(data)).await?;
        }
        call(&doing, copy.as_mut().finish()).await.map(drop)
    }

    pub async fn write_changes(&mut self, session: &mut Session, slice: BatchSlice<'_>) -> Result<()> {
        let batch: Cow<'_, Batch> = if slice.changes.len() == slice.batch.changes.len() {
            Cow::Borrowed(slice.batch)
        } else {
            Cow::Owned(slice.batch.with_changes(slice.changes.to_vec()))
        };
        if let Phase::Current(current) = &mut self.phase {
            return current.preparation.apply(session, &batch).await;
        }
        if !std::mem::replace(&mut self.has_parked_table, true) {
            parked::create(session, &self.table).await?;
        }
        parked::park(session, &self.table, &batch).await
    }

    pub fn end_rows(&mut self) {
        if matches!(self.phase, Phase::Filling) {
            self.phase = Phase::Filled;
        }
    }

    /// Has the switch planned again, since the old table is not the one that it was.
    pub fn plan_again(&mut self) {
        self.phase = Phase::Filled;
    }

    pub fn is_running(&self) -> bool {
        matches!(&self.phase, Phase::Running(work) if !work.is_finished())
    }

    /// Whether it can only wait for the background.
    pub fn is_busy(&self) -> bool {
        self.is_running() || matches!(self.phase, Phase::Queued(_))
    }

    /// Whether [`Self::advance`] would do anything.
    pub fn has_work(&self) -> bool {
        matches!(self.phase, Phase::Filled | Phase::Running(_)) && !self.is_running()
    }

    /// Prepares a small table at once, and queues the work on a large one.
    pub async fn advance(&mut self, writer: &mut ReplicaWriter) -> Result<()> {
        let mut preparation = match std::mem::replace(&mut self.phase, Phase::Filled) {
            Phase::Running(work) => work.result()?,
            _ => Preparation::plan(writer, &self.table).await?,
        };
        let session = &mut writer.session;
        let backlog =
            if self.has_parked_table { Backlog::read(session, &self.table).await? } else { <_>::default() };
        if preparation.is_large && !preparation.is_done || backlog.changes > self.most_inline {
            self.most_inline = self.most_inline.saturating_mul(1 + u64::from(preparation.is_done));
            self.phase = Phase::Queued(preparation);
            return Ok(());
        }
        if preparation.is_done {
            preparation.replay(session, backlog, false).await?;
            session.run_deferred_checks().await?;
        }
        preparation.run(session, false).await?;
        let own = query(&session.sql, "select txid_current()", &[]).await?;
        let transaction = own.first().map_or(0, |row| row.get(0));
        let waited =
            if self.was_committed_early { self.table.note_current(session).await? } else { Duration::ZERO };
        let wait = READER_WAIT.saturating_sub(waited).max(LEAST_READER_WAIT);
        self.phase = Phase::Current(Current {
            preparation,
            transaction,
            deadline: Instant::now() + failpoint::shorten(Timer::Readers, wait),
            is_obstructed: false,
            lock_retry: <_>::default(),
        });
        Ok(())
    }

    pub fn committed(&mut self) {
        self.was_committed_early |= !matches!(self.phase, Phase::Current(_));
    }

    /// Starts the work that is queued, and gives whether there was any.
    pub fn start(&mut self, replica: &ReplicaPlan) -> Result<bool> {
        match std::mem::replace(&mut self.phase, Phase::Filled) {
            Phase::Queued(mut preparation) => {
                let work = async move |session: &mut Session| {
                    preparation.run_alone(session).await.map(|()| preparation)
                };
                self.phase = Phase::Running(Background::start(replica, self.table.name.work_lock(), work)?);
                Ok(true)
            }
            other => {
                self.phase = other;
                Ok(false)
            }
        }
    }

    pub fn current(&mut self) -> Option<&mut Current> {
        if let Phase::Current(current) = &mut self.phase { Some(current) } else { None }
    }

    pub fn preparation(&self) -> Option<&Preparation> {
        if let Phase::Current(current) = &self.phase { Some(&current.preparation) } else { None }
    }

    /// Whether its switch leaves a large load table behind.
    pub fn is_spent(&self) -> bool {
        self.preparation().is_some_and(|it| it.is_large && it.strategy == Strategy::InPlace)
    }

    pub fn has_old_table(&self) -> bool {
        self.preparation().is_some_and(|it| it.old.is_some())
    }

    pub fn has_old_rows(&self) -> bool {
        self.preparation().and_then(|it| it.old).is_some_and(|(_, old)| old.has_rows)
    }

    /// Whether it may switch now. `horizon` keeps the result of [`read_horizon`] for other loads.
    ///
    /// A reader whose snapshot is older than a switch sees the load table as it was at that snapshot. So a load table
    /// takes a table's place only once it has been current for longer than any snapshot is old.
    pub async fn is_ready(&mut self, session: &Session, horizon: &mut Option<i64>) -> Result<bool> {
        let Phase::Current(current) = &mut self.phase else { return Ok(false) };
        let strategy = current.preparation.strategy;
        if strategy == Strategy::InPlace || strategy == Strategy::Move && !self.was_committed_early {
            return Ok(true);
        }
        let horizon = match horizon {
            Some(horizon) => *horizon,
            unknown => *unknown.insert(read_horizon(session).await?),
        };
        let (has_old_readers, is_overdue) =
            (current.transaction >= horizon, Instant::now() > current.deadline);
        current.is_obstructed = has_old_readers && is_overdue
            || current.lock_retry.has_failed_for(failpoint::shorten(Timer::Readers, READER_WAIT));
        let needs_no_lock = current.is_obstructed && strategy == Strategy::Swap;
        Ok(needs_no_lock || current.lock_retry.is_due() && (is_overdue || !has_old_readers))
    }

    /// Only as it switches, since the readers may leave while it waits for other tables.
    pub fn give_way_to_readers(&mut self) {
        if let Some(current) = self.current().filter(|current| current.is_obstructed) {
            current.preparation.forgo_swap();
        }
    }
}

/// The oldest transaction that a reader of the target may not see, which is the sink's open one at the latest.
/// Autovacuum has no user.
async fn read_horizon(session: &Session) -> Result<i64> {
    session.execute("SELECT pg_stat_clear_snapshot(), txid_current()").await?;
    let select = "
        select txid_current() - greatest(0, max(age(backend_xmin) - age(pg_current_xact_id()::xid))) from pg_stat_activity
        where datname = current_database() and pid <> pg_backend_pid() and usesysid is not null and application_name <> $1";
    Ok(query(&session.sql, select, &[&APPLICATION]).await?.first().map_or(0, |row| row.get(0)))
}
